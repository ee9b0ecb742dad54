//! The controller of one cluster. It holds the cluster's journal, answers the socket and the HTTP server, and
//! carries out one command at a time, so that two rolls can never begin together.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::Mutex;

use super::context::ClusterContext;
use super::drift::DriftWatcher;
use super::handle::Inbox;
use super::{auto, commands, election, upgrades};
use crate::app::failure::{Exit, Failure};
use crate::app::journals;
use crate::app::process::{listen, runner_name};
use crate::app::socket::{Accepted, Request, Response};
use crate::config::{Settings, from_request};
use crate::journal::Store;
use crate::roll::actor::Actor;
use crate::roll::admit::Command;
use crate::roll::estimate::paces;
use crate::roll::instructions::Exceptions;
use crate::roll::time::{self, Timestamp, after};

const RETRY: Duration = Duration::from_secs(15);
/// Preflight reads every pod, so a roll that it refused is not tried again at every look for drift.
const AFTER_A_REFUSAL: time::Duration = time::Duration::from_mins(10);
const REQUESTS_AT_ONCE: usize = 16;

pub struct ClusterController {
    pub context: ClusterContext,
    inbox: Mutex<Inbox>,
}

impl ClusterController {
    pub fn new(context: ClusterContext, inbox: Inbox) -> Self {
        Self { context, inbox: Mutex::new(inbox) }
    }

    /// Returns when the daemon stops, or a reload removes the cluster. After any failure it starts over.
    pub async fn run(&self, elects: bool) {
        let context = &self.context;
        let serve_and_retry = async {
            loop {
                // Boxed, because this future holds a whole runner and is too large to move about on the stack.
                let serve = Box::pin(self.serve());
                let ended = if elects {
                    election::lead(context, self.refuse(|| election::not_leader(context)), serve).await
                } else {
                    serve.await
                };
                if context.is_stopping() {
                    return;
                } else if let Err(failure) = ended {
                    let why = failure.message.clone();
                    context.publish_error(Some(failure));
                    tokio::select! {
                        () = self.refuse(|| Failure::new(Exit::Busy, &why)) => {}
                        () = tokio::time::sleep(RETRY) => {}
                        () = context.until_it_must_yield() => return,
                    }
                }
            }
        };
        let yield_when_stopping = async {
            let mut settings = context.settings.clone();
            while settings.changed().await.is_ok() {}
            context.must_yield.send_replace(true);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = yield_when_stopping => {}
            () = serve_and_retry => {}
        }
    }

    /// Answers every request from the HTTP server with this failure.
    async fn refuse(&self, failure: impl Fn() -> Failure) {
        let mut inbox = self.inbox.lock().await;
        while let Some((_, reply)) = inbox.recv().await {
            let _ = reply.send(Response::Command(Err(failure())));
        }
    }

    /// Takes the journal, and works until it must yield or the journal fails.
    async fn serve(&self) -> Result<(), Failure> {
        let context = &self.context;
        let (store, roll) = tokio::select! {
            opened = journals::take(&context.folder) => opened?,
            () = context.until_it_must_yield() => return Ok(()),
        };
        context.board.borrow_mut().roll = roll;
        context.forget_journal();
        context.publish_error(None);
        let answer = async |request| Some(self.answer(request).await);
        let answer_http = async {
            let mut inbox = self.inbox.lock().await;
            let requests = futures::stream::poll_fn(|waker| inbox.poll_recv(waker));
            let reply = async |(request, reply): (_, tokio::sync::oneshot::Sender<_>)| {
                let _ = reply.send(self.answer(request).await);
            };
            requests.for_each_concurrent(REQUESTS_AT_ONCE, reply).await;
        };
        let work = async {
            tokio::select! {
                biased;
                ended = self.carry_out_commands(store.clone()) => ended,
                () = answer_http => Ok(()),
                () = upgrades::serve(context, &store) => Ok(()),
            }
        };
        let ended = listen(&context.folder)?.serve(answer, work).await;
        // Nobody waits for these any more, so they must not be carried out later.
        while context.queue.lock().await.try_recv().is_ok() {}
        ended
    }

    async fn answer(&self, request: Request) -> Response {
        let context = &self.context;
        match request {
            Request::Status => Response::Status {
                runner: runner_name(),
                report: context.report().map(Box::new),
                strategy: None,
                is_daemon: true,
            },
            Request::Paces => Response::Paces(context.board.borrow().roll.as_ref().map(paces).unwrap_or_default()),
            Request::Command { command, by, settings } => Response::Command(self.submit(command, by, &settings).await),
            Request::Pause { .. } | Request::Abort { .. } => {
                Response::Refused("a daemon has just taken this cluster; run the command again".to_owned())
            }
        }
    }

    async fn submit(&self, command: Command, person: String, given: &str) -> Result<Accepted, Failure> {
        let may_start = matches!(command, Command::Roll | Command::Replace);
        let mut settings = if may_start { self.context.cluster().settings.clone() } else { Settings::default() };
        settings.flags = from_request(given.as_bytes())?;
        if command != Command::Resume && settings.exceptions() != Exceptions::default() {
            return Err(Failure::usage("only `resume` takes skip and forceDrain"));
        } else if command == Command::Replace {
            settings = settings.for_replace()?;
        }
        self.context.submit(command, Actor::ThroughDaemon(person), settings, None).await
    }

    /// A queued command goes before one that the daemon would give itself.
    async fn carry_out_commands(&self, mut store: Store) -> Result<(), Failure> {
        let context = &self.context;
        let (mut settings, mut cluster) = (context.settings.clone(), context.cluster());
        // After a failure of its own command, the daemon gives itself no other before `not_before`.
        let (mut watcher, mut not_before) = (DriftWatcher::default(), Timestamp::MIN);
        context.disconnect();
        while !context.hands_over.get() {
            let latest = settings.borrow_and_update().clone();
            if !Arc::ptr_eq(&cluster, &latest) {
                (cluster, watcher, not_before) = (latest, DriftWatcher::default(), Timestamp::MIN);
                context.disconnect();
            }
            let queued = tokio::select! {
                biased;
                () = context.until_it_must_yield() => break,
                Some(queued) = async { context.queue.lock().await.recv().await } => queued,
                Ok(()) = settings.changed() => continue,
                queued = auto::next_command(context, &store, &cluster, &mut watcher, not_before) => queued?,
            };
            let is_automatic = queued.by == Actor::Daemon;
            match commands::carry_out(context, &mut store, queued).await? {
                Err(failure) if is_automatic && failure.exit == Exit::Refused => {
                    not_before = after(context.now(), AFTER_A_REFUSAL);
                    context.hold_back(failure.message);
                }
                Err(failure) if is_automatic => {
                    not_before = after(context.now(), RETRY.try_into().unwrap_or_default());
                    context.publish_error(Some(failure));
                }
                // Whoever asked has been told.
                Err(_) => {}
                Ok(()) => {
                    watcher.forget();
                    not_before = Timestamp::MIN;
                    context.publish(|view| view.held_back = None);
                }
            }
        }
        Ok(())
    }
}
