//! Following pods: pacing, waiting for successors, and what must never halt a roll.

use std::cell::Cell;

use super::rolling::{completes_watched, completes_with, is_draining, workers};
use super::trial::{End, Trial, on, sleep};
use crate::roll::cluster::FaultKind;
use crate::roll::event::Event;
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, PauseAfter};
use crate::roll::time::{Duration, after};
use crate::sim::blueprint::{Blueprint, Defect, GroupSpec, Workload};

/// Four workers with this one app.
pub fn with_app(app: Workload) -> Blueprint {
    Blueprint { workloads: vec![app], ..workers(4) }
}

pub fn app(replicas: u32) -> Workload {
    Workload::new("app", replicas, None)
}

pub fn serving(trial: &Trial) -> i32 {
    trial.world().index.tallies[0].ready
}

/// Runs a process, and returns how it ended and the fewest pods that the first workload had serving meanwhile.
pub async fn run_counting(trial: &Trial) -> (End, i32) {
    let fewest = Cell::new(i32::MAX);
    let count = trial.until(|world| {
        fewest.update(|fewest| fewest.min(world.index.tallies[0].ready));
        false
    });
    (trial.run_with(count).await, fewest.get())
}

fn has_let_go(trial: &Trial) -> bool {
    trial.events().iter().any(|event| matches!(event, Event::WorkloadLetGo { .. }))
}

#[test]
fn a_slow_app_loses_a_quarter_at_most_or_what_its_budget_allows_and_serves_at_the_end() {
    for (workload, fewest) in [
        (app(12), 9),
        (app(2), 1),
        (Workload { is_stateful: true, ..app(12) }, 11),
        (Workload { is_readable: false, ..app(12) }, 9),
        (Workload { max_unavailable: Some(6), ..app(12) }, 6),
    ] {
        on(&with_app(Workload { start: Some(100.0), ..workload.clone() }), async |trial| {
            // The pacing takes longer than this, and must not count against it.
            trial.strategy().rules.drain_timeout = Duration::from_secs(20);
            trial.strategy().rules.max_surge = Amount::Count(4);
            trial.strategy().rules.drain_timeout += Duration::from_mins(workload.max_unavailable.unwrap_or(0).into());
            assert_eq!(run_counting(trial).await, (End::Stopped(Status::Completed), fewest), "{workload:?}");
            assert_eq!(serving(trial), workload.replicas as i32);
            assert!(trial.story().contains("default/app to serve again"));
        });
    }
}

#[test]
fn opting_out_drains_as_fast_as_the_nodes_allow() {
    for is_by_annotation in [false, true] {
        on(&with_app(Workload { start: Some(600.0), is_followed: !is_by_annotation, ..app(8) }), async |trial| {
            trial.strategy().rules.follow_pods = is_by_annotation;
            assert_eq!(run_counting(trial).await, (End::Stopped(Status::Completed), 0));
        });
    }
}

#[test]
fn the_canary_carries_the_most_workloads_and_drains_alone_until_they_have_soaked() {
    let mut blueprint = with_app(app(4));
    blueprint.workloads.push(Workload::new("rare", 1, None));
    on(&blueprint, async |trial| {
        trial.strategy().soak = Some(Duration::from_mins(5));
        let fullest = (0..4).max_by_key(|machine| trial.world().machines[*machine].pods.len()).unwrap();
        completes_with(trial, async {
            trial.until(is_draining).await;
            sleep(290.0).await;
            assert_eq!(trial.lost_originals(), [0; 0]);
            trial.until(|world| world.machines.iter().any(|machine| machine.doomed.is_some())).await;
            assert_eq!(trial.lost_originals(), [fullest]);
        })
        .await;
    });
}

#[test]
fn a_wide_surge_drains_one_node_and_holds_for_approval_even_beside_a_new_node() {
    let mut blueprint = with_app(app(8));
    blueprint.groups[0].up_to_date = 1;
    on(&blueprint, async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(3);
        trial.strategy().pause_after = [PauseAfter::Canary].into();
        assert_eq!(trial.run().await, End::Stopped(Status::Paused));
        assert_eq!(trial.lost_originals().len(), 1);
        trial.completes().await;
    });
}

#[test]
fn what_an_owner_does_to_an_app_in_mid_move_halts_nothing() {
    const BROKEN: Defect = Defect { version: None, ..Defect::CRASH_LOOP };
    type Deed = fn(&Trial);
    let deeds: [(Deed, bool); 4] = [
        (|trial| trial.change_app("app", |app| app.replicas = 2), false),
        (|trial| trial.change_app("app", |app| app.replicas = 0), false),
        (|trial| trial.change_app("app", |app| app.replicas = 30), false),
        (|trial| trial.redeploy("app", Some(BROKEN)), true),
    ];
    for ((deed, is_let_go), is_readable) in deeds.into_iter().flat_map(|deed| [(deed, true), (deed, false)]) {
        on(&with_app(Workload { start: Some(20.0), is_readable, ..app(8) }), async |trial| {
            completes_with(trial, async {
                trial.until(is_draining).await;
                deed(trial);
            })
            .await;
            assert_eq!(has_let_go(trial), is_let_go);
        });
    }
}

#[test]
fn an_app_that_was_failing_already_or_only_stumbles_halts_nothing() {
    on(&with_app(app(8)), async |trial| {
        trial.break_app("app", Defect { version: None, ..Defect::CRASH_LOOP });
        trial.change_app("app", |app| app.replicas = 9);
        sleep(60.0).await;
        trial.completes().await;
        assert!(has_let_go(trial));
    });
    on(&with_app(app(8)), async |trial| {
        trial.change_app("app", |app| app.defect = Some(Defect { crashes: 2, ..Defect::CRASH_LOOP }));
        assert_eq!(run_counting(trial).await, (End::Stopped(Status::Completed), 6));
    });
}

#[test]
fn a_successor_that_has_no_place_until_the_old_node_is_gone_is_followed_afterwards() {
    let lone_worker = Blueprint { workloads: vec![app(3)], ..workers(1) };
    let pinned = Workload { pinned_to: Some(Role::ControlPlane), tolerates_cordon: true, is_stateful: true, ..app(2) };
    let groups = vec![GroupSpec::new("control-plane", Role::ControlPlane, 1)];
    for blueprint in [lone_worker, Blueprint { groups, workloads: vec![pinned], seed: 1 }] {
        on(&blueprint, async |trial| {
            trial.strategy().rules.max_surge = Amount::Count(0);
            let began = trial.now();
            assert_eq!(run_counting(trial).await, (End::Stopped(Status::Completed), 0));
            assert_eq!(serving(trial), blueprint.workloads[0].replicas as i32);
            assert!(trial.now() < after(began, Duration::from_mins(3)));
        });
    }
}

#[test]
fn under_an_autoscaler_a_pending_pod_is_given_time_to_get_a_node() {
    let mut blueprint = Blueprint { workloads: vec![app(3)], ..workers(1) };
    blueprint.groups[0].leeway = 1;
    on(&blueprint, async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(0);
        let autoscaler = async {
            trial.until(|world| !world.index.unscheduled.is_empty()).await;
            sleep(90.0).await;
            assert_eq!(serving(trial), 2);
            assert!(trial.resize(0, 1));
        };
        completes_with(trial, autoscaler).await;
    });
}

#[test]
fn critical_pods_leave_after_the_rest_and_a_timed_protection_is_sat_out() {
    let mut blueprint = with_app(app(4));
    blueprint.workloads.push(Workload { cluster_critical: true, ..Workload::new("storage", 4, Some(4)) });
    on(&blueprint, async |trial| {
        trial.strategy().rules.drain_timeout = Duration::from_mins(1);
        let until = after(trial.now(), Duration::from_mins(10));
        let pods: Vec<_> =
            trial.world().pods.iter().filter(|(_, pod)| pod.workload == Some(0)).map(|(uid, _)| uid.clone()).collect();
        pods.iter().for_each(|uid| trial.world().change_pod(uid, |pod| pod.protected_until = Some(until)));
        completes_watched(trial, async {
            trial.until(is_draining).await;
            assert!(trial.now() >= until);
        })
        .await;
    });
}

#[test]
fn a_budget_that_blocks_is_explained_by_the_sibling_that_is_down() {
    on(&with_app(Workload { max_unavailable: Some(1), ..app(5) }), async |trial| {
        trial.break_app("app", Defect { version: None, fault: Some(FaultKind::CannotStart), ..Defect::CRASH_LOOP });
        trial.change_app("app", |app| app.replicas = 6);
        sleep(60.0).await;
        let halt = trial.halts(Cause::DrainTimeout).await;
        assert!(
            halt.message.contains("because pod default/app-") && halt.message.contains("ImagePullBackOff"),
            "{halt:?}"
        );
        assert!(!trial.advice().contains("budget") && !trial.advice().contains("on-drain-timeout"));
    });
}

#[test]
fn a_silent_watch_proves_no_soak() {
    let defect = Defect { healthy_for: 8.0, ..Defect::CRASH_LOOP };
    on(&with_app(Workload { defect: Some(defect), ..app(4) }), async |trial| {
        trial.strategy().soak = Some(Duration::from_secs(20));
        let silence = async {
            trial.until(|world| world.index.tallies[0].starts.len() == 5).await;
            sleep(3.0).await;
            trial.silence_watch();
            sleep(60.0).await;
            trial.network.weather.borrow_mut().watch_silent_since = None;
        };
        assert_eq!(trial.run_with(silence).await, End::Stopped(Status::Halted));
        assert_eq!(trial.lost_originals(), [0; 0]);
    });
}

#[test]
fn a_crash_during_another_apps_slow_start_still_saves_the_canary() {
    let mut blueprint =
        with_app(Workload { defect: Some(Defect { healthy_for: 40.0, ..Defect::CRASH_LOOP }), ..app(4) });
    blueprint.workloads.push(Workload { start: Some(120.0), ..Workload::new("slow", 4, None) });
    on(&blueprint, async |trial| {
        trial.halts(Cause::WorkloadFailed).await;
        assert_eq!(trial.lost_originals(), [0; 0]);
        assert!(!trial.story().split("retreating").next().unwrap().contains("serving again"));
    });
}

#[test]
fn the_time_left_allows_for_the_soak() {
    on(&with_app(app(4)), async |trial| {
        let short = trial.plan().await.unwrap().0.estimated_seconds;
        trial.strategy().soak = Some(Duration::from_secs(610));
        assert_eq!(trial.plan().await.unwrap().0.estimated_seconds, short + 600);
    });
}

#[test]
fn an_app_that_crashes_while_its_database_moves_halts_nothing() {
    let mut blueprint = Blueprint { workloads: vec![app(1)], ..workers(1) };
    blueprint.workloads.push(Workload { is_stateful: true, start: Some(100.0), ..Workload::new("db", 1, None) });
    on(&blueprint, async |trial| {
        completes_with(trial, async {
            trial.until(is_draining).await;
            trial.change_app("app", |app| app.defect = Some(Defect { crashes: 100, ..Defect::CRASH_LOOP }));
            trial.until(|world| world.index.tallies[1].ready == 1).await;
            assert!(trial.world().pods.values().any(|pod| pod.pod.restarts > 3));
            trial.change_app("app", |app| app.defect = None);
        })
        .await;
    });
}

#[test]
fn pods_that_are_slow_to_stop_and_paced_do_not_time_a_drain_out() {
    let mut blueprint = Blueprint { workloads: vec![Workload { start: Some(120.0), ..app(7) }], ..workers(1) };
    blueprint.groups[0].timings.pod_stop = 300.0;
    on(&blueprint, async |trial| {
        trial.strategy().rules.drain_timeout = Duration::from_mins(8);
        assert_eq!(run_counting(trial).await, (End::Stopped(Status::Completed), 6));
    });
}
