//! Runs steps, folds their events, and turns waits into deadlines and passed deadlines into halts.
//!
//! Each event is folded in as soon as it is decided, so a later step of the same tick sees the budget that an earlier
//! one has used.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::context::{Context, Scratch};
use super::memory::Memory;
use super::notes::Notes;
use super::reads::USUAL_LAG;
use super::rest::{self, Rest};
use super::step::{Block, Ensured, On, Step, Wait, Waiting};
use super::stopwatch::Condition;
use crate::roll::event::Event;
use crate::roll::halt::{Cause, Halt};
use crate::roll::ids::InstanceId;
use crate::roll::state::{Deadline, IllegalEvent, Roll, Status, Update};
use crate::roll::time::{Duration, Timestamp, after, format_duration};
use crate::roll::wait::{Subject, WaitKind};
use crate::roll::world::{Needs, World};

/// A subject's steps follow each other within a tick, up to this many.
const STEPS_PER_TICK: usize = 8;
/// Most calls and reconnections take less than this, and are not worth a journal entry.
const BRIEF: Duration = Duration::from_secs(2);
/// A wait's new reason is journaled once it has lasted this long.
const WORTH_SAYING: Duration = Duration::from_secs(20);
/// A wait that has been over for this long gets a new deadline if it comes back.
const FORGOTTEN: Duration = Duration::from_mins(1);

/// An illegal event is a fault in the decider. It ends the tick before anything is written or sent.
pub type Decided<T = ()> = Result<T, IllegalEvent>;

#[derive(Debug, Default)]
pub struct Decision {
    /// To be made durable. The actions of its `Attempted` events are then to be sent.
    pub events: Vec<Event>,
    pub needs: Needs,
    pub waits: BTreeMap<Subject, Waiting>,
    /// When a timer next runs out.
    pub wake_at: Option<Timestamp>,
    /// The next tick comes no sooner than this.
    pub pause: Duration,
}

pub struct Driver<'a> {
    roll: &'a mut Roll,
    world: &'a World<'a>,
    now: Timestamp,
    scratch: RefCell<Scratch>,
    events: Vec<Event>,
    waits: BTreeMap<Subject, Waiting>,
    waited: BTreeSet<(Subject, WaitKind)>,
    rests: BTreeMap<Subject, Box<Rest>>,
    rest_length: Duration,
}

impl<'a> Driver<'a> {
    pub fn new(roll: &'a mut Roll, world: &'a World<'a>, mut memory: Memory, now: Timestamp) -> Self {
        memory.stopwatches.begin_tick(now);
        memory.stopwatches.since(Condition::Deciding, now);
        // An abort that has come in the meantime replaces the stop.
        memory.pending_stop.take_if(|_| roll.status() != Status::Running);
        let scratch = RefCell::new(Scratch { memory, ..Scratch::default() });
        let ((events, waits, waited, rests), rest_length) = (Default::default(), rest::length(roll));
        Self { roll, world, now, scratch, events, waits, waited, rests, rest_length }
    }

    pub fn roll(&self) -> &Roll {
        self.roll
    }

    pub fn memory(&mut self) -> &mut Memory {
        &mut self.scratch.get_mut().memory
    }

    pub fn roll_and_memory(&mut self) -> (&Roll, &mut Memory) {
        (self.roll, &mut self.scratch.get_mut().memory)
    }

    pub fn world(&self) -> &'a World<'a> {
        self.world
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// How many events this tick has recorded so far.
    pub fn recorded(&self) -> usize {
        self.events.len()
    }

    pub fn context(&self) -> Context<'_> {
        Context { roll: self.roll, world: self.world, now: self.now, scratch: &self.scratch }
    }

    /// Steps a subject until it has nothing more to record. True if it then has nothing to do or to wait for.
    pub fn run(&mut self, subject: &Subject, step: impl Fn(&Context<'_>) -> Ensured) -> Decided<bool> {
        for _ in 0..STEPS_PER_TICK {
            if !self.roll.status().is_active() || self.memory().pending_stop.is_some() {
                return Ok(false);
            }
            if self.roll.given_up.contains_key(subject) {
                return Ok(true);
            }
            match step(&self.context()) {
                Ok(()) => return Ok(true),
                Err(Step::Record(events)) => {
                    events.into_iter().try_for_each(|event| self.record_or_hold_back(event))?
                }
                Err(Step::Block(Block::Halt(cause, message))) => self.halt(subject, cause, message)?,
                Err(Step::Block(Block::Wait(wait))) => return self.wait(subject, wait).map(|()| false),
            }
        }
        Ok(false)
    }

    /// As `run`, for a subject that has no other step in this tick. In a large roll it may be resting: see `rest.rs`.
    pub fn run_or_rest(&mut self, subject: Subject, step: impl Fn(&Context<'_>) -> Ensured) -> Decided {
        if self.goes_on_resting(&subject) {
            return Ok(());
        } else if self.rest_length.is_zero() {
            return self.run(&subject, step).map(drop);
        }
        let others = std::mem::take(self.notes());
        self.memory().stopwatches.recording = Some(Vec::new());
        self.run(&subject, step)?;
        let conditions = self.memory().stopwatches.recording.take().unwrap_or_default();
        let notes = std::mem::replace(self.notes(), others);
        self.notes().add(&notes);
        if let Some(waiting) = self.waits.get(&subject).cloned() {
            let rest = Rest::new(waiting, notes, conditions, self.now, self.rest_length, self.rests.len());
            self.memory().stopwatches.let_stand(&rest.conditions, rest.until);
            self.rests.insert(subject, Box::new(rest));
        }
        Ok(())
    }

    /// Lets the subject's last answer stand for this tick, unless it has no rest or its rest is over.
    pub fn goes_on_resting(&mut self, subject: &Subject) -> bool {
        let Some((subject, rest)) = self.memory().rests.remove_entry(subject) else { return false };
        if rest.is_over(self.world, self.now) {
            self.memory().stopwatches.end_stand(&rest.conditions, rest.until);
            return false;
        }
        let notes = &mut self.scratch.get_mut().notes;
        notes.add(&rest.notes);
        // Whatever has happened since may be what it waits for.
        if self.roll.last_event.max(self.world.latest_news) >= rest.began {
            notes.wake_by(rest.until);
        }
        self.waits.insert(subject.clone(), rest.waiting.clone());
        self.rests.insert(subject, rest);
        true
    }

    fn notes(&mut self) -> &mut Notes {
        &mut self.scratch.get_mut().notes
    }

    pub fn run_update(&mut self, id: &InstanceId, step: impl Fn(&Context<'_>, &Update) -> Ensured) -> Decided<bool> {
        self.run(&Subject::Update(id.clone()), |cx| cx.roll.updates.get(id).map_or(Ok(()), |update| step(cx, update)))
    }

    pub fn record(&mut self, event: Event) -> Decided {
        self.roll.apply(&event, self.now)?;
        self.events.push(event);
        Ok(())
    }

    /// An abort or a retreat is not stopped by one thing that it cannot undo: it gives that up, and goes on with the rest.
    fn halt(&mut self, subject: &Subject, cause: Cause, message: String) -> Decided {
        let halt = Halt { subject: subject.clone(), cause, message };
        if self.roll.is_undoing_all() { self.record(Event::GaveUp(halt)) } else { self.halt_for_good(halt) }
    }

    /// Halts even a roll that is retreating.
    pub fn halt_for_good(&mut self, halt: Halt) -> Decided {
        if self.memory().pending_stop.is_some() { Ok(()) } else { self.record_or_hold_back(Event::Halted(halt)) }
    }

    /// A roll does not stop by itself while it has marks that cannot wait for a person. See `stop.rs`.
    fn record_or_hold_back(&mut self, event: Event) -> Decided {
        let stops = matches!(
            event,
            Event::Halted(_) | Event::PausedForApproval { .. } | Event::Paused { .. } | Event::InterludeEnded
        );
        if stops && self.roll.has_urgent_marks() {
            self.memory().pending_stop = Some((event, self.now));
            return Ok(());
        }
        self.record(event)
    }

    fn wait(&mut self, subject: &Subject, wait: Wait) -> Decided {
        if wait.on == On::AwsOnceIdle {
            self.notes().polls_once_idle = true;
        } else if matches!(subject, Subject::Update(_)) && wait.kind != WaitKind::Turn {
            self.notes().is_busy = true;
        }
        let (cx, kind) = (self.context(), wait.kind);
        cx.poll(&wait.on);
        let condition = Condition::Waiting(subject.clone(), kind);
        let is_brief = || matches!(kind, WaitKind::Call | WaitKind::Outage) && !cx.has_held(condition.clone(), BRIEF);
        // Each workload has a deadline of its own in `follow.rs`, so a wait for one after another is only renewed.
        // In an interlude it is not, since the workload may be waiting for a dormant update.
        let is_followed = self.roll.retreat.is_none() && self.roll.interlude.is_none();
        let is_renewed = kind == WaitKind::Workload && is_followed && cx.is_overdue(subject, kind);
        let known = self.roll.deadlines.get(subject).and_then(|waits| waits.get(&kind)).filter(|_| !is_renewed);
        let (since, deadline) = match known {
            Some(deadline) if cx.is_overdue(subject, kind) => {
                let waited = format_duration(self.now.duration_since(deadline.since));
                let (cause, reason) = match self.world.slow_append {
                    // Calls are decided again and again, and never sent. What they were waiting for is not to blame.
                    Some(append) if self.now < after(append.answered, FORGOTTEN) => (
                        Cause::JournalSlow,
                        format!("the journal, which took {} to record an event", format_duration(append.took())),
                    ),
                    _ => (kind.overdue(), wait.reason),
                };
                return self.halt(subject, cause, format!("{subject} waited {waited} for {reason}"));
            }
            Some(&Deadline { since, at: deadline, ref reason }) => {
                // These move from one obstacle to the next, and the log must not go on naming the first.
                let may_move_on =
                    matches!(kind, WaitKind::Health | WaitKind::Drain | WaitKind::Workload | WaitKind::Alerts);
                let changed = || Condition::NewReason(subject.clone(), wait.reason.clone());
                if may_move_on && *reason != wait.reason && cx.has_held(changed(), WORTH_SAYING) {
                    self.record(Event::WaitBegan {
                        subject: subject.clone(),
                        kind,
                        reason: wait.reason.clone(),
                        deadline,
                    })?;
                }
                (since, Some(deadline))
            }
            None if kind == WaitKind::Turn || is_brief() => (cx.since(condition), None),
            None => {
                let (reason, deadline) = (wait.reason.clone(), after(self.now, self.timeout(subject, &wait)));
                self.record(Event::WaitBegan { subject: subject.clone(), kind, reason, deadline })?;
                (self.now, Some(deadline))
            }
        };
        self.waited.insert((subject.clone(), kind));
        self.waits.insert(subject.clone(), Waiting { kind, reason: wait.reason.into(), since, deadline });
        Ok(())
    }

    fn timeout(&self, subject: &Subject, wait: &Wait) -> Duration {
        let timeout = match (subject, wait.kind) {
            (Subject::Update(id), WaitKind::Drain) if let Some(update) = self.roll.updates.get(id) => {
                self.roll.rules(&update.group).drain_timeout
            }
            _ => self.roll.strategy.validation_timeout,
        };
        // Reads are given time to catch up, however short the timeout.
        timeout.saturating_add(if wait.kind == WaitKind::Call { USUAL_LAG * 4 } else { wait.allowance })
    }

    /// Ends the tick, and drops the deadlines of waits that have long been over.
    pub fn finish(mut self) -> Decided<(Decision, Memory)> {
        if self.notes().polls_once_idle && !self.notes().is_busy {
            self.context().poll(&On::Aws);
        }
        let journaled = self.roll.deadlines.iter().flat_map(|(subject, waits)| {
            let resting = self.rests.get(subject).map(|rest| rest.waiting.kind);
            waits.keys().filter(move |kind| resting != Some(**kind)).map(|kind| (subject.clone(), *kind))
        });
        let over: Vec<_> = journaled.filter(|wait| !self.waited.contains(wait)).collect();
        for (subject, kind) in over {
            let is_forgotten = self.context().has_held(Condition::NotWaiting(subject.clone(), kind), FORGOTTEN);
            if is_forgotten && self.roll.status().is_active() {
                self.record(Event::WaitEnded { subject, kind })?;
            }
        }
        let Scratch { mut memory, notes: Notes { needs, wake_at, .. }, .. } = self.scratch.into_inner();
        memory.rests = self.rests;
        let pause = rest::between_ticks(self.rest_length);
        Ok((Decision { events: self.events, needs, waits: self.waits, wake_at, pause }, memory))
    }
}
