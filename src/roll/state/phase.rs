//! The phases of an update, and the steps from one to the next.
//!
//! The journal and every output speak of five states. A phase is finer: it says which part of its state an update
//! is in, and carries the data that only that part has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::roll::event::{Baseline, Ending, Method, State, UndoReason};
use crate::roll::ids::InstanceId;
use crate::roll::time::Timestamp;

#[derive(Clone, Debug, PartialEq, strum::EnumDiscriminants)]
#[strum_discriminants(
    name(PhaseName),
    doc = "Which part of its state an update is in.",
    derive(Serialize, Deserialize, JsonSchema, strum::Display)
)]
pub enum Phase {
    /// It waits for its turn, and nothing has been done for it.
    Queued,
    /// It has a slot, and gets a healthy replacement first. Without surge it passes through at once.
    Surging { run: Run },
    /// Whatever was done for it is being put back, after which it is queued again.
    Undoing { run: Run, why: UndoReason, step: UndoStep },
    /// The node is cordoned, leaves its load balancers and is emptied. Then the instance is terminated.
    Draining { run: Run, drain: Drain },
    /// AWS has accepted the termination, or the instance was already going by itself.
    ShuttingDown { run: Run },
    /// The old instance is gone, and the new one is not in service yet.
    AwaitingReplacement { run: Run },
    /// The new instance and the cluster are being checked.
    Validating { run: Run },
    /// The update has ended.
    Done { ending: Ending, run: Option<Run> },
}

/// One try at replacing an instance, from taking a slot until it is done or put back.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub began: Timestamp,
    pub method: Method,
    pub baseline: Baseline,
    /// The new instance that this update has claimed, so that no other update counts it.
    pub replacement: Option<InstanceId>,
    /// Under `--max-draining`, since when that instance has been healthy, and the old node has waited for its turn.
    pub ready: Option<Timestamp>,
    /// Replacements that died since an operator last resumed the roll.
    pub losses: u32,
    pub ever_lost: bool,
    /// An operator agreed to go on without a replacement.
    pub accepts_shrinking: bool,
    /// Its drain was forced.
    pub was_forced: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Drain {
    /// Under `--on-drain-timeout force` or `--force-drain`, the instance goes with its pods.
    pub is_forced: bool,
    /// It has halted the roll by taking too long.
    pub has_timed_out: bool,
    /// What an earlier roll moved off the node is being followed.
    pub has_inherited_workloads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UndoStep {
    /// The undo interrupted a drain, and the transition back to Pending is yet to be recorded.
    StopDraining,
    PutBack,
}

impl Run {
    pub(super) fn new(began: Timestamp, method: Method, baseline: Baseline) -> Self {
        Self {
            began,
            method,
            baseline,
            replacement: None,
            ready: None,
            losses: 0,
            ever_lost: false,
            accepts_shrinking: false,
            was_forced: false,
        }
    }
}

/// Matches the phases that have a run, by value or by either kind of reference.
macro_rules! with_run {
    ($run:ident) => {
        Phase::Surging { $run }
            | Phase::Undoing { $run, .. }
            | Phase::Draining { $run, .. }
            | Phase::ShuttingDown { $run }
            | Phase::AwaitingReplacement { $run }
            | Phase::Validating { $run }
            | Phase::Done { run: Some($run), .. }
    };
}

impl Phase {
    pub fn state(&self) -> State {
        match self {
            Self::Queued | Self::Surging { .. } | Self::Undoing { step: UndoStep::PutBack, .. } => State::Pending,
            Self::Draining { .. } | Self::ShuttingDown { .. } | Self::Undoing { .. } => State::Terminating,
            Self::AwaitingReplacement { .. } => State::AwaitingReplacement,
            Self::Validating { .. } => State::Validating,
            Self::Done { .. } => State::Done,
        }
    }

    pub fn run(&self) -> Option<&Run> {
        if let with_run!(run) = self { Some(run) } else { None }
    }

    pub(super) fn run_mut(&mut self) -> Option<&mut Run> {
        if let with_run!(run) = self { Some(run) } else { None }
    }

    /// The phase that a transition leads to, if the state machine has that transition.
    pub(super) fn after_transition(&self, to: State, ending: Option<Ending>) -> Option<Self> {
        use {Ending::*, Phase::*};
        let has_replacement = self.run().is_some_and(|run| run.replacement.is_some());
        let done = |ending| Done { ending, run: self.run().cloned() };
        Some(match (self.clone(), to, ending) {
            (Surging { run }, State::Terminating, None) if run.method == Method::Vanished => ShuttingDown { run },
            (Surging { run }, State::Terminating, None) => Draining { run, drain: Drain::default() },
            (Draining { run, .. } | ShuttingDown { run }, State::AwaitingReplacement, None) => {
                AwaitingReplacement { run }
            }
            (AwaitingReplacement { run }, State::Validating, None) if has_replacement => Validating { run },
            (Validating { .. }, State::Done, Some(Replaced)) if has_replacement => done(Replaced),

            (Undoing { run, why, step: UndoStep::StopDraining }, State::Pending, None) => {
                Undoing { run, why, step: UndoStep::PutBack }
            }
            (Validating { run }, State::AwaitingReplacement, None) if !has_replacement => AwaitingReplacement { run },
            (AwaitingReplacement { .. }, State::Done, Some(NoReplacementOwed)) if !has_replacement => {
                done(NoReplacementOwed)
            }
            (Queued, State::Done, Some(ending @ (NoLongerStale | Skipped))) => done(ending),
            (_, State::Done, Some(LeftGroup)) if self.state() <= State::Terminating => done(LeftGroup),
            _ => return None,
        })
    }

    /// The phase in which an undo begins, unless there is nothing to undo or it is too late.
    pub(super) fn after_undo_began(&self, why: UndoReason) -> Option<Self> {
        let (run, step) = match self.clone() {
            Self::Surging { run } => (run, UndoStep::PutBack),
            Self::Draining { run, .. } => (run, UndoStep::StopDraining),
            _ => return None,
        };
        Some(Self::Undoing { run, why, step })
    }
}
