//! A control-plane member is up only while it can write, which its node's Lease shows and its Ready does not.

use crate::roll::decide::engine::{Condition, Context, Gate, On, wait};
use crate::roll::fleet::{Group, Role};
use crate::roll::health::HealthChecker;
use crate::roll::ids::InstanceId;
use crate::roll::node_leases::{USUAL_PERIOD, WatchedLease};
use crate::roll::text::list;
use crate::roll::time::{Duration, Timestamp, after, format_duration};
use crate::roll::wait::WaitKind;

/// A kubelet that has missed two renewals is not merely late.
const SILENCE: Duration = Duration::from_secs(25);

/// For a bastion or a member that is only settling: the next member's turn is coming, so the Leases are watched.
pub fn watch_for_next_member(cx: &Context<'_>, health: &HealthChecker<'_>, settling: &InstanceId) {
    if cx.roll.groups_of(Role::ControlPlane).any(|(_, group)| group.open.len() > group.begun.len()) {
        let members = health.fleet.with_role(Role::ControlPlane).flat_map(|group| group.instances.live());
        members.filter_map(|member| health.host(&member.id)).for_each(|host| _ = cx.node_lease(&host.node.name));
        // Only this limit has a member's turn rest on the watch.
        if cx.roll.strategy.max_draining.is_some() {
            cx.sync_ahead(settling);
        }
    }
}

/// The gate before a member's update begins: every peer has renewed its Lease since the member's turn came.
///
/// That turn comes while the instance before it settles, one renewal period before the end at most. Waiting for the
/// last peer makes the first one's renewal that old in any case.
pub fn require_renewed_since_turn(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    id: &InstanceId,
) -> Gate {
    require_renewed_after(cx, health, group, id, after(cx.since(Condition::Turn(id.clone())), -USUAL_PERIOD))
}

/// The gate before each later act, up to the termination: no peer's next renewal is overdue.
pub fn require_still_renewed(cx: &Context<'_>, health: &HealthChecker<'_>, group: &Group, id: &InstanceId) -> Gate {
    require_renewed_after(cx, health, group, id, Timestamp::MIN)
}

fn require_renewed_after(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    id: &InstanceId,
    time: Timestamp,
) -> Gate {
    if group.role != Role::ControlPlane {
        return Ok(());
    }
    let members = health.fleet.with_role(Role::ControlPlane).flat_map(|group| group.instances.iter());
    let peers = members.filter(|peer| peer.id != *id && peer.lifecycle.fills_desired());
    let leases = peers.filter_map(|peer| Some((&peer.id, cx.node_lease(&health.host(&peer.id)?.node.name))));
    let is_writing = |lease: &WatchedLease| lease.is_renewed_after(time) && !cx.has_come(lease.next_renewal_due());
    let awaited: Vec<_> = leases.filter(|(_, lease)| !lease.is_some_and(is_writing)).collect();
    if awaited.is_empty() || cx.world.node_leases.is_forbidden {
        return Ok(());
    } else if let Some(error) = &cx.world.node_leases.error {
        return wait(WaitKind::Outage, On::OwnWork, format!("the Kubernetes API: {error}"));
    }
    // A new watch of a Lease starts with its first read, and until then the last one says nothing of now.
    let watched = cx.since(Condition::WatchingLeases(id.clone()));
    let is_silent = |lease: &WatchedLease| cx.has_come(after(lease.quiet_since.max(watched), SILENCE));
    let silent = list(awaited.iter().filter(|(_, lease)| lease.is_some_and(is_silent)).map(|(peer, _)| peer));
    if silent.is_empty() {
        let peers = list(awaited.iter().map(|(peer, _)| peer));
        return wait(WaitKind::Call, On::OwnWork, format!("{peers} to renew its node's Lease"));
    }
    let silence = format_duration(SILENCE);
    let reason = format!(
        "the control plane to be whole: {silent} has not renewed its node's Lease for {silence}, so its etcd may be dead"
    );
    wait(WaitKind::Validation, On::OwnWork, reason)
}
