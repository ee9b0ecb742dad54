//! What the controllers' threads and the HTTP server share. Readers take snapshots, and never wait for a roll.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use hyper::body::Bytes;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{broadcast, mpsc, oneshot, watch};

use super::drift::Drift;
use super::metrics::Metrics;
use super::notices::Notice;
use crate::app::socket::{Request, Response};
use crate::aws::CallCounts;
use crate::config::daemon::ClusterSettings;
use crate::roll::ids::{ClusterName, RollId};
use crate::roll::report::Report;
use crate::roll::state::Status;
use crate::roll::time::Timestamp;

const EVENTS_KEPT: usize = 4096;
const REQUESTS_QUEUED: usize = 16;

pub struct SharedState {
    pub handles: RwLock<BTreeMap<ClusterName, Arc<ClusterHandle>>>,
    pub metrics: Metrics,
    /// Every event of every cluster, as JSON.
    pub events: broadcast::Sender<Arc<str>>,
    is_on_loopback: bool,
    reloadable: RwLock<Reloadable>,
}

#[derive(Default)]
struct Reloadable {
    token: String,
    require_token: bool,
    webhooks: Vec<mpsc::Sender<Arc<Notice>>>,
}

pub type Inbox = mpsc::Receiver<(Request, oneshot::Sender<Response>)>;

/// One cluster's side of the shared.
pub struct ClusterHandle {
    pub view: watch::Sender<View>,
    pub requests: mpsc::Sender<(Request, oneshot::Sender<Response>)>,
    pub counts: CallCounts,
}

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "Cluster")]
pub struct View {
    pub name: ClusterName,
    pub auto: bool,
    /// Absent while a window is open.
    pub next_window: Option<Timestamp>,
    pub drift: Option<Drift>,
    /// What keeps the daemon from reading or rolling the cluster.
    pub error: Option<String>,
    /// Why `auto` starts no roll though there is drift.
    pub held_back: Option<String>,
    /// The replica that has the cluster, if it is another.
    pub leader: Option<String>,
    pub roll: Option<Summary>,
    #[serde(skip)]
    pub report: Option<Arc<Snapshot>>,
    /// The controller has had its first look.
    #[serde(skip)]
    pub is_ready: bool,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Summary {
    id: RollId,
    status: Status,
    done: usize,
    total: usize,
}

pub struct Snapshot {
    pub report: Report,
    json: OnceLock<Bytes>,
}

impl Snapshot {
    /// Made once, by the first reader.
    pub fn json(&self) -> Bytes {
        self.json.get_or_init(|| serde_json::to_vec(&self.report).unwrap_or_default().into()).clone()
    }
}

impl View {
    pub fn show(&mut self, report: Option<Report>) {
        self.roll = report.as_ref().map(|report| Summary {
            id: report.roll.clone(),
            status: report.status,
            done: report.done(),
            total: report.updates.len(),
        });
        self.report = report.map(|report| Arc::new(Snapshot { report, json: OnceLock::new() }));
    }
}

impl ClusterHandle {
    pub fn new(settings: &ClusterSettings) -> (Arc<Self>, Inbox) {
        let view = View {
            name: settings.name.clone(),
            auto: settings.auto,
            next_window: None,
            drift: None,
            error: None,
            held_back: None,
            leader: None,
            roll: None,
            report: None,
            is_ready: false,
        };
        let (requests, inbox) = mpsc::channel(REQUESTS_QUEUED);
        (Arc::new(Self { view: watch::Sender::new(view), requests, counts: CallCounts::default() }), inbox)
    }
}

impl SharedState {
    pub fn new(is_on_loopback: bool) -> Self {
        let events = broadcast::Sender::new(EVENTS_KEPT);
        Self {
            handles: RwLock::default(),
            metrics: Metrics::default(),
            events,
            is_on_loopback,
            reloadable: RwLock::default(),
        }
    }

    pub fn configure(&self, token: String, require_token: bool, webhooks: Vec<mpsc::Sender<Arc<Notice>>>) {
        *self.reloadable.write().unwrap_or_else(PoisonError::into_inner) =
            Reloadable { token, require_token, webhooks };
    }

    pub fn handles(&self) -> Vec<Arc<ClusterHandle>> {
        self.handles.read().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    pub fn post(&self, name: &str) -> Option<Arc<ClusterHandle>> {
        self.handles.read().unwrap_or_else(PoisonError::into_inner).get(&name.into()).cloned()
    }

    pub fn is_token(&self, offered: &str) -> bool {
        let token = &self.reloadable.read().unwrap_or_else(PoisonError::into_inner).token;
        !token.is_empty() && subtle::ConstantTimeEq::ct_eq(token.as_bytes(), offered.as_bytes()).into()
    }

    pub fn lets_anyone_read(&self) -> bool {
        self.is_on_loopback && !self.reloadable.read().unwrap_or_else(PoisonError::into_inner).require_token
    }

    /// Never waits: a webhook that is behind loses the notice.
    pub fn notify(&self, notice: Notice) {
        let notice = Arc::new(notice);
        for queue in &self.reloadable.read().unwrap_or_else(PoisonError::into_inner).webhooks {
            if queue.try_send(notice.clone()).is_err() {
                tracing::warn!("a webhook is too far behind, and misses a notice");
            }
        }
    }
}
