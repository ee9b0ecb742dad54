use super::scene::{Asked, OPEN, Scene, assert_says};
use crate::roll::decide::engine::Gate;
use crate::roll::decide::gates::capacity::*;
use crate::roll::event::Method;
use crate::roll::read::ReadError;
use crate::roll::strategy::Amount;
use crate::roll::world::Machine;

fn spare(at: &Asked<'_>) -> Gate {
    require_spare(at.cx, &at.health, at.group, at.update(), at.instance)
}

fn with_one_unavailable() -> Scene {
    let mut scene = Scene::new();
    scene.roll.strategy.rules.max_unavailable = Some(Amount::Count(1));
    scene
}

#[test]
fn by_default_a_worker_goes_only_when_there_is_one_more() {
    let mut scene = Scene::new();
    assert_says(scene.ask("worker-0", spare), "waits (Capacity)", "has 2 healthy where it needs 3");
    scene.launch("worker-new");
    assert_eq!(scene.ask("worker-0", spare), OPEN);
}

#[test]
fn a_node_that_others_broke_uses_up_the_budget_and_costs_none_itself() {
    let mut scene = with_one_unavailable();
    assert_eq!(scene.ask("worker-0", spare), OPEN);
    scene.set_ready("worker-1", false);
    assert_says(scene.ask("worker-0", spare), "waits (Capacity)", "worker-1 is not Ready");
    assert_eq!(scene.ask("worker-1", spare), OPEN);
}

#[test]
fn behind_an_update_in_flight_the_wait_has_no_deadline_of_its_own() {
    let mut scene = with_one_unavailable();
    scene.begin_draining("worker-1", Method::TerminateFirst);
    assert_says(scene.ask("worker-0", spare), "waits (Turn)", "worker-1 is being replaced");
}

#[test]
fn the_budget_rests_only_on_a_cache_that_is_proved_current() {
    let mut scene = with_one_unavailable();
    scene.sync = None;
    assert_says(scene.ask("worker-0", spare), "waits (Call)", "to show that it is current");
    scene.sync = Some(Err(ReadError::Unavailable("its watch is silent".into())));
    assert_says(scene.ask("worker-0", spare), "waits (Outage)", "its watch is silent");
}

#[test]
fn a_group_is_whole_when_its_desired_capacity_is_healthy() {
    let mut scene = Scene::new();
    let whole = |at: &Asked<'_>| require_whole(at.cx, &at.health, at.group);
    assert_eq!(scene.ask("worker-0", whole), OPEN);
    scene.edit_group("worker", |group| group.desired = 4);
    assert_says(scene.ask("worker-0", whole), "waits (Capacity)", "has 3 healthy where it needs 4");
}

#[test]
fn a_dead_member_matters_only_where_health_checks_would_be_suspended() {
    let mut scene = Scene::new();
    let none_dead = |at: &Asked<'_>| require_no_dead_member(at.cx, &at.health, at.group, &at.instance.id);
    scene.set_ready("worker-1", false);
    scene.cloud.machines.insert("worker-1".into(), Machine::Terminated);
    assert_eq!(scene.ask("worker-0", none_dead), OPEN);
    scene.edit_group("worker", |group| group.obeys_balancer_health = true);
    assert_says(scene.ask("worker-0", none_dead), "waits", "worker-1, which is dead");
}
