//! A workload: the pods of one controller. A Deployment counts as the controller of its ReplicaSets' pods.

use std::sync::Arc;

use super::pod::Pod;
use crate::roll::ids::Uid;
use crate::roll::time::{Duration, Timestamp};

/// The label by which a Deployment's ReplicaSet knows its pods.
pub const REVISION_LABEL: &str = "pod-template-hash";

/// What a Deployment, a StatefulSet or a ReplicaSet says of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Controller {
    pub wanted: u32,
    /// Why it cannot create a pod, in the words of the API server or its webhook.
    pub refusal: Option<String>,
    /// How long a pod must be Ready to count as available.
    pub min_ready: Duration,
    /// Why its own deploys would not run an extra pod now, as the rest of a sentence about it.
    pub why_no_extra_pod: Option<&'static str>,
}

/// A workload's unfinished pods, with the tallies that spare a decision from looking at each.
///
/// The lists are sorted vectors. Most workloads have a pod or two, and a B-tree would take a kilobyte for those.
#[derive(Clone, Debug, Default)]
pub struct WorkloadPods {
    all: Vec<Arc<Pod>>,
    notable: Vec<Arc<Pod>>,
    serving: u32,
    ailing: u32,
    /// Each with its number of pods.
    revisions: Vec<(String, u32)>,
    newest: Timestamp,
}

impl WorkloadPods {
    pub(super) const NONE: Self = Self {
        all: Vec::new(),
        notable: Vec::new(),
        serving: 0,
        ailing: 0,
        revisions: Vec::new(),
        newest: Timestamp::MIN,
    };

    pub fn get(&self, uid: &Uid) -> Option<&Pod> {
        Some(&self.all[place_of(&self.all, uid).ok()?])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pod> {
        self.all.iter().map(Arc::as_ref)
    }

    /// Those that do not serve, have restarted, or can be put on a cordoned node. Mostly there are none.
    pub fn notable(&self) -> impl Iterator<Item = &Pod> {
        self.notable.iter().map(Arc::as_ref)
    }

    pub fn down(&self) -> impl Iterator<Item = &Pod> {
        self.notable().filter(|pod| pod.is_down())
    }

    /// Pods that are stopping are among them.
    pub fn existing(&self) -> u32 {
        u32::try_from(self.all.len()).unwrap_or(u32::MAX)
    }

    pub fn serving(&self) -> u32 {
        self.serving
    }

    /// Of the pods that are not stopping.
    pub fn revisions(&self) -> impl Iterator<Item = &String> {
        self.revisions.iter().map(|(revision, _)| revision)
    }

    /// Those of which a pod serves.
    pub fn serving_revisions(&self) -> impl Iterator<Item = &String> {
        let down = |revision| self.down().filter(|pod| live_revision(pod) == Some(revision)).count();
        self.revisions
            .iter()
            .filter(move |(revision, count)| *count as usize > down(revision))
            .map(|(revision, _)| revision)
    }

    /// The latest `since` that any of its pods has had.
    pub fn newest(&self) -> Timestamp {
        self.newest
    }

    pub(super) fn is_ailing(&self) -> bool {
        self.ailing > 0
    }

    pub(super) fn insert(&mut self, pod: Arc<Pod>) {
        self.remove(&pod.id.uid);
        self.serving += u32::from(pod.is_serving());
        self.ailing += u32::from(is_ailing(&pod));
        self.newest = self.newest.max(pod.since);
        if let Some(revision) = live_revision(&pod) {
            match self.revisions.binary_search_by_key(&revision, |(known, _)| known) {
                Ok(place) => self.revisions[place].1 += 1,
                Err(place) => {
                    self.revisions.reserve_exact(1);
                    self.revisions.insert(place, (revision.clone(), 1));
                }
            }
        }
        if !pod.is_serving() || pod.restarts > 0 || pod.tolerates_cordon {
            put(&mut self.notable, pod.clone());
        }
        put(&mut self.all, pod);
    }

    pub(super) fn remove(&mut self, uid: &Uid) {
        let Some(pod) = take(&mut self.all, uid) else { return };
        take(&mut self.notable, uid);
        self.serving -= u32::from(pod.is_serving());
        self.ailing -= u32::from(is_ailing(&pod));
        self.revisions.retain_mut(|(revision, count)| {
            *count -= u32::from(live_revision(&pod) == Some(revision));
            *count > 0
        });
    }
}

fn place_of(pods: &[Arc<Pod>], uid: &Uid) -> Result<usize, usize> {
    pods.binary_search_by_key(&uid, |pod| &pod.id.uid)
}

fn put(pods: &mut Vec<Arc<Pod>>, pod: Arc<Pod>) {
    pods.insert(pods.partition_point(|other| other.id.uid < pod.id.uid), pod);
}

fn take(pods: &mut Vec<Arc<Pod>>, uid: &Uid) -> Option<Arc<Pod>> {
    place_of(pods, uid).ok().map(|place| pods.remove(place))
}

fn is_ailing(pod: &Pod) -> bool {
    pod.is_down() && (pod.restarts > 0 || pod.has_served)
}

fn live_revision(pod: &Pod) -> Option<&String> {
    pod.member.as_ref()?.revision.as_ref().filter(|_| pod.stopping.is_none())
}
