use super::scene::{Asked, OPEN, Scene, assert_says};
use crate::roll::decide::gates::quorum::*;
use crate::roll::event::{Baseline, Method};

fn valid(at: &Asked<'_>) -> crate::roll::decide::engine::Gate {
    require_valid_cluster(at.cx, &at.health, at.group.role, Some(&at.instance.id))
}

#[test]
fn a_broken_member_blocks_everyone_but_itself() {
    let mut scene = Scene::new();
    assert_eq!(scene.ask("master-0", valid), OPEN);
    scene.set_ready("master-1", false);
    for id in ["master-0", "worker-0"] {
        assert_says(scene.ask(id, valid), "waits (Validation)", "master-1 is not Ready");
    }
    assert_eq!(scene.ask("master-1", valid), OPEN);
}

#[test]
fn a_member_that_the_roll_is_draining_is_down_whatever_the_reads_show() {
    let mut scene = Scene::new();
    scene.begin_draining("master-1", Method::TerminateFirst);
    let answer = scene.ask("master-0", |at| require_peers_up(at.cx, &at.health, at.group.role, &at.instance.id));
    assert_says(answer, "waits", "master-1 is being replaced");
}

#[test]
fn bastions_go_on_past_one_broken_member_that_is_queued_and_not_past_two() {
    let mut scene = Scene::new();
    scene.set_ready("master-1", false);
    assert_eq!(scene.ask("bastion-0", valid), OPEN);
    scene.set_ready("master-2", false);
    assert_says(scene.ask("bastion-0", valid), "waits", "master-2 is not Ready");
}

#[test]
fn one_worker_may_fail_after_a_new_member_and_two_may_not() {
    let mut scene = Scene::new();
    let baseline =
        Baseline { ready_workers: ["worker-0", "worker-1", "worker-2"].map(Into::into).into(), ..Baseline::default() };
    scene.set_ready("worker-0", false);
    assert_eq!(scene.ask("master-0", |at| require_workers_back(&at.health, &baseline)), OPEN);
    scene.set_ready("worker-1", false);
    assert_says(scene.ask("master-0", |at| require_workers_back(&at.health, &baseline)), "waits", "worker-0, worker-1");
}
