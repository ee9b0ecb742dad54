//! Finds the load balancers that hold a group's instances although the group does not list them, such as
//! those of a Kubernetes controller.
//!
//! Terminating a node that one of them still sends traffic to would drop requests. No tag marks them
//! all, so every load balancer of the region is asked for its targets.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use aws_sdk_elasticloadbalancingv2::types::{TargetGroup, TargetTypeEnum};
use futures::{StreamExt, TryStreamExt, stream};

use super::balancers;
use super::clients::{CALLS_AT_ONCE, Clients};
use super::errors::{Failure, Named};
use crate::roll::fleet::{Balancer, Fleet, Group};
use crate::roll::ids::{GroupName, InstanceId};

/// How long the result of a search is used before the next search.
const SEARCH_LASTS: Duration = Duration::from_mins(15);

#[derive(Default)]
pub struct UnlistedBalancers {
    finished: Cell<Option<Instant>>,
    /// The load balancers that the present search has read. If throttling cuts it short, the next call
    /// skips these.
    asked: RefCell<BTreeSet<Balancer>>,
    found: RefCell<BTreeMap<GroupName, BTreeSet<Balancer>>>,
}

impl UnlistedBalancers {
    /// The load balancers that the group lists, and those that were found to hold its instances.
    pub fn all_of(&self, group: &Group) -> BTreeSet<Balancer> {
        self.found.borrow().get(&group.name).into_iter().flatten().chain(&group.balancers).cloned().collect()
    }

    pub async fn search(&self, clients: &Clients, fleet: &Fleet) -> Result<(), Failure> {
        if self.finished.get().is_some_and(|at| at.elapsed() < SEARCH_LASTS) {
            return Ok(());
        }
        let classic = clients.retrying.classic.describe_load_balancers().into_paginator().items().send();
        for described in classic.try_collect().await.named("elasticloadbalancing:DescribeLoadBalancers")? {
            let held = described.instances().iter().filter_map(|instance| instance.instance_id().map(Into::into));
            self.note(
                fleet,
                Balancer::Classic(described.load_balancer_name().unwrap_or_default().into()),
                held.collect(),
            );
        }
        let target_groups = clients.retrying.elbv2.describe_target_groups().into_paginator().items().send();
        let target_groups = target_groups.try_collect().await.named("elasticloadbalancing:DescribeTargetGroups")?;
        let serves_instances = |described: &&TargetGroup| {
            described.target_type() == Some(&TargetTypeEnum::Instance) && !described.load_balancer_arns().is_empty()
        };
        let arns = target_groups.iter().filter(serves_instances).filter_map(TargetGroup::target_group_arn);
        let unasked = arns
            .map(|arn| Balancer::TargetGroup(arn.to_owned()))
            .filter(|balancer| !self.asked.borrow().contains(balancer));
        let ask = async |balancer: Balancer| {
            let held = balancers::targets_of(clients, &balancer).await?.into_keys().collect();
            self.note(fleet, balancer, held);
            Ok::<(), Failure>(())
        };
        stream::iter(unasked).map(&ask).buffer_unordered(CALLS_AT_ONCE).try_collect::<()>().await?;
        self.asked.take();
        self.finished.set(Some(Instant::now()));
        Ok(())
    }

    fn note(&self, fleet: &Fleet, balancer: Balancer, held: Vec<InstanceId>) {
        for group in fleet.groups().filter(|group| !group.role.is_serial()) {
            if held.iter().any(|id| group.instances.get(id).is_some()) {
                self.found.borrow_mut().entry(group.name.clone()).or_default().insert(balancer.clone());
            }
        }
        self.asked.borrow_mut().insert(balancer);
    }
}
