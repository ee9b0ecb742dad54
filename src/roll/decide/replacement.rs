//! An update's replacement: claiming one, keeping track of it, and judging it.

use super::balancers::is_ignored;
use super::context::Context;
use super::group::is_proven;
use super::growth;
use super::presence::{Presence, presence};
use super::step::{Flow, Step};
use super::stopwatch::Condition;
use crate::roll::action::Call;
use crate::roll::cluster::Host;
use crate::roll::event::{Event, Loss, Method};
use crate::roll::fleet::{Group, Instance, Lifecycle, Role};
use crate::roll::halt::Cause;
use crate::roll::health::{HealthChecker, critical_daemons};
use crate::roll::ids::InstanceId;
use crate::roll::state::{Roll, Update};
use crate::roll::time::{Duration, after, format_duration};
use crate::roll::wait::WaitKind;
use crate::roll::world::TargetState;

const LOSSES_BEFORE_HALT: u32 = 3;
/// How long a Ready node may take to get its DaemonSet pods. After that, they are not meant for it.
const DAEMON_GRACE: Duration = Duration::from_secs(30);

/// Keeps the claim true to the world, and returns the claimed instance.
pub fn track<'a>(context: &Context<'_, '_>, group: &'a Group, update: &Update) -> Flow<Option<&'a Instance>> {
    let Some(id) = &update.replacement else { return claim(context.roll, group, update).map(|()| None) };
    let why = match presence(context, group, id)? {
        Presence::Present(instance) if !group.target.is_run_by(instance) => Loss::Stale,
        Presence::Present(instance) if instance.lifecycle.fills_desired() => return Ok(Some(instance)),
        _ => Loss::Died,
    };
    Err(Step::record(Event::ReplacementLost { instance: update.instance.clone(), replacement: id.clone(), why }))
}

fn claim(roll: &Roll, group: &Group, update: &Update) -> Flow<()> {
    let id = &update.instance;
    let launch_is_due = update.gone
        || matches!(update.method(), Some(Method::InheritedSurge | Method::SetAside | Method::Vanished))
        || update.raised_desired(&roll.ledger)
        || group.instances.get(id).is_some_and(|old| old.lifecycle.is_set_aside())
        || roll.ledger.succeeded(&Call::EnterStandby(id.clone()))
        || roll.ledger.succeeded(&Call::Terminate(id.clone()));
    let candidates =
        unclaimed(roll, group).filter(|instance| launch_is_due && instance.healthy && group.target.is_run_by(instance));
    let mut candidates: Vec<_> = candidates
        .filter(|instance| !roll.updates.contains_key(&instance.id) && !roll.released.contains(&instance.id))
        .collect();
    candidates.sort_by_key(|instance| instance.lifecycle != Lifecycle::InService);
    candidates.first().map_or(Ok(()), |instance| {
        Err(Step::record(Event::ReplacementClaimed { instance: id.clone(), replacement: instance.id.clone() }))
    })
}

/// Instances launched during the roll that no update has claimed.
pub fn unclaimed<'a>(roll: &Roll, group: &'a Group) -> impl Iterator<Item = &'a Instance> {
    let is_free = |id| !roll.is_original(&group.name, id) && !roll.claims.contains_key(id) && !roll.is_sent_away(id);
    group.instances.iter().filter(move |instance| instance.lifecycle.fills_desired() && is_free(&instance.id))
}

/// Whether the group has all the instances it wants, leaving out `without`.
pub fn is_full(context: &Context<'_, '_>, group: &Group, without: Option<&InstanceId>) -> bool {
    let roll = context.roll;
    let counts = |instance: &&Instance| {
        instance.lifecycle.fills_desired() && Some(&instance.id) != without && !fills_no_more(roll, &instance.id)
    };
    group.instances.iter().filter(counts).map(|instance| u64::from(instance.weight)).sum::<u64>()
        >= growth::wanted(context, group).into()
}

/// For an update without a replacement. Opens only if the group will launch none, and rightly so.
pub fn none_is_owed(context: &Context<'_, '_>, group: &Group, update: &Update) -> Flow<()> {
    let (id, name) = (&update.instance, &group.name);
    let Some(start) = &update.start else { return Ok(()) };
    if update.losses >= LOSSES_BEFORE_HALT {
        return Err(Step::Halt(
            Cause::ReplacementsLost,
            format!("{} replacements of {id} in group {name} died one after another", update.losses),
        ));
    }
    if !is_full(context, group, Some(id)) {
        return Err(await_launch(context, group, update)?);
    }
    context.persists(Condition::GroupIsFull(id.clone()))?;
    // An autoscaler lowers desired capacity when launches fail, which looks like a scale-in.
    let wanted = growth::wanted(context, group);
    if wanted < start.baseline.desired && !update.accepts_shrinking {
        let lost = update.ever_lost.then_some("its replacement died");
        if let Some(cause) = context.launch_failure(name, start.at)?.or(lost) {
            let (from, to) = (start.baseline.desired, wanted);
            return Err(Step::Halt(
                Cause::CapacityLowered,
                format!(
                    "{id} has no replacement, and the desired capacity of group {name} fell from {from} to {to} after this: {cause}"
                ),
            ));
        }
    }
    Ok(())
}

/// The roll knows that the group has stopped counting the instance, whatever a read still shows.
fn fills_no_more(roll: &Roll, id: &InstanceId) -> bool {
    let standing_by = roll.ledger.succeeded(&Call::EnterStandby(id.clone()))
        && !roll.ledger.succeeded(&Call::ExitStandby(id.clone()));
    standing_by
        || roll.ledger.succeeded(&Call::Terminate(id.clone()))
        || roll.updates.get(id).is_some_and(|update| {
            update.gone || (update.grows() && update.withdrawal.is_none() && update.raised_desired(&roll.ledger))
        })
}

fn await_launch(context: &Context<'_, '_>, group: &Group, update: &Update) -> Flow {
    context.expect_cloud_change_unless_booting(group.role, None);
    let mut reason = format!("group {} to launch a replacement", group.name);
    // Scaling activities cost a call, so they are read only once the launch is late.
    let late = (context.roll.strategy.validation_timeout / 4).min(Duration::from_secs(30));
    if context.has_held(Condition::Unlaunched(update.instance.clone()), late)
        && let Some(start) = &update.start
        && let Ok(Some(failure)) = context.launch_failure(&group.name, start.at)
    {
        reason += &format!("; its last launch failed: {failure}");
    }
    Ok(Step::wait(WaitKind::Launch, reason))
}

/// Opens when the replacement is healthy and serves wherever the old instance did.
pub fn is_healthy(
    context: &Context<'_, '_>,
    health: &HealthChecker<'_>,
    group: &Group,
    update: &Update,
    new: &Instance,
) -> Flow<()> {
    let detail = context.detail(&group.name)?;
    let unserved = || {
        let is_out = |balancer: &_| {
            detail.targets.get(balancer).is_some_and(|targets| targets.get(&new.id) != Some(&TargetState::Healthy))
        };
        let balancer =
            update.served().find(|balancer| is_out(balancer) && !is_ignored(context.roll, group, balancer))?;
        context.expect_cloud_change();
        Some(format!("is not healthy in {balancer}"))
    };
    let daemons = update.start.iter().flat_map(|start| &start.baseline.daemons).map(String::as_str);
    if new.lifecycle != Lifecycle::InService {
        context.expect_cloud_change_unless_booting(group.role, Some(&new.id));
    }
    if let Some(why) = health
        .why_unavailable(group.role, new)
        .or_else(|| missing_daemon(context, health.host(&new.id), daemons))
        .or_else(|| missing_label(context.roll, health, group, &new.id))
        .or_else(unserved)
    {
        return Err(await_health(context, group, format!("its replacement {}, which {why}", new.id))?);
    }
    check_skew(health, group, &new.id)
}

pub fn await_health(context: &Context<'_, '_>, group: &Group, reason: String) -> Flow {
    let allowance = context.detail(&group.name)?.delays.launch_hook.saturating_add(context.roll.strategy.settle);
    Ok(Step::wait_longer(WaitKind::Health, reason, allowance))
}

/// As `is_healthy`, and a canary or a control-plane replacement must have stayed so for `--settle`.
pub fn has_proved_itself(
    context: &Context<'_, '_>,
    health: &HealthChecker<'_>,
    group: &Group,
    update: &Update,
    new: &Instance,
) -> Flow<()> {
    is_healthy(context, health, group, update, new)?;
    let is_canary = !is_proven(context.roll, &group.name);
    if (is_canary || group.role == Role::ControlPlane) && !has_settled(context, health, &new.id) {
        return Err(await_health(
            context,
            group,
            format!("its replacement {} to stay healthy for {}", new.id, format_duration(context.roll.strategy.settle)),
        )?);
    }
    if is_canary {
        Err(Step::record(Event::CanaryProved { group: group.name.clone(), instance: new.id.clone() }))
    } else {
        Ok(())
    }
}

/// For an instance that is healthy now.
pub fn has_settled(context: &Context<'_, '_>, health: &HealthChecker<'_>, id: &InstanceId) -> bool {
    let ready_changed = health.host(id).and_then(|host| host.node.ready_changed);
    context.has_held(Condition::Healthy(id.clone(), ready_changed), context.roll.strategy.settle)
}

/// A node turns Ready before its DaemonSet pods exist, and for that moment looks healthy.
pub fn missing_daemon<'a>(
    context: &Context<'_, '_>,
    new: Option<Host<'_>>,
    mut expected: impl Iterator<Item = &'a str>,
) -> Option<String> {
    let host = new?;
    let missing = expected.find(|daemon| critical_daemons(host).all(|running| running != *daemon))?;
    let noticed = context.first_seen(Condition::LacksDaemon(host.node.uid.clone()));
    (!context.has_come(after(noticed, DAEMON_GRACE))).then(|| format!("has no {missing} pod yet"))
}

/// The first readiness gate that a node launched during the roll has not passed.
pub fn missing_label(roll: &Roll, health: &HealthChecker<'_>, group: &Group, id: &InstanceId) -> Option<String> {
    let mut gates = roll.rules(&group.name).readiness_gates.iter();
    let lacks = |key, value| health.host(id).is_some_and(|host| host.node.labels.get(key) != Some(value));
    let (key, value) = gates.find(|(key, value)| !roll.is_original(&group.name, id) && lacks(*key, *value))?;
    Some(format!("lacks the label {key}={value}"))
}

fn check_skew(health: &HealthChecker<'_>, group: &Group, new: &InstanceId) -> Flow<()> {
    let minor_of = |id| health.host(id)?.node.kubelet_minor;
    let members = health.fleet.with_role(Role::ControlPlane).flat_map(|group| group.instances.live());
    let oldest = members
        .filter_map(|member| minor_of(&member.id))
        .chain(health.kube.and_then(|kube| kube.api.minor_version))
        .min();
    match (minor_of(new), oldest) {
        (Some(kubelet), Some(server)) if group.role == Role::Node && kubelet > server => Err(Step::Halt(
            Cause::VersionSkew,
            format!("{new} runs kubelet 1.{kubelet}, which is newer than the oldest API server, 1.{server}"),
        )),
        _ => Ok(()),
    }
}
