//! A runner with everything around it: the socket, the live view and signals.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

use super::args::Format;
use super::connect::Link;
use super::failure::{Exit, Failure};
use super::socket::{Request, Response, Server};
use super::{live, output, render};
use crate::journal::{Folder, Store};
use crate::ports::{Clock, Holder};
use crate::roll::estimate::paces;
use crate::roll::event::Event;
use crate::roll::ids::RollId;
use crate::roll::report::Report;
use crate::roll::state::{Roll, Status};
use crate::roll::strategy::Strategy;
use crate::roll::time::Timestamp;
use crate::runner::{Board, Order, Runner};
use crate::shell::Sh;

pub const STOP_PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);

/// Who is at the keyboard, for the history.
pub fn operator() -> String {
    let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    format!("{user}@{}", gethostname::gethostname().display())
}

/// Valid as a label value, since the taint carries it.
pub fn new_roll_id(now: Timestamp) -> RollId {
    format!(
        "{}-{:04x}",
        now.strftime("%Y%m%d-%H%M%S"),
        getrandom::u32().unwrap_or_else(|_| std::process::id()) & 0xffff
    )
    .into()
}

pub struct Signals([Signal; 2]);

impl Signals {
    pub fn catch() -> Result<Self, Failure> {
        let catch = |kind| signal(kind).map_err(|error| Failure::error(format!("cannot catch signals: {error}")));
        Ok(Self([catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }

    pub async fn or_stop<T>(&mut self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        tokio::select! {
            result = work => result,
            () = self.next() => Err(interrupted()),
        }
    }
}

fn interrupted() -> Failure {
    Failure::new(Exit::Stopped, "interrupted; the same command goes on from here")
}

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
        prepare: impl Future<Output = Result<(Link, Vec<Event>), Failure>>,
    ) -> Result<Report, Failure> {
        let Self { store, roll, id, mut signals, format } = self;
        let (server, name) = (listen(store.folder())?, runner_name());
        let board = RefCell::new(Board { roll, ..Board::default() });
        let (clock, rolling) = (RefCell::new(None::<Rc<dyn Clock>>), Cell::new(false));
        let now = || clock.borrow().as_ref().map_or_else(Timestamp::now, |clock| clock.now());
        let report = || board.borrow().report(&name, now());
        let (orders, mut inbox) = mpsc::unbounded_channel();

        let work = async {
            let (mut link, opening) = prepare.await?;
            link.ports.shell = shell(store.folder(), opening.iter().filter_map(Event::strategy))?;
            clock.replace(Some(link.ports.clock.clone()));
            let mut journal = store.clone();
            let runner = Runner::new(
                &link.ports,
                &mut journal,
                &board,
                Holder { roll: id, runner: name.clone() },
                link.own_host.clone(),
            );
            runner.take_lease().await?;
            rolling.set(true);
            Ok(runner.run(opening, &mut inbox).await?)
        };
        let signalled = async {
            signals.next().await;
            if rolling.get() && orders.send(Order { event: Event::Interrupted, reply: None }).is_ok() {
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
            Request::History => {
                Some(store.history().map_or_else(|error| Response::Refused(error.to_string()), Response::History))
            }
            Request::Errand(_) => Some(Response::Refused("this runner is not a daemon".to_owned())),
            Request::Pause { by } => relay(&orders, Event::Paused { by }).await,
            Request::Abort { by, strategy } => relay(&orders, Event::AbortRequested { by, strategy: *strategy }).await,
        };
        let result = server.serve(answer, until_stopped).await;

        // A pause from another machine also takes the journal away, and is no error.
        let result = match result {
            Err(failure) if failure.exit == Exit::Busy => match store.catch_up().await {
                Ok(Some(roll)) if !roll.status.is_active() => {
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

pub fn shell<'a>(folder: &Folder, strategies: impl IntoIterator<Item = &'a Strategy>) -> Result<Rc<Sh>, Failure> {
    let shell = Sh::new(&folder.cluster, folder.path());
    let kept = strategies.into_iter().try_for_each(|strategy| shell.keep(strategy));
    kept.map(|()| Rc::new(shell)).map_err(|error| {
        Failure::error(format!("cannot keep the hooks' commands in {}: {error}", folder.path().display()))
    })
}

pub fn listen(folder: &Folder) -> Result<Server, Failure> {
    Server::bind(folder.path()).map_err(|error| {
        Failure::error(format!(
            "cannot open a socket in {}: {error}; pass a --journal on a local disk",
            folder.path().display()
        ))
    })
}

/// Names this process.
pub fn runner_name() -> String {
    format!("{} (pid {})", operator(), std::process::id())
}

/// Unanswered if the runner exits first, and the asker then takes the journal itself.
async fn relay(orders: &mpsc::UnboundedSender<Order>, event: Event) -> Option<Response> {
    let (reply, answer) = oneshot::channel();
    orders.send(Order { event, reply: Some(reply) }).ok()?;
    Some(answer.await.ok()?.map_or_else(Response::Refused, |()| Response::Obeyed))
}

pub fn conclude(format: Format, report: &Report) -> Result<(), Failure> {
    output::tell(&render::farewell(report));
    if format == Format::Json { output::print(format, report, render::status) } else { Ok(()) }
}

pub fn exit_of(report: &Report) -> Exit {
    if report.status == Status::Completed { Exit::Done } else { Exit::Stopped }
}
