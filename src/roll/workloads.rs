//! The rules about workloads that a plan and a roll must agree on.

use super::cluster::{ClusterView, OptionalKind, Pod, REVISION_LABEL};
use super::fleet::{Fleet, Group, Role};
use super::ids::WorkloadId;

/// How many of a workload's `size` ready pods may be away at once, where no PodDisruptionBudget says.
pub fn most_at_once(id: &WorkloadId, size: u32) -> u32 {
    // The kinds of other API groups are named as `StatefulSet.apps.kruise.io`.
    if id.kind().starts_with(WorkloadId::STATEFUL_SET) { 1 } else { (size / 4).max(1) }
}

/// Why `--surge-pods` may not run a successor beside the pod, as a clause. Two run only where the owner's own deploys
/// already do that.
pub fn why_no_surge(view: &ClusterView, pod: &Pod) -> Option<&'static str> {
    let Some(id) = pod.workload().filter(|id| id.kind() == WorkloadId::DEPLOYMENT) else {
        return Some("it is no Deployment");
    };
    let Some(controller) = view.controller(id).filter(|_| !view.forbidden.contains(&OptionalKind::Services)) else {
        return Some("noderoll cannot read its Deployment and the Services");
    };
    let is_shared = |claim: &String| view.shared_claims.contains(&format!("{}/{claim}", pod.id.namespace));
    let mut requirements = view.budgets_of(pod).flat_map(|(_, budget)| budget.selector.iter().flatten());
    if controller.why_no_extra_pod.is_some() {
        controller.why_no_extra_pod
    } else if view.workload(id).revisions().count() > 1 {
        Some("it is in mid-rollout")
    } else if !pod.claims.iter().all(is_shared) {
        Some("it has a claim that may be ReadWriteOnce")
    } else if view.has_pinned_service(pod) || requirements.any(|part| part.key == REVISION_LABEL) {
        Some("a Service or a budget selects on its pod-template-hash")
    } else {
        None
    }
}

/// Whether something may add a node for a Pending pod. In doubt it says yes, since that only makes a roll more patient.
pub fn may_autoscale(fleet: &Fleet, view: &ClusterView) -> bool {
    let has_headroom = |group: &Group| group.marks.raised_max.map_or(group.max, |max| max.from) > group.min;
    let is_autoscaler =
        |id: &WorkloadId| ["cluster-autoscaler", "karpenter"].iter().any(|name| id.name().contains(name));
    fleet.with_role(Role::Node).any(|group| group.is_autoscaled || has_headroom(group))
        || !fleet.skipped.is_empty()
        || view.workloads().any(|(id, _)| is_autoscaler(id))
        || view.nodes().any(|node| node.labels.contains_key("karpenter.sh/nodepool"))
}
