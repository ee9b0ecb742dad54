//! Load balancers: an instance leaves its own before it loses pods, and is never the last healthy target to go.

use super::case::{Case, UNSEEN};
use super::checks::Check;
use super::events::claims;
use super::state::Deed;
use super::truth::{has_joined, is_set_aside};
use crate::roll::balancing::TargetState;
use crate::sim::feed::Snapshot;

impl Case<'_> {
    fn is_healthy_target(&self, machine: usize) -> bool {
        self.world.machines[machine].target == Some(TargetState::Healthy)
    }

    /// Those that serve the same clients. Without cross-zone balancing, that is only within a zone.
    fn fellow_targets(&self, machine: usize) -> impl Iterator<Item = usize> {
        let (machines, is_zonal) = (&self.world.machines, self.world.groups[self.group_of(machine)].spec.is_zonal);
        self.peers(machine).filter(move |peer| !is_zonal || machines[*peer].zone == machines[machine].zone)
    }

    /// Whether the page shows a healthy target besides `machine` that the roller has not taken out itself.
    fn shows_another_target(&self, page: &Snapshot, machine: usize) -> bool {
        let has_left = |peer: usize| {
            let moves = |deed: &&Deed| matches!(deed, Deed::LeaveBalancer | Deed::Terminate | Deed::JoinBalancer);
            self.acts_on(peer).map(|act| &act.deed).rfind(moves).is_some_and(|deed| *deed != Deed::JoinBalancer)
        };
        self.fellow_targets(machine)
            .any(|peer| page.targets.get(self.id(peer)) == Some(&TargetState::Healthy) && !has_left(peer))
    }

    pub fn check_keeps_a_target(&self, machine: usize) {
        if !self.is_healthy_target(machine) {
            return;
        }
        let (id, group) = (self.id(machine), self.group_of(machine));
        let seems_spare = |page: &Snapshot| {
            let is_sick_among_others = page.targets.get(id) != Some(&TargetState::Healthy) && page.targets.len() > 1;
            self.shows_another_target(page, machine) || is_sick_among_others
        };
        self.score.check_or(
            Check::KeepsTarget,
            self.fellow_targets(machine).any(|peer| self.is_healthy_target(peer)),
            || self.pages(group).any(seems_spare).then_some(UNSEEN),
            || format!("took {id}, the last healthy target"),
        );
    }

    /// For Standby, in a group that lists a load balancer.
    pub fn check_standby_targets(&self, machine: usize) {
        let Some(most) = self.referee.strategy.max_draining else { return };
        let claims = claims(self.journal);
        let is_replaced = |old: usize| {
            let stands_in = |new: usize| claims.get(self.id(new)) == Some(&self.id(old)) && has_joined(self.world, new);
            self.world.machines[old].doomed.is_some() || self.peers(old).any(stands_in)
        };
        let is_out = |peer: &usize| {
            let entered = self.acts_of_this_try(*peer).any(|act| act.deed == Deed::EnterStandby);
            let is_draining = self.acts_of_this_try(*peer).any(|act| act.deed == Deed::Cordon);
            entered && is_set_aside(self.world, *peer) && !is_draining && !is_replaced(*peer)
        };
        let out = self.peers(machine).filter(is_out).count();
        let waiver = self.referee.strategy.cloud_only.then_some("--cloudonly waits for no node");
        self.score.check(Check::StandbyTargets, waiver, out < most as usize, || {
            format!("put {} in Standby beside {out} others", self.id(machine))
        });
    }

    /// For an eviction.
    pub fn check_out_of_balancer(&self, machine: usize) {
        let (truth, group) = (&self.world.machines[machine], self.group_of(machine));
        if !self.world.groups[group].spec.has_balancer || truth.doomed.is_some() {
            return;
        }
        let ignored = &self.referee.strategy.ignored_balancers;
        let excuse = || {
            let cordoned =
                self.referee.cordoned.get(&machine).map_or(self.cloud_horizon, |at| self.referee.cloud_horizon(*at));
            let pages = || self.world.feed.snapshots_since(group, cordoned);
            let is_new = machine >= self.referee.originals;
            let is_unlisted = is_new && self.pages(group).any(|page| !page.targets.contains_key(&truth.id));
            if self.world.has_controller(machine) && (ignored.contains("all") || ignored.contains(self.name(group))) {
                Some("the user said not to wait for that load balancer")
            } else if !self.is_healthy_target(machine) {
                // No read barrier covers a load balancer, so it may still show that another roll took the instance out.
                self.lost_act_is_unseen(group, |deed| *deed == Deed::JoinBalancer).or(is_unlisted.then_some(UNSEEN))
            } else if pages().any(|page| !self.shows_another_target(page, machine)) {
                Some("it was the last healthy target during its drain")
            } else {
                is_unlisted.then_some(UNSEEN)
            }
        };
        let is_out = matches!(truth.target, None | Some(TargetState::Unhealthy));
        self.score.check_or(Check::OutOfBalancer, is_out, excuse, || {
            format!("evicted from {} while its target is {:?}", truth.id, truth.target)
        });
    }
}
