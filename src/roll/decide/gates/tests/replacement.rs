use super::scene::{Asked, OPEN, Scene, assert_says};
use crate::roll::balancing::TargetState;
use crate::roll::cluster::{Owner, Pod, PodRef};
use crate::roll::decide::engine::Gate;
use crate::roll::decide::gates::replacement::*;
use crate::roll::event::{Baseline, Event, Loss, Method};
use crate::roll::world::LaunchFailure;

fn surging() -> Scene {
    let mut scene = Scene::new();
    scene.begin("worker-0", Method::Surge);
    scene
}

fn healthy(at: &Asked<'_>) -> Gate {
    require_healthy(at.cx, &at.health, at.group, at.run(), at.group.instances.get(&"worker-new".into()).unwrap())
}

fn none_owed(at: &Asked<'_>) -> Gate {
    require_none_owed(at.cx, at.group, &at.instance.id, at.run())
}

#[test]
fn a_replacement_must_be_ready_a_healthy_target_labelled_and_no_newer_than_the_api() {
    let faults: [(fn(&mut Scene), _, _); 4] = [
        (|scene| scene.set_ready("worker-new", false), "waits (Health)", "is not Ready"),
        (|scene| scene.set_target("worker-new", TargetState::Unhealthy), "waits (Health)", "is not healthy in"),
        (|scene| scene.roll.strategy.rules.readiness_gates = [("gpu".into(), "ok".into())].into(), "waits", "gpu=ok"),
        (|scene| scene.edit_node("worker-new", |node| node.kubelet_minor = Some(35)), "halts (VersionSkew)", "1.35"),
    ];
    for (fault, start, part) in faults {
        let mut scene = surging();
        scene.launch("worker-new");
        assert_eq!(scene.ask("worker-0", healthy), OPEN);
        fault(&mut scene);
        assert_says(scene.ask("worker-0", healthy), start, part);
    }
}

#[test]
fn a_daemon_is_waited_for_during_thirty_seconds_each_time_that_the_node_turns_ready() {
    let mut scene = surging();
    scene.launch("worker-new");
    scene.remove_daemon("worker-new");
    for _ in 0..2 {
        assert_says(scene.ask("worker-0", healthy), "waits", "has no cni pod yet");
        scene.pass(15);
    }
    assert_eq!(scene.ask("worker-0", healthy), OPEN);
    scene.set_ready("worker-new", true);
    assert_says(scene.ask("worker-0", healthy), "waits", "has no cni pod yet");
}

#[test]
fn only_a_read_that_has_caught_up_shows_that_no_replacement_is_owed() {
    let mut scene = surging();
    assert_says(scene.ask("worker-0", none_owed), "waits (Launch)", "to launch a replacement");
    scene.edit_group("worker", |group| group.desired = 2);
    for _ in 0..30 {
        assert_says(scene.ask("worker-0", none_owed), "waits (Call)", "to catch up");
        scene.pass(10);
    }
    scene.catch_up();
    assert_eq!(scene.ask("worker-0", none_owed), OPEN);

    scene.cloud.failures.insert("worker".into(), Some(LaunchFailure { at: scene.now, message: "no capacity".into() }));
    assert_says(scene.ask("worker-0", none_owed), "halts (CapacityLowered)", "from 3 to 2 after this: no capacity");
}

#[test]
fn the_third_lost_replacement_halts() {
    let mut scene = surging();
    let few_losses = |at: &Asked<'_>| require_few_losses(at.group, &at.instance.id, at.run());
    for new in ["a", "b", "c"] {
        assert_eq!(scene.ask("worker-0", few_losses), OPEN);
        scene.record(Event::ReplacementClaimed { instance: "worker-0".into(), replacement: new.into() });
        scene.record(Event::ReplacementLost { instance: "worker-0".into(), replacement: new.into(), why: Loss::Died });
    }
    assert_says(scene.ask("worker-0", few_losses), "halts (ReplacementsLost)", "3 replacements");
}

#[test]
fn after_its_surge_an_update_waits_for_a_launch_with_no_deadline_while_other_growths_end() {
    let mut scene = Scene::new();
    scene.begin_draining("worker-0", Method::Grow);
    scene.begin_draining("worker-1", Method::Grow);
    assert_says(scene.ask("worker-0", none_owed), "waits (Launch)", "to launch a replacement");
    scene.record(Event::ReplacementClaimed { instance: "worker-1".into(), replacement: "worker-new".into() });
    assert_says(scene.ask("worker-0", none_owed), "waits (Turn)", "to launch a replacement");
}

#[test]
fn a_replacement_must_be_able_to_take_the_old_nodes_pods() {
    let mut scene = Scene::new();
    let (taints, resources) = (Some(["old:NoSchedule".into()].into()), ["nvidia.com/gpu".into()].into());
    let baseline = Baseline { taints, resources, daemons: ["cni".into()].into(), ..Baseline::default() };
    scene.record(Event::UpdateBegan { instance: "worker-0".into(), method: Method::Surge, baseline });
    scene.launch("worker-new");
    assert_says(scene.ask("worker-0", healthy), "waits (Health)", "offers no nvidia.com/gpu");
    scene.edit_node("worker-new", |node| {
        node.resources.insert("nvidia.com/gpu".into());
        node.taints = ["old:NoSchedule".into(), "agent:NoExecute".into()].into();
    });
    assert_says(scene.ask("worker-0", healthy), "waits (Health)", "the taint agent:NoExecute");
    scene.edit_group("worker", |group| group.declared_taints = ["agent".into()].into());
    assert_eq!(scene.ask("worker-0", healthy), OPEN);

    for (daemon, is_needed) in [("optional", false), ("cni", true)] {
        scene.cluster.put_pod(Pod {
            owner: Owner::DaemonSet(daemon.into()),
            meant_for: Some(Box::new("worker-new".into())),
            ..Pod::named(PodRef { namespace: "kube-system".into(), name: daemon.into(), uid: daemon.into() })
        });
        assert_eq!(scene.ask("worker-0", healthy).contains("lacks a critical pod: kube-system/cni"), is_needed);
    }
}
