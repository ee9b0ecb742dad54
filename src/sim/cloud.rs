//! How Auto Scaling groups, instances and target groups behave.
//!
//! A group does what makes a careless roll dangerous: it picks a victim of its own when it is over its desired
//! capacity, rebalances its zones, and terminates an instance that has left its load balancer, all without a drain.

use std::collections::BTreeSet;

use super::world::{Machine, SimGroup, Timer, World};
use crate::roll::action::{CloudAction, Via};
use crate::roll::balancing::TargetState;
use crate::roll::fleet::{Lifecycle, Process};
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::time::{Duration, Timestamp};
use crate::roll::world::{LaunchFailure, Machine as Power};

type Answer<T = ()> = Result<T, &'static str>;

impl SimGroup {
    fn resize(&mut self, to: u32) -> Answer {
        (self.min..=self.max)
            .contains(&to)
            .then(|| self.desired = to)
            .ok_or("desired capacity is outside the group's bounds")
    }
}

impl World {
    pub fn act(&mut self, action: &CloudAction) -> Answer {
        match action {
            CloudAction::EnterStandby { instance, .. } => self.enter_standby(self.find_machine(instance)?),
            CloudAction::ExitStandby { instance, .. } => self.exit_standby(self.find_machine(instance)?),
            CloudAction::Deregister { instance, .. } => {
                self.find_machine(instance).map(|machine| self.deregister(machine))
            }
            CloudAction::Register { instance, .. } => self.find_machine(instance).map(|machine| self.register(machine)),
            CloudAction::Terminate { group, instance, via: Via::Ec2 } if self.find_machine(instance).is_err() => {
                let group = self.find_group(group)?;
                self.groups[group].warm.retain(|(warm, _)| warm != instance);
                self.fill_warm_pool(group, self.groups[group].version);
                Ok(())
            }
            CloudAction::RaiseDesired { group, instance, to } => self.change_group(group, |group| {
                group.marks.grown.insert(instance.clone(), *to);
                group.resize(*to)
            }),
            CloudAction::SetBarrier { group, barrier } => self.change_group(group, |group| {
                group.marks.barrier = Some(barrier.clone());
                Ok(())
            }),
            CloudAction::RemoveBarrier { group } => self.change_group(group, |group| {
                group.marks.barrier = None;
                Ok(())
            }),
            CloudAction::ForgetGrowth { group, instance } => self.change_group(group, |group| {
                group.marks.grown.remove(instance);
                Ok(())
            }),
            CloudAction::Terminate { instance, via, .. } => self.terminate(self.find_machine(instance)?, *via),
            CloudAction::CompleteHook { instance, .. } => self.find_machine(instance).map(|it| self.complete_hook(it)),
            CloudAction::LowerDesired { group, to, .. } => self.change_group(group, |group| group.resize(*to)),
            CloudAction::Suspend { group, process, .. } => self.change_group(group, |group| {
                group.marks.suspended.insert(*process);
                group.suspended.insert(*process);
                Ok(())
            }),
            CloudAction::Resume { group, process, resumed } => self.change_group(group, |group| {
                group.marks.suspended.remove(process);
                if !resumed {
                    group.suspended.remove(process);
                }
                Ok(())
            }),
            CloudAction::RaiseMax { group, max, .. } => self.change_group(group, |group| {
                (group.marks.raised_max, group.max, group.desired) = (Some(*max), max.to, group.desired.min(max.to));
                Ok(())
            }),
            CloudAction::RestoreMax { group, to } => self.change_group(group, |group| {
                let max = to.unwrap_or(group.max);
                (group.marks.raised_max, group.max, group.desired) = (None, max, group.desired.min(max));
                Ok(())
            }),
        }
    }

    pub fn find_machine(&self, id: &InstanceId) -> Answer<usize> {
        self.index.by_id.get(id).copied().ok_or("no such instance")
    }

    pub fn find_group(&self, name: &GroupName) -> Answer<usize> {
        self.groups.iter().position(|group| *group.spec.name == **name).ok_or("no such group")
    }

    fn change_group(&mut self, name: &GroupName, change: impl FnOnce(&mut SimGroup) -> Answer) -> Answer {
        let group = self.find_group(name)?;
        self.changed_groups.insert(group);
        change(&mut self.groups[group]).map(|()| self.reconcile(group))
    }

    pub fn machine_mut(&mut self, machine: usize) -> &mut Machine {
        self.changed_groups.insert(self.machines[machine].group);
        &mut self.machines[machine]
    }

    fn doom(&mut self, machine: usize) -> &mut Machine {
        self.machines[machine].doomed.get_or_insert(self.now);
        self.machine_mut(machine)
    }

    pub fn filled(&self, group: usize) -> u32 {
        self.members(group).filter(|(_, machine)| machine.fills_desired()).map(|(index, _)| self.weight(index)).sum()
    }

    /// Launches or scales in until the group has its desired capacity.
    pub fn reconcile(&mut self, index: usize) {
        self.changed_groups.insert(index);
        let (filled, group) = (self.filled(index), &self.groups[index]);
        let (desired, timings) = (group.desired, group.spec.timings);
        if !group.suspended.contains(&Process::Launch) {
            for _ in group.launching..desired.saturating_sub(filled).div_ceil(group.spec.weight_of(group.version)) {
                self.groups[index].launching += 1;
                self.after(timings.launch, Timer::Launch(index, self.now));
            }
        }
        for _ in desired..filled {
            let victim = self
                .members(index)
                .filter(|(victim, machine)| {
                    machine.fills_desired() && self.filled(index) >= desired + self.weight(*victim)
                })
                .min_by_key(|(_, machine)| machine.version);
            victim.map(|(victim, _)| victim).into_iter().for_each(|victim| self.retire(victim));
        }
    }

    pub fn running(&self) -> usize {
        self.machines.iter().filter(|machine| machine.is_powered()).count()
    }

    pub fn launch(&mut self, index: usize, wanted_at: Timestamp) {
        let (now, wanted) = (self.now, self.filled(index) < self.groups[index].desired);
        let is_at_quota = self.quota.is_some_and(|quota| self.running() >= quota);
        let group = &mut self.groups[index];
        group.launching -= 1;
        if !wanted || group.suspended.contains(&Process::Launch) {
            return;
        }
        let version = group.version;
        if group.out_of_capacity || group.lacks_image || is_at_quota {
            let why = if group.lacks_image {
                "The image id does not exist"
            } else if is_at_quota {
                "You have requested more vCPU capacity than your current vCPU limit allows"
            } else {
                "We currently do not have sufficient capacity"
            };
            group.failure = Some(LaunchFailure { at: now, message: format!("{why}. Launching EC2 instance failed.") });
        } else {
            let (id, runs) = group.warm.pop_front().unwrap_or_else(|| (self.new_instance_id(), version));
            let machine = self.create_machine(index, id, runs);
            self.machines[machine].wanted_at = wanted_at;
            self.fill_warm_pool(index, version);
        }
        self.reconcile(index);
    }

    pub fn fill_warm_pool(&mut self, group: usize, version: i64) {
        self.changed_groups.insert(group);
        for _ in self.groups[group].warm.len()..self.groups[group].spec.warm as usize {
            let id = self.new_instance_id();
            self.groups[group].warm.push_back((id, version));
        }
    }

    pub fn zone_sizes(&self, group: usize) -> impl Iterator<Item = (usize, u32)> {
        (0..self.groups[group].spec.zones).map(move |zone| {
            (self.members(group).filter(|(_, machine)| machine.zone == zone && machine.fills_desired()).count(), zone)
        })
    }

    pub fn create_machine(&mut self, group: usize, id: InstanceId, version: i64) -> usize {
        let zone = self.zone_sizes(group).min().map_or(0, |(_, zone)| zone);
        let machine = self.machines.len();
        self.index.by_id.insert(id.clone(), machine);
        self.groups[group].members.push(machine);
        let power = Power::Running { launched: Some(self.now) };
        self.machines.push(Machine {
            id,
            group,
            zone,
            version,
            lifecycle: Some(Lifecycle::Pending),
            power,
            target: None,
            doomed: None,
            node: None,
            down_since: None,
            silent_since: None,
            node_name: None,
            pods: BTreeSet::new(),
            rank: None,
            wanted_at: self.now,
            boot: Duration::ZERO,
            drain: Duration::ZERO,
        });
        self.after(self.timings(machine).boot, Timer::InService(machine));
        if self.role(machine).has_nodes() && !self.groups[group].bad_versions.contains(&version) {
            self.after(self.timings(machine).join, Timer::Join(machine));
        }
        machine
    }

    /// A group that finds its zones uneven replaces an instance of the fullest, without a drain.
    pub fn rebalance(&mut self, group: usize) {
        let (Some((fewest, _)), Some((most, zone))) = (self.zone_sizes(group).min(), self.zone_sizes(group).max())
        else {
            return;
        };
        let victim = self
            .members(group)
            .find(|(_, machine)| machine.zone == zone && machine.fills_desired())
            .map(|(index, _)| index);
        if let Some(victim) =
            victim.filter(|_| most > fewest + 1 && !self.groups[group].suspended.contains(&Process::AZRebalance))
        {
            self.retire(victim);
            self.reconcile(group);
        }
    }

    pub fn enter_service(&mut self, machine: usize) {
        if self.machines[machine].lifecycle == Some(Lifecycle::Pending) {
            self.machine_mut(machine).lifecycle = Some(Lifecycle::InService);
            self.note_boot(machine);
            if !self.has_controller(machine) {
                self.register(machine);
            }
        }
    }

    pub fn has_controller(&self, machine: usize) -> bool {
        self.groups[self.machines[machine].group].spec.has_controller
    }

    pub fn register(&mut self, machine: usize) {
        let Machine { group, target, doomed, .. } = self.machines[machine];
        if self.groups[group].spec.has_balancer
            && doomed.is_none()
            && matches!(target, None | Some(TargetState::Draining))
        {
            self.machine_mut(machine).target = Some(TargetState::Unhealthy);
            self.after(self.timings(machine).join, Timer::TargetHealthy(machine));
        }
    }

    pub fn deregister(&mut self, machine: usize) {
        if matches!(self.machines[machine].target, Some(TargetState::Healthy | TargetState::Unhealthy)) {
            self.machine_mut(machine).target = Some(TargetState::Draining);
            self.after(self.timings(machine).deregistration, Timer::TargetOut(machine));
            self.after(self.timings(machine).notice, Timer::HealthCheck(machine));
        }
    }

    pub fn check_target(&mut self, machine: usize) {
        let Machine { group, zone, .. } = self.machines[machine];
        let is_served = !self.groups[group].unserved_zones.contains(&zone);
        self.move_target(
            machine,
            TargetState::Unhealthy,
            Some(if is_served { TargetState::Healthy } else { TargetState::Unused }),
        );
    }

    pub fn move_target(&mut self, machine: usize, from: TargetState, to: Option<TargetState>) {
        if self.machines[machine].target == Some(from) {
            self.machine_mut(machine).target = to;
        }
    }

    fn drain_time(&self, machine: usize) -> f64 {
        // Long enough that the deregistration, which varies too, is over first.
        if self.machines[machine].target.is_some() && !self.has_controller(machine) {
            1.7 * self.timings(machine).deregistration
        } else {
            0.5
        }
    }

    fn enter_standby(&mut self, machine: usize) -> Answer {
        if self.machines[machine].lifecycle != Some(Lifecycle::InService) {
            return Err("the instance is not in InService");
        }
        let group = self.machines[machine].group;
        self.machine_mut(machine).lifecycle = Some(Lifecycle::EnteringStandby);
        self.after(self.drain_time(machine), Timer::StandbyReached(machine));
        if !self.has_controller(machine) {
            self.deregister(machine);
        }
        self.after(1.0, Timer::Rebalance(group));
        self.reconcile(group);
        Ok(())
    }

    pub fn reach_standby(&mut self, machine: usize) {
        if self.machines[machine].lifecycle == Some(Lifecycle::EnteringStandby) {
            self.machine_mut(machine).lifecycle = Some(Lifecycle::Standby);
        }
    }

    fn exit_standby(&mut self, machine: usize) -> Answer {
        let weight = self.weight(machine);
        let group = &mut self.groups[self.machines[machine].group];
        if self.machines[machine].lifecycle != Some(Lifecycle::Standby) {
            return Err("the instance is not in Standby");
        } else if group.desired + weight > group.max {
            return Err("leaving Standby would exceed the group's maximum size");
        } else if group.suspended.contains(&Process::Launch) {
            return Err("Launch is suspended");
        }
        group.desired += weight;
        self.machine_mut(machine).lifecycle = Some(Lifecycle::Pending);
        self.after(1.0, Timer::InService(machine));
        self.after(self.timings(machine).notice, Timer::HealthCheck(machine));
        Ok(())
    }

    fn terminate(&mut self, machine: usize, via: Via) -> Answer {
        let Machine { group, ref lifecycle, .. } = self.machines[machine];
        if via == Via::Ec2 {
            self.power_off(machine);
            return Ok(());
        }
        if !lifecycle.as_ref().is_some_and(|it| (it.is_live() && *it != Lifecycle::Detached) || it.is_retained()) {
            return Err("no managed instance found");
        }
        if matches!(via, Via::GroupWithDecrement { .. }) {
            if self.groups[group].desired < self.groups[group].min + self.weight(machine) {
                return Err("desired capacity equals the group's minimum size");
            }
            self.groups[group].desired -= self.weight(machine);
        }
        self.retire(machine);
        self.reconcile(group);
        Ok(())
    }

    /// The group drains the instance's connections, runs its hook and shuts it down.
    pub fn retire(&mut self, machine: usize) {
        let hook = self.timings(machine).termination_hook;
        self.after(self.drain_time(machine) + hook, Timer::PowerOff(machine));
        let state = if hook > 0.0 { Lifecycle::IN_HOOK } else { "Terminating" };
        self.doom(machine).lifecycle = Some(Lifecycle::Terminating(state.to_owned()));
        self.deregister(machine);
    }

    fn complete_hook(&mut self, machine: usize) {
        if self.machines[machine].lifecycle.as_ref().is_some_and(Lifecycle::is_in_termination_hook) {
            self.machine_mut(machine).lifecycle = Some(Lifecycle::Terminating("Terminating:Proceed".to_owned()));
            self.after(self.drain_time(machine), Timer::PowerOff(machine));
        }
    }

    pub fn end_termination_hook(&mut self, machine: usize) {
        let Machine { group, ref lifecycle, .. } = self.machines[machine];
        if self.groups[group].retains && lifecycle.as_ref().is_some_and(Lifecycle::is_in_termination_hook) {
            self.machine_mut(machine).lifecycle = Some(Lifecycle::Terminating(Lifecycle::RETAINED.to_owned()));
        } else {
            self.power_off(machine);
        }
    }

    pub fn power_off(&mut self, machine: usize) {
        let timings = self.timings(machine);
        self.after(timings.shutdown, Timer::Terminated(machine));
        if self.machines[machine].is_powered() {
            let dying = self.doom(machine);
            (dying.power, dying.target) = (Power::ShuttingDown, None);
            self.after(timings.notice, Timer::HealthCheck(machine));
            self.after(timings.notice, Timer::SetReady(machine, false));
            self.after(2.0 * timings.notice, Timer::DeleteNode(machine));
        }
    }

    pub fn finish_termination(&mut self, machine: usize) {
        let dead = self.machine_mut(machine);
        dead.power = Power::Terminated;
        dead.lifecycle.take_if(|lifecycle| matches!(lifecycle, Lifecycle::Terminating(_) | Lifecycle::Detached));
    }

    /// Standby has no health checks, so a dead instance stays listed there.
    pub fn check_health(&mut self, index: usize) {
        let (machine, group) = (&self.machines[index], self.machines[index].group);
        let out_of_balancer = machine.lifecycle == Some(Lifecycle::InService)
            && matches!(machine.target, None | Some(TargetState::Draining));
        let fails = !machine.is_powered() || (self.groups[group].spec.obeys_balancer_health && out_of_balancer);
        if !machine.fills_desired() || !fails {
            return;
        }
        if self.groups[group].suspended.contains(&Process::HealthCheck) {
            self.after(self.timings(index).notice, Timer::HealthCheck(index));
        } else {
            self.retire(index);
            self.reconcile(group);
        }
    }
}
