//! Knowing that a read of AWS is not behind.
//!
//! AWS promises no bound on how far a read lags, and a later read can show an earlier state. A read that shows a change
//! proves that change. But to conclude that something has *not* happened, such as that a lost call had no effect or that
//! no replacement is coming, the roll must know how old the read is, and no amount of waiting tells it that.
//!
//! So it writes the time into a tag on the group: a read barrier. A group's tags, sizes and instances come in one
//! description, so a read that shows the tag shows the group as it was at that time or later. Steps only ask for a
//! barrier, and `marks/barrier.rs` writes it. A roll in which every call is answered and every launch arrives needs none,
//! unless it changes a group's size.

use std::collections::BTreeMap;

use super::context::Context;
use super::reads::USUAL_LAG;
use super::step::{Gate, On, wait};
use super::stopwatch::Condition;
use crate::roll::action::{Action, Call, CloudAction};
use crate::roll::ids::GroupName;
use crate::roll::time::{Timestamp, after};
use crate::roll::wait::WaitKind;

impl Context<'_> {
    /// Opens on a read that shows the group as it was at `time` or later.
    pub fn require_read_as_of(&self, name: &GroupName, time: Timestamp) -> Gate {
        let shown = self.group(name)?.marks.barrier.as_ref().filter(|barrier| barrier.roll == self.roll.id);
        // A barrier that this journal does not know was written by a clock that it cannot vouch for.
        if shown.is_some_and(|shown| shown.at >= time && Some(shown.at) <= self.last_barrier(name)) {
            return Ok(());
        }
        let is_due = self.has_come(time);
        if is_due {
            self.scratch.borrow_mut().notes.want_barrier(name, time);
        }
        // Callers may go on without it, so the polling does not rest on this wait being returned.
        let on = if is_due { On::Aws } else { On::Time };
        self.poll(&on);
        wait(WaitKind::Call, on, format!("AWS's reads of group {name} to catch up"))
    }

    /// Opens on a read that shows whatever had been set going by `time`.
    ///
    /// The barrier comes a little later. That lets a request that timed out land first, lets the pages that no barrier
    /// covers (launch templates, EC2, load balancers) catch up, and spares the write where a read already shows the effect.
    pub fn require_read_after(&self, name: &GroupName, time: Timestamp) -> Gate {
        self.require_read_as_of(name, after(time, USUAL_LAG))
    }

    /// Opens on a read that shows whatever others did to the group before this process began to watch it.
    pub fn require_read_since_start(&self, name: &GroupName) -> Gate {
        self.require_read_as_of(name, self.watching_since())
    }

    /// For a condition that the latest read shows. Opens once it cannot be the work of a lagging read.
    pub fn require_lasting(&self, name: &GroupName, condition: Condition) -> Gate {
        self.poll(&On::Aws);
        self.require_read_after(name, self.since(condition))
    }

    /// The time in the barrier that the roll last sent for the group, unless it has begun to remove it.
    pub fn last_barrier(&self, name: &GroupName) -> Option<Timestamp> {
        match &self.roll.ledger.attempt(&Call::Barrier(name.clone()))?.action {
            Action::Cloud(CloudAction::SetBarrier { barrier, .. }) => Some(barrier.at),
            _ => None,
        }
    }

    /// For each group, the earliest time that a barrier must have to satisfy every step so far in this tick.
    pub fn wanted_barriers(&self) -> BTreeMap<GroupName, Timestamp> {
        self.scratch.borrow().notes.barriers.clone()
    }
}
