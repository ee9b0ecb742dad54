//! Reads of load balancers.
//!
//! Each costs a call from a small quota that the cluster's own controller needs too, and a node may be in dozens. So the
//! last read of each is kept, and one is read again only when a step is about to act on it, or waits for it.

use super::context::Context;
use super::step::Gate;
use super::stopwatch::Condition;
use crate::roll::balancing::Targets;
use crate::roll::fleet::Balancer;
use crate::roll::ids::InstanceId;
use crate::roll::time::{Duration, Timestamp, after};

/// How much older a fresh read may be for each further load balancer that has to be read with it. Without that, a
/// throttled account would never have them all fresh at once.
const ALLOWED_PER_READ: Duration = Duration::from_millis(500);

pub type Reads<'a> = Vec<(&'a Balancer, &'a Targets)>;

impl<'a> Context<'a> {
    /// For a step that is about to take a target out, or to conclude that an instance is none.
    pub fn fresh_targets<'b>(&self, balancers: impl IntoIterator<Item = &'b Balancer>) -> Gate<Reads<'a>> {
        let balancers: Vec<_> = balancers.into_iter().collect();
        let others = i32::try_from(balancers.len().saturating_sub(1)).unwrap_or(i32::MAX);
        let allowed = ALLOWED_PER_READ.saturating_mul(others);
        self.ask_for_those_read_before(&balancers, after(self.now, -allowed));
        self.read_since(&balancers, after(self.cloud()?.asked, -allowed))
    }

    /// The last read of each, as long as it is from `time` or later. It can show that a wait has ended, if the wait calls
    /// `poll_targets`.
    pub fn targets_since<'b>(
        &self,
        time: Timestamp,
        balancers: impl IntoIterator<Item = &'b Balancer>,
    ) -> Gate<Reads<'a>> {
        let balancers: Vec<_> = balancers.into_iter().collect();
        self.ask_for_those_read_before(&balancers, time);
        self.read_since(&balancers, time)
    }

    /// For a wait until the instance has changed in all of these. They mostly change together, so only the first is
    /// polled, and the rest are read again whenever one has changed.
    pub fn poll_targets(&self, id: &InstanceId, awaited: &[&Balancer]) {
        let last_change = self.since(Condition::AwaitedInBalancers(id.clone(), awaited.len()));
        self.ask_for_those_read_before(awaited, last_change);
        self.ask_for_those_read_before(awaited.get(..1).unwrap_or_default(), Timestamp::MAX);
    }

    fn ask_for_those_read_before(&self, balancers: &[&Balancer], time: Timestamp) {
        let is_old = |balancer: &&Balancer| self.world.targets.get(balancer).is_none_or(|read| read.asked < time);
        self.scratch.borrow_mut().notes.needs.scope.targets.extend(balancers.iter().copied().filter(is_old).cloned());
    }

    fn read_since(&self, balancers: &[&Balancer], time: Timestamp) -> Gate<Reads<'a>> {
        let read = |balancer: &&Balancer| {
            let (balancer, read) = self.world.targets.get_key_value(balancer)?;
            (read.asked >= time).then_some((balancer, &read.value))
        };
        self.part(balancers.iter().map(read).collect())
    }
}
