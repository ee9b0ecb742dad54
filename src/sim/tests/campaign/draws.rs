//! What every seed draws: a cluster, settings and a network. The order of the draws fixes what a seed means.

use fastrand::Rng;

use crate::roll::fleet::Role;
use crate::roll::hooks::{Hook, Script};
use crate::roll::strategy::{Amount, OnDrainTimeout, OnTargetChange, PauseAfter, Rules, Strategy, SurgeBy};
use crate::roll::time::Duration;
use crate::sim::blueprint::{Blueprint, GroupSpec, Workload};
use crate::sim::tests::network::Weather;
use crate::sim::tests::trial::Trial;

pub fn draw_cluster(seed: u64, rng: &mut Rng) -> Blueprint {
    let mut groups = Vec::new();
    if rng.u8(..3) > 0 {
        groups.extend((0..rng.u8(..3)).map(|nth| GroupSpec::new(&format!("bastions-{nth}"), Role::Bastion, 1)));
        let (count, size) = rng.choice([(1, 1), (3, 1), (3, 1), (1, 3)]).unwrap();
        groups.extend((0..count).map(|nth| GroupSpec::new(&format!("control-plane-{nth}"), Role::ControlPlane, size)));
        groups.extend((rng.u8(..6) == 0).then(|| GroupSpec::new("apiservers", Role::ApiServer, 2)));
    }
    for nth in 0..rng.u8(1..=3) {
        let size = rng.u32(if nth == 0 { 2..=5 } else { 0..=3 });
        groups.push(GroupSpec {
            leeway: rng.u32(..3),
            zones: rng.u32(1..=3),
            ..GroupSpec::new(&format!("nodes-{nth}"), Role::Node, size)
        });
    }
    for group in &mut groups {
        group.up_to_date = if rng.u8(..4) == 0 { rng.u32(..=group.size) } else { 0 };
        // A worker that is a load balancer's only target cannot surge.
        group.has_balancer = rng.u8(..3) == 0 && (group.role.is_serial() || group.size >= group.leeway + 2);
        group.has_controller = group.has_balancer && group.role == Role::Node && rng.u8(..3) == 0;
        group.obeys_balancer_health = group.has_balancer && !group.has_controller && rng.bool();
        group.timings.boot *= rng.choice([1.0, 1.0, 1.0, 8.0]).unwrap();
        group.timings.termination_hook = rng.choice([0.0, 0.0, 0.0, 20.0]).unwrap();
        group.has_kops_hook = group.timings.termination_hook > 0.0 && seed.is_multiple_of(2);
    }
    let workloads = vec![
        Workload { cluster_critical: true, ..Workload::new("dns", 2, Some(1)) },
        Workload {
            has_volume: rng.bool(),
            ..Workload::new("web", rng.u32(..6), rng.choice([None, Some(1), Some(2)]).unwrap())
        },
    ];
    Blueprint { seed, groups, workloads }
}

pub fn draw_settings(trial: &Trial, blueprint: &Blueprint, rng: &mut Rng) {
    use Amount::{Count, Percent};
    let budgets = [
        (Count(1), None),
        (Count(0), None),
        (Count(2), None),
        (Count(1), Some(Count(1))),
        (Count(0), Some(Percent(50))),
        (Percent(200), Some(Count(0))),
    ];
    let (max_surge, max_unavailable) = rng.choice(budgets).unwrap();
    *trial.strategy() = Strategy {
        rules: Rules {
            max_surge,
            max_unavailable,
            drain_timeout: Duration::from_mins(3),
            on_drain_timeout: rng
                .choice([OnDrainTimeout::Halt, OnDrainTimeout::Halt, OnDrainTimeout::Skip, OnDrainTimeout::Force])
                .unwrap(),
            surge_by: if rng.u8(..3) == 0 { SurgeBy::Grow } else { SurgeBy::Standby },
            hooks: [Hook::BeforeDrain, Hook::AfterDrain, Hook::AfterTerminate]
                .into_iter()
                .filter(|_| rng.u8(..8) == 0)
                .map(|hook| (hook, Script::new("true")))
                .collect(),
            ..Rules::default()
        },
        parallel_groups: rng.u32(1..=2),
        settle: Duration::from_secs(rng.choice([0, 3, 10]).unwrap()),
        validation_timeout: Duration::from_mins(3),
        on_target_change: if rng.bool() { OnTargetChange::Halt } else { OnTargetChange::Follow },
        pause_after: [PauseAfter::Canary, PauseAfter::Group, PauseAfter::Role]
            .into_iter()
            .filter(|_| rng.u8(..10) == 0)
            .collect(),
        cloud_only: rng.u8(..25) == 0,
        max_total_surge: (rng.u8(..8) == 0).then_some(1),
        validation_command: (rng.u8(..10) == 0).then(|| Script::new("true")),
        ..Strategy::default()
    };
    let mut selection = trial.selection.borrow_mut();
    selection.force = rng.u8(..12) == 0;
    if rng.u8(..5) == 0 {
        selection.instance_groups =
            blueprint.groups.iter().filter(|_| rng.bool()).map(|group| group.name.clone()).collect();
    }
    (0..blueprint.groups.len()).filter(|_| rng.u8(..6) == 0).for_each(|group| trial.suspend_rebalancing(group));
    let machines = trial.world().machines.len();
    (0..machines).filter(|_| rng.u8(..12) == 0).for_each(|machine| trial.shield(machine));

    let mut sometimes = |fault, most: f64| {
        let amount = if rng.u8(..3) == 0 { rng.f64() * most } else { 0.0 };
        if amount > 0.0 {
            trial.network.count(fault);
        }
        amount
    };
    trial.network.weather.replace(Weather {
        cloud_lag: sometimes("seeds whose AWS pages lag and go backwards", 9.0),
        watch_lag: sometimes("seeds whose watch cache lags", 8.0),
        repeats_entries: sometimes("seeds with repeated entries", 1.0) > 0.0,
        throttling: sometimes("seeds with throttling", 0.4),
        lost_replies: sometimes("seeds with lost replies", 0.8),
        lost_requests: sometimes("seeds with lost requests", 0.3),
        ..Weather::default()
    });
    trial
        .network
        .sharing
        .is_on
        .set(sometimes("seeds with a shared journal, where each crash also loses the disk", 1.0) > 0.0);
}
