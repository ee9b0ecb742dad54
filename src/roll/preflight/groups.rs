//! Checks of the groups and their instances.

use super::facts::{Findings, Preflight, Stale};
use super::features;
use crate::roll::balancing::Reach;
use crate::roll::changes::Comparison;
use crate::roll::finding::Check;
use crate::roll::fleet::{Group, Instance, Lifecycle, Process, Role};
use crate::roll::selection::Selection;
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
        self.check_launchable(group, found);
        features::check(stale, found);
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
            found.warn(Check::ProtectedInstance, name, message, "to keep them, pass --exclude");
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
        let group = stale.group;
        let enters_standby = stale.surge > 0 && stale.rules.surge_by == SurgeBy::Standby;
        for balancer in group.balancers.iter().filter(|_| enters_standby) {
            let Some(targets) = self.cloud.targets.get(balancer) else {
                found.warn(Check::Unchecked, balancer, "its targets could not be read", "the roll checks them itself");
                continue;
            };
            for id in stale.instances.iter().map(|instance| &instance.id) {
                let reach = match targets.where_last(id, |_| false) {
                    // Where the group is to have more instances, a second target is on its way.
                    Some(reach @ Reach::Whole) if group.desired <= 1 => reach,
                    Some(reach @ Reach::Zone(_)) if !targets.may_gain_a_peer(group, id, reach) => reach,
                    _ => continue,
                };
                // A group that grows may launch in any of its zones.
                let remedy = if reach == Reach::Whole || group.zones.len() == 1 {
                    "pass --surge-by grow, which keeps it serving until its replacement does"
                } else {
                    "turn cross-zone balancing on, or give the zone a second target. --surge-by grow rolls it as it is, \
                     and may leave the zone without a target for one boot"
                };
                let message =
                    format!("{id} is the last healthy target of {}, and Standby would take it out", reach.of(balancer));
                found.block(Check::LastTarget, &group.name, message, remedy);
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

    /// For a plan that replaces workers.
    fn check_members_left_stale(&self, stale: &[Stale<'_>], found: &mut Findings) {
        let is_planned = |member: &Instance| stale.iter().flat_map(|it| &it.instances).any(|it| it.id == member.id);
        let is_left = |group: &&Group| {
            let mut drifted = group.instances.live().filter(|member| !group.target.is_run_by(member));
            let is_spared = |id| {
                self.strategy.skip_identical
                    && Comparison::of(group, self.cloud, &Selection::default()).identical.contains(id)
            };
            drifted.any(|member| !is_planned(member) && !is_spared(&member.id))
        };
        let left: Vec<_> = self.cloud.fleet.with_role(Role::ControlPlane).filter(is_left).collect();
        if !left.is_empty() {
            let names = list(left.iter().map(|group| &group.short_name));
            found.warn(
                Check::VersionSkew,
                "the control plane",
                format!("it stays stale ({names}), and workers would go ahead of it"),
                "if this upgrades Kubernetes, roll the control plane first",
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
        if stale.iter().any(|stale| stale.group.role == Role::Node) {
            self.check_members_left_stale(stale, found);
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
