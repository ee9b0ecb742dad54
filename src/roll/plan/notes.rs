//! What a plan remarks on the cluster as a whole.

use super::cost::Cost;
use super::document::Plan;
use super::planner::Planner;
use crate::roll::names::label;
use crate::roll::strategy::Strategy;
use crate::roll::text::{counted, list};
use crate::roll::time::{Duration, format_duration};

impl Plan {
    /// Takes over what preflight has found for `widest`, in which `--before-role` has made everything stale.
    pub fn allow_for(&mut self, widest: Self) {
        self.notes.push(format!(
            "--before-role may make all {} stale, so preflight has checked them all. That would take about {}.",
            counted(widest.updates.len(), "selected instance"),
            format_duration(Duration::from_secs(widest.estimated_seconds))
        ));
        (self.control_plane, self.skipped, self.workloads) = (widest.control_plane, widest.skipped, widest.workloads);
        (self.blockers, self.warnings) = (widest.blockers, widest.warnings);
    }
}

impl Planner<'_> {
    /// What each limit on the groups together costs, if that is a tenth of the roll or more.
    pub(super) fn add_savings(&self, plan: &mut Plan) {
        let workers = plan.groups.iter().filter(|group| group.stale > 0 && !group.role.is_serial()).count();
        let all_at_once =
            Strategy { parallel_groups: u32::try_from(workers).unwrap_or(u32::MAX).max(1), ..self.strategy.clone() };
        let uncapped = Strategy { max_total_surge: None, max_total_unavailable: None, ..self.strategy.clone() };
        let changes = [
            (format!("--parallel-groups {workers}"), all_at_once),
            ("Lifting --max-total-surge and --max-total-unavailable".to_owned(), uncapped),
        ];
        for (change, strategy) in changes {
            let cost = Cost::of(&plan.groups, &strategy);
            let saved = plan.estimated_seconds - cost.seconds;
            if saved > 0 && saved >= plan.estimated_seconds / 10 {
                let (saved, extra) = (format_duration(Duration::from_secs(saved)), cost.peak_surge);
                plan.notes.push(format!("{change} would save about {saved}, with up to {extra} extra instances."));
            }
        }
    }

    pub(super) fn add_cluster_notes(&self, plan: &mut Plan) {
        if self.strategy.cloud_only {
            plan.notes.push(
                "WARNING: --cloudonly terminates nodes WITHOUT DRAINING them, and checks nothing in Kubernetes."
                    .to_owned(),
            );
        }
        let is_group =
            |name: &String| self.cloud.fleet.groups().any(|group| *group.name == **name || group.short_name == *name);
        for name in self.strategy.groups.keys().filter(|name| !is_group(name)) {
            plan.notes.push(format!("The settings for \"{name}\" apply to nothing: the cluster has no such group."));
        }
        if plan.cleans_up {
            plan.notes
                .push("A roll that has not finished has marks on these groups or their nodes. Resuming it, or a new roll, undoes them.".to_owned());
        }
        let identical = plan.groups.iter().flat_map(|group| &group.changes).filter(|change| change.is_identical());
        let identical: u32 = identical.map(|change| change.instances).sum();
        if identical > 0 {
            let advice =
                if self.strategy.skip_identical { "--skip-identical leaves" } else { "Add --skip-identical to leave" };
            let these = counted(identical, "instance");
            plan.notes.push(format!("The target is identical to the version of {these}. {advice} those alone."));
        }
        let workers = plan.updates.iter().filter(|update| !update.role.is_serial());
        let hosts = workers.filter_map(|update| self.view?.host(&update.instance));
        let unready = Vec::from_iter(hosts.filter(|host| !host.node.ready).map(|host| &host.node.name));
        if !unready.is_empty() {
            plan.notes.push(format!(
                "Not Ready: {}. A node that stays so is terminated ahead of its replacement, once its pods' grace periods are over.",
                list(unready)
            ));
        }
        if !self.selection.excluded_instances.is_empty() {
            let named = |id| label(id, self.view.and_then(|view| view.host(id)).map(|host| &host.node.name));
            let excluded = self.selection.excluded_instances.iter().map(named);
            plan.notes.push(format!("Left out by --exclude: {}.", list(excluded)));
        }
        if plan.updates.is_empty() && !self.selection.instances.is_empty() && !self.selection.force {
            plan.notes.push("The named instances are up to date. Add --force to replace them all the same.".to_owned());
        }
    }
}
