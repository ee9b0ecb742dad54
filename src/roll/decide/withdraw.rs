//! Putting an instance back as it was: after an abort, a reverted template or a skipped drain.

use super::budget::is_serving;
use super::context::{Context, Focus};
use super::group_marks::{self, sizes_are_current};
use super::presence::{Presence, presence};
use super::replacement::{is_full, unclaimed};
use super::retire::Retirement;
use super::step::{Flow, Step};
use super::stopwatch::Condition;
use super::{pending, survey};
use crate::roll::action::{Action, Call, CloudAction, Outcome, Via};
use crate::roll::event::{Ending, Event, Loss, Method, State, Withdrawal};
use crate::roll::fleet::{Balancer, Group, Instance, Lifecycle, Process};
use crate::roll::health::{Examiner, shortfall};
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::Update;
use crate::roll::trouble::{Subject, WaitKind};
use crate::roll::world::TargetState;

/// Comes to rest when nothing is left to undo for the update.
pub fn abort(context: &Context<'_, '_>, update: &Update) -> Flow {
    if update.withdrawal.is_some() {
        return undo(context, update);
    }
    if update.start.is_some() {
        return withdraw(context, update, Withdrawal::Abort).map(|()| Step::Idle);
    }
    // A surge that a lost journal began is still ours to undo.
    let inherited = context
        .roll
        .ledger
        .nodes
        .get(&update.instance)
        .is_some_and(|node| node.intended.contains(&Mark::ScaleDownShield));
    let Ok(group) = context.group(&update.group) else { return Ok(Step::Idle) };
    match group.instances.get(&update.instance) {
        Some(instance) if inherited && instance.lifecycle == Lifecycle::Standby => {
            pending::adopt(context, group, update, instance)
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
    let is_back = update.replaces_first() && instance.lifecycle.fills_desired();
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
            return context.note_effect(terminate);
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
    Call::all_for(id).iter().try_for_each(|call| context.is_settled(call))?;
    let group = context.group(&update.group)?;
    if ledger.succeeded(&Call::ExitStandby(id.clone())) {
        shed_surplus(context, group, update)?;
    } else if let Presence::Present(instance) = presence(context, group, id)? {
        if let Some(balancers) = ledger.deregistered.get(id) {
            let (call, detail) = (Call::Register(id.clone()), context.detail(&group.name)?);
            let is_listed = |balancer| {
                detail
                    .targets
                    .get(balancer)
                    .and_then(|targets| targets.get(id))
                    .is_some_and(|state| *state != TargetState::Draining)
            };
            // A classic load balancer lists an instance that still drains, so there a look proves nothing.
            if balancers.iter().all(|balancer| matches!(balancer, Balancer::TargetGroup(_)))
                && context.is_in_doubt(&call)?
                && balancers.iter().all(is_listed)
            {
                context.note_effect(call)?;
            }
            return context.send(CloudAction::Register { instance: id.clone(), balancers: balancers.clone() });
        }
        leave_standby(context, group, update, instance)?;
    } else if ledger.may_have_applied(&Call::ExitStandby(id.clone())) {
        let what = format!(
            "{id} died as it was taken out of Standby, so the desired capacity of group {} may be one too high",
            group.name
        );
        return Ok(leave_surplus(update, what));
    }
    let cordoned = ledger.nodes.get(id).is_some_and(|node| node.intended.contains(&Mark::Cordon));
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
    group_marks::make_room(context, group, group.desired.saturating_add(instance.weight))?;
    context.fresh_cloud()?;
    Err(context.send(CloudAction::ExitStandby { group: name.clone(), instance: id.clone() })?)
}

/// Leaving Standby raised desired capacity by one. Opens once that is taken back.
fn shed_surplus(context: &Context<'_, '_>, group: &Group, update: &Update) -> Flow<()> {
    let (roll, id) = (context.roll, &update.instance);
    let Some(surplus) = &update.replacement else {
        if roll.ledger.attempt(&Call::LowerDesired(id.clone())).is_none()
            && let Some(replacement) = find_surplus(context, group, update)?
        {
            return Err(Step::record(Event::ReplacementClaimed { instance: id.clone(), replacement }));
        }
        return lower_desired(context, group, update);
    };
    let terminate = Call::Terminate(surplus.clone());
    context.is_settled(&terminate)?;
    if let Some(attempt) = roll.ledger.attempt(&terminate).filter(|attempt| attempt.succeeded()) {
        // Without a reply, the surplus may have died of something else, and with no decrement.
        let not_lowered = |action: &CloudAction| matches!(action, CloudAction::Terminate { via: Via::GroupWithDecrement { from }, .. } if group.desired >= *from);
        let is_higher = context.last_tried(&terminate, not_lowered);
        if attempt.outcome == Some(Outcome::Observed) && (sizes_are_current(context).map(|()| is_higher))? {
            return Err(leave_surplus(
                update,
                format!("the desired capacity of group {} is {}, which may be one too high", group.name, group.desired),
            ));
        }
        return Ok(());
    }
    match presence(context, group, surplus)? {
        Presence::Present(instance) => Err(remove_surplus(context, group, update, instance)?),
        _ => {
            context.note_effect(terminate)?;
            Err(Step::record(Event::ReplacementLost {
                instance: id.clone(),
                replacement: surplus.clone(),
                why: Loss::Died,
            }))
        }
    }
}

fn find_surplus(context: &Context<'_, '_>, group: &Group, update: &Update) -> Flow<Option<InstanceId>> {
    let roll = context.roll;
    let is_idle = |instance: &&Instance| {
        roll.updates.get(&instance.id).is_none_or(|other| other.start.is_none())
            && !roll.released.contains(&instance.id)
    };
    if let Some(instance) = unclaimed(roll, group).find(is_idle) {
        return Ok(Some(instance.id.clone()));
    }
    if update.method() != Some(Method::InheritedSurge) {
        return Ok(None);
    }
    // The roll that surged is lost. Its replacement never joined, or still has its shield.
    let examiner = context.examiner()?;
    let was_replacement = |instance: &&Instance| {
        let shielded =
            examiner.host(&instance.id).is_none_or(|host| host.node.marks.ours.contains(&Mark::ScaleDownShield));
        examiner.sight.is_some()
            && shielded
            && !roll.updates.contains_key(&instance.id)
            && !roll.claims.contains_key(&instance.id)
            && !roll.is_leaving(&instance.id)
    };
    Ok(group
        .instances
        .iter()
        .filter(|instance| instance.lifecycle.fills_desired() && group.target.is_run_by(instance))
        .find(was_replacement)
        .map(|instance| instance.id.clone()))
}

fn remove_surplus(context: &Context<'_, '_>, group: &Group, update: &Update, surplus: &Instance) -> Flow {
    let id = &update.instance;
    // A read that shows the old instance back also shows the desired capacity that this lowers.
    let old = group.instances.get(id).filter(|old| old.lifecycle.is_live());
    if old.is_some_and(|old| old.lifecycle != Lifecycle::InService) {
        context.expect_cloud_change();
        return Ok(Step::wait(WaitKind::Health, "its return to service"));
    }
    if group.desired <= group.min {
        sizes_are_current(context)?;
        return Ok(leave_surplus(
            update,
            format!("group {} is at its minimum size, so {} stays", group.name, surplus.id),
        ));
    }
    let detail = context.detail(&group.name)?;
    let retirement =
        Retirement { group, instance: surplus, via: Via::GroupWithDecrement { from: group.desired }, with_pods: false };
    let next = |examiner: &Examiner<'_>| {
        if is_serving(examiner, group, surplus) && !retirement.has_cordoned(context, examiner) {
            let unserved = || {
                update.served().find(|balancer| {
                    detail.targets.get(balancer).is_some_and(|targets| targets.get(id) != Some(&TargetState::Healthy))
                })
            };
            let obstacle = match old {
                Some(old) => examiner
                    .unavailability(group.role, old)
                    .or_else(|| unserved().map(|balancer| format!("is not healthy in {balancer}")))
                    .map(|why| format!("{id} {why}")),
                // It died, so the group must be whole without it.
                None => shortfall(group, group.desired.into(), |other| examiner.sickness(group.role, other)),
            };
            if let Some(obstacle) = obstacle {
                context.expect_cloud_change();
                return Err(Step::wait(
                    WaitKind::Health,
                    format!("room to remove the surplus {}: {obstacle}", surplus.id),
                ));
            }
        }
        retirement.next(context, examiner)
    };
    context.confirmed(&Focus { instance: &surplus.id, partner: Some(id), control_plane: true }, next).map(Step::attempt)
}

fn leave_surplus(update: &Update, what: String) -> Step {
    Step::Record(vec![Event::LeftBehind { what }, Event::Restored { instance: update.instance.clone() }])
}

/// For a surge that launched nothing. With an instance too many, the group would pick a victim.
fn lower_desired(context: &Context<'_, '_>, group: &Group, update: &Update) -> Flow<()> {
    let (ledger, id, name) = (&context.roll.ledger, &update.instance, &group.name);
    let lower = Call::LowerDesired(id.clone());
    if ledger.succeeded(&lower) {
        return Ok(());
    }
    group_marks::suspend(context, group, Process::Launch)?;
    context.cloud_shows_call(&Call::Process(name.clone(), Process::Launch))?;
    sizes_are_current(context)?;
    if let Some(Action::Cloud(CloudAction::LowerDesired { to, .. })) =
        ledger.attempt(&lower).map(|attempt| &attempt.action)
        && group.desired <= *to
    {
        context.note_effect(lower)?;
    }
    let weight = group.instances.get(id).map_or(1, |instance| instance.weight);
    let to = group.desired.saturating_sub(weight);
    if to < group.min || is_full(context.roll, group, None) {
        return Err(leave_surplus(
            update,
            format!(
                "taking {id} back raised the desired capacity of group {name} to {}, and no instance is surplus",
                group.desired
            ),
        ));
    }
    Err(context.send(CloudAction::LowerDesired { group: name.clone(), instance: id.clone(), to })?)
}
