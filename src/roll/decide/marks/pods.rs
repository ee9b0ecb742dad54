//! Marks on pods: under `--surge-pods` a pod is released from its ReplicaSet, and must be evicted or given back.
//!
//! A released pod that stayed would serve old code for ever. So the sweep gives back every one that no drain of this
//! roll wants, those of a roll whose journal is lost included. Its ReplicaSet then removes whichever pod is too many.

use super::nodes;
use crate::roll::action::{Action, Call, ClusterAction};
use crate::roll::cluster::{ClusterView, OptionalKind, Pod};
use crate::roll::decide::engine::{Context, Ensured, On, wait};
use crate::roll::marks::Mark;
use crate::roll::state::ReleasedPod;
use crate::roll::time::{Duration, after};
use crate::roll::wait::WaitKind;

/// How long the watch gets to show that a pod has been released or given back.
pub const TO_SHOW: Duration = Duration::from_secs(10);

/// No pod is released, except for a drain that is going on. With `is_stopping` there is none of those.
pub fn ensure_restored(cx: &Context<'_>, is_stopping: bool) -> Ensured {
    let ledger = &cx.roll.ledger;
    let is_wanted = |released: &ReleasedPod| {
        !is_stopping
            && ledger.may_have_marked(&released.instance, Mark::Cordon)
            && nodes::is_wanted(cx, &released.instance, Mark::Cordon)
    };
    let mut unwanted: Vec<ReleasedPod> =
        ledger.released_pods.values().filter(|released| !is_wanted(released)).cloned().collect();
    // While Kubernetes is away the roll has no Lease, and a released pod could be another running roll's.
    let kube = if unwanted.is_empty() { cx.health().ok().and_then(|health| health.kube) } else { cx.health()?.kube };
    let Some(view) = kube.map(|kube| kube.cache) else { return Ok(()) };
    unwanted.extend(view.released_pods().filter_map(|pod| foreign(cx, view, pod)));
    // Each is asked before any may block, so that one that fails does not hold up the rest.
    let steps: Vec<Ensured> = unwanted.into_iter().map(|released| restore(cx, view, released)).collect();
    steps.into_iter().min_by_key(|step| !step.as_ref().is_err_and(|step| step.is_record())).unwrap_or(Ok(()))
}

/// For a pod that the watch shows released: what it takes to give it back, unless the ledger has it or it is going.
fn foreign(cx: &Context<'_>, view: &ClusterView, pod: &Pod) -> Option<ReleasedPod> {
    let (ledger, uid) = (&cx.roll.ledger, &pod.id.uid);
    let (member, instance) = (pod.member.as_ref()?, view.node(pod.node.as_ref()?)?.instance.clone()?);
    let is_going = pod.stopping.is_some() || pod.finished || ledger.has_evicted_from(&instance, uid);
    if is_going || ledger.released_pods.contains_key(uid) || ledger.succeeded(&Call::Terminate(instance.clone())) {
        return None;
    }
    Some(ReleasedPod {
        instance,
        pod: pod.id.clone(),
        workload: member.workload.clone(),
        revision: member.revision.clone()?,
    })
}

fn restore(cx: &Context<'_>, view: &ClusterView, released: ReleasedPod) -> Ensured {
    let last = cx.roll.ledger.attempt(&Call::Labels(released.pod.clone()));
    let is_restored = last.is_some_and(|last| {
        last.succeeded()
            && matches!(last.action, Action::Cluster(ClusterAction::Restore { .. }))
            && !cx.has_come(after(last.at, TO_SHOW))
    });
    if is_restored {
        return wait(WaitKind::Call, On::Watch, format!("pod {} to be back in its ReplicaSet", released.pod));
    }
    let answers = cx.roll.ledger.evictions.get(&released.instance);
    let is_unasked = answers.is_none_or(|answers| !answers.contains_key(&released.pod.uid));
    if is_unasked && is_superseded(view, &released) {
        return cx.send(ClusterAction::EvictStrays { instance: released.instance, pods: vec![released.pod] });
    }
    let ReleasedPod { instance, pod, workload, revision } = released;
    cx.send(ClusterAction::Restore { instance, pod, workload, revision })
}

/// Whether its Deployment is deleted, or serves in full on another revision. No ReplicaSet may be left to take it.
fn is_superseded(view: &ClusterView, released: &ReleasedPod) -> bool {
    let pods = view.workload(&released.workload);
    match view.controller(&released.workload) {
        Some(controller) => {
            pods.serving() >= controller.wanted && pods.revisions().all(|other| *other != released.revision)
        }
        None => !view.forbidden.contains(&OptionalKind::Deployments),
    }
}
