//! What would stop the roll, and what might hurt, found before the first change.

mod groups;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::cluster::{ClusterView, Host, PodRef};
use super::fleet::{Group, Instance};
use super::ids::{GroupName, InstanceId, NodeName};
use super::plan::{Plan, SkippedGroup};
use super::strategy::{Rules, Strategy};
use super::world::CloudView;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Pdb,
    PdbOverlap,
    Rbac,
    SuspendedProcess,
    InstanceRefresh,
    OtherRoller,
    LastTarget,
    MissingTemplate,
    NoNodes,
    // The rest only ever warn.
    Iam,
    Unchecked,
    UnmanagedPod,
    EmptyDir,
    VolumeZone,
    ProtectedInstance,
    ControlPlane,
    VersionSkew,
}

impl Check {
    pub const BLOCKING: [Self; 9] = [
        Self::Pdb,
        Self::PdbOverlap,
        Self::Rbac,
        Self::SuspendedProcess,
        Self::InstanceRefresh,
        Self::OtherRoller,
        Self::LastTarget,
        Self::MissingTemplate,
        Self::NoNodes,
    ];
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pdb => "pdb",
            Self::PdbOverlap => "pdb-overlap",
            Self::Rbac => "rbac",
            Self::SuspendedProcess => "suspended-process",
            Self::InstanceRefresh => "instance-refresh",
            Self::OtherRoller => "other-roller",
            Self::LastTarget => "last-target",
            Self::MissingTemplate => "missing-template",
            Self::NoNodes => "no-nodes",
            Self::Iam => "iam",
            Self::Unchecked => "unchecked",
            Self::UnmanagedPod => "unmanaged-pod",
            Self::EmptyDir => "empty-dir",
            Self::VolumeZone => "volume-zone",
            Self::ProtectedInstance => "protected-instance",
            Self::ControlPlane => "control-plane",
            Self::VersionSkew => "version-skew",
        })
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Finding {
    pub check: Check,
    pub object: String,
    pub message: String,
    pub remedy: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}: {}; {}", self.check, self.object, self.message, self.remedy)
    }
}

/// What only preflight reads of AWS.
#[derive(Debug, Default)]
pub struct CloudFacts {
    /// The status of each instance refresh that is under way.
    pub refreshes: BTreeMap<GroupName, String>,
    /// Instances that upgrade-manager is working on.
    pub claimed: BTreeSet<InstanceId>,
    /// Calls that AWS refused, in its words.
    pub denied: Vec<String>,
    pub unread: Vec<String>,
}

/// What only preflight reads of Kubernetes.
#[derive(Debug, Default)]
pub struct ClusterFacts {
    pub api_minor: Option<u32>,
    /// What RBAC does not allow, such as `patch nodes`.
    pub denied: Vec<String>,
    /// The pods that the roll would evict.
    pub pods: Vec<PodFacts>,
    /// Budgets that need every one of their pods, by `namespace/name`, with that number.
    pub immovable_budgets: BTreeMap<String, i32>,
    pub unread: Vec<String>,
}

#[derive(Debug)]
pub struct PodFacts {
    pub pod: PodRef,
    pub node: NodeName,
    pub budgets: Vec<String>,
    pub has_controller: bool,
    pub has_empty_dir: bool,
    /// The zone to which one of its volumes ties it.
    pub zone: Option<String>,
}

pub struct Preflight<'a> {
    pub cloud: &'a CloudView,
    pub cloud_facts: &'a CloudFacts,
    /// Absent when Kubernetes is not read.
    pub view: Option<&'a ClusterView>,
    pub cluster_facts: &'a ClusterFacts,
    pub strategy: &'a Strategy,
    /// Blockers of these checks only warn.
    pub ignored: &'a BTreeSet<Check>,
}

#[derive(Default)]
struct Findings {
    blockers: Vec<Finding>,
    warnings: Vec<Finding>,
}

impl Findings {
    fn add(
        &mut self,
        blocks: bool,
        check: Check,
        object: impl ToString,
        message: impl ToString,
        remedy: impl ToString,
    ) {
        let finding =
            Finding { check, object: object.to_string(), message: message.to_string(), remedy: remedy.to_string() };
        if blocks { self.blockers.push(finding) } else { self.warnings.push(finding) }
    }

    fn block(&mut self, check: Check, object: impl ToString, message: impl ToString, remedy: impl ToString) {
        self.add(true, check, object, message, remedy);
    }

    fn warn(&mut self, check: Check, object: impl ToString, message: impl ToString, remedy: impl ToString) {
        self.add(false, check, object, message, remedy);
    }
}

/// A group with the instances of it that the plan replaces.
struct Stale<'a> {
    group: &'a Group,
    instances: Vec<&'a Instance>,
    rules: &'a Rules,
    surges: bool,
}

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

    fn host(&self, instance: &Instance) -> Option<Host<'a>> {
        self.view?.host(&instance.id)
    }
}
