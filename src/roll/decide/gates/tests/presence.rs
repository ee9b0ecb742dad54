use super::scene::{Asked, OPEN, Scene, assert_says};
use crate::roll::decide::engine::Gate;
use crate::roll::decide::facts::presence::present;
use crate::roll::world::Machine;

fn is_known_to_be_absent(at: &Asked<'_>) -> Gate {
    present(at.cx, at.group, &"worker-9".into()).map(|instance| assert!(instance.is_none()))
}

#[test]
fn an_instance_that_its_group_does_not_list_is_absent_only_once_reads_have_caught_up() {
    for machine in [Machine::Unlisted, Machine::Running { launched: None }] {
        let mut scene = Scene::new();
        scene.cloud.machines.insert("worker-9".into(), machine);
        for _ in 0..30 {
            assert_says(scene.ask("worker-0", is_known_to_be_absent), "waits (Call)", "what became of worker-9");
            scene.pass(10);
        }
        scene.catch_up();
        assert_eq!(scene.ask("worker-0", is_known_to_be_absent), OPEN);
    }
}
