//! What has been read of the world, and what the decider asks to have read next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::actor::Actor;
use super::cluster::ClusterView;
use super::fleet::{Balancer, Fleet, Instance};
use super::ids::{GroupName, InstanceId, NodeName, Uid};
use super::time::{Duration, Timestamp};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ReadError {
    /// Timed out or away. Nothing may be concluded; try again.
    #[error("{0}")]
    Unavailable(String),
    /// The other side is there, and asks for patience.
    #[error("{0}")]
    Throttled(String),
    /// The credentials are missing or expired, or lack a permission.
    #[error("{0}")]
    Denied(String),
}

/// A read and its times. Only `asked` may be compared with an act, since the reply can show any moment after it.
#[derive(Clone, Debug)]
pub struct Timed<T> {
    pub asked: Timestamp,
    pub answered: Timestamp,
    pub value: T,
}

impl<T> Timed<T> {
    pub fn took(&self) -> Duration {
        self.answered.duration_since(self.asked)
    }
}

/// Everything that the decider may know besides the roll itself.
pub struct World<'a> {
    /// The last read that succeeded whole.
    pub cloud: Option<&'a Timed<CloudView>>,
    /// Set while the latest read is a failed one.
    pub cloud_error: Option<&'a ReadError>,
    pub cluster: Result<(Arc<ClusterView>, &'a ApiStatus), ReadError>,
    /// Live reads, by the instance they were made for.
    pub inspections: &'a BTreeMap<InstanceId, Timed<Result<Inspection, ReadError>>>,
    /// The latest attempt to prove that the watch cache is current.
    pub cache_sync: Option<&'a Timed<Result<(), ReadError>>>,
    /// The latest append to the journal that took too long for its decision to be acted on.
    pub slow_append: Option<&'a Timed<()>>,
    /// The machine this process runs on.
    pub own_host: &'a OwnHost,
    /// Why no further update is to begin. The roll pauses once those in flight are done.
    pub pause_wanted: Option<&'a Actor>,
}

#[derive(Clone, Debug, Default)]
pub struct OwnHost {
    pub instance: Option<InstanceId>,
    pub node: Option<NodeName>,
}

impl OwnHost {
    pub fn instance_in(&self, view: Option<&ClusterView>) -> Option<InstanceId> {
        let by_node = || view?.node(self.node.as_ref()?)?.instance.clone();
        self.instance.clone().or_else(by_node)
    }
}

#[derive(Clone, Debug, Default)]
pub struct CloudView {
    pub fleet: Fleet,
    pub machines: BTreeMap<InstanceId, Machine>,
    /// The AMIs of those machines.
    pub images: BTreeMap<InstanceId, Arc<str>>,
    pub details: BTreeMap<GroupName, GroupDetail>,
    pub warm_pools: BTreeMap<GroupName, Vec<Instance>>,
    /// The newest failed launch, if any, of each group that was asked about.
    pub failures: BTreeMap<GroupName, Option<LaunchFailure>>,
}

/// What a cloud read covers besides the fleet. Each part costs calls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CloudScope {
    pub machines: BTreeSet<InstanceId>,
    pub details: BTreeSet<GroupName>,
    pub warm_pools: BTreeSet<GroupName>,
    pub failures: BTreeSet<GroupName>,
}

impl CloudScope {
    pub fn covers(&self, other: &Self) -> bool {
        self.machines.is_superset(&other.machines)
            && self.details.is_superset(&other.details)
            && self.warm_pools.is_superset(&other.warm_pools)
            && self.failures.is_superset(&other.failures)
    }

    pub fn add(&mut self, other: Self) {
        self.machines.extend(other.machines);
        self.details.extend(other.details);
        self.warm_pools.extend(other.warm_pools);
        self.failures.extend(other.failures);
    }
}

/// An instance as EC2 sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Machine {
    Running {
        launched: Option<Timestamp>,
    },
    ShuttingDown,
    Terminated,
    /// Too new, or long gone.
    Unlisted,
}

#[derive(Clone, Debug, Default)]
pub struct GroupDetail {
    /// Every target of each load balancer that the group lists or has an instance in.
    pub targets: BTreeMap<Balancer, BTreeMap<InstanceId, TargetState>>,
    pub delays: Delays,
}

impl GroupDetail {
    pub fn serving(&self, instance: &InstanceId) -> impl Iterator<Item = &Balancer> {
        let healthy = self.targets.iter().filter(|(_, targets)| targets.get(instance) == Some(&TargetState::Healthy));
        healthy.map(|(balancer, _)| balancer)
    }

    /// Whether the load balancer still exists, and the instance is no healthy target of it.
    pub fn is_unserved_by(&self, balancer: &Balancer, instance: &InstanceId) -> bool {
        self.targets.get(balancer).is_some_and(|targets| targets.get(instance) != Some(&TargetState::Healthy))
    }

    /// Whether `instance` is the balancer's only healthy target, not counting those on their way out.
    pub fn is_last_target(
        &self,
        balancer: &Balancer,
        instance: &InstanceId,
        going: impl Fn(&InstanceId) -> bool,
    ) -> bool {
        let Some(targets) = self.targets.get(balancer) else { return false };
        let stays =
            |(id, state): (&InstanceId, &TargetState)| id != instance && *state == TargetState::Healthy && !going(id);
        targets.get(instance) == Some(&TargetState::Healthy) && !targets.iter().any(stays)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetState {
    Healthy,
    Unhealthy,
    Draining,
}

/// How long AWS may rightly take, on top of the roll's own timeouts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delays {
    pub deregistration: Duration,
    pub launch_hook: Duration,
    pub termination_hook: Duration,
}

#[derive(Clone, Debug)]
pub struct LaunchFailure {
    pub at: Timestamp,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ApiStatus {
    /// The UID of the kube-system namespace.
    pub identity: Uid,
    pub minor_version: Option<u32>,
    /// What `/readyz` says, if it fails.
    pub unready: Option<String>,
}

/// Instances to read live, each with the node name that the cache has for it.
pub type InspectionScope = BTreeMap<InstanceId, Option<NodeName>>;

/// Some nodes and their pods, read from the API server and not from the cache.
#[derive(Clone, Debug)]
pub struct Inspection {
    pub covers: BTreeSet<InstanceId>,
    pub view: ClusterView,
    pub unready: Option<String>,
}

/// What the decider asks the runner to read next.
#[derive(Debug, Default)]
pub struct Needs {
    pub scope: CloudScope,
    /// A step waits for a new read of AWS.
    pub cloud_read: bool,
    /// A change in AWS is due, so poll faster.
    pub expects_cloud_change: bool,
    /// A step waits for proof that the watch cache is current.
    pub cache_sync: bool,
    pub inspections: BTreeMap<InstanceId, InspectionScope>,
}
