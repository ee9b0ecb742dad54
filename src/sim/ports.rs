//! The simulated world behind the runner's ports.
//!
//! It runs on tokio's paused clock, and the world is advanced to that clock whenever it is looked at. Every call
//! passes through a `Network`, which is where tests add lag and faults.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::OptionFuture;
use tokio::time::Instant;

use super::feed::Watch;
use super::world::{Effect, World};
use crate::ports::{Alerts, Clock, Cloud, Cluster, EffectError, Holder, Lease, Leases, MarkChange, PodChange, Shell};
use crate::roll::action::{CloudAction, Eviction, RoleScriptRun, ScriptRun};
use crate::roll::alerts::{AlertRead, AlertSources};
use crate::roll::cluster::{ClusterView, NodeRef, PodRef};
use crate::roll::ids::{NodeName, RollId};
use crate::roll::node_leases::LeaseRead;
use crate::roll::read::ReadError;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::world::{ApiStatus, CloudScope, CloudView, Inspection, InspectionScope};

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Cloud,
    Cluster,
}

/// What lies between a runner and the world. The defaults are a perfect network.
#[async_trait(?Send)]
pub trait Network {
    async fn deliver(&self, sim: &Sim, effect: Effect) -> Result<Eviction, EffectError>;

    async fn run(&self, _sim: &Sim, _command: &ScriptRun) -> Result<(), String> {
        Ok(())
    }

    async fn run_before_role(&self, _sim: &Sim, _command: &RoleScriptRun) -> Result<(), String> {
        Ok(())
    }

    fn read_error(&self, _service: Service) -> Option<ReadError> {
        None
    }

    fn note_cloud_read(&self, _scope: &CloudScope) {}

    fn round_trip(&self, _service: Service) -> Duration {
        Duration::from_millis(30)
    }

    /// How long the API server takes to confirm that a watch is current, beyond the round trip.
    fn time_to_sync(&self) -> Option<Duration> {
        None
    }

    fn lag(&self, _service: Service) -> Duration {
        Duration::ZERO
    }

    /// A silent watch delivers nothing, and reports no error.
    fn watch_silent_since(&self) -> Option<Timestamp> {
        None
    }

    /// How many times a group lists each instance.
    fn listings(&self) -> usize {
        1
    }

    fn clock_skew(&self) -> Duration {
        Duration::ZERO
    }
}

pub struct Sim {
    world: RefCell<World>,
    pub watch: RefCell<Watch>,
    /// What every look at the alerts finds.
    pub alerts: RefCell<AlertRead>,
    /// The cache holds every change up to this, even if it has to list again.
    synced: Cell<Timestamp>,
    network: Rc<dyn Network>,
    origin: (Instant, Timestamp),
}

/// How long `sync_cache` waits for a silent watch.
const SYNC_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a watch that is behind is looked at again.
const WATCH_POLL: Duration = Duration::from_millis(500);

impl Sim {
    pub fn new(world: World, network: Rc<dyn Network>) -> Self {
        Self {
            origin: (Instant::now(), world.now),
            world: RefCell::new(world),
            watch: RefCell::default(),
            alerts: RefCell::default(),
            synced: Cell::new(Timestamp::MIN),
            network,
        }
    }

    /// The world as it is now.
    pub fn world(&self) -> RefMut<'_, World> {
        let mut world = self.world.borrow_mut();
        world.advance(after(self.origin.1, self.origin.0.elapsed().try_into().unwrap_or_default()));
        world
    }

    /// The watch has delivered the changes up to this moment.
    fn watched_until(&self, now: Timestamp) -> Timestamp {
        let lagging = after(now, -self.network.lag(Service::Cluster));
        self.network.watch_silent_since().map_or(lagging, |since| since.min(lagging)).max(self.synced.get())
    }

    fn reach(&self, service: Service) -> Result<(), ReadError> {
        let no_quorum = service == Service::Cluster && !self.world().api_is_up();
        self.network
            .read_error(service)
            .or(no_quorum.then(|| ReadError::Unavailable("connection refused".to_owned())))
            .map_or(Ok(()), Err)
    }

    async fn round_trip(&self, service: Service) -> Result<(), ReadError> {
        tokio::time::sleep(self.network.round_trip(service).unsigned_abs()).await;
        self.reach(service)
    }

    async fn send(&self, service: Service, effect: Effect) -> Result<Eviction, EffectError> {
        self.round_trip(service).await.map_err(|error| EffectError::NotApplied(error.to_string()))?;
        self.network.deliver(self, effect).await
    }
}

impl Clock for Sim {
    fn now(&self) -> Timestamp {
        after(self.world().now, self.network.clock_skew())
    }
}

#[async_trait(?Send)]
impl Alerts for Sim {
    async fn read_alerts(&self, _: &AlertSources) -> AlertRead {
        self.alerts.borrow().clone()
    }
}

#[async_trait(?Send)]
impl Shell for Sim {
    async fn run(&self, _: &RollId, command: &ScriptRun) -> Result<(), String> {
        self.network.run(self, command).await
    }

    async fn run_before_role(&self, _: &RollId, command: &RoleScriptRun) -> Result<(), String> {
        self.network.run_before_role(self, command).await
    }
}

#[async_trait(?Send)]
impl Cloud for Sim {
    async fn read(&self, scope: &CloudScope) -> Result<CloudView, ReadError> {
        self.network.note_cloud_read(scope);
        self.round_trip(Service::Cloud).await?;
        let world = self.world();
        Ok(world.read_cloud(scope, self.network.listings(), || after(world.now, -self.network.lag(Service::Cloud))))
    }

    async fn act(&self, _: &RollId, action: &CloudAction) -> Result<(), EffectError> {
        self.send(Service::Cloud, Effect::Cloud(action.clone())).await.map(drop)
    }
}

#[async_trait(?Send)]
impl Cluster for Sim {
    fn cache(&self) -> Result<Arc<ClusterView>, ReadError> {
        let (mut world, mut watch) = (self.world(), self.watch.borrow_mut());
        let until = self.watched_until(world.now);
        watch.follow(&mut world.feed, until);
        drop(world);
        self.reach(Service::Cluster).map(|()| watch.view.clone())
    }

    async fn changed(&self) {
        loop {
            let pause = if self.network.watch_silent_since().is_some() {
                Some(WATCH_POLL)
            } else {
                let (mut world, mut watch) = (self.world(), self.watch.borrow_mut());
                let lag = self.network.lag(Service::Cluster);
                let visible = watch.next_change(&world.feed).map(|at| after(at, lag));
                if visible.is_some_and(|at| at <= world.now) {
                    let until = after(world.now, -lag);
                    let revision = watch.view.revision;
                    watch.follow(&mut world.feed, until);
                    if watch.view.revision == revision {
                        continue;
                    }
                    return;
                }
                visible.or(world.next_timer()).map(|at| at.duration_since(world.now))
            };
            match pause {
                Some(pause) => tokio::time::sleep(pause.unsigned_abs()).await,
                None => std::future::pending().await,
            }
        }
    }

    async fn sync_cache(&self) -> Result<(), ReadError> {
        let asked = self.world().now;
        OptionFuture::from(self.network.time_to_sync().map(|delay| tokio::time::sleep(delay.unsigned_abs()))).await;
        self.round_trip(Service::Cluster).await?;
        loop {
            let now = self.world().now;
            let behind = asked.duration_since(self.watched_until(now));
            if !behind.is_positive() {
                self.synced.update(|synced| synced.max(asked));
                return self.reach(Service::Cluster);
            } else if self.network.watch_silent_since().is_some() && now.duration_since(asked) >= SYNC_TIMEOUT {
                return Err(ReadError::Unavailable("its watch has fallen silent".to_owned()));
            }
            tokio::time::sleep(behind.min(WATCH_POLL).unsigned_abs()).await;
        }
    }

    async fn probe(&self) -> Result<ApiStatus, ReadError> {
        self.round_trip(Service::Cluster).await?;
        Ok(ApiStatus { identity: "simulated".into(), minor_version: Some(34), unready: None })
    }

    async fn inspect(&self, scope: &InspectionScope) -> Result<Inspection, ReadError> {
        self.round_trip(Service::Cluster).await.map(|()| self.world().feed.inspect(scope))
    }

    async fn node_leases(&self, nodes: &BTreeSet<NodeName>) -> Result<LeaseRead, ReadError> {
        self.round_trip(Service::Cluster).await?;
        let world = self.world();
        let times = nodes.iter().map(|node| (node.clone(), world.lease_of(node)));
        Ok(if world.forbids_node_leases { LeaseRead::Forbidden } else { LeaseRead::Renewed(times.collect()) })
    }

    async fn change_marks(&self, _: &RollId, node: &NodeRef, change: MarkChange<'_>) -> Result<(), EffectError> {
        self.send(Service::Cluster, Effect::marks(node, change)).await.map(drop)
    }

    async fn change_pod(&self, _: &RollId, pod: &PodRef, change: PodChange<'_>) -> Result<(), EffectError> {
        let effect = if matches!(change, PodChange::Release { .. }) { Effect::Release } else { Effect::Restore };
        self.send(Service::Cluster, effect(pod.clone())).await.map(drop)
    }

    async fn evict(&self, pod: &PodRef) -> Result<Eviction, EffectError> {
        self.send(Service::Cluster, Effect::Evict(pod.clone())).await
    }
}

#[async_trait(?Send)]
impl Leases for Sim {
    async fn read_lease(&self) -> Result<Option<Lease>, ReadError> {
        self.reach(Service::Cluster).map(|()| self.world().lease.clone())
    }

    async fn swap_lease(&self, seen: Option<&Lease>, holder: Option<&Holder>) -> Result<bool, ReadError> {
        self.reach(Service::Cluster)?;
        let mut world = self.world();
        let unchanged = world.lease.as_ref() == seen;
        if unchanged {
            world.lease = holder.map(|holder| Lease { holder: holder.clone(), version: world.now.to_string() });
        }
        Ok(unchanged)
    }
}
