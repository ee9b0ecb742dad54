//! Leaving load balancers before the first eviction.
//!
//! With `externalTrafficPolicy: Local`, a node that is still a target after its pod has gone drops traffic. So the
//! drain waits until every load balancer that can spare the node has finished with it.

use std::collections::BTreeSet;

use super::pods;
use crate::roll::action::{Action, Call, CloudAction, ClusterAction};
use crate::roll::balancing::{Reach, TargetState};
use crate::roll::cluster::Host;
use crate::roll::decide::engine::{Context, Ensured, Gate, On, USUAL_LAG, wait_longer};
use crate::roll::decide::facts::targets::{controller_run, where_last};
use crate::roll::decide::gates::balancers::{require_none_coming, require_time_for_health_checks};
use crate::roll::decide::marks::groups;
use crate::roll::fleet::{Balancer, Group, Instance, Lifecycle, Process, Role};
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::{Attempt, Update};
use crate::roll::text::list;
use crate::roll::time::after;
use crate::roll::wait::WaitKind;

/// The exclusion label, if it can go on together with the cordon: that is, if no load balancer heeds it yet.
/// A control-plane node never gets it, since it may be the API's last target, which the drain still needs.
pub(super) fn exclusion_with_cordon(cx: &Context<'_>, group: &Group, id: &InstanceId) -> Gate<Option<Mark>> {
    let is_harmless = cx.fresh_targets(controller_run(cx, group)?)?.iter().all(|(_, targets)| !targets.holds(id));
    Ok((is_harmless && group.role != Role::ControlPlane).then_some(Mark::BalancerExclusion))
}

/// The next act that takes the instance out of a load balancer. None once it is out of all that can spare it.
pub(super) fn next_to_leave(
    cx: &Context<'_>,
    group: &Group,
    instance: &Instance,
    host: Option<Host<'_>>,
) -> Ensured<Option<Action>> {
    // A bastion has no pods, and its group drains its connections before it stops it.
    if group.role == Role::Bastion {
        return Ok(None);
    }
    let (id, ledger, detail) = (&instance.id, &cx.roll.ledger, cx.detail(&group.name)?);
    let (mut leaving, balancers) = listed_balancers(cx, group, instance)?;
    if !balancers.is_empty() {
        // Otherwise the group calls the deregistered instance unhealthy, and terminates it in mid-drain.
        if group.obeys_balancer_health && instance.lifecycle.fills_desired() {
            groups::ensure_suspended(cx, group, Process::HealthCheck)?;
        }
        return Ok(Some(CloudAction::Deregister { instance: id.clone(), balancers }.into()));
    }
    if let Some(host) = host {
        let (node, marks) = (host.node.reference(), BTreeSet::from([Mark::BalancerExclusion]));
        let (unlisted, is_labelled) = (controller_run(cx, group)?, ledger.has_marked(id, &node, &marks));
        // A load balancer that has shown the node gone since it was labelled is done with it.
        let mut holding = match ledger.attempt(&Call::Marks(id.clone())) {
            Some(labelling) if is_labelled && !ledger.rejoined.contains(id) => {
                cx.targets_since(labelling.at, unlisted)?
            }
            _ => cx.fresh_targets(unlisted)?,
        };
        holding.retain(|(_, targets)| targets.holds(id));
        if is_labelled {
            leaving.extend(holding.iter().map(|(balancer, _)| balancer));
        } else if !holding.is_empty() {
            // The label takes a node out of all of them or none, so a last target gets it only once its pods have moved.
            let last = holding.iter().find_map(|(it, targets)| Some((*it, where_last(cx, it, targets, id)?)));
            let last = last.filter(|_| !ledger.may_have_marked(id, Mark::BalancerExclusion));
            last.map_or(Ok(()), |(balancer, reach)| require_time_for_health_checks(cx, group, id, balancer, reach))?;
            if last.is_none() || pods::to_leave(cx, id, host).next().is_none() {
                return Ok(Some(ClusterAction::Mark { instance: id.clone(), node, marks }.into()));
            }
        }
    }
    if leaving.is_empty() {
        leaving = maybe_still_leaving(cx, group, id)?;
    }
    if leaving.is_empty() {
        return Ok(None);
    }
    cx.poll_targets(id, &leaving);
    wait_longer(
        WaitKind::Balancer,
        On::Aws,
        format!("its deregistration from {}", list(leaving)),
        detail.delays.deregistration,
    )
}

/// For a node that has been put back and labelled again: a read that shows it out of a controller's load balancers may
/// be from the first time, so their delay is counted here.
fn maybe_still_leaving<'a>(cx: &Context<'a>, group: &Group, id: &InstanceId) -> Gate<Vec<&'a Balancer>> {
    let (ledger, detail) = (&cx.roll.ledger, cx.detail(&group.name)?);
    let (asked, delay) = (cx.cloud()?.asked, detail.delays.deregistration.saturating_add(USUAL_LAG));
    let is_within_delay = ledger.rejoined.contains(id)
        && ledger.may_have_marked(id, Mark::BalancerExclusion)
        && ledger.attempt(&Call::Marks(id.clone())).is_some_and(|labelling| asked < after(labelling.at, delay));
    if is_within_delay { controller_run(cx, group) } else { Ok(Vec::new()) }
}

/// Of the load balancers that the group lists: those that the instance is leaving, and those that it is yet to be
/// deregistered from.
fn listed_balancers<'a>(
    cx: &Context<'a>,
    group: &Group,
    instance: &Instance,
) -> Gate<(Vec<&'a Balancer>, BTreeSet<Balancer>)> {
    let (id, ledger, detail) = (&instance.id, &cx.roll.ledger, cx.detail(&group.name)?);
    // Standby deregisters it, though a read may not show either yet.
    let is_set_aside = cx.roll.updates.get(id).is_some_and(Update::sets_aside) || instance.lifecycle.is_set_aside();
    // A read may not show yet that a target is draining, so the delay is counted here. A target that is still listed
    // after that is deregistered again, which does no harm.
    let call = [Call::Deregister, Call::EnterStandby].iter().find_map(|call| ledger.attempt(&call(id.clone())));
    let (asked, delay) = (cx.cloud()?.asked, detail.delays.deregistration.saturating_add(USUAL_LAG));
    let is_within_delay = call.is_some_and(|call| call.succeeded() && asked < after(call.at, delay));
    let (mut leaving, mut to_deregister) = (Vec::new(), BTreeSet::new());
    let is_asked = |balancer: &Balancer| ledger.deregistered.get(id).is_some_and(|asked| asked.contains(balancer));
    // Of those that it was taken out of, one that has since shown it gone is done with it, and the rest are polled.
    let is_settled = |balancer: &&Balancer| {
        ((is_asked(balancer) && is_within_delay) || (is_set_aside && instance.lifecycle != Lifecycle::Detached))
            && !ledger.rejoined.contains(id)
    };
    let (settled, open): (Vec<_>, Vec<_>) = group.balancers.iter().partition(is_settled);
    let left_at = call.map_or_else(|| cx.watching_since(), |call| call.at);
    let (settled, open) = (cx.targets_since(left_at, settled), cx.fresh_targets(open));
    for (balancer, targets) in settled?.into_iter().chain(open?) {
        let is_asked = is_asked(balancer);
        // Once it has been put back, a read that shows it out may be from the first time.
        let has_left_again = (is_asked || is_set_aside) && !is_within_delay && call.is_none_or(Attempt::succeeded);
        let is_in_doubt = ledger.rejoined.contains(id) && !has_left_again && !targets.is_deleted;
        // A sole target gets the traffic even while it is unhealthy, so it stays like a last healthy one.
        let is_sole = || targets.peers(id, Reach::Whole).next().is_none();
        let where_needed = || if is_sole() { Some(Reach::Whole) } else { where_last(cx, balancer, targets, id) };
        match if is_in_doubt { Some(TargetState::Healthy) } else { targets.state(id) } {
            None | Some(TargetState::Unused) => {}
            Some(TargetState::Draining) => leaving.push(balancer),
            Some(_) if is_asked && is_within_delay => leaving.push(balancer),
            Some(_) if is_set_aside && instance.lifecycle != Lifecycle::Detached => leaving.push(balancer),
            Some(_) if let Some(reach) = where_needed() => {
                // If it was deregistered while it still had company, this read may be too old to show that.
                if is_asked {
                    cx.require_read_after_call(&group.name, &Call::Deregister(id.clone()))?;
                }
                require_none_coming(cx, group, id, (balancer, targets), reach)?
            }
            Some(_) => to_deregister.extend([balancer.clone()]),
        }
    }
    Ok((leaving, to_deregister))
}
