//! What the drains will do to each workload: what paces its evictions, and whether it will have a gap.

use std::collections::{BTreeMap, BTreeSet};

use super::drains::{Drains, Evicted};
use super::facts::Findings;
use crate::roll::finding::Check;
use crate::roll::ids::WorkloadId;
use crate::roll::plan::{MovedWorkload, Pacing, Workloads};

/// A workload's pods on the stale nodes, counted so that no list of them is kept.
struct Tally<'a> {
    pods: u32,
    pacing: Pacing,
    /// A pod of the node that has the most of its serving pods, and how many that has.
    fullest: Option<(Evicted<'a>, u32)>,
}

/// `stranded` are the workloads whose pods may fit nowhere until a replacement is up.
pub(super) fn summarize(drains: &Drains<'_>, stranded: &BTreeSet<&WorkloadId>, found: &mut Findings) -> Workloads {
    let (mut tallies, mut other_pods) = (BTreeMap::new(), 0);
    for (stale, host) in drains.hosts() {
        let mut serving_here = BTreeMap::<_, u32>::new();
        for evicted in drains.evicted_from(stale, host) {
            let Some(id) = evicted.pod.workload() else {
                other_pods += 1;
                continue;
            };
            let tally = tallies.entry(id).or_insert(Tally { pods: 0, pacing: Pacing::Noderoll, fullest: None });
            (tally.pods, tally.pacing) = (tally.pods + 1, tally.pacing.max(pacing(drains, &evicted)));
            let here = serving_here.entry(id).or_default();
            *here += u32::from(evicted.pod.ready);
            if *here > tally.fullest.map_or(0, |(_, most)| most) {
                tally.fullest = Some((evicted, *here));
            }
        }
    }
    let moved = tallies.into_iter().map(|(id, Tally { pods, pacing, fullest })| {
        let mut moved = MovedWorkload { workload: id.clone(), pods, pacing, gap: false };
        if let Some((evicted, _)) = fullest.filter(|(_, here)| *here >= drains.view.workload(id).serving()) {
            check_gap(drains, &evicted, stranded.contains(id), &mut moved, found);
        }
        moved
    });
    Workloads { moved: moved.collect(), other_pods }
}

fn pacing<'a>(drains: &Drains<'a>, evicted: &Evicted<'a>) -> Pacing {
    match drains.budget_of(evicted) {
        _ if !evicted.is_followed() => Pacing::NotFollowed,
        Some((_, budget)) if budget.is_immovable() && drains.may_surge(evicted) => Pacing::Surged,
        _ if evicted.facts.budgets.is_empty() => Pacing::Noderoll,
        _ => Pacing::Budget,
    }
}

/// For a workload all of whose serving pods are on the node of `evicted`.
fn check_gap<'a>(
    drains: &Drains<'a>,
    evicted: &Evicted<'a>,
    is_stranded: bool,
    moved: &mut MovedWorkload,
    found: &mut Findings,
) {
    let serving = drains.view.workload(&moved.workload).serving();
    // A budget that covers other workloads too may be content with their pods alone.
    let is_kept_up = drains
        .budget_of(evicted)
        .is_some_and(|(_, budget)| i64::from(budget.healthy) - i64::from(serving) < budget.required.into());
    let is_paced = evicted.is_followed() && evicted.facts.budgets.is_empty();
    let all_go_at_once = serving == 1 || !(is_paced || is_kept_up);
    let is_surged = all_go_at_once && drains.may_surge(evicted);
    if is_surged {
        moved.pacing = Pacing::Surged;
    }
    let has_gap = is_stranded || (all_go_at_once && !is_surged);
    if !has_gap || is_kept_up || evicted.facts.budgets.len() > 1 {
        return;
    }
    let (pod, node) = (&evicted.pod.id, &evicted.node.name);
    let cause = match serving {
        1 => format!("its only serving pod, {pod}, is on {node}"),
        _ => format!("all {serving} of its serving pods are on {node}"),
    };
    let (until, remedy) = match drains.why_no_surge(evicted) {
        _ if is_stranded => (
            "a new node is up, since no other has room",
            "--surge-pods cannot close the gap without a node to start on".to_owned(),
        ),
        None => ("a successor is ready", format!("{} would close the gap", evicted.surge_flags())),
        Some(why) => ("a successor is ready", format!("--surge-pods cannot close the gap, since {why}")),
    };
    moved.gap = true;
    found.warn(Check::Gap, &moved.workload, format!("{cause}, so none may serve until {until}"), remedy);
}
