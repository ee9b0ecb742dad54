//! What only preflight reads of Kubernetes, beside what the watch cache has.
//!
//! A cluster may have 150,000 pods, so pods that are alike share one `PodFacts`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::placement::{Needs, NodeFacts, NodeSelector};
use crate::roll::cluster::{ClusterView, FaultKind, Pod};
use crate::roll::ids::{NodeName, Uid};
use crate::roll::plan::Plan;
use crate::roll::time::Timestamp;
use crate::roll::world::ApiStatus;

/// What is worth reading for a plan.
#[derive(Debug)]
pub struct ClusterScope {
    /// Those that the roll would evict, and the critical ones that cannot be scheduled.
    pub pods: BTreeSet<Uid>,
    /// Whether the room on the nodes matters. It does not while every pod has a replacement node to go to.
    pub needs_room: bool,
}

impl ClusterScope {
    pub fn of(plan: &Plan, view: &ClusterView) -> Self {
        let hosts = plan.updates.iter().filter_map(|update| view.host(&update.instance));
        let evicted = hosts.flat_map(|host| host.pods()).filter(|pod| pod.blocks_drain() && pod.stopping.is_none());
        let mut drained = plan.groups.iter().filter(|group| group.stale > 0 && group.role.has_nodes());
        Self {
            pods: evicted.chain(unschedulable_critical_pods(view)).map(|pod| pod.id.uid.clone()).collect(),
            needs_room: drained.any(|group| group.budget.surge == 0)
                || unschedulable_critical_pods(view).next().is_some(),
        }
    }
}

pub(super) fn unschedulable_critical_pods(view: &ClusterView) -> impl Iterator<Item = &Pod> {
    let unbound = view.cluster_critical_pods().filter(|pod| pod.node.is_none() && pod.is_down());
    unbound.filter(|pod| pod.fault_kind() == Some(FaultKind::Unschedulable))
}

#[derive(Debug, Default)]
pub struct ClusterFacts {
    pub api: Option<ApiStatus>,
    pub read_at: Timestamp,
    /// What every roll needs and RBAC does not allow, such as `patch nodes`.
    pub denied: Vec<String>,
    /// Only `--surge-pods` needs that.
    pub cannot_patch_pods: bool,
    pub cannot_read_node_leases: bool,
    /// Of the pods in the scope.
    pub pods: BTreeMap<Uid, Arc<PodFacts>>,
    /// By `namespace/name`.
    pub budgets: BTreeMap<String, BudgetFacts>,
    /// The bound volumes that not every node can use, by their claim's `namespace/name`.
    pub volumes: BTreeMap<String, VolumeFacts>,
    /// Empty unless the scope needs room and all of it could be read.
    pub nodes: BTreeMap<NodeName, NodeFacts>,
    pub unread: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodFacts {
    /// The budgets that select it. The watch cache knows those only for the pods of a workload.
    pub budgets: Vec<String>,
    pub controller: ControlledBy,
    pub has_empty_dir: bool,
    /// Its phase is Pending.
    pub is_pending: bool,
    /// It is restarted whatever happens, and has no deadline.
    pub runs_for_ever: bool,
    /// It asks not to be disrupted until it finishes, rather than for a time.
    pub is_protected_to_the_end: bool,
    pub needs: Needs,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ControlledBy {
    #[default]
    Nothing,
    Kubernetes,
    /// A custom resource, by its API group. Its next pod need not be like this one.
    Operator(String),
}

#[derive(Debug, Default)]
pub struct BudgetFacts {
    /// The API group of the custom resource that owns it.
    pub operator: Option<String>,
    /// Its unhealthyPodEvictionPolicy is AlwaysAllow.
    pub always_allows_unready: bool,
}

#[derive(Debug, Default)]
pub struct VolumeFacts {
    pub name: String,
    /// It is a `local` or `hostPath` volume.
    pub is_local: bool,
    /// Its claim is a pod's generic ephemeral volume, which goes with that pod in any case.
    pub is_ephemeral: bool,
    pub affinity: Arc<NodeSelector>,
}

/// Longhorn frees its budgets as other operators do, but sets no owner on them. It does own their pods.
const LONGHORN: &str = "longhorn.io";

impl ClusterFacts {
    /// The operator that keeps the budget, and so can be expected to free it when the pod's node is cordoned.
    pub fn operator_of(&self, budget: &str, pod: &Pod) -> Option<&str> {
        let of_pod = match self.pods.get(&pod.id.uid).map(|facts| &facts.controller) {
            Some(ControlledBy::Operator(group)) if group == LONGHORN => Some(LONGHORN),
            _ => None,
        };
        self.budgets.get(budget).and_then(|facts| facts.operator.as_deref()).or(of_pod)
    }

    /// Whether the API server would evict the pod as it is now, without asking its budget for room.
    pub fn is_evictable_anyway(&self, view: &ClusterView, pod: &Pod) -> bool {
        let Some(facts) = self.pods.get(&pod.id.uid) else { return false };
        let lets_unready_go = |name: &String| {
            self.budgets.get(name).is_some_and(|budget| budget.always_allows_unready)
                || view
                    .budgets()
                    .get(name)
                    .is_some_and(|budget| budget.required > 0 && budget.healthy >= budget.required)
        };
        facts.is_pending || (!pod.ready && matches!(&facts.budgets[..], [only] if lets_unready_go(only)))
    }

    /// The volumes that its successor will need too.
    pub(super) fn volumes_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a VolumeFacts> {
        let volumes = pod.claims.iter().filter_map(|claim| self.volumes.get(&format!("{}/{claim}", pod.id.namespace)));
        volumes.filter(|volume| !volume.is_ephemeral)
    }
}
