//! The three faults that this product exists to prevent.

use super::crashes::at_every_crash_point;
use super::trial::{End, Trial, on, sleep};
use crate::roll::action::{Action, CloudAction};
use crate::roll::event::{Event, State};
use crate::roll::fleet::{Lifecycle, Role};
use crate::roll::halt::Cause;
use crate::roll::selection::Selection;
use crate::roll::state::Status;
use crate::sim::blueprint::Blueprint;
use crate::sim::world::World;

fn control_plane_is_touched(world: &World) -> bool {
    let mut members = world.machines.iter().enumerate().filter(|(index, _)| world.role(*index) == Role::ControlPlane);
    members.any(|(_, member)| member.doomed.is_some() || member.node.as_ref().is_some_and(|node| node.is_cordoned()))
}

/// kOps #8070.
#[test]
fn no_control_plane_instance_is_touched_until_the_bastion_is_back_wherever_the_process_dies() {
    let mut blueprint = Blueprint::kops(1);
    blueprint.groups.truncate(5);
    blueprint.groups[0].timings.boot = 180.0;
    let set_up = async |trial: &Trial| {
        trial.selection.borrow_mut().instance_groups = ["bastions".into(), "control-plane-a".into()].into()
    };
    at_every_crash_point(&blueprint, set_up, async |trial| {
        let watch = async {
            trial.until(control_plane_is_touched).await;
            assert!(
                trial
                    .world()
                    .members(0)
                    .any(|(_, bastion)| bastion.version == 2 && bastion.lifecycle == Some(Lifecycle::InService))
            );
        };
        assert!(matches!(trial.run_with(watch).await, End::Stopped(Status::Completed) | End::NothingToDo));
        trial.assert_rolled().await;
    });
}

/// kOps #8070: the bastion is back, but the cluster has not validated since.
#[test]
fn no_control_plane_instance_is_touched_after_the_bastion_until_the_cluster_validates() {
    on(&Blueprint::kops(2), async |trial| {
        let dns = trial.world().pods.values().find(|pod| pod.workload == Some(0)).unwrap().pod.id.uid.clone();
        trial.world().change_pod(&dns, |pod| pod.ready = false);
        let halt = trial.halts(Cause::ValidationTimeout).await;
        assert!(halt.message.contains("coredns-0"), "{}", halt.message);
        assert_eq!(trial.lost_originals(), [0], "the first bastion goes without validating");
        assert!(!control_plane_is_touched(&trial.world()));
        trial.world().start_pod(&dns);
        trial.completes().await;
    });
}

/// kOps #17739.
#[test]
fn a_selection_hides_neither_high_availability_nor_a_sick_member() {
    let by_group = Selection { instance_groups: ["control-plane-a".into()].into(), ..Selection::default() };
    let by_role = Selection { roles: [Role::Node].into(), ..Selection::default() };
    for selection in [by_group, by_role] {
        on(&Blueprint::kops(2), async |trial| {
            trial.selection.replace(selection);
            trial.set_ready(2, false);
            sleep(60.0).await;
            let (plan, _) = trial.plan().await.unwrap();
            assert_eq!((plan.control_plane.members, plan.control_plane.highly_available), (3, true));
            assert!(plan.warnings.iter().all(|warning| !warning.message.contains("downtime")));

            let halt = trial.halts(Cause::ValidationTimeout).await;
            assert!(halt.message.contains(&*trial.world().machines[2].id), "{}", halt.message);
            assert!(trial.events().iter().all(|event| !matches!(event, Event::Attempted { .. })));
            trial.set_ready(2, true);
            trial.completes().await;
        });
    }
}

/// upgrade-manager #221.
#[test]
fn an_instance_listed_twice_is_planned_counted_logged_and_terminated_once() {
    on(&Blueprint::kops(2), async |trial| {
        trial.network.weather.borrow_mut().repeats_entries = true;
        let (plan, _) = trial.plan().await.unwrap();
        assert_eq!(plan.updates.len(), 8);
        assert_eq!(plan.groups.iter().map(|group| (group.instances, group.stale)).next_back(), Some((2, 2)));
        trial.completes().await;

        let events = trial.events();
        for id in plan.updates.iter().map(|update| &update.instance) {
            let count = |is: &dyn Fn(&Event) -> bool| events.iter().filter(|event| is(event)).count();
            assert_eq!(count(&|event| matches!(event, Event::UpdatePlanned { instance, .. } if instance == id)), 1);
            assert_eq!(
                count(
                    &|event| matches!(event, Event::Attempted { action: Action::Cloud(CloudAction::Terminate { instance, .. }) } if instance == id)
                ),
                1
            );
            let states: Vec<State> = events
                .iter()
                .filter_map(|event| match event {
                    Event::Transition { instance, to, .. } if instance == id => Some(*to),
                    _ => None,
                })
                .collect();
            assert_eq!(states, [State::Terminating, State::AwaitingReplacement, State::Validating, State::Done]);
        }
    });
}
