//! Checks of the pods that the roll would evict.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Findings, PodFacts, Preflight, Stale};
use crate::roll::finding::Check;
use crate::roll::fleet::Role;
use crate::roll::strategy::OnDrainTimeout;
use crate::roll::text::list;

fn named<'a>(pods: impl IntoIterator<Item = &'a PodFacts>) -> String {
    list(pods.into_iter().map(|facts| format!("{} on {}", facts.pod, facts.node)))
}

impl Preflight<'_> {
    pub(super) fn check_workloads(&self, stale: &[Stale<'_>], found: &mut Findings) {
        let pods = &self.cluster_facts.pods;
        // With skip or force, the user has said what is to become of a node that does not drain.
        let halting = stale.iter().filter(|stale| stale.rules.on_drain_timeout == OnDrainTimeout::Halt);
        let halting: BTreeSet<_> = halting
            .flat_map(|stale| &stale.instances)
            .filter_map(|instance| Some(&self.host(instance)?.node.name))
            .collect();
        let blocks = |covered: &[&PodFacts]| covered.iter().any(|facts| halting.contains(&facts.node));
        for (budget, expected) in &self.cluster_facts.immovable_budgets {
            let covered: Vec<_> = pods.iter().filter(|facts| facts.budgets.contains(budget)).collect();
            if !covered.is_empty() {
                let message = format!(
                    "it needs all {expected} of its pods, so it can never allow the eviction of {}",
                    named(covered.iter().copied())
                );
                found.add(
                    blocks(&covered),
                    Check::Pdb,
                    format!("PodDisruptionBudget {budget}"),
                    message,
                    "add a replica, relax the budget, or pass --on-drain-timeout",
                );
            }
        }
        for (budgets, covered) in grouped(pods, |facts| Some(&facts.budgets).filter(|budgets| budgets.len() > 1)) {
            let message = format!(
                "Kubernetes evicts no pod that is under two, and these cover {}",
                named(covered.iter().copied())
            );
            found.add(
                blocks(&covered),
                Check::PdbOverlap,
                format!("PodDisruptionBudgets {}", list(budgets)),
                message,
                "narrow their selectors",
            );
        }
        for (namespace, bare) in grouped(pods, |facts| (!facts.has_controller).then_some(&facts.pod.namespace)) {
            let message = format!("no controller will bring back {}", named(bare));
            found.warn(Check::UnmanagedPod, format!("namespace {namespace}"), message, "recreate them after the roll");
        }
        for (namespace, users) in grouped(pods, |facts| facts.has_empty_dir.then_some(&facts.pod.namespace)) {
            let message = format!("eviction deletes the emptyDir data of {}", named(users));
            found.warn(Check::EmptyDir, format!("namespace {namespace}"), message, "save what matters first");
        }
        for (zone, tied) in grouped(pods, |facts| facts.zone.as_ref())
            .into_iter()
            .filter(|(zone, _)| self.may_run_out_of_nodes(zone, stale))
        {
            let message = format!("the roll may leave it without a node, and volumes tie these to it: {}", named(tied));
            found.warn(
                Check::VolumeZone,
                format!("zone {zone}"),
                message,
                "add a node there, or surge in a group of that zone alone",
            );
        }
    }

    fn may_run_out_of_nodes(&self, zone: &str, stale: &[Stale<'_>]) -> bool {
        let planned: BTreeSet<_> =
            stale.iter().flat_map(|stale| &stale.instances).map(|instance| &instance.id).collect();
        let workers = || self.cloud.fleet.with_role(Role::Node);
        let there: Vec<_> = workers()
            .flat_map(|group| group.instances.live().map(move |instance| (group, instance)))
            .filter(|(_, instance)| *instance.zone == *zone)
            .collect();
        let surges_there = stale.iter().any(|stale| stale.surges && stale.group.zones.iter().eq([zone]));
        let refilled = there.iter().any(|(group, _)| group.zones.contains(zone));
        let one_stays = there.iter().any(|(_, instance)| !planned.contains(&instance.id));
        !there.is_empty() && !one_stays && !surges_there && (there.len() == 1 || !refilled)
    }
}

fn grouped<'a, K: Ord>(
    pods: &'a [PodFacts],
    key: impl Fn(&'a PodFacts) -> Option<K>,
) -> BTreeMap<K, Vec<&'a PodFacts>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    for facts in pods {
        key(facts).into_iter().for_each(|key| groups.entry(key).or_default().push(facts));
    }
    groups
}
