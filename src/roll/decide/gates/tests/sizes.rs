use super::scene::{Asked, OPEN, Scene, assert_says};
use crate::roll::action::{CloudAction, Outcome};
use crate::roll::decide::engine::Gate;
use crate::roll::decide::gates::sizes::*;
use crate::roll::event::Method;
use crate::roll::fleet::ReadBarrier;

fn current(at: &Asked<'_>) -> Gate {
    require_current(at.cx, &at.group.name, Some(&at.instance.id))
}

fn raise(scene: &mut Scene, outcome: Outcome) {
    scene.begin("worker-1", Method::Grow);
    scene.call(CloudAction::RaiseDesired { group: "worker".into(), instance: "worker-1".into(), to: 4 }, outcome);
}

#[test]
fn no_amount_of_time_shows_that_a_read_has_the_last_change_and_a_barrier_does() {
    let mut scene = Scene::new();
    scene.catch_up();
    assert_eq!(scene.ask("worker-0", current), OPEN);
    raise(&mut scene, Outcome::Acknowledged);
    scene.pass(10);
    let barrier = scene.write_barrier();
    for _ in 0..30 {
        assert_says(scene.ask("worker-0", current), "waits (Call)", "to catch up");
        scene.pass(10);
    }
    scene.edit_group("worker", |group| group.marks.barrier = barrier);
    assert_eq!(scene.ask("worker-0", current), OPEN);
}

#[test]
fn a_barrier_of_another_roll_or_one_that_this_journal_lacks_proves_nothing() {
    for (roll, seconds) in [("another", 0), ("roll", 5)] {
        let mut scene = Scene::new();
        scene.write_barrier();
        scene.pass(seconds);
        let barrier = ReadBarrier { roll: roll.into(), at: scene.now };
        scene.edit_group("worker", |group| group.marks.barrier = Some(barrier));
        assert_says(scene.ask("worker-0", current), "waits (Call)", "to catch up");
    }
}

#[test]
fn a_change_in_doubt_holds_up_every_other_but_not_its_own_repeat() {
    let mut scene = Scene::new();
    raise(&mut scene, Outcome::Unknown { cause: "timed out".into() });
    scene.pass(10);
    scene.catch_up();
    assert_says(scene.ask("worker-0", current), "waits (Turn)", "the outcome of another change");
    assert_eq!(scene.ask("worker-1", current), OPEN);
}
