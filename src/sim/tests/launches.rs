//! What a group can launch, and how it lets an instance go.

use super::network::Weather;
use super::rolling::{is_draining, workers};
use super::trial::{End, Trial, on};
use crate::roll::action::{Action, CloudAction};
use crate::roll::event::Event;
use crate::roll::halt::Cause;
use crate::roll::state::Status;
use crate::roll::strategy::Amount;
use crate::roll::time::Duration;
use crate::sim::blueprint::Blueprint;
use crate::sim::world::Effect;

fn with_hooks(are_of_kops: bool) -> Blueprint {
    let mut blueprint = Blueprint::kops(2);
    for group in &mut blueprint.groups {
        (group.timings.termination_hook, group.has_kops_hook) = (300.0, are_of_kops);
    }
    blueprint
}

fn completions(trial: &Trial) -> usize {
    let is_one =
        |event: &&Event| matches!(event, Event::Attempted { action: Action::Cloud(CloudAction::CompleteHook { .. }) });
    trial.events().iter().filter(is_one).count()
}

fn took(trial: &Trial) -> Duration {
    trial.roll().last_event.duration_since(trial.roll().started)
}

#[test]
fn a_member_whose_image_is_gone_is_not_touched() {
    on(&Blueprint::kops(2), async |trial| {
        trial.world().groups[1].lacks_image = true;
        trial.world().reconcile(1);
        trial.halts(Cause::CannotLaunch).await;
        assert!(trial.roll().updates[&trial.world().machines[1].id].is_queued());
        trial.world().groups[1].lacks_image = false;
        trial.world().reconcile(1);
        trial.completes().await;
    });
}

#[test]
fn an_image_that_goes_during_a_drain_keeps_the_instance() {
    on(&workers(3), async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(0);
        let deregistering = async {
            trial.until(is_draining).await;
            trial.world().groups[0].lacks_image = true;
            trial.world().reconcile(0);
        };
        assert_eq!(trial.run_with(deregistering).await, End::Stopped(Status::Halted));
        assert_eq!(trial.roll().halt().unwrap().cause, Cause::CannotLaunch);
        trial.aborts().await;
        assert_eq!(trial.lost_originals(), [0; 0]);
    });
}

#[test]
fn kopss_hook_is_completed_and_no_other() {
    for are_of_kops in [true, false] {
        on(&with_hooks(are_of_kops), async |trial| {
            trial.completes().await;
            assert_eq!(completions(trial), if are_of_kops { 8 } else { 0 });
            assert_eq!(took(trial) < Duration::from_mins(10), are_of_kops, "{:?}", took(trial));
        });
    }
}

#[test]
fn a_hook_that_cannot_be_completed_runs_out() {
    let is_completion: fn(&Effect) -> bool = |effect| matches!(effect, Effect::Cloud(CloudAction::CompleteHook { .. }));
    for (refuses, loses_request_to, tries) in [(Some(is_completion), None, 1), (None, Some(is_completion), 5)] {
        on(&with_hooks(true), async |trial| {
            trial.network.weather.replace_with(|weather| Weather { refuses, loses_request_to, ..weather.clone() });
            trial.completes().await;
            assert_eq!(completions(trial), 8 * tries);
        });
    }
}

#[test]
fn a_retained_instance_halts_the_roll_until_it_is_terminated_again() {
    on(&with_hooks(false), async |trial| {
        trial.world().groups[1].retains = true;
        trial.halts(Cause::InstanceRetained).await;
        assert_eq!(trial.lost_originals(), [0, 1]);
        trial.world().groups[1].retains = false;
        trial.world().retire(1);
        trial.completes().await;
    });
}

#[test]
fn an_instance_in_a_zone_that_its_group_has_dropped_is_replaced() {
    let mut blueprint = workers(4);
    (blueprint.groups[0].zones, blueprint.groups[0].up_to_date) = (2, 4);
    on(&blueprint, async |trial| {
        trial.world().groups[0].spec.zones = 1;
        trial.world().reconcile(0);
        trial.completes().await;
        assert_eq!(trial.lost_originals(), [1, 3]);
    });
}
