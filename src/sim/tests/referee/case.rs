//! One effect under judgement, and what the roller could have known when it decided on it.
//!
//! What others did is excused while a read may still hide it: for AWS's lag if only AWS shows it, and for the age
//! of one read if Kubernetes does. An act that the roller's journal holds is never excused.

use super::checks::{Score, Waiver};
use super::events::latest_try;
use super::state::{Act, Deed, GroupRecord, LONGEST_HOLD_UP, READ_AGE, Referee};
use super::truth::{is_available, is_cordoned, is_node_healthy};
use crate::roll::action::Call;
use crate::roll::event::Entry;
use crate::roll::fleet::Lifecycle;
use crate::roll::ids::InstanceId;
use crate::roll::strategy::{Budget, Rules};
use crate::roll::time::{Duration, Timestamp, after};
use crate::sim::feed::Snapshot;
use crate::sim::world::World;

pub const UNSEEN: &str = "what others did may not show in a read yet";

pub struct Case<'a> {
    pub referee: &'a Referee,
    pub score: &'a Score,
    pub world: &'a World,
    pub journal: &'a [Entry],
    /// What happened after these may be missing from the roller's reads.
    pub cloud_horizon: Timestamp,
    pub cluster_horizon: Timestamp,
}

impl<'a> Case<'a> {
    pub fn new(referee: &'a Referee, world: &'a World, journal: &'a [Entry], call: &Call) -> Self {
        let decided = referee.decided.get(call).map_or(world.now, |at| after(world.now, -LONGEST_HOLD_UP).max(*at));
        let (cloud_horizon, cluster_horizon) = (referee.cloud_horizon(decided), after(decided, -READ_AGE));
        Self { referee, score: &referee.score, world, journal, cloud_horizon, cluster_horizon }
    }

    pub fn id(&self, machine: usize) -> &'a InstanceId {
        &self.world.machines[machine].id
    }

    pub fn group_of(&self, machine: usize) -> usize {
        self.world.machines[machine].group
    }

    pub fn name(&self, group: usize) -> &'a str {
        &self.world.groups[group].spec.name
    }

    pub fn record(&self, group: usize) -> &'a GroupRecord {
        &self.referee.groups[group]
    }

    pub fn members(&self, group: usize) -> impl Iterator<Item = usize> + use<'a> {
        self.world.groups[group].members.iter().copied()
    }

    /// The other members of the machine's group.
    pub fn peers(&self, machine: usize) -> impl Iterator<Item = usize> + use<'a> {
        self.members(self.group_of(machine)).filter(move |peer| *peer != machine)
    }

    pub fn rules(&self, group: usize) -> &'a Rules {
        self.referee.strategy.rules_of(self.name(group), "")
    }

    pub fn planned_instances(&self, group: usize) -> Option<u32> {
        self.referee.knowledge.selected.get(&self.name(group).into()).copied()
    }

    pub fn budget(&self, group: usize) -> Budget {
        self.rules(group).budget(self.world.groups[group].spec.role, self.planned_instances(group).unwrap_or(0))
    }

    pub fn acts_on(&self, machine: usize) -> impl DoubleEndedIterator<Item = &'a Act> + use<'a> {
        self.referee.knowledge.acts.iter().filter(move |act| act.machine == Some(machine))
    }

    /// Those since the machine's update last began.
    pub fn acts_of_this_try(&self, machine: usize) -> impl Iterator<Item = &'a Act> + use<'a> {
        let began = latest_try(self.journal, self.id(machine)).map_or(0, |(place, _)| place);
        self.acts_on(machine).filter(move |act| act.place >= began)
    }

    pub fn has_terminated(&self, machine: usize) -> bool {
        self.acts_on(machine).any(|act| act.deed == Deed::Terminate)
    }

    /// Every state of the group that a read may still show.
    pub fn pages(&self, group: usize) -> impl Iterator<Item = &'a Snapshot> + use<'a> {
        self.world.feed.snapshots_since(group, self.cloud_horizon)
    }

    /// Whether a read may still list the machine in such a state.
    pub fn may_be_listed(&self, machine: usize, is_so: impl Fn(&Lifecycle) -> bool) -> bool {
        let mut entries =
            self.pages(self.group_of(machine)).filter_map(|page| page.group.instances.get(self.id(machine)));
        entries.any(|entry| is_so(&entry.lifecycle))
    }

    /// Whether its node was Ready so recently that the roller's read may still say so.
    pub fn has_just_failed(&self, machine: usize) -> bool {
        // Control-plane members are read live, and workers counted in the cache.
        let lag = if self.world.role(machine).is_serial() { Duration::ZERO } else { self.referee.watch_lag };
        self.world.machines[machine].down_since.is_some_and(|since| after(since, lag) >= self.cluster_horizon)
    }

    /// Whether it truly is capacity. With `--cloudonly` only AWS's word counts.
    pub fn counts(&self, machine: usize) -> bool {
        match self.referee.strategy.cloud_only {
            true => self.world.machines[machine].doomed.is_none(),
            false => is_available(self.world, machine),
        }
    }

    /// Whether the roller's reads may show it as capacity.
    pub fn may_count(&self, machine: usize) -> bool {
        let has_node = self.world.role(machine).has_nodes() && !self.referee.strategy.cloud_only;
        let in_cluster = || {
            !is_cordoned(self.world, machine) && (is_node_healthy(self.world, machine) || self.has_just_failed(machine))
        };
        let in_cloud = || self.may_be_listed(machine, |state| state.is_live() && *state != Lifecycle::Pending);
        self.counts(machine) || (!self.has_terminated(machine) && (!has_node || in_cluster()) && in_cloud())
    }

    /// How far the group is below its size without a machine: in truth, and at best by the roller's reads.
    pub fn shortfall(&self, group: usize, without: Option<usize>) -> (i64, i64) {
        let capacity = |counts: &dyn Fn(usize) -> bool| -> i64 {
            let present = self.members(group).filter(|machine| Some(*machine) != without && counts(*machine));
            present.map(|machine| i64::from(self.world.weight(machine))).sum()
        };
        let record = self.record(group);
        (
            (record.size - capacity(&|machine| self.counts(machine))).max(0),
            (record.sizes(self.cloud_horizon).0 - capacity(&|machine| self.may_count(machine))).max(0),
        )
    }

    /// Excuses a step that rests on the group's page while that may still lack an act which the journal lacks too.
    pub fn lost_act_is_unseen(&self, group: usize, is_relevant: impl Fn(&Deed) -> bool) -> Waiver {
        let mut lost = self.referee.forgotten.iter().filter(|act| act.group == group && is_relevant(&act.deed));
        lost.any(|act| act.at >= self.cloud_horizon)
            .then_some("an act that this journal lacks may not show in a read yet")
    }
}
