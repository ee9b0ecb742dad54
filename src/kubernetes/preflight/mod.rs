//! Makes the reads of Kubernetes that only preflight needs: permissions, and what would block a drain.
//!
//! A read that fails becomes a finding, not an error, so that one failure hides no other finding.

mod access;
mod budgets;
mod nodes;
mod owners;
mod pods;
mod quantity;
mod selectors;
mod volumes;

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;

use self::budgets::Selectors;
use self::nodes::RoomOfNode;
use self::pods::PodToPlace;
use super::connection::Connection;
use super::errors::Failure;
use super::kinds::object_key;
use crate::roll::ids::Uid;
use crate::roll::preflight::{ClusterFacts, ClusterScope};

pub async fn facts(connection: &Connection, scope: ClusterScope) -> ClusterFacts {
    let mut facts = ClusterFacts::default();
    let access = access::read(connection, &mut facts).await;
    let volumes = read_volumes(connection, &mut facts).await;
    let nodes = if scope.needs_room { read_nodes(connection, &mut facts).await } else { Ok(()) };
    let pods = read_pods(connection, scope.pods, &mut facts).await;
    // A pod that the list did not reach may be the one whose volume is ephemeral.
    if pods.is_err() {
        facts.volumes.clear();
        facts.nodes.clear();
    }
    facts.unread.extend([access, volumes, nodes, pods].into_iter().filter_map(Result::err).map(|it| it.to_string()));
    facts
}

/// One copy of each distinct value.
fn shared<T: Ord>(known: &mut BTreeSet<Arc<T>>, value: T) -> Arc<T> {
    known.get(&value).cloned().unwrap_or_else(|| {
        let value = Arc::new(value);
        known.insert(value.clone());
        value
    })
}

async fn read_volumes(connection: &Connection, facts: &mut ClusterFacts) -> Result<(), Failure> {
    let mut affinities = BTreeSet::new();
    let keep = |volume: PersistentVolume| {
        facts.volumes.extend(volumes::parse(volume, |affinity| shared(&mut affinities, affinity)));
    };
    connection.list("", keep).await
}

async fn read_nodes(connection: &Connection, facts: &mut ClusterFacts) -> Result<(), Failure> {
    connection.list("", |node: RoomOfNode| _ = facts.nodes.insert(node.name_any().into(), node.into())).await
}

async fn read_pods(
    connection: &Connection,
    mut wanted: BTreeSet<Uid>,
    facts: &mut ClusterFacts,
) -> Result<(), Failure> {
    let mut selectors = Selectors::default();
    let keep_budget = |budget: PodDisruptionBudget| {
        facts.budgets.insert(object_key(&budget), budgets::parse(&budget));
        selectors.add(budget);
    };
    connection.list("", keep_budget).await?;

    let mut kinds = BTreeSet::new();
    let keep_pod = |pod: PodToPlace| {
        for claim in pod.ephemeral_claims() {
            facts.volumes.get_mut(&claim).into_iter().for_each(|volume| volume.is_ephemeral = true);
        }
        if let Some(node) = pod.node().and_then(|name| facts.nodes.get_mut(&name)) {
            pod.load().into_iter().for_each(|load| node.add(load));
        }
        // The key is the watch cache's own copy of the UID.
        if let Some(uid) = pod.uid().and_then(|uid| wanted.take(&uid.into())) {
            facts.pods.insert(uid, shared(&mut kinds, pod.facts(selectors.covering(&pod))));
        }
    };
    connection.list("", keep_pod).await
}
