//! What a roll can wait for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ids::{GroupName, InstanceId};

/// What a wait or a halt is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Roll,
    Group(GroupName),
    /// A group's suspended processes and maximum size.
    GroupMarks(GroupName),
    Update(InstanceId),
    /// The marks on an instance's node.
    NodeMarks(InstanceId),
    /// The pods that are out of their ReplicaSets.
    PodMarks,
    /// The workloads that are followed.
    Workloads,
    /// The failing pods that a retreat sends home.
    Retreat,
}

/// Each kind has its own deadline, so that flapping between two of them extends neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WaitKind {
    /// Behind something else that has a deadline, so it needs none.
    Turn,
    /// A read or a write in flight, or its retry.
    Call,
    Outage,
    Launch,
    Health,
    Validation,
    Capacity,
    /// Cordons that the roll is not going to lift fill `--max-draining`.
    Cordons,
    Balancer,
    Drain,
    Shutdown,
    /// A lifecycle hook holds an instance, and its heartbeats may go on doing so.
    LaunchHook,
    TerminationHook,
    Command,
    /// For the successors of evicted pods.
    Workload,
    /// For Prometheus and CloudWatch to answer, and to have nothing firing.
    Alerts,
    // Read from the journal of a newer noderoll, which has more kinds.
    #[serde(other)]
    Unknown,
}
