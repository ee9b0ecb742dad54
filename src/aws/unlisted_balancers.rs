//! Finds the load balancers that hold a group's instances although the group does not list them, such as
//! those of a Kubernetes controller.
//!
//! Terminating a node that one of them still sends traffic to would drop requests. No tag marks them all, so every
//! load balancer of the cluster's VPC is asked for its targets. That can take minutes, so it runs as a task of its own.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aws_sdk_elasticloadbalancingv2::types::TargetTypeEnum;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::balancer_settings::{BalancerSettings, Described};
use super::clients::Clients;
use super::errors::{Failure, Named};
use super::{balancers, machines};
use crate::roll::balancing::Unlisted;
use crate::roll::fleet::{Balancer, Fleet};
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::read::ReadError;

/// How long the result of a search is used before the next search.
const SEARCH_LASTS: Duration = Duration::from_mins(15);
const RETRY: Duration = Duration::from_secs(1);
/// Few, so that a read which a step is waiting for does not queue behind many.
const ASKED_AT_ONCE: usize = 2;
const PAGE_SIZE: i32 = 400;

#[derive(Default)]
pub struct UnlistedBalancers {
    progress: Arc<Mutex<Progress>>,
    task: RefCell<JoinSet<()>>,
}

#[derive(Default)]
struct Progress {
    /// What the latest search was to find.
    wanted: Unlisted,
    /// When a search for that last finished.
    finished: Option<Instant>,
    /// How many load balancers the present search has yet to ask, once it knows.
    left: Option<usize>,
    /// Set while its latest call is a failed one.
    error: Option<ReadError>,
    found: BTreeMap<GroupName, BTreeSet<Balancer>>,
}

impl UnlistedBalancers {
    pub fn found_for(&self, group: &GroupName) -> BTreeSet<Balancer> {
        lock(&self.progress).found.get(group).cloned().unwrap_or_default()
    }

    /// Starts a search if one is due. Until the first has finished, returns how it is going.
    pub fn keep_searching(
        &self,
        clients: &Arc<Clients>,
        settings: &Arc<BalancerSettings>,
        fleet: &Fleet,
        wanted: &Unlisted,
    ) -> Result<Option<String>, ReadError> {
        let (mut task, mut progress) = (self.task.borrow_mut(), lock(&self.progress));
        if progress.wanted != *wanted {
            (*task, *progress) = (JoinSet::new(), Progress { wanted: wanted.clone(), ..Progress::default() });
        }
        task.try_join_next();
        if task.is_empty() && progress.finished.is_none_or(|at| at.elapsed() >= SEARCH_LASTS) {
            let groups = fleet.groups().filter(|group| !group.role.is_serial());
            let owners = groups.flat_map(|group| group.instances.iter().map(|it| (it.id.clone(), group.name.clone())));
            let (clients, settings, progress) = (clients.clone(), settings.clone(), self.progress.clone());
            task.spawn(Search { clients, settings, progress, wanted: wanted.clone(), owners: owners.collect() }.run());
        }
        match (progress.finished, &progress.error, progress.left) {
            (Some(_), ..) => Ok(None),
            (_, Some(denial @ ReadError::Denied(_)), _) => Err(denial.clone()),
            (_, Some(error), _) => Ok(Some(error.to_string())),
            (_, None, Some(left)) => Ok(Some(format!("{left} left to ask"))),
            (_, None, None) => Ok(Some("they are being listed".to_owned())),
        }
    }
}

fn lock(progress: &Mutex<Progress>) -> MutexGuard<'_, Progress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Search {
    clients: Arc<Clients>,
    settings: Arc<BalancerSettings>,
    progress: Arc<Mutex<Progress>>,
    wanted: Unlisted,
    owners: BTreeMap<InstanceId, GroupName>,
}

/// The search was denied. The next read of AWS starts another, with credentials that may have been renewed.
struct Denied;

impl Search {
    async fn run(self) {
        if self.search().await.is_ok() {
            lock(&self.progress).finished = Some(Instant::now());
        }
    }

    async fn search(&self) -> Result<(), Denied> {
        let one_of_each: BTreeMap<_, _> = self.owners.iter().map(|(id, group)| (group, id.clone())).collect();
        let samples = one_of_each.into_values().collect();
        let vpcs = self.retry(|| machines::vpcs(&self.clients, &samples)).await?;
        // An instance can be a target only within its own VPC. If EC2 names none, nothing is ruled out.
        let is_near = |vpc: Option<&str>| vpcs.is_empty() || vpc.is_none_or(|vpc| vpcs.contains(vpc));
        let mut candidates = self.retry(|| list(&self.clients)).await?;
        candidates.retain(|(balancer, described)| {
            self.wanted.includes(balancer)
                && match described {
                    Described::TargetGroup(group) => is_near(group.vpc_id()),
                    // Its description already has its instances.
                    Described::Classic(classic) => {
                        let mut ids = classic.instances().iter().filter_map(|instance| instance.instance_id());
                        ids.any(|id| self.owners.contains_key(&id.into()))
                    }
                }
        });
        lock(&self.progress).left = Some(candidates.len());
        let asks: Vec<_> = candidates.iter().map(|(balancer, described)| self.ask(balancer, described)).collect();
        stream::iter(asks).buffer_unordered(ASKED_AT_ONCE).try_collect().await
    }

    async fn ask(&self, balancer: &Balancer, described: &Described) -> Result<(), Denied> {
        let targets = self.retry(|| balancers::targets_of(&self.clients, balancer)).await?;
        let groups: BTreeSet<_> = targets.states.keys().filter_map(|id| self.owners.get(id)).collect();
        if !groups.is_empty() {
            self.retry(|| self.settings.renew(&self.clients, balancer, described)).await?;
        }
        let mut progress = lock(&self.progress);
        groups
            .into_iter()
            .for_each(|group| _ = progress.found.entry(group.clone()).or_default().insert(balancer.clone()));
        progress.left = progress.left.map(|left| left.saturating_sub(1));
        Ok(())
    }

    /// Each call is repeated by itself, so that throttling costs none of the others.
    async fn retry<T, E: Into<ReadError>, F: Future<Output = Result<T, E>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T, Denied> {
        loop {
            let result = call().await.map_err(Into::into);
            lock(&self.progress).error = result.as_ref().err().cloned();
            match result {
                Ok(value) => return Ok(value),
                Err(ReadError::Denied(_)) => return Err(Denied),
                Err(_) => sleep(RETRY).await,
            }
        }
    }
}

/// The region's classic load balancers, and its target groups of instances that are in use.
pub async fn list(clients: &Clients) -> Result<Vec<(Balancer, Described)>, Failure> {
    let mut all = Vec::new();
    let mut pages = clients.once.classic.describe_load_balancers().page_size(PAGE_SIZE).into_paginator().send();
    while let Some(page) =
        clients.paced(async { pages.try_next().await.named("elasticloadbalancing:DescribeLoadBalancers") }).await?
    {
        all.extend(page.load_balancer_descriptions.into_iter().flatten().filter_map(|classic| {
            Some((Balancer::Classic(classic.load_balancer_name.clone()?), Described::Classic(classic.into())))
        }));
    }
    let mut pages = clients.once.elbv2.describe_target_groups().page_size(PAGE_SIZE).into_paginator().send();
    while let Some(page) =
        clients.paced(async { pages.try_next().await.named("elasticloadbalancing:DescribeTargetGroups") }).await?
    {
        let groups = page.target_groups.into_iter().flatten();
        let in_use = groups
            .filter(|it| it.target_type() == Some(&TargetTypeEnum::Instance) && !it.load_balancer_arns().is_empty());
        all.extend(in_use.filter_map(|group| {
            Some((Balancer::TargetGroup(group.target_group_arn.clone()?), Described::TargetGroup(group.into())))
        }));
    }
    Ok(all)
}
