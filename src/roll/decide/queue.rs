//! Whose turn it is: which role, and which of its groups. `order.rs` picks among their instances.
//!
//! A queue is a set of groups whose updates share slots. All bastions are one queue, and so is the whole control
//! plane. Each group of workers is a queue of its own.

use super::engine::{Context, Gate, halt};
use super::order::{lowest_rank, ready_since};
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::ids::GroupName;
use crate::roll::state::{GroupProgress, Roll, Update};
use crate::roll::text::list;
use crate::roll::time::Timestamp;

/// The role being rolled. If a moved target or a request brings another role up, the updates in flight finish first.
pub fn current_role(roll: &Roll) -> Option<Role> {
    let busy = roll.groups.iter().filter(|(name, group)| is_busy(roll, name, group));
    busy.map(|(_, group)| group.role).min().or_else(|| next_role(roll))
}

fn is_busy(roll: &Roll, name: &GroupName, group: &GroupProgress) -> bool {
    !group.begun.is_empty() && (roll.interlude.is_none() || roll.active(name).next().is_some())
}

/// The only role in which an update may begin.
pub fn next_role(roll: &Roll) -> Option<Role> {
    let requested = roll.requested_updates().filter_map(|update| Some(roll.groups.get(&update.group)?.role));
    requested.min().or_else(|| first_unfinished_role(roll))
}

fn first_unfinished_role(roll: &Roll) -> Option<Role> {
    let unfinished = roll.groups.values().filter(|group| !group.finished).map(|group| group.role).min();
    let unprepared = Role::ALL.into_iter().find(|role| !roll.is_prepared(*role));
    unfinished.into_iter().chain(unprepared).min().filter(|_| roll.interlude.is_none())
}

/// The role whose `--before-role` command is all that the roll has to do now.
pub fn unprepared_role(roll: &Roll) -> Option<Role> {
    let role = roll.strategy.before_role.as_ref().and_then(|_| first_unfinished_role(roll))?;
    let is_idle = roll.requested.is_empty() && roll.groups.values().all(|group| group.begun.is_empty());
    (is_idle && !roll.is_prepared(role)).then_some(role)
}

/// Whether the role is being rolled only for what `replace` has asked for.
pub fn is_out_of_turn(roll: &Roll, role: Role) -> bool {
    roll.interlude.is_some()
        || !roll.is_prepared(role)
        || (!roll.requested.is_empty() && first_unfinished_role(roll) != Some(role))
}

/// The role's queues that are being rolled: up to `--parallel-groups`, and those that are only winding down.
pub fn at_work(cx: &Context<'_>, role: Option<Role>) -> Vec<Vec<GroupName>> {
    let (roll, Some(role)) = (cx.roll, role) else { return Vec::new() };
    let only_requested = is_out_of_turn(roll, role);
    let unfinished = roll.groups_of(role).filter(|(name, group)| {
        !group.finished && (!only_requested || roll.has_requests_in(name) || is_busy(roll, name, group))
    });
    if role.is_serial() {
        return vec![unfinished.map(|(name, _)| name.clone()).collect()];
    }
    // The next group need not wait while the last old instances of this one shut down.
    let (ending, mut others): (Vec<_>, Vec<_>) = unfinished.partition(|(name, group)| {
        roll.strategy.pause_after.is_empty()
            && !group.begun.is_empty()
            && group.begun.len() == group.open.len()
            && roll.in_flight(name).all(|update| roll.is_winding_down(update))
    });
    // A resume may lower --parallel-groups below the number already in flight.
    let busy = others.iter().filter(|(name, group)| is_busy(roll, name, group)).count();
    let width = busy.max(roll.strategy.parallel_groups as usize);
    if busy == width {
        others.retain(|(name, group)| is_busy(roll, name, group));
    }
    let own = cx.own_instance();
    others.sort_by_cached_key(|(name, group)| {
        (
            !is_busy(roll, name, group),
            !roll.has_requests_in(name),
            lowest_rank(roll.open_updates(name), own.as_ref()),
            group.rejected.is_empty(),
            !group.touched,
        )
    });
    others.truncate(width);
    if roll.strategy.max_draining.is_some() {
        others.sort_by_cached_key(|(name, _)| roll.active(name).map(ready_since).min().unwrap_or(Timestamp::MAX));
    }
    ending.into_iter().chain(others).map(|(name, _)| vec![name.clone()]).collect()
}

/// Halts once all that is left of a role is nodes whose drains were skipped twice.
pub fn require_more_than_skipped(roll: &Roll, role: Role) -> Gate {
    let open = || roll.groups_of(role).flat_map(|(name, _)| roll.open_updates(name));
    if open().next().is_none() || !open().all(Update::is_given_up) {
        return Ok(());
    }
    let instances = list(open().map(|update| &update.instance));
    halt(Cause::NodesSkipped, format!("these instances did not drain in two tries and are still stale: {instances}"))
}
