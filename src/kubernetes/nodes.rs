//! Parses a Node.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSpec, Taint};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::marks;
use super::slim::{Conditions, is_extended, resource, without_managed_fields};
use crate::roll::cluster::Node;
use crate::roll::ids::InstanceId;

resource!(SlimNode, "", "v1", "Node", "nodes", ClusterResourceScope);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SlimNode {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    pub spec: NodeSpec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Conditions,
    allocatable: Option<BTreeMap<String, Quantity>>,
    node_info: Option<NodeInfo>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: String,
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
        let taints = spec.taints.iter().flatten().filter(|taint| keeps_pods_off(taint));
        let taints = taints.map(|taint| format!("{}:{}", taint.key, taint.effect)).collect();
        let resources = status.allocatable.into_iter().flatten();
        let resources = resources.filter(|(name, amount)| is_extended(name) && amount.0 != "0").map(|(name, _)| name);
        let annotations = metadata.annotations.unwrap_or_default();
        Self {
            name: metadata.name.unwrap_or_default().into(),
            uid: metadata.uid.unwrap_or_default().into(),
            instance: spec.provider_id.as_deref().and_then(instance_of),
            anonymous: spec.provider_id.is_none_or(|id| id.is_empty()),
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            ready: status.conditions.holding("Ready").is_some(),
            ready_changed: status
                .conditions
                .get("Ready")
                .and_then(|ready| Some(ready.last_transition_time.as_ref()?.0)),
            network_unavailable: status.conditions.holding("NetworkUnavailable").is_some(),
            awaits_controller,
            taints,
            resources: resources.collect(),
            needs_update: annotations.contains_key("kops.k8s.io/needs-update"),
            labels: metadata.labels.unwrap_or_default(),
            cycled_by_cyclops: annotations.contains_key("cyclops.atlassian.com/annotation-managed"),
            kubelet_minor: status.node_info.and_then(|info| minor_version(&info.kubelet_version)),
            marks,
        }
    }
}

/// The taints that only repeat a cordon or the Ready condition are left out.
fn keeps_pods_off(taint: &Taint) -> bool {
    let own = taint.key.strip_prefix("node.kubernetes.io/");
    taint.effect != "PreferNoSchedule" && !matches!(own, Some("unschedulable" | "not-ready" | "unreachable"))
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
    fn a_node_keeps_its_hard_taints_and_the_extended_resources_that_it_has() {
        let taint = |key, effect| serde_json::json!({"key": key, "effect": effect});
        let taints = [
            taint("agent-not-ready", "NoExecute"),
            taint("soft", "PreferNoSchedule"),
            taint("node.kubernetes.io/unschedulable", "NoSchedule"),
            taint("node.kubernetes.io/disk-pressure", "NoSchedule"),
        ];
        let allocatable = serde_json::json!({"cpu": "2", "nvidia.com/gpu": "0", "hugepages-2Mi": "1Gi", "a.b/c": "1"});
        let node = serde_json::json!({"spec": {"taints": taints}, "status": {"allocatable": allocatable}});
        let node = Node::from(serde_json::from_value::<SlimNode>(node).unwrap());
        assert!(node.taints.iter().eq(["agent-not-ready:NoExecute", "node.kubernetes.io/disk-pressure:NoSchedule"]));
        assert!(node.resources.iter().eq(["a.b/c", "hugepages-2Mi"]));
    }
}
