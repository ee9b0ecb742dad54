//! Parses nodes and pods down to the fields that a roll uses.
//!
//! A cluster may have 150,000 pods, so the full Kubernetes types would cost too much memory and time.

use k8s_openapi::api::core::v1::{EmptyDirVolumeSource, NodeSpec, PersistentVolumeClaimVolumeSource, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use serde::Deserialize;

use super::marks;
use crate::roll::cluster::{Node, Owner, Pod, PodRef, Priority};
use crate::roll::ids::InstanceId;
use crate::roll::time::Duration;

macro_rules! core_resource {
    ($type:ty, $kind:literal, $path:literal, $scope:ty) => {
        impl k8s_openapi::Resource for $type {
            const API_VERSION: &'static str = "v1";
            const GROUP: &'static str = "";
            const KIND: &'static str = $kind;
            const VERSION: &'static str = "v1";
            const URL_PATH_SEGMENT: &'static str = $path;
            type Scope = $scope;
        }

        impl k8s_openapi::Metadata for $type {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

core_resource!(SlimNode, "Node", "nodes", ClusterResourceScope);
core_resource!(SlimPod, "Pod", "pods", NamespaceResourceScope);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SlimNode {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    pub spec: NodeSpec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SlimPod {
    #[serde(deserialize_with = "without_managed_fields")]
    metadata: ObjectMeta,
    spec: PodSpec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<String>,
    priority_class_name: Option<String>,
    volumes: Option<Vec<Volume>>,
    tolerations: Option<Vec<Toleration>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<EmptyDirVolumeSource>,
    persistent_volume_claim: Option<PersistentVolumeClaimVolumeSource>,
}

/// Skips `managedFields`. Parsed, they would take several times the memory of the rest of a page, and
/// the allocator does not give that back.
fn without_managed_fields<'de, D: serde::Deserializer<'de>>(input: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    struct Rest {
        #[serde(default, rename = "managedFields")]
        _skipped: serde::de::IgnoredAny,
        #[serde(flatten)]
        metadata: ObjectMeta,
    }
    Rest::deserialize(input).map(|rest| rest.metadata)
}

impl SlimPod {
    pub fn has_empty_dir(&self) -> bool {
        self.spec.volumes.iter().flatten().any(|volume| volume.empty_dir.is_some())
    }

    pub fn claims(&self) -> Vec<String> {
        let claims = self.spec.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        claims.map(|claim| claim.claim_name.clone()).collect()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Option<String>,
    conditions: Option<Vec<Condition>>,
    node_info: Option<NodeInfo>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: String,
}

impl Status {
    fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions.iter().flatten().find(|condition| condition.r#type == name)
    }

    fn holds(&self, name: &str) -> bool {
        self.condition(name).is_some_and(|condition| condition.status == "True")
    }
}

impl From<SlimNode> for Node {
    fn from(node: SlimNode) -> Self {
        let marks = marks::read(&node.metadata, &node.spec);
        let SlimNode { metadata, spec, status } = node;
        // Until the node controller lifts this taint, no ordinary pod can start there.
        let awaits_controller = spec
            .taints
            .iter()
            .flatten()
            .any(|taint| taint.key == "node.kubernetes.io/not-ready" && taint.effect == "NoSchedule");
        let annotations = metadata.annotations.unwrap_or_default();
        Self {
            name: metadata.name.unwrap_or_default().into(),
            uid: metadata.uid.unwrap_or_default().into(),
            instance: spec.provider_id.as_deref().and_then(instance_of),
            anonymous: spec.provider_id.is_none_or(|id| id.is_empty()),
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            ready: status.holds("Ready"),
            ready_changed: status.condition("Ready").and_then(|ready| Some(ready.last_transition_time.as_ref()?.0)),
            network_unavailable: status.holds("NetworkUnavailable"),
            awaits_controller,
            needs_update: annotations.contains_key("kops.k8s.io/needs-update"),
            labels: metadata.labels.unwrap_or_default(),
            cycled_by_cyclops: annotations.contains_key("cyclops.atlassian.com/annotation-managed"),
            kubelet_minor: status.node_info.and_then(|info| minor_version(&info.kubelet_version)),
            marks,
        }
    }
}

impl From<SlimPod> for Pod {
    fn from(pod: SlimPod) -> Self {
        let claims = pod.claims().len();
        let SlimPod { metadata, spec, status } = pod;
        let grace = Duration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or(30));
        Self {
            owner: owner(&metadata),
            do_not_disrupt: metadata.annotations.is_some_and(|annotations| {
                annotations.get("karpenter.sh/do-not-disrupt").is_some_and(|value| value == "true")
            }),
            claims,
            tolerates_cordon: spec.tolerations.iter().flatten().any(tolerates_cordon),
            id: PodRef {
                namespace: metadata.namespace.unwrap_or_default().into(),
                name: metadata.name.unwrap_or_default().into(),
                uid: metadata.uid.unwrap_or_default().into(),
            },
            node: spec.node_name.filter(|name| !name.is_empty()).map(Into::into),
            priority: match spec.priority_class_name.as_deref() {
                Some("system-node-critical") => Priority::NodeCritical,
                Some("system-cluster-critical") => Priority::ClusterCritical,
                _ => Priority::Ordinary,
            },
            ready: status.holds("Ready"),
            finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
            stopping: metadata.deletion_timestamp.map(|_| grace),
        }
    }
}

/// Matches as the scheduler does, against the taint that stands for a cordon, which has no value.
/// An empty key or effect matches every one.
fn tolerates_cordon(toleration: &Toleration) -> bool {
    let [key, operator, value, effect] = [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
        .map(|field| field.as_deref().unwrap_or_default());
    matches!(key, "" | "node.kubernetes.io/unschedulable")
        && matches!(effect, "" | "NoSchedule")
        && matches!((operator, value), ("Exists", _) | ("" | "Equal", ""))
}

fn owner(metadata: &ObjectMeta) -> Owner {
    if metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key("kubernetes.io/config.mirror"))
    {
        // kOps labels its static pods with the first, kubeadm with the second.
        let component = ["k8s-app", "component"].iter().find_map(|key| metadata.labels.as_ref()?.get(*key));
        return Owner::Mirror(component.map_or("", String::as_str).into());
    }
    let mut owners = metadata.owner_references.iter().flatten();
    match owners.find(|owner| owner.controller == Some(true) && owner.kind == "DaemonSet") {
        Some(daemon) => {
            Owner::DaemonSet(format!("{}/{}", metadata.namespace.as_deref().unwrap_or_default(), daemon.name).into())
        }
        None => Owner::Workload,
    }
}

/// Reads `aws:///zone/i-…`, `aws:////i-…` and a bare id. Fargate and other clouds have none.
fn instance_of(provider_id: &str) -> Option<InstanceId> {
    let last = provider_id.rsplit('/').next()?;
    (last.starts_with("i-") && (provider_id.starts_with("aws://") || last == provider_id)).then(|| last.into())
}

/// The 34 of `v1.34.0-eks-abc`.
pub fn minor_version(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn provider_ids_are_read_in_every_form() {
        for id in ["aws:///us-east-1a/i-0abc", "aws:////i-0abc", "i-0abc"] {
            assert_eq!(instance_of(id), Some("i-0abc".into()), "{id}");
        }
        for id in ["", "aws:///us-east-1a/abc/fargate-ip-10-0-0-1", "gce://project/zone/i-0abc"] {
            assert_eq!(instance_of(id), None, "{id}");
        }
    }

    #[test]
    fn a_pod_tolerates_the_cordon_by_the_schedulers_rules() {
        let key = "node.kubernetes.io/unschedulable";
        let cases = [
            (json!({"operator": "Exists"}), true),
            (json!({"operator": "Exists", "effect": "NoSchedule"}), true),
            (json!({"key": key, "operator": "Exists", "effect": "NoSchedule"}), true),
            (json!({"key": key}), true),
            (json!({"key": key, "operator": "Equal", "value": "", "effect": ""}), true),
            (json!({"key": key, "value": "true"}), false),
            (json!({"key": key, "operator": "Gt"}), false),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
            (json!({"key": "CriticalAddonsOnly", "operator": "Exists"}), false),
        ];
        let usual = json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"});
        for (toleration, expected) in cases {
            let pod: SlimPod = serde_json::from_value(json!({"spec": {"tolerations": [usual, toleration]}})).unwrap();
            assert_eq!(Pod::from(pod).tolerates_cordon, expected, "{toleration}");
        }
        assert!(!Pod::from(SlimPod::default()).tolerates_cordon);
    }

    #[test]
    fn only_running_workload_pods_block_a_drain() {
        let blocks = |pod| Pod::from(serde_json::from_value::<SlimPod>(pod).unwrap()).blocks_drain();
        let owned_by = |kind| json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": "x", "uid": "u", "controller": true}]}});
        assert!(blocks(json!({})));
        assert!(blocks(owned_by("ReplicaSet")));
        assert!(!blocks(owned_by("DaemonSet")));
        assert!(!blocks(json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": ""}}})));
        assert!(!blocks(json!({"status": {"phase": "Succeeded", "conditions": null}})));
    }
}
