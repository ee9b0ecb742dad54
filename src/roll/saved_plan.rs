//! The file of `plan --out`: what a person has reviewed, so that `roll --plan` does that or nothing.
//!
//! It pins targets, selection and settings. It does not pin the groups' instances, which an autoscaler changes all day.
//! A release must go on reading the files of earlier ones, so a new field needs a default.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::drift::Target;
use super::event::{Access, RollSpec};
use super::fleet::Fleet;
use super::ids::{ClusterName, GroupName, InstanceId, NodeName};
use super::names::NodeNames;
use super::plan::Plan;
use super::selection::{Reviewed, Selection};
use super::settings::names_lacking;
use super::strategy::Strategy;
use super::text::list;

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedPlan {
    /// The format of this file.
    noderoll_plan: u32,
    pub cluster: ClusterName,
    pub access: Access,
    pub selection: Selection,
    /// As in the journal, a command is only its digest.
    pub strategy: Strategy,
    pub ignored_checks: BTreeSet<String>,
    groups: BTreeMap<GroupName, SavedGroup>,
    /// Of the instances that the selection names.
    nodes: BTreeMap<InstanceId, NodeName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SavedGroup {
    arn: String,
    target: Target,
}

impl SavedPlan {
    pub fn new(id: String, plan: &Plan, spec: &RollSpec, ignored_checks: BTreeSet<String>) -> Self {
        let warm = plan.groups.iter().flat_map(|group| &group.stale_warm);
        let instances = plan.updates.iter().map(|update| &update.instance).chain(warm).cloned().collect();
        let groups = spec.groups.iter();
        let nodes = spec.groups.values().flat_map(|group| group.nodes.clone());
        Self {
            noderoll_plan: FORMAT,
            cluster: spec.cluster.clone(),
            access: spec.access.clone(),
            selection: Selection { reviewed: Some(Reviewed { plan: id, instances }), ..spec.selection.clone() },
            strategy: spec.strategy.clone(),
            ignored_checks,
            nodes: nodes.filter(|(id, _)| spec.selection.named().any(|named| named == id)).collect(),
            groups: groups
                .map(|(name, group)| {
                    (name.clone(), SavedGroup { arn: group.arn.clone(), target: group.target.clone() })
                })
                .collect(),
        }
    }

    /// Whatever it does not know is refused, since that may be a limit.
    pub fn from_json(stored: &Value) -> Result<Self, String> {
        match stored["noderoll_plan"].as_u64() {
            Some(format) if format == u64::from(FORMAT) => {}
            Some(_) => return Err("a newer noderoll wrote it".to_owned()),
            None => return Err("it is not a file that `plan --out` wrote".to_owned()),
        }
        let plan = Self::deserialize(stored).map_err(|error| format!("it is damaged: {error}"))?;
        let unknown = names_lacking(stored, &serde_json::to_value(&plan).map_err(|error| error.to_string())?);
        match plan.selection.reviewed {
            _ if !unknown.is_empty() => Err(format!("it has settings that this noderoll lacks: {}", list(unknown))),
            None => Err("it is damaged: it lists no instances".to_owned()),
            Some(_) => Ok(plan),
        }
    }

    /// The selection with the ids that its node names stood for when the plan was made.
    pub fn resolve(&self, selection: &Selection) -> Selection {
        let mut names = NodeNames::default();
        self.nodes.iter().for_each(|(id, node)| names.add(id, node));
        selection.resolved(&names, |_| true)
    }

    /// What is no longer as it was reviewed, in words.
    pub fn moved(&self, fleet: &Fleet) -> Vec<String> {
        let changed = self.groups.iter().filter_map(|(name, saved)| match fleet.group(name) {
            None => Some(format!("group {name} is gone")),
            Some(group) if group.arn != saved.arn => {
                Some(format!("group {name} is another of that name: {}, not {}", group.arn, saved.arn))
            }
            Some(group) => (group.target != saved.target)
                .then(|| format!("the target of group {name} moved from {} to {}", saved.target, group.target)),
        });
        let added = fleet.groups().filter(|it| self.selection.picks_group(it) && !self.groups.contains_key(&it.name));
        changed.chain(added.map(|group| format!("group {} is new", group.name))).collect()
    }
}
