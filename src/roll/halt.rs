//! Why a roll halts. `remedy.rs` has what the operator can do about it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::wait::{Subject, WaitKind};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Halt {
    pub subject: Subject,
    pub cause: Cause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    ReplacementTimeout,
    ValidationTimeout,
    DrainTimeout,
    BalancerTimeout,
    ShutdownTimeout,
    Unreachable,
    JournalSlow,
    Credentials,
    Refused,
    WrongCluster,
    TargetMoved,
    StaleReplacement,
    ReplacementsLost,
    PutBackTooOften,
    CapacityLowered,
    LastTarget,
    ProcessSuspended,
    VersionSkew,
    NodesSkipped,
    HookFailed,
    JournalRepaired,
    WorkloadFailed,
    CannotLaunch,
    InstanceRetained,
    TooManyCordoned,
    AlertFiring,
    AlertsUnreadable,
    // Read from the journal of a newer noderoll, which has more causes.
    #[serde(other)]
    Unknown,
}

impl WaitKind {
    pub fn overdue(self) -> Cause {
        match self {
            Self::Turn | Self::Call | Self::Outage => Cause::Unreachable,
            Self::Launch | Self::Health | Self::LaunchHook => Cause::ReplacementTimeout,
            Self::Validation | Self::Capacity => Cause::ValidationTimeout,
            Self::Cordons => Cause::TooManyCordoned,
            Self::Balancer => Cause::BalancerTimeout,
            Self::Drain => Cause::DrainTimeout,
            Self::Workload => Cause::WorkloadFailed,
            Self::Alerts => Cause::AlertsUnreadable,
            Self::Command => Cause::HookFailed,
            Self::Shutdown | Self::TerminationHook => Cause::ShutdownTimeout,
            Self::Unknown => Cause::Unknown,
        }
    }
}
