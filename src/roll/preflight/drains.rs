//! The drains of a plan, and the pods that each would evict. Every check of pods starts from here.

use std::collections::BTreeMap;

use super::cluster_facts::{ClusterFacts, PodFacts};
use super::facts::Stale;
use crate::roll::cluster::{ClusterView, DisruptionBudget, Host, Node, Pod};
use crate::roll::fleet::Fleet;
use crate::roll::strategy::OnDrainTimeout;
use crate::roll::text::list;
use crate::roll::workloads::why_no_surge;

pub(super) struct Drains<'a> {
    pub fleet: &'a Fleet,
    pub view: &'a ClusterView,
    pub facts: &'a ClusterFacts,
    pub stale: &'a [Stale<'a>],
}

#[derive(Clone, Copy)]
pub(super) struct Evicted<'a> {
    pub pod: &'a Pod,
    pub facts: &'a PodFacts,
    pub node: &'a Node,
    pub stale: &'a Stale<'a>,
}

impl<'a> Drains<'a> {
    pub fn hosts(&self) -> impl Iterator<Item = (&'a Stale<'a>, Host<'a>)> {
        let view = self.view;
        self.stale.iter().flat_map(move |stale| {
            stale.instances.iter().filter_map(move |instance| Some((stale, view.host(&instance.id)?)))
        })
    }

    /// A pod that an unfinished roll has released is left out: its successor is already there, or on its way.
    pub fn evicted_from(&self, stale: &'a Stale<'a>, host: Host<'a>) -> impl Iterator<Item = Evicted<'a>> {
        let facts = self.facts;
        host.pods()
            .filter(|pod| !pod.is_released())
            .filter_map(move |pod| Some(Evicted { pod, facts: facts.pods.get(&pod.id.uid)?, node: host.node, stale }))
    }

    /// Node by node.
    pub fn evicted(&self) -> impl Iterator<Item = Evicted<'a>> {
        self.hosts().flat_map(|(stale, host)| self.evicted_from(stale, host))
    }

    /// The evicted pods that have a key, by that key.
    pub fn grouped<K: Ord>(&self, key: impl Fn(&Evicted<'a>) -> Option<K>) -> BTreeMap<K, Vec<Evicted<'a>>> {
        let mut groups = BTreeMap::<K, Vec<_>>::new();
        for evicted in self.evicted() {
            key(&evicted).into_iter().for_each(|key| groups.entry(key).or_default().push(evicted));
        }
        groups
    }

    /// Absent also under several budgets, where Kubernetes evicts nothing.
    pub fn budget_of(&self, evicted: &Evicted<'a>) -> Option<(&'a String, &'a DisruptionBudget)> {
        let [name] = &evicted.facts.budgets[..] else { return None };
        self.view.budgets().get_key_value(name)
    }

    /// Why `--surge-pods` would not start the pod's successor first, if it were given.
    pub fn why_no_surge(&self, evicted: &Evicted<'a>) -> Option<&'static str> {
        let is_beyond_reach = self.budget_of(evicted).is_some_and(|(_, budget)| budget.required > budget.expected);
        let reasons = [
            (evicted.pod.member.is_none(), "noderoll does not follow it"),
            (!evicted.pod.ready, "it is not ready"),
            (is_beyond_reach, "its budget needs more pods than it has"),
        ];
        reasons
            .into_iter()
            .find_map(|(holds, why)| holds.then_some(why))
            .or_else(|| why_no_surge(self.view, evicted.pod))
    }

    /// Whether the pod gets its successor first, should it need that.
    pub fn may_surge(&self, evicted: &Evicted<'a>) -> bool {
        evicted.stale.rules.surge_pods && evicted.is_followed() && self.why_no_surge(evicted).is_none()
    }
}

impl Evicted<'_> {
    /// With skip or force, the user has said what is to become of a node that does not drain.
    pub fn halts_if_stuck(&self) -> bool {
        self.stale.rules.on_drain_timeout == OnDrainTimeout::Halt
    }

    pub fn is_followed(&self) -> bool {
        self.stale.rules.follow_pods && self.pod.workload().is_some()
    }

    /// What would turn `--surge-pods` on for it.
    pub fn surge_flags(&self) -> &'static str {
        if self.stale.rules.follow_pods { "--surge-pods" } else { "--surge-pods with --follow-pods" }
    }
}

pub(super) fn named(pods: &[Evicted<'_>]) -> String {
    list(pods.iter().map(|evicted| format!("{} on {}", evicted.pod.id, evicted.node.name)))
}
