//! The view of the cluster, kept current by one watch for each kind.
//!
//! Nobody may read a cache that is known to be incomplete: a missing node would look like one that
//! has gone, and a missing pod like a finished drain. A kind is therefore "behind" from any failure
//! of its watch until it has been listed again, or its watch has proved that it has caught up.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::connection::Connection;
use super::controllers::{SlimDeployment, SlimReplicaSet, SlimStatefulSet};
use super::errors::Failure;
use super::kinds::Cached;
use super::nodes::SlimNode;
use super::pods::SlimPod;
use super::watch::{Change, Watch, WatchError};
use crate::roll::cluster::{ClusterView, OptionalKind};
use crate::roll::read::ReadError;

const RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// How often an optional kind that RBAC forbids is asked for again.
const FORBIDDEN_RETRY: Duration = Duration::from_mins(5);

/// Answered once a watch holds every change that was made before the request, or has failed to.
type SyncRequest = oneshot::Sender<Result<(), ReadError>>;

pub struct Cache {
    shared: Arc<Shared>,
    /// To the watches of nodes and of pods, which are what a budget rests on.
    sync_requests: [mpsc::UnboundedSender<SyncRequest>; 2],
    _watches: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Notify,
    relist: Notify,
}

#[derive(Default)]
struct State {
    view: Arc<ClusterView>,
    /// The kinds that are not current, each with its failure, or with none while it is being listed.
    behind: BTreeMap<&'static str, Option<ReadError>>,
}

impl Cache {
    pub fn start(connection: &Arc<Connection>) -> Self {
        let (shared, mut watches) = (Arc::<Shared>::default(), JoinSet::new());
        let nodes = Reflector::<SlimNode>::spawn(connection, &shared, &mut watches);
        let pods = Reflector::<SlimPod>::spawn(connection, &shared, &mut watches);
        Reflector::<PodDisruptionBudget>::spawn(connection, &shared, &mut watches);
        Reflector::<VolumeAttachment>::spawn(connection, &shared, &mut watches);
        Reflector::<SlimDeployment>::spawn(connection, &shared, &mut watches);
        Reflector::<SlimStatefulSet>::spawn(connection, &shared, &mut watches);
        Reflector::<SlimReplicaSet>::spawn(connection, &shared, &mut watches);
        Reflector::<Service>::spawn(connection, &shared, &mut watches);
        Reflector::<PersistentVolumeClaim>::spawn(connection, &shared, &mut watches);
        Self { shared, sync_requests: [nodes, pods], _watches: watches }
    }

    /// Fails while any kind is behind.
    pub fn view(&self) -> Result<Arc<ClusterView>, ReadError> {
        let state = self.shared.lock();
        match (state.behind.values().flatten().next(), state.behind.keys().next()) {
            (Some(error), _) => Err(error.clone()),
            (None, Some(kind)) => Err(ReadError::Unavailable(format!("its {kind} are being listed"))),
            (None, None) => Ok(state.view.clone()),
        }
    }

    /// Waits until every kind has been listed, or one has failed.
    pub async fn listed(&self) -> Result<Arc<ClusterView>, ReadError> {
        let is_listing = |state: &State| !state.behind.is_empty() && state.behind.values().all(Option::is_none);
        while is_listing(&self.shared.lock()) {
            self.changed().await;
        }
        self.view()
    }

    /// Returns once the view holds every change to nodes and pods that was made before the call.
    /// A cache that is already behind fails at once, since a list can take minutes.
    pub async fn sync(&self) -> Result<(), ReadError> {
        self.view()?;
        let stopped = || ReadError::Unavailable("its watches have stopped".to_owned());
        let ask = async |watch: &mpsc::UnboundedSender<SyncRequest>| {
            let (request, answer) = oneshot::channel();
            watch.send(request).map_err(|_| stopped())?;
            answer.await.map_err(|_| stopped())?
        };
        try_join_all(self.sync_requests.iter().map(&ask)).await.map(drop)
    }

    pub async fn changed(&self) {
        self.shared.changed.notified().await;
    }

    /// Drops every watch, and lists again.
    pub fn relist(&self) {
        self.shared.relist.notify_waiters();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn apply<K: Cached>(&self, change: Change<K>) {
        let mut state = self.lock();
        let view = Arc::make_mut(&mut state.view);
        let revision = view.revision;
        match change {
            Change::Put(object) => object.put(view),
            Change::Remove(object) => object.remove(view),
        }
        if view.revision != revision {
            self.changed.notify_one();
        }
    }

    /// A list reports no deletion of what went in the meantime, so it starts from nothing.
    fn begin_list<K: Cached>(&self) {
        let State { view, behind } = &mut *self.lock();
        behind.entry(K::PLURAL).or_default();
        K::clear(Arc::make_mut(view));
        Arc::make_mut(view).forbidden.retain(|kind| Some(*kind) != K::OPTIONAL);
    }

    fn do_without<K: Cached>(&self, kind: OptionalKind) {
        let State { view, behind } = &mut *self.lock();
        behind.remove(K::PLURAL);
        K::clear(Arc::make_mut(view));
        Arc::make_mut(view).forbidden.insert(kind);
        self.changed.notify_one();
    }

    /// The first object shows that the last failure is over.
    fn put_listed<K: Cached>(&self, object: K) {
        let State { view, behind } = &mut *self.lock();
        behind.insert(K::PLURAL, None);
        object.put(Arc::make_mut(view));
    }

    fn mark_current<K: Cached>(&self) {
        if self.lock().behind.remove(K::PLURAL).is_some() {
            self.changed.notify_one();
        }
    }

    fn mark_behind<K: Cached>(&self, error: ReadError) {
        self.lock().behind.insert(K::PLURAL, Some(error));
        self.changed.notify_one();
    }
}

/// The task that keeps one kind current.
struct Reflector<K> {
    connection: Arc<Connection>,
    shared: Arc<Shared>,
    /// Absent until the kind has been listed, and after a failure that needs a new list.
    watch: Option<Watch<K>>,
    requests: mpsc::UnboundedReceiver<SyncRequest>,
    /// The requests that were made before the present list or catch-up began.
    answering: Vec<SyncRequest>,
    retry: Duration,
}

impl<K: Cached> Reflector<K> {
    fn spawn(
        connection: &Arc<Connection>,
        shared: &Arc<Shared>,
        tasks: &mut JoinSet<()>,
    ) -> mpsc::UnboundedSender<SyncRequest> {
        shared.lock().behind.insert(K::PLURAL, None);
        let (sender, requests) = mpsc::unbounded_channel();
        let (connection, shared) = (connection.clone(), shared.clone());
        tasks.spawn(Self { connection, shared, watch: None, requests, answering: Vec::new(), retry: RETRY }.run());
        sender
    }

    async fn run(mut self) {
        let shared = self.shared.clone();
        loop {
            let result = tokio::select! {
                result = self.catch_up_and_follow() => result,
                () = shared.relist.notified() => Err(Failure::NoReply("it stopped answering".to_owned()).into()),
            };
            let error = ReadError::from(match result {
                Ok(()) => continue,
                Err(WatchError::Broken(failure)) if let (Some(403), Some(kind)) = (failure.code(), K::OPTIONAL) => {
                    self.watch = None;
                    shared.do_without::<K>(kind);
                    self.wait_until_allowed().await;
                    continue;
                }
                Err(WatchError::Stalled(failure)) => failure,
                Err(WatchError::Broken(failure)) => {
                    self.watch = None;
                    failure
                }
            });
            shared.mark_behind::<K>(error.clone());
            self.take_requests();
            self.answering.drain(..).for_each(|request| drop(request.send(Err(error.clone()))));
            sleep(self.retry).await;
            self.retry = (self.retry * 2).min(LONGEST_RETRY);
        }
    }

    /// Returns when there is reason to catch up again: a request, or a stream that was cut.
    async fn catch_up_and_follow(&mut self) -> Result<(), WatchError> {
        self.take_requests();
        let shared = &self.shared;
        let watch = match &mut self.watch {
            Some(watch) => watch.catch_up(|change| shared.apply(change)).await.map(|()| watch)?,
            unlisted => {
                shared.begin_list::<K>();
                unlisted.insert(Watch::list(&self.connection, |object| shared.put_listed(object)).await?)
            }
        };
        shared.mark_current::<K>();
        self.answering.drain(..).for_each(|request| drop(request.send(Ok(()))));
        let apply = |change| {
            self.retry = RETRY;
            shared.apply(change);
        };
        tokio::select! {
            Some(request) = self.requests.recv() => self.answering.push(request),
            cut = watch.follow(apply) => {
                cut?;
                sleep(RETRY).await;
            }
        }
        Ok(())
    }

    /// The view stays usable meanwhile, which it would not during a list.
    async fn wait_until_allowed(&self) {
        sleep(FORBIDDEN_RETRY).await;
        while !Watch::<K>::may_list(&self.connection).await {
            sleep(FORBIDDEN_RETRY).await;
        }
    }

    fn take_requests(&mut self) {
        self.answering.extend(std::iter::from_fn(|| self.requests.try_recv().ok()));
    }
}
