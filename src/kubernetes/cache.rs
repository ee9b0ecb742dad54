//! Nodes, pods, disruption budgets and volume attachments, kept current by watches.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::PAGE_SIZE;
use super::connection::Connection;
use super::errors::Failure;
use super::objects::{SlimNode, SlimPod};
use crate::roll::cluster::{Attachment, ClusterView, DisruptionBudget};
use crate::roll::world::ReadError;

/// A watch is renewed this often, which bounds how long a dead connection goes unnoticed.
const WATCH_SECONDS: u32 = 60;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(500);

pub struct Cache {
    shared: Arc<Shared>,
    _watches: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Notify,
    start_over: Notify,
}

#[derive(Default)]
struct State {
    view: Arc<ClusterView>,
    /// The kinds that are not current: still being listed, or failed.
    behind: BTreeMap<&'static str, Option<ReadError>>,
}

trait Watched: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {
    const PLURAL: &'static str;
    fn clear(view: &mut ClusterView);
    fn put(self, view: &mut ClusterView);
    fn remove(self, view: &mut ClusterView);
}

impl Cache {
    pub fn start(connection: &Arc<Connection>) -> Self {
        let shared = Arc::<Shared>::default();
        shared.lock().behind =
            [SlimNode::PLURAL, SlimPod::PLURAL, PodDisruptionBudget::PLURAL, VolumeAttachment::PLURAL]
                .map(|kind| (kind, None))
                .into();
        let mut watches = JoinSet::new();
        watches.spawn(watch::<SlimNode>(connection.clone(), shared.clone()));
        watches.spawn(watch::<SlimPod>(connection.clone(), shared.clone()));
        watches.spawn(watch::<PodDisruptionBudget>(connection.clone(), shared.clone()));
        watches.spawn(watch::<VolumeAttachment>(connection.clone(), shared.clone()));
        Self { shared, _watches: watches }
    }

    pub fn view(&self) -> Result<Arc<ClusterView>, ReadError> {
        let state = self.shared.lock();
        match (state.behind.values().flatten().next(), state.behind.keys().next()) {
            (Some(error), _) => Err(error.clone()),
            (None, Some(kind)) => Err(ReadError::Unavailable(format!("its {kind} are being listed"))),
            (None, None) => Ok(state.view.clone()),
        }
    }

    pub async fn synced(&self) -> Result<Arc<ClusterView>, ReadError> {
        let is_listing = |state: &State| !state.behind.is_empty() && state.behind.values().all(Option::is_none);
        while is_listing(&self.shared.lock()) {
            self.changed().await;
        }
        self.view()
    }

    pub async fn changed(&self) {
        self.shared.changed.notified().await;
    }

    pub fn start_over(&self) {
        self.shared.start_over.notify_waiters();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn apply<K: Watched>(&self, event: Event<K>) {
        let State { view, behind } = &mut *self.lock();
        let view = Arc::make_mut(view);
        let (revision, is_list) = (view.revision, matches!(event, Event::Init | Event::InitDone));
        match event {
            // A relist reports no deletion of what went in the meantime.
            Event::Init => {
                behind.entry(K::PLURAL).or_default();
                K::clear(view);
            }
            Event::InitApply(object) => {
                behind.insert(K::PLURAL, None);
                return object.put(view);
            }
            Event::InitDone => drop(behind.remove(K::PLURAL)),
            Event::Apply(object) => object.put(view),
            Event::Delete(object) => object.remove(view),
        }
        if is_list || view.revision != revision {
            self.changed.notify_one();
        }
    }
}

/// A watch that resumes after an error never says when it has caught up, so every error means a
/// new list.
async fn watch<K: Watched>(connection: Arc<Connection>, shared: Arc<Shared>) {
    let config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_SIZE);
    let mut failures = 0;
    loop {
        let mut events = watcher::watcher(Api::<K>::all(connection.client()), config.clone()).boxed();
        let follow = async {
            loop {
                // kube bounds a silent watch, but not a silent list.
                let patience = if shared.lock().behind.contains_key(K::PLURAL) { LIST_TIMEOUT } else { Duration::MAX };
                let Ok(next) = tokio::time::timeout(patience, events.next()).await else {
                    return Failure::NoReply(format!("no page of its {} came in {LIST_TIMEOUT:?}", K::PLURAL));
                };
                match next {
                    Some(Ok(event)) => {
                        if matches!(event, Event::Apply(_)) {
                            failures = 0;
                        }
                        shared.apply(event);
                    }
                    Some(Err(error)) => return failure(error),
                    None => return Failure::NoReply("the watch ended".to_owned()),
                }
            }
        };
        let failure = tokio::select! {
            failure = follow => failure,
            () = shared.start_over.notified() => Failure::NoReply("it stopped answering".to_owned()),
        };
        shared.lock().behind.insert(K::PLURAL, Some(failure.into()));
        shared.changed.notify_one();
        tokio::time::sleep(RETRY * (1 << failures)).await;
        failures = (failures + 1).min(2);
    }
}

fn failure(error: watcher::Error) -> Failure {
    use watcher::Error::*;
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => Failure::Status(status),
        NoResourceVersion => Failure::NoReply(error.to_string()),
    }
}

impl Watched for SlimNode {
    const PLURAL: &'static str = "nodes";

    fn clear(view: &mut ClusterView) {
        view.clear_nodes();
    }

    fn put(self, view: &mut ClusterView) {
        view.put_node(self.into());
    }

    fn remove(self, view: &mut ClusterView) {
        view.remove_node(&self.name_any().into());
    }
}

impl Watched for SlimPod {
    const PLURAL: &'static str = "pods";

    fn clear(view: &mut ClusterView) {
        view.clear_pods();
    }

    fn put(self, view: &mut ClusterView) {
        view.put_pod(self.into());
    }

    fn remove(self, view: &mut ClusterView) {
        view.remove_pod(&self.into());
    }
}

impl Watched for PodDisruptionBudget {
    const PLURAL: &'static str = "disruption budgets";

    fn clear(view: &mut ClusterView) {
        view.budgets.clear();
    }

    fn put(self, view: &mut ClusterView) {
        let (key, status) = (budget_key(&self), self.status.unwrap_or_default());
        let budget = DisruptionBudget {
            allowed: status.disruptions_allowed,
            healthy: status.current_healthy,
            required: status.desired_healthy,
        };
        view.set_budget(key, Some(budget));
    }

    fn remove(self, view: &mut ClusterView) {
        view.set_budget(budget_key(&self), None);
    }
}

impl Watched for VolumeAttachment {
    const PLURAL: &'static str = "volume attachments";

    fn clear(view: &mut ClusterView) {
        view.attachments.clear();
    }

    fn put(self, view: &mut ClusterView) {
        let name = self.name_any();
        let volume = self.spec.source.persistent_volume_name.unwrap_or_else(|| name.clone());
        view.attachments.insert(name, Attachment { node: self.spec.node_name.into(), volume });
    }

    fn remove(self, view: &mut ClusterView) {
        view.detach(&self.name_any());
    }
}

pub fn budget_key(budget: &PodDisruptionBudget) -> String {
    format!("{}/{}", budget.namespace().unwrap_or_default(), budget.name_any())
}
