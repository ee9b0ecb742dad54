//! Which pods to ask to leave a cordoned node, and what holds the rest.
//!
//! Pods leave only by eviction, so every PodDisruptionBudget has its say. Critical pods go last, since the others may
//! need them while they shut down.

use std::collections::{BTreeMap, BTreeSet};

use super::round::Round;
use crate::roll::action::{Action, Call, ClusterAction};
use crate::roll::cluster::{Host, Pod, Priority};
use crate::roll::decide::engine::{Condition, Context, Ensured, Gate, On, record, wait};
use crate::roll::decide::gates::pacing::{Pacer, Turn};
use crate::roll::decide::marks::pods::TO_SHOW;
use crate::roll::event::Event;
use crate::roll::fleet::Group;
use crate::roll::health::HealthChecker;
use crate::roll::ids::InstanceId;
use crate::roll::state::{Attempt, ReleasedPod};
use crate::roll::text::list;
use crate::roll::time::after;
use crate::roll::wait::WaitKind;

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

/// No pod is left to wait for, and no volume.
pub fn is_drained(cx: &Context<'_>, health: &HealthChecker<'_>, instance: &InstanceId) -> bool {
    health.host(instance).is_none_or(|host| {
        to_leave(cx, instance, host).all(|pod| is_abandoned(cx, host, pod))
            && require_volumes_detached(health, host).is_ok()
    })
}

/// The next evictions, or the release of a pod. None once the node is drained and its volumes are detached.
pub(super) fn next_round(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    instance: &InstanceId,
    host: Host<'_>,
) -> Gate<Option<ClusterAction>> {
    let (ledger, Some(kube)) = (&cx.roll.ledger, health.kube) else { return Ok(None) };
    let mut left: Vec<&Pod> = to_leave(cx, instance, host).filter(|pod| !is_abandoned(cx, host, pod)).collect();
    // A node that is not Ready stops no pod, so there the order would only cost time.
    if host.node.ready && left.iter().any(|pod| pod.priority == Priority::Ordinary) {
        left.retain(|pod| pod.priority == Priority::Ordinary);
    }
    let (mut round, mut pacer) = (Round::default(), Pacer::new(cx, kube.cache, group, instance));
    for pod in left {
        if !round.is_due(cx, kube.cache, instance, host, pod) {
            continue;
        }
        let turn = match ledger.released_pods.get(&pod.id.uid) {
            Some(released) if !pod.is_released() => turn_of_unshown_release(cx, &pacer, released)?,
            Some(released) => pacer.turn_of_released(&released.workload),
            // Another roll released it, and the sweep gives it back first.
            None if pod.is_released() => {
                return wait(WaitKind::Call, On::Watch, format!("pod {} to be given back", pod.id));
            }
            None => pacer.require_turn(pod)?,
        };
        match turn {
            Turn::Evict => round.due.push(pod.id.clone()),
            Turn::Release(action) => return Ok(Some(*action)),
            Turn::Keep(why) => round.blocked.push(format!("pod {} ({why})", pod.id)),
            Turn::Wait(workload) if round.paced.iter().any(|known| known.id == workload.id) => {}
            Turn::Wait(workload) => round.paced.push(workload),
        }
    }
    if !round.due.is_empty() {
        return Ok(Some(ClusterAction::Evict { instance: instance.clone(), pods: round.due, moves: pacer.moves }));
    }
    if round.has_stopping_pods() && cx.roll.strategy.max_draining.is_some() && !group.role.is_serial() {
        cx.sync_ahead(instance);
    }
    round.require_none_left(cx)?;
    require_volumes_detached(health, host).map(|()| None)
}

/// For a pod that the ledger has as released, and that Kubernetes shows in its ReplicaSet.
fn turn_of_unshown_release<'a>(cx: &Context<'_>, pacer: &Pacer<'a>, released: &ReleasedPod) -> Gate<Turn<'a>> {
    let last = cx.roll.ledger.attempt(&Call::Labels(released.pod.clone()));
    // It may not have landed, or another roll may have given the pod back while no runner was there.
    let Some(release) = last.filter(|last| is_release(last) && last.at >= cx.watching_since()) else {
        return Ok(pacer.release(released.clone()));
    };
    if !cx.has_come(after(release.at, TO_SHOW)) {
        return wait(WaitKind::Call, On::Watch, format!("the watch to show that pod {} is released", released.pod));
    }
    cx.require_synced_cache()?;
    Ok(Turn::Keep("something has put it back in its ReplicaSet, so it gets no successor".into()))
}

fn is_release(attempt: &Attempt) -> bool {
    attempt.succeeded() && matches!(attempt.action, Action::Cluster(ClusterAction::Release { .. }))
}

/// A volume that is still mounted when its instance stops keeps its pod down for minutes. A node
/// that is not Ready unmounts nothing, and DaemonSet pods keep their volumes.
fn require_volumes_detached(health: &HealthChecker<'_>, host: Host<'_>) -> Gate {
    let attachments = health.kube.iter().flat_map(|kube| kube.cache.attachments.values());
    let attached: Vec<_> = attachments
        .filter(|attachment| attachment.node == host.node.name)
        .map(|attachment| &attachment.volume)
        .collect();
    let kept: usize = host.pods().filter(|pod| !pod.finished).map(|pod| pod.claims.len()).sum();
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
