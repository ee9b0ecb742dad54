//! The replacement of one instance: its phase, and what outlasts a single try.

use super::ledger::Ledger;
use super::phase::{Phase, Run};
use crate::roll::action::Call;
use crate::roll::drift::Reason;
use crate::roll::event::{Ending, Method, State, UndoReason};
use crate::roll::fleet::Balancer;
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::text::list;
use crate::roll::time::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub instance: InstanceId,
    pub group: GroupName,
    pub reason: Reason,
    pub phase: Phase,
    /// When it entered its state.
    pub since: Timestamp,
    /// Each state that it has entered in this try, and when.
    pub timeline: Vec<(State, Timestamp)>,
    pub tries: Tries,
    /// What an operator has said of this instance, with `resume --skip` and `resume --force-drain`.
    pub is_skipped: bool,
    pub may_be_forced: bool,
}

/// The earlier tries of an update, each of which ended with the instance put back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tries {
    /// Drains that timed out under `--on-drain-timeout skip`.
    pub skips: u32,
    /// Tries that the cluster or someone else cut short, since an operator last resumed the roll.
    pub put_backs: u32,
    pub last_put_back: Option<Timestamp>,
    /// The timeline of each, with when it was put back.
    pub timelines: Vec<(Vec<(State, Timestamp)>, Timestamp)>,
}

impl Update {
    pub(super) fn new(instance: InstanceId, group: GroupName, reason: Reason, at: Timestamp) -> Self {
        Self {
            instance,
            group,
            reason,
            phase: Phase::Queued,
            since: at,
            timeline: Vec::new(),
            tries: Tries::default(),
            is_skipped: false,
            may_be_forced: false,
        }
    }

    pub fn state(&self) -> State {
        self.phase.state()
    }

    /// Absent until it has begun.
    pub fn run(&self) -> Option<&Run> {
        self.phase.run()
    }

    pub fn method(&self) -> Option<Method> {
        self.run().map(|run| run.method)
    }

    pub fn replacement(&self) -> Option<&InstanceId> {
        self.run()?.replacement.as_ref()
    }

    pub fn ending(&self) -> Option<Ending> {
        if let Phase::Done { ending, .. } = self.phase { Some(ending) } else { None }
    }

    pub fn entered(&self, state: State) -> Option<Timestamp> {
        self.timeline.iter().find(|(entered, _)| *entered == state).map(|(_, at)| *at)
    }

    pub fn is_queued(&self) -> bool {
        matches!(self.phase, Phase::Queued)
    }

    pub fn is_undoing(&self) -> bool {
        matches!(self.phase, Phase::Undoing { .. })
    }

    /// A skipped node gets one more try, at the end of its role.
    pub fn is_given_up(&self) -> bool {
        self.is_queued() && self.tries.skips >= 2
    }

    /// Whether an operator or its own drain timeouts have had it skipped.
    pub fn is_left_stale(&self) -> bool {
        self.is_skipped || self.is_given_up()
    }

    pub fn was_forced(&self) -> bool {
        self.run().is_some_and(|run| run.was_forced) && !self.is_undoing()
    }

    /// Whether its latest try was undone.
    pub fn is_put_back(&self) -> bool {
        self.tries.last_put_back.is_some() && self.run().is_none()
    }

    /// Whether the old instance is known to be gone.
    pub fn is_gone(&self) -> bool {
        matches!(
            self.phase,
            Phase::AwaitingReplacement { .. }
                | Phase::Validating { .. }
                | Phase::Done { ending: Ending::Replaced | Ending::NoReplacementOwed, .. }
        )
    }

    pub fn replaces_first(&self) -> bool {
        self.method().is_some_and(Method::replaces_first)
    }

    pub fn sets_aside(&self) -> bool {
        self.method().is_some_and(Method::sets_aside)
    }

    pub fn grows(&self) -> bool {
        self.method().is_some_and(Method::grows)
    }

    /// Whether desired capacity was raised for this update, even if that has been taken back since.
    /// Growing raises it, and so does taking an instance out of Standby.
    pub fn has_raised_desired(&self, ledger: &Ledger) -> bool {
        let id = || self.instance.clone();
        match self.method() {
            _ if self.sets_aside() => ledger.succeeded(&Call::ExitStandby(id())),
            _ if matches!(self.phase, Phase::Undoing { why: UndoReason::TakenBack, .. }) => false,
            Some(Method::Grow) => ledger.succeeded(&Call::RaiseDesired(id())),
            method => method == Some(Method::InheritedGrowth),
        }
    }

    /// The load balancers in which the old instance was healthy.
    pub fn served(&self) -> impl Iterator<Item = &Balancer> {
        self.run().into_iter().flat_map(|run| &run.baseline.serving)
    }

    /// What has been done to the old instance in AWS and not put back, unless it is being terminated.
    pub(super) fn outstanding(&self, ledger: &Ledger) -> Vec<String> {
        let id = &self.instance;
        let mut marks = Vec::new();
        if ledger.succeeded(&Call::Terminate(id.clone())) {
            return marks;
        }
        if self.has_raised_desired(ledger) {
            let surplus = self.replacement().map_or_else(String::new, |surplus| format!("; {surplus} is the surplus"));
            marks.push(format!("group {}: desired capacity is one too high{surplus}", self.group));
        } else if self.method() == Some(Method::InheritedSurge)
            || ledger.may_have_applied(&Call::EnterStandby(id.clone()))
        {
            marks.push(format!("instance {id}: in Standby"));
        }
        for id in [id].into_iter().chain(self.replacement()) {
            marks.extend(
                ledger.deregistered.get(id).map(|balancers| format!("instance {id}: out of {}", list(balancers))),
            );
        }
        marks
    }
}
