//! The cloud port, on the AWS SDK.
//!
//! A read is whole or it fails, because a missing page would look like a missing group. A change is sent
//! once and never retried here: the decider chooses what follows a failure.

mod actions;
mod balancers;
mod bucket;
mod clients;
mod errors;
mod groups;
mod images;
mod journal_objects;
mod machines;
mod meter;
mod preflight;
mod state_store;
mod tags;
mod templates;
mod unlisted_balancers;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

pub use self::clients::AwsSource;
use self::clients::{CALLS_AT_ONCE, Clients};
use self::groups::Discovery;
pub use self::journal_objects::JournalObjects;
pub use self::meter::CallCounts;
pub use self::state_store::read_state_store;
use self::unlisted_balancers::UnlistedBalancers;
use crate::ports::{Cloud, EffectError};
use crate::roll::action::CloudAction;
use crate::roll::fleet::{Fleet, Group};
use crate::roll::ids::{ClusterName, GroupName, RollId};
use crate::roll::preflight::CloudFacts;
use crate::roll::world::{CloudScope, CloudView, Delays, GroupDetail, ReadError};

pub struct Aws {
    source: AwsSource,
    clients: RefCell<Rc<Clients>>,
    /// The last read was denied, so the credentials are loaded again before the next call.
    was_denied: Cell<bool>,
    discovery: Discovery,
    unlisted: UnlistedBalancers,
    /// Read once for each group.
    delays: RefCell<BTreeMap<GroupName, Delays>>,
}

impl Aws {
    /// Makes no call. `None` if no region is configured.
    pub async fn connect(mut source: AwsSource, cluster: &ClusterName) -> Option<Self> {
        let clients = Clients::load(&source).await?;
        source.region = Some(clients.region.clone());
        Some(Self {
            source,
            clients: RefCell::new(Rc::new(clients)),
            was_denied: Cell::new(false),
            discovery: Discovery::new(cluster),
            unlisted: UnlistedBalancers::default(),
            delays: RefCell::default(),
        })
    }

    pub fn region(&self) -> String {
        self.clients.borrow().region.clone()
    }

    /// `groups` are those with something to replace.
    pub async fn preflight(&self, fleet: &Fleet, groups: &[&GroupName]) -> CloudFacts {
        preflight::facts(&*self.clients().await, &self.unlisted, fleet, groups).await
    }

    /// Builds new clients after a denied read: the SDK reads a credentials file only once, and tools
    /// that renew a session rewrite that file.
    async fn clients(&self) -> Rc<Clients> {
        if self.was_denied.take()
            && let Some(clients) = Clients::load(&self.source).await
        {
            self.clients.replace(Rc::new(clients));
        }
        self.clients.borrow().clone()
    }

    async fn delays(&self, clients: &Clients, group: &Group) -> Result<Delays, ReadError> {
        if let Some(known) = self.delays.borrow().get(&group.name) {
            return Ok(*known);
        }
        let balancers = self.unlisted.all_of(group);
        let (hooks, deregistration) =
            tokio::try_join!(groups::hook_delays(clients, &group.name), balancers::longest_delay(clients, &balancers))?;
        let delays = Delays { deregistration, ..hooks };
        self.delays.borrow_mut().insert(group.name.clone(), delays);
        Ok(delays)
    }

    /// A load balancer that several groups share is read once.
    async fn details(
        &self,
        clients: &Clients,
        fleet: &Fleet,
        names: &BTreeSet<GroupName>,
    ) -> Result<BTreeMap<GroupName, GroupDetail>, ReadError> {
        let groups = || names.iter().filter_map(|name| fleet.group(name));
        if groups().any(|group| !group.role.is_serial()) {
            self.unlisted.search(clients, fleet).await?;
        }
        let targets =
            balancers::targets(clients, &groups().flat_map(|group| self.unlisted.all_of(group)).collect()).await?;
        let detail = async |group: &Group| {
            let own = self
                .unlisted
                .all_of(group)
                .into_iter()
                .filter_map(|balancer| Some((balancer.clone(), targets.get(&balancer)?.clone())));
            Ok((group.name.clone(), GroupDetail { targets: own.collect(), delays: self.delays(clients, group).await? }))
        };
        stream::iter(groups()).map(&detail).buffered(CALLS_AT_ONCE).try_collect().await
    }

    async fn read_with(&self, clients: &Clients, scope: &CloudScope) -> Result<CloudView, ReadError> {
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
        let (details, warm_pools, failures) =
            tokio::try_join!(self.details(clients, &fleet, &scope.details), warm_pools, failures)?;
        Ok(CloudView { fleet, machines, images, details, warm_pools, failures })
    }
}

#[async_trait(?Send)]
impl Cloud for Aws {
    async fn read(&self, scope: &CloudScope) -> Result<CloudView, ReadError> {
        let view = self.read_with(&*self.clients().await, scope).await;
        self.was_denied.set(matches!(view, Err(ReadError::Denied(_))));
        view
    }

    async fn act(&self, roll: &RollId, action: &CloudAction) -> Result<(), EffectError> {
        actions::act(&*self.clients().await, roll, action).await
    }
}
