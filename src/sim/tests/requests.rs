//! `replace` while a roll is running, paused or halted.

use super::crashes::at_every_crash_point;
use super::rolling::{completes_with, has_standby, is_draining, workers};
use super::trial::{End, Trial, on, sleep};
use super::trouble::pinned_pod;
use crate::app::replacing;
use crate::config::{Settings, from_request};
use crate::roll::admit::{Admission, Command, admit, awaits_person};
use crate::roll::event::Ending;
use crate::roll::fleet::{Lifecycle, Role};
use crate::roll::halt::Cause;
use crate::roll::hooks::Script;
use crate::roll::remedy::next_steps;
use crate::roll::report::Report;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, PauseAfter, Strategy, SurgeBy};
use crate::sim::blueprint::{Blueprint, Defect, GroupSpec};
use crate::sim::world::World;

impl Trial {
    /// Names the machine by its node, where it has one.
    fn settings_to_replace(&self, machine: usize) -> Settings {
        let world = self.world();
        let (truth, group) = (&world.machines[machine], &world.groups[world.machines[machine].group]);
        let name = truth.node.as_ref().map_or(&*truth.id, |node| &node.name);
        self.network
            .referee
            .borrow_mut()
            .knowledge
            .selected
            .entry(group.spec.name.as_str().into())
            .or_insert(group.spec.size);
        let request = serde_json::json!({"instance": name, "ignorePreflight": "all"}).to_string();
        Settings::new(from_request(request.as_bytes()).unwrap()).for_replace().unwrap()
    }

    /// One process of `noderoll replace`, where no runner is at work.
    async fn replace(&self, machine: usize) -> End {
        self.says_replace.replace(Some(self.settings_to_replace(machine)));
        self.run().await
    }

    /// The same beside a runner. False if it was refused.
    async fn request(&self, machine: usize) -> bool {
        let (settings, connections) = (self.settings_to_replace(machine), self.connections());
        let Ok(event) = Box::pin(replacing::request(&connections, &self.roll(), &settings, "tester".into())).await
        else {
            return false;
        };
        self.command(event.clone()).await;
        self.events().contains(&event)
    }

    fn has_replaced(&self, machine: usize) -> bool {
        let id = self.world().machines[machine].id.clone();
        self.roll().updates.get(&id).is_some_and(|update| update.ending() == Some(Ending::Replaced))
    }

    async fn pause_when(&self, condition: fn(&World) -> bool) {
        let pausing = async {
            self.until(condition).await;
            self.pause().await;
        };
        assert_eq!(self.run_with(pausing).await, End::Stopped(Status::Paused));
    }

    /// Some original machine of the group on which the roll has not begun.
    fn waiting_in(&self, group: usize) -> usize {
        let (roll, world) = (self.roll(), self.world());
        let is_waiting = |id| roll.updates.get(id).is_none_or(|update| update.is_queued());
        world.members(group).find(|(_, machine)| is_waiting(&machine.id)).unwrap().0
    }
}

#[test]
fn a_requested_worker_goes_between_two_members_and_no_other_worker_goes_with_it() {
    on(&Blueprint::kops(2), async |trial| {
        completes_with(trial, async {
            trial.until(|world| world.machines[1].doomed.is_some()).await;
            assert!(trial.request(7).await);
            trial.until(|world| world.machines[2].doomed.is_some() || world.machines[3].doomed.is_some()).await;
            assert!(trial.has_replaced(7));
            assert_eq!(trial.lost_originals().iter().filter(|machine| **machine >= 4).count(), 1);
        })
        .await;
    });
}

#[test]
fn a_node_outside_the_selection_is_replaced_and_its_stale_peers_are_not() {
    let mut blueprint = workers(3);
    blueprint.groups.push(GroupSpec { zones: 2, ..GroupSpec::new("others", Role::Node, 3) });
    on(&blueprint, async |trial| {
        trial.selection.borrow_mut().asgs = ["nodes".into()].into();
        let end = trial.run_with(async {
            trial.until(is_draining).await;
            assert!(trial.request(4).await);
        });
        assert_eq!(end.await, End::Stopped(Status::Completed));
        assert_eq!(trial.lost_originals(), [0, 1, 2, 4]);
        trial.assert_tidy().await;
    });
}

#[test]
fn a_pause_in_mid_drain_stands_and_only_the_requested_node_goes() {
    for (stop, surge_by) in [
        (is_draining as fn(&_) -> bool, SurgeBy::Standby),
        (has_standby, SurgeBy::Standby),
        (is_draining, SurgeBy::Grow),
    ] {
        on(&workers(4), async |trial| {
            trial.strategy().rules.surge_by = surge_by;
            trial.pause_when(stop).await;
            let machine = trial.waiting_in(0);
            assert_eq!(trial.replace(machine).await, End::Stopped(Status::Paused));
            assert!(trial.has_replaced(machine) && trial.roll().failed_request.is_none());
            assert_eq!(
                (trial.lost_originals(), trial.roll().paused_by().cloned()),
                (vec![machine], Some("tester".into()))
            );
            trial.completes().await;
        });
    }
}

#[test]
fn a_halt_stands_with_its_cause_and_its_time_and_the_stuck_node_is_left_alone() {
    on(&pinned_pod(3), async |trial| {
        let halt = trial.halts(Cause::DrainTimeout).await;
        let (at, machine) = (trial.roll().halted_at, trial.waiting_in(0));
        assert_eq!(trial.replace(machine).await, End::Stopped(Status::Halted));
        assert_eq!((trial.roll().halt(), trial.roll().halted_at), (Some(&halt), at));
        assert_eq!(trial.lost_originals(), [machine]);
        assert!(!awaits_person(&trial.roll()));
        trial.aborts().await;
    });
}

#[test]
fn a_request_that_fails_leaves_the_pause_and_says_why() {
    on(&workers(3), async |trial| {
        trial.pause_when(has_standby).await;
        trial.world().groups[0].out_of_capacity = true;
        assert_eq!(trial.replace(trial.waiting_in(0)).await, End::Stopped(Status::Paused));
        let report = Report::new(&trial.roll(), None, trial.now());
        assert!(report.failed_request.is_some() && report.halt.is_none() && report.requested.len() == 1);
        assert!(report.next[0].command.starts_with("noderoll replace test simulated-"));
        assert_eq!(trial.lost_originals(), [0; 0]);
        trial.heal();
        trial.completes().await;
    });
}

#[test]
fn a_moved_target_that_a_request_accepts_still_needs_a_person_for_the_rest() {
    on(&pinned_pod(3), async |trial| {
        trial.halts(Cause::DrainTimeout).await;
        trial.set_version(0, 3);
        sleep(30.0).await;
        let machine = trial.waiting_in(0);
        assert_eq!(trial.replace(machine).await, End::Stopped(Status::Halted));
        assert!(trial.has_replaced(machine));
        let roll = trial.roll();
        assert!(matches!(
            admit(Some(&roll), Command::Roll, &roll.spec.selection, &"a job".into()),
            Admission::Refused(..)
        ));
    });
}

#[test]
fn a_second_member_is_refused_while_the_first_is_in_mid_replacement() {
    on(&Blueprint::kops(1), async |trial| {
        trial.pause_when(|world| world.machines[1].doomed.is_some()).await;
        let events = trial.events().len();
        assert!(matches!(trial.replace(2).await, End::Refused(why) if why.contains("one at a time")));
        assert_eq!(trial.events().len(), events);
    });
}

#[test]
fn no_node_is_put_on_an_image_from_which_the_roll_has_retreated() {
    on(&workers(3), async |trial| {
        trial.change_app("web", |app| app.defect = Some(Defect::CRASH_LOOP));
        trial.halts(Cause::WorkloadFailed).await;
        assert!(matches!(trial.replace(0).await, End::Refused(why) if why.contains("retreated")));
    });
}

#[test]
fn an_interlude_that_crashes_at_any_point_leaves_the_pause_and_can_be_repeated() {
    let set_up = async |trial: &Trial| {
        trial.pause_when(has_standby).await;
        trial.says_replace.replace(Some(trial.settings_to_replace(trial.waiting_in(0))));
    };
    at_every_crash_point(&workers(2), set_up, async |trial| {
        let roll = trial.roll();
        assert!(awaits_person(&roll) && Report::new(&roll, None, trial.now()).status == Status::Paused);
        let is_there = |id| !roll.is_terminated(id);
        if let Some(id) = roll.requested.iter().find(|id| is_there(id)) {
            let machine = trial.world().find_machine(id).unwrap();
            let end = trial.replace(machine).await;
            assert!(trial.has_replaced(machine) || trial.world().machines[machine].doomed.is_some(), "{end:?}");
            assert_eq!(trial.lost_originals(), [machine]);
        }
        trial.completes().await;
    });
}

/// The referee judges every call, and a wait without end fails the trial.
#[test]
fn any_node_can_be_requested_at_any_moment() {
    let seeds = std::env::var("NODEROLL_REQUEST_SEEDS").map_or(40, |count| count.parse().unwrap());
    let mut replaced = 0;
    for seed in 0..seeds {
        let (mut rng, mut blueprint) = (fastrand::Rng::with_seed(seed), Blueprint { seed, ..Blueprint::kops(3) });
        (blueprint.groups[4].zones, blueprint.groups[5].has_balancer) = (rng.u32(1..3), rng.bool());
        on(&blueprint, async |trial| {
            trial.network.weather.borrow_mut().cloud_lag = rng.f64() * 4.0;
            trial.strategy().rules.max_surge = Amount::Count(rng.u32(0..3));
            trial.strategy().rules.surge_by = if rng.bool() { SurgeBy::Grow } else { SurgeBy::Standby };
            let (way, mut machine, mut is_taken) = (rng.u8(0..3), 0, false);
            let end = trial.run_with(async {
                sleep(1.0 + rng.f64() * 220.0).await;
                machine = rng.usize(..trial.world().machines.len());
                match way {
                    0 => is_taken = trial.request(machine).await,
                    1 => trial.pause().await,
                    _ => trial.network.kill(),
                }
            });
            if end.await != End::Stopped(Status::Completed) {
                let end = trial.replace(machine).await;
                is_taken = end == End::Stopped(Status::Paused) && trial.roll().failed_request.is_none();
                assert!(
                    is_taken || matches!(end, End::Refused(_) | End::Stopped(Status::Paused)),
                    "seed {seed}: {end:?}"
                );
                assert!(!is_taken || trial.world().machines[machine].doomed.is_some(), "seed {seed}");
                trial.says_resume.set(true);
                assert_eq!(trial.run().await, End::Stopped(Status::Completed), "seed {seed}");
            }
            assert!(!is_taken || trial.world().machines[machine].doomed.is_some(), "seed {seed}");
            replaced += u64::from(is_taken);
            trial.assert_rolled().await;
        });
    }
    assert!(replaced > seeds / 3, "only {replaced} requests were taken");
}

#[test]
fn an_earlier_request_waits_for_resume_unless_it_is_named_again() {
    for is_killed in [false, true] {
        on(&workers(4), async |trial| {
            trial.pause_when(has_standby).await;
            let first = trial.waiting_in(0);
            trial.says_replace.replace(Some(trial.settings_to_replace(first)));
            trial
                .run_with(async {
                    trial.until(|world| world.machines[first].lifecycle == Some(Lifecycle::Standby)).await;
                    if is_killed { trial.network.kill() } else { trial.pause().await }
                })
                .await;
            let second = trial.waiting_in(0);
            assert_eq!(trial.replace(second).await, End::Stopped(Status::Paused));
            assert_eq!(trial.lost_originals(), [second]);
            assert_eq!(Report::new(&trial.roll(), None, trial.now()).requested.len(), 1);
            trial.completes().await;
        });
    }
}

#[test]
fn a_request_that_is_interrupted_after_the_termination_can_be_repeated() {
    on(&Blueprint::kops(2), async |trial| {
        trial.pause_when(has_standby).await;
        let member = trial.world().members(1).find(|(_, it)| it.doomed.is_none()).unwrap().0;
        let settings = trial.settings_to_replace(member);
        trial.says_replace.replace(Some(settings.clone()));
        let killing = async {
            trial.until(|world| world.machines[member].doomed.is_some()).await;
            sleep(5.0).await;
            trial.network.kill();
        };
        assert_eq!(trial.run_with(killing).await, End::Killed);
        assert!(next_steps(&trial.roll())[0].command.starts_with("noderoll replace test "));
        sleep(120.0).await;
        trial.says_replace.replace(Some(settings));
        assert_eq!(trial.run().await, End::Stopped(Status::Paused));
        assert!(trial.has_replaced(member));
    });
}

#[test]
fn a_request_that_joins_an_interlude_is_checked_like_the_first() {
    on(&Blueprint::kops(2), async |trial| {
        trial.pause_when(|world| world.machines[1].doomed.is_some()).await;
        sleep(120.0).await;
        trial.says_replace.replace(Some(trial.settings_to_replace(7)));
        let mut is_taken = None;
        let end = trial.run_with(async {
            trial.until(has_standby).await;
            is_taken = Some(trial.request(2).await);
        });
        assert_eq!((end.await, is_taken), (End::Stopped(Status::Paused), Some(false)));
    });
}

#[test]
fn a_sick_member_is_refused_beside_a_worker_in_flight_and_goes_after_a_pause() {
    on(&Blueprint::kops(2), async |trial| {
        let mut member = 0;
        let end = trial.run_with(async {
            trial.until(has_standby).await;
            member = trial.world().members(1).find(|(_, it)| it.doomed.is_none()).unwrap().0;
            trial.set_ready(member, false);
            sleep(5.0).await;
            assert!(!trial.request(member).await);
            trial.pause().await;
        });
        assert_eq!(end.await, End::Stopped(Status::Paused));
        assert_eq!(trial.replace(member).await, End::Stopped(Status::Paused));
        assert!(trial.has_replaced(member));
        trial.completes().await;
    });
}

#[test]
fn the_plan_says_that_a_node_which_is_not_ready_goes_ahead_of_its_replacement() {
    on(&workers(2), async |trial| {
        trial.set_ready(0, false);
        sleep(5.0).await;
        let notes = trial.plan().await.unwrap().0.notes;
        assert!(notes.iter().any(|note| note.starts_with("Not Ready: simulated-1.")), "{notes:?}");
    });
}

#[test]
fn no_second_node_leaves_its_load_balancer_for_an_image_that_has_not_booted() {
    let mut blueprint = workers(4);
    blueprint.groups[0].has_balancer = true;
    on(&blueprint, async |trial| {
        trial.world().groups[0].bad_versions.insert(2);
        trial.halts(Cause::ReplacementTimeout).await;
        assert!(matches!(trial.replace(trial.waiting_in(0)).await, End::Refused(why) if why.contains("boots")));
    });
}

#[test]
fn cloud_only_is_never_inherited() {
    let (settings, in_force) = (Settings::default(), Strategy { cloud_only: true, ..Strategy::default() });
    assert!(replacing::require_same_settings(&settings, &in_force).unwrap_err().message.contains("--cloudonly"));
    assert!(!replacing::strategy(&settings, &in_force).unwrap().cloud_only);
}

#[test]
fn a_request_before_a_roles_command_does_not_use_up_the_approval_of_its_canary() {
    on(&workers(3), async |trial| {
        trial.set_version(0, 1);
        sleep(60.0).await;
        trial.strategy().before_role = Some(Script::new("kops update cluster --yes"));
        trial.strategy().pause_after = [PauseAfter::Canary].into();
        trial.network.role_command_fails.set(true);
        trial.halts(Cause::HookFailed).await;
        assert_eq!(trial.replace(0).await, End::Stopped(Status::Halted));
        trial.network.role_command_fails.set(false);
        assert_eq!(trial.run().await, End::Stopped(Status::Paused));
        let on_the_new_target = trial.world().members(0).filter(|(_, it)| it.version == 2).count();
        assert_eq!(on_the_new_target, 1);
    });
}
