//! A roll that stands still leaves its groups able to heal, and names what really holds it up.

use super::rolling::workers;
use super::trial::{End, Trial, on, sleep};
use crate::roll::action::{Action, CloudAction};
use crate::roll::balancing::TargetState;
use crate::roll::event::Event;
use crate::roll::fleet::{Process, Role};
use crate::roll::halt::Cause;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, PauseAfter};
use crate::roll::time::{Duration, Timestamp};
use crate::sim::blueprint::{Blueprint, GroupSpec};

/// Deregistering one of these workers takes a suspended HealthCheck.
fn obeying_their_balancer() -> Blueprint {
    let mut blueprint = workers(3);
    let group = &mut blueprint.groups[0];
    (group.has_balancer, group.obeys_balancer_health, group.up_to_date) = (true, true, 2);
    blueprint
}

async fn assert_health_checks_are_back(trial: &Trial) {
    let suspends = |event: &Event| {
        matches!(
            event,
            Event::Attempted { action: Action::Cloud(CloudAction::Suspend { process: Process::HealthCheck, .. }) }
        )
    };
    assert!(trial.events().iter().any(suspends), "HealthCheck was never suspended");
    assert!(!trial.world().groups[0].suspended.contains(&Process::HealthCheck), "HealthCheck stays suspended");
    sleep(300.0).await;
    let world = trial.world();
    assert_eq!((world.machines[2].doomed, world.machines[2].target), (None, Some(TargetState::Healthy)));
}

#[test]
fn a_halt_registers_the_instance_again_and_resumes_health_checks() {
    on(&obeying_their_balancer(), async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(0);
        let pod = trial.world().pods_on(2).find(|pod| pod.workload.is_some()).unwrap().pod.id.uid.clone();
        trial.world().change_pod(&pod, |pod| pod.protected_until = Some(Timestamp::MAX));
        trial.halts(Cause::DrainTimeout).await;
        assert_health_checks_are_back(trial).await;
        trial.world().change_pod(&pod, |pod| pod.protected_until = None);
        trial.completes().await;
    });
}

#[test]
fn a_hold_for_approval_registers_the_instance_again_and_resumes_health_checks() {
    let mut blueprint = obeying_their_balancer();
    blueprint.groups[0].timings.deregistration = 200.0;
    blueprint.groups.extend(["quick", "waiting"].map(|name| GroupSpec::new(name, Role::Node, 1)));
    on(&blueprint, async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(0);
        trial.strategy().parallel_groups = 2;
        trial.strategy().pause_after = [PauseAfter::Group].into();
        assert_eq!(trial.run().await, End::Stopped(Status::Paused));
        assert_health_checks_are_back(trial).await;
        trial.strategy().pause_after.clear();
        trial.completes().await;
    });
}

/// The trouble lasts five times the timeout, and begins at many moments of the roll.
fn journal_trouble_is_not_blamed_on_aws(begin: impl Fn(&Trial)) {
    for moment in (1..200).map(|tenths| f64::from(tenths) / 10.0).step_by(7) {
        on(&workers(2), async |trial| {
            trial.network.sharing.is_on.set(true);
            trial.strategy().validation_timeout = Duration::from_mins(1);
            let trouble = async {
                sleep(moment).await;
                begin(trial);
                sleep(300.0).await;
                assert!(!trial.status().contains("AWS"), "{}", trial.status());
                trial.heal();
            };
            let (end, ()) = tokio::join!(trial.run(), trouble);
            if let Some(halt) = trial.roll().halt() {
                let said = format!("{}. {}", halt.message, trial.advice());
                assert!(!said.contains("AWS") && !said.contains("--cloudonly"), "{said}");
            }
            if end == End::Stopped(Status::Completed) { trial.assert_rolled().await } else { trial.completes().await }
        });
    }
}

#[test]
fn a_journal_that_is_away_is_not_blamed_on_aws() {
    journal_trouble_is_not_blamed_on_aws(|trial| trial.network.sharing.is_away.set(true));
}

#[test]
fn a_journal_that_is_slow_is_not_blamed_on_aws() {
    journal_trouble_is_not_blamed_on_aws(|trial| trial.network.sharing.delay.set(6.0));
}
