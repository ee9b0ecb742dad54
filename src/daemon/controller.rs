//! The controller of one cluster. It holds the cluster's journal, answers the socket and the HTTP server, and
//! carries out one command at a time, so that two rolls can never begin together.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::Mutex;

use super::context::ClusterContext;
use super::drift::DriftWatcher;
use super::handle::Inbox;
use super::{auto, commands, election, freezes, plans, upgrades};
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
use crate::roll::time::{Timestamp, after};

const RETRY: Duration = Duration::from_secs(15);
const HEARTBEAT: Duration = Duration::from_secs(10);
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
        // The HTTP server has a thread of its own, and would go on serving the last view of a controller that hangs.
        let heartbeat = async {
            loop {
                context.handle.view.send_modify(|view| view.as_of = context.now());
                tokio::time::sleep(HEARTBEAT).await;
            }
        };
        tokio::select! {
            biased;
            () = yield_when_stopping => {}
            () = heartbeat => {}
            () = serve_and_retry => {}
        }
    }

    /// Answers every request from the HTTP server with this failure, apart from those about freezes.
    async fn refuse(&self, failure: impl Fn() -> Failure) {
        let mut inbox = self.inbox.lock().await;
        while let Some((request, reply)) = inbox.recv().await {
            let _ = reply.send(match request {
                Request::Freeze(command) => freezes::answer(&self.context, command).await,
                _ => Response::Command(Err(failure())),
            });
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
            let reply = async |(request, mut reply): (_, tokio::sync::oneshot::Sender<_>)| {
                // A command is carried out whether or not its sender still waits. Plans that nobody waits for would pile up.
                let is_plan = matches!(request, Request::Plan { .. });
                tokio::select! {
                    response = self.answer(request) => drop(reply.send(response)),
                    () = reply.closed(), if is_plan => {}
                }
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
            Request::Freeze(command) => freezes::answer(context, command).await,
            Request::Plan { settings } => match plans::preview(context, &settings).await {
                Ok(preview) => Response::Plan(serde_json::json!(preview).to_string()),
                Err(failure) => Response::Command(Err(failure)),
            },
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
        let roll = settings.flags.seen.alone().roll.map(Into::into);
        self.context.submit(command, Actor::ThroughDaemon(person), settings, roll).await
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
                context.refusal.take();
            }
            let queued = tokio::select! {
                biased;
                () = context.until_it_must_yield() => break,
                Some(queued) = async { context.queue.lock().await.recv().await } => queued,
                Ok(()) = settings.changed() => continue,
                queued = Box::pin(auto::next_command(context, &store, &cluster, &mut watcher, not_before)) => queued?,
            };
            let (is_automatic, is_start, began) =
                (queued.by == Actor::Daemon, queued.command == Command::Roll, context.now());
            // Boxed, as `serve` is, for its size.
            match Box::pin(commands::carry_out(context, &mut store, queued)).await? {
                Err(failure) if is_automatic && is_start && failure.exit == Exit::Refused => {
                    plans::note_refusal(context, Some(failure), began);
                }
                Err(failure) if is_automatic => {
                    let soon = after(context.now(), RETRY.try_into().unwrap_or_default());
                    not_before = if failure.exit == Exit::Refused { plans::next_try(context, began) } else { soon };
                    context.publish_error(Some(failure));
                }
                // Whoever asked has been told.
                Err(_) => {}
                Ok(()) => {
                    watcher.forget();
                    not_before = Timestamp::MIN;
                    context.hold_back(None);
                }
            }
        }
        Ok(())
    }
}
