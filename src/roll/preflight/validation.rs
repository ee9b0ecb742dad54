//! Checks that the cluster validates, since the roll waits for that before each instance.

use super::cluster_facts::unschedulable_critical_pods;
use super::facts::{Findings, Preflight};
use super::fit::{Demand, Fit, Moment};
use crate::roll::cluster::{ClusterView, Node, Pod};
use crate::roll::etcd::EtcdPods;
use crate::roll::finding::Check;
use crate::roll::fleet::Group;
use crate::roll::health::{HealthChecker, KubeSnapshot};

impl<'a> Preflight<'a> {
    pub(super) fn check_validation(&self, fit: Option<&Fit<'a>>, found: &mut Findings) {
        let fleet = &self.cloud.fleet;
        let kube =
            self.view.zip(self.cluster_facts.api.as_ref()).map(|(cache, api)| KubeSnapshot { cache, api, live: None });
        let etcd = &kube.map(|kube| EtcdPods::of(fleet, kube.cache)).unwrap_or_default();
        let health = HealthChecker { fleet, kube, etcd, roll: None };
        let mut problems = health.problems(&[]);
        if let Some((KubeSnapshot { cache: view, .. }, fit)) = kube.zip(fit) {
            for pod in unschedulable_critical_pods(view) {
                let words = format!(" pod {} ", pod.id);
                problems.retain(|problem| !problem.contains(&words));
                let cause = format!("it is system-cluster-critical and {}", pod.plight().trim_end_matches('.'));
                let (blocks, outlook, remedy) = match why_it_may_be_placed(&health, view, fit, pod) {
                    Some(why) => (false, "until it is placed", why),
                    None => {
                        (true, "and never will by itself", "give it a node, or undo the change that made it".to_owned())
                    }
                };
                let message = format!("{cause}. So the cluster does not validate {outlook}");
                found.add(blocks, Check::CriticalPod, format!("pod {}", pod.id), message, remedy);
            }
        }
        for problem in problems {
            let remedy = "unless replacing that instance mends it, the roll waits for --validation-timeout and halts";
            found.warn(Check::Validation, "the cluster does not validate", problem, remedy);
        }
    }
}

/// The scheduler has turned the pod down, so this looks only for a reason why that may change.
fn why_it_may_be_placed<'a>(
    health: &HealthChecker<'_>,
    view: &ClusterView,
    fit: &Fit<'a>,
    pod: &'a Pod,
) -> Option<String> {
    let Some(facts) = fit.facts.pods.get(&pod.id.uid) else { return Some("see whether that lasts".to_owned()) };
    let demand = Demand::of(fit.facts, pod, facts);
    let is_broken = |group: &Group, node: &Node| {
        let instance = node.instance.as_ref().and_then(|id| group.instances.get(id));
        instance.is_some_and(|instance| health.why_unavailable(group.role, instance).is_some())
    };
    if let Some(node) = fit.mended_home(&demand, is_broken) {
        return Some(format!("the replacement of the unavailable node {node} may take it"));
    }
    let has_room_coming = if facts.needs.has_more {
        // The scheduler's word stands where it has rules that are not judged here, unless a sibling is making way.
        pod.workload().is_some_and(|id| view.workload(id).notable().any(|sibling| sibling.stopping.is_some()))
    } else {
        fit.places(&demand, 1, Moment::Now, None) > 0
    };
    let room = has_room_coming.then_some("a node may take it once that recovers, or a pod on it ends");
    room.or_else(|| fit.why_node_may_come(&demand)).map(str::to_owned)
}
