//! Rolls that complete, and the order and the budgets that they keep.

use std::cell::Cell;

use super::trial::{End, Trial, on, sleep};
use crate::roll::action::{Action, CloudAction, Eviction};
use crate::roll::event::Event;
use crate::roll::fleet::{Lifecycle, Role};
use crate::roll::read::ReadError;
use crate::roll::state::Status;
use crate::roll::strategy::Amount;
use crate::roll::time::{Duration, Timestamp};
use crate::sim::blueprint::{Blueprint, GroupSpec, Workload};
use crate::sim::world::World;

/// One group of workers under a managed control plane.
pub fn workers(size: u32) -> Blueprint {
    Blueprint {
        seed: 1,
        groups: vec![GroupSpec::new("nodes", Role::Node, size)],
        workloads: vec![Workload::new("web", 2 * size, Some(2))],
    }
}

pub fn is_draining(world: &World) -> bool {
    world.pods.values().any(|pod| pod.pod.stopping.is_some())
}

pub fn has_standby(world: &World) -> bool {
    world.machines.iter().any(|machine| machine.lifecycle == Some(Lifecycle::Standby))
}

/// The machines that the roll terminated, in order.
fn terminations(trial: &Trial) -> Vec<usize> {
    let terminated = trial.events().into_iter().filter_map(|event| match event {
        Event::Attempted { action: Action::Cloud(CloudAction::Terminate { instance, .. }) } => Some(instance),
        _ => None,
    });
    terminated.map(|id| trial.world().find_machine(&id).unwrap()).collect()
}

/// `watch` may be cut off by the roll's end.
pub async fn completes_watched(trial: &Trial, watch: impl Future<Output = ()>) {
    assert_eq!(trial.run_with(watch).await, End::Stopped(Status::Completed));
    trial.assert_rolled().await;
}

/// `script` must end before the roll does, or its assertions would go unchecked.
pub async fn completes_with(trial: &Trial, script: impl Future<Output = ()>) {
    let mut finished = false;
    completes_watched(trial, async {
        script.await;
        finished = true;
    })
    .await;
    assert!(finished, "the roll ended before the test had played its part");
}

#[test]
fn a_surge_window_is_filled_and_slides_past_a_slow_node() {
    on(&workers(6), async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(2);
        completes_with(trial, async {
            trial.until(|world| world.machines.len() == 8 && world.machines[7].node.is_some()).await;
            while trial.lost_originals().len() < 5 {
                trial.set_ready(7, false);
                sleep(0.05).await;
            }
            trial.set_ready(7, true);
        })
        .await;
        assert_eq!(trial.world().machines.len(), 12);
    });
}

#[test]
fn each_pod_moves_once() {
    on(&workers(4), async |trial| {
        trial.completes().await;
        let answers = trial
            .events()
            .into_iter()
            .filter_map(|event| if let Event::CallEnded { evictions, .. } = event { Some(evictions) } else { None });
        assert_eq!(answers.flatten().filter(|(_, answer)| *answer == Eviction::Accepted).count(), 8);
    });
}

#[test]
fn no_pod_is_evicted_before_the_replacement_has_its_network_pod() {
    let mut blueprint = workers(2);
    (blueprint.groups[0].timings.pod_start, blueprint.groups[0].up_to_date) = (30.0, 1);
    on(&blueprint, async |trial| {
        completes_with(trial, async {
            trial.until(is_draining).await;
            assert!(trial.world().pods_on(2).any(|pod| pod.workload.is_none() && pod.pod.ready));
        })
        .await;
    });
}

#[test]
fn a_canary_that_flaps_starts_settling_again() {
    on(&workers(2), async |trial| {
        trial.strategy().settle = Duration::from_secs(30);
        completes_with(trial, async {
            trial.until(|world| world.machines.len() == 3 && world.is_working(2)).await;
            for ready in [false, true].repeat(4) {
                sleep(if ready { 0.5 } else { 20.0 }).await;
                trial.set_ready(2, ready);
            }
            sleep(29.0).await;
            assert_eq!((trial.lost_originals().len(), is_draining(&trial.world())), (0, false));
        })
        .await;
    });
}

#[test]
fn an_unready_stale_worker_goes_first_and_without_a_surge() {
    on(&workers(3), async |trial| {
        trial.set_ready(1, false);
        trial.completes().await;
        assert_eq!(terminations(trial)[0], 1);
        let surges = trial.events().into_iter().filter(|event| {
            matches!(event, Event::Attempted { action: Action::Cloud(CloudAction::EnterStandby { .. }) })
        });
        assert_eq!(surges.count(), 2);
    });
}

#[test]
fn the_only_broken_control_plane_member_goes_first_even_after_a_bastion() {
    on(&Blueprint::kops(2), async |trial| {
        trial.set_ready(3, false);
        trial.completes().await;
        assert_eq!(terminations(trial)[..4], [0, 3, 1, 2]);
    });
}

#[test]
fn a_single_control_plane_member_stays_in_its_load_balancer_and_is_ridden_out() {
    let mut blueprint = Blueprint::kops(2);
    blueprint.groups.drain(2..4);
    (blueprint.groups[1].has_balancer, blueprint.groups[1].timings.join) = (true, 240.0);
    on(&blueprint, async |trial| {
        assert!(trial.plan().await.unwrap().0.warnings.iter().any(|warning| warning.message.contains("downtime")));
        trial.completes().await;
        assert!(
            trial.events().iter().all(|event| !matches!(
                event,
                Event::Attempted { action: Action::Cloud(CloudAction::Deregister { .. }) }
            ))
        );
    });
}

#[test]
fn the_first_bastion_goes_with_the_api_out_of_reach() {
    on(&Blueprint::kops(2), async |trial| {
        trial.network.weather.borrow_mut().cluster_error = Some(ReadError::Unavailable("no route".into()));
        completes_with(trial, async {
            sleep(300.0).await;
            assert_eq!(trial.lost_originals(), [0]);
            trial.heal();
        })
        .await;
    });
}

#[test]
fn cloudonly_keeps_the_order_without_kubernetes() {
    on(&Blueprint::kops(2), async |trial| {
        trial.strategy().cloud_only = true;
        trial.network.weather.borrow_mut().cluster_error = Some(ReadError::Unavailable("gone".into()));
        trial.completes().await;
        assert_eq!(terminations(trial)[..4], [0, 1, 2, 3]);
        assert!(trial.events().iter().all(|event| !matches!(event, Event::Attempted { action: Action::Cluster(_) })));
    });
}

#[test]
fn the_node_we_run_on_goes_last_in_its_role() {
    for own in [1, 4, 5] {
        on(&Blueprint::kops(2), async |trial| {
            trial.own_host.borrow_mut().node = trial.world().machines[own].node.as_ref().map(|node| node.name.clone());
            trial.completes().await;
            assert_eq!(terminations(trial)[if own == 1 { 3 } else { 7 }], own);
        });
    }
}

#[test]
fn worker_groups_overlap_only_as_far_as_parallel_groups_allows() {
    for allowed in [1, 2] {
        let mut blueprint = workers(2);
        blueprint.groups.extend(["b", "c"].map(|name| GroupSpec::new(name, Role::Node, 2)));
        on(&blueprint, async |trial| {
            trial.strategy().parallel_groups = allowed;
            let peak = Cell::new(0);
            let watch = trial.until(|world| {
                peak.set(peak.get().max(
                    world.machines.iter().filter(|machine| machine.lifecycle == Some(Lifecycle::Standby)).count(),
                ));
                false
            });
            completes_watched(trial, watch).await;
            assert_eq!(peak.get(), allowed as usize);
        });
    }
}

#[test]
fn hooks_and_deregistration_longer_than_the_timeout_get_deadlines_that_fit() {
    let mut blueprint = workers(2);
    let group = &mut blueprint.groups[0];
    (group.has_balancer, group.timings.deregistration, group.timings.termination_hook) = (true, 600.0, 600.0);
    on(&blueprint, async |trial| {
        trial.strategy().validation_timeout = Duration::from_mins(1);
        trial.completes().await;
    });
}

#[test]
fn a_ready_node_whose_system_pod_restarts_keeps_its_surge() {
    on(&workers(1), async |trial| {
        let daemon = trial.world().pods_on(0).find(|pod| pod.workload.is_none()).unwrap().pod.id.uid.clone();
        trial.world().change_pod(&daemon, |pod| pod.ready = false);
        completes_with(trial, async {
            trial.until(is_draining).await;
            assert!(trial.world().machines.len() == 2 && trial.world().is_working(1));
        })
        .await;
    });
}

#[test]
fn two_bastions_go_one_after_the_other() {
    let mut blueprint = Blueprint::kops(1);
    blueprint.groups[0].size = 2;
    on(&blueprint, async |trial| trial.completes().await);
}

#[test]
fn when_many_workers_are_down_they_still_go_a_window_at_a_time() {
    let mut blueprint = Blueprint { workloads: Vec::new(), ..workers(5) };
    blueprint.groups[0].up_to_date = 1;
    on(&blueprint, async |trial| {
        (1..5).for_each(|machine| trial.set_ready(machine, false));
        completes_with(trial, async {
            trial.until(|world| world.machines.len() > 5 && world.is_working(5)).await;
            assert_eq!(trial.lost_originals().len(), 1);
        })
        .await;
    });
}

#[test]
fn a_pod_that_must_not_be_disrupted_is_waited_for() {
    on(&workers(1), async |trial| {
        let job = trial.world().pods.values().find(|pod| pod.workload.is_some()).unwrap().pod.id.uid.clone();
        trial.world().change_pod(&job, |pod| pod.protected_until = Some(Timestamp::MAX));
        trial.strategy().rules.drain_timeout = Duration::from_hours(3);
        completes_with(trial, async {
            sleep(7200.0).await;
            assert_eq!(
                (trial.lost_originals().len(), trial.world().pods_on(0).filter(|pod| pod.workload.is_some()).count()),
                (0, 1)
            );
            trial.world().stop_pod(&job);
        })
        .await;
    });
}
