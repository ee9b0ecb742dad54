//! The proof of an image by the pods on it, and the start of the retreat when it fails.

use std::collections::BTreeSet;

use crate::roll::cluster::Host;
use crate::roll::decide::drain::hooks;
use crate::roll::decide::engine::{Block, Context, Ensured, Step, record};
use crate::roll::decide::facts::census::Census;
use crate::roll::decide::facts::images;
use crate::roll::decide::facts::successors::is_canary;
use crate::roll::decide::gates::{alerts, workloads};
use crate::roll::event::{Event, Method, State};
use crate::roll::fleet::Group;
use crate::roll::health::HealthChecker;
use crate::roll::hooks::HookPoint;
use crate::roll::ids::{InstanceId, WorkloadId};
use crate::roll::moves::{Move, Moves};
use crate::roll::state::{Phase, Update};
use crate::roll::time::Timestamp;
use crate::roll::wait::{Subject, WaitKind};

/// What a retreat is for.
pub enum Failed {
    Workload(WorkloadId),
    Validation,
    Alert,
}

/// For a drained node: it is kept, as the way back, until what it carried has been proved on the image.
pub fn ensure_before_termination(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    update: &Update,
) -> Ensured {
    ensure_inherited_workloads_followed(cx, health, update)?;
    let soak_start = alerts::soak_start(cx, update);
    let has_soaked = workloads::require_soaked(cx, health, update)?;
    // Without a replacement there is nothing to prove yet, and `ensure_after_termination` does it.
    let Some(new) = update.replacement().filter(|_| has_soaked && is_canary(cx.roll, update)) else { return Ok(()) };
    match hooks::ensure_validated(cx, update, HookPoint::ValidateAfter) {
        Err(Step::Block(Block::Wait(wait)))
            if wait.kind == WaitKind::Validation
                && cx.is_overdue(&Subject::Update(update.instance.clone()), wait.kind) =>
        {
            let why = format!("the canary {} waited in vain for {}", update.instance, wait.reason);
            begin_retreat(cx, Failed::Validation, why, Some((group, Some(new))))
        }
        validated => validated.and_then(|()| ensure_proof_recorded(cx, update, soak_start)),
    }
}

/// A roll whose journal is lost may have drained this node already. What it moved is then on the replacement, and must
/// prove the image all the same.
fn ensure_inherited_workloads_followed(cx: &Context<'_>, health: &HealthChecker<'_>, update: &Update) -> Ensured {
    let (roll, Phase::Draining { run, drain }, Some(kube)) = (cx.roll, &update.phase, health.kube) else {
        return Ok(());
    };
    let is_inherited = matches!(run.method, Method::InheritedSurge | Method::InheritedGrowth);
    if !is_inherited || drain.has_inherited_workloads || !roll.follows_pods(&update.group) {
        return Ok(());
    }
    // The earlier roll's replacement was there before this one began, so the update may have claimed none.
    let members = cx.group(&update.group)?.instances.live().filter(|member| images::of(cx, &member.id).is_new());
    let is_its_replacement = |host: &Host<'_>| {
        host.node.instance == run.replacement
            || host.node.instance.as_ref().is_some_and(|id| !roll.claims.contains_key(id))
    };
    let hosts = members.filter_map(|member| kube.cache.host(&member.id)).filter(is_its_replacement);
    // In mid-rollout there is no telling which revision used to serve.
    let is_unjudged = |id: &&WorkloadId| {
        !roll.following.awaited.contains_key(*id)
            && !roll.following.served.contains_key(*id)
            && kube.cache.workload(id).revisions().count() <= 1
    };
    let mut moves = Moves::new();
    for pod in hosts.flat_map(|host| host.pods()) {
        let Some(id) = pod.workload().filter(is_unjudged) else { continue };
        let moved = moves
            .entry(id.clone())
            .or_insert_with(|| Move { pods: [].into(), before: Census::of(cx, kube.cache, id).before() });
        moved.before.expect_to_serve(pod);
    }
    if moves.is_empty() {
        Ok(())
    } else {
        record(Event::WorkloadsInherited { instance: update.instance.clone(), moves })
    }
}

/// For a canary that had to go before its pods could prove anything.
pub fn ensure_after_termination(cx: &Context<'_>, health: &HealthChecker<'_>, update: &Update) -> Ensured {
    let soak_start = alerts::soak_start(cx, update);
    workloads::require_soaked(cx, health, update)?;
    hooks::ensure_validated(cx, update, HookPoint::ValidateAfter)?;
    if is_canary(cx.roll, update) { ensure_proof_recorded(cx, update, soak_start) } else { Ok(()) }
}

fn ensure_proof_recorded(cx: &Context<'_>, update: &Update, soak_start: Timestamp) -> Ensured {
    // A requested node does not wait for the alerts, so it proves nothing, and the group's next update is a canary too.
    if cx.roll.strategy.watches_alerts() && cx.roll.is_requested(update) {
        return Ok(());
    }
    alerts::require_quiet_through_soak(cx, update, soak_start)?;
    record(Event::ImageProved { group: update.group.clone(), instance: update.instance.clone() })
}

/// `suspect` is the group whose target is to blame, with an instance on that target if there is one.
pub fn begin_retreat(
    cx: &Context<'_>,
    failed: Failed,
    why: String,
    suspect: Option<(&Group, Option<&InstanceId>)>,
) -> Ensured {
    let for_alert = matches!(failed, Failed::Alert);
    let workload = if let Failed::Workload(id) = failed { Some(id) } else { None };
    let Some((group, instance)) = suspect else {
        return record(Event::RetreatBegan {
            workload,
            for_alert,
            why,
            rejected: [].into(),
            image: None,
            avoided: [].into(),
        });
    };
    let image = instance.map(|id| cx.image_id(id)).transpose()?.flatten().map(str::to_owned);
    let named = image.as_ref().map_or_else(String::new, |image| format!("{image}, from "));
    let why = format!("{why}. The image is {named}{}", group.target);
    // A control-plane member is never asked to give up its pods, and without an old node they have no home.
    let has_home = !group.role.is_serial()
        && cx
            .roll
            .groups_of(group.role)
            .flat_map(|(name, _)| cx.roll.open_updates(name))
            .any(|update| update.state() <= State::Terminating && !cx.roll.is_winding_down(update));
    let members = group.instances.live().map(|member| &member.id);
    let avoided: BTreeSet<_> = members.filter(|id| has_home && images::of(cx, id).is_new()).cloned().collect();
    record(Event::RetreatBegan { workload, for_alert, why, rejected: [group.name.clone()].into(), image, avoided })
}
