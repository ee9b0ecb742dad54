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
use crate::roll::time::Timestamp;
use crate::roll::world::{CloudScope, CloudView, Machine};

/// The base counts unless every type that the group lists has a template of its own.
fn sources<'a>(group: &'a Group, target: &'a Target) -> BTreeSet<&'a LaunchSource> {
    let of_listed = group.instance_types.iter().flat_map(|listed| target.sources_for(listed));
    let base = target.base.iter().filter(|_| group.instance_types.is_empty());
    target.overrides.iter().map(|entry| &entry.source).chain(of_listed).chain(base).collect()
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

/// Since when an upstream has had working instances on each image that it launches, as far as this process has seen.
/// Spot and a nightly scale to zero keep all instances young.
pub type FirstLaunches = BTreeMap<String, Timestamp>;

/// `nodes` is absent with `--cloudonly`.
pub async fn of_upstream(
    connections: &Connections,
    groups: &[&Group],
    nodes: Option<&ClusterView>,
    earlier_rolls: &Carryover,
    first_launches: &mut FirstLaunches,
) -> Result<Upstream, Failure> {
    let instances = || groups.iter().flat_map(|group| working(group, nodes).map(|it| (&group.name, &it.id)));
    let scope = CloudScope {
        machines: instances().map(|(_, id)| id.clone()).collect(),
        launch_settings: groups.iter().flat_map(|group| sources(group, &group.target)).cloned().collect(),
        images: earlier_rolls.rejected_images.values().flatten().cloned().collect(),
        ..CloudScope::default()
    };
    let cloud = connections.read_cloud(&scope).await?;
    let targets = BTreeSet::from_iter(scope.launch_settings.iter().filter_map(|source| image_of(&cloud, source)));
    first_launches.retain(|image, _| targets.contains(image));
    let mut running = BTreeMap::new();
    for (group, id) in instances() {
        let (Some(image), Some(&Machine::Running { launched: Some(launched) })) =
            (cloud.images.get(id), cloud.machines.get(id))
        else {
            continue;
        };
        let first_launch = keep_earliest(first_launches, image, launched);
        // The journal knows when the whole group got there.
        let rolled = earlier_rolls.images.get(group).and_then(|since| since.get(&**image));
        keep_earliest(&mut running, image, rolled.copied().unwrap_or(first_launch));
    }
    Ok(Upstream {
        stale_groups: Vec::new(),
        running: running.into_iter().map(|(id, since)| (Image::of(&id, &cloud), since)).collect(),
        targets: described(targets, &cloud),
        rejected: described(scope.images, &cloud),
    })
}

fn keep_earliest(times: &mut BTreeMap<String, Timestamp>, image: &str, at: Timestamp) -> Timestamp {
    *times.entry(image.to_owned()).and_modify(|known| *known = at.min(*known)).or_insert(at)
}

/// An instance that never joined the cluster says nothing good of its image.
fn working<'a>(group: &'a Group, nodes: Option<&'a ClusterView>) -> impl Iterator<Item = &'a Instance> {
    let nodes = nodes.filter(|_| group.role.has_nodes());
    group.instances.live().filter(move |instance| {
        let is_ready = nodes.is_none_or(|nodes| nodes.host(&instance.id).is_some_and(|host| host.node.ready));
        instance.lifecycle == Lifecycle::InService && instance.healthy && is_ready
    })
}
