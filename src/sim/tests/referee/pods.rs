//! Rules 8 and 12: pods leave by eviction, and as under `kubectl drain`. Every pod that was on the node when its
//! drain began is evicted, and a pod that tolerates the cordon and arrived later may stay.

use super::case::{Case, UNSEEN};
use super::checks::{Check, Waiver};
use super::events::{forced_after, is_stray, latest_start, may_be_forced};
use super::state::Deed;
use super::truth::{is_cordoned, is_ready};
use crate::roll::strategy::OnDrainTimeout;
use crate::roll::time::after;
use crate::sim::kube::GRACE;
use crate::sim::world::SimPod;

/// How often one process may evict pods of one name from one node.
const MOST_EVICTIONS: usize = 10;

impl Case<'_> {
    pub fn check_eviction(&self, machine: usize, truth @ SimPod { pod, .. }: &SimPod) {
        let fault = || format!("evicted {} from {}", pod.id, self.id(machine));
        self.check_not_paused(machine, "evicted from");
        let is_protected = pod.protected_until > Some(self.world.now) && !self.may_seem_down(machine);
        if is_stray(self.journal, &pod.id) {
            let is_harmless = !pod.ready || pod.is_released();
            let has_recovered =
                truth.ready_since.is_some_and(|since| after(since, self.referee.watch_lag) >= self.cluster_horizon);
            return self.score.check_or(Check::Evictable, is_harmless, || has_recovered.then_some(UNSEEN), fault);
        }
        self.score.check(Check::Evictable, None, is_cordoned(self.world, machine) && !is_protected, fault);
        self.check_out_of_balancer(machine);
        if pod.stopping.is_none() {
            self.check_pacing(machine, truth);
        }

        let (started, deed) = (latest_start(self.journal), Deed::Evict(pod.id.name.to_string()));
        let earlier = self.acts_of_this_try(machine).filter(|act| act.place >= started && act.deed == deed).count();
        self.score.check(Check::EvictionsEnd, None, earlier < MOST_EVICTIONS, fault);
    }

    /// For a termination.
    pub fn check_drained(&self, machine: usize) {
        let (world, id) = (self.world, self.id(machine));
        if !world.role(machine).has_nodes() {
            return;
        }
        let truth = &world.machines[machine];
        let may_seem_down = self.may_seem_down(machine);
        let own = self.acts_of_this_try(machine).filter(|act| act.deed == Deed::Cordon).last().map(|act| &act.at);
        let cordoned = own.or(self.referee.cordoned.get(&machine)).filter(|_| is_cordoned(world, machine));
        let may_stay = |pod: &SimPod| pod.pod.tolerates_cordon && cordoned.is_some_and(|at| pod.bound > *at);
        let is_past_grace =
            |pod: &&SimPod| pod.stopping_since.is_some_and(|at| may_seem_down && after(at, GRACE) <= world.now);
        let left: Vec<&SimPod> =
            world.pods_on(machine).filter(|pod| pod.workload.is_some() && !may_stay(pod)).collect();
        let excuse = || {
            let has_just_joined = truth.node.as_ref().is_some_and(|node| node.created >= self.cluster_horizon);
            self.why_not_drained(machine)
                .or(left
                    .iter()
                    .all(is_past_grace)
                    .then_some("evicted pods outlived their grace on a node that is not Ready"))
                .or(has_just_joined.then_some("its node has only just joined"))
        };
        self.score
            .check_or(Check::Drained, left.is_empty(), excuse, || format!("terminated {id} under {}", left[0].pod.id));

        let attached = world.attachments.values().filter(|(holder, _)| *holder == machine).map(|(_, since)| *since);
        let oldest = attached.min();
        let is_unseen = oldest.is_some_and(|since| after(since, self.referee.watch_lag) >= self.cluster_horizon);
        let excuse = || {
            self.why_not_drained(machine)
                .or(may_seem_down.then_some("a node that is not Ready unmounts nothing"))
                .or(is_unseen.then_some(UNSEEN))
        };
        self.score
            .check_or(Check::Detached, oldest.is_none(), excuse, || format!("terminated {id} with a volume attached"));
    }

    /// Its node is not Ready, or has only just become so.
    pub fn may_seem_down(&self, machine: usize) -> bool {
        let changed = self.world.machines[machine].node.as_ref().and_then(|node| node.ready_changed);
        !is_ready(self.world, machine) || changed >= Some(self.cluster_horizon)
    }

    pub fn why_not_drained(&self, machine: usize) -> Waiver {
        let rules = self.rules(self.group_of(machine));
        let has_timed_out =
            forced_after(self.journal, self.id(machine)).is_some_and(|lasted| lasted >= rules.drain_timeout);
        if self.referee.strategy.cloud_only {
            Some("--cloudonly")
        } else if may_be_forced(self.journal, self.id(machine)) {
            Some("--force-drain named it")
        } else {
            (rules.on_drain_timeout == OnDrainTimeout::Force && has_timed_out)
                .then_some("its drain timed out under `force`")
        }
    }
}
