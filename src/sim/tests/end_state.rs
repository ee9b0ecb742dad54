//! What must be true of the world once a roll has ended.

use super::referee::is_up;
use super::trial::{End, Trial, sleep};
use crate::roll::fleet::{GroupMarks, Lifecycle, Process};
use crate::roll::marks::Mark;
use crate::roll::world::TargetState;

impl Trial {
    /// Every mark is gone, everyone else's is still there, and the groups are as others left them.
    pub async fn assert_tidy(&self) {
        sleep(90.0).await;
        let (world, referee) = (self.world(), self.network.referee.borrow());
        let noted = self.latest().is_some_and(|roll| !roll.left_behind.is_empty());
        for (index, group) in world.groups.iter().enumerate() {
            let name = &group.spec.name;
            assert_eq!(group.marks, GroupMarks::default(), "rule 10: {name} is still tagged");
            assert_eq!(
                Vec::from_iter(group.suspended.clone()),
                Vec::from_iter(referee.suspended_before.contains(&index).then_some(Process::AZRebalance)),
                "rule 10: {name}"
            );
            // AWS cannot compare and swap, so a change made within a read's lag of ours can be lost.
            let raced = referee.resized.contains(&index) && referee.changes.iter().any(|change| change.1 == index);
            if !noted && !raced && !referee.amnesia {
                assert_eq!(
                    (group.desired, group.max),
                    (referee.sizes[index], (group.spec.size + group.spec.leeway) * group.spec.weights.0),
                    "rule 9: the sizes of {name}"
                );
            }
        }
        for (index, machine) in world.machines.iter().enumerate().filter(|(_, machine)| machine.doomed.is_none()) {
            let (id, group) = (&machine.id, &world.groups[machine.group]);
            assert!(
                machine.lifecycle == Some(Lifecycle::InService) || referee.amnesia,
                "rule 10: {id} is left {:?}",
                machine.lifecycle
            );
            assert!(
                machine.target == group.spec.has_balancer.then_some(TargetState::Healthy) || referee.amnesia,
                "rule 10: {id} is out of its load balancer"
            );
            if let Some(node) = machine.node.as_ref().filter(|_| !referee.strategy.cloud_only) {
                let theirs = referee.shielded_before.contains(&index).then_some(Mark::ScaleDownShield);
                assert_eq!(
                    (Vec::from_iter(node.marks.present.clone()), node.marks.ours.len()),
                    (Vec::from_iter(theirs), 0),
                    "rule 10: the marks of {id}"
                );
            }
        }
    }

    /// As `assert_tidy`, and every selected instance is new and healthy, and stays untouched.
    pub async fn assert_rolled(&self) {
        self.assert_tidy().await;
        {
            let (world, referee) = (self.world(), self.network.referee.borrow());
            for (index, machine) in world.machines.iter().enumerate().filter(|(_, machine)| machine.doomed.is_none()) {
                let group = &world.groups[machine.group];
                if referee.selected.contains_key(&group.spec.name.as_str().into()) {
                    assert!(
                        machine.version == group.version && index >= referee.forced.min(referee.originals),
                        "{} is still stale",
                        machine.id
                    );
                    assert!(is_up(&world, index), "{} is not healthy", machine.id);
                }
            }
        }
        if !self.selection.borrow().force {
            assert_eq!(self.run().await, End::NothingToDo, "a second roll found something to do");
        }
    }
}
