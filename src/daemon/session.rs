//! A runner inside the daemon, with what goes on beside it: publishing its progress, holding it outside
//! maintenance windows, and passing on the commands that come while it works.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};

use super::context::{ClusterContext, QueuedCommand};
use super::publisher::EventPublisher;
use crate::app::connect::Connections;
use crate::app::failure::{Exit, Failure};
use crate::app::planning::warn_if_cloud_only;
use crate::app::process::{runner_name, shell};
use crate::app::signals::STOP_PATIENCE;
use crate::app::{node_events, replacing};
use crate::config::Settings;
use crate::journal::Store;
use crate::ports::Holder;
use crate::roll::actor::Actor;
use crate::roll::admit::Command;
use crate::roll::event::Event;
use crate::roll::ids::RollId;
use crate::roll::instructions::Exceptions;
use crate::roll::state::Status;
use crate::roll::strategy::Strategy;
use crate::runner::{Runner, RunnerCommand};

const REFRESH: Duration = Duration::from_millis(500);

/// All that a runner needs to begin.
pub struct Prepared {
    pub connections: Connections,
    pub id: RollId,
    pub opening: Vec<Event>,
}

/// Runs the roll until it stops. `queued` is answered as soon as the opening events are durable.
pub async fn run(
    context: &ClusterContext,
    store: &Store,
    Prepared { mut connections, id, opening }: Prepared,
    queued: &mut QueuedCommand,
) -> Result<(), Failure> {
    warn_if_cloud_only(opening.iter().filter_map(Event::strategy).any(|strategy| strategy.cloud_only));
    connections.ports.shell = shell(&context.folder, opening.iter().filter_map(Event::strategy))?;
    let (to_runner, mut inbox) = mpsc::unbounded_channel();
    let (node_events, sender) = node_events::channel(connections.direct());
    let (began, opened) = oneshot::channel();
    let journal = EventPublisher {
        store: store.clone(),
        context,
        own_host: &connections.own_host,
        to_runner: to_runner.clone(),
        node_events,
        began: Some(began),
    };
    let holder = Holder { roll: id.clone(), runner: runner_name() };
    context.board.borrow_mut().pause_wanted = None;
    context.board.borrow_mut().window_closes = None;
    let roll = sender.beside(async {
        let mut journal = journal;
        let runner =
            Runner::new(&connections.ports, &mut journal, &context.board, holder, connections.own_host.clone());
        runner.take_lease().await?;
        context.is_rolling.set(true);
        Ok(runner.run(opening, &mut inbox).await?)
    });
    let show = async {
        if opened.await.is_ok() {
            context.publish_error(None);
            context.publish(|view| view.held_back = None);
            queued.answer(Ok(Some(&id)));
        }
        loop {
            hold_outside_windows(context);
            context.publish(|_| {});
            tokio::time::sleep(REFRESH).await;
        }
    };
    let stop = async {
        context.until_it_must_yield().await;
        if context.is_rolling.get() && to_runner.send(RunnerCommand { event: Event::Interrupted, reply: None }).is_ok()
        {
            tokio::time::sleep(STOP_PATIENCE).await;
        }
    };
    let mut relayed = FuturesUnordered::new();
    let ended = {
        let (mut roll, mut show, mut stop) = (pin!(roll), pin!(show), pin!(stop));
        let mut queue = context.queue.lock().await;
        loop {
            tokio::select! {
                biased;
                () = &mut show => {}
                ended = &mut roll => break ended,
                () = &mut stop => break Ok(()),
                Some(later) = queue.recv() => relayed.push(relay(context, &connections, later, &to_runner, &id)),
                Some(()) = relayed.next() => {}
            }
        }
    };
    context.is_rolling.set(false);
    // This ends the wait of any command that the runner did not get to.
    drop(inbox);
    relayed.collect::<()>().await;
    if ended.is_ok() {
        queued.answer(Ok(Some(&id)));
    }
    context.publish(|_| {});
    ended
}

/// Windows bind only a roll that the daemon itself set going.
fn hold_outside_windows(context: &ClusterContext) {
    let (now, mut board) = (context.now(), context.board.borrow_mut());
    let is_bound = board.roll.as_ref().is_some_and(|roll| roll.set_going_by == Actor::Daemon);
    board.pause_wanted = (is_bound && context.cluster().next_opening(now) > now).then_some(Actor::WindowEnd);
    board.window_closes = is_bound.then(|| context.cluster().next_closing(now)).flatten();
}

/// Passes a pause, an abort or a request to the runner, and answers once it is durable. The runner's fold refuses one
/// that has come too late. Nothing else can be done to a roll while it runs.
async fn relay(
    context: &ClusterContext,
    connections: &Connections,
    mut queued: QueuedCommand,
    to_runner: &mpsc::UnboundedSender<RunnerCommand>,
    id: &RollId,
) {
    let latest = context.board.borrow().roll.as_ref().map(|roll| (roll.strategy.clone(), roll.status()));
    let (strategy, status) = latest.unwrap_or((Strategy::default(), Status::Running));
    let (by, reason, asked) = (queued.by.clone(), queued.settings.reason(), queued.settings.strategy(&strategy));
    let is_interlude = context.board.borrow().roll.as_ref().is_some_and(|roll| roll.interlude.is_some());
    let adds_nothing = queued.settings.exceptions() == Exceptions::default() && !is_interlude;
    let event = match queued.command {
        _ if !queued.is_for(id) => Ok(None),
        Command::Pause => Ok(Some(Event::Paused { by, reason })),
        Command::Abort => {
            asked.map(|strategy| Some(Event::AbortRequested { by, reason, strategy })).map_err(Failure::from)
        }
        Command::Replace => request(context, connections, &queued).await.map(Some),
        Command::Resume if status.is_active() && adds_nothing && asked.is_ok_and(|asked| asked == strategy) => Ok(None),
        Command::Roll | Command::Resume => Err(Failure::new(
            Exit::Busy,
            format!("the daemon is running roll {id}; pause it first, or wait for its end"),
        )),
    };
    let result = match event {
        Ok(Some(event)) => {
            let (reply, obeyed) = oneshot::channel();
            let _ = to_runner.send(RunnerCommand { event, reply: Some(reply) });
            let Ok(result) = obeyed.await else { return };
            result.map_err(|why| Failure::new(Exit::Busy, why))
        }
        other => other.map(drop),
    };
    context.publish(|_| {});
    queued.answer(result.as_ref().map(|()| Some(id)));
}

async fn request(
    context: &ClusterContext,
    connections: &Connections,
    queued: &QueuedCommand,
) -> Result<Event, Failure> {
    let (roll, settings) = (context.board.borrow().roll.clone(), Settings::new(queued.settings.flags.clone()));
    let roll = roll.ok_or_else(|| Failure::new(Exit::Busy, "a roll is just beginning; ask again"))?;
    replacing::require_same_settings(&settings, &roll.strategy)?;
    replacing::request(connections, &roll, &settings, queued.by.clone()).await
}
