//! What the parts of one cluster's controller share: its settings, the latest roll and its queue of commands.
//! All of them run on the controller's one thread, so cells are enough. No borrow is held across an `await`.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Mutex, Notify, mpsc, oneshot, watch};

use super::connector::Connector;
use super::handle::{ClusterHandle, Hold, Snapshot, View};
use super::history::RollHistory;
use super::state::SharedState;
use crate::app::failure::{Exit, Failure};
use crate::app::freezes::{DuringFreezes, StoredFreeze};
use crate::app::process::runner_name;
use crate::app::socket::Accepted;
use crate::config::{ClusterSettings, Settings};
use crate::journal::{Folder, Store};
use crate::kubernetes::Direct;
use crate::roll::actor::Actor;
use crate::roll::admit::Command;
use crate::roll::freeze::Freeze;
use crate::roll::ids::RollId;
use crate::roll::promotion::Candidate;
use crate::roll::report::Report;
use crate::roll::text::printable;
use crate::roll::time::Timestamp;
use crate::runner::Board;

/// A command from the socket, HTTP, a RollingUpgrade or the daemon itself.
pub struct QueuedCommand {
    pub command: Command,
    pub by: Actor,
    /// For a new roll, all that apply. Otherwise only those that were asked for.
    pub settings: Settings,
    /// For a roll that the daemon starts after its upstreams: what they must vouch for.
    pub candidate: Option<Candidate>,
    /// It is meant for when this roll is the latest. An empty id stands for a cluster that has had none.
    pub roll: Option<RollId>,
    reply: Option<oneshot::Sender<Result<Accepted, Failure>>>,
}

impl QueuedCommand {
    pub fn of_the_daemon(command: Command, settings: Settings) -> Self {
        Self { command, by: Actor::Daemon, settings, candidate: None, roll: None, reply: None }
    }

    /// Tells whoever waits which roll it came to, if any. Only the first answer is sent.
    pub fn answer(&mut self, answer: Result<Option<&RollId>, &Failure>) {
        if let Some(reply) = self.reply.take() {
            let _ = reply.send(answer.map(|roll| Accepted { roll: roll.cloned() }).map_err(Failure::clone));
        }
    }
}

/// Refuses a command whose sender was looking at another roll than the latest.
pub fn require_meant_for(meant: Option<&RollId>, latest: Option<&RollId>) -> Result<(), Failure> {
    let is_another = |meant: &&RollId| ***meant != *latest.map_or("", |id| id);
    let Some(meant) = meant.filter(is_another) else { return Ok(()) };
    let meant = if meant.is_empty() { "a cluster with no roll".to_owned() } else { format!("roll {meant}") };
    let now = latest.map_or("there is no roll".to_owned(), |id| format!("the latest roll is {id}"));
    Err(Failure::new(
        Exit::Busy,
        format!("nothing was changed: this was meant for {meant}, and {now}; look at that first"),
    ))
}

/// Why preflight refuses the daemon's own roll.
#[derive(Clone)]
pub struct StandingRefusal {
    pub message: String,
    pub recheck_at: Timestamp,
}

pub struct ClusterContext {
    pub shared: Arc<SharedState>,
    pub handle: Arc<ClusterHandle>,
    pub folder: Folder,
    pub connector: Box<dyn Connector>,
    /// Its sender is dropped when the daemon stops, or a reload removes the cluster.
    pub settings: watch::Receiver<Arc<ClusterSettings>>,
    pub board: RefCell<Board>,
    pub is_rolling: Cell<bool>,
    /// This process appended the journal's last event. A runner elsewhere can then append no more.
    pub wrote_last: Cell<bool>,
    /// Set to stop the runner, resumably, and let go of the journal.
    pub must_yield: watch::Sender<bool>,
    /// The roll is about to replace the node that this process runs on, so another replica should go on.
    pub hands_over: Cell<bool>,
    /// False without an election, and after a handover that no replica took.
    pub may_hand_over: Cell<bool>,
    pub stored_freeze: StoredFreeze,
    pub refusal: RefCell<Option<StandingRefusal>>,
    /// Wakes the daemon's own wait for something to do, since a reason to hold back may have come or gone.
    pub reconsider: Notify,
    pub queue: Mutex<mpsc::UnboundedReceiver<QueuedCommand>>,
    enqueue: mpsc::UnboundedSender<QueuedCommand>,
    direct: RefCell<Option<Rc<Direct>>>,
    history: RefCell<RollHistory>,
}

impl ClusterContext {
    pub fn new(
        shared: Arc<SharedState>,
        handle: Arc<ClusterHandle>,
        folder: Folder,
        settings: watch::Receiver<Arc<ClusterSettings>>,
        connector: Box<dyn Connector>,
    ) -> Self {
        let (enqueue, queue) = mpsc::unbounded_channel();
        Self {
            shared,
            handle,
            stored_freeze: StoredFreeze::of(&folder),
            refusal: RefCell::default(),
            reconsider: Notify::new(),
            folder,
            connector,
            settings,
            board: RefCell::default(),
            is_rolling: Cell::new(false),
            wrote_last: Cell::new(false),
            must_yield: watch::Sender::new(false),
            hands_over: Cell::new(false),
            may_hand_over: Cell::new(false),
            queue: Mutex::new(queue),
            enqueue,
            direct: RefCell::default(),
            history: RefCell::default(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.connector.now()
    }

    pub fn cluster(&self) -> Arc<ClusterSettings> {
        self.settings.borrow().clone()
    }

    /// Those in force: the one that a person has set, as last read, and those of the settings.
    pub fn freezes(&self) -> Vec<Freeze> {
        let (now, cluster) = (self.now(), self.cluster());
        let dated = cluster.freezes.iter().filter(|freeze| freeze.covers(now)).cloned();
        self.stored_freeze.in_force(now).into_iter().chain(dated).collect()
    }

    /// On a new read, since another process may have frozen the cluster a moment ago.
    pub async fn during_freezes<'a>(&self, queued: &'a QueuedCommand) -> DuringFreezes<'a> {
        self.stored_freeze.read_or_assume(self.now()).await;
        DuringFreezes { freezes: self.freezes(), by: &queued.by, overrides: queued.settings.overrides_freeze() }
    }

    pub fn is_stopping(&self) -> bool {
        self.settings.has_changed().is_err()
    }

    pub async fn until_it_must_yield(&self) {
        let _ = self.must_yield.subscribe().wait_for(|must| *must).await;
    }

    /// The Kubernetes client for calls outside a roll, made at its first use.
    pub async fn direct(&self) -> Result<Option<Rc<Direct>>, Failure> {
        if self.direct.borrow().is_none() {
            let direct = self.connector.direct(&self.cluster()).await?;
            self.direct.replace(direct.map(Rc::new));
        }
        Ok(self.direct.borrow().clone())
    }

    /// The next call connects anew, with the settings of that moment.
    pub fn disconnect(&self) {
        self.direct.take();
    }

    /// For a journal that has just been opened, to which others may have written.
    pub fn forget_journal(&self) {
        self.history.take();
        self.wrote_last.set(false);
    }

    pub fn history(&self, store: &Store) -> Result<RefMut<'_, RollHistory>, Failure> {
        let mut history = self.history.borrow_mut();
        history.catch_up(store)?;
        Ok(history)
    }

    /// Takes in what other machines have appended to the shared journal. True if there was anything.
    pub async fn catch_up(&self, store: &Store) -> Result<bool, Failure> {
        let Some(roll) = store.catch_up().await? else { return Ok(false) };
        self.board.borrow_mut().roll = Some(roll);
        self.wrote_last.set(false);
        Ok(true)
    }

    pub fn report(&self) -> Option<Report> {
        let board = self.board.borrow();
        if self.is_rolling.get() {
            board.report(&runner_name(), self.now())
        } else {
            board.roll.as_ref().map(|roll| Report::new(roll, None, roll.last_event))
        }
    }

    /// Gives the HTTP server a new view, with the roll as it is now and with `change` made.
    pub fn publish(&self, change: impl FnOnce(&mut View)) {
        let (cluster, now) = (self.cluster(), self.now());
        let snapshot =
            self.report().zip(self.board.borrow().roll.as_ref()).map(|(report, roll)| Snapshot::new(report, roll));
        let next_freeze = cluster.freezes.iter().find(|freeze| Some(freeze.since) == cluster.next_freeze(now)).cloned();
        self.handle.view.send_modify(|view| {
            (view.auto, view.as_of, view.stage) = (cluster.auto, now, cluster.stage);
            (view.after, view.after_delay_seconds) = (cluster.after.clone(), cluster.after_delay.as_secs());
            (view.freezes, view.next_freeze) = (self.freezes(), next_freeze);
            view.next_window = Some(cluster.next_opening(now)).filter(|at| *at > now);
            view.show(snapshot);
            change(view);
        });
    }

    /// Logs it too, unless it is the same as before.
    pub fn publish_error(&self, failure: Option<Failure>) {
        let error = failure.map(|failure| failure.message);
        if let Some(message) = error.as_ref().filter(|_| self.handle.view.borrow().error != error) {
            tracing::warn!("{message}");
        }
        self.publish(|view| (view.error, view.is_ready) = (error, true));
    }

    /// Says why the daemon does not act, if anything holds it back. Logs it too, unless it is the same as before.
    pub fn hold_back(&self, hold: Option<Hold>) {
        let (kind, why) = hold.map(|Hold { kind, why }| (kind, printable(&why))).unzip();
        if let Some(message) = why.as_ref().filter(|_| self.handle.view.borrow().held_back != why) {
            tracing::warn!("{message}");
        }
        self.publish(|view| {
            view.held_back_since = kind.map(|_| view.held_back_since.unwrap_or(self.now()));
            (view.held_back, view.held_back_by) = (why, kind);
        });
    }

    /// Queues a command and waits for its answer. With `roll`, it is refused unless that is the latest.
    pub async fn submit(
        &self,
        command: Command,
        by: Actor,
        settings: Settings,
        roll: Option<RollId>,
    ) -> Result<Accepted, Failure> {
        let (reply, answer) = oneshot::channel();
        let _ = self.enqueue.send(QueuedCommand { command, by, settings, candidate: None, roll, reply: Some(reply) });
        answer
            .await
            .unwrap_or_else(|_| Err(Failure::error("the runner stopped first; see `noderoll status`, and ask again")))
    }
}
