//! The part of the fleet that the user asked to change.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::drift::Reason;
use super::fleet::{Fleet, Group, Role};
use super::ids::{GroupName, InstanceId};
use super::names::NodeNames;
use super::settings::syntax::{names, roles, switch, timeout};
use super::settings::{Declared, settings};
use super::text::{list, nearest};
use super::time::{Duration, Timestamp};

settings! {
    /// An empty set selects everything. Named groups add up; roles and instances narrow.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
    #[serde(default)]
    pub struct Selection {
        /// Roll only these kOps instance groups or eksctl node groups
        instance_groups: BTreeSet<String> = BTreeSet::new() => filter("instance-group", names("NAME")).open_to_http();
        /// Roll only these Auto Scaling groups
        asgs: BTreeSet<GroupName> = BTreeSet::new() => filter("asg", names("NAME")).open_to_http();
        /// Roll only these roles: bastion, control-plane, apiserver, node
        roles: BTreeSet<Role> = BTreeSet::new() => filter("instance-group-roles", roles()).open_to_http();
        /// Replace only these nodes, by node name or instance id
        instances: BTreeSet<InstanceId> = BTreeSet::new() => filter("instance", names("NODE")).open_to_http();
        /// Leave these nodes out
        excluded_instances: BTreeSet<InstanceId> = BTreeSet::new() => list("exclude", names("NODE")).open_to_http();
        /// Replace the selected instances even if they are up to date
        force: bool = false => one("force", switch()).open_to_http();
        /// Also replace instances older than this, such as 720h
        max_age: Option<Duration> = None => optional("max-age", timeout()).open_to_http();

        /// Groups whose instances go if launched before this time, or with none, before the roll.
        refreshed: BTreeMap<GroupName, Option<Timestamp>> = BTreeMap::new();
        /// By short name, the groups whose `drainAndTerminate` is false.
        excluded: BTreeSet<String> = BTreeSet::new();
        /// Where the cluster's is false, the groups whose own is true.
        only_terminates: Option<BTreeSet<String>> = None;
        /// With `--plan`, what that file lists.
        reviewed: Option<Reviewed> = None;
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reviewed {
    /// The id of the saved plan.
    pub plan: String,
    pub instances: BTreeSet<InstanceId>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SelectionError(String);

impl Selection {
    pub fn names_groups(&self) -> bool {
        !self.instance_groups.is_empty() || !self.asgs.is_empty()
    }

    pub fn picks_group(&self, group: &Group) -> bool {
        let named = self.instance_groups.contains(&group.short_name) || self.asgs.contains(&group.name);
        let holds_instance = || self.instances.iter().any(|id| group.instances.get(id).is_some());
        (!self.names_groups() || named)
            && !self.excludes(group)
            && (self.roles.is_empty() || self.roles.contains(&group.role))
            && (self.instances.is_empty() || holds_instance())
    }

    pub fn excludes(&self, group: &Group) -> bool {
        self.excluded.contains(&group.short_name)
            || self.only_terminates.as_ref().is_some_and(|only| !only.contains(&group.short_name))
    }

    pub fn picks_instance(&self, id: &InstanceId) -> bool {
        (self.instances.is_empty() || self.instances.contains(id)) && !self.excluded_instances.contains(id)
    }

    /// Under a saved plan, an instance that is on its target goes only if the plan lists it. So applying a plan twice
    /// replaces nothing twice, even with `--force`.
    pub fn admits(&self, id: &InstanceId, reason: &Reason) -> bool {
        matches!(reason, Reason::Drift { .. } | Reason::LeftInStandby) || self.has_reviewed(id)
    }

    pub fn forces(&self, id: &InstanceId) -> bool {
        self.force && self.has_reviewed(id)
    }

    fn has_reviewed(&self, id: &InstanceId) -> bool {
        self.reviewed.as_ref().is_none_or(|reviewed| reviewed.instances.contains(id))
    }

    /// The instances and nodes that it names, to pick them or to leave them out.
    pub fn named(&self) -> impl Iterator<Item = &InstanceId> {
        self.instances.iter().chain(&self.excluded_instances)
    }

    /// The same with instance ids for node names. Of several instances that have had a name, one that `is_meant` counts.
    pub fn resolved(&self, names: &NodeNames, is_meant: impl Fn(&InstanceId) -> bool) -> Self {
        let resolve = |name: &InstanceId| names.instances_named(name).find(|id| is_meant(id)).unwrap_or(name).clone();
        Self {
            instances: self.instances.iter().map(resolve).collect(),
            excluded_instances: self.excluded_instances.iter().map(resolve).collect(),
            ..self.clone()
        }
    }

    /// A name that matches nothing is a mistake, never an empty roll.
    pub fn check(&self, fleet: &Fleet, names: &NodeNames) -> Result<(), SelectionError> {
        let refuse = |message: String| Err(SelectionError(message));
        if let Some((group, tags)) = fleet.unknown_roles.first_key_value() {
            return refuse(format!(
                "group {group} has a role that noderoll does not know ({tags}), so it has no place in the order; \
                 tag it with one of k8s.io/role/bastion, control-plane, apiserver or node"
            ));
        }
        for name in &self.instance_groups {
            if !fleet.groups().any(|group| group.short_name == *name) {
                let known = list(fleet.groups().map(|group| &group.short_name));
                return refuse(format!("no instance group is named \"{name}\"; pass --instance-group one of: {known}"));
            }
        }
        for name in &self.asgs {
            if let Some(why) = fleet.skipped.get(name) {
                return refuse(format!("group {name} cannot be rolled: {why}"));
            } else if fleet.group(name).is_none() {
                let known = list(fleet.groups().map(|group| &group.name));
                return refuse(format!("the cluster has no Auto Scaling group \"{name}\"; pass --asg one of: {known}"));
            }
        }
        // A saved plan was checked when it was made. Its instances may have gone since, by its own work or another's.
        if self.reviewed.is_some() {
            return Ok(());
        }
        let picked = || fleet.groups().filter(|group| self.picks_group(group));
        let hint = |name: &str| {
            let instances = fleet.groups().flat_map(|group| group.instances.live());
            let known = instances.flat_map(|it| [names.name(&it.id), &it.id]).filter(|known| *known != name);
            nearest(name, known).map(|near| format!(", whose nearest match is {near}")).unwrap_or_default()
        };
        let holder = |id: &InstanceId| fleet.groups().find(|group| group.instances.get(id).is_some());
        if let Some(id) = self.instances.iter().find(|id| holder(id).is_none_or(|group| !self.picks_group(group))) {
            return refuse(format!("instance \"{id}\" is in none of the selected groups; check the name{}", hint(id)));
        }
        // A slip here would replace the very node that was to be spared.
        if let Some(id) = self.excluded_instances.iter().find(|id| holder(id).is_none()) {
            return refuse(format!("the cluster has no node \"{id}\" to exclude; check the name{}", hint(id)));
        }
        if picked().next().is_none()
            && fleet.groups().next().is_some()
            && !fleet.groups().any(|group| self.excludes(group))
        {
            let known = list(fleet.groups().map(|group| format!("{} ({})", group.short_name, group.role)));
            return refuse(format!("the selection matches no group; the cluster has: {known}"));
        }
        Ok(())
    }
}

/// As the flags that would give it.
impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let from_manifests = [
            ("forceRefresh of", list(self.refreshed.keys())),
            ("not", list(&self.excluded)),
            ("at most", list(self.only_terminates.iter().flatten())),
        ];
        let mut flags = self.as_flags();
        for (words, groups) in from_manifests.iter().filter(|(_, groups)| !groups.is_empty()) {
            flags.push(format!("{words} {}", groups.replace(", ", ",")));
        }
        flags.extend(self.reviewed.iter().map(|reviewed| format!("as in the saved plan {}", reviewed.plan)));
        if flags.is_empty() { f.write_str("everything stale") } else { f.write_str(&flags.join(" ")) }
    }
}
