//! What a roll changes on a group for a while: suspended processes and the maximum size.

use super::balancers::no_member_lies_dead;
use super::context::Context;
use super::growth;
use super::step::{Flow, Step};
use super::tidy::is_live;
use crate::roll::action::{Call, CloudAction};
use crate::roll::event::State;
use crate::roll::fleet::{Group, Process, RaisedMax};
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::state::{Status, Update};
use crate::roll::strategy::SurgeBy;
use crate::roll::wait::{Subject, WaitKind};

/// Rebalancing zones would terminate an instance without a drain.
pub fn hold_rebalancing(context: &Context<'_, '_>, group: &Group) -> Flow<()> {
    if group.zones.len() > 1 && !group.role.is_serial() {
        suspend(context, group, Process::AZRebalance)
    } else {
        Ok(())
    }
}

/// Opens once the process is suspended, by the roll or by someone before it.
pub fn suspend(context: &Context<'_, '_>, group: &Group, process: Process) -> Flow<()> {
    let call = Call::Process(group.name.clone(), process);
    let (is_suspended, has_tag) = (group.suspended.contains(&process), group.marks.suspended.contains(&process));
    let asked = context.last_tried(&call, |action| matches!(action, CloudAction::Suspend { .. }));
    // Terraform and kOps reset suspended processes when they update a group.
    let by_roll =
        asked && context.roll.ledger.succeeded(&call) && (is_suspended || context.cloud_shows_call(&call).is_err());
    if by_roll || (is_suspended && !has_tag) {
        return Ok(());
    }
    let tagged = context.is_in_doubt(&call)? && has_tag;
    if asked && tagged && is_suspended {
        context.note_effect(call)?;
    }
    context.fresh_cloud()?;
    Err(context.send(CloudAction::Suspend { group: group.name.clone(), process, tagged })?)
}

/// Opens once the group's maximum size allows a desired capacity of `wanted`.
pub fn make_room(context: &Context<'_, '_>, group: &Group, for_whom: &InstanceId, wanted: u32) -> Flow<()> {
    let (ledger, call) = (&context.roll.ledger, Call::Max(group.name.clone()));
    let raised = ledger.groups.get(&group.name).and_then(|marks| marks.raised_max);
    let acknowledged = ledger.succeeded(&call) && raised.is_some_and(|raised| raised.to >= wanted);
    if group.max >= wanted || (acknowledged && context.cloud_shows_call(&call).is_err()) {
        return Ok(());
    }
    let max = RaisedMax { from: raised.map_or(group.max, |raised| raised.from), to: wanted };
    let tagged = context.is_in_doubt(&call)? && group.marks.raised_max == Some(max);
    sizes_are_current(context, &group.name, Some(for_whom))?;
    Err(context.send(CloudAction::RaiseMax { group: group.name.clone(), max, tagged })?)
}

/// Opens on a read that shows every change of size that the roll has made. Only `own` may be in doubt.
pub fn sizes_are_current(context: &Context<'_, '_>, group: &GroupName, own: Option<&InstanceId>) -> Flow<()> {
    let (roll, ledger) = (context.roll, &context.roll.ledger);
    let is_in_doubt = |update: &Update| {
        let (id, surplus) = (&update.instance, update.replacement.as_ref());
        let mut calls = [Call::RaiseDesired, Call::LowerDesired, Call::Terminate]
            .map(|call| call(id.clone()))
            .into_iter()
            .chain(surplus.cloned().map(Call::Terminate));
        own != Some(id)
            && (own.is_none() || own != surplus)
            && !roll.given_up.contains_key(&Subject::Update(id.clone()))
            && calls.any(|call| ledger.is_doubtful_resize(&call))
    };
    // Another change now would make that one impossible to judge.
    if roll.in_flight(group).any(is_in_doubt) {
        return Err(Step::wait(WaitKind::Turn, "the outcome of another change of the group's size"));
    }
    if ledger.is_resizing(group) {
        return Err(Step::wait(WaitKind::Call, "another change of the group's size"));
    }
    ledger.last_resize.get(group).map_or(Ok(()), |at| context.cloud_shows(*at))?;
    context.fresh_cloud()
}

/// Undoes whatever the group no longer needs.
pub fn release(context: &Context<'_, '_>, name: &GroupName) -> Flow {
    let roll = context.roll;
    let Some(marks) = roll.ledger.groups.get(name) else { return Ok(Step::Idle) };
    if let Some(&process) = marks.suspended.iter().find(|process| !stays_suspended(context, name, **process)) {
        return resume(context, context.group(name)?, process);
    }
    if let Some(instance) = marks.grown.keys().find(|instance| !stays_tagged(context, name, instance)) {
        context.is_settled(&Call::RaiseDesired(instance.clone()))?;
        return context.send(CloudAction::ForgetGrowth { group: name.clone(), instance: instance.clone() });
    }
    let will_grow = roll.status() == Status::Running
        && roll.rules(name).surge_by == SurgeBy::Grow
        && roll.groups.get(name).is_some_and(|run| !run.finished);
    match marks.raised_max {
        Some(raised)
            if !will_grow
                && marks.grown.is_empty()
                && roll.in_flight(name).all(|update| update.withdrawal.is_none()) =>
        {
            restore_max(context, context.group(name)?, raised)
        }
        _ => Ok(Step::Idle),
    }
}

fn stays_tagged(context: &Context<'_, '_>, name: &GroupName, id: &InstanceId) -> bool {
    let roll = context.roll;
    roll.updates.get(id).filter(|update| update.state <= State::Terminating).is_some_and(|update| match update.start {
        Some(_) => update.grows() && !roll.ledger.succeeded(&Call::Terminate(id.clone())),
        None => context.group(name).map_or(true, |group| growth::is_inherited(roll, group, update)),
    })
}

fn stays_suspended(context: &Context<'_, '_>, name: &GroupName, process: Process) -> bool {
    let roll = context.roll;
    let is_stuck = |update: &Update| roll.given_up.contains_key(&Subject::Update(update.instance.clone()));
    let mut undoing = roll.in_flight(name).filter(|update| update.withdrawal.is_some() && !is_stuck(update));
    match process {
        Process::AZRebalance => {
            undoing.next().is_some()
                || (roll.status() == Status::Running && roll.groups.get(name).is_some_and(|run| !run.finished))
        }
        Process::HealthCheck => {
            let is_draining = |update: &Update| {
                is_live(roll, update)
                    && !update.sets_aside()
                    && update.state == State::Terminating
                    && !roll.ledger.succeeded(&Call::Terminate(update.instance.clone()))
            };
            // A surplus that is still registered waits for the group to replace a dead member.
            let is_leaving = |surplus: &InstanceId| {
                let seen = context.health().ok().zip(context.group(name).ok());
                roll.ledger.deregistered.contains_key(surplus)
                    || seen.is_none_or(|(health, group)| no_member_lies_dead(context, &health, group, surplus).is_ok())
            };
            let is_out_of_service = |update: &Update| {
                roll.ledger.deregistered.contains_key(&update.instance)
                    || (update.raised_desired(&roll.ledger) && update.replacement.as_ref().is_some_and(is_leaving))
            };
            roll.in_flight(name).any(is_draining) || undoing.any(is_out_of_service)
        }
        Process::Launch => undoing.any(|update| update.raised_desired(&roll.ledger)),
        Process::Terminate | Process::AddToLoadBalancer => false,
    }
}

fn resume(context: &Context<'_, '_>, group: &Group, process: Process) -> Flow {
    let call = Call::Process(group.name.clone(), process);
    let asked = context.last_tried(&call, |action| matches!(action, CloudAction::Resume { .. }));
    let resumed = asked && context.is_in_doubt(&call)? && !group.suspended.contains(&process);
    if resumed && !group.marks.suspended.contains(&process) {
        context.note_effect(call)?;
    }
    context.send(CloudAction::Resume { group: group.name.clone(), process, resumed })
}

fn restore_max(context: &Context<'_, '_>, group: &Group, raised: RaisedMax) -> Flow {
    let (name, call) = (&group.name, Call::Max(group.name.clone()));
    let asked = context.last_tried(&call, |action| matches!(action, CloudAction::RestoreMax { .. }));
    if context.is_in_doubt(&call)? && asked && group.marks.raised_max.is_none() {
        context.note_effect(call)?;
    }
    sizes_are_current(context, &group.name, None)?;
    let restore = |to| context.send(CloudAction::RestoreMax { group: name.clone(), to });
    // A further raise may have been tried in vain, so any size up to the last is the roll's.
    if group.max <= raised.from || group.max > raised.to {
        return restore(None);
    } else if group.desired <= raised.from {
        return restore(Some(raised.from));
    }
    // Lowering the maximum would make the group terminate an instance of its own choice.
    let what = format!(
        "group {name}: its maximum size stays at {} instead of {}, because it has grown",
        group.max, raised.from
    );
    growth::note_once(context.roll, what)?;
    restore(None)
}
