//! The cloud port, on the AWS SDK.

mod actions;
mod balancers;
mod clients;
mod errors;
mod groups;
mod machines;
mod preflight;
mod tags;
mod templates;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

pub use self::clients::AwsSource;
use self::clients::Clients;
use self::groups::Discovery;
use crate::ports::{Cloud, EffectError};
use crate::roll::action::CloudAction;
use crate::roll::fleet::Group;
use crate::roll::ids::{ClusterName, GroupName, RollId};
use crate::roll::preflight::CloudFacts;
use crate::roll::world::{CloudScope, CloudView, Delays, GroupDetail, ReadError};

const GROUPS_AT_ONCE: usize = 4;

pub struct Aws {
    source: AwsSource,
    clients: RefCell<Rc<Clients>>,
    was_denied: Cell<bool>,
    discovery: Discovery,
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
            delays: RefCell::default(),
        })
    }

    pub fn region(&self) -> String {
        self.clients.borrow().region.clone()
    }

    /// `groups` are those with something to replace.
    pub async fn preflight(&self, groups: &[&GroupName]) -> CloudFacts {
        preflight::facts(&*self.clients().await, groups).await
    }

    /// The SDK reads a credentials file once, and tools that renew a session rewrite it.
    async fn clients(&self) -> Rc<Clients> {
        if self.was_denied.take()
            && let Some(clients) = Clients::load(&self.source).await
        {
            self.clients.replace(Rc::new(clients));
        }
        self.clients.borrow().clone()
    }

    async fn detail(&self, clients: &Clients, group: &Group) -> Result<(GroupName, GroupDetail), ReadError> {
        let known = self.delays.borrow().get(&group.name).copied();
        let delays = match known {
            Some(delays) => delays,
            None => {
                let (hooks, deregistration) = tokio::try_join!(
                    groups::hook_delays(clients, &group.name),
                    balancers::longest_delay(clients, &group.balancers)
                )?;
                Delays { deregistration, ..hooks }
            }
        };
        self.delays.borrow_mut().insert(group.name.clone(), delays);
        Ok((group.name.clone(), GroupDetail { targets: balancers::targets(clients, &group.balancers).await?, delays }))
    }

    async fn read_with(&self, clients: &Clients, scope: &CloudScope) -> Result<CloudView, ReadError> {
        let (fleet, machines) =
            tokio::try_join!(self.discovery.fleet(clients), machines::read(clients, &scope.machines))?;
        let detailed = stream::iter(scope.details.iter().filter_map(|name| fleet.group(name)));
        let details = detailed.map(|group| self.detail(clients, group)).buffered(GROUPS_AT_ONCE).try_collect();
        let failing = stream::iter(scope.failures.iter().filter(|name| fleet.group(name).is_some()));
        let failures = failing
            .map(async |name| Ok((name.clone(), groups::launch_failure(clients, name).await?)))
            .buffered(GROUPS_AT_ONCE)
            .try_collect();
        let (details, failures) = tokio::try_join!(details, failures)?;
        Ok(CloudView { fleet, machines, details, failures })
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
