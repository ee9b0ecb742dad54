//! Makes and deletes the scratch groups of `check-aws`. No roll makes any of these calls.
//!
//! A group, its launch template and its load balancer all have one name. So they can be deleted by that name, even if
//! the reply to their creation was lost.

use std::time::Duration;

use aws_sdk_autoscaling::types as autoscaling;
use aws_sdk_ec2::types as ec2;
use aws_sdk_elasticloadbalancing::types as classic;
use tokio::time::{Instant, sleep};

use super::clients::Clients;
use super::errors::{Failure, Named};
use super::lifecycle_hooks::OF_KOPS;
use super::tags::ownership_key;
use crate::ports::ScratchGroup;

const SSH: i32 = 22;
const AMAZON_LINUX: &str = "al2023-ami-2023.*-x86_64";

/// Where scratch groups go, and what they launch.
pub struct Site {
    pub subnet: String,
    /// Without one, the VPC's default group is used.
    pub security_group: Option<String>,
    /// Without one, the newest Amazon Linux is used.
    pub image: Option<String>,
    pub instance_type: String,
}

pub async fn create(clients: &Clients, site: &Site, name: &str, shape: ScratchGroup) -> Result<(), String> {
    let failed = |failure: Failure| failure.message().to_owned();
    let image = match &site.image {
        Some(image) => image.clone(),
        None => {
            amazon_linux(clients).await.map_err(failed)?.ok_or("there is no image of Amazon Linux; pass --image")?
        }
    };
    create_template(clients, site, name, &image).await.map_err(failed)?;
    if shape.has_balancer {
        create_balancer(clients, site, name).await?;
    }
    create_group(clients, site, name, shape).await.map_err(failed)?;
    if shape.has_warm_pool {
        let request = clients.retrying.autoscaling.put_warm_pool().auto_scaling_group_name(name).min_size(1);
        request.send().await.named("autoscaling:PutWarmPool").map_err(failed)?;
    }
    Ok(())
}

/// By its id, since a group with a warm pool may not name an SSM parameter.
async fn amazon_linux(clients: &Clients) -> Result<Option<String>, Failure> {
    let named = ec2::Filter::builder().name("name").values(AMAZON_LINUX).build();
    let request = clients.retrying.ec2.describe_images().owners("amazon").filters(named);
    let images = request.send().await.named("ec2:DescribeImages")?.images.unwrap_or_default();
    Ok(images.into_iter().max_by(|a, b| a.creation_date.cmp(&b.creation_date)).and_then(|image| image.image_id))
}

async fn create_template(clients: &Clients, site: &Site, name: &str, image: &str) -> Result<(), Failure> {
    let interface = ec2::LaunchTemplateInstanceNetworkInterfaceSpecificationRequest::builder()
        .device_index(0)
        .associate_public_ip_address(false)
        .set_groups(site.security_group.clone().map(|group| vec![group]));
    let data = ec2::RequestLaunchTemplateData::builder()
        .image_id(image)
        .instance_type(site.instance_type.as_str().into())
        .network_interfaces(interface.build());
    let tag = ec2::Tag::builder().key(ownership_key(name)).value("owned").build();
    let tags = ec2::TagSpecification::builder().resource_type(ec2::ResourceType::LaunchTemplate).tags(tag);
    let request = clients.retrying.ec2.create_launch_template().launch_template_name(name);
    let request = request.launch_template_data(data.build()).tag_specifications(tags.build());
    request.send().await.named("ec2:CreateLaunchTemplate").map(drop)
}

/// It is internal, and checks the port on which every stock image listens.
async fn create_balancer(clients: &Clients, site: &Site, name: &str) -> Result<(), String> {
    let listener = classic::Listener::builder().protocol("TCP").load_balancer_port(SSH).instance_port(SSH).build();
    let tag = classic::Tag::builder().key(ownership_key(name)).value("owned").build();
    let request = clients.retrying.classic.create_load_balancer().load_balancer_name(name).scheme("internal");
    let request = request
        .subnets(&site.subnet)
        .set_security_groups(site.security_group.clone().map(|group| vec![group]))
        .listeners(listener.map_err(|error| error.to_string())?)
        .tags(tag.map_err(|error| error.to_string())?);
    let reply = request.send().await.named("elasticloadbalancing:CreateLoadBalancer");
    reply.map(drop).map_err(|failure| failure.message().to_owned())
}

async fn create_group(clients: &Clients, site: &Site, name: &str, shape: ScratchGroup) -> Result<(), Failure> {
    let weight = i32::try_from(shape.weight).unwrap_or(1);
    let (min, max) = if shape.has_leeway { (0, 2 * weight) } else { (weight, weight) };
    let tag = autoscaling::Tag::builder().key(ownership_key(name)).value("owned").propagate_at_launch(true);
    let mut request = clients.once.autoscaling.create_auto_scaling_group().auto_scaling_group_name(name);
    request = request
        .min_size(min)
        .max_size(max)
        .desired_capacity(weight)
        .vpc_zone_identifier(&site.subnet)
        .tags(tag.build());
    let template = autoscaling::LaunchTemplateSpecification::builder().launch_template_name(name).version("1").build();
    if weight == 1 {
        request = request.launch_template(template);
    } else {
        let weighted = autoscaling::LaunchTemplateOverrides::builder().instance_type(&site.instance_type);
        let mixed = autoscaling::LaunchTemplate::builder().launch_template_specification(template);
        let mixed = mixed.overrides(weighted.weighted_capacity(weight.to_string()).build()).build();
        request =
            request.mixed_instances_policy(autoscaling::MixedInstancesPolicy::builder().launch_template(mixed).build());
    }
    if shape.has_hook {
        let hook = autoscaling::LifecycleHookSpecification::builder()
            .lifecycle_hook_name(format!("check{OF_KOPS}"))
            .lifecycle_transition("autoscaling:EC2_INSTANCE_TERMINATING")
            .heartbeat_timeout(3600)
            .default_result("CONTINUE");
        request = request.lifecycle_hook_specification_list(hook.build());
    }
    if shape.has_balancer {
        // Long enough for a boot, and over before the instance has been watched to the end.
        request = request.load_balancer_names(name).health_check_type("ELB").health_check_grace_period(120);
    }
    request.send().await.named("autoscaling:CreateAutoScalingGroup").map(drop)
}

/// Tries every deletion, whatever comes of the others, and waits for the instances to go. Returns what failed.
pub async fn delete(clients: &Clients, name: &str, shape: ScratchGroup, timeout: Duration) -> Vec<String> {
    let mut failures = Vec::from_iter(delete_group(clients, name, timeout).await.err());
    let template = clients.retrying.ec2.delete_launch_template().launch_template_name(name);
    let mut replies = vec![template.send().await.named("ec2:DeleteLaunchTemplate").map(drop)];
    if shape.has_balancer {
        let balancer = clients.retrying.classic.delete_load_balancer().load_balancer_name(name);
        replies.push(balancer.send().await.named("elasticloadbalancing:DeleteLoadBalancer").map(drop));
    }
    let failed = replies.into_iter().filter_map(Result::err).filter(|failure| !failure.is_not_found());
    failures.extend(failed.map(|failure| failure.message().to_owned()));
    failures
}

/// AWS refuses a deletion during some activities, so it is repeated until the group is no longer listed.
async fn delete_group(clients: &Clients, name: &str, timeout: Duration) -> Result<(), String> {
    let (autoscaling, started, mut is_answered) = (&clients.retrying.autoscaling, Instant::now(), false);
    loop {
        let request = autoscaling.delete_auto_scaling_group().auto_scaling_group_name(name).force_delete(true);
        let deletion = request.send().await.named("autoscaling:DeleteAutoScalingGroup");
        // A description that lacks the group may only be behind, so it counts once a deletion has been answered.
        is_answered |= deletion.as_ref().err().is_none_or(|failure| failure.message().contains("not found"));
        let request = autoscaling.describe_auto_scaling_groups().auto_scaling_group_names(name);
        let listed = request.send().await.named("autoscaling:DescribeAutoScalingGroups");
        match (deletion, listed) {
            (_, Ok(reply)) if is_answered && reply.auto_scaling_groups().is_empty() => return Ok(()),
            (Err(failure), _) if failure.is_denial() || started.elapsed() > timeout => {
                return Err(failure.message().to_owned());
            }
            _ if started.elapsed() > timeout => return Err("the group is still being deleted".to_owned()),
            _ => sleep((started.elapsed() / 4).clamp(Duration::from_millis(200), Duration::from_secs(10))).await,
        }
    }
}
