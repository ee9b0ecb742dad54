//! `--pause-after`: the points at which a person wants a look before the roll goes on.
//!
//! They are checked just before an update begins, so a roll with nothing left to do never pauses.

use std::collections::BTreeSet;

use crate::roll::decide::engine::{Gate, wait_turn};
use crate::roll::event::Checkpoint;
use crate::roll::fleet::{Group, Role};
use crate::roll::ids::GroupName;
use crate::roll::state::Roll;
use crate::roll::strategy::PauseAfter;

/// An approval after each instance is worth nothing if a second update is already under way.
pub fn require_alone(roll: &Roll, group: &Group) -> Gate {
    if roll.strategy.pause_after.contains(&PauseAfter::Instance) && roll.active_of(group.role).next().is_some() {
        return wait_turn("its turn");
    }
    Ok(())
}

/// The same for an approval after the group's canary.
pub fn require_canary_alone(roll: &Roll, name: &GroupName) -> Gate {
    if is_canary_unapproved(roll, name) && roll.active(name).next().is_some() {
        wait_turn("the canary")
    } else {
        Ok(())
    }
}

fn is_canary_unapproved(roll: &Roll, name: &GroupName) -> bool {
    roll.strategy.pause_after.contains(&PauseAfter::Canary)
        && roll.groups.get(name).is_some_and(|group| group.role != Role::Bastion)
        && !roll.checkpoints.contains(&Checkpoint::Canary(name.clone()))
}

/// The points that the roll has reached and not yet paused at.
pub fn due_checkpoints(roll: &Roll) -> BTreeSet<Checkpoint> {
    let mut reached = BTreeSet::new();
    if roll.strategy.pause_after.is_empty() {
        return reached;
    }
    let is_wanted = |point| roll.strategy.pause_after.contains(&point);
    for (name, group) in roll.groups.iter().filter(|(_, group)| group.touched && roll.is_prepared(group.role)) {
        if group.replaced_any && is_canary_unapproved(roll, name) {
            reached.insert(Checkpoint::Canary(name.clone()));
        }
        if is_wanted(PauseAfter::Group) && group.open.is_empty() {
            reached.insert(Checkpoint::Group(name.clone()));
        }
        if is_wanted(PauseAfter::Role) && roll.groups_of(group.role).all(|(_, peer)| peer.open.is_empty()) {
            reached.insert(Checkpoint::Role(group.role));
        }
    }
    if is_wanted(PauseAfter::Instance) {
        let replaced = roll.updates.values().filter(|update| update.is_gone() && update.ending().is_some());
        reached.extend(replaced.map(|update| Checkpoint::Instance(update.instance.clone())));
    }
    &reached - &roll.checkpoints
}
