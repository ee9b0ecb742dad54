//! Checks of what the user may do: what the roll cannot do without, and what it loses without the rest.

use super::facts::{Findings, Preflight, Stale};
use crate::roll::cluster::OptionalKind;
use crate::roll::finding::Check;
use crate::roll::fleet::Role;
use crate::roll::plan::{Pacing, Workloads};
use crate::roll::text::list;

impl Preflight<'_> {
    pub(super) fn check_access(&self, stale: &[Stale<'_>], workloads: &Workloads, found: &mut Findings) {
        for access in &self.cluster_facts.denied {
            found.block(Check::Rbac, "Kubernetes", format!("this user may not {access}"), "grant docs/rbac.yaml");
        }
        let surged: Vec<_> =
            workloads.moved.iter().filter(|it| it.pacing == Pacing::Surged).map(|it| &it.workload).collect();
        if self.cluster_facts.cannot_patch_pods && !surged.is_empty() {
            let message = format!("this user may not patch pods, which --surge-pods needs for {}", list(surged));
            found.block(
                Check::Rbac,
                "Kubernetes",
                message,
                "grant docs/rbac-surge-pods.yaml, or the chart's rbac.surgePods",
            );
        }
        let follows = stale.iter().any(|stale| stale.rules.follow_pods && stale.group.role.has_nodes());
        if let Some(forbidden) = self.view.map(|view| &view.forbidden).filter(|kinds| follows && !kinds.is_empty()) {
            let lost = LOSSES.iter().filter(|(kinds, _)| kinds.iter().any(|kind| forbidden.contains(kind)));
            let lost: Vec<_> = lost.map(|(_, loss)| *loss).collect();
            let message = format!("this user may not list and watch {}, so {}", list(forbidden), lost.join(", and "));
            found.warn(Check::OptionalRbac, "Kubernetes", message, "grant docs/rbac.yaml");
        }
        let has_peers = self.cloud.fleet.control_plane().members > 1;
        let rolls_members = has_peers && stale.iter().any(|stale| stale.group.role == Role::ControlPlane);
        if rolls_members && self.cluster_facts.cannot_read_node_leases {
            let message = "this user may not get leases in kube-node-lease, so a control-plane member whose etcd has \
                           died counts as up until its Node turns unready";
            found.warn(Check::OptionalRbac, "Kubernetes", message, "grant docs/rbac.yaml");
        }
        for refusal in &self.cloud_facts.denied {
            found.warn(Check::Iam, "AWS", refusal, "the roll may halt on this");
        }
    }
}

/// What a roll loses without any one of these kinds.
const LOSSES: [(&[OptionalKind], &str); 3] = [
    (
        &[OptionalKind::Deployments, OptionalKind::StatefulSets, OptionalKind::ReplicaSets],
        "a scale-down is told from missing pods only by waiting 30 s, a controller's refusal to create a pod is not seen",
    ),
    (&[OptionalKind::Deployments, OptionalKind::Services], "--surge-pods is off"),
    (&[OptionalKind::PersistentVolumeClaims], "every claim is taken for ReadWriteOnce"),
];
