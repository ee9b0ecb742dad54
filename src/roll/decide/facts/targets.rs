//! Which load balancers an instance is a target of, and whether it is the last healthy one.
//!
//! A group lists some of its load balancers. The rest are run by a controller in the cluster, which takes a node out
//! when it has the exclusion label.

use crate::roll::action::Call;
use crate::roll::balancing::{LONGEST_SEARCH, Reach, TargetState, Targets, Unlisted};
use crate::roll::decide::engine::{Context, Gate, On, wait_longer};
use crate::roll::fleet::{Balancer, Group};
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::Roll;
use crate::roll::wait::WaitKind;

/// Where the instance is the only healthy target, not counting those that the roll is taking out.
pub fn where_last<'a>(
    cx: &Context<'_>,
    balancer: &Balancer,
    targets: &'a Targets,
    id: &InstanceId,
) -> Option<Reach<'a>> {
    let mut groups = cx.world.cloud.into_iter().flat_map(|cloud| cloud.value.fleet.groups());
    let is_listed = groups.any(|group| group.balancers.contains(balancer));
    targets.where_last(id, |other| {
        has_left_balancers(cx.roll, other)
            || (!is_listed && cx.roll.ledger.may_have_marked(other, Mark::BalancerExclusion))
    })
}

/// Whether the roll has taken the instance out of its group's load balancers, whatever a read still shows.
pub fn has_left_balancers(roll: &Roll, id: &InstanceId) -> bool {
    roll.ledger.deregistered.contains_key(id)
        || roll.ledger.may_have_applied(&Call::EnterStandby(id.clone()))
        || roll.ledger.may_have_applied(&Call::Terminate(id.clone()))
        || roll.is_gone(id)
}

/// Whether the roll need not wait for this load balancer. One that the group lists is always waited for.
pub fn is_ignored(roll: &Roll, group: &Group, balancer: &Balancer) -> bool {
    !group.balancers.contains(balancer) && (group.role.is_serial() || !Unlisted::of(&roll.strategy).includes(balancer))
}

/// The load balancers that the group lists, and those found so far that the roll waits for.
pub fn known_balancers<'a>(cx: &Context<'a>, group: &Group) -> Gate<Vec<&'a Balancer>> {
    Ok(cx.detail(&group.name)?.balancers.iter().filter(|balancer| !is_ignored(cx.roll, group, balancer)).collect())
}

pub fn require_search_done(cx: &Context<'_>, group: &Group) -> Gate {
    let Some(progress) = &cx.detail(&group.name)?.search else { return Ok(()) };
    let reason = format!("the search for load balancers that its group does not list ({progress})");
    wait_longer(WaitKind::Balancer, On::Aws, reason, LONGEST_SEARCH)
}

/// All the load balancers that the roll waits for, and that a node of the group leaves by the exclusion label.
pub fn controller_run<'a>(cx: &Context<'a>, group: &Group) -> Gate<Vec<&'a Balancer>> {
    require_search_done(cx, group)?;
    Ok(known_balancers(cx, group)?.into_iter().filter(|balancer| !group.balancers.contains(balancer)).collect())
}

/// Whether a replacement of the instance can be expected to serve in this load balancer before the drain.
///
/// Where healthy nodes are unhealthy targets, only nodes with a certain pod can serve, as under
/// `externalTrafficPolicy: Local`. A replacement cannot until the drain has moved that pod.
pub fn expects_replacement(cx: &Context<'_>, group: &Group, targets: &Targets, old: &InstanceId) -> bool {
    let (roll, Ok(health)) = (cx.roll, cx.best_health()) else { return false };
    let is_healthy_old_node = |id: &InstanceId| {
        let groups = health.fleet.groups();
        let mut homes = groups.filter(|home| !roll.groups.contains_key(&home.name) || roll.is_original(&home.name, id));
        homes.any(|home| home.instances.get(id).is_some_and(|peer| health.why_unavailable(home.role, peer).is_none()))
    };
    let is_picky =
        |(id, state): (&InstanceId, &TargetState)| *state == TargetState::Unhealthy && is_healthy_old_node(id);
    targets.is_healthy(old) && (group.role.is_serial() || !targets.states.iter().any(is_picky))
}
