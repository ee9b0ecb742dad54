//! Undoing under trouble: an abort that gives up, one that is repeated, and an undo whose own calls fail.

use super::faults::OtherJournal;
use super::rolling::{has_standby, workers};
use super::trial::{End, Trial, on, sleep};
use crate::roll::action::CloudAction;
use crate::roll::balancing::TargetState;
use crate::roll::fleet::{Lifecycle, Process, Role};
use crate::roll::halt::Cause;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, SurgeBy};
use crate::roll::time::Timestamp;
use crate::sim::blueprint::{Blueprint, GroupSpec};
use crate::sim::world::{Effect, World};

async fn abort_gives_up(trial: &Trial) {
    trial.abort().await;
    assert_eq!(trial.run().await, End::Stopped(Status::Aborted));
    assert!(!trial.roll().given_up.is_empty());
}

fn behind_a_balancer(obeys_its_health: bool) -> Blueprint {
    let mut blueprint = workers(3);
    let group = &mut blueprint.groups[0];
    (group.has_balancer, group.obeys_balancer_health, group.leeway) = (true, obeys_its_health, 2);
    blueprint
}

/// Kills a roll once the first replacement, machine 3, runs pods. Those then refuse to leave it.
async fn kill_with_a_surplus_that_cannot_drain(trial: &Trial) {
    let pods = |world: &World| -> Vec<_> {
        let apps = world.pods.values().filter(|pod| pod.machine == Some(3) && pod.workload.is_some());
        apps.map(|pod| pod.pod.id.uid.clone()).collect()
    };
    trial.kill_when(|world| !pods(world).is_empty()).await;
    let mut world = trial.world();
    pods(&world).iter().for_each(|uid| world.change_pod(uid, |pod| pod.protected_until = Some(Timestamp::MAX)));
}

#[test]
fn a_surplus_that_an_abort_gives_up_on_goes_back_into_its_load_balancer() {
    for obeys_its_health in [true, false] {
        on(&behind_a_balancer(obeys_its_health), async |trial| {
            kill_with_a_surplus_that_cannot_drain(trial).await;
            abort_gives_up(trial).await;
            sleep(300.0).await;
            let world = trial.world();
            assert_eq!((world.machines[3].doomed, world.machines[3].target), (None, Some(TargetState::Healthy)));
            assert!(world.groups[0].suspended.is_empty());
        });
    }
}

#[test]
fn a_surplus_that_cannot_be_registered_again_is_listed_and_spared_the_health_checks() {
    on(&behind_a_balancer(true), async |trial| {
        kill_with_a_surplus_that_cannot_drain(trial).await;
        trial.network.weather.borrow_mut().refuses =
            Some(|effect| matches!(effect, Effect::Cloud(CloudAction::Register { .. })));
        abort_gives_up(trial).await;
        sleep(300.0).await;
        let (left, surplus) = (trial.roll().outstanding().join("\n"), trial.world().machines[3].id.clone());
        assert!(left.contains(&format!("{surplus}: out of")) && left.contains("HealthCheck is suspended"), "{left}");
        assert_eq!(trial.world().machines[3].doomed, None);
    });
}

#[test]
fn a_second_abort_does_not_size_a_group_down_again_that_its_owner_has_corrected() {
    on(&behind_a_balancer(false), async |trial| {
        kill_with_a_surplus_that_cannot_drain(trial).await;
        abort_gives_up(trial).await;
        {
            // The owner removes another instance than the surplus, and the surplus's pods finish.
            let mut world = trial.world();
            trial.network.referee.borrow_mut().note_resize(&world, 0, -1);
            world.retire(2);
            world.groups[0].desired = 3;
            world.reconcile(0);
            let pods: Vec<_> = world.pods.keys().cloned().collect();
            pods.iter().for_each(|uid| world.change_pod(uid, |pod| pod.protected_until = None));
        }
        sleep(120.0).await;
        trial.abort().await;
        assert_eq!(trial.run().await, End::Stopped(Status::Aborted));
        let world = trial.world();
        assert_eq!((world.groups[0].desired, world.machines[3].doomed), (3, None));
    });
}

/// Two surges are under way, `trouble` defeats the first abort, and a second must put both back.
fn a_second_abort_succeeds(surge_by: SurgeBy, trouble: impl Fn(&Trial)) {
    let mut blueprint = workers(4);
    (blueprint.groups[0].up_to_date, blueprint.groups[0].leeway) = (1, 2);
    blueprint.groups[0].timings.join = 300.0;
    on(&blueprint, async |trial| {
        (trial.strategy().rules.surge_by, trial.strategy().rules.max_surge) = (surge_by, Amount::Count(2));
        trial.kill_when(|world| world.machines.len() == 6).await;
        trouble(trial);
        abort_gives_up(trial).await;
        assert_eq!(trial.roll().given_up.len(), 2);
        trial.heal();
        trial.aborts().await;
    });
}

#[test]
fn two_instances_that_could_not_leave_standby_do_not_wait_for_each_other() {
    a_second_abort_succeeds(SurgeBy::Standby, |trial| {
        trial.network.weather.borrow_mut().refuses =
            Some(|effect| matches!(effect, Effect::Cloud(CloudAction::ExitStandby { .. })));
    });
}

#[test]
fn two_decrements_in_doubt_do_not_wait_for_each_other() {
    a_second_abort_succeeds(SurgeBy::Grow, |trial| {
        trial.network.weather.borrow_mut().loses_request_to =
            Some(|effect| matches!(effect, Effect::Cloud(CloudAction::Terminate { .. })));
    });
}

#[test]
fn a_halt_repeats_a_lost_call_to_resume_health_checks() {
    on(&behind_a_balancer(true), async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(0);
        let pods: Vec<_> = trial.world().pods.keys().cloned().collect();
        pods.iter().for_each(|uid| trial.world().change_pod(uid, |pod| pod.protected_until = Some(Timestamp::MAX)));
        trial.network.weather.borrow_mut().loses_request_to =
            Some(|effect| matches!(effect, Effect::Cloud(CloudAction::Resume { .. })));
        let losing_one = async {
            trial.until(|_| trial.network.last_lost.borrow().is_some()).await;
            trial.heal();
        };
        assert_eq!(trial.run_with(losing_one).await, End::Stopped(Status::Halted));
        assert_eq!(trial.roll().halt().unwrap().cause, Cause::DrainTimeout);
        assert!(!trial.world().groups[0].suspended.contains(&Process::HealthCheck));
    });
}

#[test]
fn an_abort_takes_back_a_lost_rolls_standby_in_a_group_whose_turn_has_not_come() {
    let mut blueprint = workers(3);
    blueprint.groups.push(GroupSpec::new("bastions", Role::Bastion, 1));
    blueprint.groups[1].up_to_date = 1;
    on(&blueprint, async |trial| {
        trial.kill_when(has_standby).await;
        sleep(60.0).await;
        trial.change_journal(OtherJournal::default());
        trial.set_version(1, 3);
        trial.world().groups[1].out_of_capacity = true;
        trial.halts(Cause::ReplacementTimeout).await;
        trial.heal();
        trial.aborts().await;
        assert_eq!(trial.world().machines[0].lifecycle, Some(Lifecycle::InService));
    });
}

#[test]
fn a_termination_that_never_arrived_is_not_repeated_once_its_growth_is_gone() {
    let mut blueprint = workers(3);
    blueprint.groups[0].leeway = 2;
    on(&blueprint, async |trial| {
        (trial.strategy().rules.surge_by, trial.strategy().rules.max_unavailable) =
            (SurgeBy::Grow, Some(Amount::Count(1)));
        trial.network.weather.borrow_mut().loses_request_to =
            Some(|effect| matches!(effect, Effect::Cloud(CloudAction::Terminate { .. })));
        trial.kill_when(|_| trial.network.last_lost.borrow().is_some()).await;
        trial.heal();
        let first = trial.change_journal(OtherJournal::default());
        trial.kill_when(|_| trial.events().len() > 5).await;
        trial.aborts().await;
        trial.change_journal(first);
        // The owner scales out, so that there is a new instance to claim.
        assert!(trial.resize(0, 1));
        sleep(60.0).await;
        assert_eq!(trial.run().await, End::Stopped(Status::Completed));
        assert_eq!(trial.world().groups[0].desired, 4);
    });
}

#[test]
fn an_undo_does_not_overtake_a_call_that_lands_late() {
    let suspends: fn(&Effect) -> bool = |effect| matches!(effect, Effect::Cloud(CloudAction::Suspend { .. }));
    let deregisters: fn(&Effect) -> bool = |effect| matches!(effect, Effect::Cloud(CloudAction::Deregister { .. }));
    for is_late in [suspends, deregisters] {
        on(&behind_a_balancer(true), async |trial| {
            trial.strategy().rules.max_surge = Amount::Count(0);
            trial.network.weather.borrow_mut().loses_request_to = Some(is_late);
            let landing = async {
                trial.until(|_| trial.network.last_lost.borrow().is_some()).await;
                let late = trial.network.last_lost.take().unwrap();
                // A suspension is two requests, and its tag comes first.
                if let Effect::Cloud(CloudAction::Suspend { process, .. }) = late {
                    let mut world = trial.world();
                    world.groups[0].marks.suspended.insert(process);
                    world.reconcile(0);
                }
                trial.abort().await;
                sleep(8.0).await;
                trial.world().apply(&late).unwrap();
            };
            assert_eq!(tokio::join!(trial.run(), landing).0, End::Stopped(Status::Aborted));
            trial.assert_tidy().await;
        });
    }
}
