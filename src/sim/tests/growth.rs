//! `--surge-by grow`.

use super::crashes::at_every_crash_point;
use super::rolling::{completes_watched, completes_with, is_draining, workers};
use super::trial::{End, Trial, on, sleep};
use crate::roll::balancing::TargetState;
use crate::roll::halt::Cause;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, SurgeBy};
use crate::roll::time::Duration;
use crate::sim::blueprint::Blueprint;

fn growing<T>(blueprint: &Blueprint, test: impl AsyncFnOnce(&Trial) -> T) -> T {
    on(blueprint, async |trial| {
        trial.strategy().rules.surge_by = SurgeBy::Grow;
        trial.strategy().validation_timeout = Duration::from_mins(2);
        test(trial).await
    })
}

#[test]
fn a_group_of_one_at_its_maximum_size_rolls_with_no_gap_in_its_load_balancer() {
    let mut blueprint = workers(1);
    (blueprint.groups[0].has_balancer, blueprint.groups[0].obeys_balancer_health) = (true, true);
    growing(&blueprint, async |trial| {
        assert!(trial.plan().await.unwrap().0.blockers.is_empty());
        let watch = trial.until(|world| {
            assert!(world.machines.iter().any(|machine| machine.target == Some(TargetState::Healthy)));
            false
        });
        completes_watched(trial, watch).await;
        assert_eq!(trial.world().machines.len(), 2);
    });
}

#[test]
fn a_crash_at_any_point_neither_grows_the_group_twice_nor_leaves_it_grown() {
    let set_up = async |trial: &Trial| {
        trial.network.weather.borrow_mut().cloud_lag = 3.0;
        trial.strategy().rules.surge_by = SurgeBy::Grow;
        trial.strategy().rules.max_surge = Amount::Count(2);
    };
    at_every_crash_point(&workers(3), set_up, async |trial| {
        if trial.latest().is_none_or(|roll| roll.status() != Status::Completed) {
            assert_eq!(trial.run().await, End::Stopped(Status::Completed));
        }
        trial.assert_rolled().await;
        assert_eq!((trial.roll().left_behind.len(), trial.world().machines.len()), (0, 6));
    });
}

#[test]
fn an_abort_takes_the_growth_back_whether_or_not_anything_launched() {
    for launches_fail in [false, true] {
        growing(&workers(2), async |trial| {
            trial.world().groups[0].bad_versions.insert(2);
            trial.world().groups[0].out_of_capacity = launches_fail;
            trial.halts(Cause::ReplacementTimeout).await;
            assert!(trial.roll().outstanding().iter().any(|mark| mark.contains("one too high")));
            trial.aborts().await;
            assert_eq!(trial.lost_originals(), [0; 0]);
        });
    }
}

#[test]
fn an_old_instance_that_dies_by_itself_does_not_leave_the_group_grown() {
    growing(&workers(2), async |trial| {
        completes_with(trial, async {
            trial.until(|world| world.machines.len() == 3).await;
            let old = trial.roll().in_flight(&"nodes".into()).next().unwrap().instance.clone();
            let old = trial.world().find_machine(&old).unwrap();
            trial.world().power_off(old);
        })
        .await;
        assert_eq!((trial.roll().left_behind.len(), trial.world().groups[0].desired), (0, 2));
    });
}

#[test]
fn what_an_autoscaler_adds_meanwhile_stays() {
    let mut blueprint = workers(2);
    blueprint.groups[0].leeway = 3;
    growing(&blueprint, async |trial| {
        completes_with(trial, async {
            trial.until(is_draining).await;
            assert!(trial.resize(0, 1));
        })
        .await;
        assert_eq!(trial.world().groups[0].desired, 3);
    });
}

#[test]
fn a_growth_that_someone_takes_back_is_made_again() {
    growing(&workers(2), async |trial| {
        trial.world().groups[0].out_of_capacity = true;
        completes_with(trial, async {
            trial.until(|world| world.groups[0].desired == 3).await;
            sleep(20.0).await;
            trial.world().groups[0].desired = 2;
            trial.world().reconcile(0);
            trial.heal();
        })
        .await;
    });
}

#[test]
fn a_roll_without_the_journal_finishes_or_undoes_the_growth() {
    for aborts in [false, true] {
        growing(&workers(2), async |trial| {
            trial.kill_when(|world| world.machines.len() == 3).await;
            sleep(30.0).await;
            trial.lose_events(0);
            if aborts {
                trial.strategy().settle = Duration::from_mins(1);
                trial.network.crash_at.set(Some(trial.network.crash_points_passed.get() + 1));
                assert_eq!(trial.run().await, End::Killed);
                trial.aborts().await;
            } else {
                trial.completes().await;
            }
            let world = trial.world();
            assert_eq!(
                (world.groups[0].desired, world.groups[0].max, world.machines.len()),
                (2, 2, if aborts { 3 } else { 4 })
            );
        });
    }
}

#[test]
fn a_raise_whose_request_was_lost_is_never_taken_for_another_updates() {
    for seed in 0..40 {
        let mut blueprint = Blueprint { seed, ..workers(3) };
        blueprint.groups[0].leeway = 2;
        growing(&blueprint, async |trial| {
            trial.strategy().rules.max_surge = Amount::Count(2);
            trial.strategy().validation_timeout = Duration::from_mins(15);
            trial.network.weather.borrow_mut().lost_requests = 0.4;
            trial.completes().await;
            assert_eq!((trial.world().groups[0].desired, trial.roll().left_behind.len()), (3, 0));
        });
    }
}

#[test]
fn an_autoscaler_at_its_limit_gains_no_more_than_one_surge() {
    growing(&workers(5), async |trial| {
        let greedy = async {
            loop {
                sleep(1.0).await;
                if trial
                    .roll()
                    .in_flight(&"nodes".into())
                    .any(|update| update.is_gone() || trial.roll().is_winding_down(update))
                {
                    trial.resize(0, 1);
                }
            }
        };
        assert_eq!(trial.run_with(greedy).await, End::Stopped(Status::Completed));
        assert_eq!(trial.world().groups[0].max, 6);
    });
}
