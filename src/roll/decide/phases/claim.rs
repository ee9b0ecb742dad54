//! An update's replacement, which several phases follow.
//!
//! A group does not say which new instance replaces which old one. So each update claims one, and no two updates
//! can take credit for the same.

use crate::roll::action::Call;
use crate::roll::decide::engine::{Context, Ensured, record};
use crate::roll::decide::facts::desired;
use crate::roll::decide::facts::presence::present;
use crate::roll::decide::gates::{balancers, canary, replacement};
use crate::roll::decide::surge::narrowing;
use crate::roll::event::{Event, Loss, Method};
use crate::roll::fleet::{Group, Instance, Lifecycle};
use crate::roll::health::HealthChecker;
use crate::roll::state::{Roll, Run, Update};

/// Claims a replacement when one appears, and drops one that has died or gone stale. Returns the one that it has.
pub fn ensure_current<'a>(cx: &Context<'_>, group: &'a Group, update: &Update) -> Ensured<Option<&'a Instance>> {
    let instance = update.instance.clone();
    let Some(id) = update.replacement() else {
        update.run().map_or(Ok(()), |run| replacement::require_few_losses(group, &instance, run))?;
        let Some(new) = candidate(cx.roll, group, update) else { return Ok(None) };
        return record(Event::ReplacementClaimed { instance, replacement: new.id.clone() });
    };
    let why = match present(cx, group, id)? {
        Some(new) if !group.target.is_run_by(new) => Loss::Stale,
        Some(new) if new.lifecycle.fills_desired() => return Ok(Some(new)),
        _ => Loss::Died,
    };
    record(Event::ReplacementLost { instance, replacement: id.clone(), why })
}

/// As `ensure_current`, but it waits for a launch. None means that the group is full without one, as after a scale-in.
pub fn ensure_launched<'a>(
    cx: &Context<'_>,
    group: &'a Group,
    update: &Update,
    run: &Run,
) -> Ensured<Option<&'a Instance>> {
    let new = ensure_current(cx, group, update)?;
    if new.is_none()
        && let Err(block) = replacement::require_none_owed(cx, group, &update.instance, run)
    {
        narrowing::ensure_noted(cx, group, update, run)?;
        return Err(block.into());
    }
    Ok(new)
}

/// The replacement is healthy. If it is the first on its target, it has also stayed so, and that is on record.
pub fn ensure_proved(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    run: &Run,
    new: &Instance,
) -> Ensured {
    replacement::require_healthy(cx, health, group, run, new)?;
    canary::require_settled(cx, health, group, &new.id)?;
    if cx.roll.is_proven(&group.name) {
        return Ok(());
    }
    balancers::require_serving_read_afresh(cx, group, run, &new.id)?;
    record(Event::CanaryProved { group: group.name.clone(), instance: new.id.clone() })
}

/// A new instance on the target, once the group has had a reason to launch one for this update.
fn candidate<'a>(roll: &Roll, group: &'a Group, update: &Update) -> Option<&'a Instance> {
    let id = &update.instance;
    let is_launch_due = update.is_gone()
        || matches!(update.method(), Some(Method::InheritedSurge | Method::SetAside | Method::Vanished))
        || update.has_raised_desired(&roll.ledger)
        || group.instances.get(id).is_some_and(|old| old.lifecycle.is_set_aside())
        || roll.ledger.succeeded(&Call::EnterStandby(id.clone()))
        || roll.ledger.succeeded(&Call::Terminate(id.clone()));
    desired::unclaimed(roll, group)
        .filter(|new| {
            is_launch_due && new.healthy && group.target.is_run_by(new) && !roll.updates.contains_key(&new.id)
        })
        .min_by_key(|new| new.lifecycle != Lifecycle::InService)
}
