//! Reads that are far behind, or a watch that is silent. Time proves nothing, so a roll may be slower but not unsafe.

use super::rolling::{completes_with, workers};
use super::trial::{Trial, on, sleep};
use crate::ports::Cluster;
use crate::roll::action::CloudAction;
use crate::roll::halt::Cause;
use crate::roll::hooks::{HookPoint, Script};
use crate::roll::strategy::{Amount, SurgeBy};
use crate::sim::world::Effect;

/// Runs the test on three workers, with AWS's reads 25 s behind and then 120 s.
fn far_behind(surge_by: SurgeBy, test: impl AsyncFn(&Trial)) {
    let mut blueprint = workers(3);
    blueprint.groups[0].leeway = 1;
    for lag in [25.0, 120.0] {
        on(&blueprint, async |trial| {
            trial.strategy().rules.surge_by = surge_by;
            trial.network.weather.borrow_mut().cloud_lag = lag;
            trial.network.weather.borrow_mut().lag_is_constant = true;
            test(trial).await;
        });
    }
}

fn sizes(trial: &Trial) -> (u32, u32) {
    let world = trial.world();
    (world.groups[0].desired, world.groups[0].max)
}

#[test]
fn growing_terminates_nothing_for_a_replacement_that_never_joins() {
    far_behind(SurgeBy::Grow, async |trial| {
        trial.world().groups[0].bad_versions.insert(2);
        trial.halts(Cause::ReplacementTimeout).await;
        assert_eq!(trial.lost_originals(), [0; 0]);
    });
}

#[test]
fn growing_ends_at_the_size_that_it_began_with() {
    far_behind(SurgeBy::Grow, async |trial| {
        trial.completes().await;
        assert_eq!((sizes(trial), trial.world().machines.len()), ((3, 4), 6));
    });
}

fn abort_after_a_lost_reply(surge_by: SurgeBy) {
    far_behind(surge_by, async |trial| {
        trial.network.weather.borrow_mut().loses_reply_to = Some(|effect| {
            matches!(effect, Effect::Cloud(CloudAction::EnterStandby { .. } | CloudAction::RaiseDesired { .. }))
        });
        trial.kill_when(|world| world.groups[0].launching > 0).await;
        trial.aborts().await;
        assert_eq!((sizes(trial), trial.lost_originals().len(), trial.world().filled(0)), ((3, 4), 0, 3));
    });
}

#[test]
fn an_abort_after_a_lost_reply_leaves_nothing_in_standby() {
    abort_after_a_lost_reply(SurgeBy::Standby);
}

#[test]
fn an_abort_after_a_lost_reply_leaves_no_growth() {
    abort_after_a_lost_reply(SurgeBy::Grow);
}

#[test]
fn a_silent_watch_does_not_break_max_unavailable() {
    let mut blueprint = workers(3);
    blueprint.groups[0].up_to_date = 1;
    on(&blueprint, async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(0);
        trial.strategy().validation_command = Some(Script::new("check"));
        completes_with(trial, async {
            let latest = || trial.network.commands.borrow().last().map(|(_, command)| command.point);
            trial.until(|_| latest() == Some(HookPoint::ValidateAfter)).await;
            trial.silence_watch();
            trial.set_ready(0, false);
            sleep(120.0).await;
            assert_eq!(trial.lost_originals().len(), 1);
            trial.heal();
        })
        .await;
    });
}

#[test]
fn the_simulated_cache_syncs_with_a_lagging_watch_and_not_with_a_silent_one() {
    on(&workers(1), async |trial| {
        let seems_ready = || trial.sim.cache().unwrap().nodes().all(|node| node.ready);
        trial.network.weather.borrow_mut().watch_lag = 20.0;
        trial.set_ready(0, false);
        assert!(seems_ready());
        trial.sim.sync_cache().await.unwrap();
        assert!(!seems_ready());

        trial.silence_watch();
        sleep(1.0).await;
        trial.set_ready(0, true);
        assert!(trial.sim.sync_cache().await.is_err());
        sleep(60.0).await;
        assert!(!seems_ready());
    });
}
