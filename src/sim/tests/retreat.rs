//! An image that is bad for an app: the retreat from it, and what comes after.

use super::crashes::at_every_crash_point;
use super::rolling::{is_draining, workers};
use super::trial::{End, Trial, on, sleep};
use super::workloads::{app, run_counting, serving, with_app};
use crate::roll::admit::awaits_person;
use crate::roll::cluster::FaultKind;
use crate::roll::event::Event;
use crate::roll::halt::Cause;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, OnTargetChange, SurgeBy};
use crate::roll::time::{Duration, after};
use crate::sim::blueprint::{Blueprint, Defect, Workload};

fn fragile(replicas: u32, defect: Defect) -> Blueprint {
    with_app(Workload { defect: Some(defect), ..app(replicas) })
}

/// The roll has halted with nothing lost and nothing left, and the app serves in full. Returns the halt's message.
async fn assert_retreated(trial: &Trial) -> String {
    let (roll, replicas) = (trial.roll(), trial.world().workloads[0].replicas as i32);
    let halt = roll.halt().unwrap();
    assert_eq!((halt.cause, serving(trial)), (Cause::WorkloadFailed, replicas));
    assert_eq!((trial.lost_originals(), roll.outstanding()), (vec![], vec![]));
    trial.assert_tidy().await;
    halt.message.clone()
}

#[test]
fn every_way_to_fail_costs_no_old_node_and_is_named() {
    let with = |fault, healthy_for| Defect { fault, healthy_for, ..Defect::CRASH_LOOP };
    for (defect, words, is_clear) in [
        (Defect::CRASH_LOOP, "CrashLoopBackOff", true),
        (with(Some(FaultKind::CrashLoop), 6.0), "CrashLoopBackOff", true),
        (with(Some(FaultKind::OutOfMemory), 0.0), "OOMKilled", true),
        (with(Some(FaultKind::CannotStart), 0.0), "ImagePullBackOff", true),
        (with(None, 0.0), "is not Ready", false),
    ] {
        for (surge, surge_by) in [(1, SurgeBy::Standby), (3, SurgeBy::Standby), (2, SurgeBy::Grow)] {
            on(&fragile(4, defect), async |trial| {
                trial.strategy().rules.max_surge = Amount::Count(surge);
                trial.strategy().rules.surge_by = surge_by;
                let deadline = after(trial.now(), trial.strategy().validation_timeout);
                assert_eq!(run_counting(trial).await, (End::Stopped(Status::Halted), 3));
                assert_eq!(trial.now() < deadline, is_clear);
                let message = assert_retreated(trial).await;
                for part in [
                    "Deployment default/app",
                    "pod default/app-",
                    "node simulated-",
                    "version 2",
                    words,
                    "still launched",
                ] {
                    assert!(message.contains(part), "{part} is not in: {message}");
                }
            });
        }
    }
}

#[test]
fn a_refusal_or_a_smaller_node_is_named_in_the_clusters_own_words() {
    on(&with_app(app(4)), async |trial| {
        trial.change_app("app", |app| app.refusal = Some("the webhook says no".into()));
        let message = trial.halts(Cause::WorkloadFailed).await.message;
        assert!(message.contains("the webhook says no") && message.contains("may not be at fault"), "{message}");
        assert_eq!((serving(trial), trial.lost_originals()), (3, vec![]));
        assert!(trial.roll().groups.values().all(|group| group.rejected.is_empty()));
    });
    on(&with_app(app(12)), async |trial| {
        let shrink = async {
            trial.world().pods_per_node = 3;
            (0..4).for_each(|machine| trial.world().rank(machine));
            trial.until(|_| trial.latest().is_some_and(|roll| roll.retreat.is_some())).await;
            trial.world().pods_per_node = usize::MAX;
        };
        assert_eq!(trial.run_with(shrink).await, End::Stopped(Status::Halted));
        assert!(assert_retreated(trial).await.contains("cannot be scheduled: no node is available"));
    });
}

#[test]
fn an_app_that_the_canary_did_not_carry_is_judged_when_its_first_pod_moves() {
    let mut blueprint = fragile(1, Defect::CRASH_LOOP);
    blueprint.workloads.extend((0..3).map(|nth| Workload::new(&format!("other-{nth}"), 1, None)));
    on(&blueprint, async |trial| {
        // The others share a node, which makes that the canary.
        let home = trial.world().pods.values().find(|pod| pod.workload == Some(0)).unwrap().machine.unwrap();
        for workload in 1..4 {
            let mut world = trial.world();
            let uid = world.create_member(workload, None);
            world.bind(&uid, (home + 1) % 4);
            world.change_workload(workload, |other| other.replicas = 2);
        }
        sleep(30.0).await;
        trial.halts(Cause::WorkloadFailed).await;
        assert!(!trial.lost_originals().is_empty() && !trial.lost_originals().contains(&home));
        assert_eq!((serving(trial), trial.roll().outstanding()), (1, vec![]));
    });
}

#[test]
fn an_app_that_crashes_only_after_its_soak_still_stops_the_roll() {
    on(&fragile(4, Defect { healthy_for: 30.0, ..Defect::CRASH_LOOP }), async |trial| {
        trial.world().groups[0].spec.timings.join = 90.0;
        assert_eq!(run_counting(trial).await, (End::Stopped(Status::Halted), 3));
        assert_eq!((trial.lost_originals().len(), serving(trial)), (1, 4));
    });
}

#[test]
fn a_new_node_from_before_the_roll_neither_proves_the_image_nor_excuses_it() {
    let mut blueprint = fragile(8, Defect::CRASH_LOOP);
    blueprint.groups[0].up_to_date = 1;
    on(&blueprint, async |trial| {
        trial.halts(Cause::WorkloadFailed).await;
        assert_eq!(trial.lost_originals(), [0; 0]);
    });
}

#[test]
fn after_a_revert_or_a_mended_image_the_rejected_instances_go_first() {
    for version in [1, 3] {
        on(&fragile(8, Defect::CRASH_LOOP), async |trial| {
            trial.strategy().rules.max_surge = Amount::Count(0);
            trial.halts(Cause::WorkloadFailed).await;
            assert_eq!(trial.lost_originals().len(), 1);
            assert!(awaits_person(&trial.roll()));
            let (rejected, seen) = (trial.world().machines[4].id.clone(), trial.events().len());
            trial.set_version(0, version);
            trial.completes().await;
            let began = trial.events().into_iter().skip(seen).find_map(|event| match event {
                Event::UpdateBegan { instance, .. } => Some(instance),
                _ => None,
            });
            assert_eq!((began, serving(trial)), (Some(rejected), 8));
            assert_eq!(trial.lost_originals().len(), if version == 1 { 1 } else { 4 });
        });
    }
}

#[test]
fn a_roll_that_follows_its_target_does_not_follow_it_back_to_a_rejected_one() {
    on(&fragile(4, Defect::CRASH_LOOP), async |trial| {
        trial.strategy().on_target_change = OnTargetChange::Follow;
        trial.halts(Cause::WorkloadFailed).await;
        trial.set_version(0, 3);
        let relapse = async {
            trial.until(is_draining).await;
            trial.set_version(0, 2);
        };
        assert_eq!(trial.run_with(relapse).await, End::Stopped(Status::Halted));
        assert_eq!(trial.roll().halt().unwrap().cause, Cause::TargetMoved);
    });
}

#[test]
fn a_retreat_ends_the_same_after_a_crash_at_any_point() {
    let set_up = async |trial: &Trial| {
        trial.network.weather.borrow_mut().cloud_lag = 3.0;
        trial.strategy().rules.max_surge = Amount::Count(2);
        trial.strategy().settle = Duration::from_secs(2);
    };
    at_every_crash_point(&fragile(4, Defect::CRASH_LOOP), set_up, async |trial| {
        if trial.latest().is_none_or(|roll| roll.status() != Status::Halted) {
            assert_eq!(run_counting(trial).await.0, End::Stopped(Status::Halted));
        }
        assert_retreated(trial).await;
    });
}

#[test]
fn pods_that_turn_unready_after_their_soak_stop_the_roll() {
    on(&fragile(8, Defect { fault: None, healthy_for: 30.0, ..Defect::CRASH_LOOP }), async |trial| {
        trial.world().groups[0].spec.timings.join = 200.0;
        let message = trial.halts(Cause::WorkloadFailed).await.message;
        assert!(message.contains("is not Ready") && message.contains("serves again"), "{message}");
        assert_eq!((trial.lost_originals().len(), serving(trial)), (1, 8));
    });
}

#[test]
fn a_journal_that_is_lost_during_the_proof_does_not_pass_the_canary() {
    on(&fragile(1, Defect::CRASH_LOOP), async |trial| {
        trial.kill_when(|world| world.pods.values().any(|pod| pod.pod.restarts > 0)).await;
        sleep(20.0).await;
        trial.lose_events(0);
        trial.halts(Cause::WorkloadFailed).await;
        assert_retreated(trial).await;
    });
}

#[test]
fn an_app_that_fails_at_home_too_clears_the_image() {
    on(&with_app(app(4)), async |trial| {
        trial.change_app("app", |app| app.defect = Some(Defect { version: None, ..Defect::CRASH_LOOP }));
        let message = trial.halts(Cause::WorkloadFailed).await.message;
        assert!(message.contains("fails on old nodes too") && !message.contains("still launched"), "{message}");
        assert_eq!((serving(trial), trial.lost_originals()), (3, vec![]));
        assert!(trial.roll().groups.values().all(|group| group.rejected.is_empty()));
    });
}

#[test]
fn without_surge_pods_that_fit_on_no_new_node_cost_one_old_one() {
    let mut blueprint = with_app(app(8));
    blueprint.groups[0].timings.join = 20.0;
    on(&blueprint, async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(0);
        trial.world().pods_per_node = 0;
        (0..4).for_each(|machine| trial.world().rank(machine));
        assert_eq!(run_counting(trial).await, (End::Stopped(Status::Halted), 6));
        assert_eq!((trial.roll().halt().unwrap().cause, trial.lost_originals().len()), (Cause::WorkloadFailed, 1));
    });
}

#[test]
fn a_workload_that_is_not_the_canarys_and_fits_on_no_new_node_costs_one_old_one() {
    // The pacing alone would let the pods of two nodes go.
    on(&Blueprint { workloads: vec![app(16)], ..workers(8) }, async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(0);
        let shrink = async {
            trial.until(|_| trial.latest().is_some_and(|roll| !roll.needs_canary(&"nodes".into()))).await;
            trial.world().pods_per_node = 0;
            (0..9).for_each(|machine| trial.world().rank(machine));
        };
        assert_eq!(trial.run_with(shrink).await, End::Stopped(Status::Halted));
        assert_eq!((trial.roll().halt().unwrap().cause, trial.lost_originals().len()), (Cause::WorkloadFailed, 2));
    });
}

#[test]
fn a_retreat_can_be_paused_or_aborted() {
    for aborts in [false, true] {
        on(&fragile(4, Defect::CRASH_LOOP), async |trial| {
            let interrupt = async {
                trial.until(|_| trial.latest().is_some_and(|roll| roll.retreat.is_some())).await;
                if aborts { trial.abort().await } else { trial.pause().await }
            };
            let status = if aborts { Status::Aborted } else { Status::Paused };
            assert_eq!(trial.run_with(interrupt).await, End::Stopped(status));
            if !aborts {
                trial.halts(Cause::WorkloadFailed).await;
            }
            trial.assert_tidy().await;
            assert_eq!((serving(trial), trial.lost_originals()), (4, vec![]));
        });
    }
}

#[test]
fn a_new_node_with_a_taint_that_never_lifts_gets_no_pod_and_is_named() {
    on(&with_app(app(4)), async |trial| {
        let taint = async {
            trial.until(|world| world.machines.get(4).is_some_and(|new| new.node.is_some())).await;
            trial.world().change_node(4, |node| _ = node.taints.insert("agent-not-ready:NoSchedule".into()));
            trial.until(is_draining).await;
            panic!("a pod was evicted");
        };
        assert_eq!(trial.run_with(taint).await, End::Stopped(Status::Halted));
        assert!(trial.roll().halt().unwrap().message.contains("the taint agent-not-ready:NoSchedule"));
    });
}
