//! A crash before and after every append and every effect.

use super::trial::{End, Trial, on, sleep};
use crate::roll::halt::Cause;
use crate::roll::state::Status;
use crate::roll::strategy::Amount;
use crate::roll::time::Duration;
use crate::sim::blueprint::Blueprint;

/// Runs `story` once to count its crash points, then once for each.
pub fn at_every_crash_point(
    blueprint: &Blueprint,
    set_up: impl AsyncFn(&Trial) + Sync,
    finish: impl AsyncFn(&Trial) + Sync,
) {
    let (first, end) = on(blueprint, async |trial| {
        set_up(trial).await;
        let first = trial.network.crash_points_passed.get();
        trial.run().await;
        (first, trial.network.crash_points_passed.get())
    });
    assert!(end > first + 20, "only {} crash points", end - first);
    let crash_at = |point| {
        on(blueprint, async |trial| {
            set_up(trial).await;
            trial.network.crash_at.set(Some(point));
            assert_eq!(trial.run().await, End::Killed, "crash point {point} was not reached");
            // Both at once, when reads do not show the last effect yet, and long after.
            sleep(if point % 3 == 0 { 60.0 } else { 0.0 }).await;
            finish(trial).await;
        });
    };
    std::thread::scope(|scope| {
        for half in [0, 1] {
            scope.spawn(move || (first + half..end).step_by(2).for_each(crash_at));
        }
    });
}

pub async fn ends(trial: &Trial, status: Status) {
    if trial.latest().is_none_or(|roll| roll.status() != status) {
        assert_eq!(trial.run().await, End::Stopped(status));
    }
}

#[test]
fn a_whole_roll_ends_the_same_after_a_crash_at_any_point() {
    let mut blueprint = Blueprint::kops(2);
    (blueprint.groups[4].zones, blueprint.groups[5].has_balancer) = (2, true);
    let set_up = async |trial: &Trial| {
        trial.network.weather.borrow_mut().cloud_lag = 3.0;
        trial.strategy().settle = Duration::from_secs(2);
    };
    at_every_crash_point(&blueprint, set_up, async |trial| {
        ends(trial, Status::Completed).await;
        trial.assert_rolled().await;
        assert_eq!(
            (trial.lost_originals().len(), trial.world().machines.len()),
            (8, 16),
            "one launch and one termination for each stale instance"
        );
    });
}

#[test]
fn an_abort_ends_the_same_after_a_crash_at_any_point() {
    let mut blueprint = Blueprint::kops(3);
    blueprint.groups.drain(..5);
    blueprint.groups[0].zones = 2;
    for launches_fail in [false, true] {
        let set_up = async |trial: &Trial| {
            trial.network.weather.borrow_mut().cloud_lag = 3.0;
            trial.strategy().rules.max_surge = Amount::Count(2);
            trial.strategy().validation_timeout = Duration::from_mins(1);
            trial.world().groups[0].bad_versions.insert(2);
            trial.world().groups[0].out_of_capacity = launches_fail;
            trial.halts(Cause::ReplacementTimeout).await;
            trial.abort().await;
        };
        at_every_crash_point(&blueprint, set_up, async |trial| {
            ends(trial, Status::Aborted).await;
            assert_eq!(trial.roll().outstanding(), [""; 0]);
            trial.assert_tidy().await;
            assert_eq!(trial.lost_originals(), [0; 0]);
        });
    }
}

#[test]
fn a_forced_roll_whose_plan_was_cut_short_still_replaces_every_instance() {
    let mut blueprint = super::rolling::workers(3);
    blueprint.groups[0].up_to_date = 3;
    on(&blueprint, async |trial| {
        trial.selection.borrow_mut().force = true;
        trial.kill_when(|_| trial.latest().is_some()).await;
        trial.lose_events(2);
        trial.completes().await;
        assert_eq!(trial.lost_originals(), [0, 1, 2]);
    });
}
