//! What an instance has as its update begins, and so what its replacement will be expected to have.

use super::{desired, targets};
use crate::roll::decide::engine::{Context, Gate};
use crate::roll::event::Baseline;
use crate::roll::fleet::{Group, Role};
use crate::roll::health::critical_daemons;
use crate::roll::ids::InstanceId;

pub fn of(cx: &Context<'_>, group: &Group, old: &InstanceId) -> Gate<Baseline> {
    let (health, detail) = (cx.best_health()?, cx.detail(&group.name)?);
    let reads = cx.fresh_targets(targets::known_balancers(cx, group)?)?;
    let serving = reads.into_iter().filter(|(_, read)| targets::expects_replacement(cx, group, read, old));
    // An instance without a node cannot show which DaemonSets belong there, but its peers can.
    let mut peers = group.instances.live().filter(|peer| health.why_unavailable(group.role, peer).is_none());
    let model = health.host(old).or_else(|| peers.find_map(|peer| health.host(&peer.id)));
    let evictable = health.host(old).into_iter().flat_map(|host| host.pods()).filter(|pod| pod.blocks_drain());
    let is_offered = |resource: &&String| health.host(old).is_some_and(|host| host.node.resources.contains(*resource));
    let worker_groups = health.fleet.with_role(Role::Node).filter(|_| group.role == Role::ControlPlane);
    let workers = worker_groups.flat_map(|workers| workers.instances.live()).map(|worker| worker.id.clone());
    Ok(Baseline {
        desired: desired::wanted(cx, group),
        weight: group.instances.get(old).map(|old| old.weight),
        node: health.host(old).map(|host| host.node.name.clone()),
        serving: serving.map(|(balancer, _)| balancer.clone()).collect(),
        predates_search: detail.search.is_some(),
        daemons: model.into_iter().flat_map(critical_daemons).map(str::to_owned).collect(),
        taints: model.map(|host| host.node.taints.clone()),
        // A scheduler extender may manage a resource that no node lists.
        resources: evictable.flat_map(|pod| &pod.resources).filter(is_offered).cloned().collect(),
        ready_workers: workers.filter(|id| health.host(id).is_some_and(|host| host.node.ready)).collect(),
    })
}
