//! A pod. A cluster may have 150,000, so every field here costs memory.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::budget::Labels;
use crate::roll::ids::{NodeName, Uid, WorkloadId};
use crate::roll::time::{Duration, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PodRef {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub uid: Uid,
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub id: PodRef,
    pub node: Option<NodeName>,
    /// For a DaemonSet's pod that the scheduler has not placed: the node that it was made for.
    pub meant_for: Option<Box<NodeName>>,
    pub owner: Owner,
    /// Absent for a pod that no roll follows: one that has no controller, runs to completion, or has opted out.
    pub member: Option<Arc<Member>>,
    pub priority: Priority,
    /// When it was bound to its node, or else when it was created. This is by the cluster's clock.
    pub since: Timestamp,
    pub ready: bool,
    pub finished: bool,
    /// Of the container that has restarted most.
    pub restarts: u32,
    pub fault: Option<Box<Fault>>,
    /// Until when it asks to be waited for rather than evicted. `Timestamp::MAX` is until it finishes.
    pub protected_until: Option<Timestamp>,
    /// The scheduler may put it, and so its successor, on a cordoned node.
    pub tolerates_cordon: bool,
    /// The names of its PersistentVolumeClaims, those of generic ephemeral volumes included.
    pub claims: Box<[String]>,
    /// The extended resources that it asks for.
    pub resources: Box<[String]>,
    /// The grace period, once the pod is being deleted.
    pub stopping: Option<Duration>,
}

impl Pod {
    /// An ordinary pod with no controller, which has only just been created.
    pub fn named(id: PodRef) -> Self {
        Self {
            id,
            node: None,
            meant_for: None,
            owner: Owner::Workload,
            member: None,
            priority: Priority::Ordinary,
            since: Timestamp::UNIX_EPOCH,
            ready: false,
            finished: false,
            restarts: 0,
            fault: None,
            protected_until: None,
            tolerates_cordon: false,
            claims: [].into(),
            resources: [].into(),
            stopping: None,
        }
    }

    pub(super) fn is_system(&self) -> bool {
        self.priority != Priority::Ordinary || matches!(self.owner, Owner::Mirror(_))
    }

    /// Must be gone before its node counts as drained.
    pub fn blocks_drain(&self) -> bool {
        self.owner == Owner::Workload && !self.finished
    }

    pub fn is_serving(&self) -> bool {
        self.ready && self.stopping.is_none()
    }

    /// It is meant to serve, and does not.
    pub fn is_down(&self) -> bool {
        !self.ready && !self.finished && self.stopping.is_none()
    }

    pub fn fault_kind(&self) -> Option<FaultKind> {
        self.fault.as_ref().map(|fault| fault.kind)
    }

    /// A container of it has ended or cannot start. It may be running again.
    pub fn has_crashed(&self) -> bool {
        self.fault_kind() > Some(FaultKind::Unschedulable)
    }

    /// The workload whose controller counts it.
    pub fn workload(&self) -> Option<&WorkloadId> {
        self.member.as_ref().filter(|member| !member.is_released).map(|member| &member.workload)
    }

    pub fn is_released(&self) -> bool {
        self.member.as_ref().is_some_and(|member| member.is_released)
    }

    /// Its state, as the rest of a sentence about it.
    pub fn plight(&self) -> String {
        let place = self.node.as_ref().map_or_else(String::new, |node| format!(" on node {node}"));
        match &self.fault {
            Some(fault) if fault.kind == FaultKind::Unschedulable => format!("cannot be scheduled: {}", fault.words),
            Some(fault) if self.restarts > 0 => format!("fails{place}: {}; restarts: {}", fault.words, self.restarts),
            Some(fault) => format!("fails{place}: {}", fault.words),
            None if self.node.is_none() => "is not scheduled yet".to_owned(),
            None => format!("is not Ready{place}"),
        }
    }
}

/// A pod's place in a workload. Most pods of a workload have the same, and the cache keeps one copy for them.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub workload: WorkloadId,
    /// The hash of the pod template, where its controller labels pods with one.
    pub revision: Option<String>,
    pub labels: Labels,
    /// A roll has taken it out of its ReplicaSet, so that a successor starts beside it.
    pub is_released: bool,
}

/// What the kubelet or the scheduler says has gone wrong.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    pub words: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    Unschedulable,
    /// A container has ended before, and may well be running now.
    Restarted,
    CrashLoop,
    /// The image cannot be pulled, or the container cannot be made.
    CannotStart,
    OutOfMemory,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    /// A static pod, by component: `kube-apiserver`, `etcd-manager-main`.
    Mirror(Arc<str>),
    /// As `namespace/name`.
    DaemonSet(Arc<str>),
    /// Any other controller, or none.
    Workload,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    NodeCritical,
    ClusterCritical,
    Ordinary,
}
