//! Checks that the pods of each drain have somewhere to go.
//!
//! A pod that fits nowhere stays Pending until its node's replacement is up, and without surge that takes the node's
//! end. By itself that only leaves its workload short. But under a PodDisruptionBudget each such pod uses up a
//! disruption for good, and if the node has more of them than the budget can spare, the drain never ends.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster_facts::ControlledBy;
use super::drains::{Drains, Evicted, named};
use super::facts::Findings;
use super::fit::{Demand, Fit, Moment};
use crate::roll::finding::Check;
use crate::roll::fleet::Role;
use crate::roll::ids::WorkloadId;

/// What a set of pods is counted against.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject<'a> {
    Budget(&'a String),
    Workload(&'a WorkloadId),
}

/// Those of a subject's pods on one node, when not all of them fit elsewhere.
struct Shortage<'a> {
    /// One of those that do not fit, with what it needs.
    example: (Evicted<'a>, Demand<'a>),
    pods: u32,
    /// How many fit nowhere if this node is the first of its role to be drained, and how many if it is the last.
    if_first: u32,
    if_last: u32,
    /// How many may be away before a budget stops the drain.
    spare: Option<u32>,
}

impl Shortage<'_> {
    fn deadlocks_if_first(&self) -> bool {
        self.spare.is_some_and(|spare| self.if_first > spare)
    }

    fn always_deadlocks(&self) -> bool {
        self.spare.is_some_and(|spare| self.if_last > spare)
    }
}

/// Returns the workloads that may be left with no pod at all until a replacement is up.
pub(super) fn check<'a>(drains: &Drains<'a>, fit: &Fit<'a>, found: &mut Findings) -> BTreeSet<&'a WorkloadId> {
    check_pinned(drains, found);
    let mut worst = BTreeMap::<Subject<'a>, Shortage<'a>>::new();
    let mut deadlocking = BTreeMap::<Role, usize>::new();
    // A replacement that comes first is like the node, and so has room for all of its pods.
    for (stale, host) in drains.hosts().filter(|(stale, _)| stale.surge == 0) {
        let shortages = shortages(drains, fit, drains.evicted_from(stale, host));
        let is_stuck = |shortage: &Shortage<'a>| {
            let (evicted, demand) = &shortage.example;
            shortage.deadlocks_if_first() && evicted.halts_if_stuck() && fit.why_node_may_come(demand).is_none()
        };
        *deadlocking.entry(stale.group.role).or_default() += usize::from(shortages.values().any(is_stuck));
        for (subject, shortage) in shortages {
            let rank = |shortage: &Shortage<'_>| (shortage.always_deadlocks(), shortage.if_first);
            if worst.get(&subject).is_none_or(|known| rank(known) < rank(&shortage)) {
                worst.insert(subject, shortage);
            }
        }
    }
    let mut stranded = BTreeSet::new();
    for (subject, shortage) in &worst {
        let role = shortage.example.0.stale.group.role;
        let of_role = drains.stale.iter().filter(|stale| stale.group.role == role);
        // The roll picks its order as it goes, but one node has to be the first.
        let none_can_go_first = deadlocking.get(&role) == Some(&of_role.map(|stale| stale.instances.len()).sum());
        match *subject {
            Subject::Workload(id) if shortage.if_first >= drains.view.workload(id).serving() => _ = stranded.insert(id),
            _ => report(fit, *subject, shortage, none_can_go_first, found),
        }
    }
    if fit.has_given_up() {
        let message = "the cluster has too many kinds of pods and too little room to look for a place for each";
        found.warn(Check::Unchecked, "preflight", message, "the rest were taken to fit");
    }
    stranded
}

/// Whether a successor will come that must find another node. One that tolerates the cordon may stay on this one.
fn needs_a_place(evicted: &Evicted<'_>) -> bool {
    let Evicted { pod, facts, .. } = evicted;
    pod.ready && facts.runs_for_ever && facts.controller != ControlledBy::Nothing && !pod.tolerates_cordon
}

fn is_pinned(evicted: &Evicted<'_>) -> bool {
    evicted.facts.needs.selectors.iter().any(|selector| selector.is_pinned_to(evicted.node))
}

/// A pod that names its node fits nowhere ever again, with or without surge.
fn check_pinned(drains: &Drains<'_>, found: &mut Findings) {
    let pinned = drains.grouped(|it| it.pod.workload().filter(|_| it.pod.ready && is_pinned(it)));
    for (id, pods) in pinned {
        // An operator names a node anew for each pod that it makes.
        let halts = |it: &Evicted<'_>| it.is_followed() && it.facts.controller == ControlledBy::Kubernetes;
        found.add(
            pods.iter().any(halts),
            Check::NoRoom,
            id,
            format!("it asks for a node by name, and so has nowhere to go once that is replaced: {}", named(&pods)),
            "select nodes by a label that the replacement will have too",
        );
    }
}

fn shortages<'a>(
    drains: &Drains<'a>,
    fit: &Fit<'a>,
    evicted: impl Iterator<Item = Evicted<'a>>,
) -> BTreeMap<Subject<'a>, Shortage<'a>> {
    // A pod that is tied to its node has a finding of its own.
    let has_local_data =
        |it: &Evicted<'a>| drains.facts.volumes_of(it.pod).any(|volume| volume.affinity.is_tied_to(it.node));
    let mut kinds = BTreeMap::<Subject<'a>, BTreeMap<Demand<'a>, (Evicted<'a>, u32)>>::new();
    for evicted in evicted.filter(|it| needs_a_place(it) && !is_pinned(it) && !has_local_data(it)) {
        // A budget that needs no pod holds nothing back.
        let budget = drains.budget_of(&evicted).filter(|(_, budget)| budget.required > 0);
        if let Some(subject) =
            budget.map(|(name, _)| Subject::Budget(name)).or(evicted.pod.workload().map(Subject::Workload))
        {
            let demand = Demand::of(drains.facts, evicted.pod, evicted.facts);
            kinds.entry(subject).or_default().entry(demand).or_insert((evicted, 0)).1 += 1;
        }
    }
    kinds.into_iter().filter_map(|(subject, kinds)| Some((subject, shortage(drains, fit, kinds)?))).collect()
}

/// Each kind of pod is given all the room to itself, which can only overstate how many fit.
fn shortage<'a>(
    drains: &Drains<'a>,
    fit: &Fit<'a>,
    kinds: BTreeMap<Demand<'a>, (Evicted<'a>, u32)>,
) -> Option<Shortage<'a>> {
    let (mut example, mut pods, mut if_first, mut if_last) = (None, 0, 0, 0);
    for (demand, (evicted, count)) in kinds {
        let homeless = |moment| count - fit.places(&demand, count, moment, Some(&evicted.node.name));
        let first = homeless(Moment::FirstOf(evicted.stale.group.role));
        pods += count;
        if first > 0 {
            (if_first, if_last) = (if_first + first, if_last + homeless(Moment::Last));
            example = Some((evicted, demand));
        }
    }
    let example = example?;
    // An operator's budget changes as the node is cordoned, and one with nothing to spare has a finding of its own.
    let budget = drains.budget_of(&example.0).filter(|(name, budget)| {
        drains.facts.operator_of(name, example.0.pod).is_none()
            && (!budget.is_immovable() || drains.may_surge(&example.0))
    });
    let spare = budget.filter(|(_, budget)| budget.required > 0 && budget.expected > 0);
    // In mid-rollout a workload has more pods than it is expected to.
    let spare = spare.map(|(_, it)| it.expected.max(it.healthy).saturating_sub(it.required).max(0).unsigned_abs());
    Some(Shortage { example, pods, if_first, if_last, spare })
}

fn report(fit: &Fit<'_>, subject: Subject<'_>, shortage: &Shortage<'_>, none_can_go_first: bool, found: &mut Findings) {
    let Shortage { example: (evicted, demand), pods, if_first, .. } = shortage;
    let object = match subject {
        Subject::Budget(name) => format!("PodDisruptionBudget {name}"),
        Subject::Workload(id) => id.to_string(),
    };
    let homeless = format!(
        "no other node can take {if_first} of its {pods} pods on {}, such as {}",
        evicted.node.name, evicted.pod.id
    );
    let is_certain = shortage.always_deadlocks() || none_can_go_first;
    let deadlock = shortage.spare.filter(|_| shortage.deadlocks_if_first());
    let mut message = match deadlock {
        Some(spare) if is_certain => {
            format!("{homeless}, and it can spare only {spare}, so that drain would never end")
        }
        Some(spare) => {
            format!("{homeless}, and it can spare only {spare}, so that drain needs an earlier replacement's room")
        }
        None => format!("{homeless}, so it may run short until a replacement is up"),
    };
    let hope = fit.why_node_may_come(demand);
    message.extend(hope.map(|why| format!(", though {why}")));
    let remedy = if evicted.stale.group.role.is_serial() {
        "add a node that can take them, since the control plane never surges"
    } else {
        "pass --max-surge 1, or add a node that can take them"
    };
    let blocks = deadlock.is_some() && is_certain && hope.is_none() && evicted.halts_if_stuck();
    found.add(blocks, Check::NoRoom, object, message, remedy);
}
