use super::scene::{Asked, OPEN, Scene, assert_says};
use crate::roll::decide::gates::slots::*;
use crate::roll::event::{Event, Method, UndoReason};
use crate::roll::fleet::Process;
use crate::roll::strategy::{Amount, SurgeBy};

/// The method of the slot that the instance gets now, if it gets one.
fn slot(scene: &mut Scene, id: &str) -> Option<Method> {
    scene.look(id, |at| require_slot(at.cx, at.group, at.instance).ok())
}

#[test]
fn members_terminate_first_and_one_at_a_time_whatever_the_budget() {
    let mut scene = Scene::new();
    scene.roll.strategy.rules.max_surge = Amount::Count(3);
    assert_eq!(slot(&mut scene, "master-0"), Some(Method::TerminateFirst));
    scene.begin("master-0", Method::TerminateFirst);
    assert_eq!(slot(&mut scene, "master-1"), None);
}

#[test]
fn surge_slots_are_used_first_and_the_others_only_after_the_canary() {
    let mut scene = Scene::new();
    scene.roll.strategy.rules.max_unavailable = Some(Amount::Count(1));
    assert_eq!(slot(&mut scene, "worker-0"), Some(Method::Surge));
    scene.begin("worker-0", Method::Surge);
    assert_eq!(slot(&mut scene, "worker-1"), None);
    scene.prove("worker");
    assert_eq!(slot(&mut scene, "worker-1"), None);
    scene.record(Event::ImageProved { group: "worker".into(), instance: "worker-0".into() });
    assert_eq!(slot(&mut scene, "worker-1"), Some(Method::TerminateFirst));
    assert!(!are_all_taken(&scene.roll, &"worker".into()));
    scene.begin("worker-1", Method::TerminateFirst);
    assert_eq!(slot(&mut scene, "worker-2"), None);
    assert!(are_all_taken(&scene.roll, &"worker".into()));
}

#[test]
fn before_the_canary_only_growth_takes_a_second_slot_since_standby_leaves_the_load_balancer() {
    for (surge_by, second) in [(SurgeBy::Standby, None), (SurgeBy::Grow, Some(Method::Grow))] {
        let mut scene = Scene::new();
        (scene.roll.strategy.rules.max_surge, scene.roll.strategy.rules.surge_by) = (Amount::Count(2), surge_by);
        scene.catch_up();
        let first = slot(&mut scene, "worker-0").unwrap();
        scene.begin("worker-0", first);
        assert_eq!(slot(&mut scene, "worker-1"), second);
    }
}

#[test]
fn a_node_that_stays_down_goes_without_a_surge() {
    let mut scene = Scene::new();
    scene.set_ready("worker-0", false);
    assert_eq!(slot(&mut scene, "worker-0"), None);
    scene.pass(10);
    assert_eq!(slot(&mut scene, "worker-0"), Some(Method::Unavailable));
}

#[test]
fn the_fifth_put_back_halts() {
    let mut scene = Scene::new();
    for _ in 0..5 {
        assert_eq!(scene.ask("worker-0", |at| require_tries_left(at.update())), OPEN);
        scene.begin("worker-0", Method::TerminateFirst);
        scene.record(Event::UndoBegan { instance: "worker-0".into(), why: UndoReason::NoRoom });
        scene.record(Event::PutBack { instance: "worker-0".into() });
    }
    assert_says(scene.ask("worker-0", |at| require_tries_left(at.update())), "halts (PutBackTooOften)", "5 times");
}

#[test]
fn a_process_that_someone_else_suspended_halts() {
    let mut scene = Scene::new();
    scene.edit_group("worker", |group| group.suspended = [Process::Launch].into());
    assert_says(scene.ask("worker-0", |at| require_processes(at.group)), "halts (ProcessSuspended)", "Launch");
    scene.edit_group("worker", |group| group.marks.suspended = [Process::Launch].into());
    assert_eq!(scene.ask("worker-0", |at| require_processes(at.group)), OPEN);
}

#[test]
fn a_growth_taken_over_from_another_roll_uses_up_the_budget() {
    let room = |at: &Asked<'_>| require_room_to_grow(at.cx.roll, &at.group.name);
    let mut scene = Scene::new();
    scene.begin("worker-0", Method::Grow);
    assert_eq!(scene.ask("worker-0", room), OPEN);
    scene.begin("worker-1", Method::InheritedGrowth);
    assert_says(scene.ask("worker-0", room), "waits (Turn)", "another growth to end");
}
