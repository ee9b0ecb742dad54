//! Taking back the desired capacity that a surge added, by growing or by leaving Standby.

use super::balancers::{no_member_lies_dead, register};
use super::budget::is_serving;
use super::context::{Context, Focus};
use super::group_marks::{self, sizes_are_current};
use super::growth;
use super::presence::{Presence, presence};
use super::replacement::{is_full, unclaimed};
use super::retire::Retirement;
use super::step::{Flow, Step};
use crate::roll::action::{Action, Call, CloudAction, Via};
use crate::roll::event::{Event, Loss, Method};
use crate::roll::fleet::{Group, Instance, Lifecycle, Process};
use crate::roll::health::{HealthChecker, shortfall};
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::Update;
use crate::roll::wait::WaitKind;
use crate::roll::world::TargetState;

/// Opens once the group is back at the size that it had.
pub fn shed_surplus(context: &Context<'_, '_>, group: &Group, update: &Update) -> Flow<()> {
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
    if roll.ledger.succeeded(&terminate) {
        return Ok(());
    }
    match presence(context, group, surplus)? {
        Presence::Present(instance) => Err(remove_surplus(context, group, update, instance)?),
        _ => {
            growth::note_termination(context, group, surplus)?;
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
    if !matches!(update.method(), Some(Method::InheritedSurge | Method::InheritedGrowth)) {
        return Ok(None);
    }
    // The roll that surged is lost. Its replacement never joined, or still has its shield.
    let health = context.health()?;
    let is_shielded = |instance: &Instance| {
        health.host(&instance.id).is_none_or(|host| host.node.marks.ours.contains(&Mark::ScaleDownShield))
    };
    let is_free = |id| !roll.updates.contains_key(id) && !roll.claims.contains_key(id) && !roll.is_leaving(id);
    let current = group
        .instances
        .iter()
        .filter(|instance| instance.lifecycle.fills_desired() && group.target.is_run_by(instance));
    // A group that is tagged as grown has one too many, even if that one was never shielded.
    let candidates = current
        .filter(|instance| health.kube.is_some() && is_free(&instance.id) && (is_shielded(instance) || update.grows()));
    Ok(candidates.min_by_key(|instance| !is_shielded(instance)).map(|instance| instance.id.clone()))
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
        sizes_are_current(context, &group.name, Some(id))?;
        if context.roll.ledger.deregistered.contains_key(&surplus.id) {
            return register(context, group, &surplus.id);
        }
        return Ok(leave_surplus(
            update,
            format!("group {} is at its minimum size, so {} stays", group.name, surplus.id),
        ));
    }
    if let Some(old) = old.filter(|old| old.weight != surplus.weight) {
        let (name, added, removed) = (&group.name, old.weight, surplus.weight);
        growth::note_once(
            context.roll,
            format!(
                "group {name}: the surge for {id} added {added} to its desired capacity, and {} takes away {removed}",
                surplus.id
            ),
        )?;
    }
    let detail = context.detail(&group.name)?;
    let retirement =
        Retirement { group, instance: surplus, via: Via::GroupWithDecrement { from: group.desired }, update: None };
    let next = |health: &HealthChecker<'_>| {
        if is_serving(health, group, surplus) && !retirement.has_cordoned(context, health) {
            let unserved = || {
                update.served().find(|balancer| {
                    detail.targets.get(balancer).is_some_and(|targets| targets.get(id) != Some(&TargetState::Healthy))
                })
            };
            let obstacle = match old {
                Some(old) => health
                    .why_unavailable(group.role, old)
                    .or_else(|| unserved().map(|balancer| format!("is not healthy in {balancer}")))
                    .map(|why| format!("{id} {why}")),
                // It died, so the group must be whole without it.
                None => shortfall(group, growth::wanted(context, group).into(), |other| {
                    health.why_unhealthy(group.role, other)
                }),
            };
            if let Some(obstacle) = obstacle {
                context.expect_cloud_change();
                return Err(Step::wait(
                    WaitKind::Health,
                    format!("room to remove the surplus {}: {obstacle}", surplus.id),
                ));
            }
        }
        if !context.roll.ledger.deregistered.contains_key(&surplus.id) {
            no_member_lies_dead(context, health, group, &surplus.id)?;
        }
        retirement.next(context, health)
    };
    context.confirmed(&Focus { instance: &surplus.id, partner: Some(id), control_plane: true }, next).map(Step::attempt)
}

pub fn leave_surplus(update: &Update, what: String) -> Step {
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
    sizes_are_current(context, &group.name, Some(id))?;
    if let Some(Action::Cloud(CloudAction::LowerDesired { to, .. })) =
        ledger.attempt(&lower).map(|attempt| &attempt.action)
        && group.desired <= *to
    {
        context.note_effect(lower)?;
    }
    let weight = group.instances.get(id).map_or(1, |instance| instance.weight);
    let to = group.desired.saturating_sub(weight);
    if to < group.min || is_full(context, group, None) {
        return Err(leave_surplus(
            update,
            format!(
                "the surge for {id} raised the desired capacity of group {name}, now {}, and no instance is surplus",
                group.desired
            ),
        ));
    }
    Err(context.send(CloudAction::LowerDesired { group: name.clone(), instance: id.clone(), to })?)
}
