//! Following the workloads whose pods the roll has moved, until each serves again or has failed.
//!
//! This is done for the whole roll, since one workload's pods leave many nodes. The phases only ask whether a workload
//! is still followed: see `gates/workloads.rs` and `gates/pacing.rs`.

use std::collections::{BTreeMap, BTreeSet};

use super::engine::{Condition, Context, Ensured, record, wait_turn};
use super::facts::blame::Failure;
use super::facts::census::Census;
use super::facts::images::Image;
use super::facts::successors::{Progress, is_held_for};
use super::facts::verdict::Verdict;
use super::phases::proof;
use crate::roll::cluster::ClusterView;
use crate::roll::event::Event;
use crate::roll::ids::{GroupName, InstanceId, WorkloadId};
use crate::roll::state::{Follow, Status};
use crate::roll::text::list_lazily;
use crate::roll::time::{Duration, after};

pub fn step(cx: &Context<'_>) -> Ensured {
    let roll = cx.roll;
    let Some(view) = cx.health().ok().and_then(|health| health.kube).map(|kube| kube.cache) else { return Ok(()) };
    let followed = || roll.following.awaited.iter().filter(|(_, follow)| roll.follows_pods(&follow.group));
    // Judging them is the costliest step of a large roll, and recording that some serve changes nothing for the rest.
    if !cx.has_noted(&Condition::WorkloadsJudged) {
        ensure_judged(cx, view, followed())?;
    }
    let awaited: Vec<_> = followed().map(|(id, _)| id).collect();
    if awaited.is_empty() { Ok(()) } else { wait_turn(list_lazily(&awaited, |id| Census::of(cx, view, id).awaited())) }
}

fn ensure_judged<'a>(
    cx: &'a Context<'a>,
    view: &'a ClusterView,
    followed: impl Iterator<Item = (&'a WorkloadId, &'a Follow)>,
) -> Ensured {
    let roll = cx.roll;
    let (mut serving, mut awaited, mut failed) = (Vec::new(), Vec::new(), None);
    for (id, follow) in followed {
        let workload = Census::of(cx, view, id);
        match workload.verdict(follow) {
            Verdict::Serves if has_soaked(workload) => serving.push(workload),
            Verdict::Excused(failure, excuse) => {
                return let_go(id, format!("{}, but {excuse}", workload.describe(&failure)), excuse.is_own_fault());
            }
            Verdict::Failed(failure) if roll.status() == Status::Aborting => {
                return let_go(id, format!("{}, and the roll is being aborted", workload.describe(&failure)), false);
            }
            Verdict::Failed(failure) if roll.retreat.is_none() => {
                failed.get_or_insert((workload, failure, &follow.group));
                awaited.push(workload);
            }
            Verdict::Serves | Verdict::Awaited | Verdict::Failed(_) => awaited.push(workload),
        }
    }
    if let Some((workload, failure, group)) = failed.or_else(|| relapse(cx, view)) {
        return retreat(cx, workload, &failure, group);
    }
    cx.since(Condition::WorkloadsJudged);
    ensure_served_noted(cx, &serving, &awaited)
}

fn let_go(id: &WorkloadId, why: String, fails_by_itself: bool) -> Ensured {
    record(Event::WorkloadLetGo { workload: id.clone(), why, fails_by_itself })
}

/// The instances that stay until the workload has soaked.
fn held_for<'a>(workload: Census<'a>) -> impl Iterator<Item = &'a InstanceId> {
    workload
        .sources()
        .filter(move |source| is_held_for(workload.cx.roll, source, workload.id))
        .map(|source| &source.instance)
}

/// For a workload that serves: it has done so for long enough. A restart begins the count again.
fn has_soaked(workload: Census<'_>) -> bool {
    let roll = workload.cx.roll;
    let soak = if held_for(workload).next().is_some() { roll.strategy.soak() } else { Duration::ZERO };
    // A released pod stays until its successor is available, as it would in a deploy.
    let min_ready =
        workload.controller.filter(|_| workload.released().is_some()).map_or(Duration::ZERO, |it| it.min_ready);
    let is_moved = |pod: &&_| workload.follow.is_some_and(|follow| workload.is_successor(&follow.before, pod));
    let restarts = workload.pods.notable().filter(is_moved).map(|pod| u64::from(pod.restarts)).sum();
    workload.cx.has_held(Condition::Serves(workload.id.clone(), restarts), soak.max(min_ready))
}

/// A node's workloads are proved together, so that one which crashes while another is still starting is noticed.
fn ensure_served_noted(cx: &Context<'_>, serving: &[Census<'_>], awaited: &[Census<'_>]) -> Ensured {
    let mut unfinished: Option<BTreeSet<&InstanceId>> = None;
    let mut proofs = BTreeMap::new();
    for workload in serving {
        if held_for(*workload).next().is_none() {
            proofs.insert(workload.id.clone(), BTreeSet::new());
            continue;
        }
        let unfinished = unfinished.get_or_insert_with(|| held_for_any(awaited));
        // A watch that has fallen silent would make any pod seem to stay healthy.
        if !held_for(*workload).any(|instance| unfinished.contains(instance)) && cx.require_synced_cache().is_ok() {
            proofs.insert(workload.id.clone(), groups_that_run(*workload));
        }
    }
    if proofs.is_empty() { Ok(()) } else { record(Event::WorkloadsServe { proofs }) }
}

/// The instances that stay for any of these workloads. None stays for a stranded one.
fn held_for_any<'a>(workloads: &[Census<'a>]) -> BTreeSet<&'a InstanceId> {
    let mut held = BTreeSet::new();
    for workload in workloads {
        // A node has many workloads, so most add nothing.
        let mut sources = workload.follow.into_iter().flat_map(|follow| follow.sources.keys());
        if sources.any(|source| !held.contains(source))
            && held_for(*workload).next().is_some()
            && !workload.is_stranded()
        {
            held.extend(held_for(*workload));
        }
    }
    held
}

/// The groups on whose new nodes the workload serves.
fn groups_that_run(workload: Census<'_>) -> BTreeSet<GroupName> {
    let images = workload.pods.iter().filter(|pod| pod.is_serving()).map(|pod| workload.image(pod));
    images.filter_map(|image| if let Image::New(group, _) = image { Some(group.name.clone()) } else { None }).collect()
}

/// A soak is short, so a workload stays under watch for `--validation-timeout` after it has served again.
fn relapse<'a>(cx: &'a Context<'a>, view: &'a ClusterView) -> Option<(Census<'a>, Failure<'a>, &'a GroupName)> {
    let roll = cx.roll;
    view.ailing_workloads().filter(|_| !roll.is_undoing_all()).find_map(|id| {
        let served = roll.following.served.get(id)?;
        let is_watched = !served.fails_by_itself
            && roll.follows_pods(&served.group)
            && cx.now < after(served.at, roll.strategy.validation_timeout);
        let workload = Some(Census::of(cx, view, id)).filter(|_| is_watched)?;
        Some((workload, workload.relapse(&served.before)?, &served.group))
    })
}

fn retreat(cx: &Context<'_>, workload: Census<'_>, failure: &Failure<'_>, source: &GroupName) -> Ensured {
    // What has not happened may only be missing from a watch that has fallen silent.
    if !matches!(failure.what, Progress::Starting(pod) if pod.restarts > 0) {
        cx.require_synced_cache()?;
    }
    let mut why = format!("{} failed after its pods were moved: {}", workload.id, workload.describe(failure));
    let suspect = match (failure.what, failure.pod().map(|pod| workload.image(pod))) {
        (_, Some(Image::New(group, instance))) => Some((group, Some(&instance.id))),
        (Progress::Unplaced(_), _) => {
            Some((cx.group(source)?, workload.sources().find(|it| it.group == *source).and_then(|it| it.replacement())))
        }
        _ => {
            why += ". No new node is involved, so the image may not be at fault";
            None
        }
    };
    proof::begin_retreat(cx, proof::Failed::Workload(workload.id.clone()), why, suspect)
}
