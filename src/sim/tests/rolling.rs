//! Rolls that complete, and the order and the budgets that they keep.

use std::cell::Cell;

use super::trial::{End, Trial, on, sleep};
use crate::roll::action::{Action, CloudAction, Eviction};
use crate::roll::event::{Ending, Event};
use crate::roll::fleet::{Lifecycle, Role};
use crate::roll::marks::Mark;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, OnTargetChange};
use crate::roll::time::Duration;
use crate::roll::world::{ReadError, TargetState};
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

async fn completes_with(trial: &Trial, meanwhile: impl Future<Output = ()>) {
    assert_eq!(trial.run_with(meanwhile).await, End::Stopped(Status::Completed));
    trial.assert_rolled().await;
}

#[test]
fn a_surge_window_is_filled_and_slides_past_a_slow_node() {
    on(&workers(6), async |trial| {
        trial.strategy().max_surge = Amount::Count(2);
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
            .filter_map(|event| if let Event::Settled { evictions, .. } = event { Some(evictions) } else { None });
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
        assert!(trial.plan().await.unwrap().0.notes.iter().any(|note| note.contains("downtime")));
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
            completes_with(trial, watch).await;
            assert_eq!(peak.get(), allowed as usize);
        });
    }
}

#[test]
fn an_instance_or_its_node_may_vanish_at_any_moment() {
    for (moment, only_the_node) in (0..60).step_by(3).flat_map(|moment| [(moment, false), (moment, true)]) {
        on(&workers(2), async |trial| {
            completes_with(trial, async {
                sleep(moment.into()).await;
                trial.network.referee.borrow_mut().harm.insert(0, trial.now());
                if only_the_node { trial.world().delete_node(0) } else { trial.world().power_off(0) }
            })
            .await;
        });
    }
}

#[test]
fn a_scale_in_owes_no_replacement_and_a_scale_out_survives() {
    for by in [-1, 1] {
        let mut blueprint = workers(4);
        blueprint.groups[0].leeway = 2;
        on(&blueprint, async |trial| {
            completes_with(trial, async {
                trial.until(|world| world.machines.len() == 6).await;
                assert!(trial.resize(0, by));
            })
            .await;
            let unowed =
                trial.roll().updates.values().filter(|update| update.ending == Some(Ending::NoReplacementOwed)).count();
            assert_eq!((trial.world().groups[0].desired as i32, unowed), (4 + by, usize::from(by < 0)));
        });
    }
}

#[test]
fn a_moved_target_is_followed_on_request_even_in_a_finished_role() {
    on(&Blueprint::kops(2), async |trial| {
        trial.strategy().on_target_change = OnTargetChange::Follow;
        completes_with(trial, async {
            trial.until(has_standby).await;
            trial.set_version(1, 3);
            trial.set_version(4, 3);
        })
        .await;
    });
}

#[test]
fn an_outage_of_minutes_is_ridden_out_and_never_read_as_gone_or_healthy() {
    for cloud in [false, true] {
        on(&workers(3), async |trial| {
            completes_with(trial, async {
                trial.until(is_draining).await;
                let error = Some(ReadError::Unavailable("timed out".into()));
                if cloud {
                    trial.network.weather.borrow_mut().cloud_error = error
                } else {
                    trial.network.weather.borrow_mut().cluster_error = error
                }
                sleep(600.0).await;
                assert_eq!(trial.lost_originals(), [0; 0]);
                trial.heal();
            })
            .await;
        });
    }
}

#[test]
fn a_watch_that_is_far_behind_is_overruled_by_the_live_read() {
    on(&Blueprint::kops(2), async |trial| {
        trial.selection.borrow_mut().instance_groups = ["control-plane-a".into()].into();
        trial.network.weather.borrow_mut().watch_lag = 300.0;
        trial.set_ready(2, false);
        sleep(60.0).await;
        completes_with(trial, async {
            sleep(200.0).await;
            assert_eq!(trial.lost_originals(), [0; 0]);
            trial.heal();
        })
        .await;
    });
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
fn a_dead_replacement_sends_the_update_back_to_await_another() {
    on(&workers(2), async |trial| {
        trial.strategy().max_surge = Amount::Count(0);
        completes_with(trial, async {
            trial.until(|world| world.machines.len() == 3 && world.is_working(2)).await;
            trial.world().power_off(2);
        })
        .await;
        assert!(trial.story().contains("Validating -> AwaitingReplacement"));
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
fn a_stale_node_that_someone_cordons_does_not_block_the_window() {
    on(&workers(3), async |trial| {
        completes_with(trial, async {
            trial.until(has_standby).await;
            let serving = trial
                .world()
                .machines
                .iter()
                .position(|machine| machine.lifecycle == Some(Lifecycle::InService))
                .unwrap();
            trial.world().change_node(serving, |node| _ = node.marks.present.insert(Mark::Cordon));
        })
        .await;
    });
}

#[test]
fn a_process_that_someone_resumes_in_mid_roll_is_suspended_again() {
    let mut blueprint = workers(3);
    blueprint.groups[0].zones = 2;
    on(&blueprint, async |trial| {
        trial.kill_when(has_standby).await;
        trial.world().groups[0].suspended.clear();
        trial.world().reconcile(0);
        sleep(60.0).await;
        trial.completes().await;
    });
}

#[test]
fn a_target_that_someone_registers_again_is_deregistered_again() {
    let mut blueprint = workers(3);
    (blueprint.groups[0].has_balancer, blueprint.groups[0].up_to_date) = (true, 2);
    on(&blueprint, async |trial| {
        trial.strategy().max_surge = Amount::Count(0);
        trial.kill_when(|world| world.machines[2].target == Some(TargetState::Draining)).await;
        sleep(60.0).await;
        trial.world().machine_mut(2).target = Some(TargetState::Healthy);
        trial.completes().await;
    });
}

#[test]
fn a_draining_member_gives_way_to_a_peer_that_dies() {
    for role in [Role::ControlPlane, Role::Node] {
        let mut blueprint = workers(2);
        blueprint.groups.insert(
            0,
            GroupSpec { has_balancer: true, obeys_balancer_health: true, ..GroupSpec::new("balanced", role, 3) },
        );
        blueprint.groups[0].timings.deregistration = 120.0;
        on(&blueprint, async |trial| {
            trial.strategy().max_surge = Amount::Count(0);
            completes_with(trial, async {
                trial
                    .until(|world| world.machines.iter().any(|machine| machine.target == Some(TargetState::Draining)))
                    .await;
                let peer = trial
                    .world()
                    .machines
                    .iter()
                    .position(|machine| machine.target == Some(TargetState::Healthy))
                    .unwrap();
                trial.world().power_off(peer);
            })
            .await;
            assert!(trial.events().iter().any(|event| matches!(
                event,
                Event::Attempted { action: Action::Cloud(CloudAction::Register { .. }) }
            )));
        });
    }
}

#[test]
fn two_bastions_go_one_after_the_other() {
    let mut blueprint = Blueprint::kops(1);
    blueprint.groups[0].size = 2;
    on(&blueprint, async |trial| trial.completes().await);
}

#[test]
fn a_surge_that_someone_takes_out_of_standby_starts_again() {
    let mut blueprint = workers(3);
    blueprint.groups[0].leeway = 1;
    on(&blueprint, async |trial| {
        trial.kill_when(|world| world.machines.len() == 4).await;
        let instance = trial
            .world()
            .machines
            .iter()
            .find(|machine| machine.lifecycle == Some(Lifecycle::Standby))
            .unwrap()
            .id
            .clone();
        trial.world().act(&CloudAction::ExitStandby { group: "nodes".into(), instance }).unwrap();
        trial.network.referee.borrow_mut().sizes[0] = 4;
        sleep(60.0).await;
        trial.completes().await;
    });
}
