//! The least time that a roll could have taken, and a roller with fixed sleeps to hold it against.

use super::super::trial::sleep;
use crate::roll::action::{CloudAction, Via};
use crate::roll::fleet::{Lifecycle, Role};
use crate::roll::marks::Mark;
use crate::roll::strategy::Strategy;
use crate::sim::ports::Sim;
use crate::sim::world::{Effect, World};

/// From the boots and drains as they fell out, with each begun the moment the budget has room.
/// It counts critical pods' start and `--settle`, and no latency, disruption budget or shutdown.
pub fn bound(world: &World, strategy: &Strategy) -> f64 {
    let of_group = |index: usize| {
        let (spec, members) = (&world.groups[index].spec, &world.groups[index].members);
        let (old, new) = members.split_at(spec.size as usize);
        let mut old: Vec<_> = old.iter().map(|machine| &world.machines[*machine]).collect();
        old.sort_by_key(|machine| machine.doomed);
        let mut slots = vec![0.0_f64; strategy.rules.budget(spec.role, spec.size).slots() as usize];
        let mut proven = None;
        for (old, new) in old.iter().zip(new) {
            let slot = slots.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
            let (boot, settle) = (world.machines[*new].boot.as_secs_f64(), strategy.settle.as_secs_f64());
            let first_boot = members[spec.size as usize..]
                .iter()
                .take(batch_size(strategy, spec))
                .map(|machine| world.machines[*machine].boot)
                .min();
            let proven = *proven.get_or_insert(first_boot.unwrap().as_secs_f64() + settle);
            *slot = if spec.role == Role::ControlPlane { *slot + boot + settle } else { (*slot + boot).max(proven) }
                + old.drain.as_secs_f64();
        }
        slots.into_iter().fold(0.0, f64::max)
    };
    let of_role = |role: Role| {
        let times: Vec<f64> =
            (0..world.groups.len()).filter(|group| world.groups[*group].spec.role == role).map(of_group).collect();
        let at_once = if role.is_serial() { 1 } else { strategy.parallel_groups };
        let by_slots = times.iter().copied().fold(times.iter().sum::<f64>() / f64::from(at_once), f64::max);
        let machines = || world.machines.iter().filter(|machine| world.groups[machine.group].spec.role == role);
        let first_boot = machines().filter(|it| it.doomed.is_none()).map(|it| it.boot).min().unwrap_or_default();
        let drains: f64 = machines().map(|machine| machine.drain.as_secs_f64()).sum();
        let by_turns = strategy.max_draining.map_or(0.0, |most| first_boot.as_secs_f64() + drains / f64::from(most));
        if role.is_serial() { by_slots } else { by_slots.max(by_turns) }
    };
    Role::ALL.into_iter().map(of_role).sum()
}

fn batch_size(strategy: &Strategy, spec: &crate::sim::blueprint::GroupSpec) -> usize {
    strategy.rules.budget(spec.role, spec.size).slots() as usize
}

/// Replaces a batch of instances at a time and waits for all of it. It polls every 30 s, retries
/// evictions every 5 s, and sleeps 5 s after a drain and 15 s after a termination.
pub async fn roll_in_batches(sim: &Sim, strategy: &Strategy) {
    for role in Role::ALL {
        let groups: Vec<usize> = sim
            .world()
            .groups
            .iter()
            .enumerate()
            .filter(|(_, group)| group.spec.role == role)
            .map(|(index, _)| index)
            .collect();
        for side_by_side in groups.chunks(if role.is_serial() { 1 } else { strategy.parallel_groups as usize }) {
            futures::future::join_all(side_by_side.iter().map(|group| roll_group(sim, *group, strategy))).await;
        }
    }
}

async fn roll_group(sim: &Sim, index: usize, strategy: &Strategy) {
    let (spec, old) = sim.world().groups.get(index).map(|group| (group.spec.clone(), group.members.clone())).unwrap();
    let (group, id) = (spec.name.as_str(), |machine: &usize| sim.world().machines[*machine].id.clone());
    let apply = |effect| sim.world().apply(&effect).unwrap();
    let mark = |machine: &usize, mark| {
        let node = sim.world().machines[*machine].node.as_ref().map(|node| node.reference());
        node.map(|node| apply(Effect::AddMarks(node, [mark].into())));
    };
    let is_whole = || {
        let world = sim.world();
        let serving = world.members(index).filter(|(index, machine)| {
            machine.lifecycle == Some(Lifecycle::InService) && super::super::referee::is_up(&world, *index)
        });
        serving.count() >= spec.size as usize
    };
    let validate = async || {
        while !is_whole() {
            sleep(30.0).await;
        }
    };
    old.iter().for_each(|machine| mark(machine, Mark::SoftTaint));
    for batch in old.chunks(batch_size(strategy, &spec)) {
        if !spec.role.is_serial() {
            batch.iter().for_each(|machine| {
                _ = apply(Effect::Cloud(CloudAction::EnterStandby { group: group.into(), instance: id(machine) }))
            });
            validate().await;
        }
        batch.iter().for_each(|machine| mark(machine, Mark::Cordon));
        loop {
            let pods: Vec<_> = batch
                .iter()
                .flat_map(|machine| {
                    sim.world()
                        .pods_on(*machine)
                        .filter(|pod| pod.workload.is_some())
                        .map(|pod| pod.pod.id.clone())
                        .collect::<Vec<_>>()
                })
                .collect();
            if pods.is_empty() {
                break;
            }
            pods.into_iter().for_each(|pod| _ = apply(Effect::Evict(pod)));
            sleep(5.0).await;
        }
        sleep(5.0).await;
        batch.iter().for_each(|machine| {
            _ = apply(Effect::Cloud(CloudAction::Terminate {
                group: group.into(),
                instance: id(machine),
                via: Via::Group,
            }))
        });
        sleep(15.0).await;
        validate().await;
    }
}
