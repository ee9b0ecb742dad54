//! Leaving load balancers without emptying one: those that a group lists, and those that a controller runs.

use std::collections::BTreeSet;

use super::context::Context;
use super::group_marks;
use super::step::{Flow, Step};
use super::stopwatch::Condition;
use crate::roll::action::{Action, Call, CloudAction, ClusterAction};
use crate::roll::cluster::{Host, Pod};
use crate::roll::describe::list;
use crate::roll::event::State;
use crate::roll::fleet::{Balancer, Group, Instance, Lifecycle, Process, Role};
use crate::roll::halt::Cause;
use crate::roll::health::HealthChecker;
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::{Roll, Update};
use crate::roll::time::{Duration, after};
use crate::roll::wait::WaitKind;
use crate::roll::world::{GroupDetail, Machine, TargetState};

/// How long a load balancer is given to find a new target healthy.
const HEALTH_CHECKS: Duration = Duration::from_mins(1);

fn is_last(context: &Context<'_, '_>, detail: &GroupDetail, balancer: &Balancer, instance: &Instance) -> bool {
    let is_attached = context
        .world
        .cloud
        .is_some_and(|cloud| cloud.value.fleet.groups().any(|group| group.balancers.contains(balancer)));
    detail.is_last_target(balancer, &instance.id, |other| {
        has_left(context, other)
            || (!is_attached && context.roll.ledger.may_have_marked(other, Mark::BalancerExclusion))
    })
}

/// The gate before Standby, which leaves every load balancer at once.
pub fn keeps_a_target(context: &Context<'_, '_>, group: &Group, instance: &Instance) -> Flow<()> {
    let detail = context.detail(&group.name)?;
    let Some((balancer, targets)) = detail
        .targets
        .iter()
        .find(|(balancer, _)| group.balancers.contains(balancer) && is_last(context, detail, balancer, instance))
    else {
        return Ok(());
    };
    let id = &instance.id;
    context.expect_cloud_change();
    let others_in_flight = context.roll.in_flight(&group.name).any(|other| other.instance != *id);
    Err(if targets.len() > 1 || group.desired > 1 || others_in_flight {
        await_second_target(balancer)
    } else {
        Step::Halt(
            Cause::LastTarget,
            format!("{id} is the last healthy target of {balancer}, and Standby would take it out"),
        )
    })
}

/// Opens with nothing to do once the instance is out of every load balancer that can spare it.
pub fn leave(
    context: &Context<'_, '_>,
    group: &Group,
    instance: &Instance,
    host: Option<Host<'_>>,
) -> Flow<Option<Action>> {
    // A bastion has no pods to wait with, and the group drains its connections before it stops it.
    if group.role == Role::Bastion {
        return Ok(None);
    }
    let (id, ledger, detail) = (&instance.id, &context.roll.ledger, context.detail(&group.name)?);
    // Standby deregisters it, though a read may not show either yet.
    let group_deregisters =
        context.roll.updates.get(id).is_some_and(Update::sets_aside) || instance.lifecycle.is_set_aside();
    // A classic load balancer shows no draining. After its delay, a target has been registered again.
    let asked_at =
        ledger.attempt(&Call::Deregister(id.clone())).filter(|attempt| attempt.succeeded()).map(|attempt| attempt.at);
    let may_still_drain =
        asked_at.is_some_and(|at| context.cloud_shows(after(at, detail.delays.deregistration)).is_err());
    let asked = ledger.deregistered.get(id).filter(|_| may_still_drain);
    let (mut leaving, mut unasked) = (Vec::new(), BTreeSet::new());
    for (balancer, targets) in detail.targets.iter().filter(|(balancer, _)| group.balancers.contains(balancer)) {
        match targets.get(id) {
            None => {}
            Some(state) if *state == TargetState::Draining || asked.is_some_and(|asked| asked.contains(balancer)) => {
                leaving.push(balancer)
            }
            Some(_) if group_deregisters && instance.lifecycle != Lifecycle::Detached => leaving.push(balancer),
            // A sole target may be healthy by now, and gets the traffic even while it is not.
            Some(_) if targets.len() == 1 || is_last(context, detail, balancer, instance) => {
                stays_as_last(context, group, instance, balancer, targets.len())?
            }
            Some(_) => unasked.extend([balancer.clone()]),
        }
    }
    if !unasked.is_empty() {
        // Otherwise the group calls the deregistered instance unhealthy and terminates it in mid-drain.
        if group.obeys_balancer_health && instance.lifecycle.fills_desired() {
            group_marks::suspend(context, group, Process::HealthCheck)?;
        }
        return Ok(Some(CloudAction::Deregister { instance: id.clone(), balancers: unasked }.into()));
    }
    let controlled: Vec<_> = controlled(context.roll, group, detail, id).collect();
    if let Some(node) = host.map(|host| host.node.reference()).filter(|_| !controlled.is_empty()) {
        let marks = BTreeSet::from([Mark::BalancerExclusion]);
        // The label takes a node out of all of them, or of none.
        if ledger.has_marked(id, &node, &marks) {
            leaving.extend(controlled);
        } else {
            let last = controlled.iter().find(|balancer| is_last(context, detail, balancer, instance));
            let last = last.filter(|_| !ledger.may_have_marked(id, Mark::BalancerExclusion));
            last.map_or(Ok(()), |balancer| serves_until_drained(context, instance, balancer))?;
            if last.is_none() || !host.is_some_and(|host| host.pods().any(Pod::blocks_drain)) {
                return Ok(Some(ClusterAction::Mark { instance: id.clone(), node, marks }.into()));
            }
        }
    }
    if leaving.is_empty() {
        return Ok(None);
    }
    context.expect_cloud_change();
    Err(Step::wait_longer(
        WaitKind::Balancer,
        format!("its deregistration from {}", list(leaving)),
        detail.delays.deregistration,
    ))
}

/// The user said not to wait for it. One that the group lists is always waited for.
pub fn is_ignored(roll: &Roll, group: &Group, balancer: &Balancer) -> bool {
    let ignored = &roll.strategy.ignored_balancers;
    !group.balancers.contains(balancer)
        && (roll.strategy.cloud_only
            || group.role.is_serial()
            || ignored.contains("all")
            || ignored.contains(balancer.name()))
}

/// The load balancers that hold the instance though its group does not list them.
fn controlled<'a>(
    roll: &Roll,
    group: &Group,
    detail: &'a GroupDetail,
    id: &InstanceId,
) -> impl Iterator<Item = &'a Balancer> {
    let holding = detail.targets.iter().filter(|(_, targets)| targets.contains_key(id)).map(|(balancer, _)| balancer);
    holding.filter(|balancer| !group.balancers.contains(balancer) && !is_ignored(roll, group, balancer))
}

/// Whether the exclusion label can go on with the cordon. A control-plane node may be the API's
/// last target, which the drain still needs.
pub fn excludes_at_once(context: &Context<'_, '_>, group: &Group, id: &InstanceId) -> Flow<bool> {
    let detail = context.detail(&group.name)?;
    Ok(group.role != Role::ControlPlane && controlled(context.roll, group, detail, id).next().is_none())
}

/// With `externalTrafficPolicy: Local`, no second target gets healthy until a pod has moved. One may
/// have just moved, though, and be waiting for its health checks.
fn serves_until_drained(context: &Context<'_, '_>, instance: &Instance, balancer: &Balancer) -> Flow<()> {
    let (roll, id) = (context.roll, &instance.id);
    let is_draining = |other: &Update| {
        other.state == State::Terminating && roll.ledger.may_have_marked(&other.instance, Mark::BalancerExclusion)
    };
    let has_waited = || {
        roll.groups.keys().flat_map(|name| roll.in_flight(name)).all(|other| !is_draining(other))
            && context.has_come(after(context.first_seen(Condition::LastTarget(id.clone())), HEALTH_CHECKS))
    };
    if roll.ledger.attempt(&Call::Evict(id.clone())).is_some() || has_waited() {
        return Ok(());
    }
    context.expect_cloud_change();
    Err(Step::wait_longer(WaitKind::Balancer, second_target(balancer), HEALTH_CHECKS))
}

/// The last healthy target serves until it is terminated. It waits instead where another is to be
/// expected: from any group's update, or from the rest of the control plane.
fn stays_as_last(
    context: &Context<'_, '_>,
    group: &Group,
    instance: &Instance,
    balancer: &Balancer,
    targets: usize,
) -> Flow<()> {
    let roll = context.roll;
    let mut others = roll
        .groups
        .keys()
        .flat_map(|name| roll.in_flight(name))
        .filter(|other| other.instance != instance.id && has_left(context, &other.instance));
    if (group.role == Role::ControlPlane && targets > 1)
        || others.any(|other| other.served().any(|served| served == balancer))
    {
        context.expect_cloud_change();
        return Err(await_second_target(balancer));
    }
    Ok(())
}

/// The roll has taken the instance out of its load balancers, whatever a read still shows.
fn has_left(context: &Context<'_, '_>, id: &InstanceId) -> bool {
    let roll = context.roll;
    roll.ledger.deregistered.contains_key(id)
        || roll.ledger.may_have_applied(&Call::EnterStandby(id.clone()))
        || roll.ledger.may_have_applied(&Call::Terminate(id.clone()))
        || roll.updates.get(id).is_some_and(|update| update.gone)
}

fn await_second_target(balancer: &Balancer) -> Step {
    Step::wait(WaitKind::Balancer, second_target(balancer))
}

fn second_target(balancer: &Balancer) -> String {
    format!("another healthy target in {balancer}, where it is the last")
}

/// Deregistering from this group suspends its health checks, and only they replace a dead member.
pub fn no_member_lies_dead(
    context: &Context<'_, '_>,
    health: &HealthChecker<'_>,
    group: &Group,
    except: &InstanceId,
) -> Flow<()> {
    let is_suspect = |other: &&Instance| {
        other.id != *except
            && other.lifecycle == Lifecycle::InService
            && !context.roll.is_leaving(&other.id)
            && health.why_unhealthy(group.role, other).is_some()
    };
    let mut suspects = group.instances.iter().filter(|_| group.obeys_balancer_health).filter(is_suspect);
    match suspects.find(|other| context.machine(&other.id).is_ok_and(|machine| machine == Machine::Terminated)) {
        Some(dead) => Err(Step::wait(WaitKind::Capacity, format!("its group to replace {}, which is dead", dead.id))),
        None => Ok(()),
    }
}

/// Undoes a deregistration.
pub fn register(context: &Context<'_, '_>, group: &Group, id: &InstanceId) -> Flow {
    let balancers = context.roll.ledger.deregistered.get(id).cloned().unwrap_or_default();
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
    context.send(CloudAction::Register { instance: id.clone(), balancers })
}
