//! What would stop the roll, and what might hurt, found before the first change.

mod facts;
mod groups;
mod workloads;

use std::collections::BTreeSet;

pub use self::facts::{CloudFacts, ClusterFacts, PodFacts, Preflight};
use self::facts::{Findings, Stale};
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
        self.check_control_plane(&stale, &mut found);
        self.check_workloads(&stale, &mut found);
        for access in &self.cluster_facts.denied {
            found.block(Check::Rbac, "Kubernetes", format!("this user may not {access}"), "grant docs/rbac.yaml");
        }
        for refusal in &self.cloud_facts.denied {
            found.warn(Check::Iam, "AWS", refusal, "the roll may halt on this");
        }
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
                surges: summary.budget.surge > 0,
            })
        });
        groups.collect()
    }
}
