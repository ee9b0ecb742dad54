//! The cloud port, on the AWS SDK.
//!
//! A read is whole or it fails, because a missing page would look like a missing group. A change is sent
//! once and never retried here: the decider chooses what follows a failure.

mod actions;
mod alarms;
mod balancer_settings;
mod balancers;
mod bucket;
mod clients;
mod details;
mod errors;
mod groups;
mod images;
mod journal_objects;
mod launch_settings;
mod launchability;
mod lifecycle_hooks;
mod machines;
mod meter;
mod preflight;
mod quota;
mod scratch;
mod state_store;
mod tags;
mod templates;
mod unlisted_balancers;
mod unsupported;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

pub use self::clients::AwsSource;
use self::clients::{CALLS_AT_ONCE, Clients};
use self::details::Details;
use self::groups::Discovery;
pub use self::journal_objects::JournalObjects;
use self::launch_settings::KnownLaunches;
pub use self::meter::CallCounts;
pub use self::scratch::Site;
pub use self::state_store::read_state_store;
pub use self::unsupported::ca_bundle_advice;
use crate::ports::{Cloud, EffectError, ScratchGroup};
use crate::roll::action::CloudAction;
use crate::roll::alerts::AlertRead;
use crate::roll::balancing::Unlisted;
use crate::roll::fleet::{Fleet, Group};
use crate::roll::ids::{ClusterName, RollId};
use crate::roll::preflight::CloudFacts;
use crate::roll::read::ReadError;
use crate::roll::world::{CloudScope, CloudView};

pub struct Aws {
    source: AwsSource,
    clients: RefCell<Arc<Clients>>,
    /// The last read was denied, so the credentials are loaded again before the next call.
    was_denied: Cell<bool>,
    discovery: Discovery,
    details: Details,
    launches: KnownLaunches,
}

impl Aws {
    /// Makes no call. `None` if no region is configured.
    pub async fn connect(mut source: AwsSource, cluster: &ClusterName) -> Option<Self> {
        let clients = Clients::load(&source).await?;
        source.region = Some(clients.region.clone());
        Some(Self {
            source,
            clients: RefCell::new(Arc::new(clients)),
            was_denied: Cell::new(false),
            discovery: Discovery::new(cluster),
            details: Details::default(),
            launches: KnownLaunches::default(),
        })
    }

    pub fn region(&self) -> String {
        self.clients.borrow().region.clone()
    }

    /// Every cluster that a group in the region is tagged for, whichever this adapter was made for.
    pub async fn clusters(&self) -> Result<BTreeSet<ClusterName>, ReadError> {
        groups::clusters(&*self.clients().await).await
    }

    pub async fn fleet_of(&self, cluster: &ClusterName) -> Result<Fleet, ReadError> {
        Discovery::new(cluster).fleet(&*self.clients().await).await
    }

    pub async fn alarms(&self, names: &BTreeSet<String>) -> AlertRead {
        let read = alarms::read(&*self.clients().await, names).await;
        read.unwrap_or_else(|failure| AlertRead { errors: vec![failure.message().to_owned()], ..AlertRead::default() })
    }

    /// `groups` are those with something to replace.
    pub async fn preflight(&self, groups: &[&Group], unlisted: &Unlisted) -> CloudFacts {
        preflight::facts(&*self.clients().await, &self.details, groups, unlisted).await
    }

    /// The group has the cluster's name, and is its only one.
    pub async fn create_scratch_group(
        &self,
        site: &Site,
        name: &ClusterName,
        shape: ScratchGroup,
    ) -> Result<(), String> {
        scratch::create(&*self.clients().await, site, name, shape).await
    }

    /// Returns what could not be deleted.
    pub async fn delete_scratch_group(
        &self,
        name: &ClusterName,
        shape: ScratchGroup,
        timeout: Duration,
    ) -> Vec<String> {
        scratch::delete(&*self.clients().await, name, shape, timeout).await
    }

    /// Builds new clients after a denied read: the SDK reads a credentials file only once, and tools
    /// that renew a session rewrite that file.
    async fn clients(&self) -> Arc<Clients> {
        if self.was_denied.take()
            && let Some(clients) = Clients::load(&self.source).await
        {
            self.clients.replace(Arc::new(clients));
        }
        self.clients.borrow().clone()
    }

    async fn read_with(&self, clients: &Arc<Clients>, scope: &CloudScope) -> Result<CloudView, ReadError> {
        // These may wait seconds for their quota, so they go first and the rest does not age meanwhile.
        let mut targets = balancers::targets(clients, &scope.targets).await?;
        let (fleet, (machines, images)) =
            tokio::try_join!(self.discovery.fleet(clients), machines::read(clients, &scope.machines))?;
        let pooled = stream::iter(scope.warm_pools.iter().filter_map(|name| fleet.group(name)));
        let warm_pools =
            pooled.map(|group| self.discovery.warm_pool(clients, group)).buffered(CALLS_AT_ONCE).try_collect();
        let failing = stream::iter(scope.failures.iter().filter(|name| fleet.group(name).is_some()));
        let failures = failing
            .map(async |name| Ok((name.clone(), groups::launch_failure(clients, name).await?)))
            .buffered(CALLS_AT_ONCE)
            .try_collect();
        let launching = stream::iter(scope.launchability.iter().filter_map(|name| fleet.group(name)));
        let launchability = launching
            .map(async |group| Ok((group.name.clone(), launchability::of(clients, group).await?)))
            .buffered(CALLS_AT_ONCE)
            .try_collect();
        let (details, warm_pools, failures, launchability) =
            tokio::try_join!(self.details.read(clients, &fleet, scope), warm_pools, failures, launchability)?;
        self.details.add_zones(clients, &fleet, &mut targets).await?;
        let mut view = CloudView {
            fleet,
            machines,
            images,
            details,
            targets,
            launchability,
            warm_pools,
            failures,
            ..CloudView::default()
        };
        self.launches.add_to(clients, scope, &mut view).await.map(|()| view)
    }
}

#[async_trait(?Send)]
impl Cloud for Aws {
    async fn read(&self, scope: &CloudScope) -> Result<CloudView, ReadError> {
        let view = self.read_with(&self.clients().await, scope).await;
        self.was_denied.set(matches!(view, Err(ReadError::Denied(_))));
        view
    }

    async fn act(&self, roll: &RollId, action: &CloudAction) -> Result<(), EffectError> {
        actions::act(&*self.clients().await, roll, action).await
    }
}
