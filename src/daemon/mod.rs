//! `noderoll daemon`: a controller for each cluster, each on a thread of its own, and one HTTP server.
//!
//! This file reads the settings, starts the threads and reloads on SIGHUP. To follow a command, read `api`
//! (HTTP) or `auto` (the daemon's own), then `controller` (the queue), `commands` (what it comes to) and
//! `session` (the runner). `context` is what those share on one thread, and `state` what all threads share.
//! `auto` asks `drift` what is stale, `promotion` whether the upstreams vouch for it, and `plans` for preflight.

mod access;
mod api;
mod auto;
mod commands;
mod connector;
mod context;
mod controller;
mod drift;
mod election;
mod freezes;
mod handle;
mod history;
mod images;
mod metrics;
mod openapi;
mod page;
mod plans;
mod previews;
mod promotion;
mod publisher;
mod replies;
mod rolls;
mod server;
mod session;
mod state;
mod takeover;
#[cfg(test)]
mod tests;
mod upgrade_status;
mod upgrades;
mod upstream;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::signal::unix::SignalKind;
use tokio::sync::{oneshot, watch};
use tracing::Instrument;

use self::connector::RealConnector;
use self::context::ClusterContext;
use self::controller::ClusterController;
use self::handle::{ClusterHandle, View};
use self::state::SharedState;
use crate::app::failure::{Exit, Failure};
use crate::app::journals::Journals;
use crate::app::notices::Webhooks;
use crate::app::signals::{self, STOP_PATIENCE, Signals};
use crate::config::daemon::{self, DaemonSettings};
use crate::config::{ClusterSettings, read_file};
use crate::roll::ids::ClusterName;
use crate::roll::text::list;

const SHORTEST_TOKEN: usize = 16;

/// A controller's thread. It stops when `settings` is dropped.
struct Running {
    settings: watch::Sender<Arc<ClusterSettings>>,
    ended: oneshot::Receiver<()>,
}

struct Daemon {
    shared: Arc<SharedState>,
    journals: Journals,
    elects: bool,
    controllers: BTreeMap<ClusterName, Running>,
}

fn load(path: &Path) -> Result<(DaemonSettings, Option<String>), Failure> {
    let settings = daemon::parse(path, &read_file(path)?, &|name| std::env::var(name).ok())?;
    let token = match &settings.token_file {
        Some(file) => Some(String::from_utf8_lossy(&read_file(file)?).trim().to_owned()),
        None => std::env::var("NODEROLL_TOKEN").ok().map(|token| token.trim().to_owned()),
    };
    if token.as_ref().is_some_and(|token| token.len() < SHORTEST_TOKEN) {
        return Err(Failure::usage(format!(
            "the token must have at least {SHORTEST_TOKEN} characters; make one with `openssl rand -hex 32`"
        )));
    }
    Ok((settings, token))
}

/// The token for settings that name none. It is made once and kept in a file, so that it outlasts a restart.
fn stored_token(folder: &Path) -> Result<String, Failure> {
    let file = folder.join("daemon.token");
    let kept = std::fs::read_to_string(&file)
        .ok()
        .map(|token| token.trim().to_owned())
        .filter(|token| token.len() >= SHORTEST_TOKEN);
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(Failure::error)?;
    let token = kept.unwrap_or_else(|| hex::encode(bytes));
    let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&file, &token));
    written
        .map_err(|error| Failure::error(format!("cannot write {}: {error}; pass another --journal", file.display())))?;
    tracing::info!("the token for the API is in {}", file.display());
    Ok(token)
}

/// Settings that have been read and checked.
pub struct Start {
    path: PathBuf,
    settings: DaemonSettings,
    token: Option<String>,
    journals: Journals,
}

impl Start {
    /// The flags outrank the file.
    pub fn read(path: PathBuf, journal: Option<PathBuf>, journal_url: Option<String>) -> Result<Self, Failure> {
        let (settings, token) = load(&path)?;
        let journals =
            Journals::new(journal.or(settings.journal.clone()), journal_url.or(settings.journal_url.clone()))?;
        if settings.leader_election && !journals.is_shared() {
            return Err(Failure::usage(
                "leaderElection needs journalUrl: the shared journal is what keeps two leaders apart",
            ));
        }
        Ok(Self { path, settings, token, journals })
    }

    pub fn cluster_names(&self) -> String {
        list(self.settings.clusters.iter().map(|cluster| &cluster.name))
    }
}

pub async fn run(Start { path, settings, token, journals }: Start) -> Result<Exit, Failure> {
    let (mut stop, mut hangup) = (Signals::without_hangup()?, signals::listen(SignalKind::hangup())?);
    let listener = tokio::net::TcpListener::bind(settings.listen).await;
    let listener = listener
        .map_err(|error| Failure::error(format!("cannot listen on {}: {error}; change `listen`", settings.listen)))?;
    let shared = Arc::new(SharedState::new(settings.listen.ip().is_loopback()));
    let fixed = |settings: &DaemonSettings| {
        (settings.listen, settings.journal.clone(), settings.journal_url.clone(), settings.leader_election)
    };
    let (at_start, mut daemon) = (
        fixed(&settings),
        Daemon { shared: shared.clone(), journals, elects: settings.leader_election, controllers: BTreeMap::new() },
    );
    daemon.apply(settings, token)?;
    tracing::info!("listening on http://{}", listener.local_addr().map_err(Failure::error)?);
    tokio::spawn(server::serve(listener, api::router(shared.clone())));
    loop {
        tokio::select! {
            () = stop.next() => break,
            _ = hangup.recv() => {
                let reloaded = load(&path).and_then(|(settings, token)| {
                    if fixed(&settings) != at_start {
                        return Err(Failure::usage("listen, journal, journalUrl and leaderElection change only with a restart"));
                    }
                    daemon.apply(settings, token)
                });
                shared.metrics.note_reload(reloaded.is_ok());
                shared.settings_error.send_replace(reloaded.as_ref().err().map(|failure| failure.message.clone()));
                match reloaded {
                    Ok(()) => tracing::info!("the settings are reloaded"),
                    Err(failure) => tracing::error!("the old settings stay: {}", failure.message),
                }
            }
        }
    }
    let ended = futures::future::join_all(daemon.controllers.into_values().map(|running| running.ended));
    let _ = tokio::time::timeout(STOP_PATIENCE * 2, ended).await;
    tracing::info!("stopped; a roll that was running goes on at the next start");
    Ok(Exit::Done)
}

impl Daemon {
    fn apply(&mut self, settings: DaemonSettings, token: Option<String>) -> Result<(), Failure> {
        let token = token.map_or_else(|| stored_token(self.journals.root()?), Ok)?;
        let webhooks = Webhooks::start(settings.webhooks)?;
        self.shared.configure(token, settings.require_token, webhooks);
        for handle in self.shared.handles() {
            let View { name, report, .. } = &*handle.view.borrow();
            let unfinished = report.as_ref().map(|it| &it.report).filter(|report| !report.status.is_final());
            if let Some(report) = unfinished.filter(|_| settings.clusters.iter().all(|cluster| cluster.name != *name)) {
                let advice = format!("run `noderoll resume {name}` or `noderoll abort {name}`");
                tracing::warn!(
                    "{name} is no longer in the settings, and its roll {} stays unfinished; {advice}",
                    report.roll
                );
            }
        }
        self.controllers.retain(|name, _| settings.clusters.iter().any(|cluster| cluster.name == *name));
        self.shared
            .handles
            .write()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
            .retain(|name, _| self.controllers.contains_key(name));
        for cluster in settings.clusters {
            match self.controllers.get(&cluster.name) {
                Some(running) => drop(running.settings.send_replace(Arc::new(cluster))),
                None => drop(self.controllers.insert(cluster.name.clone(), self.start(cluster)?)),
            }
        }
        Ok(())
    }

    /// A journal's syncs and a large cluster's decisions block a thread, and must not block another cluster's.
    fn start(&self, cluster: ClusterSettings) -> Result<Running, Failure> {
        let (name, folder, shared, elects) =
            (cluster.name.clone(), self.journals.of(&cluster.name)?, self.shared.clone(), self.elects);
        let ((handle, inbox), (settings, changes), (end, ended)) =
            (ClusterHandle::new(&cluster, folder.clone()), watch::channel(Arc::new(cluster)), oneshot::channel());
        shared.handles.write().unwrap_or_else(|poisoned| poisoned.into_inner()).insert(name.clone(), handle.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::error)?;
        let run = move || {
            let connector = RealConnector { counts: handle.counts.clone() };
            let context = ClusterContext::new(shared, handle, folder, changes, Box::new(connector));
            let controller = ClusterController::new(context, inbox);
            runtime.block_on(controller.run(elects).instrument(tracing::error_span!("cluster", name = &*name)));
            runtime.shutdown_background();
            let _ = end.send(());
        };
        std::thread::Builder::new()
            .name("controller".to_owned())
            .stack_size(16 << 20)
            .spawn(run)
            .map_err(Failure::error)?;
        Ok(Running { settings, ended })
    }
}
