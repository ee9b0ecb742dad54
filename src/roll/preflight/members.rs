//! Control-plane members that the groups do not show.
//!
//! Quorum is judged by the control-plane groups. A member that is in none would not be missed, and the roll would take
//! down a second. So the state store and the Nodes are asked too, and the largest count holds.

use super::facts::{Findings, Preflight, Stale};
use crate::roll::cluster::{ClusterView, Node};
use crate::roll::finding::Check;
use crate::roll::fleet::{ControlPlane, Fleet, Group, Role};
use crate::roll::ids::InstanceId;
use crate::roll::plan::Plan;
use crate::roll::text::list;
use crate::roll::world::{CloudView, Machine};

const LABELS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

fn is_member(node: &Node) -> bool {
    LABELS.iter().any(|label| node.labels.contains_key(*label))
}

/// The control-plane Nodes whose instances are in no group. EC2 has to say whether they still run.
pub fn outside_groups<'a>(fleet: &'a Fleet, view: &'a ClusterView) -> impl Iterator<Item = (&'a Node, &'a InstanceId)> {
    let members = view.nodes().filter(|node| is_member(node)).filter_map(|node| Some((node, node.instance.as_ref()?)));
    members.filter(|(_, id)| fleet.groups().all(|group| group.instances.get(id).is_none()))
}

/// Those of them that still run, each with what is wrong. Where no group holds any member, the control plane is run
/// some other way, and a roll leaves it alone.
pub fn unaccounted(cloud: &CloudView, view: &ClusterView) -> Vec<(String, String)> {
    let runs = |id| matches!(cloud.machines.get(id), Some(Machine::Running { .. }));
    let strays = outside_groups(&cloud.fleet, view).filter(|(_, id)| has_member_groups(&cloud.fleet) && runs(*id));
    let why = |id| {
        format!(
            "it is a control-plane node, and {id} runs in none of the cluster's groups, so the quorum cannot be judged"
        )
    };
    strays.map(|(node, id)| (format!("node {}", node.name), why(id))).collect()
}

fn has_member_groups(fleet: &Fleet) -> bool {
    fleet.with_role(Role::ControlPlane).next().is_some()
}

impl Preflight<'_> {
    pub(super) fn check_members(&self, stale: &[Stale<'_>], plan: &mut Plan, found: &mut Findings) {
        let fleet = &self.cloud.fleet;
        let strays = self.view.map(|view| unaccounted(self.cloud, view)).unwrap_or_default();
        let mut by_nodes = fleet.control_plane().members as usize + strays.len();
        for (node, why) in strays {
            let remedy = "give its group the cluster's tags and k8s.io/role/control-plane, or remove the member";
            found.block(Check::MissingMember, node, why, remedy);
        }
        for group in fleet.groups().filter(|group| group.role != Role::ControlPlane) {
            let hosts = group.instances.live().filter_map(|instance| self.host(instance));
            let members: Vec<_> = hosts.filter(|host| is_member(host.node)).map(|host| &host.node.name).collect();
            if !members.is_empty() {
                by_nodes += members.len();
                found.add(
                    has_member_groups(fleet) || stale.iter().any(|stale| stale.group.name == group.name),
                    Check::MemberRole,
                    &group.name,
                    format!(
                        "it holds the control-plane node {}, and by its tags it would be rolled as a {} group",
                        list(members),
                        group.role
                    ),
                    "tag it k8s.io/role/control-plane",
                );
            }
        }
        self.stored_groups.iter().for_each(|(name, members)| self.check_stored_group(name, *members, found));
        let by_store = self.stored_groups.values().copied().fold(0, u32::saturating_add);
        plan.control_plane = ControlPlane::of(u32::try_from(by_nodes).unwrap_or(u32::MAX).max(by_store));
    }

    fn check_stored_group(&self, name: &str, members: u32, found: &mut Findings) {
        let fleet = &self.cloud.fleet;
        // Before kOps tagged a group with its instance group's name, that name only began the group's own.
        let begins = |group: &str| group.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
        let is_it =
            |group: &&Group| group.short_name == name || (*group.short_name == *group.name && begins(&group.name));
        let object = format!("instance group {name}");
        let remedy = "run `kops update cluster --yes`, and wait for the cluster to validate";
        match fleet.groups().find(is_it) {
            None if members > 0 => {
                let message =
                    "kOps has it as a control-plane member, and AWS has no group for it, so that member is down";
                found.block(Check::MissingMember, object, message, remedy);
            }
            None if !fleet.skipped.keys().any(|skipped| begins(skipped)) => {
                found.warn(Check::MissingGroup, object, "kOps has it, and AWS has no group for it", remedy);
            }
            Some(group) if members > 0 && group.role != Role::ControlPlane => {
                let message = format!(
                    "kOps has it in the control plane, and by its tags it would be rolled as a {} group",
                    group.role
                );
                found.block(Check::MemberRole, &group.name, message, "tag it k8s.io/role/control-plane");
            }
            Some(group) if group.desired < members => {
                let message = format!(
                    "kOps gives it {members} of the control plane's members, and its desired capacity is {}",
                    group.desired
                );
                found.block(Check::MissingMember, object, message, remedy);
            }
            _ => {}
        }
    }
}
