//! The user's commands, readiness gates and fixed waits.

use std::cell::Cell;

use super::rolling::{completes_watched, is_draining, workers};
use super::trial::{End, Trial, on, sleep};
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::hooks::{Hook, HookPoint, Script};
use crate::roll::state::Status;
use crate::roll::strategy::Amount;
use crate::roll::strategy::PauseAfter;
use crate::roll::time::Duration;
use crate::roll::world::Machine;

fn with_every_command(trial: &Trial) {
    let hooks = [Hook::BeforeDrain, Hook::AfterDrain, Hook::BeforeTerminate, Hook::AfterTerminate];
    trial.strategy().rules.hooks = hooks.map(|hook| (hook, Script::new("notify --token s3cret"))).into();
    trial.strategy().validation_command = Some(Script::new("check"));
}

fn hook_points(trial: &Trial) -> Vec<HookPoint> {
    trial.network.commands.borrow().iter().map(|(_, command)| command.point).collect()
}

#[test]
fn commands_run_in_order_at_their_points_and_their_text_is_not_journaled() {
    on(&workers(2), async |trial| {
        with_every_command(trial);
        trial.strategy().rules.post_drain_delay = Duration::from_secs(40);
        let seen = Cell::new(0);
        let watch = trial.until(|world| {
            for (_, command) in &trial.network.commands.borrow()[seen.replace(hook_points(trial).len())..] {
                let index = world.find_machine(&command.instance).unwrap();
                let (machine, has_pods) =
                    (&world.machines[index], world.pods_on(index).any(|pod| pod.workload.is_some()));
                let is_right = match command.point {
                    HookPoint::ValidateBefore | HookPoint::Hook(Hook::BeforeDrain) => {
                        !machine.node.as_ref().unwrap().is_cordoned()
                    }
                    HookPoint::Hook(Hook::AfterDrain | Hook::BeforeTerminate) => !has_pods && machine.doomed.is_none(),
                    HookPoint::ValidateAfter if index == 0 && machine.doomed.is_none() => !has_pods,
                    HookPoint::Hook(Hook::AfterTerminate) | HookPoint::ValidateAfter => {
                        machine.power == Machine::Terminated
                    }
                };
                assert!(is_right && command.node.is_some(), "{command:?}");
            }
            false
        });
        completes_watched(trial, watch).await;
        // The canary is also validated before its termination.
        let mut expected = HookPoint::ALL.repeat(2);
        expected.insert(3, HookPoint::ValidateAfter);
        assert_eq!(hook_points(trial), expected);
        let commands = trial.network.commands.borrow();
        assert!(commands[4].0.duration_since(commands[2].0) >= Duration::from_secs(43));
        assert!(!(format!("{:?}", trial.events()) + &trial.story()).contains("s3cret"));
    });
}

#[test]
fn a_failed_hook_halts_and_runs_again_on_resume() {
    for (hook, lost) in [(Hook::BeforeDrain, 0), (Hook::AfterDrain, 0), (Hook::AfterTerminate, 1)] {
        on(&workers(2), async |trial| {
            with_every_command(trial);
            trial.network.failing.set(Some(HookPoint::Hook(hook)));
            assert!(trial.halts(Cause::HookFailed).await.message.contains(&format!("{hook} command")));
            assert_eq!(trial.lost_originals().len(), lost);
            trial.network.failing.set(None);
            trial.completes().await;
            // Before the cordon, the validation runs again too.
            assert_eq!(hook_points(trial).len(), if hook == Hook::BeforeDrain { 15 } else { 14 });
        });
    }
}

#[test]
fn a_hook_that_a_crash_or_a_pause_cut_short_runs_again() {
    for crashes in [false, true] {
        on(&workers(1), async |trial| {
            trial.strategy().rules.hooks = [(Hook::AfterDrain, Script::new("x"))].into();
            let end = trial.run_with(async {
                trial.until(|_| !hook_points(trial).is_empty()).await;
                if crashes { trial.network.kill() } else { trial.pause().await }
            });
            assert_ne!(end.await, End::Stopped(Status::Completed));
            sleep(7200.0).await;
            trial.completes().await;
            assert_eq!(hook_points(trial).len(), 2);
        });
    }
}

#[test]
fn a_validation_command_is_retried_and_nothing_goes_on_without_it() {
    for (point, surge, cause, lost) in [
        (HookPoint::ValidateBefore, 1, Cause::ValidationTimeout, 0),
        (HookPoint::ValidateAfter, 1, Cause::WorkloadFailed, 0),
        (HookPoint::ValidateAfter, 0, Cause::ValidationTimeout, 1),
    ] {
        on(&workers(3), async |trial| {
            trial.strategy().rules.max_surge = Amount::Count(surge);
            trial.strategy().validation_command = Some(Script::new("check"));
            trial.network.failing.set(Some(point));
            assert!(trial.halts(cause).await.message.contains(&point.to_string()));
            assert!(trial.lost_originals().len() == lost && hook_points(trial).len() > 50);
            trial.network.failing.set(None);
            trial.completes().await;
        });
    }
}

#[test]
fn nothing_is_drained_until_the_replacement_carries_the_gate_label() {
    on(&workers(1), async |trial| {
        trial.strategy().rules.readiness_gates = [("gpu".into(), "ready".into())].into();
        let label =
            |value: &str| trial.world().change_node(1, |node| _ = node.labels.insert("gpu".into(), value.into()));
        let halting = trial.run_with(async {
            sleep(60.0).await;
            label("soon");
        });
        assert_eq!(halting.await, End::Stopped(Status::Halted));
        assert!(trial.roll().halt().cloned().unwrap().message.contains("lacks the label gpu=ready"));
        assert!(trial.lost_originals().is_empty() && !is_draining(&trial.world()));
        label("ready");
        trial.completes().await;
    });
}

#[test]
fn an_interval_and_stay_valid_each_separate_one_instance_from_the_next() {
    for is_interval in [false, true] {
        on(&workers(2), async |trial| {
            let wait = Duration::from_mins(20);
            if is_interval {
                trial.strategy().rules.intervals = [(Role::Node, wait)].into();
            } else {
                trial.strategy().stay_valid = wait;
            }
            trial.completes().await;
            let world = trial.world();
            assert!(world.machines[0].doomed.unwrap().duration_since(world.machines[1].doomed.unwrap()).abs() > wait);
        });
    }
}

#[test]
fn pause_after_instance_holds_between_instances_whatever_the_surge() {
    on(&workers(3), async |trial| {
        trial.strategy().pause_after = [PauseAfter::Instance].into();
        trial.strategy().rules.max_surge = "3".parse().unwrap();
        for replaced in [1, 2] {
            assert_eq!(trial.run().await, End::Stopped(Status::Paused));
            assert_eq!((trial.lost_originals().len(), trial.world().machines.len()), (replaced, 3 + replaced));
        }
        trial.completes().await;
    });
}
