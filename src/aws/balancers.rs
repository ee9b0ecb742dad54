//! Reads and changes the targets of target groups and classic load balancers.
//!
//! Registering and deregistering are safe to repeat, and a load balancer that has been deleted is no error.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_elasticloadbalancing::types::{Instance as ClassicTarget, InstanceState};
use aws_sdk_elasticloadbalancingv2::types::{TargetDescription, TargetHealth};
use futures::{StreamExt, stream};

use super::clients::{CALLS_AT_ONCE, Clients};
use super::errors::{Failure, Named};
use crate::roll::balancing::{TargetState, Targets};
use crate::roll::fleet::Balancer;
use crate::roll::ids::InstanceId;
use crate::roll::read::ReadError;

/// A group goes on listing a load balancer that has been deleted.
pub fn unless_deleted<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}

/// Stops at the first call that fails, and returns what it has read by then, if anything.
pub async fn targets(
    clients: &Clients,
    balancers: &BTreeSet<Balancer>,
) -> Result<BTreeMap<Balancer, Targets>, ReadError> {
    let read = async |balancer: &Balancer| (balancer.clone(), targets_of(clients, balancer).await);
    let (mut reads, mut all) = (stream::iter(balancers).map(&read).buffered(CALLS_AT_ONCE), BTreeMap::new());
    while let Some((balancer, targets)) = reads.next().await {
        match targets {
            Ok(targets) => all.extend([(balancer, targets)]),
            Err(failure) if all.is_empty() || failure.is_forbidden() => return Err(failure.into()),
            Err(_) => break,
        }
    }
    Ok(all)
}

pub async fn targets_of(clients: &Clients, balancer: &Balancer) -> Result<Targets, Failure> {
    let Some(entries) = unless_deleted(clients.paced(describe(clients, balancer)).await)? else {
        return Ok(Targets { is_deleted: true, ..Targets::default() });
    };
    let mut targets = Targets::default();
    // An instance may be registered on several ports, and the one that gets the most traffic counts.
    for (id, state) in entries {
        targets.states.entry(id).and_modify(|known| *known = state.max(*known)).or_insert(state);
    }
    Ok(targets)
}

async fn describe(clients: &Clients, balancer: &Balancer) -> Result<Vec<(InstanceId, TargetState)>, Failure> {
    Ok(match balancer {
        Balancer::TargetGroup(arn) => {
            let request = clients.once.elbv2.describe_target_health().target_group_arn(arn);
            let reply = request.send().await.named("elasticloadbalancing:DescribeTargetHealth")?;
            let entries = reply.target_health_descriptions().iter();
            entries.filter_map(|it| Some((it.target()?.id()?.into(), target_state(it.target_health()?)?))).collect()
        }
        Balancer::Classic(name) => {
            let request = clients.once.classic.describe_instance_health().load_balancer_name(name);
            let reply = request.send().await.named("elasticloadbalancing:DescribeInstanceHealth")?;
            reply
                .instance_states()
                .iter()
                .filter_map(|it| Some((it.instance_id()?.into(), classic_state(it)?)))
                .collect()
        }
    })
}

/// None for a target that is not registered, or whose instance is off.
fn target_state(health: &TargetHealth) -> Option<TargetState> {
    match (health.state()?.as_str(), health.reason().map_or("", |reason| reason.as_str())) {
        ("unused", "Target.NotInUse") => Some(TargetState::Unused),
        ("unused", _) => None,
        ("draining", _) => Some(TargetState::Draining),
        ("healthy", _) | ("unavailable", "Target.HealthCheckDisabled") => Some(TargetState::Healthy),
        // In spite of its name, `unhealthy.draining` is a registered target that has failed its checks.
        _ => Some(TargetState::Unhealthy),
    }
}

/// A classic load balancer has only its description to tell these apart. An instance that drains is still InService.
fn classic_state(entry: &InstanceState) -> Option<TargetState> {
    match entry.description().unwrap_or_default() {
        words if words.contains("not currently registered") => None,
        words if words.contains("deregistration currently in progress") => Some(TargetState::Draining),
        words if words.contains("not configured to route traffic") => Some(TargetState::Unused),
        _ if entry.state() == Some("InService") => Some(TargetState::Healthy),
        _ => Some(TargetState::Unhealthy),
    }
}

pub async fn deregister(clients: &Clients, balancer: &Balancer, instance: &InstanceId) -> Result<(), Failure> {
    let call = async {
        match balancer {
            Balancer::TargetGroup(arn) => {
                let request = clients.once.elbv2.deregister_targets().target_group_arn(arn).targets(target(instance));
                request.send().await.named("elasticloadbalancing:DeregisterTargets").map(drop)
            }
            Balancer::Classic(name) => {
                let request = clients.once.classic.deregister_instances_from_load_balancer().load_balancer_name(name);
                let reply = request.instances(classic_target(instance)).send().await;
                reply.named("elasticloadbalancing:DeregisterInstancesFromLoadBalancer").map(drop)
            }
        }
    };
    match clients.paced(call).await {
        Err(failure) if matches!(failure.code(), "InvalidTarget" | "InvalidInstance") => Ok(()),
        result => unless_deleted(result).map(drop),
    }
}

pub async fn register(clients: &Clients, balancer: &Balancer, instance: &InstanceId) -> Result<(), Failure> {
    let call = async {
        match balancer {
            Balancer::TargetGroup(arn) => {
                let request = clients.once.elbv2.register_targets().target_group_arn(arn).targets(target(instance));
                request.send().await.named("elasticloadbalancing:RegisterTargets").map(drop)
            }
            Balancer::Classic(name) => {
                let request = clients.once.classic.register_instances_with_load_balancer().load_balancer_name(name);
                let reply = request.instances(classic_target(instance)).send().await;
                reply.named("elasticloadbalancing:RegisterInstancesWithLoadBalancer").map(drop)
            }
        }
    };
    unless_deleted(clients.paced(call).await).map(drop)
}

/// A group registers its instances on the target group's own port, so none is given.
fn target(instance: &InstanceId) -> TargetDescription {
    TargetDescription::builder().id(&**instance).build()
}

fn classic_target(instance: &InstanceId) -> ClassicTarget {
    ClassicTarget::builder().instance_id(&**instance).build()
}

#[cfg(test)]
mod tests {
    use super::TargetState::*;
    use super::*;

    #[test]
    fn every_state_of_a_target_group_is_read_for_what_it_means() {
        let states = [
            ("initial", "Elb.RegistrationInProgress", Some(Unhealthy)),
            ("healthy", "", Some(Healthy)),
            ("unhealthy", "Target.Timeout", Some(Unhealthy)),
            ("unhealthy.draining", "Target.FailedHealthChecks", Some(Unhealthy)),
            ("draining", "Target.DeregistrationInProgress", Some(Draining)),
            ("unused", "Target.NotInUse", Some(Unused)),
            ("unused", "Target.NotRegistered", None),
            ("unused", "Target.InvalidState", None),
            ("unavailable", "Target.HealthCheckDisabled", Some(Healthy)),
            ("unavailable", "Elb.InternalError", Some(Unhealthy)),
        ];
        for (state, reason, expected) in states {
            let health = TargetHealth::builder().state(state.into()).reason(reason.into()).build();
            assert_eq!(target_state(&health), expected, "{state} {reason}");
        }
    }

    #[test]
    fn a_classic_target_is_read_by_its_description_first() {
        let zone =
            "Instance is in the EC2 Availability Zone for which LoadBalancer is not configured to route traffic to.";
        let states = [
            ("InService", "N/A", Some(Healthy)),
            ("InService", "Instance deregistration currently in progress.", Some(Draining)),
            ("OutOfService", "Instance registration is still in progress.", Some(Unhealthy)),
            ("OutOfService", "Instance is not currently registered with the LoadBalancer.", None),
            ("OutOfService", zone, Some(Unused)),
            ("Unknown", "A transient error occurred. Please try again later.", Some(Unhealthy)),
        ];
        for (state, words, expected) in states {
            assert_eq!(classic_state(&InstanceState::builder().state(state).description(words).build()), expected);
        }
    }
}
