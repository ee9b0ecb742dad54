//! A group's desired capacity: how much of it is the roll's own, and which instances fill it.
//!
//! Desired capacity belongs to the group's owner, usually an autoscaler, and may change at any time. While the roll
//! has grown the group, its own share must be left out wherever the group's size is judged.

use crate::roll::action::Call;
use crate::roll::decide::engine::Context;
use crate::roll::fleet::{Group, Instance};
use crate::roll::ids::InstanceId;
use crate::roll::state::{Roll, Update};

/// The capacity that the group's owner wants.
pub fn wanted(cx: &Context<'_>, group: &Group) -> u32 {
    group.desired.saturating_sub(own_growth(cx, group)).max(group.min.min(group.desired))
}

/// The part of the desired capacity in this read that is surely the roll's own.
/// In doubt it counts too little, which makes the group look short and so makes the roll wait.
pub fn own_growth(cx: &Context<'_>, group: &Group) -> u32 {
    let ledger = &cx.roll.ledger;
    if ledger.groups.get(&group.name).is_none_or(|marks| marks.grown.is_empty()) {
        return 0;
    }
    let share = |update: &Update| {
        let id = &update.instance;
        let (raise, terminate) = (Call::RaiseDesired(id.clone()), Call::Terminate(id.clone()));
        let old = group.instances.get(id).filter(|_| is_grown_for(cx.roll, update))?;
        let is_large = raised_to(cx.roll, group, id).is_some_and(|to| group.desired >= to);
        let shows_the_raise = group.marks.grown.contains_key(id)
            && (is_large
                || ledger.attempt(&raise).is_none_or(|raise| cx.require_read_after(&group.name, raise.at).is_ok()));
        // A termination with a lost reply did not happen, if a read from after it shows the instance alive.
        let is_not_decremented = !ledger.may_have_applied(&terminate)
            || ledger.attempt(&terminate).is_some_and(|last| {
                last.in_doubt
                    && last.outcome.is_some()
                    && old.lifecycle.is_live()
                    && cx.require_read_after(&group.name, last.at).is_ok()
            });
        (shows_the_raise && is_not_decremented).then_some(old.weight)
    };
    cx.roll.in_flight(&group.name).filter_map(share).fold(0, u32::saturating_add)
}

/// Whether the group has been grown for this update, and that is not being undone.
fn is_grown_for(roll: &Roll, update: &Update) -> bool {
    update.grows() && !update.is_undoing() && update.has_raised_desired(&roll.ledger)
}

/// What desired capacity was raised to for the instance, by this roll or by one whose journal is lost.
pub fn raised_to(roll: &Roll, group: &Group, id: &InstanceId) -> Option<u32> {
    roll.ledger.groups.get(&group.name)?.grown.get(id).copied()
}

/// For a queued update: whether an earlier roll tagged the group as grown for it, and the group is that large.
pub fn has_inherited_growth(roll: &Roll, group: &Group, update: &Update) -> bool {
    update.tries.last_put_back.is_none()
        && raised_to(roll, group, &update.instance).is_some_and(|to| group.desired >= to)
}

/// Whether the group has all the instances that its owner wants, leaving out `without`.
pub fn is_full(cx: &Context<'_>, group: &Group, without: Option<&InstanceId>) -> bool {
    let counts = |instance: &&Instance| {
        instance.lifecycle.fills_desired() && Some(&instance.id) != without && !has_made_way(cx.roll, &instance.id)
    };
    let filled: u64 = group.instances.iter().filter(counts).map(|instance| u64::from(instance.weight)).sum();
    filled >= wanted(cx, group).into()
}

/// Whether the roll has had the group launch another instance in place of this one, whatever a read still shows.
fn has_made_way(roll: &Roll, id: &InstanceId) -> bool {
    let succeeded = |call: fn(InstanceId) -> Call| roll.ledger.succeeded(&call(id.clone()));
    (succeeded(Call::EnterStandby) && !succeeded(Call::ExitStandby))
        || succeeded(Call::Terminate)
        || roll.updates.get(id).is_some_and(|update| update.is_gone() || is_grown_for(roll, update))
}

/// The instances that were launched during the roll, and that no update has claimed as its replacement.
pub fn unclaimed<'a>(roll: &Roll, group: &'a Group) -> impl Iterator<Item = &'a Instance> {
    let is_free = |id| {
        !roll.is_original(&group.name, id)
            && !roll.claims.contains_key(id)
            && !roll.released.contains(id)
            && !roll.is_leaving_or_surging(id)
    };
    group.instances.iter().filter(move |instance| instance.lifecycle.fills_desired() && is_free(&instance.id))
}
