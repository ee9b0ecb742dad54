//! What must be true of the world once a roll has ended: rules 9 and 10.

use super::referee::{Check, Deed, Referee, is_up};
use super::trial::{End, Trial, sleep};
use crate::roll::balancing::TargetState;
use crate::roll::fleet::{GroupMarks, Lifecycle, Process};
use crate::roll::marks::Mark;
use crate::roll::time::Timestamp;
use crate::sim::world::World;

impl Trial {
    /// Every mark is gone, everyone else's is still there, and the groups are as others left them.
    pub async fn assert_tidy(&self) {
        sleep(90.0).await;
        let (world, referee) = (self.world(), self.network.referee.borrow());
        (0..world.groups.len()).for_each(|group| check_group(&world, &referee, group));
        survivors(&world).for_each(|machine| check_machine(&world, &referee, machine));
    }

    /// As `assert_tidy`, and every selected instance is new and healthy, and stays untouched.
    pub async fn assert_rolled(&self) {
        self.assert_rolled_at(self.now()).await;
    }

    /// For a roll that ended at `end`. A template that moved too late for it to see is the next roll's business.
    pub async fn assert_rolled_at(&self, end: Timestamp) {
        self.assert_tidy().await;
        let is_work_left = {
            let (world, referee) = (self.world(), self.network.referee.borrow());
            let moved_late =
                |group: usize| referee.groups[group].versions_since(referee.cloud_horizon(end)).count() > 0;
            for index in survivors(&world) {
                let (machine, group) = (&world.machines[index], &world.groups[world.machines[index].group]);
                if referee.knowledge.selected.contains_key(&group.spec.name.as_str().into()) {
                    let is_new = machine.version == group.version && index >= referee.forced.min(referee.originals);
                    let excuse = || moved_late(machine.group).then_some("its template moved as the roll ended");
                    referee.score.check_or(Check::Rolled, is_new, excuse, || format!("{} is still stale", machine.id));
                    referee
                        .score
                        .check(Check::Rolled, None, is_up(&world, index), || format!("{} is sick", machine.id));
                }
            }
            (0..world.groups.len()).any(moved_late) || self.selection.borrow().force
        };
        if !is_work_left {
            self.network.weather.borrow_mut().cloud_lag = 0.0;
            assert_eq!(self.run().await, End::NothingToDo, "a second roll found something to do");
        }
    }
}

fn survivors(world: &World) -> impl Iterator<Item = usize> {
    (0..world.machines.len()).filter(|machine| world.machines[*machine].doomed.is_none())
}

fn check_group(world: &World, referee: &Referee, index: usize) {
    let (group, record, score) = (&world.groups[index], &referee.groups[index], &referee.score);
    let (name, desired) = (&group.spec.name, i64::from(group.desired));
    let theirs = referee.suspended_before.contains(&index).then_some(Process::AZRebalance);
    let is_clean = group.marks == GroupMarks::default() && group.suspended.iter().copied().eq(theirs);
    score.check(Check::NoMarks, None, is_clean, || format!("{name} has {:?} and {:?}", group.marks, group.suspended));

    let excuse = || {
        let ((least, most), (below, above)) = (record.sizes(Timestamp::MAX), record.leeway);
        if (least + below..=most - above).contains(&desired) {
            Some("a change that no read showed was overwritten")
        } else {
            (least..=most).contains(&desired).then_some("the roller reported it, or lost the events")
        }
    };
    score.check_or(Check::FinalDesired, desired == record.size, excuse, || {
        format!("{name} has {desired}, and its owner wants {}", record.size)
    });
    let excuse = || (record.keeps_raised_max && group.max > group.spec.max()).then_some("the group has grown into it");
    score.check_or(Check::FinalMax, group.max == group.spec.max(), excuse, || {
        format!("{name} has {}, and had {}", group.max, group.spec.max())
    });
}

fn check_machine(world: &World, referee: &Referee, index: usize) {
    let (machine, score) = (&world.machines[index], &referee.score);
    let lost = |deed| referee.has_forgotten(index, &deed).then_some("the event that took it out was lost");
    let is_in_service = machine.lifecycle == Some(Lifecycle::InService);
    score.check_or(
        Check::InService,
        is_in_service,
        || lost(Deed::EnterStandby),
        || format!("{} is left {:?}", machine.id, machine.lifecycle),
    );
    let is_target = machine.target == world.groups[machine.group].spec.has_balancer.then_some(TargetState::Healthy);
    score.check_or(
        Check::InService,
        is_target,
        || lost(Deed::LeaveBalancer),
        || format!("{} is out of its load balancer", machine.id),
    );
    let orphan = world.pods_on(index).find(|pod| pod.pod.is_released());
    let excuse = || referee.strategy.cloud_only.then_some("--cloudonly");
    score.check_or(Check::NoMarks, orphan.is_none(), excuse, || format!("{} has a released pod", machine.id));
    if let Some(marks) = machine.node.as_ref().map(|node| &node.marks) {
        let theirs = referee.shielded_before.contains(&index).then_some(Mark::ScaleDownShield);
        let is_clean = marks.ours.is_empty() && marks.present.iter().copied().eq(theirs);
        let excuse = || referee.strategy.cloud_only.then_some("--cloudonly");
        score.check_or(Check::NoMarks, is_clean, excuse, || format!("{} has {marks:?}", machine.id));
    }
}
