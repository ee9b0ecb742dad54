//! The history of the simulated world, kept so that a read can lag.
//!
//! Kubernetes is a list of changes, which a watch cache follows at its own pace. AWS is a list of snapshots.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::roll::balancing::TargetState;
use crate::roll::cluster::{Attachment, ClusterView, Controller, DisruptionBudget, Node, Pod};
use crate::roll::fleet::{Group, Instance};
use crate::roll::ids::{InstanceId, NodeName, WorkloadId};
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::world::{Inspection, InspectionScope, LaunchFailure, Machine as Power};

/// One event of a Kubernetes watch.
#[derive(Clone)]
pub enum Change {
    Node(Node),
    NodeGone(NodeName),
    Pod(Pod),
    PodGone(Pod),
    Budget(String, DisruptionBudget),
    Controller(WorkloadId, Controller),
    Attached(Attachment),
    Detached(String),
}

/// All that AWS knows of one group at one moment.
pub struct Snapshot {
    pub group: Arc<Group>,
    pub warm: Vec<Instance>,
    pub power: BTreeMap<InstanceId, Power>,
    pub targets: BTreeMap<InstanceId, TargetState>,
    pub lacks_image: bool,
    pub failure: Option<LaunchFailure>,
}

#[derive(Default)]
pub struct Feed {
    /// No read lags further than this, so nothing older is kept.
    pub memory: Option<Duration>,
    changes: VecDeque<(Timestamp, Change)>,
    latest: ClusterView,
    /// For each group, oldest first.
    pub snapshots: BTreeMap<usize, Vec<(Timestamp, Snapshot)>>,
}

/// A watch cache that has followed the feed up to some point.
#[derive(Default)]
pub struct Watch {
    pub view: Arc<ClusterView>,
    position: usize,
}

impl Change {
    fn apply(self, view: &mut ClusterView) {
        match self {
            Self::Node(node) => view.put_node(node),
            Self::NodeGone(name) => view.remove_node(&name),
            Self::Pod(pod) => view.put_pod(pod),
            Self::PodGone(pod) => view.remove_pod(&pod),
            Self::Attached(attachment) => view.attachments.extend([(attachment.volume.clone(), attachment)]),
            Self::Detached(volume) => view.detach(&volume),
            Self::Controller(id, controller) => view.set_controller(id, Some(controller)),
            Self::Budget(name, budget) => view.set_budget(name, Some(budget)),
        }
    }
}

impl Watch {
    pub fn follow(&mut self, feed: &mut Feed, until: Timestamp) {
        if feed.memory.is_some() {
            feed.changes.drain(..std::mem::take(&mut self.position));
            let due = feed.changes.drain(..feed.changes.partition_point(|(at, _)| *at <= until));
            return due.for_each(|(_, change)| change.apply(Arc::make_mut(&mut self.view)));
        }
        for (_, change) in feed.changes.range(self.position..).take_while(|(at, _)| *at <= until) {
            change.clone().apply(Arc::make_mut(&mut self.view));
            self.position += 1;
        }
    }

    pub fn next_change(&self, feed: &Feed) -> Option<Timestamp> {
        feed.changes.get(self.position).map(|(at, _)| *at)
    }
}

impl Feed {
    pub fn push(&mut self, at: Timestamp, change: Change) {
        change.clone().apply(&mut self.latest);
        self.changes.push_back((at, change));
    }

    pub fn push_snapshot(&mut self, at: Timestamp, group: usize, snapshot: Snapshot) {
        let snapshots = self.snapshots.entry(group).or_default();
        snapshots.push((at, snapshot));
        let oldest_read = self.memory.map_or(Timestamp::MIN, |memory| after(at, -memory));
        snapshots.drain(..snapshots.partition_point(|(at, _)| *at <= oldest_read).saturating_sub(1));
    }

    /// The group as it was at `time`, and after each change since.
    pub fn snapshots_since(&self, group: usize, time: Timestamp) -> impl Iterator<Item = &Snapshot> {
        let snapshots = &self.snapshots[&group];
        let first = snapshots.partition_point(|(at, _)| *at <= time).saturating_sub(1);
        snapshots[first..].iter().map(|(_, snapshot)| snapshot)
    }

    pub fn inspect(&self, scope: &InspectionScope) -> Inspection {
        let mut view = ClusterView::default();
        for host in scope.keys().filter_map(|instance| self.latest.host(instance)) {
            view.put_node(host.node.clone());
            host.pods().for_each(|pod| view.put_pod(pod.clone()));
        }
        Inspection { covers: scope.keys().cloned().collect(), view, unready: None }
    }
}
