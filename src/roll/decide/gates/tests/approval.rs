use std::collections::BTreeSet;

use super::scene::{Asked, OPEN, Scene, assert_says};
use crate::roll::decide::engine::Gate;
use crate::roll::decide::gates::approval::*;
use crate::roll::event::{Checkpoint, Ending, Event, Method, State};
use crate::roll::fleet::Role;
use crate::roll::strategy::PauseAfter;

fn alone(at: &Asked<'_>) -> Gate {
    require_alone(at.cx.roll, at.group).and(require_canary_alone(at.cx.roll, &at.group.name))
}

fn replace(scene: &mut Scene, id: &str) {
    use State::*;
    scene.begin_draining(id, Method::TerminateFirst);
    scene.record(Event::ReplacementClaimed { instance: id.into(), replacement: format!("after {id}").into() });
    let steps = [
        (Terminating, AwaitingReplacement, None),
        (AwaitingReplacement, Validating, None),
        (Validating, Done, Some(Ending::Replaced)),
    ];
    steps
        .into_iter()
        .for_each(|(from, to, ending)| scene.record(Event::Transition { instance: id.into(), from, to, ending }));
}

#[test]
fn what_is_to_be_approved_goes_alone() {
    for point in [PauseAfter::Instance, PauseAfter::Canary] {
        let mut scene = Scene::new();
        scene.begin("worker-1", Method::Surge);
        assert_eq!(scene.ask("worker-0", alone), OPEN);
        scene.roll.strategy.pause_after = [point].into();
        assert_says(scene.ask("worker-0", alone), "waits (Turn)", "");
    }
}

#[test]
fn each_point_is_due_once_and_a_bastion_is_no_canary() {
    let mut scene = Scene::new();
    scene.roll.strategy.pause_after = [PauseAfter::Canary, PauseAfter::Group, PauseAfter::Role].into();
    assert_eq!(due_checkpoints(&scene.roll), BTreeSet::new());
    replace(&mut scene, "bastion-0");
    let checkpoints = BTreeSet::from([Checkpoint::Group("bastion".into()), Checkpoint::Role(Role::Bastion)]);
    assert_eq!(due_checkpoints(&scene.roll), checkpoints);

    scene.roll.checkpoints = checkpoints;
    replace(&mut scene, "master-0");
    assert_eq!(due_checkpoints(&scene.roll), [Checkpoint::Canary("master".into())].into());
}
