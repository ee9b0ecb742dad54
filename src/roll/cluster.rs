//! The cluster as Kubernetes sees it, cut down to the fields a roll uses.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ids::{InstanceId, NodeName, Uid};
use super::marks::{Mark, NodeMarks};
use super::time::{Duration, Timestamp};

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: NodeName,
    pub uid: Uid,
    /// From the provider id.
    pub instance: Option<InstanceId>,
    /// It has no provider id at all, so it could be any instance.
    pub anonymous: bool,
    pub created: Timestamp,
    pub ready: bool,
    /// When Ready last changed, which shows a flap that fell between two looks.
    pub ready_changed: Option<Timestamp>,
    pub network_unavailable: bool,
    /// It still has the not-ready taint, which the node controller lifts a moment after Ready.
    pub awaits_controller: bool,
    pub needs_update: bool,
    pub labels: BTreeMap<String, String>,
    pub cycled_by_cyclops: bool,
    pub kubelet_minor: Option<u32>,
    pub marks: NodeMarks,
}

impl Node {
    pub fn is_cordoned(&self) -> bool {
        self.marks.present.contains(&Mark::Cordon)
    }

    pub fn reference(&self) -> NodeRef {
        NodeRef { name: self.name.clone(), uid: self.uid.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeRef {
    pub name: NodeName,
    pub uid: Uid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    pub owner: Owner,
    pub priority: Priority,
    pub ready: bool,
    pub finished: bool,
    /// It asks to be waited for rather than evicted.
    pub do_not_disrupt: bool,
    /// The scheduler may put it, and so its successor, on a cordoned node.
    pub tolerates_cordon: bool,
    /// How many persistent volumes it claims.
    pub claims: usize,
    /// The grace period, once the pod is being deleted.
    pub stopping: Option<Duration>,
}

impl Pod {
    fn is_system(&self) -> bool {
        self.priority != Priority::Ordinary || matches!(self.owner, Owner::Mirror(_))
    }

    /// Must be gone before its node counts as drained.
    pub fn blocks_drain(&self) -> bool {
        self.owner == Owner::Workload && !self.finished
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    /// A static pod, by component: `kube-apiserver`, `etcd-manager-main`.
    Mirror(Arc<str>),
    /// As `namespace/name`.
    DaemonSet(Arc<str>),
    Workload,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    NodeCritical,
    ClusterCritical,
    Ordinary,
}

/// A PodDisruptionBudget's status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DisruptionBudget {
    pub allowed: i32,
    pub healthy: i32,
    pub required: i32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub node: NodeName,
    pub volume: String,
}

/// Boxed, since half of a B-tree's slots are empty.
type Pods = BTreeMap<Uid, Box<Pod>>;

/// A node with the pods bound to it.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub node: &'a Node,
    view: &'a ClusterView,
}

impl<'a> Host<'a> {
    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.view.pods.get(&self.node.name).into_iter().flat_map(BTreeMap::values).map(|pod| &**pod)
    }
}

const NEWCOMERS_KEPT: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    nodes: BTreeMap<NodeName, Node>,
    names: BTreeMap<InstanceId, BTreeSet<NodeName>>,
    pods: BTreeMap<NodeName, Pods>,
    /// The instances whose Nodes were created last.
    newcomers: BTreeSet<(Timestamp, InstanceId)>,
    cluster_critical: BTreeMap<Uid, Pod>,
    /// By `namespace/name`.
    pub budgets: BTreeMap<String, DisruptionBudget>,
    /// By the VolumeAttachment's name.
    pub attachments: BTreeMap<String, Attachment>,
    /// Counts the changes that may end a wait. Most pods' comings and goings end none.
    pub revision: u64,
}

impl ClusterView {
    pub fn put_node(&mut self, node: Node) {
        if self.nodes.get(&node.name) == Some(&node) {
            return;
        }
        self.remove_node(&node.name);
        if let Some(instance) = &node.instance {
            self.names.entry(instance.clone()).or_default().insert(node.name.clone());
            self.newcomers.insert((node.created, instance.clone()));
            if self.newcomers.len() > NEWCOMERS_KEPT {
                self.newcomers.pop_first();
            }
        }
        self.nodes.insert(node.name.clone(), node);
    }

    pub fn remove_node(&mut self, name: &NodeName) {
        self.revision += 1;
        if let Some(instance) = self.nodes.remove(name).and_then(|node| node.instance)
            && let Some(names) = self.names.get_mut(&instance)
        {
            names.remove(name);
            if names.is_empty() {
                self.names.remove(&instance);
            }
        }
    }

    pub fn put_pod(&mut self, mut pod: Pod) {
        let node = pod.node.as_ref().and_then(|name| self.nodes.get(name));
        self.revision += u64::from(pod.is_system() || (pod.stopping.is_none() && node.is_some_and(Node::is_cordoned)));
        // One copy of the name for all of a node's pods.
        pod.node = node.map(|node| node.name.clone()).or(pod.node);
        if pod.priority == Priority::ClusterCritical {
            self.cluster_critical.insert(pod.id.uid.clone(), pod.clone());
        }
        if let Some(node) = pod.node.clone() {
            self.pods.entry(node).or_default().insert(pod.id.uid.clone(), Box::new(pod));
        }
    }

    pub fn remove_pod(&mut self, pod: &Pod) {
        self.cluster_critical.remove(&pod.id.uid);
        self.revision += u64::from(pod.is_system());
        if let Some(node) = &pod.node
            && let Some(pods) = self.pods.get_mut(node)
        {
            pods.remove(&pod.id.uid);
            self.revision += u64::from(
                pod.tolerates_cordon || !pods.values().any(|pod| pod.blocks_drain() && !pod.tolerates_cordon),
            );
            if pods.is_empty() {
                self.pods.remove(node);
            }
        }
    }

    pub fn set_budget(&mut self, name: String, budget: Option<DisruptionBudget>) {
        let before = match budget {
            Some(budget) => self.budgets.insert(name, budget),
            None => self.budgets.remove(&name),
        };
        self.revision += u64::from(before.is_some_and(|before| before.allowed == 0));
    }

    pub fn detach(&mut self, attachment: &str) {
        self.revision += 1;
        self.attachments.remove(attachment);
    }

    pub fn clear_nodes(&mut self) {
        self.nodes.clear();
        self.names.clear();
    }

    pub fn clear_pods(&mut self) {
        self.pods.clear();
        self.cluster_critical.clear();
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    pub fn newcomers(&self) -> impl Iterator<Item = &InstanceId> {
        self.newcomers.iter().map(|(_, instance)| instance)
    }

    /// Where an instance registered twice, the newer Node is the one its kubelet serves.
    pub fn host(&self, instance: &InstanceId) -> Option<Host<'_>> {
        let nodes = self.names.get(instance)?.iter().filter_map(|name| self.nodes.get(name));
        let node = nodes.max_by_key(|node| node.created)?;
        Some(Host { node, view: self })
    }

    pub fn busy_node_without_provider(&self) -> Option<&NodeName> {
        let is_busy = |name| self.pods.get(name).is_some_and(|pods: &Pods| pods.values().any(|pod| pod.blocks_drain()));
        self.nodes().filter(|node| node.anonymous).map(|node| &node.name).find(|name| is_busy(*name))
    }

    pub fn cluster_critical_pods(&self) -> impl Iterator<Item = &Pod> {
        self.cluster_critical.values()
    }
}
