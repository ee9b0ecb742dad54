//! A runner inside the daemon, with what goes on beside it: publishing its progress, holding it outside
//! maintenance windows and during freezes, and passing on the commands that come while it works.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};

use super::context::{ClusterContext, QueuedCommand, require_meant_for};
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
    context.board.borrow_mut().freezes = context.freezes();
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
            context.hold_back(None);
            queued.answer(Ok(Some(&id)));
        }
        loop {
            bind_to_windows_and_freezes(context);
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
        let (mut queue, mut freezes) = (context.queue.lock().await, pin!(context.stored_freeze.watch(|| {})));
        loop {
            tokio::select! {
                biased;
                () = &mut show => {}
                ended = &mut roll => break ended,
                () = &mut freezes => {}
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

/// Windows bind only a roll that the daemon itself set going. A freeze binds any that has not overridden it.
fn bind_to_windows_and_freezes(context: &ClusterContext) {
    let (now, cluster, mut board) = (context.now(), context.cluster(), context.board.borrow_mut());
    let has_windows = board.roll.as_ref().is_some_and(|roll| roll.set_going_by == Actor::Daemon);
    board.pause_wanted = (has_windows && cluster.next_opening(now) > now).then_some(Actor::WindowEnd);
    board.freezes = context.freezes();
    let closes = has_windows.then(|| cluster.next_closing(now)).flatten();
    board.window_closes = closes.into_iter().chain(cluster.next_freeze(now)).min();
}

/// Passes a command to the runner, and answers once it is durable. The runner's fold refuses one that has come too late.
async fn relay(
    context: &ClusterContext,
    connections: &Connections,
    mut queued: QueuedCommand,
    to_runner: &mpsc::UnboundedSender<RunnerCommand>,
    id: &RollId,
) {
    let events = match events_of(context, connections, &queued, id).await {
        Ok(events) => events,
        Err(failure) => return queued.answer(Err(&failure)),
    };
    for event in events {
        let (reply, obeyed) = oneshot::channel();
        let _ = to_runner.send(RunnerCommand { event, reply: Some(reply) });
        match obeyed.await {
            Ok(Ok(())) => context.publish(|_| {}),
            Ok(Err(why)) => return queued.answer(Err(&Failure::new(Exit::Busy, why))),
            Err(_) => return,
        }
    }
    queued.answer(Ok(Some(id)));
}

/// A pause, an abort, a request or the override of a freeze. Nothing else can be done to a roll while it runs.
async fn events_of(
    context: &ClusterContext,
    connections: &Connections,
    queued: &QueuedCommand,
    id: &RollId,
) -> Result<Vec<Event>, Failure> {
    require_meant_for(queued.roll.as_ref(), Some(id))?;
    let (by, reason, roll) = (queued.by.clone(), queued.settings.reason(), context.board.borrow().roll.clone());
    let roll = roll.ok_or_else(|| Failure::new(Exit::Busy, "a roll is just beginning; ask again"))?;
    let asked = queued.settings.strategy(&roll.strategy);
    let adds_nothing = queued.settings.exceptions() == Exceptions::default() && roll.interlude.is_none();
    match queued.command {
        Command::Pause => Ok(vec![Event::Paused { by, reason }]),
        Command::Abort => Ok(vec![Event::AbortRequested { by, reason, strategy: asked? }]),
        Command::Replace => {
            let settings = Settings::new(queued.settings.flags.clone());
            replacing::require_same_settings(&settings, &roll.strategy)?;
            let overriding = context.during_freezes(queued).await.override_for(Some(&roll), true)?;
            Ok(overriding.into_iter().chain([replacing::request(connections, &roll, &settings, by).await?]).collect())
        }
        Command::Resume if roll.status().is_active() && adds_nothing && asked.is_ok_and(|it| it == roll.strategy) => {
            context.during_freezes(queued).await.override_for(Some(&roll), false).map(Vec::from_iter)
        }
        Command::Roll | Command::Resume => Err(Failure::new(
            Exit::Busy,
            format!("the daemon is running roll {id}; pause it first, or wait for its end"),
        )),
    }
}
