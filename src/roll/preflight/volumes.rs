//! Checks of the volumes that tie data to a node or a zone.

use std::collections::{BTreeMap, BTreeSet};

use super::drains::{Drains, named};
use super::facts::Findings;
use super::placement::names_of;
use crate::roll::finding::Check;
use crate::roll::fleet::Role;
use crate::roll::text::list;

pub(super) fn check(drains: &Drains<'_>, found: &mut Findings) {
    check_local(drains, found);
    let zonal = drains.grouped(|evicted| {
        let mut zones = drains.facts.volumes_of(evicted.pod).map(|it| it.affinity.values(|key| key.ends_with("/zone")));
        zones.find(|zones| zones.len() == 1)?.pop_first()
    });
    for (zone, tied) in zonal.into_iter().filter(|(zone, _)| may_run_out_of_nodes(drains, zone)) {
        let message = format!("the roll may leave it without a node, and volumes tie these to it: {}", named(&tied));
        let remedy = "add a node there, or surge in a group of that zone alone";
        found.warn(Check::VolumeZone, format!("zone {zone}"), message, remedy);
    }
}

/// Goes by the volumes rather than the pods, since the data of a StatefulSet that is scaled to zero dies too.
fn check_local(drains: &Drains<'_>, found: &mut Findings) {
    let stale: BTreeMap<_, _> =
        drains.hosts().flat_map(|(_, host)| names_of(host.node).map(move |name| (name, host.node))).collect();
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for evicted in drains.evicted() {
        drains.facts.volumes_of(evicted.pod).for_each(|volume| users.entry(&volume.name).or_default().push(evicted));
    }
    for (claim, volume) in drains.facts.volumes.iter().filter(|(_, volume)| !volume.is_ephemeral) {
        let (object, users) = (format!("PersistentVolume {}", volume.name), users.get(&volume.name));
        let named_nodes = volume.affinity.values(|_| true).into_iter().filter_map(|name| stale.get(name));
        let homes: Vec<_> = named_nodes.filter(|node| volume.affinity.is_tied_to(node)).collect();
        let used =
            users.map_or_else(String::new, |users| format!(", used by {},", list(users.iter().map(|it| &it.pod.id))));
        if let Some(home) = homes.iter().find(|node| volume.affinity.is_pinned_to(node)) {
            let message = format!("the data of claim {claim}{used} is on node {} and would die with it", home.name);
            let remedy = "move the data and delete the claim first, or leave the node out of the selection";
            found.block(Check::LocalVolume, object, message, remedy);
        } else if !homes.is_empty() {
            let homes = list(homes.iter().map(|node| &node.name));
            let message =
                format!("claim {claim}{used} is tied to several nodes by name, and the roll replaces {homes}");
            found.warn(Check::LocalVolume, object, message, "see that its storage rebuilds it on the new nodes");
        } else if let Some(users) = users.filter(|_| volume.is_local) {
            // Tied to no node by name, it may be a network file system that every node mounts.
            let message = format!("claim {claim} is a path on the node of {}", named(users));
            found.warn(Check::LocalVolume, object, message, "unless that path is shared storage, save its data first");
        }
    }
}

fn may_run_out_of_nodes(drains: &Drains<'_>, zone: &str) -> bool {
    let stale = drains.stale;
    let planned: BTreeSet<_> = stale.iter().flat_map(|stale| &stale.instances).map(|instance| &instance.id).collect();
    let there: Vec<_> = (drains.fleet.with_role(Role::Node))
        .flat_map(|group| group.instances.live().map(move |instance| (group, instance)))
        .filter(|(_, instance)| *instance.zone == *zone)
        .collect();
    let surges_there = stale.iter().any(|stale| stale.surge > 0 && stale.group.zones.iter().eq([zone]));
    let refilled = there.iter().any(|(group, _)| group.zones.contains(zone));
    let one_stays = there.iter().any(|(_, instance)| !planned.contains(&instance.id));
    !there.is_empty() && !one_stays && !surges_there && (there.len() == 1 || !refilled)
}
