//! Retreat: an image has failed its proof, so the roll puts things back before it halts.
//!
//! It is an abort's undo for the updates in flight. Besides, it sends the failing pods home at once, since undoing a
//! surge takes far longer than an eviction. The halt comes when the workloads serve again, or cannot.

use super::engine::{Context, Decided, Driver, Ensured, On, record, wait, wait_turn};
use super::facts::census::Census;
use super::facts::verdict::Verdict;
use super::gates::workloads;
use super::marks;
use super::phases::undoing;
use crate::roll::action::{Call, ClusterAction};
use crate::roll::cluster::{ClusterView, Pod};
use crate::roll::event::{Event, UndoReason};
use crate::roll::halt::{Cause, Halt};
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::{Retreat, Roll};
use crate::roll::text::list;
use crate::roll::time::{Duration, after};
use crate::roll::wait::{Subject, WaitKind};

/// A taint only discourages the scheduler, so a pod may come back. It is sent home this often from one node.
const ROUNDS: u32 = 3;
const BETWEEN_ROUNDS: Duration = Duration::from_secs(3);

pub fn advance(driver: &mut Driver<'_>) -> Decided {
    let has_given_up = |driver: &Driver<'_>| driver.roll().given_up.contains_key(&Subject::Roll);
    let mut is_over = false;
    if !has_given_up(driver) {
        let is_undone = undoing::undo_all(driver, UndoReason::Retreat)?;
        let is_tidy = marks::sweep(driver, None)?;
        let are_home = driver.run(&Subject::Retreat, ensure_failing_pods_gone)?;
        is_over = is_undone && is_tidy && are_home && {
            let before = driver.recorded();
            // The end frees the last marks, which the next tick sweeps.
            driver.run(&Subject::Roll, ensure_ended)? && driver.recorded() == before
        };
    }
    match driver.roll().retreat.as_ref().filter(|_| is_over || has_given_up(driver)) {
        Some(retreat) => driver.halt_for_good(halt(driver.roll(), retreat)),
        None => Ok(()),
    }
}

/// The pods that are down on the rejected image have been evicted.
fn ensure_failing_pods_gone(cx: &Context<'_>) -> Ensured {
    let (roll, Some(retreat)) = (cx.roll, &cx.roll.retreat) else { return Ok(()) };
    let Some(view) = cx.health()?.kube.map(|kube| kube.cache) else { return Ok(()) };
    let has_rounds_left = |id: &&InstanceId| retreat.rounds.get(*id).is_none_or(|rounds| *rounds < ROUNDS);
    let mut result = Ok(());
    for instance in retreat.avoided.iter().filter(has_rounds_left) {
        let on_node = view.host(instance).into_iter().flat_map(|host| host.pods());
        let pods: Vec<_> =
            on_node.filter(|pod| is_to_go_home(cx, retreat, instance, pod)).map(|pod| pod.id.clone()).collect();
        if pods.is_empty() {
            continue;
        }
        let last = roll.ledger.attempt(&Call::Evict(instance.clone()));
        result = if !is_home_open(roll, retreat, view) {
            wait_turn("the old nodes to take pods again")
        } else if last.is_some_and(|last| last.outcome.is_none() || !cx.has_come(after(last.at, BETWEEN_ROUNDS))) {
            wait(WaitKind::Call, On::OwnWork, format!("the failing pods to leave {instance}"))
        } else {
            return cx.send(ClusterAction::EvictStrays { instance: instance.clone(), pods });
        };
    }
    result
}

fn is_to_go_home(cx: &Context<'_>, retreat: &Retreat, instance: &InstanceId, pod: &Pod) -> bool {
    let is_failing = |id| {
        retreat.workload.as_ref() == Some(id) || (pod.fault.is_some() && cx.roll.following.awaited.contains_key(id))
    };
    pod.is_down() && pod.workload().is_some_and(is_failing) && !cx.roll.ledger.has_evicted_from(instance, &pod.id.uid)
}

/// Whether the scheduler now prefers the old nodes: their marks are off, and the new nodes have the soft taint.
fn is_home_open(roll: &Roll, retreat: &Retreat, view: &ClusterView) -> bool {
    let ledger = &roll.ledger;
    let is_settled = |id: &InstanceId| roll.given_up.contains_key(&Subject::NodeMarks(id.clone()));
    let is_tainted =
        |id| view.host(id).is_none_or(|host| ledger.has_marked(id, &host.node.reference(), &[Mark::SoftTaint].into()));
    let is_closed = |id: &InstanceId| {
        roll.updates.contains_key(id)
            && [Mark::Cordon, Mark::SoftTaint].iter().any(|mark| ledger.may_have_marked(id, *mark))
    };
    retreat.avoided.iter().all(|id| is_settled(id) || roll.is_leaving(id) || is_tainted(id))
        && ledger.nodes.keys().all(|id| is_settled(id) || retreat.avoided.contains(id) || !is_closed(id))
}

/// Waits for the workloads that can still recover, and records how they fare.
fn ensure_ended(cx: &Context<'_>) -> Ensured {
    let (roll, Some(Retreat { outcome: None, workload, .. })) = (cx.roll, &cx.roll.retreat) else { return Ok(()) };
    let Some(view) = cx.health()?.kube.map(|kube| kube.cache) else {
        return record(Event::RetreatEnded { outcome: "no pod was looked at".to_owned(), clears_image: false });
    };
    let (mut awaited, mut short, mut clears_image) = (Vec::new(), Vec::new(), false);
    for (id, follow) in roll.following.awaited.iter().filter(|(_, follow)| roll.follows_pods(&follow.group)) {
        let census = Census::of(cx, view, id);
        match census.verdict(follow) {
            Verdict::Failed(failure) => {
                clears_image |= workload.as_ref() == Some(id) && census.is_at_home(&failure);
                short.push(format!("{id} ({})", failure.what));
            }
            _ => awaited.push(census),
        }
    }
    if !awaited.is_empty() {
        return Ok(workloads::wait_for(cx, &awaited)?);
    }
    let outcome = match workload.as_ref().map(|id| (id, view.workload(id))) {
        _ if clears_image => format!("it fails on old nodes too, so the image is not rejected: {}", list(short)),
        _ if !short.is_empty() => format!("these are still short of pods: {}", list(short)),
        Some((id, pods)) if pods.down().next().is_none() && pods.serving() > 0 => format!("{id} serves again"),
        Some((id, pods)) => format!("{id} has {} pods that serve", pods.serving()),
        None => "the moved pods serve".to_owned(),
    };
    record(Event::RetreatEnded { outcome, clears_image })
}

fn halt(roll: &Roll, retreat: &Retreat) -> Halt {
    let mut message = retreat.why.clone();
    if let Some(outcome) = &retreat.outcome {
        message += &format!(". After the retreat, {outcome}");
    }
    if !roll.given_up.is_empty() {
        message += &format!(". Not put back: {}", list(roll.given_up.values()));
    }
    if !retreat.rejected.is_empty() {
        message += &format!(". When the roll halted, group {} still launched this image", list(&retreat.rejected));
    }
    let cause = if retreat.for_alert { Cause::AlertFiring } else { Cause::WorkloadFailed };
    Halt { subject: Subject::Roll, cause, message }
}
