//! Reads that fail, lag or have grown old support no destructive step.

use super::rolling::{completes_with, is_draining, workers};
use super::trial::{on, sleep};
use crate::roll::read::ReadError;
use crate::roll::time::Duration;
use crate::sim::blueprint::Blueprint;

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
fn a_scale_out_just_before_a_cordon_is_seen() {
    for seconds_before in [2.0, 4.0, 6.0] {
        let mut blueprint = workers(2);
        blueprint.groups[0].leeway = 1;
        on(&blueprint, async |trial| {
            trial.strategy().settle = Duration::from_mins(1);
            completes_with(trial, async {
                trial.until(|world| world.pods_on(2).any(|pod| pod.pod.ready)).await;
                sleep(60.0 - seconds_before).await;
                assert!(trial.resize(0, 1));
                trial.until(is_draining).await;
                assert!(trial.world().machines.len() == 4 && trial.world().is_working(3));
            })
            .await;
        });
    }
}

#[test]
fn after_the_machine_has_slept_a_canary_settles_again() {
    on(&workers(2), async |trial| {
        trial.strategy().settle = Duration::from_mins(1);
        completes_with(trial, async {
            trial.until(|world| world.pods_on(2).any(|pod| pod.pod.ready)).await;
            sleep(50.0).await;
            trial.network.weather.borrow_mut().clock_skew = 3600.0;
            let woke = trial.world().now;
            trial.until(is_draining).await;
            assert!(trial.world().now.duration_since(woke) >= Duration::from_mins(1));
        })
        .await;
    });
}
