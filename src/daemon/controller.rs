//! Looks after one cluster: holds its journal, answers for it, and decides when to roll.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::connector::Connector;
use super::drift::DriftWatcher;
use super::history::RollHistory;
use super::state::{ClusterHandle, Inbox, SharedState, View};
use crate::app::failure::{Exit, Failure};
use crate::app::journals;
use crate::app::process::{listen, runner_name};
use crate::app::socket::{Accepted, Errand, Request, Response, Verb};
use crate::config::daemon::ClusterSettings;
use crate::config::{Settings, from_request};
use crate::journal::{Folder, Store};
use crate::kubernetes::Direct;
use crate::roll::actor::Actor;
use crate::roll::estimate::paces;
use crate::roll::ids::RollId;
use crate::roll::report::Report;
use crate::roll::time::{self, Timestamp, after};
use crate::runner::Board;

const RETRY: Duration = Duration::from_secs(15);
/// Preflight reads every pod, so a refusal is not tried again at every look.
const AFTER_A_REFUSAL: time::Duration = time::Duration::from_mins(10);

/// An errand with its settings read.
pub struct Task {
    pub verb: Verb,
    pub by: Actor,
    /// For a new roll, all that apply. Otherwise only those that were asked for.
    pub settings: Settings,
    /// It is meant for this roll, and for no later one.
    pub roll: Option<RollId>,
    pub reply: Option<oneshot::Sender<Result<Accepted, Failure>>>,
}

impl Task {
    pub fn is_for(&self, id: &RollId) -> bool {
        self.roll.as_ref().is_none_or(|meant| meant == id)
    }
}

pub struct ClusterController {
    pub shared: Arc<SharedState>,
    pub handle: Arc<ClusterHandle>,
    pub folder: Folder,
    pub connector: Box<dyn Connector>,
    pub board: RefCell<Board>,
    pub is_rolling: Cell<bool>,
    /// Set to stop a runner, resumably.
    pub must_yield: watch::Sender<bool>,
    /// The roll is about to replace the node that this process runs on.
    pub hands_over: Cell<bool>,
    pub may_hand_over: Cell<bool>,
    settings: watch::Receiver<Arc<ClusterSettings>>,
    direct: RefCell<Option<Rc<Direct>>>,
    history: RefCell<RollHistory>,
    tasks: mpsc::UnboundedSender<Task>,
    pub queue: Mutex<mpsc::UnboundedReceiver<Task>>,
}

impl ClusterController {
    pub fn new(
        shared: Arc<SharedState>,
        handle: Arc<ClusterHandle>,
        folder: Folder,
        settings: watch::Receiver<Arc<ClusterSettings>>,
        connector: Box<dyn Connector>,
    ) -> Self {
        let (tasks, queue) = mpsc::unbounded_channel();
        Self {
            shared,
            handle,
            folder,
            connector,
            board: RefCell::default(),
            is_rolling: Cell::new(false),
            must_yield: watch::Sender::new(false),
            hands_over: Cell::new(false),
            may_hand_over: Cell::new(false),
            settings,
            direct: RefCell::default(),
            history: RefCell::default(),
            tasks,
            queue: Mutex::new(queue),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.connector.now()
    }

    pub fn cluster(&self) -> Arc<ClusterSettings> {
        self.settings.borrow().clone()
    }

    pub async fn direct(&self) -> Result<Option<Rc<Direct>>, Failure> {
        if self.direct.borrow().is_none() {
            let direct = self.connector.direct(&self.cluster()).await?;
            self.direct.replace(direct.map(Rc::new));
        }
        Ok(self.direct.borrow().clone())
    }

    pub fn history(&self, store: &Store) -> Result<RefMut<'_, RollHistory>, Failure> {
        let mut history = self.history.borrow_mut();
        history.catch_up(store)?;
        Ok(history)
    }

    /// Takes in what other machines have appended.
    pub async fn catch_up(&self, store: &Store) -> Result<(), Failure> {
        if let Some(roll) = store.catch_up().await? {
            self.board.borrow_mut().roll = Some(roll);
        }
        Ok(())
    }

    fn report(&self) -> Option<Report> {
        let board = self.board.borrow();
        if self.is_rolling.get() {
            board.report(&runner_name(), self.now())
        } else {
            board.roll.as_ref().map(|roll| Report::new(roll, None, roll.last_event))
        }
    }

    pub fn publish(&self, change: impl FnOnce(&mut View)) {
        let (cluster, now, report) = (self.cluster(), self.now(), self.report());
        self.handle.view.send_modify(|view| {
            (view.auto, view.next_window) = (cluster.auto, Some(cluster.next_opening(now)).filter(|at| *at > now));
            view.show(report);
            change(view);
        });
    }

    /// Logs it unless it is the same as before.
    pub fn note_trouble(&self, failure: Option<Failure>) {
        let error = failure.map(|failure| failure.message);
        if let Some(message) = error.as_ref().filter(|_| self.handle.view.borrow().error != error) {
            tracing::warn!("{message}");
        }
        self.publish(|view| (view.error, view.is_ready) = (error, true));
    }

    /// Returns once the settings' sender is gone.
    pub async fn keep(&self, inbox: Inbox, elects: bool) {
        let (inbox, mut settings) = (Mutex::new(inbox), self.settings.clone());
        let terms = async {
            loop {
                let ended = if elects { self.stand_and_lead(&inbox).await } else { self.term(&inbox).await };
                if self.is_stopping() {
                    return;
                } else if let Err(failure) = ended {
                    let why = failure.message.clone();
                    self.note_trouble(Some(failure));
                    tokio::select! {
                        () = refuse(&inbox, || Failure::new(Exit::Busy, &why)) => {}
                        () = tokio::time::sleep(RETRY) => {}
                        () = self.yielding() => return,
                    }
                }
            }
        };
        let stopping = async {
            while settings.changed().await.is_ok() {}
            self.must_yield.send_replace(true);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = stopping => {}
            () = terms => {}
        }
    }

    pub async fn yielding(&self) {
        let _ = self.must_yield.subscribe().wait_for(|must| *must).await;
    }

    pub fn is_stopping(&self) -> bool {
        self.settings.has_changed().is_err()
    }

    /// For as long as this process has the journal.
    pub async fn term(&self, inbox: &Mutex<Inbox>) -> Result<(), Failure> {
        let (store, roll) = tokio::select! {
            opened = journals::take(&self.folder) => opened?,
            () = self.yielding() => return Ok(()),
        };
        self.board.borrow_mut().roll = roll;
        self.history.take();
        self.note_trouble(None);
        let answer = async |request| Some(self.answer(&store, request).await);
        let over_http = async {
            let mut inbox = inbox.lock().await;
            let requests = futures::stream::poll_fn(|context| inbox.poll_recv(context));
            requests
                .for_each_concurrent(16, async |(request, reply)| drop(reply.send(self.answer(&store, request).await)))
                .await;
        };
        let work = async {
            tokio::select! {
                biased;
                ended = self.work(store.clone()) => ended,
                () = over_http => Ok(()),
                () = self.serve_upgrades(&store) => Ok(()),
            }
        };
        let ended = listen(&self.folder)?.serve(answer, work).await;
        // Nobody waits for these any more, so they must not be carried out later.
        while self.queue.lock().await.try_recv().is_ok() {}
        ended
    }

    async fn answer(&self, store: &Store, request: Request) -> Response {
        match request {
            Request::Status => Response::Status {
                runner: runner_name(),
                report: self.report().map(Box::new),
                strategy: None,
                is_daemon: true,
            },
            Request::Paces => Response::Paces(self.board.borrow().roll.as_ref().map(paces).unwrap_or_default()),
            Request::History => {
                store.history().map_or_else(|error| Response::Refused(error.to_string()), Response::History)
            }
            Request::Errand(errand) => Response::Errand(self.run_errand(errand).await),
            Request::Pause { .. } | Request::Abort { .. } => {
                Response::Refused("a daemon has just taken this cluster; run the command again".to_owned())
            }
        }
    }

    async fn run_errand(&self, Errand { verb, by, settings }: Errand) -> Result<Accepted, Failure> {
        let flags = from_request(settings.as_bytes())?;
        let mut settings = if verb == Verb::Roll { self.cluster().settings.clone() } else { Settings::default() };
        settings.flags = flags;
        self.submit(verb, Actor::ThroughDaemon(by), settings, None).await
    }

    pub async fn submit(
        &self,
        verb: Verb,
        by: Actor,
        settings: Settings,
        roll: Option<RollId>,
    ) -> Result<Accepted, Failure> {
        let (reply, answer) = oneshot::channel();
        let _ = self.tasks.send(Task { verb, by, settings, roll, reply: Some(reply) });
        answer
            .await
            .unwrap_or_else(|_| Err(Failure::error("the runner stopped first; see `noderoll status`, and ask again")))
    }

    async fn work(&self, mut store: Store) -> Result<(), Failure> {
        let (mut watcher, mut not_before, mut settings) =
            (DriftWatcher::default(), Timestamp::MIN, self.settings.clone());
        let mut cluster = self.cluster();
        self.direct.take();
        loop {
            let latest = settings.borrow_and_update().clone();
            if !Arc::ptr_eq(&cluster, &latest) {
                (cluster, watcher, not_before) = (latest, DriftWatcher::default(), Timestamp::MIN);
                self.direct.take();
            }
            let task = tokio::select! {
                biased;
                () = self.yielding() => return Ok(()),
                Some(task) = async { self.queue.lock().await.recv().await } => task,
                Ok(()) = settings.changed() => continue,
                task = self.own_task(&store, &cluster, &mut watcher, not_before) => task?,
            };
            let is_own = task.reply.is_none();
            match self.carry_out(&mut store, task).await? {
                Err(failure) if is_own && failure.exit == Exit::Refused => {
                    tracing::warn!("{}", failure.message);
                    not_before = after(self.now(), AFTER_A_REFUSAL);
                    self.publish(|view| view.held_back = Some(failure.message));
                }
                Err(failure) if is_own => {
                    not_before = after(self.now(), RETRY.try_into().unwrap_or_default());
                    self.note_trouble(Some(failure));
                }
                Err(_) => {}
                Ok(()) => {
                    watcher.forget();
                    not_before = Timestamp::MIN;
                    self.publish(|view| view.held_back = None);
                }
            }
            if self.hands_over.get() {
                return Ok(());
            }
        }
    }
}

/// Answers every request with this failure.
pub async fn refuse(inbox: &Mutex<Inbox>, failure: impl Fn() -> Failure) {
    let mut inbox = inbox.lock().await;
    while let Some((_, reply)) = inbox.recv().await {
        let _ = reply.send(Response::Errand(Err(failure())));
    }
}
