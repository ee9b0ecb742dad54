//! What the watches have shown of the cluster, indexed for the questions that a roll asks.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::budget::DisruptionBudget;
use super::node::Node;
use super::pod::{Pod, Priority};
use super::workload::{Controller, WorkloadPods};
use crate::roll::ids::{InstanceId, NodeName, Uid, WorkloadId};
use crate::roll::time::Timestamp;

/// The kinds that a roll can do without, since the first release's RBAC role cannot read them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum OptionalKind {
    Deployments,
    StatefulSets,
    ReplicaSets,
    Services,
    PersistentVolumeClaims,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub node: NodeName,
    pub volume: String,
}

type Pods = BTreeMap<Uid, Arc<Pod>>;

/// A node with the pods bound to it.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub node: &'a Node,
    view: &'a ClusterView,
}

impl<'a> Host<'a> {
    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.view.pods.get(&self.node.name).into_iter().flat_map(BTreeMap::values).map(|pod| &**pod)
    }

    /// The DaemonSet pods that were made for it, and that the scheduler has not placed.
    pub fn unplaced_daemons(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let name = &self.node.name;
        self.view.unbound.values().map(Arc::as_ref).filter(move |pod| pod.meant_for.as_deref() == Some(name))
    }
}

const NEWCOMERS_KEPT: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    nodes: BTreeMap<NodeName, Node>,
    names: BTreeMap<InstanceId, BTreeSet<NodeName>>,
    pods: BTreeMap<NodeName, Pods>,
    /// The instances whose Nodes were created last.
    newcomers: BTreeSet<(Timestamp, InstanceId)>,
    cluster_critical: Pods,
    unbound: Pods,
    released: Pods,
    /// Boxed, as are the controllers, because lists come in order and so leave a B-tree's nodes half empty.
    workloads: BTreeMap<WorkloadId, Box<WorkloadPods>>,
    /// The workloads that have a pod which is down, and has restarted or was Ready before.
    ailing: BTreeSet<WorkloadId>,
    pub controllers: BTreeMap<WorkloadId, Box<Controller>>,
    /// The Services that select pods by their revision, as `namespace/name`, each with that revision.
    pub pinned_services: BTreeMap<String, String>,
    /// The claims that several nodes can mount at once, as `namespace/name`.
    pub shared_claims: BTreeSet<String>,
    /// The view has nothing of these, because RBAC forbids reading them.
    pub forbidden: BTreeSet<OptionalKind>,
    /// By `namespace/name`.
    budgets: BTreeMap<String, DisruptionBudget>,
    /// Their names, by namespace and required label. Trying every budget of a namespace on each pod is too slow.
    budgets_by_label: BTreeMap<(String, String), BTreeSet<String>>,
    /// By the VolumeAttachment's name.
    pub attachments: BTreeMap<String, Attachment>,
    /// Counts the changes that may end a wait. Most changes to a pod end none.
    pub revision: u64,
}

impl ClusterView {
    pub fn put_node(&mut self, node: Node) {
        if self.nodes.get(&node.name) == Some(&node) {
            return;
        }
        self.remove_node(&node.name);
        if let Some(instance) = &node.instance {
            self.names.entry(instance.clone()).or_default().insert(node.name.clone());
            self.newcomers.insert((node.created, instance.clone()));
            if self.newcomers.len() > NEWCOMERS_KEPT {
                self.newcomers.pop_first();
            }
        }
        self.nodes.insert(node.name.clone(), node);
    }

    pub fn remove_node(&mut self, name: &NodeName) {
        self.revision += 1;
        if let Some(instance) = self.nodes.remove(name).and_then(|node| node.instance)
            && let Some(names) = self.names.get_mut(&instance)
        {
            names.remove(name);
            if names.is_empty() {
                self.names.remove(&instance);
            }
        }
    }

    pub fn put_pod(&mut self, mut pod: Pod) {
        let node = pod.node.as_ref().and_then(|name| self.nodes.get(name));
        self.revision += u64::from(pod.is_system() || (pod.stopping.is_none() && node.is_some_and(Node::is_cordoned)));
        // One copy of the name for all of a node's pods, and of what a workload's pods have in common.
        pod.node = node.map(|node| node.name.clone()).or(pod.node);
        if let Some(sibling) = pod.workload().and_then(|id| self.workload(id).iter().next()) {
            pod.id.namespace = sibling.id.namespace.clone();
            if sibling.member == pod.member {
                pod.member.clone_from(&sibling.member);
            }
        }
        let known = pod.workload().and_then(|id| self.workload(id).get(&pod.id.uid));
        pod.has_served = pod.ready || known.is_some_and(|known| known.has_served);
        let (uid, pod) = (pod.id.uid.clone(), Arc::new(pod));
        let on_node = pod.node.clone().map(|node| self.pods.entry(node).or_default());
        let before = on_node.and_then(|pods| pods.insert(uid.clone(), pod.clone()));
        let before = before.or_else(|| self.unbound.get(&uid).cloned());
        for (index, belongs) in [
            (&mut self.cluster_critical, pod.priority == Priority::ClusterCritical),
            (&mut self.unbound, pod.node.is_none()),
            (&mut self.released, pod.is_released()),
        ] {
            _ = if belongs { index.insert(uid.clone(), pod.clone()) } else { index.remove(&uid) };
        }
        // A pod changes its workload when it is released or adopted, and leaves it when it finishes or opts out.
        if let Some(left) = before.as_deref().and_then(Pod::workload).filter(|id| pod.workload() != Some(id)) {
            self.leave_workload(left, &uid);
        }
        match pod.workload() {
            Some(id) if pod.finished => self.leave_workload(id, &uid),
            Some(id) => self.enter_workload(id, pod.clone()),
            None => self.revision += u64::from(pod.is_released()),
        }
    }

    fn enter_workload(&mut self, id: &WorkloadId, pod: Arc<Pod>) {
        let pods = self.workloads.entry(id.clone()).or_default();
        let state = |pod: &Pod| (pod.is_serving(), pod.restarts, pod.fault_kind());
        self.revision += u64::from(pods.get(&pod.id.uid).map_or((false, 0, None), state) != state(&pod));
        pods.insert(pod);
        self.note_ailments(id);
    }

    fn leave_workload(&mut self, id: &WorkloadId, uid: &Uid) {
        let Some(pods) = self.workloads.get_mut(id) else { return };
        self.revision += u64::from(pods.get(uid).is_some_and(|pod| pod.stopping.is_none()));
        pods.remove(uid);
        if pods.existing() == 0 {
            self.workloads.remove(id);
        }
        self.note_ailments(id);
    }

    fn note_ailments(&mut self, id: &WorkloadId) {
        let is_ailing = self.workload(id).is_ailing();
        _ = if is_ailing { self.ailing.insert(id.clone()) } else { self.ailing.remove(id) };
    }

    pub fn remove_pod(&mut self, pod: &Pod) {
        let uid = &pod.id.uid;
        self.cluster_critical.remove(uid);
        self.released.remove(uid);
        self.revision += u64::from(pod.is_system());
        let mut before = self.unbound.remove(uid);
        if let Some(node) = &pod.node
            && let Some(pods) = self.pods.get_mut(node)
        {
            before = pods.remove(uid).or(before);
            // A drain goes on once the ordinary pods are gone, and again once the critical ones are.
            let holds_drain = |other: &Arc<Pod>| other.blocks_drain() && !other.tolerates_cordon && !other.is_system();
            self.revision += u64::from(pod.tolerates_cordon || !pods.values().any(holds_drain));
            if pods.is_empty() {
                self.pods.remove(node);
            }
        }
        if let Some(id) = before.as_deref().unwrap_or(pod).workload() {
            self.leave_workload(id, uid);
        }
    }

    pub fn controller(&self, id: &WorkloadId) -> Option<&Controller> {
        self.controllers.get(id).map(Box::as_ref)
    }

    pub fn set_controller(&mut self, id: WorkloadId, controller: Option<Controller>) {
        self.revision += u64::from(self.controller(&id) != controller.as_ref());
        _ = match controller {
            Some(controller) => self.controllers.insert(id, Box::new(controller)),
            None => self.controllers.remove(&id),
        };
    }

    pub fn set_budget(&mut self, name: String, budget: Option<DisruptionBudget>) {
        let namespace = name.split('/').next().unwrap_or_default();
        let key = |budget: &DisruptionBudget| (namespace.to_owned(), budget.required_label());
        if self.budgets.get(&name).map(|known| &known.selector) != budget.as_ref().map(|budget| &budget.selector) {
            if let Some(Entry::Occupied(mut names)) =
                self.budgets.get(&name).map(|it| self.budgets_by_label.entry(key(it)))
            {
                names.get_mut().remove(&name);
                if names.get().is_empty() {
                    names.remove();
                }
            }
            budget
                .iter()
                .for_each(|budget| _ = self.budgets_by_label.entry(key(budget)).or_default().insert(name.clone()));
        }
        let before = match budget {
            Some(budget) => self.budgets.insert(name, budget),
            None => self.budgets.remove(&name),
        };
        self.revision += u64::from(before.is_some_and(|before| before.allowed == 0));
    }

    pub fn detach(&mut self, attachment: &str) {
        self.revision += 1;
        self.attachments.remove(attachment);
    }

    pub fn clear_nodes(&mut self) {
        self.nodes.clear();
        self.names.clear();
    }

    pub fn clear_pods(&mut self) {
        self.pods.clear();
        self.cluster_critical.clear();
        self.unbound.clear();
        self.released.clear();
        self.workloads.clear();
        self.ailing.clear();
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    pub fn newcomers(&self) -> impl Iterator<Item = &InstanceId> {
        self.newcomers.iter().map(|(_, instance)| instance)
    }

    /// Where an instance registered twice, the newer Node is the one its kubelet serves.
    pub fn host(&self, instance: &InstanceId) -> Option<Host<'_>> {
        let nodes = self.names.get(instance)?.iter().filter_map(|name| self.nodes.get(name));
        let node = nodes.max_by_key(|node| node.created)?;
        Some(Host { node, view: self })
    }

    pub fn busy_node_without_provider(&self) -> Option<&NodeName> {
        let is_busy = |name| self.pods.get(name).is_some_and(|pods: &Pods| pods.values().any(|pod| pod.blocks_drain()));
        self.nodes().filter(|node| node.anonymous).map(|node| &node.name).find(|name| is_busy(*name))
    }

    pub fn cluster_critical_pods(&self) -> impl Iterator<Item = &Pod> {
        self.cluster_critical.values().map(Arc::as_ref)
    }

    pub fn released_pods(&self) -> impl Iterator<Item = &Pod> {
        self.released.values().map(Arc::as_ref)
    }

    pub fn workload(&self, id: &WorkloadId) -> &WorkloadPods {
        static NONE: WorkloadPods = WorkloadPods::NONE;
        self.workloads.get(id).map_or(&NONE, Box::as_ref)
    }

    pub fn workloads(&self) -> impl Iterator<Item = (&WorkloadId, &WorkloadPods)> {
        self.workloads.iter().map(|(id, pods)| (id, &**pods))
    }

    pub fn ailing_workloads(&self) -> impl Iterator<Item = &WorkloadId> {
        self.ailing.iter()
    }

    /// The disruption budgets that cover a pod of a workload, with their names.
    pub fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a String, &'a DisruptionBudget)> {
        pod.member.iter().flat_map(move |member| {
            let keys = member.labels.pairs().chain([""]).map(|label| (pod.id.namespace.to_string(), label.to_owned()));
            let names: BTreeSet<&String> = keys.filter_map(|key| self.budgets_by_label.get(&key)).flatten().collect();
            let budgets = names.into_iter().filter_map(|name| self.budgets.get_key_value(name));
            budgets.filter(|(_, budget)| budget.selects(&member.labels))
        })
    }

    /// By `namespace/name`.
    pub fn budgets(&self) -> &BTreeMap<String, DisruptionBudget> {
        &self.budgets
    }

    pub fn clear_budgets(&mut self) {
        self.budgets.clear();
        self.budgets_by_label.clear();
    }

    /// Whether a Service selects the pod by its revision.
    pub fn has_pinned_service(&self, pod: &Pod) -> bool {
        let revision = pod.member.as_ref().and_then(|member| member.revision.as_ref());
        in_namespace(&self.pinned_services, &pod.id.namespace).any(|(_, pinned)| Some(pinned) == revision)
    }
}

/// The entries whose keys are `namespace/name`. The character after the slash is `0`.
fn in_namespace<'a, T>(
    map: &'a BTreeMap<String, T>,
    namespace: &str,
) -> impl Iterator<Item = (&'a String, &'a T)> + use<'a, T> {
    map.range(format!("{namespace}/")..format!("{namespace}0"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::roll::cluster::{Labels, Member, PodRef, Requirement};

    #[test]
    fn a_budget_is_found_whatever_its_selector_and_only_while_it_selects() {
        let member = Member {
            workload: WorkloadId::new("Deployment", "shop", "web"),
            revision: None,
            labels: Labels::new([("app", "web"), ("tier", "front")]),
            is_released: false,
        };
        let id = PodRef { namespace: "shop".into(), name: "web-1".into(), uid: "1".into() };
        let (pod, mut view) = (Pod { member: Some(Arc::new(member)), ..Pod::named(id) }, ClusterView::default());
        let mut set = |name: &str, selector: Option<&[(&str, &[&str], bool)]>| {
            let part = |(key, values, is_negated): &(&str, &[&str], bool)| Requirement {
                key: key.to_string(),
                values: (!values.is_empty()).then(|| values.iter().map(ToString::to_string).collect()),
                is_negated: *is_negated,
            };
            let budget = selector.map(|parts| DisruptionBudget {
                allowed: 1,
                healthy: 2,
                required: 1,
                expected: 2,
                is_fixed_minimum: false,
                selector: Some(parts.iter().map(part).collect()),
            });
            view.set_budget(name.to_owned(), budget);
            view.budgets_of(&pod).count() == 1
        };
        assert!(set("shop/b", Some(&[("app", &["web"], false)])));
        assert!(!set("shop/b", Some(&[("app", &["db"], false)])));
        assert!(set("shop/b", Some(&[("app", &["db", "web"], false)])));
        assert!(set("shop/b", Some(&[("app", &["db"], true), ("tier", &[], false)])));
        assert!(!set("shop/b", Some(&[("app", &["web"], false), ("tier", &["back"], false)])));
        assert!(set("shop/b", Some(&[])));
        assert!(!set("shop/b", None) && !set("other/b", Some(&[])));
        assert_eq!(view.budgets_by_label.len(), 1);
    }
}
