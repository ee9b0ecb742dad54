//! Checks of the groups and their instances.

use super::facts::{Findings, Preflight, Stale};
use crate::roll::finding::Check;
use crate::roll::fleet::{Instance, Lifecycle, Process, Role};
use crate::roll::strategy::SurgeBy;
use crate::roll::text::list;

impl Preflight<'_> {
    pub(super) fn check_group(&self, stale: &Stale<'_>, found: &mut Findings) {
        let (group, name) = (stale.group, &stale.group.name);
        for process in Process::NEEDED
            .iter()
            .filter(|process| group.suspended.contains(process) && !group.marks.suspended.contains(process))
        {
            let message = format!("its {process} process is suspended, so no instance can be replaced");
            found.block(
                Check::SuspendedProcess,
                name,
                message,
                format!("resume {process} with `aws autoscaling resume-processes`"),
            );
        }
        if group.target.base.is_none() {
            found.block(
                Check::MissingTemplate,
                name,
                "its launch template does not exist, or names an SSM parameter that cannot be read",
                "mend the template, or allow ssm:GetParameters for its parameter",
            );
        }
        if let Some(status) = self.cloud_facts.refreshes.get(name) {
            found.block(
                Check::InstanceRefresh,
                name,
                format!("an instance refresh is {status}"),
                "wait for it, or `aws autoscaling cancel-instance-refresh`",
            );
        }
        let protected: Vec<_> =
            stale.instances.iter().filter(|instance| instance.protected).map(|instance| &instance.id).collect();
        if !protected.is_empty() {
            let message = format!("scale-in protection does not stop a roll, and is set on {}", list(protected));
            found.warn(Check::ProtectedInstance, name, message, "to keep them, name the others with --instance");
        }
        self.check_other_rollers(stale, found);
        self.check_last_target(stale, found);
        self.check_nodes(stale, found);
    }

    fn check_other_rollers(&self, Stale { group, .. }: &Stale<'_>, found: &mut Findings) {
        let of_instance = |instance: &Instance| {
            let claimed = self.cloud_facts.claimed.contains(&instance.id).then_some("upgrade-manager");
            let roller =
                claimed.or(self.host(instance).is_some_and(|host| host.node.cycled_by_cyclops).then_some("cyclops"))?;
            Some(format!("{roller} has marked {}", instance.id))
        };
        let tagged = group.other_roller_tag.as_ref().map(|tag| format!("it has another roller's tag {tag}"));
        if let Some(sign) = tagged.or_else(|| group.instances.live().find_map(of_instance)) {
            found.block(
                Check::OtherRoller,
                &group.name,
                sign,
                "let that roller finish, or remove its mark if it has stopped",
            );
        }
    }

    fn check_last_target(&self, stale: &Stale<'_>, found: &mut Findings) {
        // Where the group is to have more instances, a second target is on its way.
        let Some(detail) = self
            .cloud
            .details
            .get(&stale.group.name)
            .filter(|_| stale.surges && stale.rules.surge_by == SurgeBy::Standby && stale.group.desired <= 1)
        else {
            return;
        };
        for id in stale.instances.iter().map(|instance| &instance.id) {
            for balancer in detail.serving(id).filter(|balancer| {
                stale.group.balancers.contains(balancer) && detail.is_last_target(balancer, id, |_| false)
            }) {
                let message = format!("{id} is the last healthy target of {balancer}, and Standby would take it out");
                found.block(
                    Check::LastTarget,
                    &stale.group.name,
                    message,
                    "pass --surge-by grow, which keeps it serving until its replacement does",
                );
            }
        }
    }

    fn check_nodes(&self, Stale { group, instances, .. }: &Stale<'_>, found: &mut Findings) {
        let nodeless = instances
            .iter()
            .filter(|instance| instance.lifecycle == Lifecycle::InService && self.host(instance).is_none());
        let nodeless: Vec<_> = nodeless.map(|instance| &instance.id).collect();
        if self.view.is_some() && group.role.has_nodes() && !nodeless.is_empty() {
            // One that never joined is a dud. A whole group of them is not made of nodes.
            let blocks = nodeless.len() > 1 && group.instances.iter().all(|instance| self.host(instance).is_none());
            let message = format!(
                "no Node has the provider id of {}, so there is nothing to drain before termination",
                list(nodeless)
            );
            found.add(
                blocks,
                Check::NoNodes,
                &group.name,
                message,
                "if these are not Kubernetes nodes, leave the group out of the selection",
            );
        }
    }

    pub(super) fn check_control_plane(&self, stale: &[Stale<'_>], found: &mut Findings) {
        let fleet = &self.cloud.fleet;
        if stale.iter().any(|stale| stale.group.role == Role::ControlPlane) {
            if !fleet.control_plane().highly_available {
                let message = "expect API downtime while each member is replaced";
                found.warn(
                    Check::ControlPlane,
                    "the control plane",
                    message,
                    "workloads keep running, and the roll waits for the API",
                );
            }
            for group in fleet.with_role(Role::ControlPlane).filter(|group| group.desired == 0) {
                found.warn(
                    Check::ControlPlane,
                    &group.name,
                    "it is scaled to zero",
                    "if etcd still counts it, one member is already down",
                );
            }
        }
        let Some(server) = self.cluster_facts.api.as_ref().and_then(|api| api.minor_version) else { return };
        for group in fleet.with_role(Role::Node) {
            let newest = group.instances.live().filter_map(|instance| self.host(instance)?.node.kubelet_minor).max();
            if let Some(kubelet) = newest.filter(|kubelet| *kubelet > server) {
                let message = format!("it runs kubelet 1.{kubelet}, which is newer than the API server, 1.{server}");
                found.warn(
                    Check::VersionSkew,
                    &group.name,
                    message,
                    "its canary halts the roll unless the control plane is upgraded first",
                );
            }
        }
    }
}
