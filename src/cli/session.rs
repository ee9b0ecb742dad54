//! A runner on the command line, with what goes on beside it: the socket, the live view and signals. They share
//! one thread with the runner, so none of them may block.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::sync::{mpsc, oneshot};

use super::args::Format;
use super::{live, output, render};
use crate::app::connect::Connections;
use crate::app::failure::{Exit, Failure};
use crate::app::process::{listen, runner_name, shell};
use crate::app::signals::{STOP_PATIENCE, Signals, interrupted};
use crate::app::socket::{Request, Response};
use crate::journal::Store;
use crate::ports::{Clock, Holder};
use crate::roll::actor::Actor;
use crate::roll::estimate::paces;
use crate::roll::event::Event;
use crate::roll::ids::RollId;
use crate::roll::report::Report;
use crate::roll::state::{Roll, Status};
use crate::roll::time::Timestamp;
use crate::runner::{Board, Runner, RunnerCommand};

pub struct Session {
    pub store: Store,
    pub roll: Option<Roll>,
    pub id: RollId,
    pub signals: Signals,
    pub format: Format,
}

impl Session {
    /// `prepare` reaches the cluster and gives the first events. `status` is answered meanwhile.
    pub async fn run(
        self,
        prepare: impl Future<Output = Result<(Connections, Vec<Event>), Failure>>,
    ) -> Result<Report, Failure> {
        let Self { store, roll, id, mut signals, format } = self;
        let (server, name) = (listen(store.folder())?, runner_name());
        let board = RefCell::new(Board { roll, ..Board::default() });
        let (clock, rolling) = (RefCell::new(None::<Rc<dyn Clock>>), Cell::new(false));
        let now = || clock.borrow().as_ref().map_or_else(Timestamp::now, |clock| clock.now());
        let report = || board.borrow().report(&name, now());
        let (to_runner, mut inbox) = mpsc::unbounded_channel();

        let work = async {
            let (mut connections, opening) = prepare.await?;
            connections.ports.shell = shell(store.folder(), opening.iter().filter_map(Event::strategy))?;
            clock.replace(Some(connections.ports.clock.clone()));
            let mut journal = store.clone();
            let runner = Runner::new(
                &connections.ports,
                &mut journal,
                &board,
                Holder { roll: id, runner: name.clone() },
                connections.own_host.clone(),
            );
            runner.take_lease().await?;
            rolling.set(true);
            Ok(runner.run(opening, &mut inbox).await?)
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
            Request::Command { .. } => Some(Response::Refused("this runner is not a daemon".to_owned())),
            Request::Pause { by } => relay(&to_runner, Event::Paused { by: Actor::Person(by) }).await,
            Request::Abort { by, strategy } => {
                relay(&to_runner, Event::AbortRequested { by: Actor::Person(by), strategy: *strategy }).await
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
        result?;
        let report = last.ok_or_else(interrupted)?;
        conclude(format, &report).map(|()| report)
    }
}

/// Passes a pause or an abort to the runner. `None` if the runner exits first: the process that asked then
/// finds the journal free, and appends the event itself.
async fn relay(to_runner: &mpsc::UnboundedSender<RunnerCommand>, event: Event) -> Option<Response> {
    let (reply, answer) = oneshot::channel();
    to_runner.send(RunnerCommand { event, reply: Some(reply) }).ok()?;
    Some(answer.await.ok()?.map_or_else(Response::Refused, |()| Response::Obeyed))
}

/// Says how the roll stands as the command ends.
pub fn conclude(format: Format, report: &Report) -> Result<(), Failure> {
    output::tell(&render::farewell(report));
    if format == Format::Json { output::print_queued(format, report, render::status) } else { Ok(()) }
}

pub fn exit_of(report: &Report) -> Exit {
    if report.status == Status::Completed { Exit::Done } else { Exit::Stopped }
}
