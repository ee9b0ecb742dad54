//! Rules 14 and 15: pods come back, and an image is proved by the pods on it.
//!
//! Each serving pod that the roller takes is a debt, which the next pod of its workload to start pays off. The referee
//! counts those from the simulator's own record of starts, and knows which workloads have a real defect.

use super::case::{Case, UNSEEN};
use super::checks::{Check, Waiver};
use super::events::{is_canary, is_inherited, is_let_go_meanwhile, latest_try, surplus_of, was_given_back};
use super::state::{Act, Debt, Deed, READ_AGE, Referee};
use super::truth::{is_cordoned, is_ready};
use crate::roll::cluster::Priority;
use crate::roll::event::{Entry, Event, Method};
use crate::roll::ids::Uid;
use crate::roll::time::{Duration, Timestamp, after};
use crate::sim::world::{Effect, SimPod, World};

impl Referee {
    /// The workload's debts, each with when it was paid.
    fn debts<'a>(&'a self, world: &'a World, workload: usize) -> impl Iterator<Item = (&'a Debt, Option<Timestamp>)> {
        let mut starts = world.index.tallies[workload].starts.iter().copied();
        // A pod that started just before may have been in no read yet, and then looks like a successor.
        let unseen = self.watch_lag + READ_AGE;
        let own = self.knowledge.debts.iter().filter(move |debt| debt.workload == workload);
        own.map(move |debt| (debt, starts.find(|start| *start >= after(debt.at, -unseen))))
    }

    /// For when someone else has put back what the roller took.
    pub fn forgive_debts(&mut self) {
        self.knowledge.debts.clear();
    }

    /// How many pods the workload lacks because of the roller.
    fn owed(&self, world: &World, workload: usize) -> u32 {
        let lacking =
            world.workloads[workload].replicas.saturating_sub(world.index.tallies[workload].ready.unsigned_abs());
        lacking.min(self.debts(world, workload).filter(|(_, paid)| paid.is_none()).count() as u32)
    }

    /// Why a debt may stay open through no fault of the roller's.
    fn why_unpayable(&self, world: &World, workload: usize) -> Waiver {
        let (tally, truth) = (&world.index.tallies[workload], &world.workloads[workload]);
        let since = self.debts(world, workload).map(|(debt, _)| debt.at).next().unwrap_or(world.now);
        let is_recent = |at: Option<Timestamp>| at >= Some(after(since, -(self.watch_lag + READ_AGE)));
        if is_recent(tally.last_unplaced) || truth.pinned_to.is_some() {
            Some("a successor had no node to go to")
        } else if is_recent(tally.last_changed) {
            Some("it was scaled or redeployed meanwhile")
        } else {
            (!truth.is_readable && truth.refusal.is_some()).then_some("a refusal looks like a scale-down")
        }
    }

    /// Sees what the roller concludes about workloads.
    pub(super) fn note_conclusion(&mut self, world: &World, journal: &[Entry], Entry { event, at, .. }: &Entry) {
        let find = |id| world.workloads.iter().position(|workload| workload.id().as_ref() == Some(id)).unwrap();
        match event {
            Event::RollStarted(_) => self.knowledge.debts.clear(),
            Event::WorkloadsServe { proofs } => {
                // Debts that are paid, and that no node still waits on, would only make later checks slower and vaguer.
                for workload in proofs.keys().map(find) {
                    let is_open =
                        |debt: &Debt| debt.workload == workload && world.machines[debt.machine].doomed.is_none();
                    if self.owed(world, workload) == 0 && !self.knowledge.debts.iter().any(is_open) {
                        self.knowledge.debts.retain(|debt| debt.workload != workload);
                    }
                }
            }
            Event::WorkloadLetGo { workload, why, .. } => {
                let index = find(workload);
                let is_aborting = journal.iter().any(|entry| matches!(entry.event, Event::AbortRequested { .. }));
                let excuse = || {
                    let has_had_trouble = world.machines.iter().any(|machine| machine.down_since.is_some());
                    (is_aborting || has_had_trouble).then_some("the roll is aborted, or a node has been down")
                };
                self.score.check_or(Check::LetGo, self.own_faults.contains(&index), excuse, || why.clone());
                self.knowledge.debts.retain(|debt| debt.workload != index);
            }
            Event::RetreatBegan { workload: Some(workload), why, .. } => {
                let index = find(workload);
                let is_true = world.index.tallies[index].has_failed && !self.own_faults.contains(&index);
                let has_no_node =
                    world.index.tallies[index].last_unplaced >= Some(after(world.now, -Duration::from_mins(1)));
                let excuse = || {
                    let is_stuck = |pod: &SimPod| pod.workload == Some(index) && pod.machine.is_none();
                    let has_jumped = *at > after(world.now, Duration::from_mins(1)) && why.contains(": after ");
                    let is_broken_deploy = self.own_faults.contains(&index) && is_inherited(journal, workload);
                    (has_no_node || world.pods.values().any(is_stuck))
                        .then_some("a successor has no node to go to")
                        .or(is_broken_deploy.then_some("only the lost journal knew which revision used to serve"))
                        .or(has_jumped.then_some("the roller's clock jumped past the deadline"))
                };
                self.score.check_or(Check::TrueHalt, is_true, excuse, || why.clone());
            }
            Event::Completed if !self.strategy.cloud_only => {
                for (index, workload) in world.workloads.iter().enumerate() {
                    let excuse = || self.why_unpayable(world, index);
                    self.score
                        .check_or(Check::ServesAtEnd, self.owed(world, index) == 0, excuse, || workload.name.clone());
                }
            }
            _ => {}
        }
    }
}

impl Case<'_> {
    pub fn debt_of(&self, effect: &Effect) -> Option<Debt> {
        let (Effect::Evict(pod) | Effect::Release(pod)) = effect else { return None };
        let &SimPod { ref pod, machine: Some(machine), workload: Some(workload), .. } =
            self.world.pods.get(&pod.uid)?
        else {
            return None;
        };
        let counts = pod.ready && !pod.is_released() && !self.may_seem_unready(machine, &pod.id.uid);
        let is_let_go = pod.workload().is_some_and(|id| is_let_go_meanwhile(self.journal, effect, id));
        (counts && !is_let_go && self.is_followed(machine, workload)).then_some(Debt {
            at: self.world.now,
            machine,
            workload,
        })
    }

    /// A pod that has only just got Ready may have looked down in the live read.
    pub fn may_seem_unready(&self, machine: usize, uid: &Uid) -> bool {
        self.world.pods[uid].ready_since >= Some(self.cluster_horizon) || self.may_seem_down(machine)
    }

    fn is_followed(&self, machine: usize, workload: usize) -> bool {
        self.world.workloads[workload].is_followed && self.rules(self.group_of(machine)).follow_pods
    }

    /// For the eviction of a pod that is not stopping yet.
    pub fn check_pacing(&self, machine: usize, SimPod { pod, workload, .. }: &SimPod) {
        let (world, referee, fault) =
            (self.world, self.referee, || format!("evicted {} from {}", pod.id, self.id(machine)));
        if pod.priority != Priority::Ordinary {
            let needs_it = |other: &SimPod| {
                other.pod.blocks_drain() && other.pod.priority == Priority::Ordinary && !other.pod.tolerates_cordon
            };
            let excuse = || {
                (self.may_seem_down(machine) || !is_cordoned(world, machine))
                    .then_some("the node is down, or is not being drained")
            };
            self.score.check_or(Check::CriticalLast, !world.pods_on(machine).any(needs_it), excuse, fault);
        }
        let Some(index) = workload.filter(|index| pod.ready && self.is_followed(machine, *index)) else { return };
        let (truth, tally) = (&world.workloads[index], &world.index.tallies[index]);
        let excuse =
            || referee.why_unpayable(world, index).or(self.may_seem_unready(machine, &pod.id.uid).then_some(UNSEEN));
        if truth.max_unavailable.is_none() && !pod.is_released() {
            let most = if truth.is_stateful { 1 } else { (truth.replicas / 4).max(1) };
            self.score.check_or(Check::Paced, referee.owed(world, index) < most, excuse, fault);
        }
        let may_surge =
            !truth.is_stateful && truth.is_readable && !truth.has_volume && truth.why_no_extra_pod.is_none();
        if self.rules(self.group_of(machine)).surge_pods && may_surge && truth.max_unavailable != Some(0) {
            let has_lost_a_node = || {
                let since = after(self.world.now, -Duration::from_mins(5));
                let failed = world.machines.iter().any(|other| {
                    other.down_since >= Some(since)
                        && other.doomed.is_none_or(|_| !self.has_terminated(world.index.by_id[&other.id]))
                });
                (failed || tally.has_failed).then_some("its other pod has failed")
            };
            self.score.check_or(Check::NoGap, tally.ready > 1, || excuse().or_else(has_lost_a_node), fault);
        }
    }

    /// For a termination. The canary, and a node that has moved a workload's first pod, stay until the successors
    /// have soaked.
    pub fn check_proved(&self, machine: usize) {
        let (world, referee, id) = (self.world, self.referee, self.id(machine));
        let Some((began, Method::Surge | Method::Grow)) = latest_try(self.journal, id) else { return };
        if !is_ready(world, machine) || surplus_of(self.journal, id).is_some() {
            return;
        }
        let is_canary = is_canary(self.journal, self.name(self.group_of(machine)), id);
        for index in 0..world.workloads.len() {
            let moved_before = |act: &Act| {
                (act.machine != Some(machine) || act.place < began)
                    && matches!(&act.deed, Deed::Evict(name) if name.starts_with(&world.workloads[index].name))
            };
            let mut own = referee.debts(world, index).filter(|(debt, _)| debt.machine == machine).peekable();
            if own.peek().is_none() || (!is_canary && referee.knowledge.acts.iter().any(moved_before)) {
                continue;
            }
            let has_soaked =
                own.all(|(_, paid)| paid.is_some_and(|at| after(at, referee.strategy.soak()) <= world.now));
            let has_soaked_on_peer = || {
                let is_proof = |pod: &SimPod| {
                    pod.workload == Some(index)
                        && pod.ready_since.is_some_and(|at| after(at, referee.strategy.soak()) <= world.now)
                };
                let is_new = |peer: &usize| *peer >= referee.originals || world.machines[*peer].version > 1;
                let holds =
                    !is_canary && self.peers(machine).filter(is_new).any(|peer| world.pods_on(peer).any(is_proof));
                holds.then_some("another pod of it has soaked on a new node")
            };
            let has_had_its_trial = || {
                let id = world.workloads[index].id().filter(|_| !is_canary)?;
                (is_inherited(self.journal, &id) || was_given_back(self.journal, &id))
                    .then_some("its first pod was moved by a lost roll, or by a release that was taken back")
            };
            let excuse = || {
                let waiver = self.why_not_drained(machine).or(referee.why_unpayable(world, index));
                waiver.or_else(has_soaked_on_peer).or_else(has_had_its_trial)
            };
            self.score.check_or(Check::Soaked, has_soaked, excuse, || {
                format!("terminated {id} before {} had soaked", world.workloads[index].name)
            });
        }
    }
}
