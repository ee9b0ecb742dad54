//! Checks of the PodDisruptionBudgets that would refuse an eviction however long the roll waited.

use super::drains::{Drains, Evicted, named};
use super::facts::Findings;
use crate::roll::finding::Check;
use crate::roll::text::list;

pub(super) fn check(drains: &Drains<'_>, found: &mut Findings) {
    let immovable = drains.grouped(|evicted| {
        let (name, budget) = drains.budget_of(evicted).filter(|(_, budget)| budget.is_immovable())?;
        (!drains.may_surge(evicted)).then_some((name, budget.expected, budget.way_round()))
    });
    for (budget, covered) in immovable {
        check_immovable(drains, budget, &covered, found);
    }
    // Kubernetes lets a Pending pod go before it looks for budgets.
    let overlapping =
        drains.grouped(|it| Some(&it.facts.budgets).filter(|budgets| budgets.len() > 1 && !it.facts.is_pending));
    for (budgets, covered) in overlapping {
        found.add(
            covered.iter().any(Evicted::halts_if_stuck),
            Check::PdbOverlap,
            format!("PodDisruptionBudgets {}", list(budgets)),
            format!("Kubernetes evicts no pod that is under two, and these cover {}", named(&covered)),
            "narrow their selectors",
        );
    }
}

fn check_immovable<'a>(
    drains: &Drains<'a>,
    (name, expected, by_hand): (&String, i32, &str),
    covered: &[Evicted<'a>],
    found: &mut Findings,
) {
    let (object, needs) = (format!("PodDisruptionBudget {name}"), format!("it needs all {expected} of its pods"));
    let held: Vec<_> =
        covered.iter().filter(|evicted| !drains.facts.is_evictable_anyway(drains.view, evicted.pod)).copied().collect();
    let Some(first) = held.first() else {
        let message = format!("{needs}, and allows the eviction of {} only while not ready", named(covered));
        return found.warn(Check::Pdb, object, message, "a pod that gets ready on a stale node will stop that drain");
    };
    if let Some(operator) = drains.facts.operator_of(name, first.pod) {
        let message = format!("{needs}, and is kept by the {operator} operator, which must free {}", named(&held));
        let remedy = "most do so when the node is cordoned; if this one does not, the drain times out";
        return found.warn(Check::Pdb, object, message, remedy);
    }
    let remedy = match held.iter().find_map(|evicted| drains.why_no_surge(evicted)) {
        None => format!("pass {}, which starts each new pod first, or {by_hand}", first.surge_flags()),
        Some(why) => format!("{by_hand}. --surge-pods cannot move them, since {why}"),
    };
    let message = format!("{needs}, so it can never allow the eviction of {}", named(&held));
    found.add(held.iter().any(Evicted::halts_if_stuck), Check::Pdb, object, message, remedy);
}
