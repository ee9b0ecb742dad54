//! The cluster as Auto Scaling sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::drift::{LaunchSource, Reason, Target};
use super::ids::{GroupName, InstanceId, RollId};
use super::time::Timestamp;

/// Followed by a taint's key, this tag says that a group's nodes are meant to have that taint.
pub const DECLARED_TAINT: &str = "k8s.io/cluster-autoscaler/node-template/taint/";

/// Every group of the cluster. It cannot be narrowed: what the user picked is a `Selection`,
/// which holds no instances and so cannot be reasoned about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fleet {
    groups: BTreeMap<GroupName, Arc<Group>>,
    /// Groups that carry the cluster's tag but are not ours to roll, and why.
    pub skipped: BTreeMap<GroupName, String>,
    /// Groups whose role tags name no role we know, with those tags.
    pub unknown_roles: BTreeMap<GroupName, String>,
}

impl Fleet {
    pub fn add(&mut self, group: impl Into<Arc<Group>>) {
        let group = group.into();
        self.groups.insert(group.name.clone(), group);
    }

    pub fn group(&self, name: &GroupName) -> Option<&Group> {
        self.groups.get(name).map(Arc::as_ref)
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values().map(Arc::as_ref)
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Group> {
        self.groups().filter(move |group| group.role == role)
    }

    pub fn control_plane(&self) -> ControlPlane {
        let sizes = self.with_role(Role::ControlPlane).map(|group| group.desired);
        ControlPlane::of(sizes.fold(0, u32::saturating_add))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ControlPlane {
    /// Zero where the provider runs the control plane.
    pub members: u32,
    pub highly_available: bool,
}

impl ControlPlane {
    pub fn of(members: u32) -> Self {
        Self { members, highly_available: members >= 3 }
    }
}

/// Declared in the order in which roles are rolled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Bastion,
    ControlPlane,
    #[serde(rename = "apiserver")]
    ApiServer,
    Node,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Bastion, Self::ControlPlane, Self::ApiServer, Self::Node];

    /// Reads every spelling kOps has used, in any letter case.
    pub fn parse(text: &str) -> Option<Self> {
        match text.trim().to_lowercase().replace('-', "").as_str() {
            "bastion" => Some(Self::Bastion),
            "controlplane" | "master" => Some(Self::ControlPlane),
            "apiserver" => Some(Self::ApiServer),
            "node" => Some(Self::Node),
            _ => None,
        }
    }

    /// Goes one instance at a time and terminates first, whatever the budgets say.
    pub fn is_serial(self) -> bool {
        matches!(self, Self::Bastion | Self::ControlPlane)
    }

    pub fn has_nodes(self) -> bool {
        self != Self::Bastion
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bastion => "bastion",
            Self::ControlPlane => "control-plane",
            Self::ApiServer => "apiserver",
            Self::Node => "node",
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: GroupName,
    /// Tells this group from a namesake in another account or region.
    pub arn: String,
    /// What kOps or eksctl calls it.
    pub short_name: String,
    pub role: Role,
    pub min: u32,
    pub max: u32,
    pub desired: u32,
    pub target: Target,
    pub zones: BTreeSet<String>,
    /// A tag that another roller keeps on a group while it works.
    pub other_roller_tag: Option<String>,
    /// Its tags offer it to cluster-autoscaler.
    pub is_autoscaled: bool,
    /// The keys of the taints that its tags say its nodes have.
    pub declared_taints: BTreeSet<String>,
    /// The group replaces instances that its load balancers call unhealthy.
    pub obeys_balancer_health: bool,
    pub balancers: BTreeSet<Balancer>,
    pub has_warm_pool: bool,
    /// The types that its mixed instances policy lists. Empty where the template or a set of attributes decides.
    pub instance_types: BTreeSet<String>,
    pub features: Features,
    pub suspended: BTreeSet<Process>,
    /// What the group's tags say that some roll changed and has not undone.
    pub marks: GroupMarks,
    pub instances: Instances,
}

impl Group {
    /// Why the group would no longer launch such an instance, whatever its template.
    pub fn why_no_longer_listed(&self, instance: &Instance) -> Option<Reason> {
        let lacks =
            |listed: &BTreeSet<String>, own: &str| !own.is_empty() && !listed.is_empty() && !listed.contains(own);
        let what = if lacks(&self.instance_types, &instance.instance_type) {
            format!("instance type {}", instance.instance_type)
        } else if lacks(&self.zones, &instance.zone) {
            format!("zone {}", instance.zone)
        } else {
            return None;
        };
        Some(Reason::NoLongerListed { what })
    }
}

/// What only a plan and its preflight ask about a group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Features {
    pub is_of_kops: bool,
    /// What its sizes count, such as `vcpu`, where that is not instances or their weights.
    pub capacity_type: Option<String>,
    /// Those that count towards AWS's limit, leaving out a roll's own.
    pub tags: usize,
    /// An instance that it scales in goes back to its warm pool.
    pub reuses_instances: bool,
    /// The settings by which it terminates instances without a drain, as AWS names them.
    pub self_replacement: Vec<&'static str>,
    /// Those that are no load balancer, such as VPC Lattice target groups.
    pub other_traffic_sources: Vec<String>,
}

impl Features {
    pub const TAG_LIMIT: usize = 50;

    /// How many growths at once its tags have room for. Each needs one, and another may be on its way out. A roll
    /// that grows and is aborted needs up to five besides.
    pub fn most_growths(&self) -> u32 {
        u32::try_from(Self::TAG_LIMIT.saturating_sub(self.tags.saturating_add(5)) / 2).unwrap_or(u32::MAX)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GroupMarks {
    pub suspended: BTreeSet<Process>,
    pub raised_max: Option<RaisedMax>,
    /// For each instance that the group was grown for, the desired capacity that it was raised to.
    pub grown: BTreeMap<InstanceId, u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub barrier: Option<ReadBarrier>,
}

/// A tag that a roll writes only to see it come back: a read that shows it is no older than `at`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReadBarrier {
    pub roll: RollId,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RaisedMax {
    pub from: u32,
    pub to: u32,
}

/// A group's instances, keyed by id, so an entry that a reply repeats is still one instance.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instances(BTreeMap<InstanceId, Instance>);

impl Instances {
    pub fn get(&self, id: &InstanceId) -> Option<&Instance> {
        self.0.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Instance> {
        self.0.values()
    }

    pub fn live(&self) -> impl Iterator<Item = &Instance> {
        self.iter().filter(|instance| instance.lifecycle.is_live())
    }
}

impl FromIterator<Instance> for Instances {
    fn from_iter<T: IntoIterator<Item = Instance>>(entries: T) -> Self {
        let mut instances = BTreeMap::<InstanceId, Instance>::new();
        for entry in entries {
            // Where two entries disagree, believe the one that promises less.
            let promise = |instance: &Instance| (instance.lifecycle == Lifecycle::InService, instance.healthy);
            if instances.get(&entry.id).is_none_or(|known| promise(&entry) < promise(known)) {
                instances.insert(entry.id.clone(), entry);
            }
        }
        Self(instances)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub id: InstanceId,
    pub instance_type: Arc<str>,
    pub zone: Arc<str>,
    pub lifecycle: Lifecycle,
    /// From scale-in.
    pub protected: bool,
    /// Auto Scaling's own verdict.
    pub healthy: bool,
    pub source: Option<LaunchSource>,
    /// Units of desired capacity that it fills.
    pub weight: u32,
}

impl Target {
    /// Missing launch data never counts as current.
    pub fn is_run_by(&self, instance: &Instance) -> bool {
        self.sources_for(&instance.instance_type).any(|source| instance.source.as_ref() == Some(source))
    }

    pub fn drift_of(&self, instance: &Instance) -> Option<Reason> {
        (!self.is_run_by(instance)).then(|| Reason::Drift {
            runs: instance.source.clone(),
            target: self.sources_for(&instance.instance_type).next().cloned(),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Lifecycle {
    Pending,
    InService,
    EnteringStandby,
    Standby,
    /// kOps took it out of the group to surge, and left it running.
    Detached,
    /// Any of the Terminating states, as AWS spells it.
    Terminating(String),
    /// Warm, detaching, or a state we do not know: neither capacity nor ours to touch.
    Other(String),
}

impl Lifecycle {
    pub const IN_HOOK: &str = "Terminating:Wait";
    /// Its termination hook was abandoned. It runs on until it is terminated again.
    pub const RETAINED: &str = "Terminating:Retained";

    pub fn is_in_termination_hook(&self) -> bool {
        matches!(self, Self::Terminating(state) if state == Self::IN_HOOK)
    }

    pub fn is_retained(&self) -> bool {
        matches!(self, Self::Terminating(state) if state == Self::RETAINED)
    }

    pub fn fills_desired(&self) -> bool {
        matches!(self, Self::Pending | Self::InService)
    }

    /// Runs pods, but the group has replaced it or will.
    pub fn is_set_aside(&self) -> bool {
        matches!(self, Self::EnteringStandby | Self::Standby | Self::Detached)
    }

    pub fn is_live(&self) -> bool {
        self.fills_desired() || self.is_set_aside()
    }
}

impl fmt::Display for Lifecycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Terminating(state) | Self::Other(state) => f.write_str(state),
            named => write!(f, "{named:?}"),
        }
    }
}

/// The Auto Scaling processes that matter to a roll, spelled as AWS does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Process {
    Launch,
    Terminate,
    AddToLoadBalancer,
    AZRebalance,
    HealthCheck,
}

impl Process {
    /// While one of these is suspended, an instance cannot be replaced.
    pub const NEEDED: [Self; 3] = [Self::Launch, Self::Terminate, Self::AddToLoadBalancer];

    /// While one of these is suspended, a dead instance stays dead.
    pub const HEALING: [Self; 2] = [Self::HealthCheck, Self::Launch];

    pub fn parse(name: &str) -> Option<Self> {
        let mut all = Self::NEEDED.into_iter().chain([Self::AZRebalance, Self::HealthCheck]);
        all.find(|process| process.to_string() == name)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Balancer {
    /// By ARN.
    TargetGroup(String),
    /// By name.
    Classic(String),
}

impl Balancer {
    pub fn name(&self) -> &str {
        match self {
            Self::TargetGroup(arn) => arn.split('/').nth(1).unwrap_or(arn),
            Self::Classic(name) => name,
        }
    }
}

impl fmt::Display for Balancer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TargetGroup(_) => write!(f, "target group {}", self.name()),
            Self::Classic(name) => write!(f, "load balancer {name}"),
        }
    }
}
