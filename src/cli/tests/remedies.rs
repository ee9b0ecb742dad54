//! Each command that a halt suggests is parsed as noderoll's own command line, and carried out in the simulator.

use clap::Parser;

use crate::cli::args::{Cli, CliCommand};
use crate::config::{Flags, Settings};
use crate::roll::fleet::{Process, Role};
use crate::roll::halt::Cause;
use crate::roll::hooks::{Hook, HookPoint, Script};
use crate::roll::remedy::next_steps;
use crate::roll::state::Status;
use crate::roll::strategy::OnDrainTimeout;
use crate::sim::tests::{Blueprint, Defect, End, Trial, on, pinned_pod, sleep, workers};

async fn follow(trial: &Trial, command: &str) -> End {
    let strategy = trial.strategy().clone();
    match Cli::try_parse_from(command.split(' ')).unwrap().command {
        CliCommand::Resume { take_up, exceptions } => {
            let settings = Settings::new(Flags { strategy: take_up.strategy, ..Flags::default() });
            *trial.strategy() = settings.strategy(&strategy).unwrap();
            trial.exceptions.replace(exceptions.alone());
            trial.says_resume.set(true);
        }
        CliCommand::Abort(_) => trial.abort().await,
        CliCommand::Roll { plan, yes: true, .. } => _ = trial.selection.replace(Settings::new(plan.flags).selection()),
        _ => panic!("{command} does not lead on"),
    }
    trial.run().await
}

/// Follows each alternative from the same halt, after `mend` where the step says "then". Returns the advice.
fn each_step_works(
    blueprint: &Blueprint,
    cause: Cause,
    breaks: fn(&Trial),
    mend: fn(&Trial),
    flags: &[&str],
) -> &'static str {
    let mut advice = "";
    for (nth, flag) in flags.iter().chain(&["abort"]).enumerate() {
        on(blueprint, async |trial| {
            breaks(trial);
            trial.halts(cause).await;
            let steps = next_steps(&trial.roll());
            advice = trial.advice();
            assert!(steps.len() == flags.len() + 1 && steps[nth].command.contains(flag), "{steps:?}");
            if steps[nth].purpose.starts_with("Then") {
                mend(trial);
            }
            let ending = if *flag == "abort" { Status::Aborted } else { Status::Completed };
            assert_eq!(follow(trial, &steps[nth].command).await, End::Stopped(ending), "{:?}", steps[nth]);
            trial.assert_tidy().await;
        });
    }
    advice
}

fn free_the_pod(trial: &Trial) {
    trial.world().change_workload(0, |ledger| ledger.max_unavailable = Some(1));
}

#[test]
fn a_drain_that_times_out() {
    let flags = ["resume", "--skip", "--force-drain"];
    each_step_works(&pinned_pod(2), Cause::DrainTimeout, |_| {}, free_the_pod, &flags);
    let skips = |trial: &Trial| trial.strategy().rules.on_drain_timeout = OnDrainTimeout::Skip;
    each_step_works(&pinned_pod(2), Cause::NodesSkipped, skips, free_the_pod, &flags);
}

#[test]
fn a_lack_of_capacity_is_not_blamed_on_the_template() {
    let breaks = |trial: &Trial| trial.world().groups[0].out_of_capacity = true;
    let advice = each_step_works(&workers(2), Cause::ReplacementTimeout, breaks, Trial::heal, &["resume"]);
    assert!(advice.contains("no capacity") && !advice.contains("template"), "{advice}");
}

#[test]
fn a_slow_boot() {
    let mut blueprint = workers(1);
    blueprint.groups[0].timings.boot = 1300.0;
    let advice =
        each_step_works(&blueprint, Cause::ReplacementTimeout, |_| {}, |_| {}, &["resume", "--validation-timeout"]);
    assert!(advice.contains("revert the launch template"));
}

#[test]
fn a_bad_image_whose_revert_is_a_new_version_costs_no_old_node() {
    on(&workers(2), async |trial| {
        trial.change_app("web", |app| app.defect = Some(Defect::CRASH_LOOP));
        trial.halts(Cause::WorkloadFailed).await;
        trial.world().groups[0].copies.insert(3, 1);
        trial.set_version(0, 3);
        sleep(30.0).await;
        let keep = next_steps(&trial.roll()).remove(1);
        assert_eq!(follow(trial, &keep.command).await, End::Stopped(Status::Completed));
        assert!(trial.lost_originals().is_empty(), "{keep:?}");
        trial.assert_tidy().await;
    });
}

#[test]
fn a_hook_that_fails() {
    let breaks = |trial: &Trial| {
        trial.strategy().rules.hooks = [(Hook::AfterDrain, Script::new("x"))].into();
        trial.network.failing.set(Some(HookPoint::Hook(Hook::AfterDrain)));
    };
    each_step_works(
        &workers(2),
        Cause::HookFailed,
        breaks,
        |trial| trial.network.failing.set(None),
        &["resume", "--after-drain="],
    );
}

#[test]
fn the_last_target_of_a_load_balancer() {
    let mut blueprint = workers(1);
    blueprint.groups[0].has_balancer = true;
    each_step_works(&blueprint, Cause::LastTarget, |_| {}, |_| {}, &["--surge-by grow"]);
}

#[test]
fn a_suspended_process() {
    let breaks = |trial: &Trial| {
        trial.world().groups[0].suspended.insert(Process::Launch);
        trial.world().reconcile(0);
    };
    on(&workers(2), async |trial| {
        breaks(trial);
        trial.halts(Cause::ProcessSuspended).await;
        trial.world().groups[0].suspended.clear();
        trial.world().reconcile(0);
        assert_eq!(follow(trial, &next_steps(&trial.roll())[0].command).await, End::Stopped(Status::Completed));
    });
}

#[test]
fn version_skew_takes_three_commands_which_end_with_everything_rolled() {
    on(&Blueprint::kops(2), async |trial| {
        trial.selection.borrow_mut().roles = [Role::Node].into();
        let canary = trial.world().machines.len();
        let skewing = async {
            trial.until(|world| world.machines.get(canary).is_some_and(|machine| machine.node.is_some())).await;
            trial.world().change_node(canary, |node| node.kubelet_minor = Some(35));
        };
        assert_eq!(trial.run_with(skewing).await, End::Stopped(Status::Halted));
        let mut ends = Vec::new();
        for step in next_steps(&trial.roll()) {
            ends.push(follow(trial, &step.command).await);
        }
        assert_eq!(ends, [Status::Aborted, Status::Completed, Status::Completed].map(End::Stopped));
        assert_eq!(trial.lost_originals(), [1, 2, 3, 4, 5, 6, 7], "the bastion was never selected");
    });
}

#[test]
fn the_roll_that_removes_leftover_marks_spares_a_skipped_node() {
    on(&pinned_pod(2), async |trial| {
        trial.halts(Cause::DrainTimeout).await;
        let waiting = trial.roll().updates.values().find(|update| update.is_queued()).unwrap().instance.clone();
        let skip = format!("noderoll resume test --cloudonly --skip {waiting}");
        assert_eq!(follow(trial, &skip).await, End::Stopped(Status::Completed));
        let lost = trial.lost_originals();
        trial.strategy().cloud_only = false;
        assert_eq!(follow(trial, &next_steps(&trial.roll())[0].command).await, End::Stopped(Status::Completed));
        assert_eq!(trial.lost_originals(), lost);
        trial.assert_tidy().await;
    });
}

#[test]
fn a_replacement_that_does_not_drain_is_named_and_stays_when_its_node_is_skipped() {
    for is_reverted in [false, true] {
        on(&pinned_pod(1), async |trial| {
            let halt = trial.halts(Cause::DrainTimeout).await;
            assert!(halt.message.contains("ask its owner"), "no replica makes room under maxUnavailable: 0");
            // The old node is cordoned, so the new pod lands on its replacement.
            trial.world().change_workload(0, |ledger| ledger.replicas = 2);
            if is_reverted {
                trial.set_version(0, 1);
                sleep(60.0).await;
                trial.says_resume.set(true);
                assert!(trial.halts(Cause::DrainTimeout).await.message.contains("its surplus replacement"));
                assert!(next_steps(&trial.roll()).iter().all(|step| !step.command.contains("--force-drain")));
            } else {
                sleep(60.0).await;
                let skip = next_steps(&trial.roll()).remove(1).command;
                assert_eq!(follow(trial, &skip).await, End::Stopped(Status::Completed));
                assert!(trial.status().contains("would not leave the replacement"));
                assert!(next_steps(&trial.roll())[0].command.starts_with("noderoll replace"));
                assert_eq!(trial.world().members(0).filter(|(_, it)| it.doomed.is_none()).count(), 2);
            }
        });
    }
}
