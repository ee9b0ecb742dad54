//! What the checks look at, and where they put what they find.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster_facts::ClusterFacts;
use crate::roll::cluster::{ClusterView, Host};
use crate::roll::finding::{Check, Finding};
use crate::roll::fleet::{Group, Instance};
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::strategy::{Rules, Strategy};
use crate::roll::world::{CloudView, Launchability, LifecycleHooks};

/// The instance groups that kOps's manifests name, each with how many control-plane members it must have.
pub type StoredGroups = BTreeMap<String, u32>;

/// What only preflight reads of AWS.
#[derive(Debug, Default)]
pub struct CloudFacts {
    /// The status of each instance refresh that is under way.
    pub refreshes: BTreeMap<GroupName, String>,
    /// Instances that upgrade-manager is working on.
    pub claimed: BTreeSet<InstanceId>,
    pub launchability: BTreeMap<GroupName, Launchability>,
    /// Of the bastions and the control plane.
    pub hooks: BTreeMap<GroupName, LifecycleHooks>,
    /// Calls that AWS refused, in its words.
    pub denied: Vec<String>,
    pub unread: Vec<String>,
}

pub struct Preflight<'a> {
    pub cloud: &'a CloudView,
    pub cloud_facts: &'a CloudFacts,
    /// Absent when Kubernetes is not read.
    pub view: Option<&'a ClusterView>,
    pub cluster_facts: &'a ClusterFacts,
    pub stored_groups: &'a StoredGroups,
    pub strategy: &'a Strategy,
    /// Blockers of these checks only warn.
    pub ignored: &'a BTreeSet<Check>,
}

#[derive(Default)]
pub(super) struct Findings {
    pub blockers: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

impl Findings {
    pub fn add(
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

    pub fn block(&mut self, check: Check, object: impl ToString, message: impl ToString, remedy: impl ToString) {
        self.add(true, check, object, message, remedy);
    }

    pub fn warn(&mut self, check: Check, object: impl ToString, message: impl ToString, remedy: impl ToString) {
        self.add(false, check, object, message, remedy);
    }
}

/// A group with the instances of it that the plan replaces.
pub(super) struct Stale<'a> {
    pub group: &'a Group,
    pub instances: Vec<&'a Instance>,
    pub rules: &'a Rules,
    /// How many of them may surge at once.
    pub surge: u32,
}

impl<'a> Preflight<'a> {
    pub(super) fn host(&self, instance: &Instance) -> Option<Host<'a>> {
        self.view?.host(&instance.id)
    }
}
