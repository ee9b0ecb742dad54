//! Whether the cluster validates: the bastions and the control plane are whole, and the critical pods are ready.
//!
//! This is what keeps a second control-plane member from going down beside the first, and a member from being touched
//! while the bastion is away. It is judged on the whole fleet, whatever the roll has selected.

use crate::roll::decide::engine::{Context, Gate, On, wait, wait_longer};
use crate::roll::event::{Baseline, State};
use crate::roll::fleet::{Group, Role};
use crate::roll::health::HealthChecker;
use crate::roll::ids::InstanceId;
use crate::roll::state::{Roll, Update};
use crate::roll::text::list;
use crate::roll::wait::WaitKind;

/// `next` is the instance whose turn it is. Its own faults are no reason to wait, since replacing it mends them.
pub fn require_valid_cluster(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    rolling: Role,
    next: Option<&InstanceId>,
) -> Gate {
    let broken_member = (rolling == Role::Bastion).then(|| broken_member_in_queue(cx.roll, health)).flatten();
    require_none(cx, &health.problems(&next.into_iter().chain(broken_member).collect::<Vec<_>>()))
}

/// For a bastion or a control-plane member: every other of its role is up.
pub fn require_peers_up(cx: &Context<'_>, health: &HealthChecker<'_>, role: Role, instance: &InstanceId) -> Gate {
    require_none(cx, &health.member_problems(role, &[instance]))
}

/// A new control-plane member can cut the workers off, which the cluster's own checks do not show.
/// One worker in ten, or a lone one, may fail for reasons of its own.
pub fn require_workers_back(health: &HealthChecker<'_>, baseline: &Baseline) -> Gate {
    let before = &baseline.ready_workers;
    if before.is_empty() || health.kube.is_none() {
        return Ok(());
    }
    let workers = health.fleet.with_role(Role::Node).flat_map(|group| group.instances.live()).map(|worker| &worker.id);
    let lost: Vec<_> =
        workers.filter(|id| before.contains(id) && !health.host(id).is_some_and(|host| host.node.ready)).collect();
    if lost.len() <= (before.len() / 10).max(usize::from(before.len() > 1)) {
        return Ok(());
    }
    wait(
        WaitKind::Validation,
        On::Watch,
        format!("the workers that were Ready before it to be so again: {}", list(lost)),
    )
}

/// The first bastion may be the only way to the Kubernetes API, so it goes without a look at that.
pub fn is_first_bastion(roll: &Roll, group: &Group, update: &Update) -> bool {
    let is_earlier_bastion = |other: &Update| {
        other.instance != update.instance
            && other.run().is_some()
            && roll.groups.get(&other.group).is_some_and(|group| group.role == Role::Bastion)
    };
    group.role == Role::Bastion && !roll.updates.values().any(is_earlier_bastion)
}

/// A broken control-plane member that this roll is going to replace must not keep the bastions from finishing, or the
/// roll would never get to it. Any second fault still shows.
fn broken_member_in_queue<'a>(roll: &Roll, health: &HealthChecker<'a>) -> Option<&'a InstanceId> {
    let mut members = health.fleet.with_role(Role::ControlPlane).flat_map(|group| group.instances.live());
    let broken = members.find(|member| health.why_unavailable(Role::ControlPlane, member).is_some())?;
    Some(&broken.id).filter(|id| roll.updates.get(id).is_some_and(|update| update.state() == State::Pending))
}

fn require_none(cx: &Context<'_>, problems: &[String]) -> Gate {
    if problems.is_empty() {
        return Ok(());
    }
    let shows_in_aws = cx.cloud_health().is_ok_and(|health| !health.problems(&[]).is_empty());
    let (on, reason) =
        (if shows_in_aws { On::Aws } else { On::Watch }, format!("the cluster to validate: {}", list(problems)));
    wait_longer(WaitKind::Validation, on, reason, cx.roll.strategy.settle)
}
