//! Says why a PodDisruptionBudget refuses an eviction. The pod that it refuses is only the victim: the cause is
//! mostly a sibling that is down.

use crate::roll::cluster::{ClusterView, DisruptionBudget, Pod};
use crate::roll::text::list_lazily;

pub(super) fn describe(view: &ClusterView, pod: &Pod, name: &str, budget: &DisruptionBudget) -> String {
    let DisruptionBudget { allowed, healthy, required, .. } = budget;
    let counts =
        format!("PodDisruptionBudget {name} has {healthy} healthy, needs {required}, allows {allowed} disruptions");
    let cause = cause(view, pod, name, budget).map_or_else(String::new, |cause| format!("; {cause}"));
    let unready = if pod.ready { "" } else { "; the pod is itself not ready, and serves nothing" };
    format!("pod {} ({counts}{cause}{unready})", pod.id)
}

fn cause(view: &ClusterView, pod: &Pod, name: &str, budget: &DisruptionBudget) -> Option<String> {
    let is_covered = |other: &&Pod| other.id != pod.id && view.budgets_of(other).any(|(covering, _)| covering == name);
    let own = pod.workload().into_iter().flat_map(|id| view.workload(id).down());
    let mut down: Vec<&Pod> = own.filter(is_covered).collect();
    // One budget may cover several workloads.
    if down.is_empty() && budget.healthy < budget.expected && !is_own_doing(view, pod) {
        let neighbours = view.workloads().flat_map(|(_, pods)| pods.down());
        down = neighbours.filter(|other| other.id.namespace == pod.id.namespace).filter(is_covered).collect();
    }
    let refusal = pod.workload().and_then(|id| view.controllers.get(id)?.refusal.as_ref());
    if !down.is_empty() {
        down.sort_by_key(|other| std::cmp::Reverse(other.fault_kind()));
        Some(format!("that is because {}", list_lazily(&down, |other| format!("pod {} {}", other.id, other.plight()))))
    } else if let Some(refusal) = refusal {
        Some(format!("that is because its controller cannot create a pod: {refusal}"))
    } else {
        budget
            .is_immovable()
            .then(|| "it needs every pod, so add a replica, or for a Deployment pass --surge-pods".to_owned())
    }
}

/// A sibling that is stopping explains the shortfall, and spares the search of every other workload.
fn is_own_doing(view: &ClusterView, pod: &Pod) -> bool {
    pod.workload().is_some_and(|id| view.workload(id).notable().any(|other| other.stopping.is_some()))
}
