//! Terminating: cordon, leave load balancers, evict, terminate, and see the instance gone.

use super::budget::{can_spare, is_first_bastion, is_serving, peers_are_up};
use super::context::{Context, Focus};
use super::pending::spared;
use super::presence::{Presence, presence};
use super::retire::Retirement;
use super::step::{Flow, Step};
use super::stopwatch::Condition;
use super::{balancers, commands, group_marks, growth, replacement, tidy, withdraw};
use crate::roll::action::{Call, Via};
use crate::roll::event::{Ending, Event, Method, State, Withdrawal};
use crate::roll::fleet::{Group, Instance, Lifecycle};
use crate::roll::health::HealthChecker;
use crate::roll::hooks::{Hook, HookPoint};
use crate::roll::marks::Mark;
use crate::roll::state::{Roll, Update};
use crate::roll::strategy::OnDrainTimeout;
use crate::roll::time::Duration;
use crate::roll::wait::{Subject, WaitKind};

/// How long an update that has touched its instance stays blocked before it puts it back.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn step(context: &Context<'_, '_>, update: &Update) -> Flow {
    let (id, group) = (&update.instance, context.group(&update.group)?);
    let terminate = Call::Terminate(id.clone());
    context.is_settled(&terminate)?;
    let shown = match presence(context, group, id)? {
        Presence::Present(instance) if update.method() != Some(Method::Vanished) => {
            return take_down(context, group, update, instance);
        }
        Presence::Elsewhere => return Ok(Step::done(update, Ending::LeftGroup)),
        Presence::Gone => None,
        Presence::Present(instance) => Some(instance.lifecycle.to_string()),
        Presence::Departing(shown) => Some(shown),
    };
    growth::note_termination(context, group, id)?;
    let Some(shown) = shown else { return Ok(Step::transition(update, State::AwaitingReplacement)) };
    // The group does not wait for the old instance before it launches.
    match replacement::track(context, group, update) {
        Err(claim @ Step::Record(_)) => return Ok(claim),
        _ if context.roll.is_winding_down(update) && has_other_work(context.roll, group) => {}
        Ok(new) if !update.replaces_first() && context.roll.rules(&group.name).hooks.is_empty() => {
            context.expect_cloud_change_unless_booting(group.role, new.map(|new| &new.id));
        }
        _ => context.expect_cloud_change(),
    }
    let delays = context.detail(&group.name)?.delays;
    Ok(Step::wait_longer(
        WaitKind::Shutdown,
        format!("its termination to finish ({shown})"),
        delays.deregistration.saturating_add(delays.termination_hook),
    ))
}

/// The role will neither hold nor end with the shutdowns that are under way.
fn has_other_work(roll: &Roll, group: &Group) -> bool {
    roll.strategy.pause_after.is_empty()
        && roll.groups_of(group.role).any(|(name, run)| {
            run.open.len() > run.begun.len() || roll.in_flight(name).any(|update| !roll.is_winding_down(update))
        })
}

fn take_down(context: &Context<'_, '_>, group: &Group, update: &Update, instance: &Instance) -> Flow {
    withdraw::if_taken_back(context, update, instance)?;
    let new = if update.replaces_first() { replacement::track(context, group, update)? } else { None };
    if update.replaces_first() && new.is_none() {
        replacement::none_is_owed(context, group, update)?;
    }
    group_marks::hold_rebalancing(context, group)?;
    let via = match instance.lifecycle {
        Lifecycle::Detached => Via::Ec2,
        _ if update.grows() => Via::GroupWithDecrement { from: group.desired },
        _ => Via::Group,
    };
    let retirement = Retirement { group, instance, via, update: Some(update) };
    let next = |health: &HealthChecker<'_>| {
        if !update.sets_aside() {
            let give_way = |blocked| withdraw::withdraw(context, update, Withdrawal::NoRoom).err().unwrap_or(blocked);
            balancers::no_member_lies_dead(context, health, group, &instance.id).map_err(give_way)?;
        }
        new.map_or(Ok(()), |new| replacement::is_healthy(context, health, group, update, new))?;
        if !retirement.has_cordoned(context, health) {
            tidy::stale_nodes_are_tainted(context, health, group.role)?;
            can_spare(context, health, group, update, instance)
                .map_err(|blocked| reconsider(context, update, blocked))?;
            // The command may well be failing because of an instance that is already down.
            if is_serving(health, group, instance) && !is_first_bastion(context.roll, group, update) {
                commands::validate(context, update, HookPoint::ValidateBefore)?;
            }
            commands::hook(context, update, Hook::BeforeDrain)?;
        } else if group.role.is_serial() {
            peers_are_up(context, health, group.role, &instance.id)
                .map_err(|blocked| reconsider(context, update, blocked))?;
        }
        retirement.next(context, health)
    };
    // Evictions from a cordoned worker rest on nothing in AWS or on the control plane.
    let only_evicts =
        !group.role.is_serial() && context.health().is_ok_and(|health| retirement.is_draining(context, &health));
    let action = if only_evicts {
        context
            .confirmed(
                &Focus { instance: &instance.id, partner: update.replacement.as_ref(), control_plane: false },
                next,
            )
            .and_then(|action| {
                if matches!(action.call(), Call::Evict(_)) {
                    Ok(action)
                } else {
                    context.fresh_cloud().map(|()| action)
                }
            })
    } else {
        spared(context, group, update, next)
    };
    action.map(Step::attempt).map_err(|step| on_drain_timeout(context, update, step))
}

/// An update that is blocked gives its slot back, so as not to block the broken instance in its way.
fn reconsider(context: &Context<'_, '_>, update: &Update, blocked: Step) -> Step {
    let (ledger, id) = (&context.roll.ledger, &update.instance);
    let touched = ledger.may_have_marked(id, Mark::Cordon) || ledger.deregistered.contains_key(id);
    let gives_way = !touched || context.has_held(Condition::Blocked(id.clone()), PATIENCE);
    if update.replaces_first() || !gives_way {
        return blocked;
    }
    withdraw::withdraw(context, update, Withdrawal::NoRoom).err().unwrap_or(blocked)
}

fn on_drain_timeout(context: &Context<'_, '_>, update: &Update, step: Step) -> Step {
    if !step.waits_for(WaitKind::Drain)
        || !context.is_overdue(&Subject::Update(update.instance.clone()), WaitKind::Drain)
    {
        return step;
    }
    match context.roll.rules(&update.group).on_drain_timeout {
        OnDrainTimeout::Halt => step,
        OnDrainTimeout::Skip => withdraw::withdraw(context, update, Withdrawal::Skipped).err().unwrap_or(step),
        OnDrainTimeout::Force => Step::record(Event::DrainForced { instance: update.instance.clone() }),
    }
}
