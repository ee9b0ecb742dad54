//! What steps note on their way, and the runner is to act on.

use std::collections::BTreeMap;

use crate::roll::ids::GroupName;
use crate::roll::time::Timestamp;
use crate::roll::world::Needs;

#[derive(Clone, Debug, Default)]
pub struct Notes {
    pub needs: Needs,
    /// For each group, the earliest time that its read barrier must have.
    pub barriers: BTreeMap<GroupName, Timestamp>,
    pub wake_at: Option<Timestamp>,
    /// Some wait is `On::AwsOnceIdle`.
    pub polls_once_idle: bool,
    /// Some update waits for something of its own, and not for that or for its turn.
    pub is_busy: bool,
}

impl Notes {
    pub fn wake_by(&mut self, time: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(time, |known| known.min(time)));
    }

    pub fn want_barrier(&mut self, group: &GroupName, time: Timestamp) {
        self.barriers.entry(group.clone()).and_modify(|wanted| *wanted = time.max(*wanted)).or_insert(time);
    }

    pub fn add(&mut self, other: &Self) {
        self.needs.add(&other.needs);
        other.barriers.iter().for_each(|(group, time)| self.want_barrier(group, *time));
        other.wake_at.into_iter().for_each(|time| self.wake_by(time));
        self.polls_once_idle |= other.polls_once_idle;
        self.is_busy |= other.is_busy;
    }
}
