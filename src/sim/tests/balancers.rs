//! Load balancers whose zones stand alone or are not served, a slow search for them, and what reading them costs.

use super::rolling::{completes_with, has_standby, is_draining, workers};
use super::trial::{End, on, sleep};
use crate::roll::action::{Action, CloudAction};
use crate::roll::balancing::TargetState;
use crate::roll::event::Event;
use crate::roll::halt::Cause;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, SurgeBy};
use crate::roll::time::{Duration, after};
use crate::sim::blueprint::{Blueprint, GroupSpec};
use crate::sim::world::World;

fn behind_a_balancer(size: u32, change: impl FnOnce(&mut GroupSpec)) -> Blueprint {
    let mut blueprint = workers(size);
    blueprint.groups[0].has_balancer = true;
    change(&mut blueprint.groups[0]);
    blueprint
}

#[test]
fn standby_does_not_take_the_last_target_of_a_zone() {
    on(&behind_a_balancer(2, |group| (group.zones, group.is_zonal) = (2, true)), async |trial| {
        assert!(trial.halts(Cause::LastTarget).await.message.contains("cross-zone balancing is off"));
        trial.strategy().rules.surge_by = SurgeBy::Grow;
        trial.completes().await;
    });
}

#[test]
fn with_two_targets_in_each_zone_one_always_serves() {
    on(&behind_a_balancer(4, |group| (group.zones, group.is_zonal) = (2, true)), async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(4);
        let watching = async {
            loop {
                let serves = |zone| {
                    trial.world().machines.iter().any(|it| it.zone == zone && it.target == Some(TargetState::Healthy))
                };
                assert!(serves(0) && serves(1));
                sleep(0.2).await;
            }
        };
        assert_eq!(trial.run_with(watching).await, End::Stopped(Status::Completed));
    });
}

#[test]
fn members_that_are_each_alone_in_a_zone_serve_until_they_are_terminated() {
    let mut blueprint = Blueprint::kops(2);
    blueprint.groups.drain(2..4);
    blueprint.groups[1] =
        GroupSpec { size: 3, zones: 3, has_balancer: true, is_zonal: true, ..blueprint.groups[1].clone() };
    on(&blueprint, async |trial| {
        trial.completes().await;
        let is_deregistration =
            |event: &Event| matches!(event, Event::Attempted { action: Action::Cloud(CloudAction::Deregister { .. }) });
        assert!(!trial.events().iter().any(is_deregistration));
    });
}

#[test]
fn a_replacement_that_can_never_serve_is_not_waited_for_until_it_would_be_the_last() {
    on(&behind_a_balancer(3, |_| {}), async |trial| {
        trial.strategy().rules.surge_by = SurgeBy::Grow;
        trial.world().groups[0].unserved_zones.insert(0);
        assert!(trial.halts(Cause::ReplacementTimeout).await.message.contains("its last healthy target"));
        assert_eq!(trial.lost_originals().len(), 2);
    });
}

#[test]
fn a_surge_begins_during_the_search_and_a_drain_only_after_it_with_the_new_target_healthy() {
    on(&behind_a_balancer(3, |group| group.has_controller = true), async |trial| {
        let end = after(trial.now(), Duration::from_mins(5));
        trial.world().search_ends = end;
        completes_with(trial, async {
            trial.until(has_standby).await;
            assert!(trial.now() < end);
            trial
                .until(|world| world.machines.get(3).is_some_and(|new| new.target == Some(TargetState::Healthy)))
                .await;
            trial.world().machine_mut(3).target = Some(TargetState::Unhealthy);
            sleep(400.0).await;
            assert!(trial.world().machines[..3].iter().all(|old| old.target == Some(TargetState::Healthy)));
            trial.world().machine_mut(3).target = Some(TargetState::Healthy);
            trial.until(is_draining).await;
        })
        .await;
    });
}

#[test]
fn a_load_balancer_is_not_read_while_a_replacement_boots_nor_ever_if_it_is_ignored() {
    let blueprint = behind_a_balancer(3, |group| (group.has_controller, group.timings.ready) = (true, 600.0));
    for is_ignored in [false, true] {
        on(&blueprint, async |trial| {
            trial.strategy().validation_timeout = Duration::from_mins(30);
            trial.strategy().ignored_balancers.extend(is_ignored.then(|| "nodes".to_owned()));
            completes_with(trial, async {
                trial.until(has_standby).await;
                sleep(10.0).await;
                let reads = trial.network.target_reads.get();
                sleep(400.0).await;
                assert_eq!(trial.network.target_reads.get(), reads);
            })
            .await;
            assert_eq!(trial.network.target_reads.get() == 0, is_ignored);
        });
    }
}

#[test]
fn a_replacement_that_fails_its_health_checks_later_stops_the_next_step() {
    let is_healthy = |world: &World| world.machines.get(3).is_some_and(|new| new.target == Some(TargetState::Healthy));
    for is_in_the_drain in [false, true] {
        on(&behind_a_balancer(3, |_| {}), async |trial| {
            trial.strategy().settle = Duration::from_secs(60);
            completes_with(trial, async {
                trial.until(|world| is_healthy(world) && (is_draining(world) || !is_in_the_drain)).await;
                sleep(if is_in_the_drain { 0.0 } else { 30.0 }).await;
                trial.world().machine_mut(3).target = Some(TargetState::Unhealthy);
                sleep(200.0).await;
                assert_eq!(
                    (trial.lost_originals().len(), trial.roll().is_proven(&"nodes".into())),
                    (0, is_in_the_drain)
                );
                trial.world().machine_mut(3).target = Some(TargetState::Healthy);
            })
            .await;
        });
    }
}
