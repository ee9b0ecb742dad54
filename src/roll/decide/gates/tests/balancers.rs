use super::scene::{Asked, OPEN, Scene, assert_says, web};
use crate::roll::action::{CloudAction, Outcome};
use crate::roll::balancing::{Reach, TargetState};
use crate::roll::decide::engine::Gate;
use crate::roll::decide::gates::balancers::*;
use crate::roll::event::Method;

fn others(at: &Asked<'_>) -> Gate {
    require_other_targets(at.cx, at.group, &at.instance.id)
}

fn surge(scene: &mut Scene, id: &str, outcome: Outcome) {
    scene.begin(id, Method::Surge);
    scene.call(CloudAction::EnterStandby { group: "worker".into(), instance: id.into() }, outcome);
}

#[test]
fn a_target_that_the_roll_may_have_taken_out_does_not_count_though_it_reads_healthy() {
    let mut scene = Scene::new();
    scene.set_target("worker-2", TargetState::Unhealthy);
    assert_eq!(scene.ask("worker-0", others), OPEN);
    surge(&mut scene, "worker-1", Outcome::Unknown { cause: "timed out".into() });
    assert_says(scene.ask("worker-0", others), "waits (Balancer)", "another healthy target in load balancer web");
}

#[test]
fn the_only_target_of_a_group_of_one_halts_at_once() {
    let mut scene = Scene::new();
    scene.edit_group("worker", |group| group.desired = 1);
    scene.cloud.targets.entry(web()).or_default().states.retain(|id, _| **id == *"worker-0");
    assert_says(scene.ask("worker-0", others), "halts (LastTarget)", "worker-0");
}

#[test]
fn a_last_target_drains_while_it_serves_unless_another_is_coming() {
    let mut scene = Scene::new();
    let targets = scene.cloud.targets[&web()].clone();
    let none_coming =
        |at: &Asked<'_>| require_none_coming(at.cx, at.group, &at.instance.id, (&web(), &targets), Reach::Whole);
    assert_eq!(scene.ask("worker-0", none_coming), OPEN);
    assert_says(scene.ask("master-0", none_coming), "waits (Balancer)", "where it is the last");
    surge(&mut scene, "worker-1", Outcome::Acknowledged);
    assert_says(scene.ask("worker-0", none_coming), "waits (Balancer)", "where it is the last");
}

#[test]
fn under_a_controller_a_second_target_gets_a_minute() {
    let mut scene = Scene::new();
    let has_had_time =
        |at: &Asked<'_>| require_time_for_health_checks(at.cx, at.group, &at.instance.id, &web(), Reach::Whole);
    for _ in 0..3 {
        assert_says(scene.ask("worker-0", has_had_time), "waits (Balancer)", "where it is the last");
        scene.pass(20);
    }
    assert_eq!(scene.ask("worker-0", has_had_time), OPEN);
}
