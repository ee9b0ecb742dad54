//! What others do to a cluster in mid-roll, and what becomes of its journal.
//!
//! Each fault changes the ground truth and tells the referee whatever the truth does not show by itself.

use fastrand::Rng;

use super::network::Weather;
use super::referee::{Deed, Knowledge, has_unconfirmed_resize};
use super::trial::{Trial, sleep};
use crate::roll::event::{Entry, Event};
use crate::roll::fleet::{Lifecycle, Process};
use crate::roll::marks::Mark;
use crate::roll::read::ReadError;
use crate::roll::time::{Duration, after};
use crate::sim::blueprint::{Defect, Workload};
use crate::sim::feed::Watch;
use crate::sim::world::{Timer, World};

/// A journal that is not in use, as one on another machine is.
#[derive(Default)]
pub struct OtherJournal(Vec<Entry>, Knowledge);

/// With fewer than two workers, a disruption budget can rightly stop a roll for good.
fn floor(world: &World, group: usize) -> u32 {
    world.groups[group].min.max(world.groups[group].spec.size.clamp(1, 2))
}

impl Trial {
    pub fn set_version(&self, group: usize, version: i64) {
        let mut world = self.world();
        let former = std::mem::replace(&mut world.groups[group].version, version);
        self.network.referee.borrow_mut().groups[group].former_versions.push((world.now, former));
        world.reconcile(group);
    }

    /// The group's desired capacity, as everyone but the roller has left it.
    fn owners_size(&self, group: usize) -> i64 {
        self.network.referee.borrow().groups[group].size
    }

    /// As an autoscaler does. False if the group's bounds forbid it.
    pub fn resize(&self, group: usize, by: i32) -> bool {
        self.resize_after(group, by, |_| {})
    }

    fn resize_after(&self, group: usize, by: i32, first: impl FnOnce(&mut World)) -> bool {
        let mut world = self.world();
        let desired = world.groups[group].desired.saturating_add_signed(by);
        let allowed = (floor(&world, group)..=world.groups[group].max).contains(&desired)
            && self.owners_size(group) + i64::from(by) >= world.groups[group].spec.size.clamp(1, 2).into()
            // Nobody could tell this from a change of the roller's whose outcome is unknown. docs/fleets.md says so
            // for a raise, and docs/operating.md for a lowering.
            && !has_unconfirmed_resize(&self.network.journal.borrow());
        if allowed {
            self.network.referee.borrow_mut().note_resize(&world, group, by.into());
            first(&mut world);
            world.groups[group].desired = desired;
            world.reconcile(group);
        }
        allowed
    }

    pub fn set_ready(&self, machine: usize, ready: bool) {
        self.world().set_ready(machine, ready);
    }

    /// The watch misses even a change of this very moment.
    /// The account may run this many instances more than it does now.
    pub fn set_quota(&self, spare: usize) {
        let mut world = self.world();
        world.quota = Some(world.running() + spare);
    }

    pub fn silence_watch(&self) {
        let since = after(self.now(), Duration::from_nanos(-1));
        self.network.weather.borrow_mut().watch_silent_since.get_or_insert(since);
    }

    /// The instance dies and its group launches another in the same moment, so that no read shows a gap.
    pub fn relaunch(&self, machine: usize) {
        let mut world = self.world();
        let group = world.machines[machine].group;
        world.retire(machine);
        let (id, version) = (world.new_instance_id(), world.groups[group].version);
        world.create_machine(group, id, version);
        world.reconcile(group);
    }

    /// Returns once the roll has claimed a replacement that is alive and not below the index `first`.
    pub async fn next_replacement(&self, first: usize) -> usize {
        let mut seen = 0;
        loop {
            let claimed = self.network.journal.borrow().iter().skip(seen).find_map(|entry| {
                let Event::ReplacementClaimed { replacement, .. } = &entry.event else { return None };
                let world = self.world();
                world.find_machine(replacement).ok().filter(|new| *new >= first && world.machines[*new].fills_desired())
            });
            if let Some(machine) = claimed {
                return machine;
            }
            seen = self.network.journal.borrow().len();
            sleep(0.5).await;
        }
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

    /// From here on processes use `next`. Returns the journal that they used so far, which none may have open.
    pub fn change_journal(&self, next: OtherJournal) -> OtherJournal {
        *self.earlier_stories.borrow_mut() +=
            &format!("{}{} another journal\n", self.story(), self.now().strftime("%T%.3f"));
        let entries = self.network.journal.replace(next.0);
        let knowledge = self.network.referee.borrow_mut().change_journal(&self.world(), &entries, next.1);
        OtherJournal(entries, knowledge)
    }

    /// Only for a journal that no process has open.
    pub fn lose_events(&self, keep: usize) {
        if keep == 0 {
            return drop(self.change_journal(OtherJournal::default()));
        }
        self.network.referee.borrow_mut().lose_events(&self.world(), keep);
        let mut journal = self.network.journal.borrow_mut();
        journal.truncate(keep);
        if let Some(Entry { at, roll, .. }) = journal.last().cloned() {
            journal.push(Entry::new(
                at,
                roll,
                Event::JournalRepaired { by: "tester".into(), reason: None, lost: None },
            ));
        }
    }

    pub fn change_app(&self, name: &str, change: impl FnOnce(&mut Workload)) {
        let index = self.app(name);
        self.world().change_workload(index, change);
    }

    /// Its pods fail from now on for reasons of its own, which must never halt a roll.
    pub fn break_app(&self, name: &str, defect: Defect) {
        self.network.referee.borrow_mut().own_faults.insert(self.app(name));
        self.change_app(name, |app| app.defect = Some(defect));
    }

    pub fn redeploy(&self, name: &str, defect: Option<Defect>) {
        match defect {
            Some(defect) => self.break_app(name, Defect { is_in_the_code: true, ..defect }),
            None => self.change_app(name, |app| app.defect = None),
        }
        let index = self.app(name);
        self.world().redeploy(index);
    }

    fn app(&self, name: &str) -> usize {
        self.world().workloads.iter().position(|workload| workload.name == name).unwrap()
    }

    /// Registers an instance that a message names, as an operator would, if only lost events knew of its deregistration.
    pub fn register_forgotten(&self, message: &str) -> bool {
        let (mut world, referee) = (self.world(), self.network.referee.borrow());
        let forgotten = world.machines.iter().enumerate().position(|(index, machine)| {
            (machine.target, machine.doomed) == (None, None)
                && referee.has_forgotten(index, &Deed::LeaveBalancer)
                && message.contains(&format!("{} is not healthy in", machine.id))
        });
        forgotten.map(|machine| world.register(machine)).is_some()
    }

    /// Ends every fault. Even instances of a bad image join at last.
    pub fn heal(&self) {
        self.network.weather.replace_with(|weather| Weather { clock_skew: weather.clock_skew, ..Weather::default() });
        self.network.freezes.set(false);
        self.network.sharing.is_away.set(false);
        self.network.sharing.delay.set(0.0);
        let mut world = self.world();
        world.quota = None;
        for group in &mut world.groups {
            group.out_of_capacity = false;
            group.bad_versions.clear();
        }
        world.workloads.iter_mut().for_each(|workload| workload.defect = None);
        let failed: Vec<_> = world
            .pods
            .iter()
            .filter(|(_, pod)| pod.machine.is_some() && (pod.pod.is_down() || pod.pod.restarts > 0))
            .map(|(uid, _)| uid.clone())
            .collect();
        for uid in failed {
            world.change_pod(&uid, |pod| (pod.restarts, pod.fault) = (0, None));
            world.after(1.0, Timer::PodReady(uid));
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
                self.record(Event::Paused { by: "another machine".into(), reason: None });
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
            && self.owners_size(group).min(world.groups[group].desired.into()) > floor(&world, group).into();
        let removes = removable && unshielded && world.pods_on(machine).all(|pod| pod.workload.is_none());
        let weight = world.weight(machine).cast_signed();
        drop(world);
        removes && self.resize_after(group, -weight, |world| world.retire(machine))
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
