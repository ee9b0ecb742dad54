//! Takes each effect to the rules that bear on it, applies it, and remembers it.

use super::case::{Case, UNSEEN};
use super::checks::Check;
use super::events::{latest_try, open_attempt};
use super::state::{Act, Deed, LONGEST_HOLD_UP, Referee};
use super::truth::{heaviest, is_available, is_cordoned};
use crate::ports::EffectError;
use crate::roll::action::{Call, CloudAction, Eviction, Outcome, Via};
use crate::roll::event::{Entry, Event};
use crate::roll::fleet::{Lifecycle, Process};
use crate::roll::marks::Mark;
use crate::roll::time::{Timestamp, after};
use crate::sim::world::{Effect, World};

/// What an effect does if it succeeds.
struct Deeds {
    group: usize,
    machine: Option<usize>,
    deeds: Vec<Deed>,
}

impl Referee {
    pub fn judge(&mut self, world: &mut World, effect: &Effect, journal: &[Entry]) -> Result<Eviction, EffectError> {
        let attempt = open_attempt(journal, effect);
        self.score.check(Check::Journaled, None, attempt.is_some(), || format!("{effect:?}"));
        let (place, call) = attempt.unwrap();
        self.note_uneven_zones(world);
        let case = Case::new(self, world, journal, &call);
        case.check_not_acknowledged(&call);
        let debt = case.debt_of(effect);
        let Some(Deeds { group, machine, deeds }) = case.check(effect) else { return world.apply(effect) };

        let horizon = case.cloud_horizon;
        let lost_act = case.lost_act_is_unseen(group, |_| true);
        let was_available = machine.is_some_and(|machine| is_available(world, machine));
        let survivors = |world: &World| {
            let spared = |other: usize| Some(other) != machine || !deeds.contains(&Deed::Terminate);
            world.members(group).filter(|(other, truth)| truth.doomed.is_none() && spared(*other)).count()
        };
        let before = survivors(world);
        let reply = world.apply(effect);
        let is_resized = || self.groups[group].resizes.iter().any(|resize| resize.at >= horizon);
        let excuse = || is_resized().then_some(UNSEEN).or(lost_act);
        self.score.check_or(Check::NoVictim, survivors(world) == before, excuse, || format!("{effect:?}"));

        if matches!(reply, Ok(Eviction::Accepted)) {
            self.knowledge.debts.extend(debt);
            // A pod that is given back has no successor to wait for.
            if let Effect::Restore(pod) = effect {
                let workload = world.pods.get(&pod.uid).and_then(|pod| pod.workload);
                self.knowledge.debts.retain(|debt| Some(debt.workload) != workload);
            }
            for deed in deeds {
                match (&deed, effect) {
                    (Deed::Cordon, _) => self.cordoned.extend(machine.map(|machine| (machine, world.now))),
                    (Deed::Raise | Deed::Lower, _) => self.may_lose_resizes(group, horizon, |_| true),
                    // A maximum below desired capacity lowers that too.
                    (_, Effect::Cloud(CloudAction::RestoreMax { to: Some(_), .. })) => {
                        self.may_lose_resizes(group, horizon, |by| by > 0)
                    }
                    _ => {}
                }
                self.knowledge.acts.push(Act { at: world.now, place, group, machine, deed, was_available });
            }
        }
        reply
    }

    /// Sees entries as the runner hands them to the journal, which may be a while before they are durable.
    pub fn note_decision(&mut self, world: &World, journal: &[Entry], entries: &[Entry]) {
        for entry in entries {
            self.note_conclusion(world, journal, entry);
            match &entry.event {
                Event::Attempted { action } => _ = self.decided.insert(action.call(), world.now),
                Event::CallEnded { call, outcome: Outcome::Observed, .. } => self.note_observed(world, journal, call),
                Event::LeftBehind { what } => self.note_left_behind(world, what),
                _ => {}
            }
        }
    }

    /// A change of size by others looks just like the roller's own, if the request for that was lost.
    fn note_observed(&mut self, world: &World, journal: &[Entry], call: &Call) {
        let (id, deed, direction) = match call {
            Call::RaiseDesired(id) => (id, Deed::Raise, 1),
            Call::ExitStandby(id) => (id, Deed::ExitStandby, 1),
            Call::LowerDesired(id) => (id, Deed::Lower, -1),
            Call::Terminate(id) => (id, Deed::Terminate, -1),
            _ => return,
        };
        let (Ok(machine), Some(decided)) = (world.find_machine(id), self.decided.get(call)) else { return };
        let began = latest_try(journal, id).map_or(0, |(place, _)| place);
        let is_it = |act: &Act| act.machine == Some(machine) && act.deed == deed && act.place >= began;
        if !self.knowledge.acts.iter().any(is_it) {
            let horizon = self.cloud_horizon(*decided);
            self.may_lose_resizes(world.machines[machine].group, horizon, |by| by.signum() == direction);
        }
    }

    /// Each report excuses one instance's worth of desired capacity, or the maximum size, in the group that it names.
    fn note_left_behind(&mut self, world: &World, what: &str) {
        let horizon = self.cloud_horizon(after(world.now, -LONGEST_HOLD_UP));
        let words: Vec<&str> = what.split([' ', ':', ',']).collect();
        for (index, group) in world.groups.iter().enumerate().filter(|(_, group)| words.contains(&&*group.spec.name)) {
            let (record, weight) = (&mut self.groups[index], heaviest(world, index));
            if words.contains(&"maximum") {
                let mut pages = world.feed.snapshots_since(index, horizon);
                record.keeps_raised_max |= pages.any(|page| page.group.desired > group.spec.max());
            } else {
                // With weights, the surplus may take away more than the surge added.
                let lightest = i64::from(group.spec.weights.0.min(group.spec.weights.1));
                record.leeway = (record.leeway.0 + weight - lightest, record.leeway.1 + weight);
            }
        }
    }

    fn may_lose_resizes(&mut self, group: usize, since: Timestamp, is_at_risk: impl Fn(i64) -> bool) {
        for resize in &mut self.groups[group].resizes {
            resize.may_be_lost |= resize.at >= since && is_at_risk(resize.by);
        }
    }

    fn note_uneven_zones(&mut self, world: &World) {
        for (group, record) in self.groups.iter_mut().enumerate() {
            let sizes = || world.zone_sizes(group).map(|(size, _)| size);
            record.was_uneven |= sizes().max() > sizes().min().map(|fewest| fewest + 1);
        }
    }
}

impl Case<'_> {
    fn on_machine(&self, machine: usize, deeds: impl IntoIterator<Item = Option<Deed>>) -> Option<Deeds> {
        let deeds = deeds.into_iter().flatten().collect();
        Some(Deeds { group: self.group_of(machine), machine: Some(machine), deeds })
    }

    /// Absent for an effect that changes nothing which the rules are about.
    fn check(&self, effect: &Effect) -> Option<Deeds> {
        let world = self.world;
        match effect {
            Effect::Cloud(action) => self.check_cloud(action),
            Effect::AddMarks(node, marks) => {
                let machine = world.machine_of(node)?;
                let excludes = marks.contains(&Mark::BalancerExclusion) && world.has_controller(machine);
                self.check_selected(self.group_of(machine));
                if excludes && world.pods_on(machine).any(|pod| pod.workload.is_some() && !pod.pod.tolerates_cordon) {
                    self.check_keeps_a_target(machine);
                }
                if marks.contains(&Mark::Cordon) {
                    self.check_disruption(machine, "cordoned");
                }
                let cordons = marks.contains(&Mark::Cordon) && !is_cordoned(world, machine);
                if cordons {
                    self.check_max_draining(machine);
                }
                self.on_machine(machine, [cordons.then_some(Deed::Cordon), excludes.then_some(Deed::LeaveBalancer)])
            }
            Effect::RemoveMarks(node, marks) => {
                let machine = world.machine_of(node)?;
                let includes = marks.contains(&Mark::BalancerExclusion) && world.has_controller(machine);
                self.on_machine(machine, [includes.then_some(Deed::JoinBalancer)])
            }
            Effect::Release(pod) | Effect::Restore(pod) => self.on_machine(world.pods.get(&pod.uid)?.machine?, []),
            Effect::Evict(pod) => {
                let truth = world.pods.get(&pod.uid)?;
                self.check_eviction(truth.machine?, truth);
                self.on_machine(
                    truth.machine?,
                    [truth.pod.stopping.is_none().then(|| Deed::Evict(pod.name.to_string()))],
                )
            }
        }
    }

    fn check_cloud(&self, action: &CloudAction) -> Option<Deeds> {
        let world = self.world;
        let find = |id| world.find_machine(id).unwrap();
        // Standby moves an instance out of the load balancers that its group lists, and back.
        let is_listed =
            |machine| world.groups[self.group_of(machine)].spec.has_balancer && !world.has_controller(machine);
        let on_group =
            |name| Some(Deeds { group: world.find_group(name).ok()?, machine: None, deeds: vec![Deed::ChangeGroup] });
        match action {
            CloudAction::EnterStandby { instance, .. } => {
                let machine = find(instance);
                // AWS refuses any other, so that a repeat does nothing.
                if world.machines[machine].lifecycle == Some(Lifecycle::InService) {
                    self.check_standby(machine);
                }
                self.on_machine(machine, [Some(Deed::EnterStandby), is_listed(machine).then_some(Deed::LeaveBalancer)])
            }
            CloudAction::ExitStandby { instance, .. } => {
                let machine = find(instance);
                self.on_machine(machine, [Some(Deed::ExitStandby), is_listed(machine).then_some(Deed::JoinBalancer)])
            }
            CloudAction::Deregister { instance, .. } => {
                let (machine, group) = (find(instance), self.group_of(find(instance)));
                self.check_keeps_a_target(machine);
                self.check_disruption(machine, "deregistered");
                if world.groups[group].spec.obeys_balancer_health && world.machines[machine].fills_desired() {
                    self.check_suspended(group, Process::HealthCheck);
                }
                self.on_machine(machine, [Some(Deed::LeaveBalancer)])
            }
            CloudAction::Register { instance, .. } => self.on_machine(find(instance), [Some(Deed::JoinBalancer)]),
            CloudAction::Terminate { group, instance, via } => match world.find_machine(instance) {
                Ok(machine) => self.check_termination(machine, *via),
                Err(_) => {
                    self.check_warm_is_stale(world.find_group(group).unwrap(), instance);
                    None
                }
            },
            CloudAction::RaiseDesired { instance, to, .. } => {
                self.check_raise(find(instance), *to);
                self.on_machine(find(instance), [Some(Deed::Raise)])
            }
            CloudAction::LowerDesired { instance, to, .. } => {
                self.check_lowering(find(instance), *to);
                self.on_machine(find(instance), [Some(Deed::Lower)])
            }
            CloudAction::Suspend { group, .. } | CloudAction::RaiseMax { group, .. } => {
                self.check_selected(world.find_group(group).unwrap());
                on_group(group)
            }
            CloudAction::Resume { group, .. } | CloudAction::RestoreMax { group, .. } => on_group(group),
            CloudAction::SetBarrier { group, .. } => {
                self.check_selected(world.find_group(group).unwrap());
                None
            }
            CloudAction::CompleteHook { instance, .. } => {
                let fault = || format!("completed the hook of {instance}, which it has not terminated");
                let is_doomed = world.machines[find(instance)].doomed.is_some();
                self.score.check(Check::Drained, None, is_doomed, fault);
                None
            }
            CloudAction::ForgetGrowth { .. } | CloudAction::RemoveBarrier { .. } => None,
        }
    }

    fn check_termination(&self, machine: usize, via: Via) -> Option<Deeds> {
        let (truth, decrements) = (&self.world.machines[machine], matches!(via, Via::GroupWithDecrement { .. }));
        if decrements {
            self.check_first_decrement(machine);
        }
        if via == Via::Ec2 && self.may_seem_warm(machine) {
            self.score.check(Check::Drained, Some("it may still show in the warm pool"), false, String::new);
            return None;
        }
        if truth.doomed.is_none() {
            self.check_stale(machine);
            self.check_drained(machine);
            self.check_proved(machine);
            self.check_disruption(machine, "terminated");
            if decrements {
                self.check_decrement(machine);
            }
            if via == Via::Ec2 {
                let fault = || format!("terminated {} through EC2 while it is a target", truth.id);
                self.score.check(Check::OutOfBalancer, None, truth.target.is_none(), fault);
            }
        }
        self.on_machine(machine, [Some(Deed::Terminate), decrements.then_some(Deed::Decrement)])
    }
}
