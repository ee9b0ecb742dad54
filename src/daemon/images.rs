//! The images that promotion compares: those that a roll would bring, and those that an upstream runs.

use std::collections::{BTreeMap, BTreeSet};

use crate::app::connect::Connections;
use crate::app::failure::Failure;
use crate::journal::Carryover;
use crate::roll::changes::image_of;
use crate::roll::cluster::ClusterView;
use crate::roll::drift::{LaunchSource, Target};
use crate::roll::fleet::{Fleet, Group, Instance, Lifecycle};
use crate::roll::ids::GroupName;
use crate::roll::image::Image;
use crate::roll::promotion::Upstream;
use crate::roll::world::{CloudScope, CloudView, Machine};

/// The base counts unless every instance of the group is of a type that has a template of its own.
fn sources<'a>(group: &'a Group, target: &'a Target) -> BTreeSet<&'a LaunchSource> {
    let in_use = group.instances.live().flat_map(|instance| target.sources_for(&instance.instance_type));
    let alone = target.base.iter().filter(|_| target.overrides.is_empty());
    target.overrides.iter().map(|entry| &entry.source).chain(in_use).chain(alone).collect()
}

fn described(ids: impl IntoIterator<Item = String>, cloud: &CloudView) -> Vec<Image> {
    BTreeSet::from_iter(ids).iter().map(|id| Image::of(id, cloud)).collect()
}

/// The images of the `stale` groups' targets. It fails unless each is known.
pub async fn brought_by(
    connections: &Connections,
    fleet: &Fleet,
    stale: &BTreeMap<GroupName, Target>,
) -> Result<Vec<Image>, Failure> {
    let groups = stale.iter().filter_map(|(name, target)| Some(sources(fleet.group(name)?, target)));
    let scope = CloudScope { launch_settings: groups.flatten().cloned().collect(), ..CloudScope::default() };
    let cloud = connections.read_cloud(&scope).await?;
    let ids = scope.launch_settings.iter().map(|source| {
        let advice = "so no upstream can vouch for it; check that it exists and may be read, or roll by hand";
        image_of(&cloud, source).ok_or_else(|| Failure::error(format!("the image of {source} is unknown, {advice}")))
    });
    Ok(described(ids.collect::<Result<Vec<_>, _>>()?, &cloud))
}

/// `nodes` is absent with `--cloudonly`.
pub async fn of_upstream(
    connections: &Connections,
    groups: &[&Group],
    nodes: Option<&ClusterView>,
    earlier_rolls: &Carryover,
) -> Result<Upstream, Failure> {
    let rejected = |group: &Group| earlier_rolls.rejected.get(&group.name).into_iter().flatten();
    let mut scope = CloudScope::default();
    for group in groups {
        scope.machines.extend(working(group, nodes).map(|instance| instance.id.clone()));
        let targets = rejected(group).chain([&group.target]);
        scope.launch_settings.extend(targets.flat_map(|target| sources(group, target)).cloned());
    }
    let cloud = connections.read_cloud(&scope).await?;
    let (mut running, mut targets, mut failed) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for group in groups {
        let images =
            |target| BTreeSet::from_iter(sources(group, target).into_iter().filter_map(|it| image_of(&cloud, it)));
        let current = images(&group.target);
        // An image that works under other settings was not what made the roll retreat.
        let is_cleared = |id: &String| current.contains(id) && rejected(group).all(|target| *target != group.target);
        failed.extend(rejected(group).flat_map(images).filter(|id| !is_cleared(id)));
        for instance in working(group, nodes) {
            let (Some(image), Some(Machine::Running { launched })) =
                (cloud.images.get(&instance.id), cloud.machines.get(&instance.id))
            else {
                continue;
            };
            // The journal knows when the whole group got there, and remembers that when instances come and go.
            let rolled = earlier_rolls.images.get(&group.name).and_then(|since| since.get(&**image));
            if let Some(&since) = rolled.or(launched.as_ref()) {
                let earliest = running.entry(&**image).or_insert(since);
                *earliest = since.min(*earliest);
            }
        }
        targets.extend(current);
    }
    Ok(Upstream {
        stale_groups: Vec::new(),
        running: running.into_iter().map(|(id, since)| (Image::of(id, &cloud), since)).collect(),
        targets: described(targets, &cloud),
        rejected: described(failed, &cloud),
    })
}

/// An instance that never joined the cluster says nothing good of its image.
fn working<'a>(group: &'a Group, nodes: Option<&'a ClusterView>) -> impl Iterator<Item = &'a Instance> {
    let nodes = nodes.filter(|_| group.role.has_nodes());
    group.instances.live().filter(move |instance| {
        let is_ready = nodes.is_none_or(|nodes| nodes.host(&instance.id).is_some_and(|host| host.node.ready));
        instance.lifecycle == Lifecycle::InService && instance.healthy && is_ready
    })
}
