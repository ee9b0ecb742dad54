//! Whether a replacement is healthy, or rightly absent.
//!
//! A roll never goes by counts: "ready equals desired" also holds when an autoscaler has given up on a launch. Each
//! update needs one named, healthy instance, or proof that its group wants none.

use super::balancers;
use crate::roll::cluster::{Host, Owner, Pod};
use crate::roll::decide::engine::{Condition, Context, Gate, On, halt, wait, wait_longer};
use crate::roll::decide::facts::{desired, launches};
use crate::roll::event::{Baseline, State};
use crate::roll::fleet::{DECLARED_TAINT, Group, Instance, Lifecycle, Role};
use crate::roll::halt::Cause;
use crate::roll::health::{HealthChecker, critical_daemons};
use crate::roll::ids::InstanceId;
use crate::roll::state::{Phase, Roll, Run, Update};
use crate::roll::time::{Duration, after};
use crate::roll::wait::WaitKind;

const LOSSES_BEFORE_HALT: u32 = 3;
/// How long a Ready node may take to get its DaemonSet pods. After that, they are not meant for it.
const DAEMON_GRACE: Duration = Duration::from_secs(30);

/// Opens when the replacement is healthy, and serves in every load balancer in which the old instance did.
pub fn require_healthy(cx: &Context<'_>, health: &HealthChecker<'_>, group: &Group, run: &Run, new: &Instance) -> Gate {
    cx.require_detail_read(&group.name)?;
    let wait_because = |on, why| wait_for_health(cx, group, on, format!("its replacement {}, which {why}", new.id));
    let ready = health.host(&new.id).filter(|host| host.node.ready && new.lifecycle == Lifecycle::InService);
    if let Some(why) = ready.and_then(|host| why_unfit(group, &run.baseline, host)) {
        return wait_because(On::Watch, why);
    }
    if let Some(why) = why_unready(cx, health, group, new, run.baseline.daemons.iter().map(String::as_str)) {
        let in_service = new.lifecycle == Lifecycle::InService;
        return wait_because(if in_service { On::Watch } else { On::Boot(group.role, Some(new.id.clone())) }, why);
    }
    if let Some(why) = balancers::why_not_serving(cx, group, run, &new.id)? {
        return wait_because(On::Aws, why);
    }
    require_no_version_skew(health, group, &new.id)
}

/// A wait for a new instance, which its group's launch hook, its load balancers and `--settle` may rightly prolong.
pub fn wait_for_health(cx: &Context<'_>, group: &Group, on: On, reason: String) -> Gate {
    let detail = cx.detail(&group.name)?;
    let is_pending = |id| group.instances.get(id).is_some_and(|new| new.lifecycle == Lifecycle::Pending);
    // AWS itself ends a hook that sends no heartbeat, so one that still holds the instance is being extended.
    if detail.hooks.launch.can_be_extended() && matches!(&on, On::Boot(_, Some(id)) if is_pending(id)) {
        return wait_longer(WaitKind::LaunchHook, on, reason, detail.hooks.launch.with_heartbeats);
    }
    let allowances = [detail.hooks.launch.without_heartbeats, detail.delays.health_checks, cx.roll.strategy.settle];
    wait_longer(WaitKind::Health, on, reason, allowances.into_iter().fold(Duration::ZERO, Duration::saturating_add))
}

/// An image whose instances die as they boot would otherwise be relaunched for ever.
pub fn require_few_losses(group: &Group, old: &InstanceId, run: &Run) -> Gate {
    let name = &group.name;
    if run.losses >= LOSSES_BEFORE_HALT {
        let message = format!("{} replacements of {old} in group {name} died one after another", run.losses);
        return halt(Cause::ReplacementsLost, message);
    }
    Ok(())
}

/// For an update without a replacement. Opens only if the group is not going to launch one, and rightly so.
pub fn require_none_owed(cx: &Context<'_>, group: &Group, old: &InstanceId, run: &Run) -> Gate {
    let name = &group.name;
    if !desired::is_full(cx, group, Some(old)) {
        return wait_for_launch(cx, group, old, run);
    }
    cx.require_lasting(name, Condition::GroupIsFull(old.clone()))?;
    // An autoscaler lowers desired capacity when launches fail, which looks just like a scale-in.
    let (from, to) = (run.baseline.desired, desired::wanted(cx, group));
    if to < from
        && !run.accepts_shrinking
        && let Some(cause) = cx.launch_failure(name, run.began)?.or(run.ever_lost.then_some("its replacement died"))
    {
        let message = format!(
            "{old} has no replacement, and the desired capacity of group {name} fell from {from} to {to} after this: {cause}"
        );
        return halt(Cause::CapacityLowered, message);
    }
    Ok(())
}

fn wait_for_launch(cx: &Context<'_>, group: &Group, old: &InstanceId, run: &Run) -> Gate {
    let mut reason = format!("group {} to launch a replacement", group.name);
    if let Some(failure) = launches::failure(cx, group, old, run) {
        reason += &format!("; its last launch failed: {failure}");
    }
    let has_surged = cx.roll.updates.get(old).is_some_and(|update| update.state() > State::Pending);
    if cx.roll.is_narrowed(&group.name) && !has_surged {
        // The roll gets on for as long as any surge has its instance, and that one has deadlines of its own.
        let is_launched = |other: &Update| other.replaces_first() && other.replacement().is_some();
        let kind = if cx.roll.active_of(group.role).any(is_launched) { WaitKind::Turn } else { WaitKind::Launch };
        return wait(kind, On::Aws, reason);
    }
    // While growths begin and end one after another, no read shows for long what size the group's owner wants. Those
    // updates have deadlines of their own.
    let is_resizing = |other: &Update| match other.phase {
        Phase::Surging { .. } => other.replacement().is_none() && other.has_raised_desired(&cx.roll.ledger),
        Phase::Draining { .. } => other.replacement().is_some(),
        Phase::ShuttingDown { .. } => true,
        _ => false,
    };
    // In a shortage they may be waiting for this one instead.
    let may_yield = has_surged && !cx.roll.is_narrowed(&group.name);
    if may_yield && cx.roll.active(&group.name).any(|other| other.grows() && is_resizing(other)) {
        return wait(WaitKind::Turn, On::Boot(group.role, None), reason);
    }
    wait(WaitKind::Launch, On::Boot(group.role, None), reason)
}

/// Why an instance cannot yet take the pods of a node that ran these critical DaemonSets.
pub fn why_unready<'a>(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    instance: &Instance,
    daemons: impl Iterator<Item = &'a str>,
) -> Option<String> {
    health
        .why_unavailable(group.role, instance)
        .or_else(|| missing_daemon(cx, health.host(&instance.id)?, daemons))
        .or_else(|| missing_label(cx.roll, health, group, &instance.id))
}

/// Why a healthy node cannot take the pods that the old one had.
fn why_unfit(group: &Group, baseline: &Baseline, host: Host<'_>) -> Option<String> {
    let key = |taint: &str| taint.split(':').next().unwrap_or_default().to_owned();
    let mut added = baseline.taints.iter().flat_map(|before| host.node.taints.difference(before));
    if let Some(taint) = added.find(|taint| !group.declared_taints.contains(&key(taint))) {
        let tag = format!("{DECLARED_TAINT}{}", key(taint));
        return Some(format!("has the taint {taint} that the old node lacks (if that is meant, tag the group {tag})"));
    }
    if let Some(resource) = baseline.resources.difference(&host.node.resources).next() {
        return Some(format!("offers no {resource}, which the old node's pods ask for"));
    }
    let is_needed = |pod: &&Pod| matches!(&pod.owner, Owner::DaemonSet(name) if baseline.daemons.contains(&**name));
    let unplaced = host.unplaced_daemons().find(is_needed)?;
    Some(format!("lacks a critical pod: {} {}", unplaced.id, unplaced.plight()))
}

/// A node turns Ready before its DaemonSet pods exist, and for that moment it looks healthy.
fn missing_daemon<'a>(cx: &Context<'_>, host: Host<'_>, mut expected: impl Iterator<Item = &'a str>) -> Option<String> {
    let missing = expected.find(|daemon| critical_daemons(host).all(|running| running != *daemon))?;
    let noticed = cx.first_seen(Condition::LacksDaemon(host.node.uid.clone(), host.node.ready_changed));
    (!cx.has_come(after(noticed, DAEMON_GRACE))).then(|| format!("has no {missing} pod yet"))
}

/// The first `--readiness-gate` that a node launched during the roll has not passed.
fn missing_label(roll: &Roll, health: &HealthChecker<'_>, group: &Group, id: &InstanceId) -> Option<String> {
    let mut gates = roll.rules(&group.name).readiness_gates.iter();
    let lacks = |key, value| health.host(id).is_some_and(|host| host.node.labels.get(key) != Some(value));
    let (key, value) = gates.find(|(key, value)| !roll.is_original(&group.name, id) && lacks(*key, *value))?;
    Some(format!("lacks the label {key}={value}"))
}

/// Kubernetes does not support a kubelet that is newer than any API server.
fn require_no_version_skew(health: &HealthChecker<'_>, group: &Group, new: &InstanceId) -> Gate {
    let minor_of = |id| health.host(id)?.node.kubelet_minor;
    let members = health.fleet.with_role(Role::ControlPlane).flat_map(|group| group.instances.live());
    let servers =
        members.filter_map(|member| minor_of(&member.id)).chain(health.kube.and_then(|kube| kube.api.minor_version));
    match (minor_of(new), servers.min()) {
        (Some(kubelet), Some(server)) if group.role == Role::Node && kubelet > server => halt(
            Cause::VersionSkew,
            format!("{new} runs kubelet 1.{kubelet}, which is newer than the oldest API server, 1.{server}"),
        ),
        _ => Ok(()),
    }
}
