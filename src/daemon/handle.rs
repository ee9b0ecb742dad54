//! One cluster as the HTTP server sees it: the view that its controller publishes, and a queue of requests.
//! A reader clones the latest view and never waits for the controller, so readers cannot delay a roll.

use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot, watch};

use crate::app::socket::{Request, Response};
use crate::aws::CallCounts;
use crate::config::daemon::ClusterSettings;
use crate::journal::Folder;
use crate::roll::actor::Actor;
use crate::roll::fleet::Role;
use crate::roll::ids::{ClusterName, GroupName, RollId};
use crate::roll::report::Report;
use crate::roll::state::Status;
use crate::roll::time::Timestamp;

const REQUESTS_QUEUED: usize = 16;

/// The controller's end of `ClusterHandle::requests`.
pub type Inbox = mpsc::Receiver<(Request, oneshot::Sender<Response>)>;

pub struct ClusterHandle {
    pub view: watch::Sender<View>,
    pub requests: mpsc::Sender<(Request, oneshot::Sender<Response>)>,
    pub counts: CallCounts,
    pub folder: Folder,
}

impl ClusterHandle {
    pub fn new(settings: &ClusterSettings, folder: Folder) -> (Arc<Self>, Inbox) {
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
        (Arc::new(Self { view: watch::Sender::new(view), requests, counts: CallCounts::default(), folder }), inbox)
    }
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
    /// Why the daemon starts no roll though there is drift, or does not go on with a running one.
    pub held_back: Option<String>,
    /// The replica that has the cluster, if it is another.
    pub leader: Option<String>,
    pub roll: Option<Summary>,
    #[serde(skip)]
    pub report: Option<Arc<Snapshot>>,
    /// The controller has tried the cluster once, whatever came of it.
    #[serde(skip)]
    pub is_ready: bool,
}

impl View {
    pub fn show(&mut self, snapshot: Option<Snapshot>) {
        self.roll = snapshot.as_ref().map(|Snapshot { report, .. }| Summary {
            id: report.roll.clone(),
            status: report.status,
            done: report.done(),
            total: report.updates.len(),
        });
        self.report = snapshot.map(Arc::new);
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Summary {
    id: RollId,
    status: Status,
    done: usize,
    total: usize,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Drift {
    pub checked: Timestamp,
    pub stale: u32,
    pub groups: Vec<GroupDrift>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct GroupDrift {
    pub name: GroupName,
    pub instance_group: String,
    pub role: Role,
    pub instances: u32,
    pub stale: u32,
    pub target: String,
}

/// The latest roll at one moment.
pub struct Snapshot {
    pub report: Report,
    pub started_by: Actor,
    json: OnceLock<Bytes>,
}

impl Snapshot {
    pub fn new(report: Report, started_by: Actor) -> Self {
        Self { report, started_by, json: OnceLock::new() }
    }

    /// Made once, by the first reader.
    pub fn json(&self) -> Bytes {
        self.json.get_or_init(|| serde_json::to_vec(&self.report).unwrap_or_default().into()).clone()
    }
}
