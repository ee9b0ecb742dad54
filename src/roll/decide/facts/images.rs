//! Which image a pod runs on, and so whether its trouble can be held against a group's target.

use std::collections::BTreeMap;

use crate::roll::cluster::{ClusterView, Pod};
use crate::roll::decide::engine::{Context, Gate};
use crate::roll::fleet::{Group, Instance};
use crate::roll::ids::{GroupName, InstanceId};

#[derive(Clone, Copy)]
pub enum Image<'a> {
    /// What the roll is bringing its group to.
    New(&'a Group, &'a Instance),
    /// One that the roll has retreated from and that its group no longer launches. The instance is yet to be replaced.
    Rejected,
    /// Any other, as on a stale node, in a group that is not rolled, or on no node at all.
    Old,
}

impl Image<'_> {
    pub fn is_new(self) -> bool {
        matches!(self, Self::New(..))
    }

    pub fn is_old(self) -> bool {
        matches!(self, Self::Old)
    }
}

pub fn under<'a>(cx: &Context<'a>, view: &ClusterView, pod: &Pod) -> Image<'a> {
    let instance = pod.node.as_ref().and_then(|name| view.node(name)?.instance.as_ref());
    instance.map_or(Image::Old, |id| of(cx, id))
}

pub fn of<'a>(cx: &Context<'a>, id: &InstanceId) -> Image<'a> {
    let (roll, Some(cloud)) = (cx.roll, cx.world.cloud) else { return Image::Old };
    let listed = |group: &'a Group| Some((group, group.instances.get(id)?));
    // The roll knows the group of most instances, which spares a search of the whole fleet.
    let known = roll.updates.get(roll.claims.get(id).unwrap_or(id)).map(|update| &update.group);
    let found = match known {
        Some(name) => cloud.value.fleet.group(name).and_then(listed),
        None => cloud.value.fleet.groups().find_map(listed),
    };
    let Some((group, instance)) = found else { return Image::Old };
    let Some(progress) = roll.groups.get(&group.name).filter(|progress| progress.touched) else { return Image::Old };
    // Under `--force` an instance may be on the target and still be one of the old.
    if group.target.is_run_by(instance) {
        if progress.open.contains(id) { Image::Old } else { Image::New(group, instance) }
    } else if progress.rejected.iter().any(|target| target.is_run_by(instance)) {
        Image::Rejected
    } else {
        Image::Old
    }
}

/// For each of the roll's groups, how many of the instances that are to stay run which AMI.
pub fn count(cx: &Context<'_>) -> Gate<BTreeMap<GroupName, BTreeMap<String, u32>>> {
    let fleet = &cx.cloud()?.value.fleet;
    let groups = cx.roll.groups.keys().filter_map(|name| fleet.group(name));
    let instances = groups.flat_map(|group| group.instances.live().map(move |instance| (group, &instance.id)));
    // All are asked for before any is waited for.
    let images: Vec<_> =
        instances.filter(|(_, id)| !cx.roll.is_terminated(id)).map(|(group, id)| (group, cx.image_id(id))).collect();
    let mut counts = BTreeMap::<GroupName, BTreeMap<String, u32>>::new();
    for (group, image) in images {
        let image = image?.unwrap_or("an image that EC2 does not show yet").to_owned();
        *counts.entry(group.name.clone()).or_default().entry(image).or_default() += 1;
    }
    Ok(counts)
}
