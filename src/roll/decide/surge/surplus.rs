//! Taking back the desired capacity that an undone surge has left too high.
//!
//! Simply lowering it would let the group pick a victim and terminate it without a drain. So the roll drains the
//! surplus instance itself, and terminates it with a decrement. Only where none was launched is the size set directly.

use super::grow;
use crate::roll::action::{Call, CloudAction, Via};
use crate::roll::decide::drain::{self, Removal};
use crate::roll::decide::engine::{Block, Context, Ensured, Gate, LiveScope, On, Step, Wait, attempt, record, wait};
use crate::roll::decide::facts::presence::present;
use crate::roll::decide::facts::{desired, targets};
use crate::roll::decide::gates::{capacity, sizes};
use crate::roll::decide::marks::{balancers, groups};
use crate::roll::event::{Event, Loss, Method};
use crate::roll::fleet::{Group, Instance, Lifecycle, Process};
use crate::roll::health::{HealthChecker, shortfall};
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::Update;
use crate::roll::wait::{Subject, WaitKind};

/// The group is back at the size that it had before this update's surge.
pub fn ensure_removed(cx: &Context<'_>, group: &Group, update: &Update) -> Ensured {
    let (ledger, instance) = (&cx.roll.ledger, update.instance.clone());
    let calls = [Some(Call::LowerDesired(instance.clone())), update.replacement().cloned().map(Call::Terminate)];
    if !calls.iter().flatten().any(|call| ledger.may_have_applied(call)) && !ensure_still_ours(cx, group, update)? {
        return update.replacement().map_or(Ok(()), |surplus| balancers::ensure_registered(cx, group, surplus));
    }
    let Some(surplus) = update.replacement() else {
        if ledger.attempt(&Call::LowerDesired(instance.clone())).is_none()
            && let Some(replacement) = find(cx, group, update)?
        {
            return record(Event::ReplacementClaimed { instance, replacement });
        }
        return ensure_desired_lowered(cx, group, update);
    };
    let terminate = Call::Terminate(surplus.clone());
    cx.require_reply(&terminate)?;
    if ledger.succeeded(&terminate) {
        return Ok(());
    } else if let Some(surplus) = present(cx, group, surplus)? {
        return remove(cx, group, update, surplus);
    }
    drain::ensure_termination_observed(cx, group, surplus)?;
    record(Event::ReplacementLost { instance, replacement: surplus.clone(), why: Loss::Died })
}

/// Whether the group is still too large because of this update. While the roll had no runner, another may have taken
/// that capacity back, and doing so twice would cost the group a healthy node.
fn ensure_still_ours(cx: &Context<'_>, group: &Group, update: &Update) -> Ensured<bool> {
    let (id, name) = (&update.instance, &group.name);
    cx.roll.ledger.last_resize.get(name).map_or(Ok(()), |at| cx.require_read_as_of(name, *at))?;
    cx.require_read_since_start(name)?;
    if update.grows() && !group.marks.grown.contains_key(id) {
        grow::ensure_doubt_noted(cx, group, id)?;
        return Ok(false);
    }
    // The other roll may have been stopped between its decrement and the removal of the tag.
    let is_back_to_size = update.run().is_some_and(|run| desired::wanted(cx, group) <= run.baseline.desired);
    if update.method() == Some(Method::Grow) && is_back_to_size && present(cx, group, id)?.is_none() {
        cx.ensure_left_behind(format!(
            "group {name} was grown for {id}, and someone else has lowered its desired capacity since"
        ))?;
        return Ok(false);
    }
    // Leaving Standby puts no tag on the group, and a person who reads that it is too large may correct that by hand.
    let exit = cx.roll.ledger.attempt(&Call::ExitStandby(id.clone()));
    if is_back_to_size && exit.is_some_and(|exit| exit.at < cx.watching_since()) {
        cx.ensure_left_behind(format!(
            "group {name} grew when {id} left Standby, and someone else has lowered its desired capacity since"
        ))?;
        return Ok(false);
    }
    Ok(true)
}

/// Ends the undo with the group's size as it is, and says so.
pub fn leave_behind(update: &Update, what: String) -> Ensured {
    Err(Step::Record(vec![Event::LeftBehind { what }, Event::PutBack { instance: update.instance.clone() }]))
}

/// The instance that the surge launched, for an update that had not claimed one yet.
fn find(cx: &Context<'_>, group: &Group, update: &Update) -> Gate<Option<InstanceId>> {
    let roll = cx.roll;
    let is_idle = |instance: &&Instance| roll.updates.get(&instance.id).is_none_or(|other| other.run().is_none());
    if let Some(instance) = desired::unclaimed(roll, group).find(is_idle) {
        return Ok(Some(instance.id.clone()));
    }
    if !matches!(update.method(), Some(Method::InheritedSurge | Method::InheritedGrowth)) {
        return Ok(None);
    }
    // An earlier roll made this surge, so its replacement was there before ours began. One that never joined or
    // still has that roll's shield is the likeliest. Any other will do only if the group has launched all that it may.
    let health = cx.health()?;
    let is_shielded = |instance: &Instance| {
        health.host(&instance.id).is_none_or(|host| host.node.marks.ours.contains(&Mark::ScaleDownShield))
    };
    // One that was claimed and found dead may still be listed, and would be claimed and lost without end.
    let is_free = |id| {
        !roll.updates.contains_key(id)
            && !roll.claims.contains_key(id)
            && !roll.released.contains(id)
            && !roll.is_leaving(id)
    };
    let is_full = desired::is_full(cx, group, None);
    let current = group.instances.iter().filter(|new| new.lifecycle.fills_desired() && group.target.is_run_by(new));
    let candidates = current.filter(|new| health.kube.is_some() && is_free(&new.id) && (is_shielded(new) || is_full));
    Ok(candidates.min_by_key(|new| !is_shielded(new)).map(|new| new.id.clone()))
}

fn remove(cx: &Context<'_>, group: &Group, update: &Update, surplus: &Instance) -> Ensured {
    let (id, name, extra) = (&update.instance, &group.name, &surplus.id);
    let old = group.instances.get(id).filter(|old| old.lifecycle.is_live());
    // An instance that has only just been taken out of Standby may still read as being there.
    let exit = cx.roll.ledger.attempt(&Call::ExitStandby(id.clone()));
    let is_old_set_aside =
        old.is_some_and(|old| old.lifecycle.is_set_aside()) && exit.is_none_or(|exit| exit.at < cx.watching_since());
    if !is_old_set_aside && old.is_some_and(|old| old.lifecycle != Lifecycle::InService) {
        return wait(WaitKind::Health, On::Aws, "its return to service");
    }
    let (added, removed) = (added_by(group, update), surplus.weight);
    let why_it_stays = if is_old_set_aside || surplus.lifecycle.is_set_aside() {
        // The group no longer counts that one, so after a decrement it would terminate an instance of its own choice.
        Some("has an instance that someone else set aside")
    } else if update.is_skipped && has_failed_to_drain(cx, id, extra)? {
        // Whoever skips a node wants the roll to go on, and an extra instance harms nobody.
        Some("has pods that would not leave the replacement")
    } else if removed > added {
        Some("would end smaller than it was without it")
    } else {
        (group.desired < group.min.saturating_add(removed)).then_some("is at its minimum size")
    };
    if let Some(why) = why_it_stays {
        sizes::require_current(cx, name, Some(id))?;
        balancers::ensure_registered(cx, group, extra)?;
        return leave_behind(update, format!("group {name} {why}, so {extra} stays"));
    } else if removed < added {
        cx.ensure_left_behind(format!(
            "group {name}: the surge for {id} added {added} to its desired capacity, and {extra} takes away {removed}"
        ))?;
    }
    cx.require_detail_read(name)?;
    let removal =
        Removal { group, instance: surplus, via: Via::GroupWithDecrement { from: group.desired }, update: None };
    let action = cx.check_live(&LiveScope { instance: extra, partner: Some(id), control_plane: true }, |health| {
        if health.is_serving(group.role, surplus)
            && !removal.has_cordoned(cx, health)
            && let Some(why) = why_still_needed(cx, health, group, update, old)?
        {
            return wait(WaitKind::Health, On::Aws, format!("room to remove the surplus {extra}: {why}"));
        }
        if !cx.roll.ledger.deregistered.contains_key(extra) {
            capacity::require_no_dead_member(cx, health, group, extra)?;
        }
        removal.next_act(cx, health, || Ok(())).map_err(|mut step| {
            if let Step::Block(Block::Wait(wait @ Wait { kind: WaitKind::Drain, .. })) = &mut step {
                wait.reason = format!("its surplus replacement {extra} to drain, which needs {}", wait.reason);
            }
            step
        })
    })?;
    attempt(action)
}

/// The deadline alone does not tell: it outlives a drain that has ended, while the termination waits for AWS.
fn has_failed_to_drain(cx: &Context<'_>, old: &InstanceId, surplus: &InstanceId) -> Gate<bool> {
    Ok(cx.is_overdue(&Subject::Update(old.clone()), WaitKind::Drain) && !drain::is_drained(cx, &cx.health()?, surplus))
}

/// A surplus that serves may go once the old instance serves again, or if that has died, once the group is whole.
fn why_still_needed(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    update: &Update,
    old: Option<&Instance>,
) -> Gate<Option<String>> {
    let Some(old) = old else {
        let short =
            shortfall(group, desired::wanted(cx, group).into(), |other| health.why_unhealthy(group.role, other));
        return if short.is_some() { Ok(short) } else { cx.require_current_cache(health).map(|()| None) };
    };
    if cx.roll.strategy.cloud_only && cx.roll.ledger.may_have_marked(&old.id, Mark::Cordon) {
        return Ok(Some(format!("{} is still cordoned, which --cloudonly cannot undo", old.id)));
    }
    let mut why = health.why_unavailable(group.role, old);
    if why.is_none() && !cx.roll.strategy.cloud_only {
        let served = update.served().filter(|balancer| !targets::is_ignored(cx.roll, group, balancer));
        let unserved = cx.fresh_targets(served)?.into_iter().find(|(_, targets)| targets.is_yet_to_serve(&old.id));
        why = unserved.map(|(balancer, _)| format!("is not healthy in {balancer}"));
    }
    Ok(why.map(|why| format!("{} {why}", old.id)))
}

/// For a surge that launched nothing. Launch is suspended first, so that no instance appears between the look and
/// the call and gives the group a victim to pick.
fn ensure_desired_lowered(cx: &Context<'_>, group: &Group, update: &Update) -> Ensured {
    let (id, name) = (&update.instance, &group.name);
    let lower = Call::LowerDesired(id.clone());
    if cx.roll.ledger.succeeded(&lower) {
        return Ok(());
    }
    groups::ensure_suspended(cx, group, Process::Launch)?;
    cx.require_read_after_call(name, &Call::Process(name.clone(), Process::Launch))?;
    sizes::require_current(cx, name, Some(id))?;
    if matches!(cx.last_sent(&lower), Some(CloudAction::LowerDesired { to, .. }) if group.desired <= *to) {
        cx.ensure_observed(lower)?;
    }
    let now = group.desired;
    let to = now.saturating_sub(added_by(group, update));
    if to < group.min || desired::is_full(cx, group, None) {
        let what = format!(
            "the surge for {id} raised the desired capacity of group {name}, now {now}, and no instance is surplus"
        );
        return leave_behind(update, what);
    }
    cx.send(CloudAction::LowerDesired { group: name.clone(), instance: id.clone(), to })
}

/// The units of desired capacity that the surge added: the old instance's weight.
fn added_by(group: &Group, update: &Update) -> u32 {
    let listed = || group.instances.get(&update.instance).map(|old| old.weight);
    update.run().and_then(|run| run.baseline.weight).or_else(listed).unwrap_or(1)
}
