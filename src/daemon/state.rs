//! What the threads of all controllers and the HTTP server share: the clusters, the token, the metrics, the event
//! stream and the webhooks. Nothing here waits for a reader, so none can hold a roll up.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use tokio::sync::{broadcast, watch};

use super::handle::ClusterHandle;
use super::history::HistoryReader;
use super::metrics::Metrics;
use crate::app::notices::Webhooks;
use crate::roll::event::Entry;
use crate::roll::ids::ClusterName;
use crate::roll::state::Roll;

const EVENTS_KEPT: usize = 4096;

pub struct SharedState {
    pub handles: RwLock<BTreeMap<ClusterName, Arc<ClusterHandle>>>,
    pub metrics: Metrics,
    /// Why the latest reload was refused.
    pub settings_error: watch::Sender<Option<String>>,
    pub histories: HistoryReader,
    /// Every event of every cluster, as JSON.
    pub events: broadcast::Sender<Arc<str>>,
    is_on_loopback: bool,
    reloadable: RwLock<Reloadable>,
}

/// What SIGHUP replaces.
#[derive(Default)]
struct Reloadable {
    token: String,
    require_token: bool,
    webhooks: Webhooks,
}

impl SharedState {
    pub fn new(is_on_loopback: bool) -> Self {
        let events = broadcast::Sender::new(EVENTS_KEPT);
        Self {
            handles: RwLock::default(),
            metrics: Metrics::default(),
            settings_error: watch::Sender::new(None),
            histories: HistoryReader::default(),
            events,
            is_on_loopback,
            reloadable: RwLock::default(),
        }
    }

    pub fn configure(&self, token: String, require_token: bool, webhooks: Webhooks) {
        *self.reloadable.write().unwrap_or_else(PoisonError::into_inner) =
            Reloadable { token, require_token, webhooks };
    }

    pub fn handles(&self) -> Vec<Arc<ClusterHandle>> {
        self.handles.read().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    pub fn handle(&self, name: &str) -> Option<Arc<ClusterHandle>> {
        self.handles.read().unwrap_or_else(PoisonError::into_inner).get(&name.into()).cloned()
    }

    pub fn is_token(&self, offered: &str) -> bool {
        let token = &self.reloadable.read().unwrap_or_else(PoisonError::into_inner).token;
        !token.is_empty() && subtle::ConstantTimeEq::ct_eq(token.as_bytes(), offered.as_bytes()).into()
    }

    /// Whether a request from this machine may read without the token.
    pub fn allows_local_reads(&self) -> bool {
        self.is_on_loopback && !self.reloadable.read().unwrap_or_else(PoisonError::into_inner).require_token
    }

    /// Never waits: a webhook that is behind loses the notice.
    pub fn notify(&self, roll: &Roll, entry: &Entry) {
        self.reloadable.read().unwrap_or_else(PoisonError::into_inner).webhooks.notify(roll, entry);
    }
}
