//! Why a roll halts, and what the operator can do about it.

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
    // Read from the journal of a newer noderoll, which has more causes.
    #[serde(other)]
    Unknown,
}

impl Cause {
    /// What to do before `resume`.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::ReplacementTimeout | Self::ReplacementsLost => {
                "Fix or revert the launch template, or allow more with --validation-timeout"
            }
            Self::PutBackTooOften => "Find what keeps taking its peers down, or undoing its surge",
            Self::ValidationTimeout => "Bring it back to health",
            // A budget that blocks may be all that keeps a service up, so this never says to loosen one.
            Self::DrainTimeout => "Mend what it names, such as a pod that is down, or allow more with --drain-timeout",
            Self::WorkloadFailed => {
                "Revert the launch template or mend the image. If the image is not at fault, mend the workload"
            }
            Self::BalancerTimeout => {
                "Check the load balancer's targets. If no group lists it, --ignore-load-balancer leaves it out"
            }
            Self::ShutdownTimeout => "Check the instance and the group's lifecycle hooks",
            Self::CannotLaunch => "Give the group a launch template and an image that exist",
            Self::InstanceRetained => {
                "Find why its termination hook was abandoned, then run `aws autoscaling terminate-instance-in-auto-scaling-group --no-should-decrement-desired-capacity` on it"
            }
            Self::Unreachable => {
                "Restore access to what it waited for. If that is the Kubernetes API, and it is down for good, pass --cloudonly"
            }
            Self::JournalSlow => "Check the disk or the S3 bucket that holds the journal",
            Self::Credentials => "Renew the credentials or grant the permission",
            Self::Refused => "Remove the cause of the refusal",
            Self::WrongCluster => "Pass the right --kubeconfig or --context",
            Self::TargetMoved => "To roll to the new target, change nothing. Otherwise put the old one back",
            Self::StaleReplacement => "Check the group's templates and warm pool. Resuming replaces that instance too",
            Self::CapacityLowered => "Raise desired capacity again. Resuming without that accepts the smaller group",
            Self::LastTarget => "Abort and roll with --surge-by grow, or add an instance that can serve there",
            Self::HookFailed => "Mend the hook or what it failed on. Resuming runs it again",
            Self::ProcessSuspended => "Resume that process",
            Self::VersionSkew => "Roll the control plane first, or revert the launch template",
            Self::NodesSkipped => "Mend what holds the pods on those nodes, which `noderoll history` names",
            Self::JournalRepaired => "Check `noderoll status`: a pause or an abort may be among the lost events",
            Self::Unknown => "A newer noderoll halted it, and its `status` gives the remedy",
        }
    }
}

impl WaitKind {
    pub fn overdue(self) -> Cause {
        match self {
            Self::Turn | Self::Call | Self::Outage => Cause::Unreachable,
            Self::Launch | Self::Health | Self::LaunchHook => Cause::ReplacementTimeout,
            Self::Validation | Self::Capacity => Cause::ValidationTimeout,
            Self::Balancer => Cause::BalancerTimeout,
            Self::Drain => Cause::DrainTimeout,
            Self::Workload => Cause::WorkloadFailed,
            Self::Command => Cause::HookFailed,
            Self::Shutdown | Self::TerminationHook => Cause::ShutdownTimeout,
            Self::Unknown => Cause::Unknown,
        }
    }
}
