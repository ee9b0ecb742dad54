//! Says why a PodDisruptionBudget refuses an eviction. The pod that it refuses is only the victim: the cause is
//! mostly a sibling that is down.

use std::cmp::Reverse;

use crate::roll::cluster::{ClusterView, DisruptionBudget, Pod, WorkloadPods};
use crate::roll::workloads::why_no_surge;

pub(super) fn describe(view: &ClusterView, pod: &Pod, name: &str, budget: &DisruptionBudget) -> String {
    let DisruptionBudget { allowed, healthy, required, .. } = budget;
    let counts =
        format!("PodDisruptionBudget {name} has {healthy} healthy, needs {required}, allows {allowed} disruptions");
    let cause = cause(view, pod, name, budget).map_or_else(String::new, |cause| format!("; {cause}"));
    let unready = if pod.ready { "" } else { "; the pod is itself not ready, and serves nothing" };
    format!("pod {} ({counts}{cause}{unready})", pod.id)
}

fn cause(view: &ClusterView, pod: &Pod, name: &str, budget: &DisruptionBudget) -> Option<String> {
    let own = pod.workload().map(|id| view.workload(id));
    // One budget may cover several workloads. A sibling that is stopping explains the shortfall, and spares that search.
    let elsewhere = || {
        let is_explained = own.is_some_and(|pods| pods.notable().any(|other| other.stopping.is_some()));
        let workloads = view.workloads().take_while(|_| budget.healthy < budget.expected && !is_explained);
        worst_covered(view, pod, name, workloads.flat_map(|(_, pods)| pods.down()))
    };
    let sibling = worst_covered(view, pod, name, own.into_iter().flat_map(WorkloadPods::down)).or_else(elsewhere);
    let refusal = pod.workload().and_then(|id| view.controller(id)?.refusal.as_ref());
    match (sibling, refusal) {
        (Some(sibling), _) => Some(format!("that is because pod {} {}", sibling.id, sibling.plight())),
        (None, Some(refusal)) => Some(format!("that is because its controller cannot create a pod: {refusal}")),
        (None, None) if budget.is_immovable() => {
            let surge = if why_no_surge(view, pod).is_none() { "pass --surge-pods, or " } else { "" };
            Some(format!("it needs every pod, so {surge}{}", budget.way_round()))
        }
        (None, None) => None,
    }
}

/// Of the pods that are `down`, the one with the gravest fault that shares the budget with `pod`.
fn worst_covered<'a>(
    view: &'a ClusterView,
    pod: &Pod,
    budget: &str,
    down: impl Iterator<Item = &'a Pod>,
) -> Option<&'a Pod> {
    let mut down: Vec<&Pod> =
        down.filter(|other| other.id.namespace == pod.id.namespace && other.id != pod.id).collect();
    down.sort_by_key(|other| Reverse(other.fault_kind()));
    down.into_iter().find(|other| view.budgets_of(other).any(|(name, _)| name == budget))
}
