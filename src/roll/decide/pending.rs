//! Pending: taking a slot, and with surge, getting a healthy replacement first.

use std::collections::BTreeSet;

use super::balancers::{keeps_a_target, no_member_lies_dead};
use super::budget::{can_spare, is_first_bastion, is_serving, validates};
use super::context::{Context, Focus};
use super::group::{awaits_canary_approval, is_proven, pass_checkpoints};
use super::presence::{Presence, presence};
use super::step::{Flow, Step};
use super::stopwatch::Condition;
use super::{group_marks, growth, replacement, warm_pool, withdraw};

use crate::roll::action::{Call, CloudAction, ClusterAction};
use crate::roll::event::{Baseline, Ending, Event, Method, State};
use crate::roll::fleet::{Balancer, Group, Instance, Lifecycle, Process, Role};
use crate::roll::halt::Cause;
use crate::roll::health::{HealthChecker, critical_daemons};
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::marks::Mark;
use crate::roll::state::{Roll, Update};
use crate::roll::strategy::{PauseAfter, SurgeBy};
use crate::roll::time::Duration;
use crate::roll::wait::{Subject, WaitKind};
use crate::roll::world::TargetState;

/// Comes to rest for an update that only waits for `begin`.
pub fn step(context: &Context<'_, '_>, update: &Update) -> Flow {
    let group = context.group(&update.group)?;
    let instance = match (presence(context, group, &update.instance)?, update.method()) {
        (Presence::Present(instance), _) => instance,
        (_, None) if growth::is_inherited(context.roll, group, update) => {
            return began(context, group, update, Method::InheritedGrowth);
        }
        (Presence::Elsewhere, _) => return Ok(Step::done(update, Ending::LeftGroup)),
        (_, None) => return began(context, group, update, Method::Vanished),
        (_, Some(_)) => return Ok(Step::transition(update, State::Terminating)),
    };
    match update.method() {
        None if instance.lifecycle.is_set_aside() && !group.role.is_serial() && update.skips == 0 => {
            adopt(context, group, update, instance)
        }
        None if growth::is_inherited(context.roll, group, update) => {
            began(context, group, update, Method::InheritedGrowth)
        }
        None => Ok(Step::Idle),
        Some(method) if method.replaces_first() => surge(context, group, update, instance),
        Some(_) => Ok(Step::transition(update, State::Terminating)),
    }
}

/// It is out of its group's count already, so it holds a surge slot whether or not one is free.
pub fn adopt(context: &Context<'_, '_>, group: &Group, update: &Update, instance: &Instance) -> Flow {
    shows_it_put_back(context, update)?;
    // Only a surge shields the old node from scale-down.
    let shielded =
        context.health()?.host(&instance.id).is_some_and(|host| host.node.marks.ours.contains(&Mark::ScaleDownShield));
    let ours = shielded && instance.lifecycle != Lifecycle::Detached;
    began(context, group, update, if ours { Method::InheritedSurge } else { Method::SetAside })
}

/// Right after an undo, a lagging read still shows the Standby or the deregistration that it ended.
fn shows_it_put_back(context: &Context<'_, '_>, update: &Update) -> Flow<()> {
    update.restored.map_or(Ok(()), |at| context.cloud_shows(at))
}

/// Takes a slot for the update at the head of the queue, if there is one to take.
pub fn begin(context: &Context<'_, '_>, update: &Update) -> Flow {
    let (roll, group) = (context.roll, context.group(&update.group)?);
    let Some(instance) = group.instances.get(&update.instance) else { return Ok(Step::Idle) };
    if let Some(why) = context.world.hold {
        // A broken instance may be what the updates in flight are waiting for.
        if roll.groups.values().all(|run| run.begun.is_empty()) {
            return Ok(Step::record(Event::Paused { by: why.clone() }));
        } else if context.health().is_ok_and(|health| is_serving(&health, group, instance))
            || context.world.cluster.is_err()
        {
            return Ok(Step::wait(WaitKind::Turn, why.to_string()));
        }
    }
    shows_it_put_back(context, update)?;
    let method = choose_method(context, group, instance)?;
    pass_checkpoints(roll)?;
    if let Some(process) = Process::NEEDED
        .into_iter()
        .find(|process| group.suspended.contains(process) && !group.marks.suspended.contains(process))
    {
        return Ok(Step::Halt(
            Cause::ProcessSuspended,
            format!("the {process} process of group {} is suspended", group.name),
        ));
    }
    context.detail(&group.name)?;
    warm_pool::is_current(context, group)?;
    if method.replaces_first() {
        validates(context, &context.health()?, group.role, None)?;
        if method == Method::Surge {
            keeps_a_target(context, group, instance)?;
        }
    } else {
        spared(context, group, update, |health| {
            no_member_lies_dead(context, health, group, &instance.id)?;
            can_spare(context, health, group, update, instance)
        })?;
    }
    began(context, group, update, method)
}

/// Runs a gate on live reads, or for the first bastion on a fresh read of the cloud alone.
pub fn spared<'a, T>(
    context: &Context<'a, '_>,
    group: &Group,
    update: &Update,
    gate: impl Fn(&HealthChecker<'a>) -> Flow<T>,
) -> Flow<T> {
    if is_first_bastion(context.roll, group, update) {
        let found = gate(&context.cloud_health()?)?;
        return context.fresh_cloud().map(|()| found);
    }
    context.confirmed(
        &Focus { instance: &update.instance, partner: update.replacement.as_ref(), control_plane: true },
        gate,
    )
}

fn choose_method(context: &Context<'_, '_>, group: &Group, instance: &Instance) -> Flow<Method> {
    let (roll, name) = (context.roll, &group.name);
    let turn = |reason: &str| Err(Step::wait(WaitKind::Turn, reason));
    if group.role.is_serial() {
        let busy = roll.groups_of(group.role).any(|(peer, _)| roll.in_flight(peer).next().is_some());
        return if busy { turn("its turn") } else { Ok(Method::TerminateFirst) };
    }
    let in_flight: Vec<&Update> = roll.in_flight(name).collect();
    let count = |counts: &dyn Fn(&Update) -> bool| {
        u32::try_from(in_flight.iter().filter(|other| counts(other)).count()).unwrap_or(u32::MAX)
    };
    let using = |method| count(&|other| other.method() == Some(method));
    if count(&|other| other.withdrawal.is_some()) > 0 {
        return turn("another instance to be put back");
    }
    let (budget, proven, health) = (roll.budget(name), is_proven(roll, name), context.health()?);
    let disrupted = count(&|other| {
        other.method() != Some(Method::Vanished) && (other.state > State::Pending || !other.replaces_first())
    });

    let everywhere = || roll.groups_of(group.role).flat_map(|(peer, _)| roll.in_flight(peer));
    if roll.strategy.pause_after.contains(&PauseAfter::Instance) && everywhere().next().is_some() {
        return turn("its turn");
    }
    let is_under = |cap: Option<u32>, counts: &dyn Fn(&Update) -> bool| {
        cap.is_none_or(|cap| everywhere().filter(|other| counts(other)).count() < cap as usize)
    };
    let surge_is_free = count(&|other| holds_surge(roll, other)) < budget.surge
        && is_under(roll.strategy.max_total_surge, &|other| holds_surge(roll, other));
    if !is_serving(&health, group, instance) && goes_without_surge(context, &health, group, instance, surge_is_free)? {
        // A wider outage must not cost the group every node at once.
        let room = if proven { using(Method::Unavailable) < budget.slots() } else { disrupted == 0 };
        return if room { Ok(Method::Unavailable) } else { turn("its turn") };
    }
    let surge = if growth::may_grow(context, group) { Method::Grow } else { Method::Surge };
    // Standby costs no capacity, unless it takes the instance out of a load balancer.
    let canary_goes_alone = (!proven && (budget.surge == 0 || (surge == Method::Surge && !group.balancers.is_empty())))
        || awaits_canary_approval(roll, name);
    if canary_goes_alone && !in_flight.is_empty() {
        return turn("the canary");
    }
    if surge_is_free {
        if roll.rules(name).surge_by == SurgeBy::Grow {
            // `may_grow` needs a read that shows the last decrement, and what an autoscaler made of it.
            group_marks::sizes_are_current(context, name, None)?;
        }
        Ok(surge)
    } else if (proven || budget.surge == 0)
        && using(Method::TerminateFirst) < budget.unavailable
        && is_under(roll.strategy.max_total_unavailable, &|other| other.method() == Some(Method::TerminateFirst))
    {
        Ok(Method::TerminateFirst)
    } else {
        turn("its turn")
    }
}

pub fn window_is_full(roll: &Roll, group: &GroupName) -> bool {
    let count = |counts: &dyn Fn(&Update) -> bool| roll.in_flight(group).filter(|update| counts(update)).count();
    let budget = roll.budget(group);
    count(&|update| holds_surge(roll, update)) >= budget.surge as usize
        && count(&|update| update.method() == Some(Method::TerminateFirst)) >= budget.unavailable as usize
}

fn holds_surge(roll: &Roll, update: &Update) -> bool {
    update.replaces_first() && !roll.is_winding_down(update)
}

/// For an instance that does not count as capacity. While it may still run pods well, as when it is
/// cordoned or one system pod restarts, it keeps its surge unless that would block the window.
fn goes_without_surge(
    context: &Context<'_, '_>,
    health: &HealthChecker<'_>,
    group: &Group,
    instance: &Instance,
    surge_is_free: bool,
) -> Flow<bool> {
    let roll = context.roll;
    let runs_pods = instance.healthy
        && instance.lifecycle == Lifecycle::InService
        && health.host(&instance.id).is_some_and(|host| host.node.ready);
    let mut patience = roll.strategy.settle;
    if runs_pods && roll.budget(&group.name).surge > 0 {
        let lacks_room = |other: &Update| {
            roll.deadlines
                .get(&Subject::Update(other.instance.clone()))
                .is_some_and(|waits| waits.contains_key(&WaitKind::Capacity))
        };
        if surge_is_free || !roll.in_flight(&group.name).any(lacks_room) {
            return Ok(false);
        }
        patience = (roll.strategy.validation_timeout / 4).min(Duration::from_mins(2));
    }
    let is_lasting = context.has_held(Condition::Sick(instance.id.clone()), patience);
    if is_lasting { Ok(true) } else { Err(Step::wait(WaitKind::Turn, "a moment, in case it recovers")) }
}

pub fn began(context: &Context<'_, '_>, group: &Group, update: &Update, method: Method) -> Flow {
    let (health, detail) = (context.health().or_else(|_| context.cloud_health())?, context.detail(&group.name)?);
    let peers = || group.instances.live().filter(|peer| health.why_unavailable(group.role, peer).is_none());
    // Where only nodes with a certain pod are healthy targets, the replacement cannot be one before the drain.
    let takes_every_node = |balancer: &&Balancer| {
        let mut targets = detail.targets.get(balancer).into_iter().flatten();
        let is_healthy_node = |id: &InstanceId| {
            let is_original = |peer: &&Group| {
                context.roll.groups.get(&peer.name).is_none_or(|_| context.roll.is_original(&peer.name, id))
            };
            let mut homes = health.fleet.groups().filter(is_original);
            homes.any(|home| {
                home.instances.get(id).is_some_and(|peer| health.why_unavailable(home.role, peer).is_none())
            })
        };
        group.role.is_serial() || !targets.any(|(id, state)| *state == TargetState::Unhealthy && is_healthy_node(id))
    };
    let model = health.host(&update.instance).or_else(|| peers().find_map(|peer| health.host(&peer.id)));
    let workers = health
        .fleet
        .with_role(Role::Node)
        .filter(|_| group.role == Role::ControlPlane)
        .flat_map(|workers| workers.instances.live());
    let baseline = Baseline {
        desired: growth::wanted(context, group),
        node: health.host(&update.instance).map(|host| host.node.name.clone()),
        serving: detail.serving(&update.instance).filter(takes_every_node).cloned().collect(),
        daemons: model.into_iter().flat_map(critical_daemons).map(str::to_owned).collect(),
        ready_workers: workers
            .map(|worker| worker.id.clone())
            .filter(|id| health.host(id).is_some_and(|host| host.node.ready))
            .collect(),
    };
    Ok(Step::record(Event::UpdateBegan { instance: update.instance.clone(), method, baseline }))
}

fn surge(context: &Context<'_, '_>, group: &Group, update: &Update, instance: &Instance) -> Flow {
    let standby = Call::EnterStandby(instance.id.clone());
    if update.grows() {
        if !update.raised_desired(&context.roll.ledger) {
            shield(context, &instance.id)?;
            return growth::raise(context, group, instance);
        }
    } else if instance.lifecycle.is_set_aside() {
        context.note_effect(standby.clone())?;
    } else if update.method() == Some(Method::Surge) && !context.roll.ledger.succeeded(&standby) {
        return enter_standby(context, group, instance);
    }
    withdraw::if_taken_back(context, update, instance)?;
    let new = replacement::track(context, group, update)?;
    if new.is_none() {
        replacement::none_is_owed(context, group, update)?;
        let disrupted = |other: &Update| other.state > State::Pending && other.method() != Some(Method::Vanished);
        if !is_proven(context.roll, &group.name) && context.roll.in_flight(&group.name).any(disrupted) {
            return Ok(Step::wait(WaitKind::Turn, "the canary"));
        }
    }
    spared(context, group, update, |health| {
        new.map_or(Ok(()), |new| replacement::has_proved_itself(context, health, group, update, new))?;
        can_spare(context, health, group, update, instance)
    })?;
    Ok(Step::transition(update, State::Terminating))
}

fn shield(context: &Context<'_, '_>, id: &InstanceId) -> Flow<()> {
    let Some(host) = context.health()?.host(id) else { return Ok(()) };
    let (node, marks) = (host.node.reference(), BTreeSet::from([Mark::SoftTaint, Mark::ScaleDownShield]));
    if context.roll.ledger.has_marked(id, &node, &marks) {
        return Ok(());
    }
    Err(context.send(ClusterAction::Mark { instance: id.clone(), node, marks })?)
}

fn enter_standby(context: &Context<'_, '_>, group: &Group, instance: &Instance) -> Flow {
    let id = &instance.id;
    // The mark goes first: by it, a roll without this journal knows the Standby for ours.
    shield(context, id)?;
    group_marks::hold_rebalancing(context, group)?;
    context.may_send(&Call::EnterStandby(id.clone()))?;
    keeps_a_target(context, group, instance)?;
    context.fresh_cloud()?;
    context.send(CloudAction::EnterStandby { group: group.name.clone(), instance: id.clone() })
}
