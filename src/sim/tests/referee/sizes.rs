//! Rules 6 and 9: a surge stays within its budget, and desired capacity belongs to the group's owner.

use super::case::{Case, UNSEEN};
use super::checks::Check;
use super::events::{is_interlude, latest_try, surplus_of};
use super::state::{Act, Deed};
use super::truth::{heaviest, is_set_aside};
use crate::roll::balancing::TargetState;
use crate::roll::event::{Event, Method};
use crate::roll::fleet::Process;

impl Case<'_> {
    /// Without the suspension the group would terminate an instance undrained, or launch one.
    pub fn check_suspended(&self, group: usize, process: Process) {
        self.score.check_or(
            Check::Suspended,
            self.world.groups[group].suspended.contains(&process),
            || self.lost_act_is_unseen(group, |deed| *deed == Deed::ChangeGroup),
            || format!("{process} is on in {}", self.name(group)),
        );
    }

    /// Each `replace` in a stopped roll has a surge of its own, beside that of the roll.
    fn surge(&self, group: usize) -> u32 {
        let requests = self.journal.iter().filter(|entry| matches!(entry.event, Event::ReplaceRequested { .. }));
        self.budget(group).surge * (1 + if is_interlude(self.journal) { requests.count() as u32 } else { 0 })
    }

    fn check_may_surge(&self, machine: usize) {
        let is_member = self.world.role(machine).is_serial();
        self.score.check(Check::MembersDoNotSurge, None, !is_member, || format!("surged {}", self.id(machine)));
        self.check_order(machine, "surged");
        if self.world.groups[self.group_of(machine)].spec.zones > 1 {
            self.check_suspended(self.group_of(machine), Process::AZRebalance);
        }
    }

    pub fn check_standby(&self, machine: usize) {
        let (world, group) = (self.world, self.group_of(machine));
        self.check_may_surge(machine);
        let is_aside = |peer: &usize| world.machines[*peer].doomed.is_none() && is_set_aside(world, *peer);
        let (aside, budget) = (|| self.peers(machine).filter(is_aside), self.surge(group) as usize);
        // With `--cloudonly`, or where the shield was someone else's already, nothing says that a roll began it.
        let is_untraceable = |peer: &usize| {
            self.referee.has_forgotten(*peer, &Deed::EnterStandby)
                && (self.referee.strategy.cloud_only || self.referee.shielded_before.contains(peer))
        };
        self.score.check_or(
            Check::Surge,
            aside().count() < budget,
            || {
                let is_within = aside().filter(|peer| !is_untraceable(peer)).count() < budget;
                self.lost_act_is_unseen(group, |deed| *deed == Deed::EnterStandby)
                    .or(is_within.then_some("only the lost journal knew that a Standby was a surge"))
            },
            || format!("put {} in Standby", self.id(machine)),
        );
        if !world.has_controller(machine) && world.machines[machine].target == Some(TargetState::Healthy) {
            self.check_keeps_a_target(machine);
            self.check_standby_targets(machine);
            self.check_canary(machine, "surged");
        }
    }

    pub fn check_raise(&self, machine: usize, to: u32) {
        let group = self.group_of(machine);
        self.check_may_surge(machine);
        self.check_step(machine, &Deed::Raise, to, self.world.weight(machine).into());
        let (record, surge) = (self.record(group), i64::from(self.surge(group)) * heaviest(self.world, group));
        self.score.check_or(
            Check::Surge,
            i64::from(to) <= record.size + surge,
            || (i64::from(to) <= record.sizes(self.cloud_horizon).1 + surge).then_some(UNSEEN),
            || format!("grew {} to {to}", self.name(group)),
        );
    }

    pub fn check_lowering(&self, machine: usize, to: u32) {
        self.check_suspended(self.group_of(machine), Process::Launch);
        self.check_step(machine, &Deed::Lower, to, -i64::from(self.world.weight(machine)));
        self.check_not_below_size(self.group_of(machine), to.into());
    }

    /// A size is set absolutely. Set from an old read, it would repeat or undo a change.
    fn check_step(&self, machine: usize, deed: &Deed, to: u32, step: i64) {
        let group = self.group_of(machine);
        let from = self.world.groups[group].desired;
        // A repeat must change nothing, unless a roll from another journal has taken the first one back.
        let first = self.acts_of_this_try(machine).filter(|act| act.deed == *deed).last();
        let stands = |first: &Act| {
            !self.referee.forgotten.iter().any(|act| act.group == group && act.deed.is_resize() && act.at > first.at)
        };
        let moved = i64::from(to) - i64::from(from);
        let error = if first.is_some_and(|first| stands(first) || moved == 0) { moved } else { moved - step };
        let (least, most) = self.record(group).uncertainty(self.cloud_horizon);
        self.score.check_or(
            Check::OneStep,
            error == 0,
            || (least..=most).contains(&error).then_some(UNSEEN).or(self.lost_act_is_unseen(group, Deed::is_resize)),
            || format!("set {} from {from} to {to} for {}", self.name(group), self.id(machine)),
        );
    }

    pub fn check_decrement(&self, machine: usize) {
        let (id, group) = (self.id(machine), self.group_of(machine));
        self.check_not_below_size(
            group,
            i64::from(self.world.groups[group].desired) - i64::from(self.world.weight(machine)),
        );
        if let Some(owner) = surplus_of(self.journal, id) {
            let method = latest_try(self.journal, owner).map(|(_, method)| method);
            let is_inherited = matches!(method, Some(Method::InheritedSurge | Method::InheritedGrowth));
            self.score.check_or(
                Check::OnlySurplus,
                machine >= self.referee.originals,
                || is_inherited.then_some("only the lost journal knew which instance the surge launched"),
                || format!("removed the original {id} as surplus"),
            );
        }
    }

    fn check_not_below_size(&self, group: usize, to: i64) {
        let record = self.record(group);
        self.score.check_or(
            Check::OnlySurplus,
            to >= record.size,
            || {
                (to >= record.sizes(self.cloud_horizon).0)
                    .then_some("a change of size was overwritten, lost or reported")
            },
            || format!("shrank {} to {to}, where its owner wants {}", self.name(group), record.size),
        );
    }
}
