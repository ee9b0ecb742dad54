//! Reads how long a group's lifecycle hooks can hold an instance, and which of them is kOps's.

use aws_sdk_autoscaling::types::LifecycleHook;

use super::clients::Clients;
use super::errors::Named;
use crate::roll::ids::GroupName;
use crate::roll::read::ReadError;
use crate::roll::time::Duration;
use crate::roll::world::{HookTimeouts, LifecycleHooks};

/// It follows the instance group's name.
pub const OF_KOPS: &str = "-NTHLifecycleHook";

pub async fn read(clients: &Clients, group: &GroupName) -> Result<LifecycleHooks, ReadError> {
    let request = clients.retrying.autoscaling.describe_lifecycle_hooks().auto_scaling_group_name(&**group);
    let reply = request.send().await.named("autoscaling:DescribeLifecycleHooks")?;
    let at = |transition: &'static str| {
        let hooks = reply.lifecycle_hooks().iter();
        hooks.filter(move |hook| hook.lifecycle_transition().is_some_and(|name| name.ends_with(transition)))
    };
    let timeouts = |transition| HookTimeouts {
        without_heartbeats: at(transition).map(timeout).max().unwrap_or_default(),
        with_heartbeats: Duration::from_secs(
            at(transition).filter_map(LifecycleHook::global_timeout).max().unwrap_or(0).into(),
        ),
    };
    let of_kops = at("TERMINATING").find_map(|hook| {
        Some((hook.lifecycle_hook_name().filter(|name| name.ends_with(OF_KOPS))?.to_owned(), timeout(hook)))
    });
    Ok(LifecycleHooks { launch: timeouts("LAUNCHING"), termination: timeouts("TERMINATING"), of_kops })
}

fn timeout(hook: &LifecycleHook) -> Duration {
    Duration::from_secs(hook.heartbeat_timeout().unwrap_or(3600).into())
}
