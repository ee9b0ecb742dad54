//! What a function of the decider can answer. Its name says which kind it is:
//!
//! | Name | Returns | May |
//! |---|---|---|
//! | `is_*`, `has_*` | `bool` | only look |
//! | `require_*` | [`Gate`] | wait or halt |
//! | `ensure_*` | [`Ensured`] | also record an event or send a call |
//!
//! In both, `Ok` means "this holds already, go on" and `Err` means "not yet, and here is what happens instead". So a
//! phase is a list of requirements joined by `?`, and the first that does not hold decides the tick.

use std::sync::Arc;

use crate::roll::action::Action;
use crate::roll::event::{Ending, Event, State};
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::ids::InstanceId;
use crate::roll::state::Update;
use crate::roll::time::{Duration, Timestamp};
use crate::roll::wait::WaitKind;

/// The answer of something that cannot act: its error has no way to hold an event.
pub type Gate<T = ()> = Result<T, Block>;

/// The answer of something that may act to make its condition true.
pub type Ensured<T = ()> = Result<T, Step>;

#[derive(Debug)]
pub enum Block {
    Wait(Wait),
    Halt(Cause, String),
}

#[derive(Debug)]
pub enum Step {
    /// These are folded in, and the same subject is then asked again.
    Record(Vec<Event>),
    Block(Block),
}

#[derive(Debug)]
pub struct Wait {
    /// Picks the deadline, and the halt when that passes.
    pub kind: WaitKind,
    pub on: On,
    /// Completes the sentence "it waits for".
    pub reason: String,
    /// Time that the world may rightly take, on top of the timeout for the kind.
    pub allowance: Duration,
}

/// A wait as a report shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    pub kind: WaitKind,
    pub reason: Arc<str>,
    pub since: Timestamp,
    pub deadline: Option<Timestamp>,
}

/// Where the end of a wait will show. The driver polls AWS accordingly, so the policy never sets a pace.
#[derive(Clone, Debug, PartialEq)]
pub enum On {
    /// Only a read of AWS will show it.
    Aws,
    /// AWS will show it, but it matters only once this new instance (or any, if none is known) has a Ready node.
    /// The watch reports that, so AWS is left in peace for the minutes that a boot takes.
    Boot(Role, Option<InstanceId>),
    /// AWS will show it, but nothing needs to know for as long as any other update is getting on.
    AwsOnceIdle,
    /// The watch of Kubernetes will report it.
    Watch,
    /// A timer that is already set will run out.
    Time,
    /// The roll's own work will end it: a reply, a read that was asked for, or another update.
    OwnWork,
}

impl From<Block> for Step {
    fn from(block: Block) -> Self {
        Self::Block(block)
    }
}

impl Block {
    /// Whether the gate could not judge yet, as opposed to having said no.
    pub fn is_wait_for_a_read(&self) -> bool {
        matches!(self, Self::Wait(Wait { kind: WaitKind::Call | WaitKind::Outage, .. }))
    }
}

impl Step {
    pub fn is_record(&self) -> bool {
        matches!(self, Self::Record(_))
    }

    pub fn is_wait_for(&self, kind: WaitKind) -> bool {
        matches!(self, Self::Block(Block::Wait(wait)) if wait.kind == kind)
    }
}

pub fn wait<T, E: From<Block>>(kind: WaitKind, on: On, reason: impl Into<String>) -> Result<T, E> {
    wait_longer(kind, on, reason, Duration::ZERO)
}

pub fn wait_longer<T, E: From<Block>>(
    kind: WaitKind,
    on: On,
    reason: impl Into<String>,
    allowance: Duration,
) -> Result<T, E> {
    Err(Block::Wait(Wait { kind, on, reason: reason.into(), allowance }).into())
}

/// Waits behind other work of the roll. That work has a deadline, so this wait needs none.
pub fn wait_turn<T, E: From<Block>>(reason: impl Into<String>) -> Result<T, E> {
    wait(WaitKind::Turn, On::OwnWork, reason)
}

pub fn halt<T, E: From<Block>>(cause: Cause, message: String) -> Result<T, E> {
    Err(Block::Halt(cause, message).into())
}

pub fn record<T>(event: Event) -> Ensured<T> {
    Err(Step::Record(vec![event]))
}

/// The runner sends the action once this event is durable.
pub fn attempt<T>(action: Action) -> Ensured<T> {
    record(Event::Attempted { action })
}

pub fn transition<T>(update: &Update, to: State) -> Ensured<T> {
    record(Event::Transition { instance: update.instance.clone(), from: update.state(), to, ending: None })
}

pub fn finish<T>(update: &Update, ending: Ending) -> Ensured<T> {
    let (instance, from) = (update.instance.clone(), update.state());
    record(Event::Transition { instance, from, to: State::Done, ending: Some(ending) })
}
