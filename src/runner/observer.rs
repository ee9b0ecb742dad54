//! Reads the world as often as the decider needs it, and no more: AWS's quota is shared.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::lease::{Leaseholder, Standing};
use super::monotonic::MonotonicClock;
use crate::ports::{Alerts, Cloud, Cluster, Holder, Ports};
use crate::roll::actor::Actor;
use crate::roll::alerts::{AlertRead, WatchedAlerts};
use crate::roll::balancing::Targets;
use crate::roll::fleet::Balancer;
use crate::roll::ids::InstanceId;
use crate::roll::node_leases::{LeaseRead, NodeLeases};
use crate::roll::read::{ReadError, Timed};
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::world::{ApiStatus, CloudScope, CloudView, Inspection, Needs, OwnHost, World};

const CLOUD_FASTEST: Duration = Duration::from_millis(200);
/// While a change is due, polling slows from the first of these to the second.
const CLOUD_EXPECTANT: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(8));
const CLOUD_IDLE: Duration = Duration::from_secs(30);
/// However many updates are in flight, reads are this far apart once the burst is used up.
const CLOUD_SUSTAINED: Duration = Duration::from_secs(3);
const CLOUD_BURST: i32 = 100;
const HEARTBEAT: Duration = Duration::from_secs(3);
const HEARTBEAT_IN_TROUBLE: Duration = Duration::from_secs(1);
/// Kubernetes counts as away when the Lease was last renewed this long ago, well before it lapses.
const HEARTBEAT_LASTS: Duration = Duration::from_secs(10);
const NODE_LEASES: Duration = Duration::from_millis(500);
const NODE_LEASES_FORBIDDEN: Duration = Duration::from_secs(30);
const ALERTS: Duration = Duration::from_secs(3);
const INSPECTION_KEPT: Duration = Duration::from_mins(1);

pub enum Reading {
    Cloud(Timed<Result<CloudView, ReadError>>),
    Heartbeat(Timed<Result<(ApiStatus, Standing), ReadError>>),
    NodeLeases(Timed<Result<LeaseRead, ReadError>>),
    Alerts(Timed<AlertRead>),
    CacheSync(Timed<Result<(), ReadError>>),
    Inspection(InstanceId, Box<Timed<Result<Inspection, ReadError>>>),
}

type Read = LocalBoxFuture<'static, Reading>;

/// One kind of read, of which one is in flight at most.
#[derive(Default)]
struct Poll {
    in_flight: bool,
    answered: Option<Timestamp>,
    failures: u32,
}

impl Poll {
    /// Claims the next read if it is due, and otherwise says when it will be.
    fn start(&mut self, now: Timestamp, due: impl FnOnce(Timestamp) -> Timestamp) -> Result<(), Timestamp> {
        match self.answered.map(due) {
            _ if self.in_flight => Err(Timestamp::MAX),
            Some(due) if due > now => Err(due),
            _ => {
                self.in_flight = true;
                Ok(())
            }
        }
    }

    fn finish(&mut self, answered: Timestamp, succeeded: bool) {
        *self = Self {
            in_flight: false,
            answered: Some(answered),
            failures: if succeeded { 0 } else { self.failures.saturating_add(1) },
        };
    }
}

pub struct Observer {
    cloud: Rc<dyn Cloud>,
    cluster: Option<(Rc<dyn Cluster>, Rc<Leaseholder>)>,
    clock: Rc<MonotonicClock>,
    own_host: OwnHost,
    cloud_poll: Poll,
    /// When the reads so far will have been paid for, at the sustained rate.
    cloud_paid_at: Timestamp,
    scope_read: CloudScope,
    /// Asked for since, and not in that read. The tick that starts the next may stop at an earlier gate.
    scope_owed: CloudScope,
    cloud_view: Option<Timed<CloudView>>,
    cloud_error: Option<ReadError>,
    targets: BTreeMap<Balancer, Timed<Targets>>,
    node_lease_poll: Poll,
    node_leases: NodeLeases,
    alerts: Rc<dyn Alerts>,
    alert_poll: Poll,
    watched_alerts: Option<WatchedAlerts>,
    heartbeat: Poll,
    api: Result<Timed<ApiStatus>, ReadError>,
    is_syncing: bool,
    cache_sync: Option<Timed<Result<(), ReadError>>>,
    pub slow_append: Option<Timed<()>>,
    pub latest_news: Timestamp,
    inspecting: BTreeSet<InstanceId>,
    /// A read that was asked for before this may be older than it looks.
    awake_since: Timestamp,
    inspections: BTreeMap<InstanceId, Timed<Result<Inspection, ReadError>>>,
}

impl Observer {
    pub fn new(ports: &Ports, clock: Rc<MonotonicClock>, lease: Option<Rc<Leaseholder>>, own_host: OwnHost) -> Self {
        Self {
            cloud: ports.cloud.clone(),
            cluster: ports.cluster.clone().zip(lease),
            clock,
            own_host,
            cloud_poll: Poll::default(),
            cloud_paid_at: Timestamp::MIN,
            scope_read: CloudScope::default(),
            scope_owed: CloudScope::default(),
            cloud_view: None,
            cloud_error: None,
            targets: BTreeMap::new(),
            node_lease_poll: Poll::default(),
            node_leases: NodeLeases::default(),
            alerts: ports.alerts.clone(),
            alert_poll: Poll::default(),
            watched_alerts: None,
            heartbeat: Poll::default(),
            api: Err(ReadError::Unavailable("it has not answered yet".to_owned())),
            is_syncing: false,
            cache_sync: None,
            slow_append: None,
            latest_news: Timestamp::MIN,
            inspecting: BTreeSet::new(),
            awake_since: Timestamp::MIN,
            inspections: BTreeMap::new(),
        }
    }

    pub fn world<'a>(
        &'a self,
        pause_wanted: Option<&'a Actor>,
        window_closes: Option<Timestamp>,
        now: Timestamp,
    ) -> World<'a> {
        let cluster = match (&self.cluster, &self.api) {
            (Some((cluster, _)), Ok(api)) if now.duration_since(api.asked) <= HEARTBEAT_LASTS => {
                cluster.cache().map(|view| (view, &api.value))
            }
            (_, Ok(_)) => Err(ReadError::Unavailable("it has stopped answering".to_owned())),
            (_, Err(error)) => Err(error.clone()),
        };
        World {
            cloud: self.cloud_view.as_ref(),
            cloud_error: self.cloud_error.as_ref(),
            targets: &self.targets,
            node_leases: &self.node_leases,
            cluster,
            inspections: &self.inspections,
            alerts: self.watched_alerts.as_ref(),
            cache_sync: self.cache_sync.as_ref(),
            slow_append: self.slow_append.as_ref(),
            latest_news: self.latest_news,
            own_host: &self.own_host,
            pause_wanted,
            window_closes,
        }
    }

    pub fn forget(&mut self, now: Timestamp) {
        self.awake_since = now;
        self.drop_old_reads();
    }

    fn drop_old_reads(&mut self) {
        let awake_since = self.awake_since;
        self.cloud_view.take_if(|view| view.asked < awake_since);
        self.targets.retain(|_, read| read.asked >= awake_since);
        self.cache_sync.take_if(|sync| sync.asked < awake_since);
        self.watched_alerts.take_if(|look| look.asked < awake_since);
        self.inspections.retain(|_, read| read.asked >= awake_since);
        if self.api.as_ref().is_ok_and(|api| api.asked < awake_since) {
            self.api = Err(ReadError::Unavailable("it has not answered since the clock jumped".to_owned()));
        }
    }

    /// Returns the reads that are due, and when the next one will be.
    pub fn start_reads(&mut self, needs: Needs, last_event: Timestamp, now: Timestamp) -> (Vec<Read>, Timestamp) {
        let (mut reads, mut next) = (Vec::new(), Timestamp::MAX);
        let failures = self.cloud_poll.failures;
        let affordable = after(self.cloud_paid_at, CLOUD_SUSTAINED * -CLOUD_BURST);
        match self
            .cloud_poll
            .start(now, |answered| next_cloud_read(&needs, answered, failures, last_event).max(affordable))
        {
            Ok(()) => {
                self.cloud_paid_at = after(self.cloud_paid_at.max(now), CLOUD_SUSTAINED);
                let (cloud, mut scope) = (self.cloud.clone(), needs.scope);
                scope.add(&std::mem::take(&mut self.scope_owed));
                self.scope_read = scope.clone();
                reads.push(self.timed(async move { cloud.read(&scope).await }).map(Reading::Cloud).boxed_local());
            }
            Err(due) => {
                next = due;
                if !self.scope_read.covers(&needs.scope) {
                    self.scope_owed.add(&needs.scope);
                }
            }
        }
        if let Some(sources) = needs.alerts {
            match self.alert_poll.start(now, |answered| after(answered, ALERTS)) {
                Ok(()) => {
                    let alerts = self.alerts.clone();
                    let read = self.timed(async move { alerts.read_alerts(&sources).await });
                    reads.push(read.map(Reading::Alerts).boxed_local());
                }
                Err(due) => next = next.min(due),
            }
        }
        let Some((cluster, _)) = self.cluster.clone() else { return (reads, next) };

        if needs.cache_sync && !std::mem::replace(&mut self.is_syncing, true) {
            let cluster = cluster.clone();
            reads.push(self.timed(async move { cluster.sync_cache().await }).map(Reading::CacheSync).boxed_local());
        }
        if !needs.node_leases.is_empty() {
            let pause = if self.node_leases.is_forbidden { NODE_LEASES_FORBIDDEN } else { NODE_LEASES };
            match self.node_lease_poll.start(now, |answered| after(answered, pause)) {
                Ok(()) => {
                    let (cluster, nodes) = (cluster.clone(), needs.node_leases);
                    let read = self.timed(async move { cluster.node_leases(&nodes).await });
                    reads.push(read.map(Reading::NodeLeases).boxed_local());
                }
                Err(due) => next = next.min(due),
            }
        }
        self.inspections.retain(|_, read| now.duration_since(read.answered) < INSPECTION_KEPT);
        for (instance, scope) in needs.inspections {
            if self.inspecting.insert(instance.clone()) {
                let cluster = cluster.clone();
                reads.push(
                    self.timed(async move { cluster.inspect(&scope).await })
                        .map(|read| Reading::Inspection(instance, Box::new(read)))
                        .boxed_local(),
                );
            }
        }
        (reads, next)
    }

    /// Renews the Lease and asks how the API is, or says when that is next due.
    pub fn start_heartbeat(&mut self, now: Timestamp) -> Result<Read, Timestamp> {
        let (cluster, lease) = self.cluster.clone().ok_or(Timestamp::MAX)?;
        let is_well = self.api.as_ref().is_ok_and(|api| api.value.unready.is_none());
        self.heartbeat
            .start(now, |answered| after(answered, if is_well { HEARTBEAT } else { HEARTBEAT_IN_TROUBLE }))?;
        Ok(self
            .timed(async move { Ok((cluster.probe().await?, lease.renew().await?)) })
            .map(Reading::Heartbeat)
            .boxed_local())
    }

    fn timed<T, F: Future<Output = T>>(&self, read: F) -> impl Future<Output = Timed<T>> + use<T, F> {
        let (clock, asked) = (self.clock.clone(), self.clock.now());
        read.map(move |value| Timed { asked, answered: clock.now(), value })
    }

    /// False for a heartbeat that finds all as well as before. Fails with the holder that has taken the Lease.
    pub fn absorb(&mut self, reading: Reading) -> Result<bool, Holder> {
        let is_routine = matches!(
            (&reading, &self.api),
            (Reading::Heartbeat(Timed { answered, value: Ok((now, Standing::Held)), .. }), Ok(before))
                if *now == before.value && answered.duration_since(before.asked) <= HEARTBEAT_LASTS
        ) && self.cluster.as_ref().is_some_and(|(cluster, _)| cluster.cache().is_ok());
        match reading {
            Reading::Cloud(Timed { asked, answered, value }) => {
                self.cloud_poll.finish(answered, value.is_ok());
                self.cloud_error = value.map(|value| self.keep(Timed { asked, answered, value })).err();
            }
            Reading::NodeLeases(read) => {
                self.node_lease_poll.finish(read.answered, read.value.is_ok());
                let was_forbidden = self.node_leases.is_forbidden;
                self.node_leases.note(read);
                if self.node_leases.is_forbidden && !was_forbidden {
                    tracing::warn!(
                        "node Leases may not be read, so a member whose etcd has died can pass for up; grant docs/rbac.yaml"
                    );
                }
            }
            Reading::Heartbeat(Timed { asked, answered, value }) => {
                self.heartbeat.finish(answered, value.is_ok());
                self.api = match value {
                    Ok((value, Standing::Held)) => Ok(Timed { asked, answered, value }),
                    Ok((_, Standing::Contested(holder))) => {
                        Err(ReadError::Unavailable(format!("roll {} still has the Lease", holder.roll)))
                    }
                    Ok((_, Standing::Lost(holder))) => return Err(holder),
                    Err(error) => Err(error),
                };
            }
            Reading::Alerts(Timed { asked, answered, value: read }) => {
                self.alert_poll.finish(answered, read.errors.is_empty());
                let before = self.watched_alerts.as_ref().and_then(|look| look.readable_since);
                let readable_since = read.errors.is_empty().then(|| before.unwrap_or(asked));
                self.watched_alerts = Some(WatchedAlerts { read, asked, answered, readable_since });
            }
            Reading::CacheSync(sync) => (self.is_syncing, self.cache_sync) = (false, Some(sync)),
            Reading::Inspection(instance, read) => {
                self.inspecting.remove(&instance);
                self.inspections.insert(instance, *read);
            }
        }
        self.drop_old_reads();
        if !is_routine {
            self.latest_news = self.clock.now();
        }
        Ok(!is_routine)
    }

    /// What a read says of a load balancer outlasts it, since the next may leave that one out.
    fn keep(&mut self, mut read: Timed<CloudView>) {
        let (asked, answered, targets) = (read.asked, read.answered, std::mem::take(&mut read.value.targets));
        self.targets.extend(targets.into_iter().map(|(balancer, value)| (balancer, Timed { asked, answered, value })));
        self.cloud_view = Some(read);
    }
}

fn next_cloud_read(needs: &Needs, answered: Timestamp, failures: u32, last_event: Timestamp) -> Timestamp {
    if failures > 0 {
        return after(answered, CLOUD_FASTEST * (1 << failures.min(6)));
    }
    // What has not happened in a minute is unlikely to happen in the next second.
    let expectant = (answered.duration_since(last_event) / 3).clamp(CLOUD_EXPECTANT.0, CLOUD_EXPECTANT.1);
    let routine = after(answered, if needs.expects_cloud_change { expectant } else { CLOUD_IDLE });
    if needs.cloud_read { after(answered, CLOUD_FASTEST) } else { routine }
}
