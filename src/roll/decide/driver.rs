//! Runs steps, folds their events, and turns waits into deadlines and deadlines into halts.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::context::{Context, Scratch};
use super::step::{Flow, Step, Wait};
use super::stopwatch::Condition;
use super::{Decision, Memory, Waiting};
use crate::roll::event::Event;
use crate::roll::halt::{Cause, Halt};
use crate::roll::state::{IllegalEvent, Roll, Status};
use crate::roll::time::{Duration, READ_LAG, Timestamp, after, format_duration};
use crate::roll::wait::{Subject, WaitKind};
use crate::roll::world::{Needs, World};

/// A subject's steps follow each other within a tick, up to this many.
const STEPS_PER_TICK: usize = 8;
/// Most calls and reconnections take less than this, and are not worth a journal entry.
const BRIEF: Duration = Duration::from_secs(2);
/// A wait that has been over for this long gets a new deadline if it comes back.
const FORGOTTEN: Duration = Duration::from_mins(1);

pub type Ran<T = ()> = Result<T, IllegalEvent>;

pub struct Driver<'a> {
    roll: &'a mut Roll,
    world: &'a World<'a>,
    now: Timestamp,
    scratch: RefCell<Scratch<'a>>,
    events: Vec<Event>,
    waits: BTreeMap<Subject, Waiting>,
    waited: BTreeSet<(Subject, WaitKind)>,
}

impl<'a> Driver<'a> {
    pub fn new(roll: &'a mut Roll, world: &'a World<'a>, memory: &'a mut Memory, now: Timestamp) -> Self {
        memory.stopwatches.begin_tick(now);
        memory.stopwatches.since(Condition::Deciding, now);
        let scratch = RefCell::new(Scratch { memory, needs: Needs::default(), wake_at: None });
        Self { roll, world, now, scratch, events: Vec::new(), waits: BTreeMap::new(), waited: BTreeSet::new() }
    }

    pub fn roll(&self) -> &Roll {
        self.roll
    }

    pub fn recall(&mut self) -> (&Roll, &mut Memory) {
        (self.roll, self.scratch.get_mut().memory)
    }

    pub fn world(&self) -> &'a World<'a> {
        self.world
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn recorded(&self) -> usize {
        self.events.len()
    }

    pub fn context(&self) -> Context<'_, 'a> {
        Context { roll: self.roll, world: self.world, now: self.now, scratch: &self.scratch }
    }

    /// Steps a subject until it has nothing to record. True if it came to rest without waiting.
    pub fn run(&mut self, subject: &Subject, next: impl Fn(&Context<'_, '_>) -> Flow) -> Ran<bool> {
        for _ in 0..STEPS_PER_TICK {
            if !self.roll.status().is_active() {
                return Ok(false);
            }
            if self.roll.given_up.contains_key(subject) {
                return Ok(true);
            }
            match next(&self.context()).unwrap_or_else(|instead| instead) {
                Step::Idle => return Ok(true),
                Step::Record(events) => events.into_iter().try_for_each(|event| self.record(event))?,
                Step::Halt(cause, message) => self.halt(subject, cause, message)?,
                Step::Wait(wait) => return self.wait(subject, wait).map(|()| false),
            }
        }
        Ok(false)
    }

    pub fn record(&mut self, event: Event) -> Ran {
        self.roll.apply(&event, self.now)?;
        self.events.push(event);
        Ok(())
    }

    /// An abort is not stopped by one thing that it cannot undo.
    fn halt(&mut self, subject: &Subject, cause: Cause, message: String) -> Ran {
        let halt = Halt { subject: subject.clone(), cause, message };
        self.record(if self.roll.status() == Status::Aborting { Event::GaveUp(halt) } else { Event::Halted(halt) })
    }

    fn wait(&mut self, subject: &Subject, wait: Wait) -> Ran {
        let Wait { kind, reason, allowance } = wait;
        self.waited.insert((subject.clone(), kind));
        let condition = Condition::Waiting(subject.clone(), kind);
        let journaled = self
            .roll
            .deadlines
            .get(subject)
            .and_then(|waits| waits.get(&kind))
            .map(|deadline| (deadline.since, deadline.at));
        let (since, deadline) = match journaled {
            Some((since, _)) if self.context().is_overdue(subject, kind) => {
                let waited = format_duration(self.now.duration_since(since));
                return self.halt(subject, kind.overdue(), format!("{subject} waited {waited} for {reason}"));
            }
            Some((since, at)) => (since, Some(at)),
            None if kind == WaitKind::Turn => (self.context().since(condition), None),
            None if matches!(kind, WaitKind::Call | WaitKind::Outage)
                && !self.context().has_held(condition.clone(), BRIEF) =>
            {
                (self.context().since(condition), None)
            }
            None => {
                let timeout = match subject {
                    Subject::Update(id)
                        if kind == WaitKind::Drain
                            && let Some(update) = self.roll.updates.get(id) =>
                    {
                        self.roll.rules(&update.group).drain_timeout
                    }
                    _ => self.roll.strategy.validation_timeout,
                };
                // Reads are given time to catch up, however short the timeout.
                let allowance = if kind == WaitKind::Call { READ_LAG * 4 } else { allowance };
                let deadline = after(self.now, timeout.saturating_add(allowance));
                self.record(Event::WaitBegan { subject: subject.clone(), kind, reason: reason.clone(), deadline })?;
                (self.now, Some(deadline))
            }
        };
        self.waits.insert(subject.clone(), Waiting { reason, since, deadline });
        Ok(())
    }

    pub fn finish(mut self) -> Ran<Decision> {
        let journaled =
            self.roll.deadlines.iter().flat_map(|(subject, waits)| waits.keys().map(|kind| (subject.clone(), *kind)));
        let over: Vec<_> = journaled.filter(|wait| !self.waited.contains(wait)).collect();
        for (subject, kind) in over {
            if self.roll.status().is_active()
                && self.context().has_held(Condition::NotWaiting(subject.clone(), kind), FORGOTTEN)
            {
                self.record(Event::WaitEnded { subject, kind })?;
            }
        }
        let Scratch { needs, wake_at, .. } = self.scratch.into_inner();
        Ok(Decision { events: self.events, needs, waits: self.waits, wake_at })
    }
}
