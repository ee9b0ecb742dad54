//! Several controllers in one daemon, each on a simulated cluster of its own, in virtual time.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::watch;

use super::controller::parse;
use crate::app::failure::Failure;
use crate::app::socket::{Accepted, FreezeCommand, Request, Response};
use crate::config::ClusterSettings;
use crate::daemon::context::ClusterContext;
use crate::daemon::controller::ClusterController;
use crate::daemon::handle::{ClusterHandle, View};
use crate::daemon::state::SharedState;
use crate::journal::Folder;
use crate::roll::admit::Command;
use crate::roll::state::{Roll, Status};
use crate::sim::Sim;
use crate::sim::tests::plain_cluster;

pub struct Cluster {
    pub sim: Rc<Sim>,
    controller: ClusterController,
    _settings: watch::Sender<Arc<ClusterSettings>>,
}

/// Journals and clusters, which outlive a daemon. They begin on Monday, 15 March 2027, at noon.
pub struct Site<const N: usize> {
    root: tempfile::TempDir,
    sims: [Rc<Sim>; N],
}

impl<const N: usize> Site<N> {
    pub fn new() -> Self {
        let sims = std::array::from_fn(|_| plain_cluster("2027-03-15T12:00Z".parse().unwrap()));
        Self { root: tempfile::tempdir().unwrap(), sims }
    }

    /// Runs a daemon until the story ends, and then kills it.
    pub async fn daemon(&self, clusters: &str, story: impl AsyncFnOnce(&[Cluster; N])) {
        let shared = Arc::new(SharedState::new(true));
        let mut settings = parse(&format!("{{driftInterval: 5m, clusters: [{clusters}]}}")).unwrap().clusters;
        let clusters = self.sims.clone().map(|sim| Cluster::new(&shared, self.root.path(), settings.remove(0), sim));
        tokio::select! {
            _ = futures::future::join_all(clusters.iter().map(|it| it.controller.run(false))) => panic!("they stopped"),
            () = story(&clusters) => {}
        }
    }
}

impl Cluster {
    fn new(shared: &Arc<SharedState>, root: &Path, settings: ClusterSettings, sim: Rc<Sim>) -> Self {
        let folder = Folder::of(root, &settings.name);
        let (handle, inbox) = ClusterHandle::new(&settings, folder.clone());
        shared.handles.write().unwrap().insert(settings.name.clone(), handle.clone());
        let (_settings, changes) = watch::channel(Arc::new(settings));
        let context = ClusterContext::new(shared.clone(), handle, folder, changes, Box::new(sim.clone()));
        Self { sim, controller: ClusterController::new(context, inbox), _settings }
    }

    pub fn view(&self) -> View {
        self.controller.context.handle.view.borrow().clone()
    }

    pub fn folder(&self) -> &Path {
        self.controller.context.folder.path()
    }

    pub fn roll(&self) -> Roll {
        self.controller.context.board.borrow().roll.clone().unwrap()
    }

    pub fn status(&self) -> Option<Status> {
        self.controller.context.board.borrow().roll.as_ref().map(Roll::status)
    }

    pub fn metrics(&self) -> String {
        let context = &self.controller.context;
        context.shared.metrics.text(std::slice::from_ref(&context.handle))
    }

    pub async fn until(&self, holds: impl Fn(&Self) -> bool) {
        let wait = async {
            while !holds(self) {
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
        };
        let waited = tokio::time::timeout(std::time::Duration::from_hours(48), wait).await;
        waited.unwrap_or_else(|_| panic!("waited in vain: {}", serde_json::json!(self.view())));
    }

    #[track_caller]
    pub fn assert_held_back(&self, words: &str) {
        let held_back = self.view().held_back.unwrap_or_default();
        assert!(held_back.contains(words), "\"{words}\" is not in \"{held_back}\"");
    }

    /// As the HTTP server does.
    pub async fn request(&self, request: Request) -> Response {
        let (reply, answer) = tokio::sync::oneshot::channel();
        self.controller.context.handle.requests.send((request, reply)).await.ok().unwrap();
        answer.await.unwrap()
    }

    pub async fn ask(&self, command: Command, settings: &str) -> Result<Accepted, Failure> {
        match self.request(Request::Command { command, by: "tester".to_owned(), settings: settings.to_owned() }).await {
            Response::Command(answer) => answer,
            other => panic!("{}", serde_json::json!(other)),
        }
    }

    pub async fn freeze(&self, body: &str) {
        let command = FreezeCommand::Freeze { by: "tester".to_owned(), body: body.to_owned() };
        assert!(matches!(self.request(Request::Freeze(command)).await, Response::Frozen(_)));
    }

    pub async fn unfreeze(&self) {
        let command = FreezeCommand::Unfreeze { by: "tester".to_owned(), body: String::new() };
        assert!(matches!(self.request(Request::Freeze(command)).await, Response::Frozen(_)));
    }
}
