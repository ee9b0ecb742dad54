//! Keeps the cost of deciding in step with the work, however many updates are in flight.
//!
//! Most updates are waiting for a boot or a pod, and asking each of them on every tick would be nearly all that a large
//! roll does. So one that has just said what it waits for rests for a moment, during which its answer stands and its
//! stopwatches run on. A rest can only delay an act, since every act comes from a step that is asked afresh.

use super::notes::Notes;
use super::step::Waiting;
use super::stopwatch::Condition;
use crate::roll::state::Roll;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::wait::WaitKind;
use crate::roll::world::World;

/// With up to this many updates in flight, each is asked on every tick, and a tick follows each reply.
const FEW: usize = 4;
/// Each further one lengthens a rest by this much.
const PER_UPDATE: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(1);
const TICKS_PER_REST: u8 = 40;
/// A reply is due soon, so the rest of one that waits for it is this many times shorter.
const SHORTER_FOR_A_REPLY: i32 = 5;

/// What a step said and noted when it was last asked.
#[derive(Debug)]
pub struct Rest {
    pub began: Timestamp,
    pub until: Timestamp,
    pub waiting: Waiting,
    pub notes: Notes,
    /// Those whose stopwatches run on.
    pub conditions: Vec<Condition>,
}

impl Rest {
    /// `nth` counts the rests of this tick. Those that begin together must not all end together.
    pub fn new(
        waiting: Waiting,
        notes: Notes,
        conditions: Vec<Condition>,
        now: Timestamp,
        length: Duration,
        nth: usize,
    ) -> Self {
        let length = if waiting.kind == WaitKind::Call {
            length / SHORTER_FOR_A_REPLY
        } else {
            length - between_ticks(length) * i32::try_from(nth % usize::from(TICKS_PER_REST / 2)).unwrap_or(0)
        };
        Self {
            began: now,
            until: after(now, length).min(notes.wake_at.unwrap_or(Timestamp::MAX)),
            waiting,
            notes,
            conditions,
        }
    }

    /// It ends early when a read that it has asked for is answered.
    pub fn is_over(&self, world: &World<'_>, now: Timestamp) -> bool {
        let needs = &self.notes.needs;
        now >= self.until
            || (needs.cloud_read && world.cloud.is_some_and(|read| read.answered > self.began))
            || (needs.cache_sync && world.cache_sync.is_some_and(|sync| sync.answered > self.began))
            || needs
                .inspections
                .keys()
                .any(|id| world.inspections.get(id).is_some_and(|read| read.answered > self.began))
    }
}

pub fn length(roll: &Roll) -> Duration {
    let in_flight: usize = roll.groups.values().map(|group| group.begun.len()).sum();
    PER_UPDATE.saturating_mul(in_flight.saturating_sub(FEW).try_into().unwrap_or(i32::MAX)).min(LONGEST)
}

/// The replies that come within this time share a tick.
pub fn between_ticks(rest: Duration) -> Duration {
    rest / i32::from(TICKS_PER_REST)
}
