//! Which pods to ask to leave a cordoned node, and what holds the rest.
//!
//! Pods leave only by eviction, so every PodDisruptionBudget has its say. A pod that one refuses is asked again when
//! the watch shows room in that budget.

use std::collections::{BTreeMap, BTreeSet};

use crate::roll::action::{Call, Eviction};
use crate::roll::cluster::{DisruptionBudget, Host, Pod, PodRef};
use crate::roll::decide::engine::{Condition, Context, Ensured, Gate, On, record, wait, wait_turn};
use crate::roll::event::Event;
use crate::roll::health::HealthChecker;
use crate::roll::ids::{InstanceId, Uid};
use crate::roll::state::Phase;
use crate::roll::text::list;
use crate::roll::time::{Duration, after};
use crate::roll::wait::WaitKind;

/// The least time between two rounds for the same pod.
const SOON: Duration = Duration::from_millis(500);
/// A blocked pod is retried when its budget has room, and this often in any case.
const REGARDLESS: Duration = Duration::from_secs(10);

/// A pod whose successors are bound to the node in spite of the cordon would be evicted for ever. After this many
/// latecomers the drain stops evicting them, and times out.
const LATECOMERS_EVICTED: usize = 5;

/// Records which pods the drain is for, from the first live read after the cordon.
pub(super) fn ensure_listed(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    instance: &InstanceId,
    host: Host<'_>,
) -> Ensured {
    if cx.roll.ledger.drains.contains_key(instance) || health.kube.is_none_or(|kube| kube.live.is_none()) {
        return Ok(());
    }
    // A drain that began under journal format 1 has evicted pods without a list, and they were no latecomers.
    let evicted = cx.roll.ledger.evictions.get(instance).into_iter().flat_map(BTreeMap::keys);
    let pods: BTreeSet<_> = to_leave(cx, instance, host).map(|pod| &pod.id.uid).chain(evicted).cloned().collect();
    if pods.is_empty() { Ok(()) } else { record(Event::DrainBegan { instance: instance.clone(), pods }) }
}

/// The pods that must be gone before the node counts as drained.
///
/// A pod that tolerates the cordon is evicted once, as `kubectl drain` does. Its successor may be put on the same node
/// again, as the EBS CSI controller is on a lone control-plane member, and then stays until the instance goes.
pub(super) fn to_leave<'a>(
    cx: &Context<'a>,
    instance: &InstanceId,
    host: Host<'a>,
) -> impl Iterator<Item = &'a Pod> + use<'a> {
    let listed = cx.roll.ledger.drains.get(instance);
    let has_come_back =
        move |pod: &Pod| pod.tolerates_cordon && listed.is_some_and(|listed| !listed.contains(&pod.id.uid));
    host.pods().filter(move |pod| pod.blocks_drain() && !has_come_back(pod))
}

/// The pods to evict now. None once the node is drained and its volumes are detached.
pub(super) fn next_to_evict(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    instance: &InstanceId,
    host: Host<'_>,
) -> Gate<Vec<PodRef>> {
    let ledger = &cx.roll.ledger;
    let last_round = ledger.attempt(&Call::Evict(instance.clone())).map(|attempt| attempt.at);
    let rested = |span| last_round.is_none_or(|at| cx.has_come(after(at, span)));
    let mut budgets = BTreeMap::<&String, (i32, i32)>::new();
    let mut queued = BTreeSet::new();
    let (mut due, mut blocked, mut protected, mut stopping) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());

    let answers = ledger.evictions.get(instance);
    let is_latecomer = |uid: &Uid| ledger.drains.get(instance).is_some_and(|listed| !listed.contains(uid));
    let latecomers = answers.into_iter().flat_map(BTreeMap::keys).filter(|uid| is_latecomer(uid)).count();

    for pod in to_leave(cx, instance, host).filter(|pod| !is_abandoned(cx, host, pod)) {
        match answers.and_then(|answers| answers.get(&pod.id.uid)) {
            _ if pod.stopping.is_some() => stopping.push(&pod.id),
            Some(Eviction::Accepted) => stopping.push(&pod.id),
            // Such a pod is left to finish, which on a node that is not Ready it never would.
            _ if pod.do_not_disrupt && host.node.ready => protected.push(&pod.id),
            None if latecomers >= LATECOMERS_EVICTED && is_latecomer(&pod.id.uid) => {
                blocked.push(format!("pod {} (pods keep being bound to the cordoned node)", pod.id))
            }
            None => due.push(pod.id.clone()),
            Some(Eviction::Retry { .. }) if rested(SOON * 2) => due.push(pod.id.clone()),
            Some(Eviction::Retry { cause }) => blocked.push(format!("pod {} ({cause})", pod.id)),
            Some(Eviction::Blocked { budget, cause }) => {
                let known = budget.as_ref().and_then(|name| Some((name, *health.kube?.cache.budgets.get(name)?)));
                let (has_room, is_behind) = known.map_or((false, false), |(name, status)| {
                    let (left, ahead) =
                        budgets.entry(name).or_insert_with(|| (status.allowed, pods_ahead(cx, health, instance, name)));
                    *left = left.saturating_sub(1);
                    (*left >= *ahead, *ahead > 0)
                });
                if (rested(REGARDLESS) && !is_behind) || (has_room && rested(SOON)) {
                    due.push(pod.id.clone());
                } else if is_behind {
                    queued.extend(budget);
                } else {
                    blocked.push(obstacle(pod, known, cause));
                }
            }
        }
    }
    let reason = if !due.is_empty() {
        return Ok(due);
    } else if !blocked.is_empty() {
        format!("the eviction of {}", list(blocked))
    } else if !protected.is_empty() {
        format!("pods with karpenter.sh/do-not-disrupt to finish: {}", list(protected))
    } else if !stopping.is_empty() {
        format!("pods to stop: {}", list(stopping))
    } else if !queued.is_empty() {
        return wait_turn(format!("an earlier drain to finish with PodDisruptionBudget {}", list(queued)));
    } else {
        return require_volumes_detached(health, host).map(|()| due);
    };
    wait(WaitKind::Drain, On::Watch, reason)
}

/// How many pods of earlier drains wait for this PodDisruptionBudget. They go first: drains that took turns at a
/// budget would all end late, and so free their slots late.
fn pods_ahead(cx: &Context<'_>, health: &HealthChecker<'_>, instance: &InstanceId, budget: &str) -> i32 {
    let roll = cx.roll;
    let place = |id: &InstanceId| {
        let update = roll
            .updates
            .get(id)
            .filter(|update| matches!(&update.phase, Phase::Draining { drain, .. } if !drain.is_forced))?;
        Some((update.since, id.clone()))
    };
    let Some(own) = place(instance) else { return 0 };
    let earlier = roll.ledger.evictions.iter().filter(|(id, _)| place(id).is_some_and(|place| place < own));
    let waiting = earlier.flat_map(|(id, answers)| {
        let is_blocked = |pod: &&Pod| matches!(answers.get(&pod.id.uid), Some(Eviction::Blocked { budget: Some(name), .. }) if name == budget);
        health.kube.and_then(|kube| kube.cache.host(id)).into_iter().flat_map(|host| host.pods()).filter(|pod| pod.stopping.is_none()).filter(is_blocked)
    });
    waiting.count().try_into().unwrap_or(i32::MAX)
}

/// A volume that is still mounted when its instance stops keeps its pod down for minutes. A node
/// that is not Ready unmounts nothing, and DaemonSet pods keep their volumes.
fn require_volumes_detached(health: &HealthChecker<'_>, host: Host<'_>) -> Gate {
    let attachments = health.kube.iter().flat_map(|kube| kube.cache.attachments.values());
    let attached: Vec<_> = attachments
        .filter(|attachment| attachment.node == host.node.name)
        .map(|attachment| &attachment.volume)
        .collect();
    let kept: usize = host.pods().filter(|pod| !pod.finished).map(|pod| pod.claims).sum();
    if attached.len() <= kept || !host.node.ready {
        return Ok(());
    }
    wait(WaitKind::Drain, On::Watch, format!("volumes to detach: {}", list(attached)))
}

/// No kubelet will report the end of a pod on a node that is not Ready, so it counts as gone after its grace period.
fn is_abandoned(cx: &Context<'_>, host: Host<'_>, pod: &Pod) -> bool {
    !host.node.ready
        && pod.stopping.is_some_and(|grace| cx.has_held(Condition::StoppingOnDeadNode(pod.id.uid.clone()), grace))
}

fn obstacle(pod: &Pod, budget: Option<(&String, DisruptionBudget)>, cause: &str) -> String {
    let Some((name, DisruptionBudget { allowed, healthy, required })) = budget else {
        return format!("pod {} ({cause})", pod.id);
    };
    let unready = if pod.ready { "" } else { "; the pod is itself not ready, and serves nothing" };
    format!(
        "pod {} (PodDisruptionBudget {name} has {healthy} healthy, needs {required}, allows {allowed} disruptions{unready})",
        pod.id
    )
}
