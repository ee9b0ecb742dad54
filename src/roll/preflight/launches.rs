//! Checks of what rests on a permission that the first release's policy lacks: that a group can launch a replacement,
//! and that kOps's termination hook can be completed.

use super::facts::{Findings, Preflight, Stale};
use crate::roll::finding::Check;
use crate::roll::fleet::{Group, Role};
use crate::roll::plan::Plan;
use crate::roll::time::format_duration;
use crate::roll::world::Launchability;

impl Preflight<'_> {
    pub(super) fn check_launchable(&self, group: &Group, found: &mut Findings) {
        let name = &group.name;
        let unchecked = "whether its image still exists is not checked";
        match self.cloud_facts.launchability.get(name) {
            _ if group.target.base.is_none() => found.block(
                Check::MissingTemplate,
                name,
                "its launch template does not exist, or names an SSM parameter that cannot be read",
                "mend the template, or allow ssm:GetParameters for its parameter",
            ),
            Some(Launchability::Unlaunchable(why)) => found.block(
                Check::MissingTemplate,
                name,
                format!("it could not launch a replacement: {why}"),
                "give it a launch template and an image that exist",
            ),
            Some(Launchability::Forbidden(cause)) => {
                found.warn(Check::Iam, name, format!("{unchecked} ({cause})"), "grant docs/iam-policy.json");
            }
            Some(Launchability::Unknown(why)) => {
                found.warn(Check::Unchecked, name, format!("{unchecked} ({why})"), "see that it does before a roll");
            }
            Some(Launchability::Launchable) | None => {}
        }
    }

    /// Auto Scaling has no dry run, so a refused read of an image stands for a policy from before both permissions.
    pub(super) fn check_kops_hooks(&self, stale: &[Stale<'_>], plan: &mut Plan, found: &mut Findings) {
        for Stale { group, instances, .. } in stale {
            let is_forbidden =
                matches!(self.cloud_facts.launchability.get(&group.name), Some(Launchability::Forbidden(_)));
            // The handler ends the hook itself, if the instance has a Node and the API stays up.
            let runs_out =
                group.role == Role::Bastion || (group.role == Role::ControlPlane && plan.control_plane.members <= 1);
            let hook = self.cloud_facts.hooks.get(&group.name).and_then(|hooks| hooks.of_kops.as_ref());
            let Some((hook, timeout)) = hook.filter(|_| is_forbidden && runs_out) else { continue };
            plan.estimated_seconds += timeout.as_secs() * instances.len() as i64;
            let message = format!(
                "its hook {hook} holds each termination for {} unless noderoll may complete it, and the estimate counts that",
                format_duration(*timeout)
            );
            found.warn(Check::TerminationHook, &group.name, message, "allow autoscaling:CompleteLifecycleAction");
        }
    }
}
