//! No load balancer loses its last healthy target while there is a way to avoid it. Where cross-zone balancing is off,
//! the same holds for each of its zones.

use crate::roll::action::Call;
use crate::roll::balancing::{Reach, TargetState, Targets};
use crate::roll::decide::engine::{Condition, Context, Gate, On, halt, wait_longer};
use crate::roll::decide::facts::targets::{self, has_left_balancers, where_last};
use crate::roll::event::State;
use crate::roll::fleet::{Balancer, Group, Role};
use crate::roll::halt::Cause;
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::{Roll, Run, Update};
use crate::roll::time::{Timestamp, after};
use crate::roll::wait::WaitKind;

/// The gate before Standby, which leaves all of the group's load balancers before the replacement is up.
pub fn require_other_targets(cx: &Context<'_>, group: &Group, id: &InstanceId) -> Gate {
    for (balancer, targets) in cx.fresh_targets(&group.balancers)? {
        let Some(reach) = where_last(cx, balancer, targets, id) else { continue };
        let is_coming = targets.may_gain_a_peer(group, id, reach)
            || cx.roll.in_flight(&group.name).any(|other| other.instance != *id)
            || is_one_being_replaced(cx, id, balancer, reach);
        if is_coming {
            return wait_for_second_target(cx, group, balancer, reach);
        }
        let place = reach.of(balancer);
        return halt(
            Cause::LastTarget,
            format!("{id} is the last healthy target of {place}, and Standby would take it out"),
        );
    }
    Ok(())
}

/// For the last healthy target of a load balancer that its group lists. It may drain while it still serves, unless a
/// second target is to be expected: from another update, or from the rest of the control plane.
pub fn require_none_coming(
    cx: &Context<'_>,
    group: &Group,
    id: &InstanceId,
    (balancer, targets): (&Balancer, &Targets),
    reach: Reach<'_>,
) -> Gate {
    let has_peers = group.role == Role::ControlPlane && targets.peers(id, reach).next().is_some();
    // In a recovery, the new API servers may be unable to listen until this one is replaced too.
    if !cx.roll.strategy.cloud_only && (has_peers || is_one_being_replaced(cx, id, balancer, reach)) {
        return wait_for_second_target(cx, group, balancer, reach);
    }
    Ok(())
}

/// For the last healthy target of a load balancer that a controller runs. With `externalTrafficPolicy: Local` no
/// second one turns healthy until a pod has moved, so it must drain while it serves. But a pod may have just moved,
/// so its new node first gets the time to pass its health checks.
pub fn require_time_for_health_checks(
    cx: &Context<'_>,
    group: &Group,
    id: &InstanceId,
    balancer: &Balancer,
    reach: Reach<'_>,
) -> Gate {
    let (ledger, health_checks) = (&cx.roll.ledger, cx.detail(&group.name)?.delays.health_checks);
    let is_moving_pods = |other: &Update| {
        other.state() == State::Terminating && ledger.may_have_marked(&other.instance, Mark::BalancerExclusion)
    };
    let has_waited = || {
        !everything_in_flight(cx.roll).any(is_moving_pods)
            && cx.has_come(after(cx.first_seen(Condition::LastTarget(id.clone())), health_checks))
    };
    if ledger.attempt(&Call::Evict(id.clone())).is_some() || has_waited() {
        return Ok(());
    }
    wait_for_second_target(cx, group, balancer, reach)
}

/// Why the replacement does not yet stand in for the old instance in its load balancers, as the rest of a sentence.
/// One in which it has been seen healthy is not read again for this.
pub fn why_not_serving(cx: &Context<'_>, group: &Group, run: &Run, new: &InstanceId) -> Gate<Option<String>> {
    let (roll, reads) = (cx.roll, cx.targets_since(Timestamp::MIN, expected_to_serve_in(cx, group, run, new)?)?);
    let awaited: Vec<_> = reads.iter().filter(|(_, read)| read.is_yet_to_serve(new)).map(|(it, _)| *it).collect();
    if let Some(balancer) = awaited.first() {
        cx.poll_targets(new, &awaited);
        return Ok(Some(format!("is not healthy in {balancer}")));
    }
    // Waiting does not make an unused target healthy. But it is no replacement for the last one that is.
    let Some(old) = roll.claims.get(new).filter(|old| !has_left_balancers(roll, old)) else { return Ok(None) };
    let unused = reads.iter().filter(|(_, read)| read.state(new) == Some(TargetState::Unused));
    let mut unused = cx.fresh_targets(unused.map(|(balancer, _)| *balancer))?.into_iter();
    let emptied =
        unused.find(|(it, read)| !read.is_healthy(new) && where_last(cx, it, read, old) == Some(Reach::Whole));
    Ok(emptied.map(|(it, _)| format!("is in a zone that {it} does not serve, and {old} is its last healthy target")))
}

/// For a step that rests on the replacement still serving: the reads that `why_not_serving` has judged are fresh.
pub fn require_serving_read_afresh(cx: &Context<'_>, group: &Group, run: &Run, new: &InstanceId) -> Gate {
    cx.fresh_targets(expected_to_serve_in(cx, group, run, new)?).map(drop)
}

/// None under `--cloudonly`, which waits for no health check.
fn expected_to_serve_in<'a>(
    cx: &Context<'a>,
    group: &Group,
    run: &'a Run,
    new: &InstanceId,
) -> Gate<Vec<&'a Balancer>> {
    let (roll, baseline) = (cx.roll, &run.baseline);
    let is_awaited = |balancer: &&Balancer| !roll.strategy.cloud_only && !targets::is_ignored(roll, group, balancer);
    let mut expected: Vec<_> = baseline.serving.iter().filter(is_awaited).collect();
    // A surge leaves the old node in a controller's load balancers, so it can still show which it serves in.
    if let Some(old) = roll.claims.get(new).filter(|_| baseline.predates_search) {
        let found = targets::controller_run(cx, group)?.into_iter().filter(|it| !baseline.serving.contains(it));
        let found = cx.targets_since(Timestamp::MIN, found)?.into_iter();
        expected.extend(found.filter(|(_, read)| targets::expects_replacement(cx, group, read, old)).map(|(it, _)| it));
    }
    Ok(expected)
}

/// Whether another update has taken a target out of that part of the load balancer, and so will bring a new one.
fn is_one_being_replaced(cx: &Context<'_>, id: &InstanceId, balancer: &Balancer, reach: Reach<'_>) -> bool {
    // Until there is a replacement, the old instance's zone is the best guess at where it will be.
    let zone_of = |update: &Update| {
        let instances = &cx.group(&update.group).ok()?.instances;
        Some(&*instances.get(update.replacement().unwrap_or(&update.instance))?.zone)
    };
    everything_in_flight(cx.roll).any(|other| {
        other.instance != *id
            && has_left_balancers(cx.roll, &other.instance)
            && other.served().any(|served| served == balancer)
            && (reach == Reach::Whole || zone_of(other).is_none_or(|zone| reach == Reach::Zone(zone)))
    })
}

fn everything_in_flight(roll: &Roll) -> impl Iterator<Item = &Update> {
    roll.groups.keys().flat_map(|name| roll.in_flight(name))
}

fn wait_for_second_target(cx: &Context<'_>, group: &Group, balancer: &Balancer, reach: Reach<'_>) -> Gate {
    let reason = format!("another healthy target in {}, where it is the last", reach.of(balancer));
    wait_longer(WaitKind::Balancer, On::Aws, reason, cx.detail(&group.name)?.delays.health_checks)
}
