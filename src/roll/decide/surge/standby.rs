//! Surging by Standby: the group stops counting the old instance, which keeps its pods, and launches another.
//!
//! Desired capacity does not change, so this cannot collide with an autoscaler. The price is that the old instance
//! leaves the group's load balancers at once.

use crate::roll::action::{Call, CloudAction};
use crate::roll::decide::engine::{Condition, Context, Ensured, On, wait_longer, wait_turn};
use crate::roll::decide::gates::balancers;
use crate::roll::decide::marks::{groups, nodes};
use crate::roll::event::Method;
use crate::roll::fleet::{Group, Instance, Lifecycle, Process};
use crate::roll::state::Update;
use crate::roll::wait::{Subject, WaitKind};

pub fn ensure_entered(cx: &Context<'_>, group: &Group, update: &Update, old: &Instance) -> Ensured {
    let call = Call::EnterStandby(old.id.clone());
    if old.lifecycle.is_set_aside() {
        return cx.ensure_observed(call);
    } else if update.method() != Some(Method::Surge) || cx.roll.ledger.succeeded(&call) {
        return Ok(());
    }
    nodes::ensure_shielded(cx, &old.id)?;
    groups::ensure_no_rebalancing(cx, group)?;
    cx.require_sendable(&call)?;
    balancers::require_other_targets(cx, group, &old.id)?;
    cx.require_fresh_cloud()?;
    cx.send(CloudAction::EnterStandby { group: group.name.clone(), instance: old.id.clone() })
}

/// For an instance that has entered Standby: whether someone else has put it back into service.
pub fn is_taken_back(cx: &Context<'_>, group: &Group, update: &Update, old: &Instance) -> bool {
    // A read from before the call is no reason to look more closely.
    let entered = cx.roll.ledger.attempt(&Call::EnterStandby(old.id.clone()));
    update.sets_aside()
        && old.lifecycle.fills_desired()
        && entered.zip(cx.world.cloud).is_none_or(|(entered, read)| read.asked >= entered.at)
        && cx.require_lasting(&group.name, Condition::SurgeUndone(old.id.clone())).is_ok()
}

/// Takes the instance out of Standby, if a roll put it there. That raises desired capacity, and so leaves a surplus.
pub fn ensure_left(cx: &Context<'_>, group: &Group, update: &Update, old: &Instance) -> Ensured {
    let (roll, id, name) = (cx.roll, &old.id, &group.name);
    let (enter, exit) = (Call::EnterStandby(id.clone()), Call::ExitStandby(id.clone()));
    let is_ours = match update.method() {
        Some(Method::InheritedSurge) => true,
        // A repaired journal may have lost the attempt.
        Some(Method::Surge) if old.lifecycle.is_set_aside() => true,
        _ => roll.ledger.may_have_applied(&enter) || roll.ledger.may_have_applied(&exit),
    };
    if !is_ours {
        return Ok(());
    } else if old.lifecycle.fills_desired() {
        // This may be a read from before the Standby.
        cx.require_read_after_call(name, &enter)?;
        cx.require_read_since_start(name)?;
        return cx.ensure_observed(exit);
    }
    cx.ensure_observed(enter)?;
    if old.lifecycle != Lifecycle::Standby {
        let delay = cx.detail(name)?.delays.deregistration;
        return wait_longer(WaitKind::Balancer, On::Aws, "Standby to be reached, so that it can be left", delay);
    }
    // One instance at a time, so that every change of size is one step from a read that shows the last.
    // After an earlier abort, several may have tried and failed. The first of those then goes, unless one has got further.
    let exit_of = |other: &Update| roll.ledger.attempt(&Call::ExitStandby(other.instance.clone()));
    let have_tried = roll.in_flight(name).filter(|other| exit_of(other).is_some() && !roll.has_given_up_on(other));
    let has_failed = |other: &&Update| exit_of(other).is_some_and(|exit| exit.outcome.is_some() && !exit.succeeded());
    let is_behind = have_tried.min_by_key(has_failed).is_some_and(|first| first.instance != *id);
    // AWS takes no instance out of Standby while Launch is suspended, as the undo of another surge may have it.
    let is_launch_suspended = roll.ledger.has_suspended(name, Process::Launch)
        && !roll.given_up.contains_key(&Subject::GroupMarks(name.clone()));
    if is_launch_suspended || is_behind {
        return wait_turn("another instance to be put back");
    }
    cx.require_sendable(&exit)?;
    groups::ensure_room(cx, group, id, group.desired.saturating_add(old.weight))?;
    cx.require_fresh_cloud()?;
    cx.send(CloudAction::ExitStandby { group: name.clone(), instance: id.clone() })
}
