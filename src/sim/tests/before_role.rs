//! `--before-role`, with a command that moves each role's launch templates.

use super::crashes::at_every_crash_point;
use super::trial::{End, Trial, on, sleep};
use crate::roll::event::Event;
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::hooks::Script;
use crate::roll::state::Status;
use crate::roll::strategy::PauseAfter;
use crate::roll::time::Duration;
use crate::sim::blueprint::Blueprint;

const ROLES: [Role; 3] = [Role::Bastion, Role::ControlPlane, Role::Node];

fn small_cluster() -> Blueprint {
    let mut blueprint = Blueprint::kops(2);
    blueprint.groups.retain(|group| !group.name.ends_with("-b") && !group.name.ends_with("-c"));
    blueprint
}

/// Nothing is stale until the command has run.
async fn before_an_upgrade(trial: &Trial) {
    let groups = trial.world().groups.len();
    (0..groups).for_each(|group| trial.set_version(group, 1));
    sleep(60.0).await;
    trial.network.weather.borrow_mut().cloud_lag = 3.0;
    trial.strategy().before_role = Some(Script::new("kops update cluster --yes"));
    trial.strategy().settle = Duration::from_secs(2);
}

async fn upgrades(trial: &Trial) {
    if trial.latest().is_none_or(|roll| roll.status() != Status::Completed) {
        assert_eq!(trial.run().await, End::Stopped(Status::Completed));
    }
    trial.strategy().before_role = None;
    trial.assert_rolled().await;
    assert_eq!(trial.lost_originals().len(), trial.network.referee.borrow().originals);
}

#[test]
fn each_role_is_rolled_to_what_its_command_made_before_the_next_command_runs() {
    on(&Blueprint::kops(2), async |trial| {
        before_an_upgrade(trial).await;
        upgrades(trial).await;
        assert_eq!(*trial.network.role_commands.borrow(), ROLES);
        let story = trial.story();
        let place = |words: &str| story.rfind(words).unwrap();
        assert!(place("control-plane-c is finished") < place("for the node role\n"));
        let changes: Vec<_> = trial.events().iter().flat_map(Event::changes).collect();
        assert_eq!(
            changes[0],
            "1 instance of bastions from lt-0 version 1 to lt-0 version 2 (image: ami-0001 -> ami-0002)"
        );
    });
}

#[test]
fn an_upgrade_survives_a_crash_at_any_point_and_repeats_no_command_that_is_on_record() {
    at_every_crash_point(&small_cluster(), before_an_upgrade, async |trial| {
        upgrades(trial).await;
        let mut runs = trial.network.role_commands.borrow().clone();
        assert!(runs.len() <= ROLES.len() + 1, "{runs:?}");
        runs.dedup();
        assert_eq!(runs, ROLES);
    });
}

#[test]
fn templates_of_later_roles_may_move_early_and_those_of_a_finished_role_may_not() {
    on(&small_cluster(), async |trial| {
        before_an_upgrade(trial).await;
        let moving = async {
            trial.until(|world| world.machines[0].doomed.is_some()).await;
            trial.set_version(2, 2);
            trial.until(|world| world.machines[2].doomed.is_some() || world.machines[3].doomed.is_some()).await;
            trial.set_version(1, 3);
        };
        assert_eq!(trial.run_with(moving).await, End::Stopped(Status::Halted));
        assert!(trial.roll().halt().unwrap().message.contains("control-plane-a moved"));
    });
}

#[test]
fn a_command_that_fails_halts_before_its_role_and_runs_again_on_resume() {
    on(&small_cluster(), async |trial| {
        before_an_upgrade(trial).await;
        trial.network.role_command_fails.set(true);
        assert!(trial.halts(Cause::HookFailed).await.message.contains("before-role command for the bastion role"));
        trial.network.role_command_fails.set(false);
        upgrades(trial).await;
        assert_eq!(trial.network.role_commands.borrow()[1..], ROLES);
    });
}

#[test]
fn an_approval_comes_before_the_next_roles_command() {
    on(&small_cluster(), async |trial| {
        before_an_upgrade(trial).await;
        trial.strategy().pause_after = [PauseAfter::Role].into();
        for roles in [1, 2] {
            assert_eq!(trial.run().await, End::Stopped(Status::Paused));
            assert_eq!(*trial.network.role_commands.borrow(), ROLES[..roles]);
        }
        upgrades(trial).await;
    });
}
