//! Keeps the cost of deciding in step with the work, however many updates are in flight.
//!
//! Most updates are waiting for a boot or a pod, and asking each of them on every tick would be nearly all that a large
//! roll does. So one that has just said what it waits for rests for a moment, during which its answer stands
//! and its stopwatches run on.

use super::driver::Waiting;
use super::notes::Notes;
use crate::roll::state::Roll;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::wait::WaitKind;

/// With up to this many updates in flight, each is asked on every tick, and a tick follows each reply.
const FEW: usize = 4;
/// Each further one lengthens a rest by this much.
const PER_UPDATE: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(1);
const TICKS_PER_REST: i32 = 20;

/// What a step said and noted when it was last asked.
#[derive(Debug)]
pub struct Rest {
    pub began: Timestamp,
    pub until: Timestamp,
    pub waiting: Waiting,
    pub notes: Notes,
}

pub fn length(roll: &Roll) -> Duration {
    let in_flight: usize = roll.groups.values().map(|group| group.begun.len()).sum();
    PER_UPDATE.saturating_mul(in_flight.saturating_sub(FEW).try_into().unwrap_or(i32::MAX)).min(LONGEST)
}

/// The length for the `nth` rest of a tick. Those that begin together must not all end together.
pub fn staggered(length: Duration, nth: usize) -> Duration {
    length - between_ticks(length) * i32::try_from(nth % (TICKS_PER_REST as usize / 2)).unwrap_or(0)
}

/// The replies that come within this time share a tick.
pub fn between_ticks(rest: Duration) -> Duration {
    rest / TICKS_PER_REST
}

/// When a rest that begins now ends. There is none for a step that is about to get a reply.
pub fn end(waiting: &Waiting, notes: &Notes, now: Timestamp, length: Duration) -> Option<Timestamp> {
    let expects_reply = waiting.kind == WaitKind::Call || notes.needs.cloud_read || !notes.needs.inspections.is_empty();
    (!expects_reply).then(|| after(now, length).min(notes.wake_at.unwrap_or(Timestamp::MAX)))
}
