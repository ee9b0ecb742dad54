//! Four rolls, event by event. The snapshots beside this file pin what noderoll does, and read as its documentation.
//!
//! After a change that is meant, review the difference and run `INSTA_UPDATE=always cargo test golden`.

use super::trial::{Trial, on};
use crate::roll::action::Outcome;
use crate::roll::event::Event;
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::strategy::SurgeBy;
use crate::roll::time::Duration;
use crate::sim::blueprint::{Blueprint, GroupSpec, Workload};

/// The journal in words, without times, routine replies and waits. Instances are named for their group and age.
fn trace(trial: &Trial) -> String {
    let is_routine = |event: &Event| {
        matches!(
            event,
            Event::CallEnded { outcome: Outcome::Acknowledged, .. } | Event::WaitBegan { .. } | Event::WaitEnded { .. }
        )
    };
    let mut text: String =
        trial.events().iter().filter(|event| !is_routine(event)).map(|event| format!("{event}\n")).collect();
    let world = trial.world();
    for group in &world.groups {
        for (nth, machine) in (1..).zip(group.members.iter().map(|index| &world.machines[*index])) {
            let age = if machine.version == 1 { "old" } else { "new" };
            text = text.replace(&*machine.id, &format!("{age}-{}-{nth}", group.spec.name));
        }
    }
    text
}

fn cluster(groups: impl IntoIterator<Item = GroupSpec>) -> Blueprint {
    Blueprint { seed: 1, groups: groups.into_iter().collect(), workloads: vec![Workload::new("web", 2, Some(1))] }
}

fn workers() -> GroupSpec {
    GroupSpec::new("worker", Role::Node, 2)
}

#[test]
fn a_whole_roll() {
    let groups =
        [GroupSpec::new("bastion", Role::Bastion, 1), GroupSpec::new("master", Role::ControlPlane, 1), workers()];
    on(&cluster(groups), async |trial| {
        trial.completes().await;
        insta::assert_snapshot!("a_whole_roll", trace(trial));
    });
}

#[test]
fn a_surge_by_growing() {
    on(&cluster([GroupSpec { has_balancer: true, up_to_date: 1, ..workers() }]), async |trial| {
        trial.strategy().rules.surge_by = SurgeBy::Grow;
        trial.completes().await;
        insta::assert_snapshot!("a_surge_by_growing", trace(trial));
    });
}

#[test]
fn an_abort() {
    on(&cluster([workers()]), async |trial| {
        trial.kill_when(|world| world.pods.values().any(|pod| pod.pod.stopping.is_some())).await;
        trial.aborts().await;
        insta::assert_snapshot!("an_abort", trace(trial));
    });
}

#[test]
fn a_bad_image() {
    on(&cluster([workers()]), async |trial| {
        trial.strategy().validation_timeout = Duration::from_mins(2);
        trial.world().groups[0].bad_versions.insert(2);
        trial.halts(Cause::ReplacementTimeout).await;
        trial.set_version(0, 1);
        trial.says_resume.set(true);
        trial.completes().await;
        insta::assert_snapshot!("a_bad_image", trace(trial));
    });
}
