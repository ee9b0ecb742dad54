use super::scene::{Asked, OPEN, Scene, assert_says};
use crate::roll::decide::engine::Gate;
use crate::roll::decide::gates::canary::*;
use crate::roll::event::{Event, Method};

fn settled(at: &Asked<'_>) -> Gate {
    require_settled(at.cx, &at.health, at.group, &at.instance.id)
}

#[test]
fn a_canary_settles_for_ten_seconds_and_a_flap_between_two_ticks_starts_that_again() {
    let mut scene = Scene::new();
    scene.launch("worker-new");
    assert_says(scene.ask("worker-new", settled), "waits (Health)", "to stay healthy for 10s");
    scene.pass(10);
    assert_eq!(scene.ask("worker-new", settled), OPEN);
    scene.set_ready("worker-new", true);
    assert_says(scene.ask("worker-new", settled), "waits", "to stay healthy");
}

#[test]
fn once_the_target_is_proven_only_members_settle() {
    let mut scene = Scene::new();
    ["worker", "master"].into_iter().for_each(|group| scene.prove(group));
    assert_eq!(scene.ask("worker-0", settled), OPEN);
    assert_says(scene.ask("master-0", settled), "waits", "to stay healthy");
}

#[test]
fn without_a_proof_no_second_instance_drains() {
    let mut scene = Scene::new();
    let may_go = |at: &Asked<'_>| require_proven_or_alone(at.cx.roll, at.group);
    assert_eq!(scene.ask("worker-0", may_go), OPEN);
    scene.begin_draining("worker-1", Method::Surge);
    assert_says(scene.ask("worker-0", may_go), "waits (Turn)", "the canary");
    scene.prove("worker");
    assert_eq!(scene.ask("worker-0", may_go), OPEN);
}

#[test]
fn a_new_instance_is_a_proof_once_it_has_settled_unless_it_is_a_replacement() {
    let mut scene = Scene::new();
    let has_proof = |at: &Asked<'_>| existing_proof(at.cx, &at.health, at.group).is_some();
    scene.launch("worker-new");
    assert!(!scene.look("worker-0", has_proof));
    scene.pass(10);
    assert!(scene.look("worker-0", has_proof));
    scene.begin("worker-0", Method::Surge);
    scene.record(Event::ReplacementClaimed { instance: "worker-0".into(), replacement: "worker-new".into() });
    assert!(!scene.look("worker-0", has_proof));
}

#[test]
fn a_draining_member_waits_for_the_replacement_of_a_dead_peer_to_settle() {
    let peers_settled = |at: &Asked<'_>| require_new_peers_settled(at.cx, &at.health, at.group.role);
    let mut scene = Scene::new();
    scene.begin_draining("master-0", Method::TerminateFirst);
    assert_eq!(scene.ask("master-0", peers_settled), OPEN);
    scene.begin_draining("master-1", Method::Vanished);
    scene.launch("master-new");
    scene.cloud.details.entry("master".into()).or_default();
    scene.record(Event::ReplacementClaimed { instance: "master-1".into(), replacement: "master-new".into() });
    assert_says(scene.ask("master-0", peers_settled), "waits (Health)", "master-new to stay healthy");
    scene.pass(10);
    assert_eq!(scene.ask("master-0", peers_settled), OPEN);
}
