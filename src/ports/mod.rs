//! What the runner needs from the outside. The real adapters and the simulator implement these.

use std::collections::BTreeSet;
use std::error::Error;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;

use crate::roll::action::{CloudAction, Eviction, Outcome, RoleScriptRun, ScriptRun};
use crate::roll::alerts::{AlertRead, AlertSources};
use crate::roll::cluster::{ClusterView, NodeRef, PodRef};
use crate::roll::event::Entry;
use crate::roll::ids::{NodeName, RollId, WorkloadId};
use crate::roll::marks::{Mark, NodeMarks};
use crate::roll::node_leases::LeaseRead;
use crate::roll::read::ReadError;
use crate::roll::text::without_userinfo;
use crate::roll::time::{Duration, Timestamp};
use crate::roll::world::{ApiStatus, CloudScope, CloudView, Inspection, InspectionScope};

/// Everything that a runner reaches, apart from its journal.
pub struct Ports {
    pub cloud: Rc<dyn Cloud>,
    /// Absent with `--cloudonly`.
    pub cluster: Option<Rc<dyn Cluster>>,
    pub alerts: Rc<dyn Alerts>,
    pub shell: Rc<dyn Shell>,
    pub clock: Rc<dyn Clock>,
}

/// Every call ends by itself, with an error if need be. None is retried behind the runner's back
/// if it changes anything.
#[async_trait(?Send)]
pub trait Cloud {
    /// Whole or not at all, apart from `targets`: a missing page would look like a missing group.
    async fn read(&self, scope: &CloudScope) -> Result<CloudView, ReadError>;

    async fn act(&self, roll: &RollId, action: &CloudAction) -> Result<(), EffectError>;
}

#[async_trait(?Send)]
pub trait Cluster: Leases {
    /// The watch cache, unless it is incomplete or cut off.
    fn cache(&self) -> Result<Arc<ClusterView>, ReadError>;

    /// Returns once the cache's revision has moved since the last return, or it has been cut off or restored.
    async fn changed(&self);

    /// Succeeds only once the cache holds every change to nodes and pods that was made before the call. A watch can
    /// fall silent without an error, so nothing else shows that the cache is current.
    async fn sync_cache(&self) -> Result<(), ReadError>;

    async fn probe(&self) -> Result<ApiStatus, ReadError>;

    async fn inspect(&self, scope: &InspectionScope) -> Result<Inspection, ReadError>;

    /// Reads the Leases by which these nodes' kubelets show that they are alive.
    async fn node_leases(&self, nodes: &BTreeSet<NodeName>) -> Result<LeaseRead, ReadError>;

    /// A node that is gone, or is now another with the same name, needs nothing and is no error.
    async fn change_marks(&self, roll: &RollId, node: &NodeRef, change: MarkChange<'_>) -> Result<(), EffectError>;

    /// The same holds for a pod.
    async fn change_pod(&self, roll: &RollId, pod: &PodRef, change: PodChange<'_>) -> Result<(), EffectError>;

    async fn evict(&self, pod: &PodRef) -> Result<Eviction, EffectError>;
}

/// One Lease in the cluster.
#[async_trait(?Send)]
pub trait Leases {
    async fn read_lease(&self) -> Result<Option<Lease>, ReadError>;

    /// Writes the Lease, or deletes it if there is no holder. False if it is no longer as `seen`.
    async fn swap_lease(&self, seen: Option<&Lease>, holder: Option<&Holder>) -> Result<bool, ReadError>;
}

#[async_trait(?Send)]
pub trait Alerts {
    /// Ends by itself, however the sources behave.
    async fn read_alerts(&self, sources: &AlertSources) -> AlertRead;
}

#[async_trait(?Send)]
pub trait Shell {
    /// Ends within the command's timeout, and kills it if dropped. An error quotes none of its output.
    async fn run(&self, roll: &RollId, command: &ScriptRun) -> Result<(), String>;

    async fn run_before_role(&self, roll: &RollId, command: &RoleScriptRun) -> Result<(), String>;
}

#[async_trait(?Send)]
pub trait Journal {
    /// All of the entries are durable when this returns `Ok`. It may wait long for that.
    async fn append(&mut self, entries: &[Entry]) -> Result<(), AppendError>;

    /// Whether its last writer may still be alive, on another machine.
    fn is_shared(&self) -> bool {
        false
    }
}

/// A folder of objects that are each written once, as in S3.
#[async_trait(?Send)]
pub trait Objects {
    /// False if there is one of that name. It is never retried behind the caller's back.
    async fn create(&self, name: &str, bytes: &[u8]) -> Result<bool, EffectError>;

    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, ReadError>;

    /// The names that end in `.jsonl`, in order.
    async fn names_after(&self, name: &str) -> Result<Vec<String>, ReadError>;

    /// The first name with this prefix, at a cost that does not depend on how many there are.
    async fn first_name(&self, prefix: &str) -> Result<Option<String>, ReadError>;
}

/// A group of one instance that is made only to see what Auto Scaling does with it.
#[derive(Clone, Copy, Debug)]
pub struct ScratchGroup {
    /// Its minimum size is no instance and its maximum two. Otherwise both are one.
    pub has_leeway: bool,
    /// The units of capacity that an instance fills.
    pub weight: u32,
    /// A termination hook that is named as kOps's is, and lasts an hour.
    pub has_hook: bool,
    /// Of one instance.
    pub has_warm_pool: bool,
    /// A classic one, whose health checks the group obeys.
    pub has_balancer: bool,
}

/// The wall clock, which may jump either way. Timers are tokio's, which the simulator makes virtual.
pub trait Clock {
    fn now(&self) -> Timestamp;
}

#[derive(Clone, Copy)]
pub enum MarkChange<'a> {
    Add(&'a BTreeSet<Mark>),
    Remove(&'a BTreeSet<Mark>),
}

impl MarkChange<'_> {
    pub fn apply_to(self, marks: &mut NodeMarks) {
        match self {
            Self::Add(added) => marks.add(added),
            Self::Remove(removed) => marks.remove(removed),
        }
    }
}

#[derive(Clone, Copy)]
pub enum PodChange<'a> {
    /// Takes the pod out of its ReplicaSet, which then starts a successor.
    Release {
        workload: &'a WorkloadId,
        revision: &'a str,
    },
    Restore {
        revision: &'a str,
    },
}

/// How long a Lease outlives its last renewal.
pub const LEASE_DURATION: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub holder: Holder,
    /// Changes with every write.
    pub version: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub roll: RollId,
    /// Names one process.
    pub runner: String,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum EffectError {
    #[error("{0}")]
    NotApplied(String),
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Refused(String),
}

impl From<EffectError> for Outcome {
    fn from(error: EffectError) -> Self {
        match error {
            EffectError::NotApplied(cause) => Self::NotApplied { cause },
            EffectError::Unknown(cause) => Self::Unknown { cause },
            EffectError::Refused(cause) => Self::Refused { cause },
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    #[error("{0}")]
    Failed(String),
    /// This version of noderoll must not write these entries, so trying again is of no use.
    #[error("{0}")]
    Refused(String),
    #[error("another process has appended to the shared journal")]
    Overtaken,
}

/// An error, then its cause, then the cause of that.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// An error with its causes, each said once. A library may quote a URL, so passwords are hidden.
pub fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in error.source().into_iter().flat_map(causes).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    without_userinfo(&text)
}

/// Why no connection could be made, if that is the error. The request was then never sent.
pub fn connect_failure(error: &(dyn Error + 'static)) -> Option<String> {
    let failure = causes(error).find_map(|cause| cause.downcast_ref::<hyper_util::client::legacy::Error>())?;
    failure.is_connect().then(|| format!("cannot connect: {}", with_causes(failure.source().unwrap_or(failure))))
}
