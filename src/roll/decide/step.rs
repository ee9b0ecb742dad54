//! What one subject does next.

use crate::roll::action::Action;
use crate::roll::event::{Ending, Event, State};
use crate::roll::halt::Cause;
use crate::roll::state::Update;
use crate::roll::time::Duration;
use crate::roll::wait::WaitKind;

#[derive(Debug)]
pub enum Step {
    Record(Vec<Event>),
    Wait(Wait),
    Halt(Cause, String),
    Idle,
}

/// A gate that does not open says, as its error, what to do instead. `?` chains gates.
pub type Flow<T = Step> = Result<T, Step>;

#[derive(Debug)]
pub struct Wait {
    pub kind: WaitKind,
    /// Completes "waits for".
    pub reason: String,
    /// On top of the timeout for its kind.
    pub allowance: Duration,
}

impl Step {
    pub fn record(event: Event) -> Self {
        Self::Record(vec![event])
    }

    pub fn attempt(action: Action) -> Self {
        Self::record(Event::Attempted { action })
    }

    pub fn wait(kind: WaitKind, reason: impl Into<String>) -> Self {
        Self::wait_longer(kind, reason, Duration::ZERO)
    }

    pub fn wait_longer(kind: WaitKind, reason: impl Into<String>, allowance: Duration) -> Self {
        Self::Wait(Wait { kind, reason: reason.into(), allowance })
    }

    pub fn transition(update: &Update, to: State) -> Self {
        Self::record(Event::Transition { instance: update.instance.clone(), from: update.state, to, ending: None })
    }

    pub fn done(update: &Update, ending: Ending) -> Self {
        Self::record(Event::Transition {
            instance: update.instance.clone(),
            from: update.state,
            to: State::Done,
            ending: Some(ending),
        })
    }

    pub fn waits_for(&self, kind: WaitKind) -> bool {
        matches!(self, Self::Wait(wait) if wait.kind == kind)
    }
}
