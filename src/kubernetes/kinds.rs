//! The kinds that are watched, and how each is stored in the view.

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::controllers::{SlimDeployment, SlimReplicaSet, SlimStatefulSet};
use super::nodes::SlimNode;
use super::pods::SlimPod;
use super::watch::Kind;
use crate::roll::cluster::{Attachment, ClusterView, DisruptionBudget, OptionalKind, REVISION_LABEL, Requirement};
use crate::roll::ids::WorkloadId;

pub trait Cached: Kind {
    /// Set for a kind that a roll does without if RBAC forbids it.
    const OPTIONAL: Option<OptionalKind> = None;

    fn clear(view: &mut ClusterView);
    fn put(self, view: &mut ClusterView);
    fn remove(self, view: &mut ClusterView);
}

impl Kind for SlimNode {
    const PLURAL: &'static str = "nodes";
    const IS_NAMESPACED: bool = false;
}

impl Cached for SlimNode {
    fn clear(view: &mut ClusterView) {
        view.clear_nodes();
    }

    fn put(self, view: &mut ClusterView) {
        view.put_node(self.into());
    }

    fn remove(self, view: &mut ClusterView) {
        view.remove_node(&self.name_any().into());
    }
}

impl Kind for SlimPod {
    const PLURAL: &'static str = "pods";
    const IS_NAMESPACED: bool = true;
}

impl Cached for SlimPod {
    fn clear(view: &mut ClusterView) {
        view.clear_pods();
    }

    fn put(self, view: &mut ClusterView) {
        view.put_pod(self.into());
    }

    fn remove(self, view: &mut ClusterView) {
        view.remove_pod(&self.into());
    }
}

impl Kind for PodDisruptionBudget {
    const PLURAL: &'static str = "disruption budgets";
    const IS_NAMESPACED: bool = true;
}

impl Cached for PodDisruptionBudget {
    fn clear(view: &mut ClusterView) {
        view.clear_budgets();
    }

    fn put(self, view: &mut ClusterView) {
        let (key, status) = (object_key(&self), self.status.unwrap_or_default());
        let budget = DisruptionBudget {
            allowed: status.disruptions_allowed,
            healthy: status.current_healthy,
            required: status.desired_healthy,
            expected: status.expected_pods,
            is_fixed_minimum: self
                .spec
                .as_ref()
                .is_some_and(|it| matches!(it.min_available, Some(IntOrString::Int(_)))),
            selector: self.spec.and_then(|spec| spec.selector).map(requirements),
        };
        view.set_budget(key, Some(budget));
    }

    fn remove(self, view: &mut ClusterView) {
        view.set_budget(object_key(&self), None);
    }
}

impl Kind for VolumeAttachment {
    const PLURAL: &'static str = "volume attachments";
    const IS_NAMESPACED: bool = false;
}

impl Cached for VolumeAttachment {
    fn clear(view: &mut ClusterView) {
        view.attachments.clear();
    }

    fn put(self, view: &mut ClusterView) {
        let name = self.name_any();
        let volume = self.spec.source.persistent_volume_name.unwrap_or_else(|| name.clone());
        view.attachments.insert(name, Attachment { node: self.spec.node_name.into(), volume });
    }

    fn remove(self, view: &mut ClusterView) {
        view.detach(&self.name_any());
    }
}

macro_rules! cached_controller {
    ($type:ty, $plural:literal, $optional:ident, $labels:literal) => {
        impl Kind for $type {
            const PLURAL: &'static str = $plural;
            const IS_NAMESPACED: bool = true;
            const LABELS: &'static str = $labels;
        }

        impl Cached for $type {
            const OPTIONAL: Option<OptionalKind> = Some(OptionalKind::$optional);

            fn clear(view: &mut ClusterView) {
                view.controllers.retain(|id, _| id.kind() != Self::KIND);
            }

            fn put(self, view: &mut ClusterView) {
                view.set_controller(workload_id(&self), Some(self.into()));
            }

            fn remove(self, view: &mut ClusterView) {
                view.set_controller(workload_id(&self), None);
            }
        }
    };
}

cached_controller!(SlimDeployment, "Deployments", Deployments, "");
cached_controller!(SlimStatefulSet, "StatefulSets", StatefulSets, "");
// A Deployment speaks for its own ReplicaSets, which are nearly all of them.
cached_controller!(SlimReplicaSet, "ReplicaSets", ReplicaSets, "!pod-template-hash");

impl Kind for Service {
    const PLURAL: &'static str = "Services";
    const IS_NAMESPACED: bool = true;
}

impl Cached for Service {
    const OPTIONAL: Option<OptionalKind> = Some(OptionalKind::Services);

    fn clear(view: &mut ClusterView) {
        view.pinned_services.clear();
    }

    fn put(self, view: &mut ClusterView) {
        let key = object_key(&self);
        _ = match self.spec.and_then(|spec| spec.selector?.remove(REVISION_LABEL)) {
            Some(revision) => view.pinned_services.insert(key, revision),
            None => view.pinned_services.remove(&key),
        };
    }

    fn remove(self, view: &mut ClusterView) {
        view.pinned_services.remove(&object_key(&self));
    }
}

impl Kind for PersistentVolumeClaim {
    const PLURAL: &'static str = "volume claims";
    const IS_NAMESPACED: bool = true;
}

impl Cached for PersistentVolumeClaim {
    const OPTIONAL: Option<OptionalKind> = Some(OptionalKind::PersistentVolumeClaims);

    fn clear(view: &mut ClusterView) {
        view.shared_claims.clear();
    }

    /// A claim's access modes never change.
    fn put(self, view: &mut ClusterView) {
        let mut modes = self.spec.iter().flat_map(|spec| spec.access_modes.iter().flatten()).peekable();
        if modes.peek().is_some() && modes.all(|mode| mode.ends_with("Many")) {
            view.shared_claims.insert(object_key(&self));
        }
    }

    fn remove(self, view: &mut ClusterView) {
        view.shared_claims.remove(&object_key(&self));
    }
}

/// `namespace/name`.
pub fn object_key(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

fn workload_id<K: Resource + ResourceExt>(controller: &K) -> WorkloadId {
    WorkloadId::new(K::KIND, &controller.namespace().unwrap_or_default(), &controller.name_any())
}

pub fn requirements(selector: LabelSelector) -> Vec<Requirement> {
    let labels = selector.match_labels.into_iter().flatten();
    let labels = labels.map(|(key, value)| Requirement { key, values: Some([value].into()), is_negated: false });
    let expressions = selector.match_expressions.into_iter().flatten().map(|expression| Requirement {
        is_negated: matches!(&*expression.operator, "NotIn" | "DoesNotExist"),
        values: expression.operator.ends_with("In").then(|| expression.values.into_iter().flatten().collect()),
        key: expression.key,
    });
    labels.chain(expressions).collect()
}
