//! Rolls that complete although others change the cluster under them.

use super::rolling::{completes_watched, completes_with, has_standby, workers};
use super::trial::{Trial, on, sleep};
use crate::roll::action::{Action, CloudAction};
use crate::roll::balancing::TargetState;
use crate::roll::event::{Ending, Event};
use crate::roll::fleet::{Lifecycle, Role};
use crate::roll::marks::Mark;
use crate::roll::strategy::{Amount, OnTargetChange};
use crate::sim::blueprint::{Blueprint, GroupSpec};

#[test]
fn an_instance_or_its_node_may_vanish_at_any_moment() {
    for (moment, only_the_node) in (0..60).step_by(3).flat_map(|moment| [(moment, false), (moment, true)]) {
        on(&workers(2), async |trial| {
            completes_watched(trial, async {
                sleep(moment.into()).await;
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
            let unowed = trial
                .roll()
                .updates
                .values()
                .filter(|update| update.ending() == Some(Ending::NoReplacementOwed))
                .count();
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
fn a_dead_replacement_sends_the_update_back_to_await_another() {
    on(&workers(2), async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(0);
        completes_with(trial, async {
            trial.until(|world| world.machines.len() == 3 && world.is_working(2)).await;
            trial.world().power_off(2);
        })
        .await;
        assert!(trial.story().contains("Validating -> AwaitingReplacement"));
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
        trial.strategy().rules.max_surge = Amount::Count(0);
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
            trial.strategy().rules.max_surge = Amount::Count(0);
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
        trial.network.referee.borrow_mut().note_resize(&trial.world(), 0, 1);
        sleep(60.0).await;
        trial.completes().await;
    });
}

/// The peer is machine 4.
fn after_a_peer_of_a_draining_member_falls_sick(then: impl AsyncFnOnce(&Trial)) {
    let mut blueprint = Blueprint::kops(2);
    (blueprint.groups[1].size, blueprint.groups[1].has_balancer, blueprint.groups[1].timings.deregistration) =
        (3, true, 20.0);
    on(&blueprint, async |trial| {
        completes_with(trial, async {
            trial
                .until(|world| world.machines.iter().any(|machine| machine.target == Some(TargetState::Draining)))
                .await;
            trial.set_ready(4, false);
            then(trial).await;
        })
        .await;
    });
}

#[test]
fn a_member_is_not_terminated_if_a_peer_falls_sick_while_it_drains() {
    after_a_peer_of_a_draining_member_falls_sick(async |trial| {
        sleep(25.0).await;
        assert_eq!(trial.lost_originals(), [0]);
        trial.set_ready(4, true);
    });
}

#[test]
fn a_peer_that_stays_sick_is_replaced_before_the_draining_member() {
    after_a_peer_of_a_draining_member_falls_sick(async |trial| {
        trial.until(|world| world.machines[1..=4].iter().any(|machine| machine.doomed.is_some())).await;
        assert_eq!(trial.lost_originals(), [0, 4]);
    });
}

#[test]
fn an_unready_worker_that_recovers_before_its_cordon_lands_gets_its_surge() {
    let mut blueprint = workers(2);
    blueprint.groups[0].up_to_date = 1;
    on(&blueprint, async |trial| {
        trial.set_ready(1, false);
        completes_with(trial, async {
            sleep(5.0).await;
            trial.network.weather.borrow_mut().lost_requests = 1.0;
            sleep(10.0).await;
            trial.set_ready(1, true);
            sleep(5.0).await;
            trial.heal();
        })
        .await;
        assert!(trial.story().contains("in Standby"));
    });
}
