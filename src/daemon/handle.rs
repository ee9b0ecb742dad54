//! One cluster as the HTTP server sees it: the view that its controller publishes, and a queue of requests.
//! A reader clones the latest view and never waits for the controller, so readers cannot delay a roll.

use std::sync::{Arc, OnceLock};

use axum::Json;
use axum::body::Bytes;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot, watch};

use super::previews::Previews;
use crate::app::failure::Failure;
use crate::app::socket::{Request, Response};
use crate::aws::CallCounts;
use crate::config::ClusterSettings;
use crate::journal::Folder;
use crate::roll::actor::Actor;
use crate::roll::admit::awaits_daemon;
use crate::roll::counts::Counts;
use crate::roll::fleet::Role;
use crate::roll::freeze::Freeze;
use crate::roll::ids::{ClusterName, GroupName, RollId};
use crate::roll::promotion::UpstreamLook;
use crate::roll::report::Report;
use crate::roll::state::{Roll, Status};
use crate::roll::time::Timestamp;

const REQUESTS_QUEUED: usize = 16;

/// The controller's end of `ClusterHandle::requests`.
pub type Inbox = mpsc::Receiver<(Request, oneshot::Sender<Response>)>;

pub struct ClusterHandle {
    pub view: watch::Sender<View>,
    pub requests: mpsc::Sender<(Request, oneshot::Sender<Response>)>,
    pub counts: CallCounts,
    pub folder: Folder,
    pub previews: Previews<Result<Bytes, (StatusCode, Json<Failure>)>>,
}

impl ClusterHandle {
    pub fn new(settings: &ClusterSettings, folder: Folder) -> (Arc<Self>, Inbox) {
        let view = View {
            name: settings.name.clone(),
            auto: settings.auto,
            after: settings.after.clone(),
            stage: settings.stage,
            now: Timestamp::now(),
            as_of: Timestamp::now(),
            after_delay_seconds: settings.after_delay.as_secs(),
            freezes: Vec::new(),
            next_freeze: None,
            next_window: None,
            drift: None,
            error: None,
            settings_error: None,
            held_back: None,
            held_back_by: None,
            held_back_since: None,
            leader: None,
            roll: None,
            report: None,
            as_upstream: None,
            is_ready: false,
        };
        let (requests, inbox) = mpsc::channel(REQUESTS_QUEUED);
        let (view, counts, previews) = (watch::Sender::new(view), CallCounts::default(), Previews::default());
        (Arc::new(Self { view, requests, counts, folder, previews }), inbox)
    }
}

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "Cluster")]
pub struct View {
    pub name: ClusterName,
    /// When this answer was given, and when the cluster's controller last showed that it is alive.
    pub now: Timestamp,
    pub as_of: Timestamp,
    pub auto: bool,
    /// The clusters that must have run an image first, and for how long.
    pub after: Vec<ClusterName>,
    pub after_delay_seconds: i64,
    /// Its place in the order of promotion, from 0.
    pub stage: u32,
    /// Those in force, and the next of the settings that is still to come.
    pub freezes: Vec<Freeze>,
    pub next_freeze: Option<Freeze>,
    /// Absent while a window is open.
    pub next_window: Option<Timestamp>,
    pub drift: Option<Drift>,
    /// What keeps the daemon from reading or rolling the cluster.
    pub error: Option<String>,
    /// Why the daemon refused its latest reload. It is the same for every cluster.
    pub settings_error: Option<String>,
    /// Why the daemon starts no roll though there is drift, or does not go on with a running one.
    pub held_back: Option<String>,
    pub held_back_by: Option<HoldKind>,
    /// As far as this process knows.
    pub held_back_since: Option<Timestamp>,
    /// The replica that has the cluster, if it is another.
    pub leader: Option<String>,
    pub roll: Option<Summary>,
    #[serde(skip)]
    pub report: Option<Arc<Snapshot>>,
    /// Only for a cluster that another comes after.
    #[serde(skip)]
    pub as_upstream: Option<Arc<UpstreamLook>>,
    /// The controller has tried the cluster once, whatever came of it.
    #[serde(skip)]
    pub is_ready: bool,
}

pub struct Hold {
    pub kind: HoldKind,
    pub why: String,
}

/// What keeps the daemon from rolling.
#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema, strum::Display, strum::EnumIter)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HoldKind {
    Freeze,
    /// Only `afterDelay` has yet to pass.
    Delay,
    /// An upstream has yet to roll, or cannot be read.
    Upstream,
    /// An upstream will not vouch for the image unless a person changes something.
    Unproved,
    Preflight,
    Rejected,
    Aborted,
    OtherRunner,
}

impl View {
    pub fn show(&mut self, snapshot: Option<Snapshot>) {
        self.roll = snapshot.as_ref().map(|Snapshot { report, needs_person, .. }| Summary {
            id: report.roll.clone(),
            status: report.status,
            done: report.done(),
            total: report.updates.len(),
            counts: report.counts,
            seconds_left: report.seconds_left,
            last_event: report.last_event,
            stopped_for: (report.halt.as_ref().map(|halt| halt.message.clone()))
                .or_else(|| report.paused_by.as_ref().map(|by| format!("by {by}"))),
            is_retreating: report.retreat.is_some(),
            needs_person: *needs_person,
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
    counts: Counts,
    seconds_left: Option<i64>,
    last_event: Timestamp,
    /// Why it is halted, or else who has paused it.
    stopped_for: Option<String>,
    is_retreating: bool,
    /// It stays as it is until someone resumes or aborts it.
    needs_person: bool,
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
    needs_person: bool,
    json: OnceLock<Bytes>,
}

impl Snapshot {
    pub fn new(report: Report, roll: &Roll) -> Self {
        let is_stopped = matches!(report.status, Status::Paused | Status::Halted);
        let needs_person = (is_stopped && !awaits_daemon(roll)) || report.may_abort_again;
        Self { report, started_by: roll.spec.by.clone(), needs_person, json: OnceLock::new() }
    }

    /// Made once, by the first reader.
    pub fn json(&self) -> Bytes {
        self.json.get_or_init(|| serde_json::to_vec(&self.report).unwrap_or_default().into()).clone()
    }
}
