//! What a cluster that others come after can vouch for, as found with each of its looks for drift.

use std::collections::{BTreeMap, BTreeSet};

use super::context::ClusterContext;
use super::images::{described, sources};
use crate::app::connect::Connections;
use crate::app::failure::Failure;
use crate::journal::{Carryover, Store};
use crate::roll::changes::image_of;
use crate::roll::cluster::ClusterView;
use crate::roll::fleet::{Fleet, Group, Instance, Lifecycle};
use crate::roll::health::mismatch;
use crate::roll::plan::Plan;
use crate::roll::promotion::Upstream;
use crate::roll::strategy::Strategy;
use crate::roll::text::list;
use crate::roll::time::Timestamp;
use crate::roll::world::{CloudScope, Machine};

/// Since when an upstream has had working instances on each image that it launches, as far as this process has seen.
/// Spot and a nightly scale to zero keep all instances young.
pub type FirstLaunches = BTreeMap<String, Timestamp>;

/// The error is why the cluster vouches for no image, as a clause.
pub async fn look(
    context: &ClusterContext,
    store: &Store,
    connections: &Connections,
    (fleet, plan): (&Fleet, &Plan),
    nodes: Option<Result<ClusterView, String>>,
    first_launches: &mut FirstLaunches,
) -> Result<Upstream, String> {
    let unread = |why: String| format!("cannot be read: {why}");
    let nodes = nodes.transpose().map_err(unread)?;
    if let Some(why) = nodes.as_ref().and_then(|nodes| mismatch(fleet, nodes)) {
        return Err(unread(format!("its kubeconfig leads to another cluster: {why}")));
    }
    let strategy =
        context.cluster().settings.strategy(&Strategy::default()).map_err(|error| unread(error.to_string()))?;
    if let Some(sources) = strategy.alert_sources() {
        let alerts = connections.ports.alerts.read_alerts(&sources).await;
        if !alerts.firing.is_empty() {
            return Err(format!("an alert is firing there: {}", list(alerts.firing)));
        } else if !alerts.errors.is_empty() {
            return Err(format!("its alerts cannot be read: {}", list(alerts.errors)));
        }
    }
    let earlier_rolls = context.history(store).map_err(|failure| unread(failure.message))?.carryover.clone();
    let selected = plan.groups.iter().filter(|group| group.selected);
    let groups = Vec::from_iter(selected.filter_map(|group| fleet.group(&group.name)));
    let found = images(connections, &groups, nodes.as_ref(), &earlier_rolls, first_launches).await;
    Ok(Upstream { stale_groups: plan.targets().into_keys().collect(), ..found.map_err(|it| unread(it.message))? })
}

/// `nodes` is absent with `--cloudonly`.
async fn images(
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
        running: running.into_iter().map(|(id, since)| (cloud.image(&id), since)).collect(),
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
