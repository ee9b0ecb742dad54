//! What others do to a cluster in mid-roll.

use fastrand::Rng;

use super::network::Weather;
use super::trial::{Trial, sleep};
use crate::roll::action::{Call, Outcome};
use crate::roll::event::{Entry, Event};
use crate::roll::fleet::{Lifecycle, Process};
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::Roll;
use crate::roll::world::ReadError;
use crate::sim::feed::Watch;
use crate::sim::world::{Timer, World};

/// With fewer than two workers, a disruption budget can rightly stop a roll for good.
fn floor(world: &World, group: usize) -> u32 {
    world.groups[group].min.max(world.groups[group].spec.size.clamp(1, 2))
}

impl Trial {
    fn note_change(&self, world: &World, group: usize) {
        let mut referee = self.network.referee.borrow_mut();
        let size = referee.sizes[group];
        referee.changes.push((world.now, group, size, world.groups[group].version));
    }

    pub fn set_version(&self, group: usize, version: i64) {
        let mut world = self.world();
        self.note_change(&world, group);
        world.groups[group].version = version;
        world.reconcile(group);
    }

    /// As an autoscaler does. False if the group's bounds forbid it.
    pub fn resize(&self, group: usize, by: i32) -> bool {
        self.resize_after(group, by, |_| {})
    }

    fn resize_after(&self, group: usize, by: i32, first: impl FnOnce(&mut World)) -> bool {
        let mut world = self.world();
        let desired = world.groups[group].desired.saturating_add_signed(by);
        let (own, spec) =
            (self.network.referee.borrow().sizes[group].saturating_add_signed(by), &world.groups[group].spec);
        let allowed =
            (floor(&world, group)..=world.groups[group].max).contains(&desired) && own >= spec.size.clamp(1, 2);
        // Nobody could tell this from a raise of the roller's whose outcome is unknown. docs/fleets.md says so.
        let is_raising = |roll: Roll| {
            let raise = |id: &InstanceId| Call::RaiseDesired(id.clone());
            roll.updates
                .keys()
                .map(raise)
                .any(|call| roll.ledger.may_have_applied(&call) && !roll.ledger.succeeded(&call))
        };
        let allowed = allowed && !self.latest().is_some_and(is_raising);
        if allowed {
            // Nobody can tell this decrement from the roller's own, if that one's reply is lost.
            let is_in_doubt = |roll: &Roll, surplus: &InstanceId| {
                roll.ledger
                    .attempt(&Call::Terminate(surplus.clone()))
                    .is_some_and(|attempt| attempt.outcome != Some(Outcome::Acknowledged))
            };
            if self.latest().is_some_and(|roll| {
                roll.claims
                    .keys()
                    .chain(roll.updates.values().filter(|update| update.grows()).map(|update| &update.instance))
                    .any(|surplus| is_in_doubt(&roll, surplus))
            }) {
                self.network.referee.borrow_mut().resized.insert(group);
            }
            self.note_change(&world, group);
            let size = &mut self.network.referee.borrow_mut().sizes[group];
            *size = size.saturating_add_signed(by);
            first(&mut world);
            world.groups[group].desired = desired;
            world.reconcile(group);
        }
        allowed
    }

    pub fn set_ready(&self, machine: usize, ready: bool) {
        let mut world = self.world();
        self.network.referee.borrow_mut().harm.insert(machine, world.now);
        world.set_ready(machine, ready);
    }

    pub fn suspend_rebalancing(&self, group: usize) {
        self.network.referee.borrow_mut().suspended_before.insert(group);
        let mut world = self.world();
        world.groups[group].suspended.insert(Process::AZRebalance);
        world.reconcile(group);
    }

    pub fn shield(&self, machine: usize) {
        self.network.referee.borrow_mut().shielded_before.insert(machine);
        self.world().change_node(machine, |node| _ = node.marks.present.insert(Mark::ScaleDownShield));
    }

    /// Only for a journal that no process has open.
    pub fn lose_events(&self, keep: usize) {
        self.network.referee.borrow_mut().amnesia = true;
        let mut journal = self.network.journal.borrow_mut();
        journal.truncate(keep);
        if let Some(Entry { at, roll, .. }) = journal.last().cloned() {
            journal.push(Entry::new(at, roll, Event::JournalRepaired { by: "tester".into(), lost: None }));
        }
    }

    /// Ends every fault. Even instances of a bad image join at last.
    pub fn heal(&self) {
        self.network.weather.replace_with(|weather| Weather { clock_skew: weather.clock_skew, ..Weather::default() });
        self.network.freezes.set(false);
        self.network.sharing.is_away.set(false);
        let mut world = self.world();
        for group in &mut world.groups {
            group.out_of_capacity = false;
            group.bad_versions.clear();
        }
        for machine in 0..world.machines.len() {
            if world.role(machine).has_nodes() {
                world.join(machine);
                world.after(1.0, Timer::SetReady(machine, true));
            }
        }
    }

    /// Draws one fault, and returns when it is over.
    pub async fn strike(&self, mut rng: Rng) {
        let lasts = if rng.u8(..4) == 0 { rng.f64() * 300.0 } else { rng.f64() * 30.0 };
        let (group, machine, newest) = {
            let world = self.world();
            let alive: Vec<usize> =
                (0..world.machines.len()).filter(|machine| world.machines[*machine].doomed.is_none()).collect();
            let Some((&machine, &newest)) = rng.choice(&alive).zip(alive.last()) else { return };
            (rng.usize(..world.groups.len()), machine, newest)
        };
        let (version, scales) =
            self.world().groups.get(group).map(|group| (group.version, !group.spec.role.is_serial())).unwrap();
        let is_new = newest >= self.network.referee.borrow().originals;
        let count = |fault| self.network.count(fault);
        let weather = || self.network.weather.borrow_mut();
        match rng.u8(..if self.network.sharing.is_on.get() { 30 } else { 22 }) {
            0 => {
                count("spot loss");
                self.world().power_off(machine);
            }
            1 if is_new => {
                count("new instance dies");
                self.world().power_off(newest);
            }
            2 => {
                count("node not ready");
                self.set_ready(machine, false);
                sleep(lasts).await;
                self.set_ready(machine, true);
            }
            3 if is_new => {
                count("new node flaps");
                for ready in [false, true].repeat(3) {
                    sleep(rng.f64() * 8.0).await;
                    self.set_ready(newest, ready);
                }
            }
            4 => {
                count("new instances never join");
                self.world().groups[group].bad_versions.insert(version);
            }
            5 => {
                count("launches fail");
                self.world().groups[group].out_of_capacity = true;
                sleep(lasts).await;
                self.world().groups[group].out_of_capacity = false;
            }
            6 | 7 if scales && self.resize(group, if rng.bool() { 1 } else { -1 }) => {
                count("autoscaler moves desired capacity")
            }
            8 if self.remove_if_empty(newest) => count("autoscaler removes an empty node"),
            9 if scales && self.lose_a_zone(machine) => count("zone rebalancing"),
            10 => {
                count("template moves on");
                self.set_version(group, version + 1);
            }
            11 => {
                count("template reverted");
                self.set_version(group, 1);
            }
            12 => {
                count("credentials expire");
                let denied = Some(ReadError::Denied("expired".into()));
                if rng.bool() {
                    weather().cloud_error = denied
                } else {
                    weather().cluster_error = denied
                }
                sleep(lasts).await;
                (weather().cloud_error, weather().cluster_error) = (None, None);
            }
            13 => {
                count("Kubernetes API outage");
                weather().cluster_error = Some(ReadError::Unavailable("connection refused".into()));
                sleep(lasts).await;
                weather().cluster_error = None;
            }
            14 => {
                count("AWS outage");
                weather().cloud_error = Some(ReadError::Unavailable("timed out".into()));
                sleep(lasts).await;
                weather().cloud_error = None;
            }
            15 => {
                count("watch cache goes backwards");
                weather().watch_lag = rng.f64() * 8.0;
                self.sim.watch.replace(Watch::default());
            }
            16 => {
                count("clock jumps");
                weather().clock_skew += if rng.bool() { lasts * 10.0 } else { -lasts * 10.0 };
            }
            17 | 18 => {
                count("crash at an append or an effect");
                self.network.crash_at.set(Some(self.network.crash_points_passed.get() + rng.u32(..12)));
            }
            19 => {
                count("crash at any moment");
                self.network.kill();
            }
            20 => {
                count("pause");
                self.pause().await;
            }
            21 if self.latest().is_some_and(|roll| !roll.status().is_final()) => {
                count("abort");
                self.abort().await;
            }
            22 | 23 => {
                count("runner frozen at any moment");
                self.network.frozen.notify_waiters();
            }
            24..=26 => {
                count("runner frozen between an attempt and its act");
                self.network.freezes.set(true);
            }
            27 | 28 => {
                count("S3 outage");
                self.network.sharing.is_away.set(true);
                sleep(lasts).await;
                self.network.sharing.is_away.set(false);
            }
            29 => {
                count("pause from another machine");
                self.record(Event::Paused { by: "another machine".into() });
            }
            _ => {}
        }
    }

    fn remove_if_empty(&self, machine: usize) -> bool {
        let world = self.world();
        let (truth, group) = (&world.machines[machine], world.machines[machine].group);
        let unshielded = truth.node.as_ref().is_none_or(|node| !node.marks.present.contains(&Mark::ScaleDownShield));
        let removable = !world.role(machine).is_serial()
            && truth.lifecycle == Some(Lifecycle::InService)
            && world.groups[group].desired.min(self.network.referee.borrow().sizes[group]) > floor(&world, group);
        let removes = removable && unshielded && world.pods_on(machine).all(|pod| pod.workload.is_none());
        drop(world);
        removes && self.resize_after(group, -1, |world| world.retire(machine))
    }

    /// Moves a group's instances into one zone, as an outage of the others would have.
    fn lose_a_zone(&self, machine: usize) -> bool {
        let mut world = self.world();
        let group = world.machines[machine].group;
        world.machines.iter_mut().filter(|machine| machine.group == group).for_each(|machine| machine.zone = 0);
        world.after(1.0, Timer::Rebalance(group));
        world.groups[group].spec.zones > 1
    }
}
