//! Rules 1, 2, 6 and 7: whether an instance may be taken out of service now.

use super::case::{Case, UNSEEN};
use super::checks::{Check, Waiver};
use super::events::{claims, is_requested, is_stale_replacement, latest_try, surplus_of};
use super::state::{Act, Deed};
use super::truth::{has_joined, is_available, is_cordoned, is_ready, is_set_aside, is_up};
use crate::roll::event::Method;
use crate::roll::fleet::{Lifecycle, Role};
use crate::roll::time::{Timestamp, after};
use crate::roll::world::Machine as Power;

impl Case<'_> {
    /// For a cordon, a deregistration and a termination.
    pub fn check_disruption(&self, machine: usize, verb: &str) {
        self.check_not_paused(machine, verb);
        if surplus_of(self.journal, self.id(machine)).is_some() {
            return;
        }
        self.check_order(machine, verb);
        self.check_replacement_joined(machine, verb);
        let has_begun = self.acts_of_this_try(machine).any(|act| act.deed == Deed::LeaveBalancer);
        if is_available(self.world, machine) && !(has_begun && self.referee.strategy.cloud_only) {
            self.check_earlier_roles_are_whole(machine, verb);
            self.check_canary(machine, verb);
        }
        if self.world.role(machine).is_serial() {
            self.check_quorum(machine, verb);
        } else if is_available(self.world, machine) {
            self.check_budget(machine, verb);
        }
    }

    fn groups_where(&self, is_wanted: impl Fn(Role) -> bool) -> impl Iterator<Item = usize> {
        (0..self.world.groups.len()).filter(move |group| is_wanted(self.world.groups[*group].spec.role))
    }

    /// Whether its group has ever launched the machine's version, as far back as the roll goes.
    fn was_ever_current(&self, machine: usize) -> bool {
        let (group, version) = (self.group_of(machine), self.world.machines[machine].version);
        version == self.world.groups[group].version
            || self.record(group).versions_since(Timestamp::MIN).any(|former| former == version)
    }

    pub fn check_order(&self, machine: usize, verb: &str) {
        self.check_selected(self.group_of(machine));
        // A node that `replace` names goes out of turn. The earlier roles must be whole all the same.
        let earlier =
            self.groups_where(|role| role < self.world.role(machine) && !is_requested(self.journal, self.id(machine)));
        for group in earlier.filter(|group| self.planned_instances(*group).is_some()) {
            let left = self.members(group).filter(|other| self.world.machines[*other].doomed.is_none());
            let is_stale = |other: &usize| {
                *other < self.referee.forced || self.world.machines[*other].version != self.world.groups[group].version
            };
            let stale: Vec<usize> = left.filter(is_stale).collect();
            let became_stale = |other: &usize| {
                *other >= self.referee.originals || (self.was_ever_current(*other) && *other >= self.referee.forced)
            };
            let excuse =
                || stale.iter().all(became_stale).then_some("the instances that are left became stale in mid-roll");
            self.score.check_or(Check::RolesInOrder, stale.is_empty(), excuse, || {
                format!("{verb} {} before {} was rolled", self.id(machine), self.name(group))
            });
        }
    }

    fn check_earlier_roles_are_whole(&self, machine: usize, verb: &str) {
        for group in self.groups_where(|role| role.is_serial() && role < self.world.role(machine)) {
            let (short, seen) = self.shortfall(group, None);
            self.score.check_or(
                Check::EarlierRolesWhole,
                short == 0,
                || (seen == 0).then_some(UNSEEN),
                || format!("{verb} {} while {} is short", self.id(machine), self.name(group)),
            );
        }
    }

    fn check_quorum(&self, machine: usize, verb: &str) {
        if self.world.machines[machine].doomed.is_some() {
            return;
        }
        let groups = || self.groups_where(|role| role == self.world.role(machine));
        let shortfalls = groups().map(|group| self.shortfall(group, Some(machine)));
        let (down, seen) = shortfalls.fold((0, 0), |sum, short| (sum.0 + short.0, sum.1 + short.1));
        self.score.check_or(
            Check::Quorum,
            down <= 1,
            || (seen <= 1).then_some(UNSEEN),
            || format!("{verb} {}, leaving {down} members down", self.id(machine)),
        );

        let claims = claims(self.journal);
        for peer in groups().flat_map(|group| self.members(group)).filter(|peer| *peer != machine) {
            let (truth, fault) =
                (&self.world.machines[peer], || format!("{verb} {} before {}", self.id(machine), self.id(peer)));
            if self.has_terminated(peer) {
                self.score.check(Check::MemberGone, None, truth.power == Power::Terminated, fault);
            } else if let Some(since) = truth.node.as_ref().and_then(|node| node.ready_changed)
                && claims.contains_key(&truth.id)
                && !self.referee.strategy.cloud_only
            {
                let has_settled = after(since, self.referee.strategy.settle) <= self.world.now;
                let excuse = || truth.down_since.map(|_| "it failed after it had joined");
                self.score.check_or(Check::MemberSettled, has_settled, excuse, fault);
            }
        }
    }

    fn check_budget(&self, machine: usize, verb: &str) {
        let group = self.group_of(machine);
        let (short, seen) = self.shortfall(group, Some(machine));
        let allowed = i64::from(self.budget(group).unavailable * self.world.weight(machine));
        let excuse = || (seen <= allowed).then_some(UNSEEN).or(self.may_seem_unavailable(machine));
        self.score.check_or(Check::Unavailable, short <= allowed, excuse, || {
            format!("{verb} {}, leaving {short} unavailable where {allowed} may be", self.id(machine))
        });
    }

    /// For a cordon, a surplus's included.
    pub fn check_max_draining(&self, machine: usize) {
        let Some(most) = self.referee.strategy.max_draining else { return };
        let is_draining =
            |other: &usize| is_cordoned(self.world, *other) && self.world.machines[*other].doomed.is_none();
        let draining = (0..self.world.machines.len()).filter(is_draining).count();
        let ready_since = self.world.machines[machine].node.as_ref().and_then(|node| node.ready_changed);
        let was_down = !is_ready(self.world, machine) || ready_since >= Some(self.cluster_horizon);
        let excuse = || was_down.then_some("its node is down");
        self.score.check_or(Check::Draining, draining < most as usize, excuse, || {
            format!("cordoned {} beside {draining} others", self.id(machine))
        });
    }

    /// Removing an instance that is no capacity costs no budget.
    fn may_seem_unavailable(&self, machine: usize) -> Waiver {
        let truth = &self.world.machines[machine];
        let is_booting =
            machine >= self.referee.originals && self.may_be_listed(machine, |state| *state == Lifecycle::Pending);
        (is_booting || after(truth.wanted_at, truth.boot) >= self.cluster_horizon)
            .then_some("it has only just become healthy")
    }

    /// No lag excuses this: the roller knows of its own surge, and a replacement that never joined was in no read.
    fn check_replacement_joined(&self, machine: usize, verb: &str) {
        let (id, group) = (self.id(machine), self.group_of(machine));
        let has_surged = matches!(latest_try(self.journal, id), Some((_, Method::Surge | Method::Grow)));
        if !has_surged || !is_up(self.world, machine) || self.referee.strategy.cloud_only {
            return;
        }
        let claims = claims(self.journal);
        let claimed = self.peers(machine).find(|peer| claims.get(self.id(*peer)) == Some(&id));
        // Without a replacement, the group has to be full: of nodes, and of other updates' replacements.
        let fills = |peer: &usize| {
            !self.has_terminated(*peer)
                && self.may_be_listed(*peer, Lifecycle::fills_desired)
                && (has_joined(self.world, *peer) || claims.contains_key(self.id(*peer)))
        };
        // The place of one that was terminated first is kept for its replacement, under `--max-unavailable`.
        let keeps_its_place = |peer: &usize| {
            self.has_terminated(*peer)
                && matches!(latest_try(self.journal, self.id(*peer)), Some((_, Method::TerminateFirst)))
                && !claims.values().any(|old| *old == self.id(*peer))
        };
        let is_full = || {
            let peers = self.peers(machine).filter(|peer| fills(peer) || keeps_its_place(peer));
            let filled: u32 = peers.map(|peer| self.world.weight(peer)).sum();
            claimed.is_none() && i64::from(filled) >= self.record(group).sizes(self.cloud_horizon).0
        };
        self.score.check_or(
            Check::ReplacementJoined,
            claimed.is_some_and(|new| has_joined(self.world, new)),
            || {
                let has_stale_one = self
                    .peers(machine)
                    .any(|peer| is_stale_replacement(self.journal, id, self.id(peer)) && has_joined(self.world, peer));
                is_full()
                    .then_some("the group is full without one")
                    .or(has_stale_one.then_some("it had joined, and went stale afterwards"))
            },
            || format!("{verb} {id}"),
        );
    }

    pub fn check_canary(&self, machine: usize, verb: &str) {
        let is_proof = |peer: usize| self.was_ever_current(peer) && has_joined(self.world, peer);
        let group = self.group_of(machine);
        if self.referee.strategy.cloud_only
            || !self.world.role(machine).has_nodes()
            || self.members(group).any(is_proof)
        {
            return;
        }
        let is_out = |peer: &usize| {
            let took_it_out = |act: &Act| {
                act.was_available && matches!(act.deed, Deed::Cordon | Deed::LeaveBalancer | Deed::Terminate)
            };
            let is_still_out = self.has_terminated(*peer)
                || (self.world.machines[*peer].doomed.is_none()
                    && (is_cordoned(self.world, *peer) || is_set_aside(self.world, *peer)));
            is_still_out && self.acts_of_this_try(*peer).any(took_it_out)
        };
        let out = self.peers(machine).filter(is_out).count();
        let scale_ins = self.record(group).resizes.iter().filter(|resize| resize.by < 0).count();
        let excuse = || (out <= scale_ins).then_some("a scale-in left the canary without a replacement");
        self.score.check_or(Check::Canary, out == 0, excuse, || {
            format!("{verb} a second instance, {}, before any replacement had joined", self.id(machine))
        });
    }
}
