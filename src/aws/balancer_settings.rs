//! Reads the settings of a load balancer that say how long to wait for it, and whether its zones stand alone.
//!
//! They rarely change and take up to three calls, so they are kept for a while.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use aws_sdk_elasticloadbalancing::types::LoadBalancerDescription;
use aws_sdk_elasticloadbalancingv2::types::TargetGroup;
use tokio::time::Instant;

use super::balancers::unless_deleted;
use super::clients::Clients;
use super::errors::{Failure, Named};
use crate::roll::fleet::Balancer;
use crate::roll::time::Duration;
use crate::roll::world::Delays;

/// Longer than the time between two searches, which renew those that they find.
const KEPT: std::time::Duration = std::time::Duration::from_mins(45);
const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
/// For a load balancer that does not say how it checks health.
const USUAL_HEALTH_CHECKS: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub delays: Delays,
    /// Cross-zone balancing is off.
    pub is_zonal: bool,
}

/// What the list of load balancers already says of one.
pub enum Described {
    TargetGroup(Box<TargetGroup>),
    Classic(Box<LoadBalancerDescription>),
}

#[derive(Default)]
pub struct BalancerSettings(Mutex<BTreeMap<Balancer, (Instant, Settings)>>);

impl BalancerSettings {
    pub async fn of(&self, clients: &Clients, balancer: &Balancer) -> Result<Settings, Failure> {
        if let Some((_, settings)) = self.lock().get(balancer).filter(|(read, _)| read.elapsed() < KEPT) {
            return Ok(*settings);
        }
        match unless_deleted(clients.paced(describe(clients, balancer)).await)? {
            Some(described) => self.renew(clients, balancer, &described).await,
            None => Ok(self.keep(balancer, Settings::default())),
        }
    }

    pub async fn renew(
        &self,
        clients: &Clients,
        balancer: &Balancer,
        described: &Described,
    ) -> Result<Settings, Failure> {
        let settings = match described {
            Described::TargetGroup(group) => of_target_group(clients, group).await,
            Described::Classic(classic) => of_classic(clients, classic).await,
        };
        Ok(self.keep(balancer, unless_deleted(settings)?.unwrap_or_default()))
    }

    fn keep(&self, balancer: &Balancer, settings: Settings) -> Settings {
        self.lock().insert(balancer.clone(), (Instant::now(), settings));
        settings
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Balancer, (Instant, Settings)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn describe(clients: &Clients, balancer: &Balancer) -> Result<Described, Failure> {
    Ok(match balancer {
        Balancer::TargetGroup(arn) => {
            let request = clients.once.elbv2.describe_target_groups().target_group_arns(arn);
            let reply = request.send().await.named("elasticloadbalancing:DescribeTargetGroups")?;
            let bare = || TargetGroup::builder().target_group_arn(arn).build();
            let own = reply.target_groups().iter().find(|group| group.target_group_arn() == Some(arn));
            Described::TargetGroup(own.cloned().unwrap_or_else(bare).into())
        }
        Balancer::Classic(name) => {
            let request = clients.once.classic.describe_load_balancers().load_balancer_names(name);
            let reply = request.send().await.named("elasticloadbalancing:DescribeLoadBalancers")?;
            let bare = || LoadBalancerDescription::builder().load_balancer_name(name).build();
            let own = reply.load_balancer_descriptions().iter().find(|it| it.load_balancer_name() == Some(name));
            Described::Classic(own.cloned().unwrap_or_else(bare).into())
        }
    })
}

async fn of_target_group(clients: &Clients, group: &TargetGroup) -> Result<Settings, Failure> {
    let request =
        clients.once.elbv2.describe_target_group_attributes().set_target_group_arn(group.target_group_arn.clone());
    let call = async { request.send().await.named("elasticloadbalancing:DescribeTargetGroupAttributes") };
    let reply = clients.paced(call).await?;
    let attribute = |key| reply.attributes().iter().find(|it| it.key() == Some(key)).and_then(|it| it.value());
    // A target group belongs to one load balancer, and an Application Load Balancer always crosses zones.
    let owner = group.load_balancer_arns().first().filter(|arn| !arn.contains("loadbalancer/app/"));
    let is_zonal = match (attribute(CROSS_ZONE), owner) {
        (Some("false"), _) => true,
        (Some("true"), _) | (_, None) => false,
        (_, Some(owner)) => is_zonal(clients, owner).await?,
    };
    let deregistration = attribute("deregistration_delay.timeout_seconds").and_then(|delay| delay.parse().ok());
    let checks = group.health_check_interval_seconds().zip(group.healthy_threshold_count());
    Ok(Settings { delays: delays(deregistration, checks), is_zonal })
}

async fn is_zonal(clients: &Clients, load_balancer: &str) -> Result<bool, Failure> {
    let request = clients.once.elbv2.describe_load_balancer_attributes().load_balancer_arn(load_balancer);
    let call = async { request.send().await.named("elasticloadbalancing:DescribeLoadBalancerAttributes") };
    let reply = clients.paced(call).await?;
    Ok(reply.attributes().iter().any(|it| (it.key(), it.value()) == (Some(CROSS_ZONE), Some("false"))))
}

async fn of_classic(clients: &Clients, classic: &LoadBalancerDescription) -> Result<Settings, Failure> {
    let request = clients.once.classic.describe_load_balancer_attributes();
    let request = request.set_load_balancer_name(classic.load_balancer_name.clone());
    let call = async { request.send().await.named("elasticloadbalancing:DescribeLoadBalancerAttributes") };
    let attributes = clients.paced(call).await?.load_balancer_attributes;
    let draining = attributes.as_ref().and_then(|it| it.connection_draining()).filter(|draining| draining.enabled());
    let checks = classic.health_check().map(|check| (check.interval(), check.healthy_threshold()));
    Ok(Settings {
        delays: delays(draining.and_then(|draining| draining.timeout()), checks),
        is_zonal: attributes.as_ref().and_then(|it| it.cross_zone_load_balancing()).is_some_and(|it| !it.enabled()),
    })
}

/// `checks` is the time between two health checks, and how many must pass. The first may be a whole interval away.
fn delays(deregistration: Option<i32>, checks: Option<(i32, i32)>) -> Delays {
    let to_pass = |(interval, count): (i32, i32)| Duration::from_secs(i64::from(interval) * (i64::from(count) + 1));
    Delays {
        deregistration: Duration::from_secs(deregistration.unwrap_or(0).into()),
        health_checks: checks.map_or(USUAL_HEALTH_CHECKS, to_pass),
    }
}
