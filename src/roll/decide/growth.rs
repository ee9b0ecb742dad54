//! `--surge-by grow`: desired capacity goes up for a replacement, and the termination takes it down again.

use super::context::Context;
use super::group_marks::{self, sizes_are_current};
use super::presence::{Presence, presence};
use super::step::{Flow, Step};
use super::stopwatch::Condition;
use super::withdraw::withdraw;
use crate::roll::action::{Action, Call, CloudAction, Via};
use crate::roll::event::{Event, State, Withdrawal};
use crate::roll::fleet::{Group, Instance};
use crate::roll::ids::InstanceId;
use crate::roll::state::{Attempt, Roll, Update};
use crate::roll::strategy::SurgeBy;
use crate::roll::time::{READ_LAG, after};

pub fn raise(context: &Context<'_, '_>, group: &Group, instance: &Instance) -> Flow {
    group_marks::hold_rebalancing(context, group)?;
    learn_outcome(context, group, &instance.id)?;
    context.is_settled(&Call::ForgetGrowth(instance.id.clone()))?;
    let to = group.desired.saturating_add(instance.weight);
    group_marks::make_room(context, group, &instance.id, to)?;
    sizes_are_current(context, &group.name, Some(&instance.id))?;
    context.send(CloudAction::RaiseDesired { group: group.name.clone(), instance: instance.id.clone(), to })
}

/// Opens if no attempt to raise desired capacity for the instance is in doubt.
pub fn learn_outcome(context: &Context<'_, '_>, group: &Group, id: &InstanceId) -> Flow<()> {
    let call = Call::RaiseDesired(id.clone());
    context.is_settled(&call)?;
    if context.roll.ledger.attempt(&call).is_some_and(|attempt| attempt.in_doubt) {
        context.cloud_shows_call(&call)?;
        if context
            .last_tried(&call, |action| matches!(action, CloudAction::RaiseDesired { to, .. } if group.desired >= *to))
        {
            context.note_effect(call)?;
        }
    }
    Ok(())
}

/// What desired capacity was raised to for the instance, by this roll or one whose journal is lost.
fn raised_to(roll: &Roll, group: &Group, id: &InstanceId) -> Option<u32> {
    roll.ledger.groups.get(&group.name)?.grown.get(id).copied()
}

/// For an update that has not begun: a lost roll tagged the group for it, and the group is that large.
pub fn is_inherited(roll: &Roll, group: &Group, update: &Update) -> bool {
    update.restored.is_none() && raised_to(roll, group, &update.instance).is_some_and(|to| group.desired >= to)
}

/// The part of the desired capacity in this read that is surely the roll's own.
fn growth(context: &Context<'_, '_>, group: &Group) -> u32 {
    let (roll, ledger) = (context.roll, &context.roll.ledger);
    if ledger.groups.get(&group.name).is_none_or(|marks| marks.grown.is_empty()) {
        return 0;
    }
    let weight = |update: &Update| {
        let id = &update.instance;
        let is_old = |at| context.world.cloud.is_some_and(|cloud| cloud.asked >= after(at, READ_LAG));
        let is_shown = ledger.attempt(&Call::RaiseDesired(id.clone())).is_none_or(|attempt| is_old(attempt.at))
            || raised_to(roll, group, id).is_some_and(|to| group.desired >= to);
        let terminate = Call::Terminate(id.clone());
        let is_undecremented = !ledger.may_have_applied(&terminate)
            || ledger
                .attempt(&terminate)
                .is_some_and(|attempt| attempt.in_doubt && attempt.outcome.is_some() && is_old(attempt.at));
        let is_owed =
            update.grows() && update.withdrawal.is_none() && update.raised_desired(ledger) && is_undecremented;
        let is_there = |instance: &&Instance| instance.lifecycle.is_live() || !ledger.may_have_applied(&terminate);
        group
            .instances
            .get(id)
            .filter(|instance| is_owed && is_shown && is_there(instance))
            .map(|instance| instance.weight)
    };
    roll.in_flight(&group.name).filter_map(weight).fold(0, u32::saturating_add)
}

/// The capacity that the group's owner wants.
pub fn wanted(context: &Context<'_, '_>, group: &Group) -> u32 {
    group.desired.saturating_sub(growth(context, group)).max(group.min.min(group.desired))
}

/// Opens while the old instance is there to be terminated with a decrement.
pub fn still_stands(context: &Context<'_, '_>, update: &Update) -> Flow<()> {
    let (id, ledger) = (&update.instance, &context.roll.ledger);
    if !update.grows() || update.state > State::Terminating || ledger.may_have_applied(&Call::Terminate(id.clone())) {
        return Ok(());
    }
    let group = context.group(&update.group)?;
    if !matches!(presence(context, group, id)?, Presence::Present(_)) {
        return withdraw(context, update, Withdrawal::Died);
    }
    // The group would refuse the decrement.
    let is_shrunk = update.raised_desired(ledger) && group.desired < group.min.saturating_add(growth(context, group));
    if is_shrunk {
        context.persists(Condition::BackInService(id.clone()))?;
        return withdraw(context, update, Withdrawal::TakenBack);
    }
    Ok(())
}

/// For an instance that a read shows going. Without a reply it may have died of something else, and
/// with no decrement.
pub fn note_termination(context: &Context<'_, '_>, group: &Group, id: &InstanceId) -> Flow<()> {
    let (roll, call) = (context.roll, Call::Terminate(id.clone()));
    if let Some(Attempt {
        action: Action::Cloud(CloudAction::Terminate { via: Via::GroupWithDecrement { from }, .. }),
        in_doubt: true,
        ..
    }) = roll.ledger.attempt(&call)
    {
        context.cloud_shows_call(&call)?;
        if group.desired >= *from {
            note_once(
                roll,
                format!("group {}: its desired capacity may be too high, since {id} went without a reply", group.name),
            )?;
        }
    }
    context.note_effect(call)
}

pub fn note_once(roll: &Roll, what: String) -> Flow<()> {
    if roll.left_behind.contains(&what) { Ok(()) } else { Err(Step::record(Event::LeftBehind { what })) }
}

/// An autoscaler may take the room that was made for a growth. More would let it pass its owner's limit again.
pub fn may_grow(context: &Context<'_, '_>, group: &Group) -> bool {
    let raised = context.roll.ledger.groups.get(&group.name).and_then(|marks| marks.raised_max);
    let growing = context.roll.in_flight(&group.name).filter(|update| {
        update.grows()
            && update.state <= State::Terminating
            && !context.roll.ledger.succeeded(&Call::Terminate(update.instance.clone()))
    });
    let room: u32 = growing
        .map(|update| group.instances.get(&update.instance).map_or(1, |old| old.weight))
        .fold(0, u32::saturating_add);
    context.roll.rules(&group.name).surge_by == SurgeBy::Grow
        && raised.is_none_or(|raised| group.desired <= raised.from.saturating_add(room))
}
