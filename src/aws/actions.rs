//! Makes every change that noderoll makes in AWS.
//!
//! A call that is not safe to repeat goes through the clients that never retry. After a hidden retry, an
//! error could be the answer to a second attempt whose first had worked.

use aws_sdk_autoscaling::types::Tag;

use super::balancers;
use super::clients::Clients;
use super::errors::{Failure, Named};
use super::tags::{GROWN_FOR, RAISED_MAX, READ_BARRIER, SUSPENDED};
use crate::ports::EffectError;
use crate::roll::action::{CloudAction, Via};
use crate::roll::ids::{GroupName, RollId};

/// A tag is set before the change that it records and removed after the undo, so that a roll
/// without this journal finds every change.
pub async fn act(clients: &Clients, roll: &RollId, action: &CloudAction) -> Result<(), EffectError> {
    let autoscaling = &clients.once.autoscaling;
    match action {
        CloudAction::EnterStandby { group, instance } => {
            let request = autoscaling.enter_standby().auto_scaling_group_name(&**group).instance_ids(&**instance);
            request.should_decrement_desired_capacity(false).send().await.named("autoscaling:EnterStandby")?;
        }
        CloudAction::ExitStandby { group, instance } => {
            autoscaling
                .exit_standby()
                .auto_scaling_group_name(&**group)
                .instance_ids(&**instance)
                .send()
                .await
                .named("autoscaling:ExitStandby")?;
        }
        CloudAction::Deregister { instance, balancers } => {
            for balancer in balancers {
                balancers::deregister(clients, balancer, instance).await?;
            }
        }
        CloudAction::Register { instance, balancers } => {
            for balancer in balancers {
                balancers::register(clients, balancer, instance).await?;
            }
        }
        CloudAction::Terminate { instance, via: Via::Ec2, .. } => {
            clients
                .once
                .ec2
                .terminate_instances()
                .instance_ids(&**instance)
                .send()
                .await
                .named("ec2:TerminateInstances")?;
        }
        CloudAction::Terminate { instance, via, .. } => {
            let request = autoscaling.terminate_instance_in_auto_scaling_group().instance_id(&**instance);
            let request = request.should_decrement_desired_capacity(matches!(via, Via::GroupWithDecrement { .. }));
            request.send().await.named("autoscaling:TerminateInstanceInAutoScalingGroup")?;
        }
        CloudAction::CompleteHook { group, instance, hook } => {
            let request = autoscaling.complete_lifecycle_action().auto_scaling_group_name(&**group);
            let request =
                request.instance_id(&**instance).lifecycle_hook_name(hook).lifecycle_action_result("CONTINUE");
            match request.send().await.named("autoscaling:CompleteLifecycleAction") {
                // The action is no longer active: aws-node-termination-handler got there first.
                Err(failure) if failure.code() == "ValidationError" => {}
                result => drop(result?),
            }
        }
        CloudAction::RaiseDesired { group, instance, to } => {
            set_tag(clients, tag(group, &format!("{GROWN_FOR}{instance}"), Some(format!("{roll}:{to}")))).await?;
            set_desired(clients, group, *to).await?;
        }
        CloudAction::ForgetGrowth { group, instance } => {
            remove_tag(clients, tag(group, &format!("{GROWN_FOR}{instance}"), None)).await?;
        }
        CloudAction::SetBarrier { group, barrier } => {
            set_tag(
                clients,
                tag(group, READ_BARRIER, Some(format!("{}:{}", barrier.roll, barrier.at.as_nanosecond()))),
            )
            .await?;
        }
        CloudAction::RemoveBarrier { group } => remove_tag(clients, tag(group, READ_BARRIER, None)).await?,
        CloudAction::LowerDesired { group, to, .. } => set_desired(clients, group, *to).await?,
        CloudAction::Suspend { group, process, tagged } => {
            if !tagged {
                set_tag(clients, tag(group, &format!("{SUSPENDED}{process}"), Some(roll.to_string()))).await?;
            }
            let request = autoscaling
                .suspend_processes()
                .auto_scaling_group_name(&**group)
                .scaling_processes(process.to_string());
            request.send().await.named("autoscaling:SuspendProcesses")?;
        }
        CloudAction::Resume { group, process, resumed } => {
            if !resumed {
                let request = autoscaling
                    .resume_processes()
                    .auto_scaling_group_name(&**group)
                    .scaling_processes(process.to_string());
                request.send().await.named("autoscaling:ResumeProcesses")?;
            }
            remove_tag(clients, tag(group, &format!("{SUSPENDED}{process}"), None)).await?;
        }
        CloudAction::RaiseMax { group, max, tagged } => {
            if !tagged {
                set_tag(clients, tag(group, RAISED_MAX, Some(format!("{roll}:{}:{}", max.from, max.to)))).await?;
            }
            set_max(clients, group, max.to).await?;
        }
        CloudAction::RestoreMax { group, to } => {
            if let Some(to) = to {
                set_max(clients, group, *to).await?;
            }
            remove_tag(clients, tag(group, RAISED_MAX, None)).await?;
        }
    }
    Ok(())
}

fn size(size: u32) -> i32 {
    i32::try_from(size).unwrap_or(i32::MAX)
}

fn tag(group: &GroupName, key: &str, value: Option<String>) -> Tag {
    Tag::builder()
        .resource_id(&**group)
        .resource_type("auto-scaling-group")
        .key(key)
        .set_value(value)
        .propagate_at_launch(false)
        .build()
}

// Writing a tag twice does no harm, so these two use the clients that retry.

async fn set_tag(clients: &Clients, tag: Tag) -> Result<(), Failure> {
    clients
        .retrying
        .autoscaling
        .create_or_update_tags()
        .tags(tag)
        .send()
        .await
        .named("autoscaling:CreateOrUpdateTags")
        .map(drop)
}

async fn remove_tag(clients: &Clients, tag: Tag) -> Result<(), Failure> {
    clients.retrying.autoscaling.delete_tags().tags(tag).send().await.named("autoscaling:DeleteTags").map(drop)
}

async fn set_max(clients: &Clients, group: &GroupName, max: u32) -> Result<(), Failure> {
    let request =
        clients.once.autoscaling.update_auto_scaling_group().auto_scaling_group_name(&**group).max_size(size(max));
    request.send().await.named("autoscaling:UpdateAutoScalingGroup").map(drop)
}

async fn set_desired(clients: &Clients, group: &GroupName, desired: u32) -> Result<(), Failure> {
    let request = clients.once.autoscaling.set_desired_capacity().auto_scaling_group_name(&**group);
    request.desired_capacity(size(desired)).send().await.named("autoscaling:SetDesiredCapacity").map(drop)
}
