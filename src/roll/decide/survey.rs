//! Keeps the plan true to the world: the right cluster, the pinned targets, every stale instance.

use super::context::Context;
use super::step::{Flow, Step};
use super::stopwatch::Condition;
use crate::roll::action::Call;
use crate::roll::drift::Reason;
use crate::roll::event::{Ending, Event, State};
use crate::roll::fleet::{Group, Instance, Role};
use crate::roll::halt::Cause;
use crate::roll::health::{HealthChecker, etcd_components, mismatch};
use crate::roll::ids::GroupName;
use crate::roll::plan::standing_reason;
use crate::roll::state::{GroupRun, Update};
use crate::roll::strategy::OnTargetChange;
use crate::roll::time::{Duration, after};
use crate::roll::wait::WaitKind;
use crate::roll::world::ReadError;

/// Long enough for a refreshed credential to be picked up.
const DENIAL: Duration = Duration::from_secs(5);
/// A launch that began before a target moved shows up within this time.
const LAUNCHES_IN_PROGRESS: Duration = Duration::from_mins(2);

/// Comes to rest when there is a cloud read to decide on.
pub fn access(context: &Context<'_, '_>) -> Flow {
    let roll = context.roll;
    if let Some(ReadError::Denied(cause)) = context.world.cloud_error
        && context.has_held(Condition::CloudDenied, DENIAL)
    {
        return Ok(Step::Halt(Cause::Credentials, format!("AWS refuses the credentials: {cause}")));
    }
    let fleet = &context.cloud()?.value.fleet;
    // An API server that has just started refuses everyone until its authenticators are up.
    let restarting = || {
        roll.groups_of(Role::ControlPlane)
            .flat_map(|(name, _)| roll.in_flight(name))
            .any(|update| update.gone || roll.ledger.may_have_applied(&Call::Terminate(update.instance.clone())))
    };
    Ok(match &context.world.cluster {
        _ if roll.strategy.cloud_only => Step::Idle,
        Err(ReadError::Denied(cause)) if !restarting() && context.has_held(Condition::ClusterDenied, DENIAL * 2) => {
            Step::Halt(Cause::Credentials, format!("Kubernetes refuses the credentials: {cause}"))
        }
        Ok((view, api)) if roll.identity.as_ref() != Some(&api.identity) => match mismatch(fleet, view) {
            Some(why) => Step::Halt(Cause::WrongCluster, why),
            None => {
                Step::record(Event::ClusterIdentified { uid: api.identity.clone(), etcd: etcd_components(fleet, view) })
            }
        },
        _ => Step::Idle,
    })
}

/// Comes to rest when the group's updates are what its pinned target calls for.
pub fn group(context: &Context<'_, '_>, name: &GroupName) -> Flow {
    let roll = context.roll;
    let Some(run) = roll.groups.get(name) else { return Ok(Step::Idle) };
    let group = match context.group(name) {
        Err(_) if run.finished => return Ok(Step::Idle),
        listed => listed?,
    };
    if group.target != run.target {
        return moved_target(context, group, run);
    }
    let health = context.health().or_else(|_| context.cloud_health())?;
    let mut events = Vec::new();
    let mut doubt = None;
    for instance in group.instances.live() {
        match newly_stale(context, &health, group, run, instance) {
            Ok(None) => {}
            Ok(Some(reason)) => {
                events.push(Event::UpdatePlanned { instance: instance.id.clone(), group: name.clone(), reason })
            }
            Err(step) => doubt = Some(step),
        }
    }
    let current = group
        .instances
        .live()
        .filter(|instance| run.open.contains(&instance.id) && group.target.is_run_by(instance))
        .filter_map(|instance| roll.updates.get(&instance.id))
        .filter(|update| update.start.is_none() && is_no_longer_stale(context, group, update));
    events.extend(current.map(|update| Event::Transition {
        instance: update.instance.clone(),
        from: State::Pending,
        to: State::Done,
        ending: Some(Ending::NoLongerStale),
    }));
    Ok(if events.is_empty() { doubt.unwrap_or(Step::Idle) } else { Step::Record(events) })
}

pub fn is_no_longer_stale(context: &Context<'_, '_>, group: &Group, update: &Update) -> bool {
    let roll = context.roll;
    let forced = roll.spec.selection.force && roll.is_original(&group.name, &update.instance);
    let is_current = |instance: &Instance| instance.lifecycle.is_live() && group.target.is_run_by(instance);
    matches!(update.reason, Reason::Drift { .. })
        && !forced
        && group.instances.get(&update.instance).is_some_and(is_current)
}

fn moved_target(context: &Context<'_, '_>, group: &Group, run: &GroupRun) -> Flow {
    let (name, target) = (&group.name, &group.target);
    let sources = target.base.iter().chain(target.overrides.iter().map(|entry| &entry.source)).cloned().collect();
    // A lagging read can show an earlier target, and replanning on that would replace new instances.
    context
        .persists(Condition::TargetMoved(name.clone(), sources))
        .map_err(|_| Step::wait(WaitKind::Call, format!("more reads to confirm that its target is now {target}")))?;
    let follows =
        context.roll.strategy.on_target_change == OnTargetChange::Follow || run.accepted.as_ref() == Some(target);
    Ok(if follows && target.base.is_some() {
        Step::record(Event::GroupReplanned { group: name.clone(), target: target.clone() })
    } else {
        Step::Halt(Cause::TargetMoved, format!("the target of group {name} moved from {} to {target}", run.target))
    })
}

fn newly_stale(
    context: &Context<'_, '_>,
    health: &HealthChecker<'_>,
    group: &Group,
    run: &GroupRun,
    instance: &Instance,
) -> Flow<Option<Reason>> {
    let (roll, id) = (context.roll, &instance.id);
    if run.open.contains(id) || (!roll.is_original(&group.name, id) && run.target.is_run_by(instance)) {
        return Ok(None);
    }
    let has_update = roll.updates.get(id).is_some_and(|update| update.ending != Some(Ending::NoLongerStale));
    if has_update || roll.open_claim(id).is_some() || roll.is_leaving(id) {
        return Ok(None);
    }
    if roll.is_original(&group.name, id) {
        let reason = standing_reason(&run.target, instance, health.host(id));
        // Marks that this roll has only just removed may still be in the cache.
        let is_ours = |reason: &Reason| *reason == Reason::LeftInStandby && roll.updates.contains_key(id);
        return Ok(reason.filter(|reason| roll.spec.selection.picks_instance(id) && !is_ours(reason)));
    }
    let Some(reason) = run.target.drift_of(instance) else { return Ok(None) };
    let was_current = roll.claims.contains_key(id) || roll.released.contains(id) || roll.updates.contains_key(id);
    let predates_replan = run.superseded.as_ref().is_some_and(|(old, at)| {
        context.world.cloud.is_some_and(|cloud| cloud.asked <= *at)
            || (old.is_run_by(instance) && context.now < after(*at, LAUNCHES_IN_PROGRESS))
    });
    if was_current || predates_replan {
        return Ok(Some(reason));
    }
    // The instance may be on a newer target that the read of the template does not show yet.
    context.persists(Condition::StaleNewcomer(id.clone()))?;
    if !run.touched || run.adopts_stale {
        return Ok(Some(reason));
    }
    // Replacing it would only launch another like it.
    Err(Step::Halt(
        Cause::StaleReplacement,
        format!("group {} launched {id}, which is itself stale: it {reason}", group.name),
    ))
}
