//! A Node.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::roll::ids::{InstanceId, NodeName, Uid};
use crate::roll::marks::{Mark, NodeMarks};
use crate::roll::time::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: NodeName,
    pub uid: Uid,
    /// From the provider id.
    pub instance: Option<InstanceId>,
    /// It has no provider id at all, so it could be any instance.
    pub anonymous: bool,
    pub created: Timestamp,
    pub ready: bool,
    /// When Ready last changed, which shows a flap that fell between two looks.
    pub ready_changed: Option<Timestamp>,
    pub network_unavailable: bool,
    /// It still has the not-ready taint, which the node controller lifts a moment after Ready.
    pub awaits_controller: bool,
    /// Its other NoSchedule and NoExecute taints, as `key:effect`. A cordon's is not among them.
    pub taints: BTreeSet<String>,
    /// The extended resources of which it has any to give, such as `nvidia.com/gpu`.
    pub resources: BTreeSet<String>,
    pub needs_update: bool,
    pub labels: BTreeMap<String, String>,
    pub cycled_by_cyclops: bool,
    pub kubelet_minor: Option<u32>,
    pub marks: NodeMarks,
}

impl Node {
    pub fn is_cordoned(&self) -> bool {
        self.marks.present.contains(&Mark::Cordon)
    }

    pub fn reference(&self) -> NodeRef {
        NodeRef { name: self.name.clone(), uid: self.uid.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeRef {
    pub name: NodeName,
    pub uid: Uid,
}
