//! Events in words, for the log and for `history`.

use std::fmt::{self, Display};

use super::action::{Action, Call, CloudAction, ClusterAction, Eviction, Outcome, ScriptRun, Via};
use super::event::{Checkpoint, Ending, Event, Loss, Method, UndoReason};
use super::text::{counted, list};
use super::wait::Subject;

impl Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f)?;
        self.reason().map_or(Ok(()), |reason| write!(f, ", with the reason \"{reason}\""))
    }
}

impl Event {
    /// For an event that pins targets: what each changes, from what to what.
    pub fn changes(&self) -> Vec<String> {
        let comparisons: Vec<_> = match self {
            Self::RollStarted(spec) => spec.groups.iter().map(|(name, group)| (name, &group.comparison)).collect(),
            Self::GroupReplanned { group, comparison, .. } => vec![(group, comparison)],
            _ => Vec::new(),
        };
        let changes =
            comparisons.into_iter().flat_map(|(name, it)| it.changes.iter().map(move |change| (name, change)));
        changes.map(|(name, change)| format!("{} of {name} {change}", counted(change.instances, "instance"))).collect()
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RollStarted(spec) => write!(f, "{} started a roll of {}", spec.by, spec.cluster),
            Self::ClusterIdentified { uid, .. } => write!(f, "the Kubernetes cluster ({uid}) runs on these groups"),
            Self::UpdatePlanned { instance, group, reason } => {
                write!(f, "{instance} of {group} is to be replaced: {reason}")
            }
            Self::UpdateBegan { instance, method, .. } => write!(f, "{instance} begins: {method}"),
            Self::Transition { instance, from, to, ending: None } => write!(f, "{instance} {from} -> {to}"),
            Self::Transition { instance, from, to, ending: Some(ending) } => {
                write!(f, "{instance} {from} -> {to} ({ending})")
            }
            Self::ReplacementClaimed { instance, replacement } => {
                write!(f, "{replacement} is the replacement of {instance}")
            }
            Self::ReplacementLost { instance, replacement, why: Loss::Died } => {
                write!(f, "{replacement}, the replacement of {instance}, is gone")
            }
            Self::ReplacementLost { instance, replacement, why: Loss::Stale } => {
                write!(f, "{replacement}, the replacement of {instance}, is now stale")
            }
            Self::ReplacementReady { instance } => write!(f, "the replacement of {instance} is ready"),
            Self::SurgeNarrowed { group, to, cause } => {
                write!(f, "the surge of {group} narrows to {to}, since a launch failed: {cause}")
            }
            Self::DrainBegan { instance, pods } => {
                write!(f, "the drain of {instance} begins; pods to evict: {}", pods.len())
            }
            Self::Overtaken => f.write_str("another roll has overtaken this one: its instances and its tags are gone"),
            Self::DrainForced { instance } => {
                write!(f, "{instance} did not drain in time and is forced: it goes with its pods")
            }
            Self::UndoBegan { instance, why } => write!(f, "{instance} is being put back: {why}"),
            Self::PutBack { instance } => write!(f, "{instance} is put back"),
            Self::Attempted { action } => action.fmt(f),
            Self::CallEnded { call, outcome: Outcome::Refused { cause }, .. } if call.script_name().is_some() => {
                write!(f, "{call}: failed ({cause})")
            }
            Self::CallEnded { call, outcome, evictions } => {
                write!(f, "{call}: {outcome}")?;
                let blocked = evictions.values().filter(|eviction| **eviction != Eviction::Accepted).count();
                if blocked > 0 { write!(f, ", but {blocked} of {} pods stay for now", evictions.len()) } else { Ok(()) }
            }
            Self::NodeMarksInherited { instance, marks, .. } => {
                write!(f, "{instance} has marks of an earlier roll: {}", list(marks))
            }
            Self::GroupMarksInherited { group, .. } => write!(f, "{group} has marks of an earlier roll"),
            Self::LeftBehind { what } => write!(f, "not put back: {what}"),
            Self::CanaryProved { group, instance } => write!(f, "{instance} shows that the target of {group} boots"),
            Self::WorkloadsServe { proofs } => write!(f, "serving again: {}", list(proofs.keys())),
            Self::WorkloadLetGo { workload, why, .. } => write!(f, "the roll goes on without {workload}: {why}"),
            Self::WorkloadsInherited { instance, moves } => {
                write!(f, "an earlier roll moved these from {instance}: {}", list(moves.keys()))
            }
            Self::ImageProved { group, instance } => write!(f, "the pods of {instance} prove the image of {group}"),
            Self::RetreatBegan { why, .. } => write!(f, "retreating: {why}"),
            Self::RetreatEnded { outcome, .. } => write!(f, "the retreat is over: {outcome}"),
            Self::GroupReplanned { group, target, .. } => write!(f, "{group} now rolls to {target}"),
            Self::RolePrepared { role } => write!(f, "the {role} role is planned again, after its command"),
            Self::ImagesCounted { groups } => {
                let counts = groups.iter().flat_map(|(group, images)| images.iter().map(move |it| (group, it)));
                let words = |(group, (image, count))| format!("{count} of {group} on {image}");
                write!(f, "instances now: {}", list(counts.map(words)))
            }
            Self::GroupFinished { group } => write!(f, "{group} is finished"),
            Self::WaitBegan { subject, reason, deadline, .. } => {
                write!(f, "{subject} waits for {reason} (until {deadline:.0})")
            }
            Self::WaitEnded { subject, kind } => write!(f, "{subject} has dropped its {kind:?} deadline"),
            Self::Interrupted => f.write_str("a signal stopped the runner"),
            Self::Paused { by, .. } => write!(f, "{by} paused the roll"),
            Self::PausedForApproval { checkpoints } => write!(f, "holding for approval at {}", list(checkpoints)),
            Self::Halted(halt) => write!(f, "halted: {}", halt.message),
            Self::Resumed { by, only_requested: true, .. } => write!(f, "{by} took up only the requested nodes"),
            Self::Resumed { by, skip, force_drain, .. } => {
                write!(f, "{by} took the roll up")?;
                let exceptions = [("skipping", skip), ("forcing the drain of", force_drain)];
                let mut given = exceptions.into_iter().filter(|(_, instances)| !instances.is_empty());
                given.try_for_each(|(words, instances)| write!(f, ", {words} {}", list(instances)))
            }
            Self::ReplaceRequested { by, instances, .. } => write!(f, "{by} asked to replace {}", list(instances)),
            Self::FreezeOverridden { by, freezes, only_requested } => {
                let scope = if *only_requested { " for the requested nodes" } else { "" };
                write!(f, "{by} overrode a freeze{scope}: the cluster is {}", list(freezes))
            }
            Self::Promoted { evidence } => write!(f, "promoted: {}", list(evidence)),
            Self::InterludeEnded => {
                f.write_str("the work on the requested nodes has ended, and the roll stays stopped")
            }
            Self::AbortRequested { by, .. } => write!(f, "{by} asked to abort the roll"),
            Self::GaveUp(halt) => write!(f, "could not undo: {}", halt.message),
            Self::Aborted => f.write_str("the roll is aborted"),
            Self::Completed => f.write_str("the roll is complete"),
            Self::JournalRepaired { by, lost: Some(lost), .. } => {
                write!(f, "{by} repaired the journal; {lost} events were lost")
            }
            Self::JournalRepaired { by, lost: None, .. } => {
                write!(f, "{by} repaired the journal; how much was lost is unknown")
            }
        }
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use {CloudAction::*, ClusterAction::*};
        match self {
            Self::Cloud(EnterStandby { instance, .. }) => write!(f, "put {instance} in Standby"),
            Self::Cloud(ExitStandby { instance, .. }) => write!(f, "take {instance} out of Standby"),
            Self::Cloud(Deregister { instance, balancers }) => {
                write!(f, "deregister {instance} from {}", list(balancers))
            }
            Self::Cloud(Register { instance, balancers }) => write!(f, "register {instance} with {}", list(balancers)),
            Self::Cloud(Terminate { instance, via: Via::GroupWithDecrement { .. }, .. }) => {
                write!(f, "terminate {instance} and lower desired capacity")
            }
            Self::Cloud(Terminate { instance, .. }) => write!(f, "terminate {instance}"),
            Self::Cloud(CompleteHook { instance, hook, .. }) => write!(f, "complete the hook {hook} for {instance}"),
            Self::Cloud(RaiseDesired { group, to, .. }) => write!(f, "raise the desired capacity of {group} to {to}"),
            Self::Cloud(ForgetGrowth { group, instance }) => write!(f, "remove the tag for {instance} from {group}"),
            Self::RunScript(ScriptRun { point, script, instance, .. }) => {
                write!(f, "run {point} {script} for {instance}")
            }
            Self::BeforeRole(run) => write!(f, "run before-role {} for the {} role", run.script, run.role),
            Self::Cloud(LowerDesired { group, to, .. }) => write!(f, "lower the desired capacity of {group} to {to}"),
            Self::Cloud(Suspend { group, process, .. }) => write!(f, "suspend {process} in {group}"),
            Self::Cloud(Resume { group, process, resumed: true }) => {
                write!(f, "remove the tag for {process} from {group}")
            }
            Self::Cloud(Resume { group, process, .. }) => write!(f, "resume {process} in {group}"),
            Self::Cloud(RaiseMax { group, max, .. }) => write!(f, "raise the maximum size of {group} to {}", max.to),
            Self::Cloud(RestoreMax { group, .. }) => write!(f, "restore the maximum size of {group}"),
            Self::Cloud(SetBarrier { group, .. }) => write!(f, "tag {group} with a read barrier"),
            Self::Cloud(RemoveBarrier { group }) => write!(f, "remove the read barrier from {group}"),
            Self::Cluster(Mark { instance, marks, .. }) => write!(f, "mark the node of {instance}: {}", list(marks)),
            Self::Cluster(Unmark { instance, marks, .. }) => {
                write!(f, "unmark the node of {instance}: {}", list(marks))
            }
            Self::Cluster(Evict { instance, pods, .. } | EvictStrays { instance, pods }) => {
                write!(f, "evict from {instance}: {}", list(pods))
            }
            Self::Cluster(Release { pod, .. }) => {
                write!(f, "take {pod} out of its ReplicaSet, so that its successor starts")
            }
            Self::Cluster(Restore { pod, .. }) => write!(f, "give {pod} back to its ReplicaSet"),
        }
    }
}

impl Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EnterStandby(id) => write!(f, "the call to put {id} in Standby"),
            Self::ExitStandby(id) => write!(f, "the call to take {id} out of Standby"),
            Self::Deregister(id) => write!(f, "the deregistration of {id}"),
            Self::Register(id) => write!(f, "the registration of {id}"),
            Self::Terminate(id) => write!(f, "the termination of {id}"),
            Self::CompleteHook(id) => write!(f, "the completion of kOps's termination hook for {id}"),
            Self::RaiseDesired(id) => write!(f, "the raising of desired capacity for {id}"),
            Self::ForgetGrowth(id) => write!(f, "the removal of the tag for {id}"),
            Self::RunScript(id, point) => write!(f, "the {point} command for {id}"),
            Self::BeforeRole(role) => write!(f, "the before-role command for the {role} role"),
            Self::LowerDesired(id) => write!(f, "the lowering of desired capacity for {id}"),
            Self::Marks(id) => write!(f, "the change to the node of {id}"),
            Self::Evict(id) => write!(f, "the evictions from {id}"),
            Self::Labels(pod) => write!(f, "the change to the labels of pod {pod}"),
            Self::Process(group, process) => write!(f, "the change to {process} in {group}"),
            Self::Barrier(group) => write!(f, "the change to the read barrier of {group}"),
            Self::Max(group) => write!(f, "the change to the maximum size of {group}"),
        }
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Acknowledged => f.write_str("acknowledged"),
            Self::Observed => f.write_str("seen to have taken effect"),
            Self::NotApplied { cause } => write!(f, "not applied ({cause})"),
            Self::Unknown { cause } => write!(f, "outcome unknown ({cause})"),
            Self::Refused { cause } => write!(f, "refused ({cause})"),
        }
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Roll | Self::PodMarks | Self::Workloads => f.write_str("the roll"),
            Self::Group(group) | Self::GroupMarks(group) => write!(f, "group {group}"),
            Self::Retreat => f.write_str("the retreat"),
            Self::Update(instance) => instance.fmt(f),
            Self::NodeMarks(instance) => write!(f, "the node of {instance}"),
        }
    }
}

impl Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Surge => "replacement first",
            Self::InheritedSurge => "an earlier roll put it in Standby",
            Self::Grow => "replacement first, in a larger group",
            Self::InheritedGrowth => "an earlier roll grew its group for it",
            Self::SetAside => "it is already out of its group's count",
            Self::TerminateFirst => "termination first",
            Self::Unavailable => "it is already unavailable",
            Self::Vanished => "it is going by itself",
        })
    }
}

impl Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Replaced => "replaced",
            Self::NoReplacementOwed => "terminated, and its group was full without a replacement for it",
            Self::NoLongerStale => "no longer stale",
            Self::Skipped => "skipped",
            Self::LeftGroup => "someone else took it out of its group",
        })
    }
}

impl Display for UndoReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Abort => "the roll is being aborted",
            Self::NoLongerStale => "it is no longer stale",
            Self::Skipped => "its drain timed out (--on-drain-timeout skip)",
            Self::TakenBack => "someone else undid its surge",
            Self::Died => "it went by itself, which leaves its group too large",
            Self::Retreat => "the roll is retreating",
            Self::SkippedByOperator => "`resume --skip` named it",
            Self::NoRoom => "the cluster can no longer spare it",
        })
    }
}

impl Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Instance(instance) => write!(f, "the end of {instance}"),
            Self::Canary(group) => write!(f, "the canary of {group}"),
            Self::Group(group) => write!(f, "the end of {group}"),
            Self::Role(role) => write!(f, "the end of the {role} role"),
        }
    }
}
