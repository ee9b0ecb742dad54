//! What a pod asks of a node, and what a node has, as far as preflight understands the scheduler's hard constraints.

use std::collections::{BTreeMap, BTreeSet};

use crate::roll::cluster::{Node, Requirement};

/// Stands for the node's name in a selector, as in `matchFields`.
pub const NODE_NAME: &str = "metadata.name";
const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Needs {
    pub requests: Resources,
    /// From nodeSelector and required node affinity. A node must match each.
    pub selectors: Vec<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    pub ports: Vec<HostPort>,
    /// The terms of required anti-affinity that select the pod itself, and so its like.
    pub apart: Vec<AntiAffinity>,
    /// It can preempt the pods whose priority is lower than this.
    pub preempts_below: i32,
    /// It has hard constraints besides these, such as a topology spread, which may keep it off a node too.
    pub has_more: bool,
    /// Another scheduler places it, by rules of its own.
    pub has_own_scheduler: bool,
}

#[derive(Debug, Default)]
pub struct NodeFacts {
    pub allocatable: Resources,
    /// The NoSchedule and NoExecute taints that are meant to stay.
    pub taints: Vec<Taint>,
    /// What its lasting pods hold. A pod that is stopping or runs to completion is not among them.
    pub loads: Vec<Load>,
}

/// What the pods of one priority hold of a node.
#[derive(Debug, Default)]
pub struct Load {
    pub priority: i32,
    /// They are DaemonSet or static pods, which the node's replacement will have too.
    pub comes_with_node: bool,
    pub requests: Resources,
    pub ports: Vec<HostPort>,
}

impl NodeFacts {
    pub fn add(&mut self, load: Load) {
        let key = |load: &Load| (load.priority, load.comes_with_node);
        match self.loads.iter_mut().find(|known| key(known) == key(&load)) {
            Some(known) => {
                known.requests.add(&load.requests);
                known.ports.extend(load.ports);
            }
            None => self.loads.push(load),
        }
    }
}

const COMMON: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pods"];

/// Amounts in thousandths. The resources that every node has take no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    common: [u64; COMMON.len()],
    others: BTreeMap<String, u64>,
}

impl Resources {
    pub fn get(&self, name: &str) -> u64 {
        match COMMON.iter().position(|common| *common == name) {
            Some(index) => self.common[index],
            None => self.others.get(name).copied().unwrap_or(0),
        }
    }

    pub fn set(&mut self, name: &str, amount: u64) {
        match COMMON.iter().position(|common| *common == name) {
            Some(index) => self.common[index] = amount,
            None if amount == 0 => _ = self.others.remove(name),
            None => _ = self.others.insert(name.to_owned(), amount),
        }
    }

    /// Those of which there is any.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        let others = self.others.iter().map(|(name, amount)| (name.as_str(), *amount));
        COMMON.into_iter().zip(self.common).chain(others).filter(|(_, amount)| *amount > 0)
    }

    pub fn add(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.set(name, self.get(name).saturating_add(amount)));
    }

    pub fn raise_to(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.set(name, self.get(name).max(amount)));
    }
}

/// A node matches if it meets every requirement of one term. With no terms, every node does.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeSelector(pub Vec<Vec<Requirement>>);

impl NodeSelector {
    fn is_met(&self, meets: impl Fn(&Requirement) -> bool) -> bool {
        self.0.is_empty() || self.0.iter().any(|term| term.iter().all(&meets))
    }

    pub(super) fn matches(&self, node: &Node) -> bool {
        self.is_met(|part| part.accepts(label(node, &part.key)))
    }

    /// A replacement has the node's labels, but another name, and with `may_change_zone` any zone.
    pub(super) fn matches_replacement(&self, node: &Node, may_change_zone: bool) -> bool {
        self.is_met(|part| match label(node, &part.key) {
            Some(value) if part.values.is_some() && names_of(node).any(|name| name == value) => part.is_negated,
            _ if may_change_zone && part.key.contains("zone") => true,
            value => part.accepts(value),
        })
    }

    /// Whether it names the node, so that no replacement can stand in for that.
    pub(super) fn is_tied_to(&self, node: &Node) -> bool {
        self.matches(node) && !self.matches_replacement(node, false)
    }

    /// Whether it names the node, and no other.
    pub(super) fn is_pinned_to(&self, node: &Node) -> bool {
        let is_own = |value: &String| names_of(node).any(|name| name == value);
        let names_only_it = |part: &Requirement| {
            !part.is_negated && part.values.as_ref().is_some_and(|values| values.iter().all(is_own))
        };
        self.is_tied_to(node) && self.0.iter().all(|term| term.iter().any(names_only_it))
    }

    /// The values that it asks labels to have.
    pub(super) fn values(&self, is_key: impl Fn(&str) -> bool) -> BTreeSet<&str> {
        let parts = self.0.iter().flatten().filter(|part| !part.is_negated && is_key(&part.key));
        parts.flat_map(|part| part.values.iter().flatten()).map(String::as_str).collect()
    }
}

pub(super) fn label<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    if key == NODE_NAME { Some(&node.name) } else { node.labels.get(key).map(String::as_str) }
}

/// What identifies a node. Storage drivers copy one of these into a label of their own.
pub(super) fn names_of(node: &Node) -> impl Iterator<Item = &str> {
    [Some(&*node.name), label(node, HOSTNAME), node.instance.as_deref()].into_iter().flatten()
}

#[derive(Debug)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// An absent field matches every taint.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
}

impl Needs {
    pub(super) fn tolerates(&self, key: &str, value: &str, effect: &str) -> bool {
        let agrees = |own: &Option<String>, theirs| own.as_deref().is_none_or(|own| own == theirs);
        self.tolerations.iter().any(|it| agrees(&it.key, key) && agrees(&it.value, value) && agrees(&it.effect, effect))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPort {
    pub port: i32,
    pub protocol: String,
    /// Absent for all of the node's addresses.
    pub address: Option<String>,
}

impl HostPort {
    pub(super) fn clashes_with(&self, other: &Self) -> bool {
        let shares_address = self.address.is_none() || other.address.is_none() || self.address == other.address;
        self.port == other.port && self.protocol == other.protocol && shares_address
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AntiAffinity {
    pub topology_key: String,
    pub selector: Vec<Requirement>,
}
