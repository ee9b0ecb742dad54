//! How many pods of a kind could be placed, at the most.
//!
//! This is no scheduler. Every answer is an upper bound, so that "none" is certain: whatever is not understood, or
//! could go either way, counts as room. The one assumption is that a replacement is like the node that it replaces.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use super::cluster_facts::{ClusterFacts, PodFacts};
use super::facts::Stale;
use super::placement::{Needs, NodeFacts, NodeSelector, label};
use crate::roll::cluster::{ClusterView, Node, Pod};
use crate::roll::fleet::{Fleet, Group, Role};
use crate::roll::ids::{NodeName, WorkloadId};
use crate::roll::marks::Mark;
use crate::roll::workloads::may_autoscale;

/// How many times a node is looked at, before every further pod is taken to fit. That is about a second's work.
const EFFORT: u32 = 10_000_000;

/// All that decides where a pod fits. Pods that have the same get one answer.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Demand<'a> {
    pub needs: &'a Needs,
    volumes: Vec<&'a NodeSelector>,
    /// The workload whose other pods it must keep away from.
    siblings: Option<&'a WorkloadId>,
}

impl<'a> Demand<'a> {
    pub fn of(cluster: &'a ClusterFacts, pod: &'a Pod, facts: &'a PodFacts) -> Self {
        Self {
            needs: &facts.needs,
            volumes: cluster.volumes_of(pod).map(|volume| &*volume.affinity).collect(),
            siblings: pod.workload().filter(|_| !facts.needs.apart.is_empty()),
        }
    }

    fn selectors(&self) -> impl Iterator<Item = &NodeSelector> {
        self.needs.selectors.iter().chain(self.volumes.iter().copied())
    }
}

/// A point in the roll, which says what nodes there are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Moment {
    Now,
    /// The first drain of a role: the stale nodes of earlier roles have been replaced.
    FirstOf(Role),
    /// Every stale node has been replaced, and has only its DaemonSet pods. The roll never has more room than this.
    Last,
}

struct Site<'a> {
    node: &'a Node,
    facts: Option<&'a NodeFacts>,
    group: Option<&'a Group>,
    is_stale: bool,
}

impl Site<'_> {
    fn is_replaced_by(&self, moment: Moment) -> bool {
        self.is_stale
            && match moment {
                Moment::Now => false,
                Moment::FirstOf(role) => self.group.is_some_and(|group| group.role < role),
                Moment::Last => true,
            }
    }

    fn tolerates_taints(&self, needs: &Needs) -> bool {
        let mut taints = self.facts.iter().flat_map(|facts| &facts.taints);
        taints.all(|taint| needs.tolerates(&taint.key, &taint.value, &taint.effect))
    }

    /// Whether the pod is allowed on this node, whatever the room.
    fn admits(&self, demand: &Demand<'_>) -> bool {
        demand.selectors().all(|selector| selector.matches(self.node)) && self.tolerates_taints(demand.needs)
    }

    /// The same for another node of its group.
    fn like_admits(&self, demand: &Demand<'_>) -> bool {
        let may_change_zone = self.group.is_none_or(|group| !group.zones.iter().eq(label(self.node, ZONE)));
        demand.selectors().all(|selector| selector.matches_replacement(self.node, may_change_zone))
            && self.tolerates_taints(demand.needs)
    }

    /// A roll lifts the cordons that an earlier roll has left.
    fn is_closed_to(&self, needs: &Needs) -> bool {
        self.node.is_cordoned()
            && !self.node.marks.ours.contains(&Mark::Cordon)
            && !needs.tolerates("node.kubernetes.io/unschedulable", "", "NoSchedule")
    }

    /// How many such pods it has room for. With `is_new`, that is asked of its replacement.
    fn room(&self, demand: &Demand<'_>, is_new: bool) -> u32 {
        let needs = demand.needs;
        let Some(facts) = self.facts else { return u32::MAX };
        let is_allowed = if is_new {
            self.admits(demand) || self.like_admits(demand)
        } else {
            !self.is_closed_to(needs) && self.admits(demand)
        };
        let loads = || {
            facts.loads.iter().filter(|load| load.priority >= needs.preempts_below && (load.comes_with_node || !is_new))
        };
        let is_taken = |port| loads().flat_map(|load| &load.ports).any(|taken| taken.clashes_with(port));
        if !is_allowed || needs.ports.iter().any(is_taken) {
            return 0;
        }
        // A group of mixed instance types may launch a larger one.
        let may_be_larger = is_new && self.group.is_some_and(|group| !group.target.overrides.is_empty());
        let by_resource = needs.requests.iter().filter(|_| !may_be_larger).map(|(name, amount)| {
            let free =
                loads().fold(facts.allocatable.get(name), |free, load| free.saturating_sub(load.requests.get(name)));
            u32::try_from(free / amount).unwrap_or(u32::MAX)
        });
        let is_one_per_node =
            !needs.ports.is_empty() || needs.apart.iter().any(|term| label(self.node, &term.topology_key).is_some());
        by_resource.chain(is_one_per_node.then_some(1)).min().unwrap_or(u32::MAX)
    }
}

const ZONE: &str = "topology.kubernetes.io/zone";

/// A node that has room.
struct Opening<'a> {
    node: &'a NodeName,
    pods: u32,
    /// Anti-affinity keeps the pod off it, unless it is this node that is drained.
    only_without: Option<&'a NodeName>,
}

type Question<'a> = (Moment, u32, Demand<'a>);

pub(super) struct Fit<'a> {
    fleet: &'a Fleet,
    view: &'a ClusterView,
    pub facts: &'a ClusterFacts,
    sites: BTreeMap<&'a NodeName, Site<'a>>,
    /// The groups that have fewer Nodes than they are to have.
    growing: Vec<&'a Group>,
    is_autoscaled: bool,
    answers: RefCell<BTreeMap<Question<'a>, Vec<Opening<'a>>>>,
    effort: Cell<u32>,
}

impl<'a> Fit<'a> {
    pub fn new(fleet: &'a Fleet, view: &'a ClusterView, facts: &'a ClusterFacts, stale: &[Stale<'_>]) -> Self {
        let planned: BTreeSet<_> = stale.iter().flat_map(|stale| &stale.instances).map(|it| &it.id).collect();
        let site = |node: &'a Node| Site { node, facts: facts.nodes.get(&node.name), group: None, is_stale: false };
        let mut sites: BTreeMap<_, _> = view.nodes().map(|node| (&node.name, site(node))).collect();
        let mut growing = Vec::new();
        for group in fleet.groups().filter(|group| group.role.has_nodes()) {
            let mut joined = 0;
            for instance in group.instances.live() {
                let Some(site) = view.host(&instance.id).and_then(|host| sites.get_mut(&host.node.name)) else {
                    continue;
                };
                (site.group, site.is_stale) = (Some(group), planned.contains(&instance.id));
                joined += if instance.lifecycle.fills_desired() { u64::from(instance.weight) } else { 0 };
            }
            growing.extend((joined < group.desired.into()).then_some(group));
        }
        let is_autoscaled = may_autoscale(fleet, view);
        Self { fleet, view, facts, sites, growing, is_autoscaled, answers: RefCell::default(), effort: Cell::new(0) }
    }

    /// How many of `wanted` such pods could be placed, while the node `drained` takes none.
    pub fn places(&self, demand: &Demand<'a>, wanted: u32, moment: Moment, drained: Option<&NodeName>) -> u32 {
        if demand.needs.has_own_scheduler || self.facts.nodes.is_empty() || self.has_given_up() {
            return wanted;
        }
        let mut answers = self.answers.borrow_mut();
        let openings =
            answers.entry((moment, wanted, demand.clone())).or_insert_with(|| self.openings(demand, wanted, moment));
        let usable = openings.iter().filter(|opening| {
            Some(opening.node) != drained && opening.only_without.is_none_or(|node| Some(node) == drained)
        });
        usable.fold(0_u32, |sum, opening| sum.saturating_add(opening.pods)).min(wanted)
    }

    pub fn has_given_up(&self) -> bool {
        self.effort.get() > EFFORT
    }

    /// Enough nodes for `wanted` pods whichever one of them is drained, or else all that have room.
    fn openings(&self, demand: &Demand<'a>, wanted: u32, moment: Moment) -> Vec<Opening<'a>> {
        let (taken, mut openings, mut total) = (self.taken_domains(demand, moment), Vec::new(), 0);
        for site in self.sites.values() {
            self.effort.update(|effort| effort.saturating_add(1));
            let is_new = site.is_replaced_by(moment);
            let pods = site.room(demand, is_new).min(wanted);
            let terms = demand.needs.apart.iter().zip(&taken).filter(|_| !is_new && pods > 0);
            let rivals = terms.filter_map(|(term, taken)| taken.get(label(site.node, &term.topology_key)?));
            // Two nodes with a rival are as good as any number, since only one of them is drained.
            let mut rivals = rivals.flat_map(|nodes| nodes.iter().take(2).copied());
            let only_without = rivals.next();
            if pods == 0 || only_without == Some(&site.node.name) || rivals.any(|other| Some(other) != only_without) {
                continue;
            }
            openings.push(Opening { node: &site.node.name, pods, only_without });
            total += if only_without.is_none() { u64::from(pods) } else { 0 };
            if total >= 2 * u64::from(wanted) {
                break;
            }
        }
        openings
    }

    /// For each term of anti-affinity, the domains that a sibling is in, with its nodes. The pods of other workloads
    /// are left out, since they might be preempted.
    fn taken_domains(&self, demand: &Demand<'a>, moment: Moment) -> Vec<BTreeMap<&'a str, BTreeSet<&'a NodeName>>> {
        let mut taken = vec![BTreeMap::<_, BTreeSet<_>>::new(); demand.needs.apart.len()];
        let siblings = demand.siblings.into_iter().flat_map(|id| self.view.workload(id).iter());
        for pod in siblings.filter(|pod| pod.stopping.is_none()) {
            let site = pod.node.as_ref().and_then(|name| self.sites.get(name));
            let Some((site, member)) = site.filter(|site| !site.is_replaced_by(moment)).zip(pod.member.as_ref()) else {
                continue;
            };
            for (term, taken) in demand.needs.apart.iter().zip(&mut taken) {
                let is_selected = term.selector.iter().all(|part| part.is_met_by(&member.labels));
                if let Some(domain) = label(site.node, &term.topology_key).filter(|_| is_selected) {
                    taken.entry(domain).or_default().insert(&site.node.name);
                }
            }
        }
        taken
    }

    /// Why the pod may get a node that does not exist yet and is no replacement, as a clause.
    pub fn why_node_may_come(&self, demand: &Demand<'_>) -> Option<&'static str> {
        let sites = || self.sites.values();
        let would_admit = |group: &&Group| {
            let mut members = sites().filter(|site| site.group.is_some_and(|own| own.name == group.name)).peekable();
            members.peek().is_none() || members.any(|site| site.like_admits(demand))
        };
        let is_worker = |site: &Site<'_>| site.group.is_none_or(|group| group.role == Role::Node);
        // A pod that no node admits may be waiting for a group that is scaled to zero, or for Karpenter.
        let may_have_other_kinds = || {
            self.fleet.with_role(Role::Node).any(|group| group.desired == 0 && group.max > 0)
                || !self.fleet.skipped.is_empty()
                || self.view.workloads().any(|(id, _)| id.name().contains("karpenter"))
                || sites().any(|site| site.group.is_none())
        };
        let lacks_only_room = || {
            sites().any(|site| is_worker(site) && site.like_admits(demand))
                || (!sites().any(|site| site.admits(demand)) && may_have_other_kinds())
        };
        if self.growing.iter().any(would_admit) {
            Some("a node that is yet to join may bring room")
        } else {
            (self.is_autoscaled && lacks_only_room()).then_some("an autoscaler may add a node")
        }
    }

    /// A broken node that the roll replaces, and that the pod could run on if it were sound.
    pub fn mended_home(&self, demand: &Demand<'_>, is_broken: impl Fn(&Group, &Node) -> bool) -> Option<&'a NodeName> {
        let stale = self.sites.values().filter(|site| site.is_stale);
        let mut broken = stale.filter(|site| site.group.is_some_and(|group| is_broken(group, site.node)));
        broken.find(|site| site.room(demand, true) > 0).map(|site| &site.node.name)
    }
}
