//! The fastest settings that drain no more nodes at once than those given.

use std::collections::BTreeSet;

use super::cost::{Cost, peak_draining};
use super::document::{GroupSummary, Plan, Recommendation};
use super::planner::Planner;
use crate::roll::health::cordoned_nodes;
use crate::roll::strategy::{Amount, Strategy, SurgeBy};

/// Settings count as the fastest if they take at most one part in this many longer. Of those, the cheapest wins.
const AS_FAST: i64 = 50;

#[derive(Clone, Copy)]
struct Choice {
    max_surge: u32,
    parallel_groups: u32,
    /// Otherwise each group surges as it did.
    grows: bool,
}

impl Choice {
    fn applied_to(self, given: &Strategy, max_draining: u32) -> Strategy {
        let mut strategy =
            Strategy { parallel_groups: self.parallel_groups, max_draining: Some(max_draining), ..given.clone() };
        for rules in strategy.groups.values_mut().chain([&mut strategy.rules]) {
            rules.max_surge = Amount::Count(self.max_surge);
            rules.surge_by = if self.grows { SurgeBy::Grow } else { rules.surge_by };
        }
        strategy
    }

    fn as_flags(self, given: &Strategy, max_draining: u32) -> String {
        let mut flags = format!("--max-surge {} --max-draining {max_draining}", self.max_surge);
        if self.parallel_groups != given.parallel_groups {
            flags += &format!(" --parallel-groups {}", self.parallel_groups);
        }
        flags + if self.grows { " --surge-by grow" } else { "" }
    }
}

impl Planner<'_> {
    /// For a plan that preflight has checked, since that may lengthen its estimate.
    pub fn recommend(&self, plan: &Plan) -> Option<Recommendation> {
        let (given, groups) = (self.strategy, &plan.groups);
        let draining = peak_draining(groups, given);
        let choices = choices(groups, given).filter(|_| draining > 0 && !given.cloud_only);
        let costs: Vec<_> = choices.map(|it| (it, Cost::of(groups, &it.applied_to(given, draining)))).collect();
        let fastest = costs.iter().map(|(_, cost)| cost.seconds).min()?;
        let is_as_fast = |cost: &Cost| cost.seconds <= fastest.saturating_add(fastest / AS_FAST);
        let as_fast = costs.into_iter().filter(|(_, cost)| is_as_fast(cost));
        let (choice, cost) = as_fast.min_by_key(|(it, cost)| (it.grows, cost.peak_surge, it.parallel_groups))?;
        let as_given = Some(Cost::of(groups, given)).filter(|cost| !is_as_fast(cost))?;
        let max_draining = given.max_draining.unwrap_or(draining.saturating_add(self.cordons_that_stay(plan)));
        Some(Recommendation {
            flags: choice.as_flags(given, max_draining),
            estimated_seconds: plan.estimated_seconds - (as_given.seconds - cost.seconds),
            peak_surge: cost.peak_surge,
            extra_instance_hours: cost.extra_instance_hours,
            strategy: choice.applied_to(given, max_draining),
        })
    }

    /// `--max-draining` counts these too.
    fn cordons_that_stay(&self, plan: &Plan) -> u32 {
        let planned: BTreeSet<_> = plan.updates.iter().map(|update| &update.instance).collect();
        let cordoned = self.view.into_iter().flat_map(|view| cordoned_nodes(&self.cloud.fleet, view));
        let staying = cordoned.filter(|node| node.instance.as_ref().is_none_or(|id| !planned.contains(id)));
        staying.count().try_into().unwrap_or(u32::MAX)
    }
}

fn choices<'a>(groups: &'a [GroupSummary], given: &'a Strategy) -> impl Iterator<Item = Choice> + 'a {
    let workers = || groups.iter().filter(|group| group.stale > 0 && !group.role.is_serial());
    let most_stale = workers().map(|group| group.stale).max().unwrap_or(0);
    let all_groups = u32::try_from(workers().count()).unwrap_or(u32::MAX).max(given.parallel_groups);
    // Growing shares desired capacity with the autoscaler, so it is proposed only where Standby would cost targets.
    let would_gain = workers().any(|group| !group.balancers.is_empty());
    let is_possible = move |choice: &Choice| {
        workers().all(|group| {
            let grows = choice.grows || given.rules_of(&group.name, &group.instance_group).surge_by == SurgeBy::Grow;
            if grows {
                !group.features.reuses_instances && choice.max_surge.min(group.stale) <= group.features.most_growths()
            } else {
                // Standby must leave a load balancer a target.
                group.balancers.is_empty() || group.desired > 1
            }
        })
    };
    let pairs = steps(1, most_stale)
        .flat_map(move |surge| steps(given.parallel_groups, all_groups).map(move |width| (surge, width)));
    let choices = pairs.flat_map(move |(max_surge, parallel_groups)| {
        [false, true].into_iter().filter(move |grows| would_gain || !grows).map(move |grows| Choice {
            max_surge,
            parallel_groups,
            grows,
        })
    });
    choices.filter(is_possible)
}

/// From `least` to `most`, each about a third more than the last.
fn steps(least: u32, most: u32) -> impl Iterator<Item = u32> {
    let next = move |last: &u32| (*last < most).then(|| last.saturating_add((last / 3).max(1)).min(most));
    std::iter::successors(Some(least).filter(|least| *least <= most), next)
}
