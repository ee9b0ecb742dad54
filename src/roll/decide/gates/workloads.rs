//! Waiting for the successors of evicted pods: before an old node goes, and before the roll ends.

use crate::roll::cluster::Pod;
use crate::roll::decide::engine::{Condition, Context, Gate, On, wait, wait_longer, wait_turn};
use crate::roll::decide::facts::census::Census;
use crate::roll::decide::facts::successors::{is_canary, is_held_for};
use crate::roll::event::State;
use crate::roll::health::HealthChecker;
use crate::roll::ids::{GroupName, InstanceId, WorkloadId};
use crate::roll::state::{Asked, Follow, Phase, Roll, Update};
use crate::roll::text::list_lazily;
use crate::roll::time::Duration;
use crate::roll::wait::WaitKind;

/// How long the scheduler may take to look again at a pod that it has turned down.
pub const RESCHEDULING: Duration = Duration::from_secs(5);

/// Opens once every workload that the update is held for has soaked. A node that is still there is let go earlier if
/// only its end can give a successor a place, and the answer is then false.
pub fn require_soaked(cx: &Context<'_>, health: &HealthChecker<'_>, update: &Update) -> Gate<bool> {
    let (roll, Some(kube)) = (cx.roll, health.kube) else { return Ok(true) };
    let held = roll.following.moved_from(&update.instance).filter(|id| is_held_for(roll, update, id));
    let must_go_first = |workload: &Census<'_>| {
        matches!(update.phase, Phase::Draining { .. })
            && workload.is_stranded()
            && (!update.replaces_first() || cx.has_held(Condition::Stranded(workload.id.clone()), RESCHEDULING))
    };
    let (stranded, awaited): (Vec<_>, Vec<_>) = held.map(|id| Census::of(cx, kube.cache, id)).partition(must_go_first);
    if awaited.is_empty() { Ok(stranded.is_empty()) } else { wait_for(cx, &awaited) }
}

/// The gate before an update is Done, when the roll forgets which of its pods it has evicted. A watch that still
/// showed them would then make their workloads look whole.
pub fn require_evictions_shown(cx: &Context<'_>, health: &HealthChecker<'_>, update: &Update) -> Gate {
    let (following, Some(kube)) = (&cx.roll.following, health.kube) else { return Ok(()) };
    let is_behind = |id: &WorkloadId| {
        let asked = following.awaited.get(id).and_then(|follow| follow.sources.get(&update.instance));
        let mut evicted = asked.into_iter().flatten().filter(|(_, answer)| **answer == Asked::Accepted);
        evicted.any(|(uid, _)| kube.cache.workload(id).get(uid).is_some_and(Pod::is_serving))
    };
    if following.moved_from(&update.instance).any(is_behind) {
        return wait(WaitKind::Call, On::Watch, "the watch of Kubernetes to show its evictions");
    }
    Ok(())
}

/// The gate before the roll completes or pauses by itself, after which nobody would be watching.
pub fn require_all_serving(cx: &Context<'_>) -> Gate {
    let roll = cx.roll;
    let is_dormant = |id: &InstanceId| roll.updates.get(id).is_some_and(|update| roll.is_dormant(update));
    let is_awaited = |follow: &Follow| roll.follows_pods(&follow.group) && !follow.sources.keys().any(is_dormant);
    let mut awaited = roll.following.awaited.iter().filter(|(_, follow)| is_awaited(follow)).peekable();
    if awaited.peek().is_none() {
        return Ok(());
    }
    let Some(kube) = cx.health()?.kube else { return Ok(()) };
    wait_for(cx, &awaited.map(|(id, _)| Census::of(cx, kube.cache, id)).collect::<Vec<_>>())
}

/// The gate before a drain: until the canary has proved the image, it drains alone.
pub fn require_canary_done(roll: &Roll, group: &GroupName) -> Gate {
    let is_under_way = |other: &Update| other.state() > State::Pending && is_canary(roll, other);
    if roll.active(group).any(is_under_way) { wait_turn("the canary") } else { Ok(()) }
}

pub fn wait_for<T>(cx: &Context<'_>, workloads: &[Census<'_>]) -> Gate<T> {
    wait_longer(WaitKind::Workload, On::Watch, list_lazily(workloads, Census::awaited), cx.roll.strategy.soak())
}
