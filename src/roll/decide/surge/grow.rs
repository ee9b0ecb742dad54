//! Surging by growing: desired capacity goes up for the replacement, and the termination takes it down again.
//!
//! The old instance serves in its load balancers until it drains. The price is that the roll shares desired capacity
//! with the group's owner, so each raise is recorded in a tag on the group and must be taken back exactly once.

use crate::roll::action::{Call, CloudAction};
use crate::roll::decide::engine::{Condition, Context, Ensured, Gate};
use crate::roll::decide::facts::desired;
use crate::roll::decide::facts::presence::present;
use crate::roll::decide::gates::{sizes, slots};
use crate::roll::decide::marks::{groups, nodes};
use crate::roll::event::UndoReason;
use crate::roll::fleet::{Group, Instance};
use crate::roll::ids::InstanceId;
use crate::roll::state::Update;

pub fn ensure_raised(cx: &Context<'_>, group: &Group, update: &Update, old: &Instance) -> Ensured {
    if update.has_raised_desired(&cx.roll.ledger) {
        return Ok(());
    }
    nodes::ensure_shielded(cx, &old.id)?;
    groups::ensure_no_rebalancing(cx, group)?;
    ensure_raise_known(cx, group, &old.id)?;
    // The tag of an earlier try may still be on its way out, and its removal must not overtake the new one.
    cx.require_reply(&Call::ForgetGrowth(old.id.clone()))?;
    slots::require_room_to_grow(cx.roll, &group.name)?;
    let to = group.desired.saturating_add(old.weight);
    groups::ensure_room(cx, group, &old.id, to)?;
    sizes::require_current(cx, &group.name, Some(&old.id))?;
    groups::ensure_unused_growth_noted(cx, group, &old.id)?;
    cx.send(CloudAction::RaiseDesired { group: group.name.clone(), instance: old.id.clone(), to })
}

/// Finds out whether a raise whose reply was lost has taken effect.
pub fn ensure_raise_known(cx: &Context<'_>, group: &Group, id: &InstanceId) -> Ensured {
    let call = Call::RaiseDesired(id.clone());
    cx.require_reply(&call)?;
    if cx.roll.ledger.is_in_doubt(&call) {
        cx.require_read_after_call(&group.name, &call)?;
        if matches!(cx.last_sent(&call), Some(CloudAction::RaiseDesired { to, .. }) if group.desired >= *to) {
            cx.ensure_observed(call)?;
        }
    }
    Ok(())
}

/// Why the growth can no longer end with a decrementing termination, if it cannot.
pub fn why_void(cx: &Context<'_>, group: &Group, update: &Update) -> Gate<Option<UndoReason>> {
    let (id, ledger) = (&update.instance, &cx.roll.ledger);
    let terminate = Call::Terminate(id.clone());
    if !update.grows() {
        return Ok(None);
    } else if ledger.may_have_applied(&terminate) {
        // The decrement may have happened, which explains a missing instance or a smaller group, but no missing tag.
        let is_void = ledger.is_in_doubt(&terminate) && is_disowned(cx, group, id) && present(cx, group, id)?.is_some();
        return Ok(is_void.then_some(UndoReason::TakenBack));
    }
    if present(cx, group, id)?.is_none() {
        return Ok(Some(UndoReason::Died));
    }
    if update.has_raised_desired(ledger) && is_disowned(cx, group, id) {
        return Ok(Some(UndoReason::TakenBack));
    }
    // Someone has shrunk the group so far that it would refuse the decrement.
    if update.has_raised_desired(ledger) && group.desired < group.min.saturating_add(desired::own_growth(cx, group)) {
        cx.require_lasting(&group.name, Condition::SurgeUndone(id.clone()))?;
        return Ok(Some(UndoReason::TakenBack));
    }
    Ok(None)
}

/// Whether someone has removed the tag of the growth. Another roll does that when it has taken the growth back, so
/// without the tag a decrement could make the group one too small.
pub fn is_disowned(cx: &Context<'_>, group: &Group, id: &InstanceId) -> bool {
    !group.marks.grown.contains_key(id)
        && cx.require_read_after_call(&group.name, &Call::RaiseDesired(id.clone())).is_ok()
        && cx.require_read_since_start(&group.name).is_ok()
}

/// For a growth that the roll will not take back itself: says so if the group still looks too large.
pub fn ensure_doubt_noted(cx: &Context<'_>, group: &Group, id: &InstanceId) -> Ensured {
    if desired::raised_to(cx.roll, group, id).is_none_or(|to| group.desired < to) {
        return Ok(());
    }
    let name = &group.name;
    cx.ensure_left_behind(format!(
        "group {name}: its desired capacity may be too high, since someone removed the tag for {id}"
    ))
}
