//! What real fleets have: warm pools, weights, empty groups, zones, controllers' load balancers.

use std::cell::Cell;

use super::rolling::{completes_with, is_draining, workers};
use super::trial::{End, Trial, on, sleep};
use crate::roll::balancing::TargetState;
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::marks::Mark;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, OnTargetChange, SurgeBy};
use crate::roll::time::Duration;
use crate::sim::blueprint::{Blueprint, GroupSpec};

#[test]
fn stale_warm_instances_go_first_also_in_a_group_of_size_zero() {
    let mut blueprint = workers(2);
    blueprint.groups.push(GroupSpec::new("spare", Role::Node, 0));
    blueprint.groups.iter_mut().for_each(|group| group.warm = 2);
    on(&blueprint, async |trial| {
        trial.completes().await;
        let world = trial.world();
        assert!(world.groups.iter().flat_map(|group| &group.warm).all(|(_, version)| *version == 2));
        assert_eq!(world.machines.len(), 4);
    });
}

#[test]
fn the_warm_pool_of_a_finished_group_follows_its_target() {
    let mut blueprint = workers(2);
    blueprint.groups.push(GroupSpec { warm: 2, ..GroupSpec::new("spare", Role::Node, 0) });
    on(&blueprint, async |trial| {
        (trial.strategy().on_target_change, trial.strategy().parallel_groups) = (OnTargetChange::Follow, 2);
        let moving = async {
            trial.until(|_| trial.latest().is_some_and(|roll| roll.groups[&"spare".into()].finished)).await;
            trial.set_version(1, 3);
        };
        assert_eq!(trial.run_with(moving).await, End::Stopped(Status::Completed));
        assert!(trial.world().groups[1].warm.iter().all(|(_, version)| *version == 3));
    });
}

#[test]
fn a_warm_instance_that_enters_service_after_its_termination_was_lost_is_replaced() {
    let mut blueprint = workers(2);
    (blueprint.groups[0].warm, blueprint.groups[0].leeway) = (1, 1);
    on(&blueprint, async |trial| {
        trial.network.sharing.is_on.set(true);
        trial.network.freezes.set(true);
        assert!(trial.run_or_freeze().await.is_err(), "it is stopped before its first call, and never wakes");
        assert!(trial.resize(0, 1));
        sleep(120.0).await;
        assert_eq!(trial.world().machines[2].version, 1);
        trial.completes().await;
    });
}

#[test]
fn a_group_of_size_zero_needs_nothing() {
    let mut blueprint = workers(1);
    blueprint.groups.push(GroupSpec::new("spare", Role::Node, 0));
    on(&blueprint, async |trial| {
        trial.strategy().rules.max_surge = Amount::Percent(200);
        trial.completes().await;
        assert_eq!(trial.world().machines.len(), 2);
    });
}

#[test]
fn with_weights_a_replacement_is_not_one_for_one() {
    for surge_by in [SurgeBy::Standby, SurgeBy::Grow] {
        for (weights, launched) in [((1, 2), 2), ((2, 1), 8)] {
            let mut blueprint = workers(4);
            blueprint.groups[0].weights = weights;
            on(&blueprint, async |trial| {
                trial.strategy().rules.surge_by = surge_by;
                trial.completes().await;
                assert_eq!(trial.world().machines.len(), 4 + launched, "{surge_by:?}");
            });
        }
    }
}

#[test]
fn max_age_replaces_only_the_old() {
    let mut blueprint = workers(2);
    (blueprint.groups[0].up_to_date, blueprint.groups[0].leeway) = (2, 1);
    on(&blueprint, async |trial| {
        assert!(trial.resize(0, 1));
        sleep(3600.0).await;
        trial.selection.borrow_mut().max_age = Some(Duration::from_hours(26));
        assert_eq!(trial.run().await, End::NothingToDo);
        trial.selection.borrow_mut().max_age = Some(Duration::from_hours(2));
        let planned = trial.plan().await.unwrap().0.updates.into_iter().map(|update| update.instance);
        let mut planned: Vec<usize> = planned.map(|id| trial.world().find_machine(&id).unwrap()).collect();
        planned.sort_unstable();
        assert_eq!(planned, [0, 1]);
    });
}

fn zone_sizes(trial: &Trial) -> Vec<usize> {
    trial.world().zone_sizes(0).map(|(size, _)| size).collect()
}

#[test]
fn zones_end_even_so_that_rebalancing_has_nothing_to_terminate() {
    for (seed, surge_by) in (0..20).zip([SurgeBy::Standby, SurgeBy::Grow].repeat(10)) {
        let mut blueprint = Blueprint { seed, ..workers(6) };
        blueprint.groups[0].zones = 3;
        on(&blueprint, async |trial| {
            trial.strategy().rules.surge_by = surge_by;
            trial.strategy().rules.max_surge = Amount::Count(1 + seed as u32 % 3);
            trial.completes().await;
            assert_eq!(zone_sizes(trial), [2, 2, 2]);
        });
    }
}

#[test]
fn a_zone_that_stays_too_full_is_thinned_by_a_drain() {
    let mut blueprint = workers(4);
    (blueprint.groups[0].zones, blueprint.groups[0].up_to_date) = (2, 3);
    on(&blueprint, async |trial| {
        (0..4).for_each(|machine| trial.world().machine_mut(machine).zone = 0);
        trial.completes().await;
        assert_eq!((zone_sizes(trial), trial.lost_originals().len()), (vec![2, 2], 2));
    });
}

fn behind_a_controller(size: u32) -> Blueprint {
    let mut blueprint = workers(size);
    let group = &mut blueprint.groups[0];
    (group.has_balancer, group.has_controller, group.timings.deregistration) = (true, true, 60.0);
    blueprint
}

#[test]
fn with_a_controllers_load_balancer_the_new_target_is_healthy_and_the_old_one_out_before_an_eviction() {
    on(&behind_a_controller(1), async |trial| {
        let checked = Cell::new(false);
        completes_with(trial, async {
            trial.until(is_draining).await;
            let targets: Vec<_> = trial.world().machines.iter().map(|machine| machine.target).collect();
            assert_eq!(targets, [None, Some(TargetState::Healthy)]);
            checked.set(true);
        })
        .await;
        assert!(checked.get());
    });
}

#[test]
fn a_controllers_only_healthy_target_serves_until_its_pods_have_moved() {
    let mut blueprint = behind_a_controller(2);
    (blueprint.groups[0].up_to_date, blueprint.groups[0].timings.pod_stop) = (1, 30.0);
    on(&blueprint, async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(0);
        trial.world().machine_mut(0).target = Some(TargetState::Unhealthy);
        completes_with(trial, async {
            trial.until(is_draining).await;
            let marks = trial.world().machines[1].node.as_ref().unwrap().marks.present.clone();
            assert!(!marks.contains(&Mark::BalancerExclusion));
            trial.until(|world| world.machines[1].target.is_none()).await;
            assert_eq!(trial.lost_originals(), [0; 0], "terminated while still a target");
            trial.world().machine_mut(0).target = Some(TargetState::Healthy);
        })
        .await;
    });
}

#[test]
fn a_load_balancer_that_never_lets_go_halts_the_roll_until_it_is_ignored() {
    on(&behind_a_controller(2), async |trial| {
        let stubborn = async {
            loop {
                (0..2).for_each(|machine| trial.world().machine_mut(machine).target = Some(TargetState::Healthy));
                sleep(5.0).await;
            }
        };
        assert_eq!(trial.run_with(stubborn).await, End::Stopped(Status::Halted));
        assert_eq!(
            (trial.roll().halt().cloned().unwrap().cause, trial.lost_originals().len()),
            (Cause::BalancerTimeout, 0)
        );
        trial.strategy().ignored_balancers = ["nodes".into()].into();
        assert_eq!(trial.run().await, End::Stopped(Status::Completed));
    });
}

#[test]
fn api_servers_go_between_the_control_plane_and_the_workers() {
    let mut blueprint = Blueprint::kops(1);
    blueprint.groups.push(GroupSpec::new("apiservers", Role::ApiServer, 2));
    on(&blueprint, async |trial| {
        trial.completes().await;
        let world = trial.world();
        let mut order: Vec<usize> = (0..8).collect();
        order.sort_by_key(|machine| world.machines[*machine].doomed);
        assert!(order.is_sorted_by_key(|machine| world.role(*machine)));
    });
}
