//! What the parts of one cluster's controller share: its settings, the latest roll and its queue of commands.
//! All of them run on the controller's one thread, so cells are enough. No borrow is held across an `await`.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::connector::Connector;
use super::handle::{ClusterHandle, Snapshot, View};
use super::history::RollHistory;
use super::state::SharedState;
use crate::app::failure::Failure;
use crate::app::process::runner_name;
use crate::app::socket::Accepted;
use crate::config::Settings;
use crate::config::daemon::ClusterSettings;
use crate::journal::{Folder, Store};
use crate::kubernetes::Direct;
use crate::roll::actor::Actor;
use crate::roll::admit::Command;
use crate::roll::ids::RollId;
use crate::roll::report::Report;
use crate::roll::time::Timestamp;
use crate::runner::Board;

/// A command from the socket, HTTP, a RollingUpgrade or the daemon itself.
pub struct QueuedCommand {
    pub command: Command,
    pub by: Actor,
    /// For a new roll, all that apply. Otherwise only those that were asked for.
    pub settings: Settings,
    /// It is meant for this roll, and for no later one.
    roll: Option<RollId>,
    reply: Option<oneshot::Sender<Result<Accepted, Failure>>>,
}

impl QueuedCommand {
    pub fn of_the_daemon(command: Command, settings: Settings) -> Self {
        Self { command, by: Actor::Daemon, settings, roll: None, reply: None }
    }

    pub fn is_for(&self, id: &RollId) -> bool {
        self.roll.as_ref().is_none_or(|meant| meant == id)
    }

    /// Tells whoever waits which roll it came to, if any. Only the first answer is sent.
    pub fn answer(&mut self, answer: Result<Option<&RollId>, &Failure>) {
        if let Some(reply) = self.reply.take() {
            let _ = reply.send(answer.map(|roll| Accepted { roll: roll.cloned() }).map_err(Failure::clone));
        }
    }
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
        let started_by = self.board.borrow().roll.as_ref().map(|roll| roll.spec.by.clone());
        let snapshot = self.report().zip(started_by).map(|(report, by)| Snapshot::new(report, by));
        self.handle.view.send_modify(|view| {
            view.auto = cluster.auto;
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

    /// Says why the daemon does not act. Logs it too, unless it is the same as before.
    pub fn hold_back(&self, why: String) {
        if self.handle.view.borrow().held_back.as_ref() != Some(&why) {
            tracing::warn!("{why}");
        }
        self.publish(|view| view.held_back = Some(why));
    }

    /// Queues a command and waits for its answer. With `roll`, it does nothing to any other roll.
    pub async fn submit(
        &self,
        command: Command,
        by: Actor,
        settings: Settings,
        roll: Option<RollId>,
    ) -> Result<Accepted, Failure> {
        let (reply, answer) = oneshot::channel();
        let _ = self.enqueue.send(QueuedCommand { command, by, settings, roll, reply: Some(reply) });
        answer
            .await
            .unwrap_or_else(|_| Err(Failure::error("the runner stopped first; see `noderoll status`, and ask again")))
    }
}
