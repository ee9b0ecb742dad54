//! Parses what a Node has to offer the scheduler.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{self, NodeSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::quantity::resources;
use crate::kubernetes::slim::{resource, without_managed_fields};
use crate::roll::preflight::placement::{NodeFacts, Taint};

resource!(RoomOfNode, "", "v1", "Node", "nodes", ClusterResourceScope);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RoomOfNode {
    #[serde(deserialize_with = "without_managed_fields")]
    metadata: ObjectMeta,
    spec: NodeSpec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: BTreeMap<String, String>,
}

impl From<RoomOfNode> for NodeFacts {
    fn from(node: RoomOfNode) -> Self {
        let taints = node.spec.taints.into_iter().flatten().filter(is_lasting);
        let taints = taints.map(|it| Taint { key: it.key, value: it.value.unwrap_or_default(), effect: it.effect });
        Self { allocatable: resources(&node.status.allocatable, u64::MAX), taints: taints.collect(), loads: Vec::new() }
    }
}

/// The taints that follow a node's condition, or that an agent lifts once it is up, may be gone by the time of a drain.
fn is_lasting(taint: &v1::Taint) -> bool {
    let passing = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "not-ready", "startup"];
    matches!(&*taint.effect, "NoSchedule" | "NoExecute") && !passing.iter().any(|sign| taint.key.contains(sign))
}
