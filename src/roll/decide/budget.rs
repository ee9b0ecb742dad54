//! Whether the cluster can spare an instance.

use super::context::Context;
use super::growth;
use super::replacement::{missing_daemon, missing_label};
use super::step::{Flow, Step};
use crate::roll::describe::list;
use crate::roll::event::State;
use crate::roll::fleet::{Group, Instance, Role};
use crate::roll::health::{HealthChecker, critical_daemons, shortfall};
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::state::{Roll, Update};
use crate::roll::wait::WaitKind;

fn none_of(context: &Context<'_, '_>, problems: &[String]) -> Flow<()> {
    if problems.is_empty() {
        return Ok(());
    }
    // The watch reports the rest.
    if context.cloud_health().is_ok_and(|health| !health.problems(&[]).is_empty()) {
        context.expect_cloud_change();
    }
    Err(Step::wait_longer(
        WaitKind::Validation,
        format!("the cluster to validate: {}", list(problems)),
        context.roll.strategy.settle,
    ))
}

/// `own` is the instance whose turn it is: its own faults do not block it.
pub fn validates(
    context: &Context<'_, '_>,
    health: &HealthChecker<'_>,
    rolling: Role,
    own: Option<&InstanceId>,
) -> Flow<()> {
    let next = (rolling == Role::Bastion).then(|| broken_member_in_queue(context, health)).flatten();
    none_of(context, &health.problems(&own.into_iter().chain(next).collect::<Vec<_>>()))
}

/// No member of a serial role is touched while another is down.
pub fn peers_are_up(
    context: &Context<'_, '_>,
    health: &HealthChecker<'_>,
    role: Role,
    instance: &InstanceId,
) -> Flow<()> {
    none_of(context, &health.member_problems(role, &[instance]))
}

/// The first bastion may be the only way in, so it goes without a look at Kubernetes.
pub fn is_first_bastion(roll: &Roll, group: &Group, update: &Update) -> bool {
    let no_other_began = |name: &GroupName| {
        roll.updates
            .values()
            .all(|other| other.group != *name || other.instance == update.instance || other.start.is_none())
    };
    group.role == Role::Bastion && roll.groups_of(Role::Bastion).all(|(name, _)| no_other_began(name))
}

/// While bastions roll, a broken control-plane member that this roll will replace is no reason to
/// stop short of it. Any second fault still shows.
fn broken_member_in_queue<'a>(context: &Context<'_, '_>, health: &HealthChecker<'a>) -> Option<&'a InstanceId> {
    let mut members = health.fleet.with_role(Role::ControlPlane).flat_map(|group| group.instances.live());
    let broken = members.find(|member| health.why_unavailable(Role::ControlPlane, member).is_some())?;
    Some(&broken.id).filter(|id| context.roll.updates.get(id).is_some_and(|update| update.state == State::Pending))
}

/// The gate before the first disruptive act on an instance.
pub fn can_spare(
    context: &Context<'_, '_>,
    health: &HealthChecker<'_>,
    group: &Group,
    update: &Update,
    instance: &Instance,
) -> Flow<()> {
    if is_first_bastion(context.roll, group, update) {
        return peers_are_up(context, health, Role::Bastion, &instance.id);
    }
    validates(context, health, group.role, Some(&instance.id))?;
    if group.role.is_serial() { Ok(()) } else { has_room(context, health, group, instance) }
}

/// Whether losing the instance would cost capacity.
pub fn is_serving(health: &HealthChecker<'_>, group: &Group, instance: &Instance) -> bool {
    health.why_unhealthy(group.role, instance).is_none()
        && !health.host(&instance.id).is_some_and(|host| host.node.is_cordoned())
}

/// Without the instance, the group must still have all but `maxUnavailable` of its capacity.
fn has_room(context: &Context<'_, '_>, health: &HealthChecker<'_>, group: &Group, instance: &Instance) -> Flow<()> {
    if !is_serving(health, group, instance) {
        return Ok(());
    }
    let roll = context.roll;
    let spare = u64::from(roll.budget(&group.name).unavailable) * u64::from(instance.weight);
    let short = shortfall(group, u64::from(growth::wanted(context, group)).saturating_sub(spare), |other| {
        if other.id == instance.id {
            return Some("is next".to_owned());
        }
        let booting = || {
            missing_daemon(
                context,
                health.host(&other.id),
                health.host(&instance.id).into_iter().flat_map(critical_daemons),
            )
        };
        health
            .why_unavailable(group.role, other)
            .or_else(booting)
            .or_else(|| missing_label(roll, health, group, &other.id))
    });
    let Some(short) = short else { return Ok(()) };
    let queued = roll.updates.get(&instance.id).is_some_and(|update| update.state == State::Pending);
    let others_progress = roll.in_flight(&group.name).any(|other| other.state > State::Pending);
    if !(queued && others_progress) {
        context.expect_cloud_change();
    }
    let kind = if queued && others_progress { WaitKind::Turn } else { WaitKind::Capacity };
    Err(Step::wait(kind, format!("room in the budget: {short}")))
}
