//! Finds the cluster's Auto Scaling groups by their tags, and reads them into a `Fleet`.
//!
//! A group is taken only on an exact match of the cluster's name, so that `prod` never rolls `prod-2`.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_autoscaling::types::{self as sdk, AutoScalingGroup, Filter};

use super::clients::Clients;
use super::errors::Named;
use super::images::{Images, Resolved};
use super::machines;
use super::tags::{KOPS_CLUSTER, Membership, Tags, ownership_key};
use super::templates::{self, Templates};
use crate::roll::drift::Target;
use crate::roll::fleet::{Balancer, Features, Fleet, Group, Instance, Lifecycle, Process, Role};
use crate::roll::ids::{ClusterName, GroupName};
use crate::roll::read::ReadError;
use crate::roll::time::Timestamp;
use crate::roll::world::LaunchFailure;

pub struct Discovery {
    cluster: ClusterName,
    /// Whether to search for groups that have only kOps's old cluster tag, and for instances that kOps
    /// has detached. Each search costs a call, so one that finds nothing is not made again.
    seeks_old_kops_groups: Cell<bool>,
    seeks_detached: Cell<bool>,
    images: Images,
}

impl Discovery {
    pub fn new(cluster: &ClusterName) -> Self {
        Self {
            cluster: cluster.clone(),
            seeks_old_kops_groups: Cell::new(true),
            seeks_detached: Cell::new(true),
            images: Images::default(),
        }
    }

    pub async fn fleet(&self, clients: &Clients) -> Result<Fleet, ReadError> {
        let mut listed = describe(clients, "tag-key", &ownership_key(&self.cluster)).await?;
        if self.seeks_old_kops_groups.get() {
            let owned = listed.len();
            for (name, group) in describe(clients, &format!("tag:{KOPS_CLUSTER}"), &self.cluster).await? {
                listed.entry(name).or_insert(group);
            }
            self.seeks_old_kops_groups.set(listed.len() > owned || listed.is_empty());
        }
        let (mut fleet, mut members) = (Fleet::default(), Vec::new());
        for (name, group) in &listed {
            match tags(group).membership(&self.cluster) {
                Membership::Foreign => {}
                _ if group.status().is_some() => {
                    fleet.skipped.extend([(name.clone(), "it is being deleted".to_owned())])
                }
                _ if let Some(operator) = group.operator().and_then(|operator| operator.principal()) => fleet
                    .skipped
                    .extend([(name.clone(), format!("its operator is {operator}, which alone may change it"))]),
                Membership::Skipped(why) => fleet.skipped.extend([(name.clone(), why.to_owned())]),
                Membership::UnknownRole(tags) => fleet.unknown_roles.extend([(name.clone(), tags)]),
                Membership::Member(role) => members.push((name, group, role)),
            }
        }
        let templates = Templates::read(clients, members.iter().map(|(_, group, _)| *group)).await?;
        let mut detached = BTreeMap::new();
        if self.seeks_detached.get() && members.iter().any(|(_, group, _)| tags(group).get(KOPS_CLUSTER).is_some()) {
            detached = machines::detached(clients, &self.cluster).await?;
            self.seeks_detached.set(!detached.is_empty());
        }
        let mut resolved = Resolved::default();
        for (name, group, role) in members {
            let target = self.images.resolve(clients, templates.target(group), &mut resolved).await?;
            let mut instances: Vec<Instance> = group.instances().iter().filter_map(instance).collect();
            self.images.label(clients, &target, &mut instances).await?;
            // kOps tags an instance before it detaches it. One that is still listed is an ordinary member.
            let mut loose = detached.remove(name).unwrap_or_default();
            loose.retain(|loose: &Instance| instances.iter().all(|member| member.id != loose.id));
            instances.extend(loose);
            fleet.add(convert(name, group, role, target, instances));
        }
        Ok(fleet)
    }

    /// A group's warm instances, leaving out those that are terminating and those whose image EC2 does
    /// not show yet.
    pub async fn warm_pool(&self, clients: &Clients, group: &Group) -> Result<(GroupName, Vec<Instance>), ReadError> {
        let request = clients.retrying.autoscaling.describe_warm_pool().auto_scaling_group_name(&*group.name);
        let listed =
            request.into_paginator().items().send().try_collect().await.named("autoscaling:DescribeWarmPool")?;
        let stays = |warm: &&sdk::Instance| {
            let state = warm.lifecycle_state().map_or("", |state| state.as_str());
            state.starts_with("Warmed:") && !state.contains("Terminat")
        };
        let mut warm: Vec<Instance> = listed.iter().filter(stays).filter_map(instance).collect();
        let states: Vec<Lifecycle> = warm.iter().map(|warm| warm.lifecycle.clone()).collect();
        self.images.label(clients, &group.target, &mut warm).await?;
        let judged = warm.into_iter().zip(states).filter(|(warm, state)| warm.lifecycle == *state);
        Ok((group.name.clone(), judged.map(|(warm, _)| warm).collect()))
    }
}

async fn describe(
    clients: &Clients,
    filter: &str,
    value: &str,
) -> Result<BTreeMap<GroupName, AutoScalingGroup>, ReadError> {
    let request = clients
        .retrying
        .autoscaling
        .describe_auto_scaling_groups()
        .filters(Filter::builder().name(filter).values(value).build())
        .max_records(100);
    let groups =
        request.into_paginator().items().send().try_collect().await.named("autoscaling:DescribeAutoScalingGroups")?;
    Ok(groups.into_iter().filter_map(|group| Some((group.auto_scaling_group_name()?.into(), group))).collect())
}

pub async fn clusters(clients: &Clients) -> Result<BTreeSet<ClusterName>, ReadError> {
    let request = clients.retrying.autoscaling.describe_auto_scaling_groups().max_records(100);
    let groups =
        request.into_paginator().items().send().try_collect().await.named("autoscaling:DescribeAutoScalingGroups")?;
    Ok(groups.iter().flat_map(|group| tags(group).clusters()).collect())
}

fn tags(group: &AutoScalingGroup) -> Tags<'_> {
    Tags(group.tags().iter().filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default()))).collect())
}

fn convert(name: &GroupName, group: &AutoScalingGroup, role: Role, target: Target, instances: Vec<Instance>) -> Group {
    let tags = tags(group);
    let size = |size: Option<i32>| size.and_then(|size| u32::try_from(size).ok()).unwrap_or(0);
    let target_groups = group.target_group_arns().iter().cloned().map(Balancer::TargetGroup);
    Group {
        name: name.clone(),
        arn: group.auto_scaling_group_arn().unwrap_or_default().to_owned(),
        short_name: tags.short_name().unwrap_or(name).to_owned(),
        role,
        min: size(group.min_size()),
        max: size(group.max_size()),
        desired: size(group.desired_capacity()),
        target,
        has_warm_pool: group.warm_pool_configuration().is_some(),
        instance_types: templates::instance_types(group),
        features: features(group, &tags),
        zones: group.availability_zones().iter().cloned().collect(),
        other_roller_tag: tags.of_another_roller().map(str::to_owned),
        is_autoscaled: tags.get("k8s.io/cluster-autoscaler/enabled").is_some_and(|value| value != "false"),
        declared_taints: tags.declared_taints(),
        obeys_balancer_health: group.health_check_type().is_some_and(|checks| checks.contains("ELB")),
        balancers: target_groups.chain(group.load_balancer_names().iter().cloned().map(Balancer::Classic)).collect(),
        suspended: group
            .suspended_processes()
            .iter()
            .filter_map(|process| Process::parse(process.process_name()?))
            .collect(),
        marks: tags.marks(),
        instances: instances.into_iter().collect(),
    }
}

fn features(group: &AutoScalingGroup, tags: &Tags<'_>) -> Features {
    let reuse = group.warm_pool_configuration().and_then(|pool| pool.instance_reuse_policy()?.reuse_on_scale_in());
    let self_replacement = [
        (group.max_instance_lifetime() > Some(0)).then_some("MaxInstanceLifetime"),
        (group.capacity_rebalance() == Some(true)).then_some("CapacityRebalance"),
    ];
    // Load balancers are among the traffic sources too, and have lists of their own.
    let sources = group.traffic_sources().iter().filter_map(|source| source.identifier());
    let is_balancer =
        |source: &str| group.target_group_arns().iter().chain(group.load_balancer_names()).any(|it| it == source);
    Features {
        is_of_kops: tags.is_of_kops(),
        capacity_type: group.desired_capacity_type().filter(|unit| *unit != "units").map(str::to_owned),
        tags: tags.count_of_others(),
        reuses_instances: reuse == Some(true),
        self_replacement: self_replacement.into_iter().flatten().collect(),
        other_traffic_sources: sources.filter(|source| !is_balancer(source)).map(str::to_owned).collect(),
    }
}

fn instance(instance: &sdk::Instance) -> Option<Instance> {
    Some(Instance {
        id: instance.instance_id()?.into(),
        instance_type: instance.instance_type().unwrap_or_default().into(),
        zone: instance.availability_zone().unwrap_or_default().into(),
        protected: instance.protected_from_scale_in() == Some(true),
        lifecycle: match instance.lifecycle_state().map_or("unknown", |state| state.as_str()) {
            "Pending" | "Pending:Wait" | "Pending:Proceed" => Lifecycle::Pending,
            "InService" => Lifecycle::InService,
            "EnteringStandby" => Lifecycle::EnteringStandby,
            "Standby" => Lifecycle::Standby,
            state if state.starts_with("Terminat") => Lifecycle::Terminating(state.to_owned()),
            state => Lifecycle::Other(state.to_owned()),
        },
        healthy: instance.health_status().is_some_and(|status| status.eq_ignore_ascii_case("healthy")),
        source: templates::source_of(instance),
        weight: instance.weighted_capacity().and_then(|weight| weight.parse().ok()).unwrap_or(1),
    })
}

/// The group's latest failed launch. Only the first page is read, since it holds the newest.
pub async fn launch_failure(clients: &Clients, group: &GroupName) -> Result<Option<LaunchFailure>, ReadError> {
    let request =
        clients.retrying.autoscaling.describe_scaling_activities().auto_scaling_group_name(&**group).max_records(50);
    let reply = request.send().await.named("autoscaling:DescribeScalingActivities")?;
    let failed = reply
        .activities()
        .iter()
        .filter(|activity| activity.status_code().is_some_and(|code| matches!(code.as_str(), "Failed" | "Cancelled")));
    // Other activities fail and are cancelled too, such as a termination whose hook was abandoned.
    let launches = failed.filter(|activity| activity.description().is_none_or(|words| words.starts_with("Launching")));
    let failures = launches.filter_map(|activity| {
        let message = activity.status_message().or(activity.description())?.to_owned();
        Some(LaunchFailure { at: Timestamp::from_second(activity.start_time()?.secs()).ok()?, message })
    });
    Ok(failures.max_by_key(|failure| failure.at))
}
