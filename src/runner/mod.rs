//! Observe, decide, fold, append, act. The runner knows this order, and no policy.

mod act;
mod lease;
mod log;
mod observer;
mod steady;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::{LocalBoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};

use self::lease::Leaseholder;
use self::observer::{Observer, Reading};
use self::steady::SteadyClock;
use crate::ports::{AppendError, Clock, Cloud, Cluster, Holder, Journal, Shell};
use crate::roll::action::{Action, Call};
use crate::roll::decide::{Memory, Waiting, decide};
use crate::roll::event::{Entry, Event};
use crate::roll::ids::RollId;
use crate::roll::report::Report;
use crate::roll::state::{IllegalEvent, Roll};
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::trouble::Subject;
use crate::roll::world::{Needs, OwnHost};

const LONGEST_SLEEP: Duration = Duration::from_secs(10);
/// A burst of watch events makes one tick.
const SHORTEST_SLEEP: Duration = Duration::from_millis(100);

pub struct Ports {
    pub cloud: Rc<dyn Cloud>,
    /// Absent with `--cloudonly`.
    pub cluster: Option<Rc<dyn Cluster>>,
    pub shell: Rc<dyn Shell>,
    pub clock: Rc<dyn Clock>,
}

/// The roll as it stands, shared with whatever shows it.
#[derive(Default)]
pub struct Board {
    pub roll: Option<Roll>,
    pub waits: BTreeMap<Subject, Waiting>,
}

impl Board {
    pub fn report(&self, runner: &str, now: Timestamp) -> Option<Report> {
        self.roll.as_ref().map(|roll| Report::new(roll, Some((runner, &self.waits)), now))
    }
}

/// An operator's event, from outside the decider.
pub struct Order {
    pub event: Event,
    /// Answered once the event is durable and, if it stops the roll, no call is in flight.
    pub reply: Option<oneshot::Sender<Result<(), String>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("{0}")]
    Journal(#[from] AppendError),
    #[error("{0}. This is a fault in noderoll; nothing was recorded or done for it")]
    Illegal(#[from] IllegalEvent),
    #[error("roll {} holds this cluster's Lease, run by {}", .0.roll, .0.runner)]
    Displaced(Holder),
    #[error("cannot take the cluster's Lease, so nothing was changed: {0}")]
    LeaseDenied(String),
}

enum Finished {
    Call(Box<Event>),
    Read(Box<Reading>),
}

pub struct Runner<'a> {
    ports: &'a Ports,
    journal: &'a mut dyn Journal,
    board: &'a RefCell<Board>,
    roll: RollId,
    clock: Rc<SteadyClock>,
    lease: Option<Rc<Leaseholder>>,
    observer: Observer,
    memory: Memory,
    tasks: FuturesUnordered<LocalBoxFuture<'static, Finished>>,
    /// A user's command is not among these: stopping does not wait for it, but kills it.
    calls_in_flight: usize,
    /// Replies that are yet to be journaled.
    settled: Vec<Event>,
    replies: Vec<oneshot::Sender<Result<(), String>>>,
    interrupted: bool,
}

impl<'a> Runner<'a> {
    pub fn new(
        ports: &'a Ports,
        journal: &'a mut dyn Journal,
        board: &'a RefCell<Board>,
        holder: Holder,
        own_host: OwnHost,
    ) -> Self {
        let clock =
            Rc::new(SteadyClock::new(ports.clock.clone(), board.borrow().roll.as_ref().map(|roll| roll.last_event)));
        let roll = holder.roll.clone();
        let lease = ports.cluster.clone().map(|cluster| Rc::new(Leaseholder::new(cluster, clock.clone(), holder)));
        Self {
            observer: Observer::new(ports, clock.clone(), lease.clone(), own_host),
            ports,
            journal,
            board,
            roll,
            clock,
            lease,
            memory: Memory::default(),
            tasks: FuturesUnordered::new(),
            calls_in_flight: 0,
            settled: Vec::new(),
            replies: Vec::new(),
            interrupted: false,
        }
    }

    /// Waits out a dead holder of the Lease. An API that is away is no error here: the runner does
    /// nothing that needs Kubernetes until it holds the Lease.
    pub async fn take_lease(&self) -> Result<(), RunError> {
        match OptionFuture::from(self.lease.as_ref().map(|lease| lease.take())).await {
            // An API server that this roll has just replaced refuses everyone for a while.
            Some(Err(RunError::LeaseDenied(_)))
                if self.board.borrow().roll.as_ref().is_some_and(|roll| roll.id == self.roll) =>
            {
                Ok(())
            }
            taken => taken.unwrap_or(Ok(())),
        }
    }

    /// Records `opening`, and rolls until the roll stops or an `Interrupted` order comes.
    pub async fn run(
        mut self,
        opening: Vec<Event>,
        orders: &mut mpsc::UnboundedReceiver<Order>,
    ) -> Result<(), RunError> {
        let result = self.roll_on(opening, orders).await;
        self.tasks.clear();
        if let Some(lease) = &self.lease {
            lease.release().await;
        }
        for reply in self.replies {
            let _ = reply.send(Ok(()));
        }
        result
    }

    async fn roll_on(
        &mut self,
        opening: Vec<Event>,
        orders: &mut mpsc::UnboundedReceiver<Order>,
    ) -> Result<(), RunError> {
        self.commit(opening)?;
        loop {
            while let Ok(order) = orders.try_recv() {
                self.obey(order)?;
            }
            if self.interrupted {
                return Ok(());
            }
            let ticked = self.clock.now();
            let mut wake_at = self.tick(ticked)?;
            if !self.is_active() && self.calls_in_flight == 0 {
                return Ok(());
            }
            let (mut watching, mut beat_at) = (self.ports.cluster.as_ref(), self.beat());
            loop {
                tokio::select! {
                    biased;
                    Some(order) = orders.recv() => self.obey(order)?,
                    Some(finished) = self.tasks.next() => {
                        if !self.absorb(finished)? {
                            beat_at = self.beat();
                            continue;
                        }
                    }
                    Some(()) = OptionFuture::from(watching.map(|cluster| cluster.changed())) => {
                        (watching, wake_at) = (None, wake_at.min(after(ticked, SHORTEST_SLEEP)));
                        continue;
                    }
                    () = self.clock.sleep_until(wake_at.min(beat_at)) => {
                        if beat_at < wake_at {
                            beat_at = self.beat();
                            continue;
                        }
                    }
                }
                break;
            }
            while let Some(Some(finished)) = self.tasks.next().now_or_never() {
                self.absorb(finished)?;
            }
        }
    }

    /// Returns when to tick next, at the latest.
    fn tick(&mut self, now: Timestamp) -> Result<Timestamp, RunError> {
        if self.clock.has_slept() {
            self.observer.forget(now);
            self.memory = Memory::default();
        }
        let mut events = std::mem::take(&mut self.settled);
        let mut board = self.board.borrow_mut();
        let Board { roll: Some(roll), waits } = &mut *board else { return Ok(now) };
        events.iter().try_for_each(|event| roll.apply(event, now))?;
        let (mut needs, mut wake_at) = (Needs::default(), after(now, LONGEST_SLEEP));
        if roll.status.is_active() {
            let world = self.observer.world(now);
            let decision = tracing::trace_span!("decide").in_scope(|| decide(roll, &world, &mut self.memory, now))?;
            wake_at =
                if decision.events.is_empty() { decision.wake_at.map_or(wake_at, |at| at.min(wake_at)) } else { now };
            (needs, *waits) = (decision.needs, decision.waits);
            events.extend(decision.events);
        }
        let (active, last_event) = (roll.status.is_active(), roll.last_event);
        drop(board);

        // Nothing is sent before its attempt is durable.
        for entry in self.append(events, now)? {
            if let Event::Attempted { action } = entry.event {
                self.calls_in_flight += usize::from(!matches!(action, Action::Command(_)));
                self.tasks.push(
                    act::send(self.ports, self.roll.clone(), action)
                        .map(|event| Finished::Call(Box::new(event)))
                        .boxed_local(),
                );
            }
        }
        if active {
            let (reads, next_read) = self.observer.start_reads(needs, last_event, now);
            self.tasks.extend(
                reads.into_iter().map(|read| read.map(|reading| Finished::Read(Box::new(reading))).boxed_local()),
            );
            wake_at = wake_at.min(next_read);
        }
        Ok(wake_at)
    }

    /// Starts a heartbeat if one is due, and otherwise says when it will be.
    fn beat(&mut self) -> Timestamp {
        match self.observer.start_heartbeat(self.clock.now()) {
            Ok(read) => {
                self.tasks.push(read.map(|reading| Finished::Read(Box::new(reading))).boxed_local());
                Timestamp::MAX
            }
            Err(due) => due,
        }
    }

    /// False if there is nothing new to decide on.
    fn absorb(&mut self, finished: Finished) -> Result<bool, RunError> {
        match finished {
            Finished::Call(event) => {
                self.calls_in_flight -= usize::from(!matches!(*event, Event::Settled { call: Call::Command(..), .. }));
                self.settled.push(*event);
                Ok(true)
            }
            Finished::Read(reading) => self.observer.absorb(*reading).map_err(RunError::Displaced),
        }
    }

    fn obey(&mut self, order: Order) -> Result<(), RunError> {
        let settled = std::mem::take(&mut self.settled);
        self.commit(settled)?;
        self.interrupted |= order.event == Event::Interrupted;
        let answer = match self.commit(vec![order.event]) {
            Err(RunError::Illegal(refusal)) => Err(refusal.why.to_owned()),
            result => Ok(result?),
        };
        match order.reply {
            Some(reply) if answer.is_ok() && !self.is_active() => self.replies.push(reply),
            Some(reply) => drop(reply.send(answer)),
            None => {}
        }
        Ok(())
    }

    /// Folds first: an illegal event on disk would break every later start.
    fn commit(&mut self, events: Vec<Event>) -> Result<(), RunError> {
        let now = self.clock.now();
        for event in &events {
            Roll::advance(
                &mut self.board.borrow_mut().roll,
                &Entry { at: now, roll: self.roll.clone(), event: event.clone() },
            )?;
        }
        self.append(events, now).map(drop)
    }

    fn append(&mut self, events: Vec<Event>, at: Timestamp) -> Result<Vec<Entry>, RunError> {
        let entries: Vec<Entry> =
            events.into_iter().map(|event| Entry { at, roll: self.roll.clone(), event }).collect();
        if !entries.is_empty() {
            self.journal.append(&entries)?;
            entries.iter().for_each(log::entry);
        }
        Ok(entries)
    }

    fn is_active(&self) -> bool {
        self.board.borrow().roll.as_ref().is_some_and(|roll| roll.status.is_active())
    }
}
