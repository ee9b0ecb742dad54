//! Reads instances from EC2, which knows what Auto Scaling does not: whether an instance that has left
//! its group still runs, when it was launched, and from which image.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aws_sdk_ec2::types::{Filter, Instance as Ec2Instance};

use super::clients::Clients;
use super::errors::Named;
use super::tags::KOPS_CLUSTER;
use crate::roll::fleet::{Instance, Lifecycle};
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::read::ReadError;
use crate::roll::time::Timestamp;
use crate::roll::world::Machine;

const DETACHED_FROM: &str = "kops.k8s.io/detached-from-asg";
const UPGRADE_STATE: &str = "upgrademgr.keikoproj.io/state";
const VALUES_PER_FILTER: usize = 200;

fn filter(name: &str, values: impl IntoIterator<Item = impl ToString>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(|value| value.to_string()).collect())).build()
}

async fn describe(clients: &Clients, filters: Vec<Filter>) -> Result<Vec<Ec2Instance>, ReadError> {
    let request = clients.retrying.ec2.describe_instances().set_filters(Some(filters)).max_results(1000);
    let reservations = request.into_paginator().items().send().try_collect().await.named("ec2:DescribeInstances")?;
    Ok(reservations.into_iter().flat_map(|reservation| reservation.instances.unwrap_or_default()).collect())
}

/// By filter, because one unknown id among `InstanceIds` fails the whole call.
async fn by_id<T>(
    clients: &Clients,
    ids: &BTreeSet<InstanceId>,
    keep: impl Fn(&Ec2Instance) -> Option<T>,
) -> Result<BTreeMap<InstanceId, T>, ReadError> {
    let mut kept = BTreeMap::new();
    for chunk in Vec::from_iter(ids).chunks(VALUES_PER_FILTER) {
        let found = describe(clients, vec![filter("instance-id", chunk)]).await?;
        kept.extend(found.iter().filter_map(|instance| Some((instance.instance_id()?.into(), keep(instance)?))));
    }
    Ok(kept)
}

pub type Images = BTreeMap<InstanceId, Arc<str>>;

pub async fn read(
    clients: &Clients,
    ids: &BTreeSet<InstanceId>,
) -> Result<(BTreeMap<InstanceId, Machine>, Images), ReadError> {
    let listed = by_id(clients, ids, |instance| Some((machine(instance), instance.image_id().map(Arc::from)))).await?;
    let machines =
        ids.iter().map(|id| (id.clone(), listed.get(id).map_or(Machine::Unlisted, |(machine, _)| *machine))).collect();
    Ok((machines, listed.into_iter().filter_map(|(id, (_, image))| Some((id, image?))).collect()))
}

pub async fn images(clients: &Clients, ids: &BTreeSet<InstanceId>) -> Result<Images, ReadError> {
    by_id(clients, ids, |instance| instance.image_id().map(Into::into)).await
}

pub async fn zones(clients: &Clients, ids: &BTreeSet<InstanceId>) -> Result<BTreeMap<InstanceId, Arc<str>>, ReadError> {
    by_id(clients, ids, |instance| Some(instance.placement()?.availability_zone()?.into())).await
}

pub async fn vpcs(clients: &Clients, ids: &BTreeSet<InstanceId>) -> Result<BTreeSet<String>, ReadError> {
    Ok(by_id(clients, ids, |instance| instance.vpc_id.clone()).await?.into_values().collect())
}

fn machine(instance: &Ec2Instance) -> Machine {
    match instance.state().and_then(|state| state.name()).map(|name| name.as_str()) {
        Some("terminated") => Machine::Terminated,
        Some("shutting-down") => Machine::ShuttingDown,
        _ => Machine::Running {
            launched: instance.launch_time().and_then(|time| Timestamp::from_second(time.secs()).ok()),
        },
    }
}

/// The instances that kOps tagged in order to detach them, by the group that they came from.
pub async fn detached(clients: &Clients, cluster: &str) -> Result<BTreeMap<GroupName, Vec<Instance>>, ReadError> {
    let filters = vec![
        filter("tag-key", [DETACHED_FROM]),
        filter("instance-state-name", ["pending", "running", "stopping", "stopped"]),
    ];
    let mut by_group = BTreeMap::<GroupName, Vec<Instance>>::new();
    for instance in describe(clients, filters).await? {
        let tag = |key| instance.tags().iter().find(|tag| tag.key() == Some(key)).and_then(|tag| tag.value());
        let (Some(id), Some(group)) = (instance.instance_id(), tag(DETACHED_FROM)) else { continue };
        // It may since have been attached to another group.
        if tag(KOPS_CLUSTER) == Some(cluster) && tag("aws:autoscaling:groupName").is_none_or(|current| current == group)
        {
            let instance_type = instance.instance_type().map(|name| name.as_str().into()).unwrap_or_default();
            let loose = Instance {
                id: id.into(),
                instance_type,
                zone: instance
                    .placement()
                    .and_then(|placement| placement.availability_zone())
                    .unwrap_or_default()
                    .into(),
                protected: false,
                lifecycle: Lifecycle::Detached,
                healthy: true,
                source: None,
                weight: 1,
            };
            by_group.entry(group.into()).or_default().push(loose);
        }
    }
    Ok(by_group)
}

pub async fn claimed_by_upgrade_manager(clients: &Clients) -> Result<BTreeSet<InstanceId>, ReadError> {
    let found =
        describe(clients, vec![filter("tag-key", [UPGRADE_STATE]), filter("instance-state-name", ["running"])]).await?;
    let in_progress = |instance: &&Ec2Instance| {
        instance.tags().iter().any(|tag| (tag.key(), tag.value()) == (Some(UPGRADE_STATE), Some("in-progress")))
    };
    Ok(found.iter().filter(in_progress).filter_map(|instance| Some(instance.instance_id()?.into())).collect())
}
