//! What a step may look at: the roll, the latest reads, and the time.
//!
//! Steps cannot change the roll. What they note on the way, such as a read that they need or a timer, goes into the
//! scratch pad, which the driver hands to the runner at the end of the tick.

use std::cell::{Ref, RefCell};
use std::collections::BTreeSet;

use super::memory::Memory;
use super::notes::Notes;
use super::stopwatch::Condition;
use crate::roll::ids::InstanceId;
use crate::roll::read::Timed;
use crate::roll::state::Roll;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::wait::{Subject, WaitKind};
use crate::roll::world::World;

/// How long a new process watches before it halts on a deadline that an earlier one set, besides `--settle`.
const FIRST_LOOK: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Scratch {
    pub memory: Memory,
    pub notes: Notes,
    pub turns_promised: BTreeSet<InstanceId>,
}

pub struct Context<'a> {
    pub roll: &'a Roll,
    pub world: &'a World<'a>,
    pub now: Timestamp,
    pub(super) scratch: &'a RefCell<Scratch>,
}

impl Context<'_> {
    /// If the time has not come, there will be a tick when it does.
    pub fn has_come(&self, time: Timestamp) -> bool {
        if self.now < time {
            self.scratch.borrow_mut().notes.wake_by(time);
        }
        self.now >= time
    }

    /// Notes that the condition holds now, and returns since when it has without a break.
    pub fn since(&self, condition: Condition) -> Timestamp {
        self.scratch.borrow_mut().memory.stopwatches.since(condition, self.now)
    }

    /// As `since`, but a break does not start the count again.
    pub fn first_seen(&self, condition: Condition) -> Timestamp {
        self.scratch.borrow_mut().memory.stopwatches.first_seen(condition, self.now)
    }

    /// Whether `first_seen` has noted the condition.
    pub fn has_seen(&self, condition: &Condition) -> bool {
        self.memory().stopwatches.has_seen(condition)
    }

    /// Whether `since` has noted the condition in this tick.
    pub fn has_noted(&self, condition: &Condition) -> bool {
        self.memory().stopwatches.is_noted_in_this_tick(condition)
    }

    /// Whether the condition, which holds now, has held for `span`.
    pub fn has_held(&self, condition: Condition, span: Duration) -> bool {
        self.has_come(after(self.since(condition), span))
    }

    pub fn is_overdue(&self, subject: &Subject, kind: WaitKind) -> bool {
        let deadline = self.roll.deadlines.get(subject).and_then(|waits| waits.get(&kind));
        deadline.is_some_and(|deadline| self.has_passed(deadline.since, deadline.at))
    }

    /// Whether the deadline of a wait that began at `since` has passed.
    pub fn has_passed(&self, since: Timestamp, deadline: Timestamp) -> bool {
        // While the journal kept the runner waiting, the roll could do nothing about this wait.
        let lost = self.world.slow_append.filter(|append| since <= append.asked).map(Timed::took);
        let at = after(deadline, lost.unwrap_or_default());
        // What the roll waited for may have happened while no process was watching.
        let first_look = after(self.watching_since(), FIRST_LOOK.saturating_add(self.roll.strategy.settle));
        self.has_come(if since < self.watching_since() { at.max(first_look) } else { at })
    }

    /// Since when this process has been deciding without a break.
    pub fn watching_since(&self) -> Timestamp {
        self.since(Condition::Deciding)
    }

    /// The instance that this process runs on, if it is one of the cluster's.
    pub fn own_instance(&self) -> Option<InstanceId> {
        self.world.own_host.instance_in(self.world.cluster.as_ref().ok().map(|(view, _)| &**view))
    }

    /// Notes, for the rest of this tick, that the instance is about to begin its drain.
    pub fn promise_turn(&self, instance: &InstanceId) {
        self.scratch.borrow_mut().turns_promised.insert(instance.clone());
    }

    /// Those that have yet to take the turn.
    pub fn turns_promised(&self) -> Ref<'_, BTreeSet<InstanceId>> {
        self.scratch.borrow_mut().turns_promised.retain(|instance| !self.roll.draining.contains(instance));
        Ref::map(self.scratch.borrow(), |scratch| &scratch.turns_promised)
    }

    pub fn memory(&self) -> Ref<'_, Memory> {
        Ref::map(self.scratch.borrow(), |scratch| &scratch.memory)
    }
}
