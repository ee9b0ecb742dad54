//! What a step may look at: the roll, the latest reads, and the time.
//!
//! Steps cannot change the roll. What they note on the way, such as a read that they need or a timer, goes into the
//! scratch pad, which the driver hands to the runner at the end of the tick.

use std::cell::{Ref, RefCell};

use super::memory::Memory;
use super::stopwatch::Condition;
use crate::roll::ids::InstanceId;
use crate::roll::state::Roll;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::wait::{Subject, WaitKind};
use crate::roll::world::{Needs, World};

/// How long a new process watches before it halts on a deadline that an earlier one set, besides `--settle`.
const FIRST_LOOK: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Scratch {
    pub memory: Memory,
    pub needs: Needs,
    pub wake_at: Option<Timestamp>,
}

pub struct Context<'a> {
    pub roll: &'a Roll,
    pub world: &'a World<'a>,
    pub now: Timestamp,
    pub(super) scratch: &'a RefCell<Scratch>,
}

pub fn keep_earliest(slot: &mut Option<Timestamp>, time: Timestamp) {
    *slot = Some(slot.map_or(time, |known| known.min(time)));
}

impl Context<'_> {
    /// If the time has not come, there will be a tick when it does.
    pub fn has_come(&self, time: Timestamp) -> bool {
        if self.now < time {
            keep_earliest(&mut self.scratch.borrow_mut().wake_at, time);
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

    /// Whether the condition, which holds now, has held for `span`.
    pub fn has_held(&self, condition: Condition, span: Duration) -> bool {
        self.has_come(after(self.since(condition), span))
    }

    pub fn is_overdue(&self, subject: &Subject, kind: WaitKind) -> bool {
        let Some(deadline) = self.roll.deadlines.get(subject).and_then(|waits| waits.get(&kind)) else { return false };
        // What the roll waited for may have happened while no process was watching.
        let watching_since = self.since(Condition::Deciding);
        let first_look = after(watching_since, FIRST_LOOK.saturating_add(self.roll.strategy.settle));
        self.has_come(if deadline.since < watching_since { deadline.at.max(first_look) } else { deadline.at })
    }

    /// The instance that this process runs on, if it is one of the cluster's.
    pub fn own_instance(&self) -> Option<InstanceId> {
        self.world.own_host.instance_in(self.world.cluster.as_ref().ok().map(|(view, _)| &**view))
    }

    pub fn memory(&self) -> Ref<'_, Memory> {
        Ref::map(self.scratch.borrow(), |scratch| &scratch.memory)
    }
}
