//! Marks on groups: suspended processes, a raised maximum size, and the tag of a growth.
//!
//! Each change is two calls to AWS, a tag and the change itself, and a lost reply can fall between them. So a repeat
//! first looks at how far the last attempt got.

use super::balancers;
use crate::roll::action::{Call, CloudAction};
use crate::roll::decide::engine::{Context, Ensured, USUAL_LAG};
use crate::roll::decide::facts::desired;
use crate::roll::decide::gates::{capacity, sizes};
use crate::roll::event::Method;
use crate::roll::fleet::{Group, Process, RaisedMax};
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::state::{Phase, Roll, Update};
use crate::roll::strategy::SurgeBy;
use crate::roll::time::after;

/// A group that finds its zones uneven terminates an instance without a drain, and a roll makes them uneven.
pub fn ensure_no_rebalancing(cx: &Context<'_>, group: &Group) -> Ensured {
    if group.zones.len() > 1 && !group.role.is_serial() {
        ensure_suspended(cx, group, Process::AZRebalance)
    } else {
        Ok(())
    }
}

/// A process that someone else has suspended is left to them, and so is not resumed later.
pub fn ensure_suspended(cx: &Context<'_>, group: &Group, process: Process) -> Ensured {
    let (name, call) = (&group.name, Call::Process(group.name.clone(), process));
    let (is_suspended, has_tag) = (group.suspended.contains(&process), group.marks.suspended.contains(&process));
    let has_asked = matches!(cx.last_sent(&call), Some(CloudAction::Suspend { .. }));
    let acknowledged = cx.roll.ledger.attempt(&call).filter(|attempt| has_asked && attempt.succeeded());
    if is_suspended && (acknowledged.is_some() || !has_tag) {
        return Ok(());
    }
    // Terraform, kOps and other rolls resume processes too. So the reply counts only while a read would not show the
    // call yet, and after that a read that has caught up decides.
    if let Some(suspension) = acknowledged {
        if !cx.has_come(after(suspension.at, USUAL_LAG)) {
            return Ok(());
        }
        cx.require_read_after_call(name, &call)?;
    }
    let tagged = cx.require_read_if_in_doubt(name, &call)? && has_tag;
    if has_asked && tagged && is_suspended {
        cx.ensure_observed(call)?;
    }
    cx.require_fresh_cloud()?;
    cx.send(CloudAction::Suspend { group: name.clone(), process, tagged })
}

/// Raises the group's maximum size, unless it already allows a desired capacity of `wanted`.
pub fn ensure_room(cx: &Context<'_>, group: &Group, caller: &InstanceId, wanted: u32) -> Ensured {
    let (name, ledger, call) = (&group.name, &cx.roll.ledger, Call::Max(group.name.clone()));
    let raised = ledger.groups.get(name).and_then(|marks| marks.raised_max);
    let is_acknowledged = ledger.succeeded(&call) && raised.is_some_and(|raised| raised.to >= wanted);
    if group.max >= wanted || (is_acknowledged && cx.require_read_after_call(name, &call).is_err()) {
        return Ok(());
    }
    let max = RaisedMax { from: raised.map_or(group.max, |raised| raised.from), to: wanted };
    let tagged = cx.require_read_if_in_doubt(name, &call)? && group.marks.raised_max == Some(max);
    sizes::require_current(cx, name, Some(caller))?;
    cx.send(CloudAction::RaiseMax { group: name.clone(), max, tagged })
}

/// Undoes whatever the group no longer needs.
pub(super) fn ensure_released(cx: &Context<'_>, name: &GroupName) -> Ensured {
    let roll = cx.roll;
    let mut given_up = roll.in_flight(name).filter(|update| roll.has_given_up_on(update));
    given_up.try_for_each(|update| balancers::ensure_both_registered(cx, update))?;
    let Some(marks) = roll.ledger.groups.get(name) else { return Ok(()) };
    if let Some(&process) = marks.suspended.iter().find(|process| !is_suspension_wanted(cx, name, **process)) {
        return resume_if_ours(cx, cx.group(name)?, process);
    }
    if let Some(instance) = marks.grown.keys().find(|instance| !is_growth_tag_wanted(cx, name, instance)) {
        cx.require_reply(&Call::RaiseDesired(instance.clone()))?;
        ensure_unused_growth_noted(cx, cx.group(name)?, instance)?;
        return cx.send(CloudAction::ForgetGrowth { group: name.clone(), instance: instance.clone() });
    }
    let will_grow = is_rolling(roll, name) && roll.rules(name).surge_by == SurgeBy::Grow;
    let needs_room = will_grow || !marks.grown.is_empty() || roll.in_flight(name).any(Update::is_undoing);
    if let Some(raised) = marks.raised_max.filter(|_| !needs_room) {
        return restore_max(cx, cx.group(name)?, raised);
    }
    // The read barrier goes last, since undoing any other mark may need one.
    let is_undoing = roll.in_flight(name).any(|update| update.is_undoing() && !roll.has_given_up_on(update));
    // A group with nothing stale is finished from the start, and is still read after its role's command.
    let is_next = !roll.is_undoing_all() && roll.groups.get(name).is_some_and(|group| !roll.is_prepared(group.role));
    let is_needed = is_rolling(roll, name) || is_next || is_undoing || cx.wanted_barriers().contains_key(name);
    if marks.barrier.is_some() && !is_needed {
        return cx.send(CloudAction::RemoveBarrier { group: name.clone() });
    }
    Ok(())
}

/// For an adopted tag of a growth that no update has taken over, because the instance is gone or no longer stale,
/// or the group's size does not bear the tag out. If the growth stands, nothing takes it back, so the roll says so.
pub fn ensure_unused_growth_noted(cx: &Context<'_>, group: &Group, id: &InstanceId) -> Ensured {
    let is_own = cx.roll.ledger.attempt(&Call::RaiseDesired(id.clone())).is_some()
        || cx.roll.updates.get(id).is_some_and(|update| {
            update.tries.last_put_back.is_some() || update.method() == Some(Method::InheritedGrowth)
        });
    if is_own || !group.marks.grown.contains_key(id) {
        return Ok(());
    }
    // The tag may be from a roll that has only just ended well. If it lasts, even an instance that is gone proves
    // nothing, since it may have died without a decrement.
    cx.require_read_since_start(&group.name)?;
    cx.ensure_left_behind(format!(
        "group {}: its desired capacity may be too high, since an earlier roll grew it for {id}",
        group.name
    ))
}

fn is_rolling(roll: &Roll, name: &GroupName) -> bool {
    !roll.is_undoing_all() && roll.groups.get(name).is_some_and(|group| !group.finished)
}

fn is_growth_tag_wanted(cx: &Context<'_>, name: &GroupName, id: &InstanceId) -> bool {
    cx.roll.updates.get(id).is_some_and(|update| match update.phase {
        Phase::Queued => cx.group(name).map_or(true, |group| desired::has_inherited_growth(cx.roll, group, update)),
        Phase::Surging { .. } | Phase::Draining { .. } | Phase::Undoing { .. } => update.grows(),
        _ => false,
    })
}

fn is_suspension_wanted(cx: &Context<'_>, name: &GroupName, process: Process) -> bool {
    let (roll, ledger) = (cx.roll, &cx.roll.ledger);
    let mut undoing = roll.in_flight(name).filter(|update| update.is_undoing() && !roll.has_given_up_on(update));
    match process {
        Process::AZRebalance => is_rolling(roll, name) || undoing.next().is_some(),
        // For as long as an instance that the group still counts is out of its load balancers, or about to be.
        Process::HealthCheck => {
            let is_draining = |update: &Update| {
                roll.is_going_ahead(update) && matches!(update.phase, Phase::Draining { .. }) && !update.sets_aside()
            };
            // A surplus that is still registered first lets the group replace a dead member.
            let is_leaving = |surplus: &InstanceId| {
                let seen = cx.health().ok().zip(cx.group(name).ok());
                ledger.deregistered.contains_key(surplus)
                    || seen.is_none_or(|(health, group)| {
                        capacity::require_no_dead_member(cx, &health, group, surplus).is_ok()
                    })
            };
            let is_out = |update: &Update| {
                ledger.deregistered.contains_key(&update.instance)
                    || (update.has_raised_desired(ledger) && update.replacement().is_some_and(is_leaving))
            };
            roll.in_flight(name).any(is_draining) || undoing.any(is_out)
        }
        Process::Launch => undoing.any(|update| update.has_raised_desired(ledger)),
        Process::Terminate | Process::AddToLoadBalancer => false,
    }
}

/// Without the roll's tag, a suspension is someone else's: they may have resumed the process and suspended it again.
fn resume_if_ours(cx: &Context<'_>, group: &Group, process: Process) -> Ensured {
    let (name, call) = (&group.name, Call::Process(group.name.clone(), process));
    if matches!(cx.last_sent(&call), Some(CloudAction::Resume { .. })) {
        return resume(cx, group, process);
    }
    if cx.roll.ledger.attempt(&call).is_none_or(|suspension| suspension.at < cx.watching_since()) {
        cx.require_read_since_start(name)?;
    }
    if group.marks.suspended.contains(&process) {
        return resume(cx, group, process);
    }
    cx.require_read_after_call(name, &call)?;
    if group.suspended.contains(&process) {
        cx.ensure_left_behind(format!(
            "group {name}: {process} stays suspended, since someone has removed this roll's tag for it"
        ))?;
    }
    cx.send(CloudAction::Resume { group: name.clone(), process, resumed: true })
}

/// Resumes the process and removes its tag.
pub fn resume(cx: &Context<'_>, group: &Group, process: Process) -> Ensured {
    let (name, call) = (&group.name, Call::Process(group.name.clone(), process));
    let resumed = match cx.last_sent(&call) {
        Some(CloudAction::Resume { resumed: true, .. }) if !cx.roll.ledger.succeeded(&call) => true,
        Some(CloudAction::Resume { .. }) => {
            cx.require_read_if_in_doubt(name, &call)? && !group.suspended.contains(&process)
        }
        _ => cx.require_landed(name, &call).map(|()| false)?,
    };
    if resumed && !group.marks.suspended.contains(&process) {
        cx.ensure_observed(call)?;
    }
    cx.send(CloudAction::Resume { group: name.clone(), process, resumed })
}

fn restore_max(cx: &Context<'_>, group: &Group, raised: RaisedMax) -> Ensured {
    let (name, call) = (&group.name, Call::Max(group.name.clone()));
    let has_asked = matches!(cx.last_sent(&call), Some(CloudAction::RestoreMax { .. }));
    if cx.require_read_if_in_doubt(name, &call)? && has_asked && group.marks.raised_max.is_none() {
        cx.ensure_observed(call)?;
    }
    sizes::require_current(cx, name, None)?;
    // Another roll may have raised it further, and then the tag knows more than the ledger.
    let raised = group.marks.raised_max.map_or(raised, |tag| RaisedMax { from: tag.from, to: tag.to.max(raised.to) });
    // The last raise may have failed, so any size up to it can be the roll's. Any other was set by someone else.
    let is_ours = group.marks.raised_max.is_some() && raised.from < group.max && group.max <= raised.to;
    // Lowering the maximum below desired capacity would make the group terminate an instance of its own choice.
    let has_grown = group.desired > raised.from;
    if is_ours && has_grown {
        let (max, from) = (group.max, raised.from);
        cx.ensure_left_behind(format!(
            "group {name}: its maximum size stays at {max} instead of {from}, because it has grown"
        ))?;
    }
    cx.send(CloudAction::RestoreMax { group: name.clone(), to: (is_ours && !has_grown).then_some(raised.from) })
}
