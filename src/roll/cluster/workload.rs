//! A workload: the pods of one controller. A Deployment counts as the controller of its ReplicaSets' pods.

use std::collections::BTreeMap;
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
#[derive(Clone, Debug, Default)]
pub struct WorkloadPods {
    all: BTreeMap<Uid, Arc<Pod>>,
    notable: BTreeMap<Uid, Arc<Pod>>,
    serving: u32,
    crashing: u32,
    revisions: BTreeMap<String, u32>,
    newest: Timestamp,
}

impl WorkloadPods {
    pub(super) const NONE: Self = Self {
        all: BTreeMap::new(),
        notable: BTreeMap::new(),
        serving: 0,
        crashing: 0,
        revisions: BTreeMap::new(),
        newest: Timestamp::MIN,
    };

    pub fn get(&self, uid: &Uid) -> Option<&Pod> {
        self.all.get(uid).map(Arc::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pod> {
        self.all.values().map(Arc::as_ref)
    }

    /// Those that do not serve, have restarted, or can be put on a cordoned node. Mostly there are none.
    pub fn notable(&self) -> impl Iterator<Item = &Pod> {
        self.notable.values().map(Arc::as_ref)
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
        self.revisions.keys()
    }

    /// Those of which a pod serves.
    pub fn serving_revisions(&self) -> impl Iterator<Item = &String> {
        let down = |revision| self.down().filter(|pod| live_revision(pod) == Some(revision)).count();
        self.revisions
            .iter()
            .filter(move |(revision, count)| **count as usize > down(*revision))
            .map(|(revision, _)| revision)
    }

    /// The latest `since` that any of its pods has had.
    pub fn newest(&self) -> Timestamp {
        self.newest
    }

    pub(super) fn is_crashing(&self) -> bool {
        self.crashing > 0
    }

    pub(super) fn insert(&mut self, pod: Arc<Pod>) {
        self.remove(&pod.id.uid);
        self.serving += u32::from(pod.is_serving());
        self.crashing += u32::from(is_crashing(&pod));
        self.newest = self.newest.max(pod.since);
        if let Some(revision) = live_revision(&pod) {
            *self.revisions.entry(revision.clone()).or_default() += 1;
        }
        if !pod.is_serving() || pod.restarts > 0 || pod.tolerates_cordon {
            self.notable.insert(pod.id.uid.clone(), pod.clone());
        }
        self.all.insert(pod.id.uid.clone(), pod);
    }

    pub(super) fn remove(&mut self, uid: &Uid) {
        let Some(pod) = self.all.remove(uid) else { return };
        self.notable.remove(uid);
        self.serving -= u32::from(pod.is_serving());
        self.crashing -= u32::from(is_crashing(&pod));
        if let Some(count) = live_revision(&pod).and_then(|revision| self.revisions.get_mut(revision)) {
            *count -= 1;
            self.revisions.retain(|_, count| *count > 0);
        }
    }
}

fn is_crashing(pod: &Pod) -> bool {
    pod.is_down() && pod.restarts > 0
}

fn live_revision(pod: &Pod) -> Option<&String> {
    pod.member.as_ref()?.revision.as_ref().filter(|_| pod.stopping.is_none())
}
