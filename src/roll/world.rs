//! What has been read of the world, and what the decider asks to have read next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::actor::Actor;
use super::alerts::{AlertSources, WatchedAlerts};
use super::balancing::{Targets, Unlisted};
use super::cluster::ClusterView;
use super::drift::LaunchSource;
use super::fleet::{Balancer, Fleet, Instance};
use super::ids::{GroupName, InstanceId, NodeName, Uid};
use super::image::{Image, ImageDetails};
use super::node_leases::NodeLeases;
use super::read::{ReadError, Timed};
use super::time::{Duration, Timestamp};

/// Every setting of a launch template version or a launch configuration, by name. User data may hold secrets, so only
/// its digest is here, and even that goes no further.
pub type LaunchSettings = BTreeMap<String, String>;

/// Everything that the decider may know besides the roll itself.
pub struct World<'a> {
    /// The last read that succeeded whole.
    pub cloud: Option<&'a Timed<CloudView>>,
    /// Set while the latest read is a failed one.
    pub cloud_error: Option<&'a ReadError>,
    /// The latest read of each load balancer, with the times of the read of AWS that it was part of.
    pub targets: &'a BTreeMap<Balancer, Timed<Targets>>,
    pub node_leases: &'a NodeLeases,
    pub cluster: Result<(Arc<ClusterView>, &'a ApiStatus), ReadError>,
    /// Live reads, by the instance they were made for.
    pub inspections: &'a BTreeMap<InstanceId, Timed<Result<Inspection, ReadError>>>,
    pub alerts: Option<&'a WatchedAlerts>,
    /// The latest attempt to prove that the watch cache is current.
    pub cache_sync: Option<&'a Timed<Result<(), ReadError>>>,
    /// The latest append to the journal that took too long for its decision to be acted on.
    pub slow_append: Option<&'a Timed<()>>,
    /// When a read or the watch last brought something.
    pub latest_news: Timestamp,
    /// The machine this process runs on.
    pub own_host: &'a OwnHost,
    /// Why no further update is to begin. The roll pauses once those in flight are done.
    pub pause_wanted: Option<&'a Actor>,
    /// When that is going to be so, if the roll is bound to a window or a freeze is coming.
    pub window_closes: Option<Timestamp>,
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
    /// `None` for one that no longer exists, or may not be read.
    pub launch_settings: BTreeMap<LaunchSource, Option<LaunchSettings>>,
    /// What EC2 says of the images of those two, by id, as far as it does. It comes with `launch_settings`.
    pub image_details: BTreeMap<String, ImageDetails>,
    pub details: BTreeMap<GroupName, GroupDetail>,
    /// Those that were asked about. This part alone may be incomplete, so that throttling does not waste what was read.
    pub targets: BTreeMap<Balancer, Targets>,
    pub launchability: BTreeMap<GroupName, Launchability>,
    pub warm_pools: BTreeMap<GroupName, Vec<Instance>>,
    /// The newest failed launch, if any, of each group that was asked about.
    pub failures: BTreeMap<GroupName, Option<LaunchFailure>>,
}

impl CloudView {
    pub fn image(&self, id: &str) -> Image {
        Image { id: id.to_owned(), details: self.image_details.get(id).cloned() }
    }
}

/// What a cloud read covers besides the fleet. Each part costs calls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CloudScope {
    pub machines: BTreeSet<InstanceId>,
    pub launch_settings: BTreeSet<LaunchSource>,
    /// AMIs to describe besides those that come with `launch_settings`.
    pub images: BTreeSet<String>,
    pub details: BTreeSet<GroupName>,
    /// What those details are to include.
    pub unlisted: Unlisted,
    pub targets: BTreeSet<Balancer>,
    pub launchability: BTreeSet<GroupName>,
    pub warm_pools: BTreeSet<GroupName>,
    pub failures: BTreeSet<GroupName>,
}

impl CloudScope {
    pub fn covers(&self, other: &Self) -> bool {
        self.machines.is_superset(&other.machines)
            && self.launch_settings.is_superset(&other.launch_settings)
            && self.images.is_superset(&other.images)
            && self.details.is_superset(&other.details)
            && self.targets.is_superset(&other.targets)
            && self.launchability.is_superset(&other.launchability)
            && self.warm_pools.is_superset(&other.warm_pools)
            && self.failures.is_superset(&other.failures)
    }

    pub fn add(&mut self, other: &Self) {
        self.machines.extend(other.machines.iter().cloned());
        self.launch_settings.extend(other.launch_settings.iter().cloned());
        self.images.extend(other.images.iter().cloned());
        if self.details.is_empty() {
            self.unlisted = other.unlisted.clone();
        }
        self.details.extend(other.details.iter().cloned());
        self.targets.extend(other.targets.iter().cloned());
        self.launchability.extend(other.launchability.iter().cloned());
        self.warm_pools.extend(other.warm_pools.iter().cloned());
        self.failures.extend(other.failures.iter().cloned());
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

/// Whether the template, the version and the image that a group launches all exist.
#[derive(Clone, Debug, PartialEq)]
pub enum Launchability {
    Launchable,
    /// With what is missing.
    Unlaunchable(String),
    /// A read was refused, in these words. That stops nothing, since the policy of the first release lacks it.
    Forbidden(String),
    /// The answers settle nothing, for this reason.
    Unknown(String),
}

#[derive(Clone, Debug, Default)]
pub struct GroupDetail {
    /// Each load balancer that the group lists or was found to have an instance in.
    pub balancers: BTreeSet<Balancer>,
    /// Set while the search for those that it does not list has yet to finish, with how it is going.
    pub search: Option<String>,
    pub delays: Delays,
    pub hooks: LifecycleHooks,
}

/// How long the slowest of a group's load balancers may rightly take, by its own settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delays {
    pub deregistration: Duration,
    /// To call a new target healthy.
    pub health_checks: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct LifecycleHooks {
    pub launch: HookTimeouts,
    pub termination: HookTimeouts,
    /// The termination hook that kOps installs for aws-node-termination-handler: its name and its timeout.
    pub of_kops: Option<(String, Duration)>,
}

/// How long a group's lifecycle hooks can hold an instance.
#[derive(Clone, Copy, Debug, Default)]
pub struct HookTimeouts {
    pub without_heartbeats: Duration,
    pub with_heartbeats: Duration,
}

impl HookTimeouts {
    pub fn can_be_extended(self) -> bool {
        self.with_heartbeats > self.without_heartbeats
    }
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
#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub scope: CloudScope,
    /// A step waits for a new read of AWS.
    pub cloud_read: bool,
    /// A change in AWS is due, so poll faster.
    pub expects_cloud_change: bool,
    /// A step waits for proof that the watch cache is current.
    pub cache_sync: bool,
    pub inspections: BTreeMap<InstanceId, InspectionScope>,
    /// The nodes whose Leases are to be watched.
    pub node_leases: BTreeSet<NodeName>,
    /// These are watched for the whole roll, so no step asks for them.
    pub alerts: Option<AlertSources>,
}

impl Needs {
    pub fn add(&mut self, other: &Self) {
        self.scope.add(&other.scope);
        self.cloud_read |= other.cloud_read;
        self.expects_cloud_change |= other.expects_cloud_change;
        self.cache_sync |= other.cache_sync;
        self.inspections.extend(other.inspections.clone());
        self.node_leases.extend(other.node_leases.iter().cloned());
    }
}
