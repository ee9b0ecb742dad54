//! What would stop the roll, and what might hurt, found before the first change.

mod access;
pub mod alerts;
mod budgets;
mod cluster_facts;
mod cordons;
mod drains;
mod facts;
mod features;
mod fit;
mod groups;
mod launches;
pub mod members;
mod moves;
pub mod placement;
mod pods;
mod room;
#[cfg(test)]
mod tests;
mod validation;
mod volumes;

use std::collections::BTreeSet;

pub use self::cluster_facts::{BudgetFacts, ClusterFacts, ClusterScope, ControlledBy, PodFacts, VolumeFacts};
use self::drains::Drains;
pub use self::facts::{CloudFacts, Preflight, StoredGroups};
use self::facts::{Findings, Stale};
use self::fit::Fit;
use super::finding::Check;
use super::plan::{Plan, SkippedGroup};

impl<'a> Preflight<'a> {
    pub fn check(&self, plan: &mut Plan) {
        let pools: BTreeSet<&String> = self
            .view
            .iter()
            .flat_map(|view| view.nodes())
            .filter_map(|node| node.labels.get("karpenter.sh/nodepool"))
            .collect();
        plan.skipped.extend(pools.into_iter().map(|pool| SkippedGroup {
            group: pool.as_str().into(),
            reason: "Karpenter manages this node pool".to_owned(),
        }));
        let stale = self.stale(plan);
        if stale.is_empty() {
            return;
        }
        let mut found = Findings::default();
        stale.iter().for_each(|stale| self.check_group(stale, &mut found));
        features::check_retained(&self.cloud.fleet, &mut found);
        self.check_members(&stale, plan, &mut found);
        self.check_control_plane(&stale, &mut found);
        self.check_cordons(&stale, &mut found);
        self.check_kops_hooks(&stale, plan, &mut found);
        let fit = self.view.map(|view| Fit::new(&self.cloud.fleet, view, self.cluster_facts, &stale));
        self.check_validation(fit.as_ref(), &mut found);
        if let (Some(view), Some(fit)) = (self.view, &fit) {
            let drains = Drains { fleet: &self.cloud.fleet, view, facts: self.cluster_facts, stale: &stale };
            budgets::check(&drains, &mut found);
            volumes::check(&drains, &mut found);
            pods::check(&drains, &mut found);
            let stranded = room::check(&drains, fit, &mut found);
            plan.workloads = moves::summarize(&drains, &stranded, &mut found);
        }
        self.check_access(&stale, &plan.workloads, &mut found);
        for cause in self.cloud_facts.unread.iter().chain(&self.cluster_facts.unread) {
            found.warn(Check::Unchecked, "preflight", cause, "what rests on this read was not checked");
        }
        let (ignored, blockers): (Vec<_>, _) =
            found.blockers.into_iter().partition(|blocker| self.ignored.contains(&blocker.check));
        (plan.blockers, plan.warnings) = (blockers, ignored.into_iter().chain(found.warnings).collect());
    }

    fn stale(&self, plan: &Plan) -> Vec<Stale<'a>> {
        let groups = plan.groups.iter().filter(|summary| summary.stale > 0).filter_map(|summary| {
            let group = self.cloud.fleet.group(&summary.name)?;
            let updates = plan.updates.iter().filter(|update| update.group == group.name);
            Some(Stale {
                group,
                instances: updates.filter_map(|update| group.instances.get(&update.instance)).collect(),
                rules: self.strategy.rules_of(&group.name, &group.short_name),
                surge: summary.budget.surge,
            })
        });
        groups.collect()
    }
}
