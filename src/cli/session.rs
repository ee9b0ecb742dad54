//! A runner on the command line, with what goes on beside it: the socket, the live view, freezes, notices and signals.
//! They share one thread with the runner, so none of them may block.

use std::cell::{Cell, OnceCell, RefCell};

use async_trait::async_trait;
use futures::future::LocalBoxFuture;
use tokio::sync::{mpsc, oneshot};

use super::live;
use crate::app::connect::Connections;
use crate::app::failure::{Exit, Failure};
use crate::app::freezes::{DuringFreezes, StoredFreeze};
use crate::app::node_events::{self, NodeEventQueue};
use crate::app::notices::Webhooks;
use crate::app::process::{listen, operator, runner_name, shell};
use crate::app::replacing;
use crate::app::signals::{STOP_PATIENCE, Signals, interrupted};
use crate::app::socket::{Accepted, Request, Response};
use crate::config::{Settings, Webhook, from_request};
use crate::journal::Store;
use crate::ports::{AppendError, Holder, Journal};
use crate::roll::actor::Actor;
use crate::roll::admit::Command;
use crate::roll::estimate::paces;
use crate::roll::event::{Entry, Event};
use crate::roll::ids::RollId;
use crate::roll::report::Report;
use crate::roll::state::{Roll, Status};
use crate::roll::time::Timestamp;
use crate::runner::{Board, Runner, RunnerCommand};

pub struct Session {
    pub store: Store,
    roll: Option<Roll>,
    id: RollId,
    signals: Signals,
    webhooks: Vec<Webhook>,
    overrides_freeze: bool,
}

impl Session {
    /// `roll` is the latest in the journal, and `id` that of the one to run.
    pub fn new(store: Store, roll: Option<Roll>, id: RollId, signals: Signals, settings: &Settings) -> Self {
        let (webhooks, overrides_freeze) = (settings.webhooks.clone(), settings.overrides_freeze());
        Self { store, roll, id, signals, webhooks, overrides_freeze }
    }

    /// For a roll that has begun.
    pub fn of(store: Store, roll: &Roll, signals: Signals, settings: &Settings) -> Self {
        Self::new(store, Some(roll.clone()), roll.id.clone(), signals, settings)
    }

    /// `prepare` reaches the cluster and gives the first events. `status` is answered meanwhile.
    ///
    /// The future holds a whole runner. Unboxed, a debug build would copy it into each caller's frame, several times,
    /// and overflow the stack.
    pub fn run<'a>(
        self,
        prepare: impl Future<Output = Result<(Connections, Vec<Event>), Failure>> + 'a,
    ) -> LocalBoxFuture<'a, Result<Report, Failure>> {
        Box::pin(self.prepare_and_roll(prepare))
    }

    async fn prepare_and_roll(
        self,
        prepare: impl Future<Output = Result<(Connections, Vec<Event>), Failure>>,
    ) -> Result<Report, Failure> {
        let Self { store, roll, id, mut signals, webhooks, overrides_freeze } = self;
        let (server, name, webhooks) = (listen(store.folder())?, runner_name(), Webhooks::start(webhooks)?);
        let board = RefCell::new(Board { roll, ..Board::default() });
        let (connected, rolling) = (OnceCell::<Connections>::new(), Cell::new(false));
        let now = || connected.get().map_or_else(Timestamp::now, |connections| connections.ports.clock.now());
        let report = || board.borrow().report(&name, now());
        let ((to_runner, mut inbox), freeze) = (mpsc::unbounded_channel(), StoredFreeze::of(store.folder()));

        let work = async {
            let (mut connections, mut opening) = prepare.await?;
            // Nothing may keep a roll from being undone.
            if board.borrow().roll.as_ref().is_none_or(|roll| roll.status() != Status::Aborting) {
                let freezes = freeze.read_or_assume(Timestamp::now()).await;
                board.borrow_mut().freezes.clone_from(&freezes);
                let during = DuringFreezes { freezes, by: &operator(), overrides: overrides_freeze };
                during.admit(board.borrow().roll.as_ref(), &mut opening)?;
            }
            connections.ports.shell = shell(store.folder(), opening.iter().filter_map(Event::strategy))?;
            let connections = connected.get_or_init(|| connections);
            let (node_events, sender) = node_events::channel(connections.direct());
            let roll = async {
                let mut journal = Announcer { store: store.clone(), board: &board, webhooks: &webhooks, node_events };
                let holder = Holder { roll: id, runner: name.clone() };
                let runner =
                    Runner::new(&connections.ports, &mut journal, &board, holder, connections.own_host.clone());
                runner.take_lease().await?;
                rolling.set(true);
                Ok(runner.run(opening, &mut inbox).await?)
            };
            sender.beside(roll).await
        };
        let signalled = async {
            signals.next().await;
            if rolling.get() && to_runner.send(RunnerCommand { event: Event::Interrupted, reply: None }).is_ok() {
                // The shared journal may be away, and then the stop cannot be recorded.
                let _ = tokio::time::timeout(STOP_PATIENCE, signals.next()).await;
            }
        };
        let until_stopped = async {
            tokio::select! {
                biased;
                () = signalled => Err(interrupted()),
                result = work => result,
                () = freeze.watch(|| board.borrow_mut().freezes = freeze.in_force(Timestamp::now())) => Ok(()),
                () = live::show(|| report().filter(|_| rolling.get())) => Ok(()),
            }
        };
        let answer = async |request| match request {
            Request::Status => {
                let strategy = board.borrow().roll.as_ref().map(|roll| Box::new(roll.strategy.clone()));
                Some(Response::Status {
                    runner: name.clone(),
                    report: report().map(Box::new),
                    strategy,
                    is_daemon: false,
                })
            }
            Request::Paces => Some(Response::Paces(board.borrow().roll.as_ref().map(paces).unwrap_or_default())),
            Request::Command { command: Command::Replace, by, settings } => {
                let running = connected.get().zip(board.borrow().roll.clone()).filter(|_| rolling.get());
                Some(Response::Command(add_request(running, Actor::Person(by), &settings, &freeze, &to_runner).await))
            }
            Request::Command { .. } | Request::Freeze(_) | Request::Plan { .. } => {
                Some(Response::Refused("this runner is not a daemon".to_owned()))
            }
            Request::Pause { by, reason } => relay(&to_runner, Event::Paused { by: Actor::Person(by), reason }).await,
            Request::Abort { by, reason, strategy } => {
                relay(&to_runner, Event::AbortRequested { by: Actor::Person(by), reason, strategy: *strategy }).await
            }
        };
        let result = server.serve(answer, until_stopped).await;

        // A pause from another machine appends to the shared journal, which looks to this runner like being
        // displaced. It is no error.
        let result = match result {
            Err(failure) if failure.exit == Exit::Busy => match store.catch_up().await {
                Ok(Some(roll)) if !roll.status().is_active() => {
                    board.borrow_mut().roll = Some(roll);
                    Ok(())
                }
                _ => Err(failure),
            },
            other => other,
        };
        let last =
            board.borrow().roll.as_ref().filter(|_| rolling.get()).map(|roll| Report::new(roll, None, roll.last_event));
        live::finish(last.as_ref());
        // Another command may want the journal at once, and must not wait for a slow webhook.
        drop((server, store));
        tokio::select! {
            () = webhooks.flush() => {}
            () = signals.next() => {}
        }
        result.and_then(|()| last.ok_or_else(interrupted))
    }
}

/// The runner's journal, which also tells the Nodes and the webhooks of what it has appended.
struct Announcer<'a> {
    store: Store,
    board: &'a RefCell<Board>,
    webhooks: &'a Webhooks,
    node_events: NodeEventQueue,
}

#[async_trait(?Send)]
impl Journal for Announcer<'_> {
    async fn append(&mut self, entries: &[Entry]) -> Result<(), AppendError> {
        self.store.append(entries).await?;
        if let Some(roll) = &self.board.borrow().roll {
            for entry in entries {
                self.node_events.add(roll, &entry.event);
                self.webhooks.notify(roll, entry);
            }
        }
        Ok(())
    }

    fn is_shared(&self) -> bool {
        self.store.is_shared()
    }
}

/// Plans the nodes of another process's `replace`, and passes them to the runner.
async fn add_request(
    running: Option<(&Connections, Roll)>,
    by: Actor,
    given: &str,
    freeze: &StoredFreeze,
    to_runner: &mpsc::UnboundedSender<RunnerCommand>,
) -> Result<Accepted, Failure> {
    let again = || Failure::new(Exit::Busy, "a runner is just starting or stopping; run the command again");
    let ((connections, roll), settings) = (running.ok_or_else(again)?, Settings::new(from_request(given.as_bytes())?));
    let freezes = freeze.read_or_assume(Timestamp::now()).await;
    let during = DuringFreezes { freezes, by: &by, overrides: settings.overrides_freeze() };
    let overriding = during.override_for(Some(&roll), true)?;
    let request = replacing::request(connections, &roll, &settings.for_replace()?, by).await?;
    for event in overriding.into_iter().chain([request]) {
        if let Response::Refused(why) = relay(to_runner, event).await.ok_or_else(again)? {
            return Err(Failure::new(Exit::Busy, why));
        }
    }
    Ok(Accepted { roll: Some(roll.id) })
}

/// Passes an operator's event to the runner. `None` if the runner exits first: the process that asked then
/// finds the journal free, and appends the event itself.
async fn relay(to_runner: &mpsc::UnboundedSender<RunnerCommand>, event: Event) -> Option<Response> {
    let (reply, answer) = oneshot::channel();
    to_runner.send(RunnerCommand { event, reply: Some(reply) }).ok()?;
    Some(answer.await.ok()?.map_or_else(Response::Refused, |()| Response::Obeyed))
}
