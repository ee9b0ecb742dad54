//! Reads and changes the targets of target groups and classic load balancers.
//!
//! Registering and deregistering are safe to repeat, and a load balancer that has been deleted is no error.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_elasticloadbalancing::types::Instance as ClassicTarget;
use aws_sdk_elasticloadbalancingv2::types::{TargetDescription, TargetHealth};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::clients::{CALLS_AT_ONCE, Clients};
use super::errors::{Failure, Named};
use crate::roll::fleet::Balancer;
use crate::roll::ids::InstanceId;
use crate::roll::time::Duration;
use crate::roll::world::{ReadError, TargetState};

type Targets = BTreeMap<InstanceId, TargetState>;

/// Treats a deleted load balancer as an empty one, because a group goes on listing it.
fn or_deleted<T: Default>(result: Result<T, Failure>) -> Result<T, Failure> {
    match result {
        Err(failure) if failure.is_not_found() => Ok(T::default()),
        result => result,
    }
}

pub async fn targets(
    clients: &Clients,
    balancers: &BTreeSet<Balancer>,
) -> Result<BTreeMap<Balancer, Targets>, ReadError> {
    let read = async |balancer: &Balancer| Ok((balancer.clone(), targets_of(clients, balancer).await?));
    stream::iter(balancers).map(&read).buffered(CALLS_AT_ONCE).try_collect().await
}

pub async fn targets_of(clients: &Clients, balancer: &Balancer) -> Result<Targets, Failure> {
    or_deleted(describe(clients, balancer).await)
}

async fn describe(clients: &Clients, balancer: &Balancer) -> Result<Targets, Failure> {
    Ok(match balancer {
        Balancer::TargetGroup(arn) => {
            let reply = clients
                .retrying
                .elbv2
                .describe_target_health()
                .target_group_arn(arn)
                .send()
                .await
                .named("elasticloadbalancing:DescribeTargetHealth")?;
            let targets = reply.target_health_descriptions().iter();
            targets
                .filter_map(|entry| Some((entry.target()?.id()?.into(), target_state(entry.target_health()?)?)))
                .collect()
        }
        // A draining instance is InService until it drops off this list.
        Balancer::Classic(name) => {
            let reply = clients
                .retrying
                .classic
                .describe_instance_health()
                .load_balancer_name(name)
                .send()
                .await
                .named("elasticloadbalancing:DescribeInstanceHealth")?;
            let registered = reply
                .instance_states()
                .iter()
                .filter(|entry| !entry.description().is_some_and(|text| text.contains("not currently registered")));
            let state = |in_service| if in_service { TargetState::Healthy } else { TargetState::Unhealthy };
            registered
                .filter_map(|entry| Some((entry.instance_id()?.into(), state(entry.state() == Some("InService")))))
                .collect()
        }
    })
}

fn target_state(health: &TargetHealth) -> Option<TargetState> {
    let unchecked = health.reason().is_some_and(|reason| reason.as_str() == "Target.HealthCheckDisabled");
    match health.state()?.as_str() {
        "unused" => None,
        "draining" | "unhealthy.draining" => Some(TargetState::Draining),
        "healthy" => Some(TargetState::Healthy),
        "unavailable" if unchecked => Some(TargetState::Healthy),
        _ => Some(TargetState::Unhealthy),
    }
}

pub async fn longest_delay(clients: &Clients, balancers: &BTreeSet<Balancer>) -> Result<Duration, ReadError> {
    let delays =
        try_join_all(balancers.iter().map(async |balancer| or_deleted(delay_of(clients, balancer).await))).await?;
    Ok(Duration::from_secs(delays.into_iter().flatten().max().unwrap_or(0).into()))
}

async fn delay_of(clients: &Clients, balancer: &Balancer) -> Result<Option<i32>, Failure> {
    Ok(match balancer {
        Balancer::TargetGroup(arn) => {
            let request = clients.retrying.elbv2.describe_target_group_attributes().target_group_arn(arn);
            let reply = request.send().await.named("elasticloadbalancing:DescribeTargetGroupAttributes")?;
            let delay = reply
                .attributes()
                .iter()
                .find(|attribute| attribute.key() == Some("deregistration_delay.timeout_seconds"));
            delay.and_then(|delay| delay.value()?.parse().ok())
        }
        Balancer::Classic(name) => {
            let request = clients.retrying.classic.describe_load_balancer_attributes().load_balancer_name(name);
            let reply = request.send().await.named("elasticloadbalancing:DescribeLoadBalancerAttributes")?;
            reply.load_balancer_attributes().and_then(|attributes| attributes.connection_draining()?.timeout())
        }
    })
}

pub async fn deregister(clients: &Clients, balancer: &Balancer, instance: &InstanceId) -> Result<(), Failure> {
    let result = match balancer {
        Balancer::TargetGroup(arn) => {
            let request = clients.once.elbv2.deregister_targets().target_group_arn(arn).targets(target(instance));
            request.send().await.named("elasticloadbalancing:DeregisterTargets").map(drop)
        }
        Balancer::Classic(name) => {
            let request = clients
                .once
                .classic
                .deregister_instances_from_load_balancer()
                .load_balancer_name(name)
                .instances(classic_target(instance));
            request.send().await.named("elasticloadbalancing:DeregisterInstancesFromLoadBalancer").map(drop)
        }
    };
    match result {
        Err(failure) if matches!(failure.code(), "InvalidTarget" | "InvalidInstance") => Ok(()),
        result => or_deleted(result),
    }
}

/// Registering twice does no harm, so this uses the clients that retry.
pub async fn register(clients: &Clients, balancer: &Balancer, instance: &InstanceId) -> Result<(), Failure> {
    or_deleted(match balancer {
        Balancer::TargetGroup(arn) => {
            let request = clients.retrying.elbv2.register_targets().target_group_arn(arn).targets(target(instance));
            request.send().await.named("elasticloadbalancing:RegisterTargets").map(drop)
        }
        Balancer::Classic(name) => {
            let request = clients
                .retrying
                .classic
                .register_instances_with_load_balancer()
                .load_balancer_name(name)
                .instances(classic_target(instance));
            request.send().await.named("elasticloadbalancing:RegisterInstancesWithLoadBalancer").map(drop)
        }
    })
}

/// A group registers its instances on the target group's own port, so none is given.
fn target(instance: &InstanceId) -> TargetDescription {
    TargetDescription::builder().id(&**instance).build()
}

fn classic_target(instance: &InstanceId) -> ClassicTarget {
    ClassicTarget::builder().instance_id(&**instance).build()
}
