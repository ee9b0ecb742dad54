//! `--surge-pods`: a lone pod gets its successor first, and no pod is left out of its ReplicaSet.

use super::crashes::at_every_crash_point;
use super::trial::{End, Trial, on, sleep};
use super::workloads::{app, run_counting, serving, with_app};
use crate::roll::halt::Cause;
use crate::roll::state::Status;
use crate::roll::time::Duration;
use crate::sim::blueprint::{Defect, Workload};
use crate::sim::world::{Effect, World};

fn lone(budget: Option<u32>) -> Workload {
    Workload { start: Some(15.0), max_unavailable: budget, ..app(1) }
}

fn has_released(world: &World) -> bool {
    world.pods.values().any(|pod| pod.pod.is_released())
}

#[test]
fn a_deployment_keeps_every_pod_that_it_must_and_any_other_takes_its_gap() {
    for (workload, fewest) in [
        (lone(None), 1),
        (lone(Some(0)), 1),
        (lone(Some(1)), 1),
        (Workload { replicas: 5, ..lone(Some(0)) }, 5),
        (Workload { replicas: 8, ..lone(None) }, 6),
        (Workload { why_no_extra_pod: Some("its strategy is Recreate"), ..lone(None) }, 0),
        (Workload { has_volume: true, ..lone(None) }, 0),
        (Workload { is_stateful: true, ..lone(None) }, 0),
        (Workload { is_readable: false, ..lone(None) }, 0),
    ] {
        on(&with_app(workload.clone()), async |trial| {
            trial.strategy().rules.surge_pods = true;
            assert_eq!(run_counting(trial).await, (End::Stopped(Status::Completed), fewest), "{workload:?}");
            trial.assert_rolled().await;
        });
    }
}

#[test]
fn on_a_bad_image_the_old_pod_never_stops_serving() {
    for healthy_for in [0.0, 5.0] {
        on(
            &with_app(Workload { defect: Some(Defect { healthy_for, ..Defect::CRASH_LOOP }), ..lone(Some(0)) }),
            async |trial| {
                trial.strategy().rules.surge_pods = true;
                assert_eq!(run_counting(trial).await, (End::Stopped(Status::Halted), 1));
                assert_eq!(
                    (trial.roll().halt().unwrap().cause, trial.roll().outstanding()),
                    (Cause::WorkloadFailed, vec![])
                );
                trial.assert_tidy().await;
            },
        );
    }
}

#[test]
fn an_abort_a_halt_or_a_lost_journal_gives_the_pod_back() {
    for way in ["abort", "halt", "lost journal"] {
        on(&with_app(Workload { start: Some(200.0), ..lone(None) }), async |trial| {
            trial.strategy().rules.surge_pods = true;
            trial.kill_when(has_released).await;
            let status = match way {
                "abort" => {
                    trial.abort().await;
                    Status::Aborted
                }
                "halt" => {
                    trial.set_version(0, 3);
                    Status::Halted
                }
                _ => {
                    trial.lose_events(0);
                    Status::Completed
                }
            };
            assert_eq!(run_counting(trial).await, (End::Stopped(status), 1), "{way}");
            assert!(!has_released(&trial.world()) || status == Status::Completed, "{way}");
            assert!(trial.story().contains("back to its ReplicaSet"), "{way}");
        });
    }
}

fn give_back_by_hand(trial: &Trial) {
    let released = trial.world().pods.values().find(|pod| pod.pod.is_released()).unwrap().pod.id.clone();
    trial.world().apply(&Effect::Restore(released)).unwrap();
    trial.network.referee.borrow_mut().forgive_debts();
}

#[test]
fn a_pod_that_someone_gives_back_halts_the_drain_unless_a_new_runner_finds_it_so() {
    on(&with_app(lone(None)), async |trial| {
        trial.strategy().rules.surge_pods = true;
        let meddle = async {
            trial.until(has_released).await;
            sleep(5.0).await;
            give_back_by_hand(trial);
        };
        assert_eq!(trial.run_with(meddle).await, End::Stopped(Status::Halted));
        let halt = trial.roll().halt().cloned().unwrap();
        assert!(halt.message.contains("app-0 (something has put it back in its ReplicaSet"), "{}", halt.message);
        assert_eq!(serving(trial), 1);

        trial.kill_when(has_released).await;
        give_back_by_hand(trial);
        assert_eq!(run_counting(trial).await, (End::Stopped(Status::Completed), 1));
    });
}

#[test]
fn a_release_that_is_refused_halts_with_the_pod_untouched() {
    on(&with_app(lone(None)), async |trial| {
        trial.strategy().rules.surge_pods = true;
        trial.network.weather.borrow_mut().refuses =
            Some(|effect| matches!(effect, Effect::Release(_) | Effect::Restore(_)));
        assert!(trial.halts(Cause::Refused).await.message.contains("labels of pod default/app-0"));
        assert_eq!(serving(trial), 1);
        trial.aborts().await;
    });
}

#[test]
fn a_lone_pod_has_no_gap_after_a_crash_at_any_point() {
    let mut blueprint = with_app(lone(Some(0)));
    blueprint.groups[0].size = 1;
    let set_up = async |trial: &Trial| {
        trial.network.weather.borrow_mut().watch_lag = 2.0;
        trial.strategy().rules.surge_pods = true;
        trial.strategy().settle = Duration::from_secs(2);
    };
    at_every_crash_point(&blueprint, set_up, async |trial| {
        if trial.latest().is_none_or(|roll| roll.status() != Status::Completed) {
            assert_eq!(run_counting(trial).await, (End::Stopped(Status::Completed), 1));
        }
        trial.assert_rolled().await;
    });
}

#[test]
fn the_last_serving_pod_stays_though_its_deployment_is_let_go() {
    on(&with_app(lone(None)), async |trial| {
        trial.strategy().rules.surge_pods = true;
        trial.kill_when(has_released).await;
        trial.redeploy("app", None);
        trial.break_app("app", Defect { fault: None, ..Defect::CRASH_LOOP });
        assert_eq!(run_counting(trial).await, (End::Stopped(Status::Halted), 1));
        assert!(trial.roll().halt().unwrap().message.contains("the last of Deployment default/app that serves"));
        assert!(trial.lost_originals().is_empty() && !has_released(&trial.world()));
    });
}
