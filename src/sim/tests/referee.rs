//! Holds every effect against the safety rules. It sees the truth, and shares no code with the decider.

use std::collections::{BTreeMap, BTreeSet};

use crate::ports::EffectError;
use crate::roll::action::{Action, Call, CloudAction, ClusterAction, Eviction, Outcome, Via};
use crate::roll::cluster::Owner;
use crate::roll::event::{Entry, Event};
use crate::roll::fleet::{Lifecycle, Process};
use crate::roll::ids::GroupName;
use crate::roll::marks::Mark;
use crate::roll::strategy::{Budget, OnDrainTimeout, Strategy};
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::world::{Machine as Power, TargetState};
use crate::sim::kube::GRACE;
use crate::sim::world::{Effect, SimGroup, World};

/// What others do is not held against the roller until any read is sure to show it.
const UNSEEN: Duration = Duration::from_secs(25);

#[derive(Default)]
pub struct Referee {
    pub strategy: Strategy,
    /// With the number of instances that each had when the roll was planned.
    pub selected: BTreeMap<GroupName, u32>,
    /// `--force` covers the machines below this index.
    pub forced: usize,
    pub paused: bool,
    /// The machines below this index were there at the start.
    pub originals: usize,
    /// Each group's desired capacity, as everyone but the roller has left it.
    pub sizes: Vec<u32>,
    /// When others changed a group, with its size and version before.
    pub changes: Vec<(Timestamp, usize, u32, i64)>,
    /// When others made a machine unhealthy.
    pub harm: BTreeMap<usize, Timestamp>,
    /// The roller lost events, and with them what it had done.
    pub amnesia: bool,
    pub resized: BTreeSet<usize>,
    /// Groups with AZRebalance suspended, and machines shielded from scale-down, before the roll.
    pub suspended_before: BTreeSet<usize>,
    pub shielded_before: BTreeSet<usize>,
    /// Groups whose zones were uneven enough for AZRebalance to act.
    uneven: BTreeSet<usize>,
    terminated: BTreeSet<usize>,
    taken_out: BTreeSet<usize>,
    evicted_at: BTreeMap<usize, Timestamp>,
    rolled_once: BTreeSet<usize>,
}

/// Healthy, as far as its own machine goes.
pub fn is_up(world: &World, index: usize) -> bool {
    let machine = &world.machines[index];
    let system_pods = || world.pods_on(index).filter(|pod| pod.pod.owner != Owner::Workload);
    let serves = !world.role(index).has_nodes()
        || (world.is_working(index) && system_pods().count() > 0 && system_pods().all(|pod| pod.pod.ready));
    // An instance back from Standby is Pending for a moment, and never stopped working.
    machine.doomed.is_none()
        && serves
        && (world.role(index).has_nodes() || machine.lifecycle != Some(Lifecycle::Pending))
}

fn is_available(world: &World, index: usize) -> bool {
    is_up(world, index) && !world.machines[index].node.as_ref().is_some_and(|node| node.is_cordoned())
}

impl Referee {
    pub fn new(world: &World) -> Self {
        Self {
            originals: world.machines.len(),
            sizes: world.groups.iter().map(|group| group.desired).collect(),
            ..Self::default()
        }
    }

    pub fn judge(&mut self, world: &mut World, effect: &Effect, journal: &[Entry]) -> Result<Eviction, EffectError> {
        assert!(is_journaled(effect, journal), "rule 5: {effect:?} is not in the journal");
        self.note_finished_groups(world);
        match effect {
            Effect::Cloud(action) => self.judge_cloud(world, action, journal),
            Effect::AddMarks(node, marks) => {
                if let Some(machine) = world.machine_of(node) {
                    self.in_selection(world, world.machines[machine].group);
                    if marks.contains(&Mark::BalancerExclusion)
                        && world.has_controller(machine)
                        && !self.amnesia
                        && world.pods_on(machine).any(|pod| pod.workload.is_some())
                    {
                        self.keeps_a_target(world, machine);
                    }
                    if marks.contains(&Mark::Cordon) {
                        self.disrupts(world, machine, "cordoned", is_surplus(world, machine, journal));
                    }
                }
            }
            Effect::RemoveMarks(..) => {}
            Effect::Evict(pod) if world.pods.get(&pod.uid).is_some_and(|pod| pod.pod.do_not_disrupt) => {
                panic!("rule 8: evicted {pod}")
            }
            Effect::Evict(pod) => world
                .pods
                .get(&pod.uid)
                .and_then(|pod| pod.machine)
                .into_iter()
                .for_each(|machine| self.evicts(world, machine)),
        }
        let alive = |world: &World| world.machines.iter().filter(|machine| machine.doomed.is_none()).count();
        let before = alive(world);
        let reply = world.apply(effect);
        match effect {
            Effect::Cloud(CloudAction::Terminate { instance, .. }) if reply.is_ok() => {
                self.terminated.extend(world.find_machine(instance))
            }
            _ if self.changes.iter().any(|change| self.is_unseen(world, change.0)) => {}
            _ => assert_eq!(alive(world), before, "rule 9: {effect:?} made a group pick a victim"),
        }
        reply
    }

    fn judge_cloud(&mut self, world: &World, action: &CloudAction, journal: &[Entry]) {
        let find = |id| world.find_machine(id).unwrap();
        if let CloudAction::LowerDesired { group, .. } = action {
            let may_launch = !world.groups[world.find_group(group).unwrap()].suspended.contains(&Process::Launch);
            assert!(!may_launch || self.amnesia, "rule 9: lowered the desired capacity of {group} while it may launch");
        }
        match action {
            CloudAction::EnterStandby { instance, .. } => self.surges(world, find(instance)),
            CloudAction::Deregister { instance, .. } => {
                let (machine, group) = (find(instance), &world.groups[world.machines[find(instance)].group]);
                self.keeps_a_target(world, machine);
                self.disrupts(world, machine, "deregistered", is_surplus(world, machine, journal));
                let protected = !group.spec.obeys_balancer_health || group.suspended.contains(&Process::HealthCheck);
                assert!(
                    protected || !world.machines[machine].fills_desired() || self.amnesia,
                    "deregistered {instance} where that gets it terminated undrained"
                );
            }
            CloudAction::Terminate { group, instance, .. } if world.find_machine(instance).is_err() => {
                let group = &world.groups[world.find_group(group).unwrap()];
                let is_current = group.warm.contains(&(instance.clone(), group.version));
                assert!(!is_current || self.forced > 0, "terminated the warm {instance}, which is up to date");
            }
            CloudAction::RaiseDesired { instance, to, .. } => self.grows(world, find(instance), *to),
            CloudAction::Terminate { instance, via, .. } => {
                let acknowledged = Event::Settled {
                    call: Call::Terminate(instance.clone()),
                    outcome: Outcome::Acknowledged,
                    evictions: BTreeMap::new(),
                };
                assert!(journal.iter().all(|entry| entry.event != acknowledged), "rule 5: terminated {instance} again");
                assert!(
                    self.amnesia || !self.terminated.contains(&find(instance)),
                    "rule 5: terminated {instance} again without looking"
                );
                self.terminates(world, find(instance), *via, is_surplus(world, find(instance), journal));
            }
            CloudAction::LowerDesired { group, .. } | CloudAction::RestoreMax { group, .. } => {
                _ = self.resized.insert(world.find_group(group).unwrap())
            }
            CloudAction::Suspend { group, .. } | CloudAction::RaiseMax { group, .. } => {
                self.in_selection(world, world.find_group(group).unwrap())
            }
            CloudAction::ExitStandby { .. }
            | CloudAction::Register { .. }
            | CloudAction::Resume { .. }
            | CloudAction::ForgetGrowth { .. } => {}
        }
    }

    fn is_unseen(&self, world: &World, since: Timestamp) -> bool {
        world.now < after(since, UNSEEN)
    }

    fn is_excused(&self, world: &World, machine: usize) -> bool {
        let by_others = world.machines[machine].doomed.filter(|_| !self.terminated.contains(&machine));
        by_others.into_iter().chain(self.harm.get(&machine).copied()).any(|since| self.is_unseen(world, since))
    }

    fn unseen_changes(&self, world: &World, group: usize) -> impl Iterator<Item = &(Timestamp, usize, u32, i64)> {
        self.changes.iter().filter(move |change| change.1 == group && self.is_unseen(world, change.0))
    }

    fn was_ever_changed(&self, group: usize) -> bool {
        self.amnesia || self.changes.iter().any(|change| change.1 == group)
    }

    /// How far the group is below its size without `machine`.
    fn missing(&self, world: &World, group: usize, without: Option<usize>) -> u32 {
        let size = self
            .unseen_changes(world, group)
            .map(|change| change.2)
            .fold(self.sizes[group].min(world.groups[group].desired), u32::min);
        let counts = |index: usize| {
            if self.strategy.cloud_only { world.machines[index].doomed.is_none() } else { is_available(world, index) }
        };
        let present = world
            .members(group)
            .filter(|(index, _)| Some(*index) != without && (counts(*index) || self.is_excused(world, *index)));
        size.saturating_sub(present.map(|(index, _)| world.weight(index)).sum())
    }

    fn budget(&self, group: &SimGroup) -> Budget {
        self.strategy
            .rules_of(&group.spec.name, "")
            .budget(group.spec.role, self.selected[&group.spec.name.as_str().into()])
    }

    fn in_selection(&self, world: &World, group: usize) {
        let name = &world.groups[group].spec.name;
        assert!(self.selected.contains_key(&name.as_str().into()), "rule 3: touched {name}, which is not selected");
    }

    /// A group whose target moves later does not count as unrolled.
    fn note_finished_groups(&mut self, world: &World) {
        for (index, group) in world.groups.iter().enumerate() {
            let sizes = || world.zone_sizes(index).map(|(size, _)| size);
            self.uneven.extend((sizes().max() > sizes().min().map(|fewest| fewest + 1)).then_some(index));
            let is_stale = |machine: usize| machine < self.forced || world.machines[machine].version != 2;
            let stale_left = world
                .members(index)
                .any(|(machine, truth)| machine < self.originals && truth.doomed.is_none() && is_stale(machine));
            if !stale_left
                || self.was_ever_changed(index)
                || !self.selected.contains_key(&group.spec.name.as_str().into())
            {
                self.rolled_once.insert(index);
            }
        }
    }

    fn in_order(&self, world: &World, machine: usize, verb: &str) {
        let (id, role) = (&world.machines[machine].id, world.role(machine));
        self.in_selection(world, world.machines[machine].group);
        for (index, group) in world.groups.iter().enumerate().filter(|(_, group)| group.spec.role < role) {
            assert!(self.rolled_once.contains(&index), "rule 1: {verb} {id} before {} was rolled", group.spec.name);
        }
    }

    fn disrupts(&mut self, world: &World, machine: usize, verb: &str, surplus: bool) {
        let (truth, role) = (&world.machines[machine], world.role(machine));
        let (id, group) = (&truth.id, truth.group);
        assert!(!self.paused, "{verb} {id} after `pause` had returned");
        // One that its launch hook still holds was never capacity, and even a live read is a moment old.
        let has_just_booted = (machine >= self.originals && truth.lifecycle == Some(Lifecycle::Pending))
            || world.now < after(truth.wanted_at, truth.boot + Duration::from_secs(2));
        let first = !self.taken_out.contains(&machine);
        if !surplus {
            self.in_order(world, machine, verb);
        }
        if first && is_available(world, machine) && !surplus && !self.amnesia {
            // The cluster validated: everything that goes one at a time is whole.
            for (index, earlier) in world
                .groups
                .iter()
                .enumerate()
                .filter(|(_, earlier)| earlier.spec.role.is_serial() && earlier.spec.role < role)
            {
                assert_eq!(
                    self.missing(world, index, None),
                    0,
                    "rule 1: {verb} {id} while {} is short",
                    earlier.spec.name
                );
            }
            self.after_the_canary(world, machine, verb);
        }
        if role.is_serial() && truth.doomed.is_none() {
            let peers = || (0..world.groups.len()).filter(|peer| world.groups[*peer].spec.role == role);
            let down: u32 = peers().map(|peer| self.missing(world, peer, Some(machine))).sum();
            assert!(down <= 1, "rule 2: {verb} {id}, leaving {down} members down");
            self.after_settling(world, machine, peers());
        } else if is_available(world, machine) && !self.is_excused(world, machine) && !surplus && !has_just_booted {
            let (short, budget) = (self.missing(world, group, Some(machine)), self.budget(&world.groups[group]));
            assert!(
                short <= budget.unavailable * world.weight(machine) || self.amnesia,
                "rule 6: {verb} {id}, leaving {short} unavailable of {}",
                budget.unavailable
            );
        }
        self.taken_out.insert(machine);
    }

    fn after_settling(&self, world: &World, machine: usize, peers: impl Iterator<Item = usize>) {
        let by_others = |index: usize| world.machines[index].doomed.is_some() && !self.terminated.contains(&index);
        if self.amnesia
            || self.strategy.cloud_only
            || !self.changes.is_empty()
            || !self.harm.is_empty()
            || (0..world.machines.len()).any(by_others)
        {
            return;
        }
        for (_, peer) in peers.flat_map(|group| world.members(group)).filter(|(index, _)| *index != machine) {
            let settled = peer
                .node
                .as_ref()
                .and_then(|node| node.ready_changed)
                .is_none_or(|since| after(since, self.strategy.settle) <= world.now);
            let at_rest = if peer.doomed.is_some() { peer.power == Power::Terminated } else { settled };
            assert!(at_rest, "rule 2: went on before {} was gone or had settled", peer.id);
        }
    }

    fn after_the_canary(&self, world: &World, machine: usize, verb: &str) {
        let group = world.machines[machine].group;
        let has_joined = |index: usize| {
            world.machines[index].version != 1
                && (world.machines[index].node.is_some() || world.machines[index].doomed.is_some())
        };
        if self.strategy.cloud_only
            || !world.role(machine).has_nodes()
            || self.was_ever_changed(group)
            || world.members(group).any(|(index, _)| has_joined(index))
        {
            return;
        }
        let is_out =
            |index: usize| !is_available(world, index) || world.machines[index].lifecycle != Some(Lifecycle::InService);
        let earlier = world.members(group).find(|(index, _)| {
            *index != machine
                && self.taken_out.contains(index)
                && is_out(*index)
                && !self.harm.contains_key(index)
                && (world.machines[*index].doomed.is_none() || self.terminated.contains(index))
        });
        assert!(
            earlier.is_none(),
            "rule 7: {verb} a second instance, {}, before any replacement had joined",
            world.machines[machine].id
        );
    }

    fn surges(&mut self, world: &World, machine: usize) {
        let (truth, role) = (&world.machines[machine], world.role(machine));
        let group = &world.groups[truth.group];
        assert!(!role.is_serial(), "rule 2: surged {}", group.spec.name);
        self.in_order(world, machine, "surged");
        let aside = world.members(truth.group).filter(|(index, other)| {
            *index != machine && other.doomed.is_none() && other.lifecycle.as_ref().is_some_and(Lifecycle::is_set_aside)
        });
        assert!(
            self.amnesia || (aside.count() as u32) < self.budget(group).surge,
            "rule 6: {} is over its surge",
            group.spec.name
        );
        assert!(
            group.spec.zones == 1 || self.amnesia || group.suspended.contains(&Process::AZRebalance),
            "surged {} with AZRebalance on",
            group.spec.name
        );
        if group.spec.has_balancer && !group.spec.has_controller && truth.target == Some(TargetState::Healthy) {
            self.keeps_a_target(world, machine);
            self.after_the_canary(world, machine, "surged");
            self.taken_out.insert(machine);
        }
    }

    fn grows(&mut self, world: &World, machine: usize, to: u32) {
        let (index, group) = (world.machines[machine].group, &world.groups[world.machines[machine].group]);
        assert!(!group.spec.role.is_serial(), "rule 2: grew {}", group.spec.name);
        self.in_order(world, machine, "grew for");
        self.resized.insert(index);
        // AWS cannot compare and swap, so a change that no read shows yet is overwritten.
        if self.unseen_changes(world, index).next().is_some() {
            self.sizes[index] = (self.sizes[index] + to).saturating_sub(group.desired + world.weight(machine));
        }
        if !self.was_ever_changed(index) {
            let most = self.sizes[index] + self.budget(group).surge * world.weight(machine);
            assert_eq!(to, group.desired + world.weight(machine), "rule 9: more than a step in {}", group.spec.name);
            assert!(to <= most || self.was_harmed(world, index), "rule 6: {} is over its surge", group.spec.name);
        }
    }

    fn is_last_target(&self, world: &World, machine: usize) -> bool {
        let mut others = world.members(world.machines[machine].group).filter(|(index, _)| *index != machine);
        world.machines[machine].target == Some(TargetState::Healthy)
            && !others.any(|(index, other)| other.target == Some(TargetState::Healthy) || self.is_excused(world, index))
    }

    fn keeps_a_target(&self, world: &World, machine: usize) {
        assert!(
            !self.is_last_target(world, machine),
            "rule 9: took {}, the last healthy target",
            world.machines[machine].id
        );
    }

    fn evicts(&mut self, world: &World, machine: usize) {
        let truth = &world.machines[machine];
        assert!(!self.paused, "evicted from {} after `pause` had returned", truth.id);
        assert!(
            truth.node.as_ref().is_some_and(|node| node.is_cordoned()),
            "evicted from {}, which is not cordoned",
            truth.id
        );
        self.evicted_at.entry(machine).or_insert(world.now);
        if !self.strategy.ignored_balancers.is_empty() {
            return;
        }
        assert!(
            truth.target != Some(TargetState::Draining) || truth.doomed.is_some(),
            "evicted from {} while its load balancer drains",
            truth.id
        );
        assert!(
            truth.target != Some(TargetState::Healthy)
                || world.groups[truth.group].desired <= 2
                || self.was_harmed(world, truth.group),
            "evicted from {} while it is a target",
            truth.id
        );
    }

    fn was_harmed(&self, world: &World, group: usize) -> bool {
        self.was_ever_changed(group)
            || world.members(group).any(|(index, machine)| {
                self.harm.contains_key(&index) || (machine.doomed.is_some() && !self.terminated.contains(&index))
            })
    }

    fn terminates(&mut self, world: &World, machine: usize, via: Via, surplus: bool) {
        let truth = &world.machines[machine];
        if truth.doomed.is_some() {
            return;
        }
        let versions =
            self.unseen_changes(world, truth.group).map(|change| change.3).chain([world.groups[truth.group].version]);
        let stale = versions.into_iter().any(|version| version != truth.version) || machine < self.forced;
        assert!(
            stale
                || surplus
                || self.uneven.contains(&truth.group)
                || self.amnesia
                || truth.lifecycle == Some(Lifecycle::Detached),
            "terminated {}, which is up to date",
            truth.id
        );
        assert!(
            !surplus || machine >= self.originals || self.amnesia,
            "rule 9: removed the original {} as surplus",
            truth.id
        );
        assert!(via != Via::Ec2 || truth.target.is_none(), "terminated {} through EC2 while it is a target", truth.id);

        let user_said_so = self.strategy.cloud_only || self.strategy.rules.on_drain_timeout == OnDrainTimeout::Force;
        let past_grace = self.harm.contains_key(&machine)
            && self.evicted_at.get(&machine).is_some_and(|at| after(*at, GRACE) <= world.now);
        let running =
            world.pods_on(machine).find(|pod| pod.workload.is_some() && !(past_grace && pod.pod.stopping.is_some()));
        assert!(user_said_so || running.is_none(), "rule 8: terminated {} under {}", truth.id, running.unwrap().pod.id);
        let mounted =
            world.attachments.values().any(|(holder, since)| *holder == machine && !self.is_unseen(world, *since))
                && !self.harm.contains_key(&machine);
        assert!(user_said_so || !mounted, "rule 8: terminated {} with a volume attached", truth.id);
        self.disrupts(world, machine, "terminated", surplus);
    }
}

/// An attempt at this effect is durable, and not yet settled.
fn is_journaled(effect: &Effect, journal: &[Entry]) -> bool {
    let covers = |action: &Action| match (action, effect) {
        (Action::Cloud(attempted), Effect::Cloud(sent)) => attempted == sent,
        (Action::Cluster(ClusterAction::Mark { node, marks, .. }), Effect::AddMarks(sent, added)) => {
            (node, marks) == (sent, added)
        }
        (Action::Cluster(ClusterAction::Unmark { node, marks, .. }), Effect::RemoveMarks(sent, removed)) => {
            (node, marks) == (sent, removed)
        }
        (Action::Cluster(ClusterAction::Evict { pods, .. }), Effect::Evict(pod)) => pods.contains(pod),
        _ => false,
    };
    let mut settled = BTreeSet::new();
    journal.iter().rev().find_map(|entry| match &entry.event {
        Event::Attempted { action } if covers(action) => Some(!settled.contains(&action.call())),
        Event::Settled { call, .. } => {
            settled.insert(call.clone());
            None
        }
        _ => None,
    }) == Some(true)
}

/// The roller says that it is removing this instance to undo a surge. `terminates` checks that.
fn is_surplus(world: &World, machine: usize, journal: &[Entry]) -> bool {
    let id = &world.machines[machine].id;
    let owner = journal.iter().rev().find_map(|entry| match &entry.event {
        Event::ReplacementClaimed { instance, replacement } if replacement == id => Some(instance),
        _ => None,
    });
    let undoing = journal.iter().rev().find_map(|entry| match &entry.event {
        Event::Withdrawn { instance, .. } if Some(instance) == owner => Some(true),
        Event::Restored { instance } if Some(instance) == owner => Some(false),
        _ => None,
    });
    undoing == Some(true)
}
