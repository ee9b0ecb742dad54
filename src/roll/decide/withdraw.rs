//! Putting an instance back as it was: after an abort, a reverted template or a skipped drain.

use super::balancers::register;
use super::context::Context;
use super::presence::{Presence, presence};
use super::step::{Flow, Step};
use super::stopwatch::Condition;
use super::surplus::{leave_surplus, shed_surplus};
use super::{group_marks, growth, pending, survey};
use crate::roll::action::{Call, CloudAction};
use crate::roll::event::{Ending, Event, Method, State, Withdrawal};
use crate::roll::fleet::{Group, Instance, Lifecycle, Process};
use crate::roll::marks::Mark;
use crate::roll::state::Update;
use crate::roll::wait::{Subject, WaitKind};

/// Comes to rest when nothing is left to undo for the update.
pub fn abort(context: &Context<'_, '_>, update: &Update) -> Flow {
    if update.withdrawal.is_some() {
        return undo(context, update);
    }
    if update.start.is_some() {
        return withdraw(context, update, Withdrawal::Abort).map(|()| Step::Idle);
    }
    // A surge that a lost journal began is still ours to undo.
    let inherited = context.roll.ledger.may_have_marked(&update.instance, Mark::ScaleDownShield);
    let Ok(group) = context.group(&update.group) else { return Ok(Step::Idle) };
    match group.instances.get(&update.instance) {
        Some(instance) if inherited && instance.lifecycle == Lifecycle::Standby => {
            pending::adopt(context, group, update, instance)
        }
        _ if growth::is_inherited(context.roll, group, update) => {
            pending::began(context, group, update, Method::InheritedGrowth)
        }
        _ => Ok(Step::Idle),
    }
}

pub fn if_no_longer_stale(context: &Context<'_, '_>, update: &Update) -> Flow<()> {
    if !survey::is_no_longer_stale(context, context.group(&update.group)?, update) {
        Ok(())
    } else if update.start.is_none() {
        Err(Step::done(update, Ending::NoLongerStale))
    } else {
        withdraw(context, update, Withdrawal::NoLongerStale)
    }
}

/// For an instance that should be out of its group's count by now.
pub fn if_taken_back(context: &Context<'_, '_>, update: &Update, instance: &Instance) -> Flow<()> {
    let is_back = update.sets_aside() && instance.lifecycle.fills_desired();
    if is_back && context.persists(Condition::BackInService(instance.id.clone())).is_ok() {
        return withdraw(context, update, Withdrawal::TakenBack);
    }
    Ok(())
}

/// Opens if it is too late to withdraw.
pub fn withdraw(context: &Context<'_, '_>, update: &Update, why: Withdrawal) -> Flow<()> {
    let terminate = Call::Terminate(update.instance.clone());
    if update.state > State::Terminating
        || update.method() == Some(Method::Vanished)
        || context.roll.ledger.succeeded(&terminate)
    {
        return Ok(());
    }
    if context.roll.ledger.may_have_applied(&terminate) {
        if !matches!(presence(context, context.group(&update.group)?, &update.instance)?, Presence::Present(_)) {
            return growth::note_termination(context, context.group(&update.group)?, &update.instance);
        }
        context.cloud_shows_call(&terminate)?;
    }
    Err(Step::record(Event::Withdrawn { instance: update.instance.clone(), why }))
}

/// The marks on its node are left to `tidy`, which no longer finds them wanted.
pub fn undo(context: &Context<'_, '_>, update: &Update) -> Flow {
    let (id, ledger) = (&update.instance, &context.roll.ledger);
    if update.state == State::Terminating {
        return Ok(Step::transition(update, State::Pending));
    }
    // A command changes nothing that is ours to undo, and may run for long.
    Call::all_for(id)
        .filter(|call| !matches!(call, Call::Command(..)))
        .try_for_each(|call| context.is_settled(&call))?;
    let group = context.group(&update.group)?;
    growth::learn_outcome(context, group, id)?;
    if ledger.deregistered.contains_key(id) && matches!(presence(context, group, id)?, Presence::Present(_)) {
        return register(context, group, id);
    }
    if update.raised_desired(ledger) {
        shed_surplus(context, group, update)?;
    } else if let Presence::Present(instance) = presence(context, group, id)? {
        leave_standby(context, group, update, instance)?;
    } else if ledger.may_have_applied(&Call::ExitStandby(id.clone())) {
        let what = format!(
            "{id} died as it was taken out of Standby, so the desired capacity of group {} may be one too high",
            group.name
        );
        return Ok(leave_surplus(update, what));
    }
    let cordoned = ledger.may_have_marked(id, Mark::Cordon);
    if cordoned
        && !context.roll.strategy.cloud_only
        && !context.roll.given_up.contains_key(&Subject::NodeMarks(id.clone()))
    {
        return Ok(Step::wait(WaitKind::Turn, "its node to be uncordoned"));
    }
    Ok(Step::record(Event::Restored { instance: id.clone() }))
}

/// Opens if the roll never had the instance in Standby.
fn leave_standby(context: &Context<'_, '_>, group: &Group, update: &Update, instance: &Instance) -> Flow<()> {
    let (roll, id, name) = (context.roll, &instance.id, &group.name);
    let (enter, exit) = (Call::EnterStandby(id.clone()), Call::ExitStandby(id.clone()));
    // A repaired journal may have lost the attempt, and a surge that is in Standby is ours all the same.
    let seen = update.method() == Some(Method::Surge) && instance.lifecycle.is_set_aside();
    let tried = roll.ledger.may_have_applied(&enter) || roll.ledger.may_have_applied(&exit);
    if !(seen || tried || update.method() == Some(Method::InheritedSurge)) {
        return Ok(());
    }
    if instance.lifecycle.fills_desired() {
        // This may be a read from before the Standby.
        context.cloud_shows_call(&enter)?;
        return context.note_effect(exit);
    }
    context.note_effect(enter)?;
    if instance.lifecycle != Lifecycle::Standby {
        context.expect_cloud_change();
        return Err(Step::wait_longer(
            WaitKind::Balancer,
            "Standby to be reached, so that it can be left",
            context.detail(name)?.delays.deregistration,
        ));
    }
    // One at a time, so that every change of size is one step from a read that shows the last.
    let is_resizing = |other: &Update| {
        other.instance != *id
            && roll.ledger.attempt(&Call::ExitStandby(other.instance.clone())).is_some()
            && !roll.given_up.contains_key(&Subject::Update(other.instance.clone()))
    };
    // AWS takes no instance out of Standby while Launch is suspended.
    let launch_is_held = roll.ledger.groups.get(name).is_some_and(|marks| marks.suspended.contains(&Process::Launch))
        && !roll.given_up.contains_key(&Subject::GroupMarks(name.clone()));
    if launch_is_held || roll.in_flight(name).any(is_resizing) {
        return Err(Step::wait(WaitKind::Turn, "another instance to be put back"));
    }
    context.may_send(&exit)?;
    group_marks::make_room(context, group, id, group.desired.saturating_add(instance.weight))?;
    context.fresh_cloud()?;
    Err(context.send(CloudAction::ExitStandby { group: name.clone(), instance: id.clone() })?)
}
