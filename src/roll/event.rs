//! The events of a roll. A roll's whole state is the fold of them, so whatever must survive a crash is an event.
//!
//! How they are stored is declared apart, in `journal/wire`: see migrations/README.md.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::action::{Action, Call, Eviction, Outcome};
use super::actor::Actor;
use super::changes::Comparison;
use super::cluster::NodeRef;
use super::drift::{Reason, Target};
use super::fleet::{Balancer, GroupMarks, Role};
use super::freeze::Freeze;
use super::halt::Halt;
use super::ids::{ClusterName, GroupName, InstanceId, NodeName, RollId, Uid, WorkloadId};
use super::marks::Mark;
use super::moves::Moves;
use super::pace::Pace;
use super::promotion::Evidence;
use super::selection::Selection;
use super::strategy::Strategy;
use super::time::Timestamp;
use super::wait::{Subject, WaitKind};

/// An event, with when it happened and to which roll.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub at: Timestamp,
    pub roll: RollId,
    pub event: Event,
    pub legality: Legality,
}

impl Entry {
    pub fn new(at: Timestamp, roll: RollId, event: Event) -> Self {
        Self { at, roll, event, legality: Legality::Current }
    }
}

/// Whose rules say whether an event may follow those before it. A stored event was legal when it was written, so a
/// rule that came later must not refuse it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Legality {
    Format1,
    #[default]
    Current,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    RollStarted(Box<RollSpec>),
    /// A Node was found to be one of the fleet's instances, so this is the right cluster.
    ClusterIdentified {
        uid: Uid,
        /// The etcd pods that every member ran, and those that only some did.
        etcd: BTreeSet<String>,
        extra_etcd: BTreeMap<InstanceId, BTreeSet<String>>,
    },

    UpdatePlanned {
        instance: InstanceId,
        group: GroupName,
        reason: Reason,
    },
    /// The update takes one of its group's surge or unavailable slots.
    UpdateBegan {
        instance: InstanceId,
        method: Method,
        baseline: Baseline,
    },
    Transition {
        instance: InstanceId,
        from: State,
        to: State,
        ending: Option<Ending>,
    },
    ReplacementClaimed {
        instance: InstanceId,
        replacement: InstanceId,
    },
    ReplacementLost {
        instance: InstanceId,
        replacement: InstanceId,
        why: Loss,
    },
    /// Under `--max-draining`: the replacement is healthy, and the old node has yet to get its turn.
    ReplacementReady {
        instance: InstanceId,
    },
    /// A launch has failed for a shortage, so the group surges only `to` instances at once until launches succeed again.
    SurgeNarrowed {
        group: GroupName,
        to: u32,
        cause: String,
    },
    /// The pods that were on the node once it was cordoned. Each of them is evicted.
    DrainBegan {
        instance: InstanceId,
        pods: BTreeSet<Uid>,
    },
    DrainForced {
        instance: InstanceId,
    },
    /// Everything done to the instance is to be undone.
    UndoBegan {
        instance: InstanceId,
        why: UndoReason,
    },
    /// The undo is finished, and the instance serves as before.
    PutBack {
        instance: InstanceId,
    },

    /// Durable before the action is sent.
    Attempted {
        action: Action,
    },
    /// A reply, a timeout or a later read has said what came of an attempt.
    CallEnded {
        call: Call,
        outcome: Outcome,
        evictions: BTreeMap<Uid, Eviction>,
    },

    /// Marks of a roll whose journal is lost are now this roll's to undo.
    NodeMarksInherited {
        instance: InstanceId,
        node: NodeRef,
        marks: BTreeSet<Mark>,
    },
    GroupMarksInherited {
        group: GroupName,
        marks: GroupMarks,
    },
    /// Someone else has finished the roll's work and removed its tags, so those are no longer its to undo.
    Overtaken,
    /// Something that cannot be put back as it was.
    LeftBehind {
        what: String,
    },

    CanaryProved {
        group: GroupName,
        instance: InstanceId,
    },
    /// The successors of these workloads' pods serve. Each comes with the groups on whose new nodes it has soaked.
    WorkloadsServe {
        proofs: BTreeMap<WorkloadId, BTreeSet<GroupName>>,
    },
    /// The roll stops waiting for a workload whose trouble is not its doing.
    WorkloadLetGo {
        workload: WorkloadId,
        why: String,
        fails_by_itself: bool,
    },
    /// The instance was drained by a roll whose journal is lost, and these are found on its replacement.
    WorkloadsInherited {
        instance: InstanceId,
        moves: Moves,
    },
    /// The pods of the group's canary serve elsewhere, and the validation command has passed.
    ImageProved {
        group: GroupName,
        instance: InstanceId,
    },
    /// A workload or the validation command has failed, or an alert has fired, so the updates in flight are undone before the roll halts.
    /// The targets of the `rejected` groups are to blame, and pods are to leave the `avoided` instances.
    RetreatBegan {
        workload: Option<WorkloadId>,
        for_alert: bool,
        why: String,
        rejected: BTreeSet<GroupName>,
        /// Their AMI, if an instance showed it.
        image: Option<String>,
        avoided: BTreeSet<InstanceId>,
    },
    /// Only the last marks are left to remove before the halt. If the workload fails on old nodes too, that clears
    /// the image.
    RetreatEnded {
        outcome: String,
        clears_image: bool,
    },
    GroupReplanned {
        group: GroupName,
        target: Target,
        comparison: Comparison,
    },
    GroupFinished {
        group: GroupName,
    },
    /// The role's `--before-role` command has succeeded, and its groups have been planned again.
    RolePrepared {
        role: Role,
    },
    /// How many instances of each group run which image, as the roll ends.
    ImagesCounted {
        groups: BTreeMap<GroupName, BTreeMap<String, u32>>,
    },

    WaitBegan {
        subject: Subject,
        kind: WaitKind,
        reason: String,
        deadline: Timestamp,
    },
    WaitEnded {
        subject: Subject,
        kind: WaitKind,
    },

    /// A signal stopped the runner.
    Interrupted,
    Paused {
        by: Actor,
        reason: Option<String>,
    },
    /// The roll has reached points that `--pause-after` names.
    PausedForApproval {
        checkpoints: BTreeSet<Checkpoint>,
    },
    Halted(Halt),
    /// A runner takes the roll up. `targets` are those the operator accepts by resuming.
    Resumed {
        by: Actor,
        reason: Option<String>,
        strategy: Strategy,
        targets: BTreeMap<GroupName, Target>,
        /// The instances that are to be put back and left stale, and those whose drains are to be forced.
        skip: BTreeSet<InstanceId>,
        force_drain: BTreeSet<InstanceId>,
        /// The runner only replaces what `replace` has asked for. The roll's pause or halt stands.
        only_requested: bool,
    },
    /// `noderoll replace`, while the roll is unfinished. `groups` are those that hold the instances, as they are now.
    ReplaceRequested {
        by: Actor,
        reason: Option<String>,
        instances: BTreeSet<InstanceId>,
        groups: BTreeMap<GroupName, PlannedGroup>,
    },
    /// A person goes ahead during these freezes: with the whole roll, or only with the nodes that they request.
    FreezeOverridden {
        by: Actor,
        freezes: Vec<Freeze>,
        only_requested: bool,
    },
    /// The daemon started the roll because a cluster that goes before this one has run its images.
    Promoted {
        evidence: Vec<Evidence>,
    },
    /// What was requested during a pause or a halt is done, and the roll is stopped as it was before.
    InterludeEnded,
    AbortRequested {
        by: Actor,
        reason: Option<String>,
        strategy: Strategy,
    },
    /// An abort or a retreat leaves this part and goes on with the rest.
    GaveUp(Halt),
    Aborted,
    Completed,
    /// `lost` is the number of events dropped, where that is known.
    JournalRepaired {
        by: Actor,
        reason: Option<String>,
        lost: Option<u64>,
    },
}

impl Event {
    /// Why a person gave the command that it records.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::RollStarted(spec) => spec.reason.as_deref(),
            Self::Paused { reason, .. }
            | Self::Resumed { reason, .. }
            | Self::ReplaceRequested { reason, .. }
            | Self::AbortRequested { reason, .. }
            | Self::JournalRepaired { reason, .. } => reason.as_deref(),
            _ => None,
        }
    }

    /// The settings that it puts in force.
    pub fn strategy(&self) -> Option<&Strategy> {
        match self {
            Self::RollStarted(spec) => Some(&spec.strategy),
            Self::Resumed { strategy, .. } | Self::AbortRequested { strategy, .. } => Some(strategy),
            _ => None,
        }
    }
}

/// What is fixed when a roll starts.
#[derive(Clone, Debug, PartialEq)]
pub struct RollSpec {
    pub cluster: ClusterName,
    pub by: Actor,
    pub reason: Option<String>,
    pub access: Access,
    pub selection: Selection,
    pub strategy: Strategy,
    /// The selected groups. `replace` may add others.
    pub groups: BTreeMap<GroupName, PlannedGroup>,
    /// The size of every bastion and control-plane group, selected or not.
    pub members: BTreeMap<GroupName, Membership>,
    /// Of every group, so that the latest roll alone holds what earlier ones measured.
    pub paces: BTreeMap<GroupName, Pace>,
    /// Those that were firing when it was started in spite of them.
    pub ignored_alerts: BTreeSet<String>,
}

/// Where the cluster was reached, so that `resume` needs no flags. It holds no credential.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Access {
    pub region: Option<String>,
    pub profile: Option<String>,
    pub role_arn: Option<String>,
    pub kubeconfig: Option<String>,
    pub context: Option<String>,
    pub api_server: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlannedGroup {
    pub arn: String,
    pub short_name: String,
    pub role: Role,
    pub target: Target,
    pub instances: BTreeSet<InstanceId>,
    /// Those that it listed, for the estimate.
    pub balancers: BTreeSet<Balancer>,
    /// The instances of its warm pool that are to go.
    pub stale_warm: BTreeSet<InstanceId>,
    pub nodes: BTreeMap<InstanceId, NodeName>,
    pub comparison: Comparison,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Membership {
    pub role: Role,
    pub size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum State {
    Pending,
    Terminating,
    AwaitingReplacement,
    Validating,
    Done,
}

impl State {
    pub const ALL: [Self; 5] =
        [Self::Pending, Self::Terminating, Self::AwaitingReplacement, Self::Validating, Self::Done];
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// Standby first, so that the replacement boots before the drain.
    Surge,
    /// Found in Standby with a roll's marks. An abort takes it back.
    InheritedSurge,
    /// Desired capacity is raised first, and the termination lowers it again.
    Grow,
    /// Its group's tag says that a roll has raised desired capacity for it.
    InheritedGrowth,
    /// Someone else put it in Standby or detached it. An abort leaves it so.
    SetAside,
    TerminateFirst,
    /// Already out of service, so removing it costs no budget.
    Unavailable,
    /// It went by itself.
    Vanished,
}

impl Method {
    pub fn replaces_first(self) -> bool {
        self.sets_aside() || self.grows()
    }

    /// The old instance stops counting towards desired capacity, and leaves the group's load balancers.
    pub fn sets_aside(self) -> bool {
        matches!(self, Self::Surge | Self::InheritedSurge | Self::SetAside)
    }

    pub fn grows(self) -> bool {
        matches!(self, Self::Grow | Self::InheritedGrowth)
    }
}

/// What the old instance had, and so what its replacement is expected to have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Baseline {
    /// The group's desired capacity, less what the roll has added.
    pub desired: u32,
    /// The units of desired capacity that it filled. Absent in journal format 1.
    pub weight: Option<u32>,
    /// The load balancers in which it was healthy.
    pub serving: BTreeSet<Balancer>,
    /// The search for load balancers had not finished, so `serving` may lack some that its group does not list.
    pub predates_search: bool,
    /// Its node's name, for the hooks that run once the Node is gone.
    pub node: Option<NodeName>,
    /// The system-node-critical DaemonSets on its node.
    pub daemons: BTreeSet<String>,
    /// The hard taints of its node, or of a peer's. Absent if no node could show them, and in journal format 1.
    pub taints: Option<BTreeSet<String>>,
    /// The extended resources that its pods asked for.
    pub resources: BTreeSet<String>,
    /// For a control-plane member, the workers that were Ready.
    pub ready_workers: BTreeSet<InstanceId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Replaced,
    NoReplacementOwed,
    NoLongerStale,
    /// Someone else took the instance out of its group and kept it running.
    LeftGroup,
    /// An operator had it put back and left stale.
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Died,
    /// The target moved past it.
    Stale,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UndoReason {
    Abort,
    NoLongerStale,
    /// Its drain timed out, and it goes to the end of the queue.
    Skipped,
    /// The budget no longer has the room that it began with.
    NoRoom,
    /// Someone else took it out of Standby or shrank its group again, so its surge starts over.
    TakenBack,
    /// It went without the decrement that would have ended its group's growth.
    Died,
    Retreat,
    /// `resume --skip` named it.
    SkippedByOperator,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checkpoint {
    Instance(InstanceId),
    Canary(GroupName),
    Group(GroupName),
    Role(Role),
}
