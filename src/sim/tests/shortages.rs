//! Launches that fail for quota, addresses or capacity.

use super::rolling::{completes_with, is_draining, workers};
use super::trial::{End, Trial, on, sleep};
use crate::roll::event::Event;
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, SurgeBy};
use crate::roll::time::Duration;
use crate::sim::blueprint::{Blueprint, GroupSpec};

/// Each instance takes a minute to boot, and no wait may last more than two.
fn impatient(blueprint: &mut Blueprint, test: impl AsyncFnOnce(&Trial)) {
    blueprint.groups.iter_mut().for_each(|group| group.timings.join = 60.0);
    on(blueprint, async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(8);
        trial.strategy().validation_timeout = Duration::from_mins(2);
        test(trial).await;
    });
}

fn surging(trial: &Trial) -> usize {
    trial.roll().surges(&"nodes".into()).count()
}

#[test]
fn a_quota_narrows_the_surge_and_the_roll_completes() {
    for (surge_by, max_draining) in [(SurgeBy::Standby, None), (SurgeBy::Standby, Some(1)), (SurgeBy::Grow, Some(2))] {
        impatient(&mut workers(24), async |trial| {
            trial.set_quota(2);
            trial.strategy().rules.surge_by = surge_by;
            trial.strategy().max_draining = max_draining;
            completes_with(trial, async {
                trial.until(|world| world.machines[..24].iter().filter(|it| it.doomed.is_some()).count() >= 12).await;
                assert!(surging(trial) <= 4, "{} surge", surging(trial));
            })
            .await;
            assert!(
                trial.story().contains("the surge of nodes narrows to 3, since a launch failed: You have requested")
            );
        });
    }
}

#[test]
fn the_surge_widens_again_when_the_shortage_ends() {
    impatient(&mut workers(40), async |trial| {
        trial.set_quota(1);
        completes_with(trial, async {
            trial.until(|world| world.machines[..40].iter().filter(|it| it.doomed.is_some()).count() >= 8).await;
            assert!(surging(trial) <= 3);
            trial.world().quota = None;
            sleep(90.0).await;
            assert!(surging(trial) >= 7 && !trial.roll().is_narrowed(&"nodes".into()));
        })
        .await;
    });
}

#[test]
fn a_group_that_can_launch_nothing_halts_the_roll_only_once_no_other_can() {
    let mut blueprint = workers(2);
    blueprint.groups.push(GroupSpec::new("others", Role::Node, 8));
    impatient(&mut blueprint, async |trial| {
        trial.strategy().parallel_groups = 2;
        trial.strategy().rules.max_surge = Amount::Count(1);
        trial.world().groups[0].out_of_capacity = true;
        assert!(trial.halts(Cause::ReplacementTimeout).await.message.contains("sufficient capacity"));
        assert_eq!(trial.lost_originals(), Vec::from_iter(2..10));
        trial.heal();
        trial.completes().await;
    });
}

#[test]
fn a_drain_that_loses_its_replacement_in_a_shortage_still_has_a_deadline() {
    let mut blueprint = workers(4);
    blueprint.groups[0].timings.pod_stop = 60.0;
    impatient(&mut blueprint, async |trial| {
        trial.strategy().rules.surge_by = SurgeBy::Grow;
        trial.strategy().max_draining = Some(1);
        trial.set_quota(2);
        let losing = async {
            trial.until(is_draining).await;
            while !trial.roll().is_narrowed(&"nodes".into()) {
                sleep(0.5).await;
            }
            let lost = trial.roll().active_drains().next().unwrap().replacement().cloned().unwrap();
            let mut world = trial.world();
            let machine = world.find_machine(&lost).unwrap();
            world.groups[0].out_of_capacity = true;
            world.power_off(machine);
        };
        assert_eq!(trial.run_with(losing).await, End::Stopped(Status::Halted));
        assert_eq!(trial.roll().halt().unwrap().cause, Cause::ReplacementTimeout);
    });
}

#[test]
fn a_launch_that_fails_for_another_reason_narrows_nothing() {
    impatient(&mut workers(4), async |trial| {
        trial.world().groups[0].lacks_image = true;
        trial.halts(Cause::ReplacementTimeout).await;
        assert!(!trial.events().iter().any(|event| matches!(event, Event::SurgeNarrowed { .. })));
    });
}
