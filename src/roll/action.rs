//! Everything a roll can do to the world, and what can come of trying.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::cluster::{NodeRef, PodRef};
use super::fleet::{Balancer, Process, RaisedMax, ReadBarrier, Role};
use super::hooks::{HookPoint, Script};
use super::ids::{GroupName, InstanceId, NodeName, WorkloadId};
use super::marks::Mark;
use super::moves::Moves;
use super::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Cloud(CloudAction),
    Cluster(ClusterAction),
    RunScript(ScriptRun),
    BeforeRole(RoleScriptRun),
}

/// One run of the `--before-role` command.
#[derive(Clone, Debug, PartialEq)]
pub struct RoleScriptRun {
    pub role: Role,
    pub script: Script,
    pub timeout: Duration,
}

/// One run of a user's hook or validation command.
#[derive(Clone, Debug, PartialEq)]
pub struct ScriptRun {
    pub point: HookPoint,
    pub script: Script,
    pub timeout: Duration,
    pub group: GroupName,
    pub instance: InstanceId,
    pub node: Option<NodeName>,
    pub replacement: Option<InstanceId>,
}

/// It is serialised as it stands only by the demo, whose simulated cluster is a file of the calls made to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum CloudAction {
    /// Without decrement, so the group launches a replacement.
    EnterStandby {
        group: GroupName,
        instance: InstanceId,
    },
    /// Raises desired capacity by one.
    ExitStandby {
        group: GroupName,
        instance: InstanceId,
    },
    Deregister {
        instance: InstanceId,
        balancers: BTreeSet<Balancer>,
    },
    Register {
        instance: InstanceId,
        balancers: BTreeSet<Balancer>,
    },
    Terminate {
        group: GroupName,
        instance: InstanceId,
        via: Via,
    },
    /// Lets a termination go on without waiting for this lifecycle hook.
    CompleteHook {
        group: GroupName,
        instance: InstanceId,
        hook: String,
    },
    /// Makes room for the replacement of `instance`. The group is tagged first.
    RaiseDesired {
        group: GroupName,
        instance: InstanceId,
        to: u32,
    },
    /// Removes that tag.
    ForgetGrowth {
        group: GroupName,
        instance: InstanceId,
    },
    /// Takes back the desired capacity that was added for `instance`.
    LowerDesired {
        group: GroupName,
        instance: InstanceId,
        to: u32,
    },
    /// The group is tagged first, unless an attempt that was cut short got that far.
    Suspend {
        group: GroupName,
        process: Process,
        tagged: bool,
    },
    /// The tag is removed last. With `resumed`, that is all that remains to do.
    Resume {
        group: GroupName,
        process: Process,
        resumed: bool,
    },
    RaiseMax {
        group: GroupName,
        max: RaisedMax,
        tagged: bool,
    },
    /// With no size to go back to, it only removes the tag.
    RestoreMax {
        group: GroupName,
        to: Option<u32>,
    },
    SetBarrier {
        group: GroupName,
        barrier: ReadBarrier,
    },
    RemoveBarrier {
        group: GroupName,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Group,
    /// With the desired capacity that was read before it.
    GroupWithDecrement {
        from: u32,
    },
    /// Only for a detached or a warm instance, which its group will not terminate.
    Ec2,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClusterAction {
    Mark {
        instance: InstanceId,
        node: NodeRef,
        marks: BTreeSet<Mark>,
    },
    Unmark {
        instance: InstanceId,
        node: NodeRef,
        marks: BTreeSet<Mark>,
    },
    /// One round of a drain. `moves` says which of the pods are to be followed.
    Evict {
        instance: InstanceId,
        pods: Vec<PodRef>,
        moves: Moves,
    },
    /// Evicts outside a drain: failing pods that a retreat sends home, or a released pod whose ReplicaSet is no more.
    EvictStrays {
        instance: InstanceId,
        pods: Vec<PodRef>,
    },
    /// Takes a pod out of its ReplicaSet, which then starts a successor beside it.
    Release {
        instance: InstanceId,
        pod: PodRef,
        workload: WorkloadId,
        revision: String,
        moves: Moves,
    },
    Restore {
        instance: InstanceId,
        pod: PodRef,
        workload: WorkloadId,
        revision: String,
    },
}

/// What the attempts at one action have in common, so that a retry finds the attempt before it in the ledger. At most
/// one attempt of each call is ever in flight.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    EnterStandby(InstanceId),
    ExitStandby(InstanceId),
    Deregister(InstanceId),
    Register(InstanceId),
    Terminate(InstanceId),
    CompleteHook(InstanceId),
    RaiseDesired(InstanceId),
    ForgetGrowth(InstanceId),
    LowerDesired(InstanceId),
    /// Adding and removing are one call, so that they cannot overtake each other.
    Marks(InstanceId),
    Evict(InstanceId),
    /// Releasing and restoring, likewise.
    Labels(PodRef),
    Process(GroupName, Process),
    Max(GroupName),
    Barrier(GroupName),
    RunScript(InstanceId, HookPoint),
    BeforeRole(Role),
}

impl Call {
    /// For a command of the user's: the name under which its output is logged and kept.
    pub fn script_name(&self) -> Option<String> {
        match self {
            Self::RunScript(instance, point) => Some(format!("{point} {instance}")),
            Self::BeforeRole(role) => Some(format!("before-role {role}")),
            _ => None,
        }
    }

    pub fn is_script(&self) -> bool {
        matches!(self, Self::RunScript(..) | Self::BeforeRole(_))
    }

    /// A second success would do harm, so the fold refuses an attempt after the first.
    pub fn succeeds_once(&self) -> bool {
        matches!(
            self,
            Self::EnterStandby(_)
                | Self::ExitStandby(_)
                | Self::Terminate(_)
                | Self::RaiseDesired(_)
                | Self::LowerDesired(_)
        )
    }

    /// The calls that one try at an update makes.
    pub fn all_for(instance: &InstanceId) -> impl Iterator<Item = Self> {
        let calls = [
            Self::EnterStandby,
            Self::ExitStandby,
            Self::Deregister,
            Self::Register,
            Self::Terminate,
            Self::RaiseDesired,
            Self::LowerDesired,
            Self::Evict,
        ];
        let commands = HookPoint::ALL.map(|point| Self::RunScript(instance.clone(), point));
        calls.map(|call| call(instance.clone())).into_iter().chain(commands)
    }
}

impl Action {
    /// The group that a call to Auto Scaling is about.
    pub fn group(&self) -> Option<&GroupName> {
        use CloudAction::*;
        match self {
            Self::Cloud(
                EnterStandby { group, .. }
                | ExitStandby { group, .. }
                | Terminate { group, .. }
                | CompleteHook { group, .. }
                | RaiseDesired { group, .. }
                | ForgetGrowth { group, .. }
                | LowerDesired { group, .. }
                | Suspend { group, .. }
                | Resume { group, .. }
                | RaiseMax { group, .. }
                | RestoreMax { group, .. }
                | SetBarrier { group, .. }
                | RemoveBarrier { group },
            ) => Some(group),
            Self::Cloud(Deregister { .. } | Register { .. })
            | Self::Cluster(_)
            | Self::RunScript(_)
            | Self::BeforeRole(_) => None,
        }
    }

    pub fn call(&self) -> Call {
        use {CloudAction::*, ClusterAction::*};
        match self {
            Self::Cloud(EnterStandby { instance, .. }) => Call::EnterStandby(instance.clone()),
            Self::Cloud(ExitStandby { instance, .. }) => Call::ExitStandby(instance.clone()),
            Self::Cloud(Deregister { instance, .. }) => Call::Deregister(instance.clone()),
            Self::Cloud(Register { instance, .. }) => Call::Register(instance.clone()),
            Self::Cloud(Terminate { instance, .. }) => Call::Terminate(instance.clone()),
            Self::Cloud(CompleteHook { instance, .. }) => Call::CompleteHook(instance.clone()),
            Self::Cloud(RaiseDesired { instance, .. }) => Call::RaiseDesired(instance.clone()),
            Self::Cloud(ForgetGrowth { instance, .. }) => Call::ForgetGrowth(instance.clone()),
            Self::RunScript(command) => Call::RunScript(command.instance.clone(), command.point),
            Self::BeforeRole(command) => Call::BeforeRole(command.role),
            Self::Cloud(LowerDesired { instance, .. }) => Call::LowerDesired(instance.clone()),
            Self::Cloud(Suspend { group, process, .. } | Resume { group, process, .. }) => {
                Call::Process(group.clone(), *process)
            }
            Self::Cloud(RaiseMax { group, .. } | RestoreMax { group, .. }) => Call::Max(group.clone()),
            Self::Cloud(SetBarrier { group, .. } | RemoveBarrier { group }) => Call::Barrier(group.clone()),
            Self::Cluster(Mark { instance, .. } | Unmark { instance, .. }) => Call::Marks(instance.clone()),
            Self::Cluster(Evict { instance, .. } | EvictStrays { instance, .. }) => Call::Evict(instance.clone()),
            Self::Cluster(Release { pod, .. } | Restore { pod, .. }) => Call::Labels(pod.clone()),
        }
    }
}

impl From<CloudAction> for Action {
    fn from(action: CloudAction) -> Self {
        Self::Cloud(action)
    }
}

impl From<ClusterAction> for Action {
    fn from(action: ClusterAction) -> Self {
        Self::Cluster(action)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Acknowledged,
    /// No reply said so, but a later read shows the effect.
    Observed,
    /// Throttled or never sent. Trying again is safe.
    NotApplied {
        cause: String,
    },
    /// Timed out or lost its reply. Look before sending it again.
    Unknown {
        cause: String,
    },
    /// The other side said no, and will again.
    Refused {
        cause: String,
    },
}

/// The API server's answer to one eviction.
#[derive(Clone, Debug, PartialEq)]
pub enum Eviction {
    /// Accepted, or the pod was already gone.
    Accepted,
    /// `budget` is the PodDisruptionBudget's `namespace/name`, where the reply names one.
    Blocked { budget: Option<String>, cause: String },
    /// Flow control, a conflict or a lost reply.
    Retry { cause: String },
}
