//! A plan as `plan --json` prints it.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::roll::changes::Change;
use crate::roll::drift::{Reason, Target};
use crate::roll::finding::Finding;
use crate::roll::fleet::{Balancer, ControlPlane, Features, Role};
use crate::roll::ids::{ClusterName, GroupName, InstanceId, NodeName, WorkloadId};
use crate::roll::pace::Pace;
use crate::roll::strategy::{Budget, Strategy};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Plan {
    pub cluster: ClusterName,
    pub control_plane: ControlPlane,
    /// The settings in force, as flags.
    pub settings: String,
    pub groups: Vec<GroupSummary>,
    pub updates: Vec<PlannedUpdate>,
    /// The most instances that will run beyond desired capacity.
    pub peak_surge: u64,
    pub estimated_seconds: i64,
    /// How long those run, added up.
    pub extra_instance_hours: f64,
    /// Absent if no settings are faster without draining more nodes at once.
    pub recommendation: Option<Recommendation>,
    /// An earlier roll left marks, which this one will undo.
    pub cleans_up: bool,
    /// `--before-role` runs even if nothing is stale yet.
    pub runs_before_role: bool,
    pub skipped: Vec<SkippedGroup>,
    pub notes: Vec<String>,
    /// These three are filled by `Preflight::check`.
    pub workloads: Workloads,
    pub blockers: Vec<Finding>,
    pub warnings: Vec<Finding>,
    #[serde(skip)]
    pub firing_alerts: BTreeSet<String>,
}

impl Plan {
    pub fn has_work(&self) -> bool {
        self.cleans_up || self.runs_before_role || self.has_stale()
    }

    /// What the groups that have something to replace are rolled to.
    pub fn targets(&self) -> BTreeMap<GroupName, Target> {
        let stale = self.groups.iter().filter(|group| group.stale > 0 || !group.stale_warm.is_empty());
        stale.map(|group| (group.name.clone(), group.target.clone())).collect()
    }

    pub fn has_stale(&self) -> bool {
        !self.updates.is_empty() || self.groups.iter().any(|group| !group.stale_warm.is_empty())
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct GroupSummary {
    pub name: GroupName,
    pub instance_group: String,
    pub role: Role,
    pub selected: bool,
    pub desired: u32,
    pub instances: u32,
    pub stale: u32,
    /// The instances of its warm pool that are terminated first.
    pub stale_warm: BTreeSet<InstanceId>,
    pub min: u32,
    pub max: u32,
    /// How many of its instances have a Node.
    pub nodes: u32,
    pub budget: Budget,
    #[serde(skip)]
    pub pace: Pace,
    #[serde(skip)]
    pub balancers: BTreeSet<Balancer>,
    #[serde(skip)]
    pub features: Features,
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub target: Target,
    /// How its instances differ from the target.
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct PlannedUpdate {
    pub instance: InstanceId,
    pub node: Option<NodeName>,
    pub group: GroupName,
    pub role: Role,
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub reason: Reason,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct SkippedGroup {
    pub group: GroupName,
    pub reason: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Recommendation {
    /// To add to the settings in force.
    pub flags: String,
    pub estimated_seconds: i64,
    pub peak_surge: u64,
    pub extra_instance_hours: f64,
    #[serde(skip)]
    pub strategy: Strategy,
}

/// What the drains will do to the pods that are on the stale nodes now.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Workloads {
    pub moved: Vec<MovedWorkload>,
    /// Evicted pods of no workload: those that have no controller, run to completion, or have opted out.
    pub other_pods: u32,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct MovedWorkload {
    pub workload: WorkloadId,
    /// How many of its pods are on stale nodes.
    pub pods: u32,
    pub pacing: Pacing,
    /// It will have no serving pod for a while.
    pub gap: bool,
}

/// What limits how many of a workload's pods are away at once. Where its pods differ, the last of these counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pacing {
    Noderoll,
    Budget,
    NotFollowed,
    Surged,
}

fn as_text<S: Serializer>(value: &impl ToString, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&value.to_string())
}
