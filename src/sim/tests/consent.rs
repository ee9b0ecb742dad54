//! What a person or their command has to allow is never taken as allowed.

use super::rolling::{is_draining, workers};
use super::trial::{End, Trial, on, sleep};
use crate::roll::action::CloudAction;
use crate::roll::actor::Actor;
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::hooks::{Hook, HookPoint, Script};
use crate::roll::state::Status;
use crate::roll::strategy::PauseAfter;
use crate::sim::blueprint::GroupSpec;

/// Someone else does it, long enough before the roll that the replacement is up.
async fn put_in_standby(trial: &Trial, machine: usize) {
    let (group, instance) = {
        let world = trial.world();
        (world.groups[world.machines[machine].group].spec.name.as_str().into(), world.machines[machine].id.clone())
    };
    trial.world().act(&CloudAction::EnterStandby { group, instance }).unwrap();
    sleep(60.0).await;
}

async fn pauses_with(trial: &Trial, lost: usize) {
    assert_eq!(trial.run().await, End::Stopped(Status::Paused));
    assert_eq!((trial.lost_originals().len(), is_draining(&trial.world())), (lost, false));
}

#[test]
fn an_instance_in_standby_waits_for_the_approval_of_the_group_before() {
    let mut blueprint = workers(2);
    blueprint.groups.push(GroupSpec::new("others", Role::Node, 1));
    on(&blueprint, async |trial| {
        trial.strategy().parallel_groups = 1;
        trial.strategy().pause_after = [PauseAfter::Group].into();
        put_in_standby(trial, 2).await;
        pauses_with(trial, 2).await;
        trial.completes().await;
    });
}

#[test]
fn instances_in_standby_are_approved_one_by_one() {
    on(&workers(2), async |trial| {
        trial.strategy().pause_after = [PauseAfter::Instance].into();
        put_in_standby(trial, 0).await;
        put_in_standby(trial, 1).await;
        pauses_with(trial, 1).await;
        trial.completes().await;
    });
}

#[test]
fn an_instance_in_standby_waits_for_the_window_to_open() {
    let mut blueprint = workers(2);
    blueprint.groups[0].up_to_date = 1;
    on(&blueprint, async |trial| {
        put_in_standby(trial, 1).await;
        trial.pause_wanted.replace(Some(Actor::WindowEnd));
        pauses_with(trial, 0).await;
        trial.pause_wanted.take();
        trial.completes().await;
    });
}

#[test]
fn a_validation_that_passed_before_a_halt_runs_again() {
    on(&workers(1), async |trial| {
        trial.strategy().validation_command = Some(Script::new("check"));
        trial.strategy().rules.hooks = [(Hook::BeforeDrain, Script::new("notify"))].into();
        trial.network.failing.set(Some(HookPoint::Hook(Hook::BeforeDrain)));
        trial.halts(Cause::HookFailed).await;
        assert_eq!(trial.network.commands.take()[0].1.point, HookPoint::ValidateBefore);

        trial.network.failing.set(Some(HookPoint::ValidateBefore));
        trial.halts(Cause::ValidationTimeout).await;
        assert_eq!(trial.lost_originals(), [0; 0]);
    });
}
