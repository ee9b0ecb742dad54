//! Observe, decide, fold, append, act. The runner knows this order, and no policy.

mod act;
mod error;
mod lease;
mod log;
mod monotonic;
mod observer;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::{LocalBoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::act::DECISION_LASTS;
pub use self::error::RunError;
pub use self::lease::{Leaseholder, Standing};
pub use self::monotonic::MonotonicClock;
use self::observer::{Observer, Reading};
use crate::ports::{Holder, Journal, Ports};
use crate::roll::action::Call;
use crate::roll::actor::Actor;
use crate::roll::decide::{Decision, Memory, Waiting, decide};
use crate::roll::event::{Entry, Event};
use crate::roll::freeze::Freeze;
use crate::roll::ids::RollId;
use crate::roll::read::Timed;
use crate::roll::report::Report;
use crate::roll::state::Roll;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::wait::{Subject, WaitKind};
use crate::roll::world::OwnHost;

const LONGEST_SLEEP: Duration = Duration::from_secs(10);
/// A burst of watch events makes one tick.
const SHORTEST_SLEEP: Duration = Duration::from_millis(100);

/// After this long, a runner that has lost the journal has sent all that it ever will.
pub const FENCE_GRACE: Duration = Duration::from_secs(5);

/// The roll as it stands, shared with whatever shows it.
#[derive(Default)]
pub struct Board {
    pub roll: Option<Roll>,
    pub waits: BTreeMap<Subject, Waiting>,
    /// Set from outside: why no further update is to begin.
    pub pause_wanted: Option<Actor>,
    /// Set from outside: those in force. Each acts like `pause_wanted`, unless the roll has overridden it.
    pub freezes: Vec<Freeze>,
    /// Set from outside: when the roll's window closes or the next dated freeze begins.
    pub window_closes: Option<Timestamp>,
}

impl Board {
    pub fn report(&self, runner: &str, now: Timestamp) -> Option<Report> {
        self.roll.as_ref().map(|roll| Report::new(roll, Some((runner, &self.waits)), now))
    }
}

/// An operator's event, from outside the decider.
pub struct RunnerCommand {
    pub event: Event,
    /// Answered once the event is durable and, if it stops the roll, no call is in flight.
    pub reply: Option<oneshot::Sender<Result<(), String>>>,
}

pub struct Runner<'a> {
    ports: &'a Ports,
    journal: &'a mut dyn Journal,
    board: &'a RefCell<Board>,
    roll: RollId,
    clock: Rc<MonotonicClock>,
    lease: Option<Rc<Leaseholder>>,
    observer: Observer,
    memory: Memory,
    reads: FuturesUnordered<LocalBoxFuture<'static, Reading>>,
    calls: FuturesUnordered<LocalBoxFuture<'static, Event>>,
    /// Stopping waits for calls, but kills the user's commands.
    scripts: FuturesUnordered<LocalBoxFuture<'static, Event>>,
    /// What came of calls, yet to be journaled.
    outcomes: Vec<Event>,
    /// Operators who are told once the roll has stopped.
    replies: Vec<oneshot::Sender<Result<(), String>>>,
    /// In a large roll, replies are gathered until this time.
    gathers_until: Timestamp,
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
            Rc::new(MonotonicClock::new(ports.clock.clone(), board.borrow().roll.as_ref().map(|roll| roll.last_event)));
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
            reads: FuturesUnordered::new(),
            calls: FuturesUnordered::new(),
            scripts: FuturesUnordered::new(),
            outcomes: Vec::new(),
            replies: Vec::new(),
            gathers_until: Timestamp::MIN,
            interrupted: false,
        }
    }

    /// Waits out a dead holder of the Lease. An API that is away is no error here: the runner does
    /// nothing that needs Kubernetes until it holds the Lease.
    pub async fn take_lease(&self) -> Result<(), RunError> {
        // A predecessor that is only frozen may yet send what it recorded.
        if self.journal.is_shared()
            && self.board.borrow().roll.as_ref().is_some_and(|roll| roll.ledger.calls_in_flight() > 0)
        {
            self.clock.sleep(FENCE_GRACE).await;
        }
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

    /// Records `opening`, and rolls until the roll stops or an `Interrupted` command comes.
    pub async fn run(
        mut self,
        opening: Vec<Event>,
        commands: &mut mpsc::UnboundedReceiver<RunnerCommand>,
    ) -> Result<(), RunError> {
        let result = self.roll_on(opening, commands).await;
        (self.reads, self.calls, self.scripts) = Default::default();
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
        commands: &mut mpsc::UnboundedReceiver<RunnerCommand>,
    ) -> Result<(), RunError> {
        self.commit(opening).await?;
        loop {
            while let Ok(command) = commands.try_recv() {
                self.obey(command).await?;
            }
            if self.interrupted {
                return Ok(());
            }
            let ticked = self.clock.now();
            let wake_at = self.tick(ticked).await?;
            if !self.is_active() && self.calls.is_empty() && self.outcomes.is_empty() {
                return Ok(());
            }
            if let Some(command) = self.rest(ticked, wake_at, commands).await? {
                self.obey(command).await?;
            }
            self.take_replies()?;
        }
    }

    /// Returns when there may be something to decide. The heartbeat goes on meanwhile.
    async fn rest(
        &mut self,
        ticked: Timestamp,
        mut wake_at: Timestamp,
        commands: &mut mpsc::UnboundedReceiver<RunnerCommand>,
    ) -> Result<Option<RunnerCommand>, RunError> {
        let mut watching = self.ports.cluster.as_ref();
        loop {
            let beat_at = self.observer.start_heartbeat(self.clock.now()).map(|read| self.reads.push(read)).err();
            let beat_at = beat_at.unwrap_or(Timestamp::MAX);
            tokio::select! {
                biased;
                Some(command) = commands.recv() => return Ok(Some(command)),
                Some(reply) = self.calls.next() => self.outcomes.push(reply),
                Some(reply) = self.scripts.next() => self.outcomes.push(reply),
                Some(reading) = self.reads.next() => {
                    if !self.observer.absorb(reading).map_err(RunError::Displaced)? {
                        continue;
                    }
                }
                Some(()) = OptionFuture::from(watching.map(|cluster| cluster.changed())) => {
                    self.observer.latest_news = self.clock.now();
                    (watching, wake_at) = (None, wake_at.min(after(ticked, SHORTEST_SLEEP)));
                    continue;
                }
                () = self.clock.sleep_until(wake_at.max(self.gathers_until).min(beat_at)) => {
                    if beat_at < wake_at {
                        continue;
                    }
                }
            }
            if self.clock.now() >= self.gathers_until {
                return Ok(None);
            }
            wake_at = self.gathers_until;
        }
    }

    /// Takes every reply that has come by now, so that they share a tick.
    fn take_replies(&mut self) -> Result<(), RunError> {
        while let Some(Some(reply)) = self.calls.next().now_or_never() {
            self.outcomes.push(reply);
        }
        while let Some(Some(reading)) = self.reads.next().now_or_never() {
            self.observer.absorb(reading).map_err(RunError::Displaced)?;
        }
        Ok(())
    }

    /// Returns when to tick next, at the latest.
    async fn tick(&mut self, now: Timestamp) -> Result<Timestamp, RunError> {
        let (decision, last_event) = self.decide(now)?;
        self.gathers_until = after(now, decision.pause);
        let wake_at = if decision.events.is_empty() {
            decision.wake_at.unwrap_or(Timestamp::MAX).min(after(now, LONGEST_SLEEP))
        } else {
            now
        };
        // Nothing is sent before its attempt is durable.
        let entries = self.append(decision.events, now).await?;
        let actions = entries
            .into_iter()
            .filter_map(|entry| if let Event::Attempted { action } = entry.event { Some(action) } else { None });
        if self.clock.now().duration_since(now) > DECISION_LASTS {
            self.start_over(actions.map(|action| action.call()).collect());
            return Ok(now);
        }
        for action in actions {
            let (call, sending) = (action.call(), act::send(self.ports, self.roll.clone(), action));
            if call.is_script() {
                self.scripts.push(sending.boxed_local());
            } else {
                self.calls.push(act::unless_held_up(call, sending, Instant::now()).boxed_local());
            }
        }
        if !self.is_active() {
            return Ok(wake_at);
        }
        let (reads, next_read) = self.observer.start_reads(decision.needs, last_event, now);
        self.reads.extend(reads);
        Ok(wake_at.min(next_read))
    }

    /// Folds the replies that have come, and decides. The decision's events begin with those replies.
    fn decide(&mut self, now: Timestamp) -> Result<(Decision, Timestamp), RunError> {
        if self.clock.has_slept() {
            self.observer.forget(now);
            self.memory = Memory::default();
        }
        let Board { roll: Some(roll), waits, pause_wanted, freezes, window_closes } = &mut *self.board.borrow_mut()
        else {
            return Ok((Decision::default(), now));
        };
        self.outcomes.iter().try_for_each(|event| roll.apply(event, now))?;
        let mut decision = Decision::default();
        if roll.status().is_active() {
            let frozen = freezes.iter().find(|freeze| roll.is_bound_by(freeze)).map(Freeze::actor);
            let world = self.observer.world(frozen.as_ref().or(pause_wanted.as_ref()), *window_closes, now);
            decision = tracing::trace_span!("decide").in_scope(|| decide(roll, &world, &mut self.memory, now))?;
            *waits = std::mem::take(&mut decision.waits);
        }
        decision.events.splice(..0, self.outcomes.drain(..));
        Ok((decision, roll.last_event))
    }

    /// The journal was away or the process was frozen. The world may have moved on, and another runner
    /// may have taken over, so nothing decided before is sent and every read is made again.
    fn start_over(&mut self, unsent: Vec<Call>) {
        self.calls.clear();
        self.observer.forget(self.clock.now());
        let board = self.board.borrow();
        let in_flight = board.roll.iter().flat_map(|roll| roll.ledger.in_flight());
        let cut_off = in_flight.filter(|call| unsent.contains(call) || !call.is_script());
        self.outcomes.extend(cut_off.map(|call| act::held_up(call.clone(), !unsent.contains(call))));
    }

    async fn obey(&mut self, command: RunnerCommand) -> Result<(), RunError> {
        let outcomes = std::mem::take(&mut self.outcomes);
        self.commit(outcomes).await?;
        self.interrupted |= command.event == Event::Interrupted;
        let answer = match self.commit(vec![command.event]).await {
            Err(RunError::Illegal(refusal)) => Err(refusal.why.to_owned()),
            result => Ok(result?),
        };
        match command.reply {
            Some(reply) if answer.is_ok() && !self.is_active() => self.replies.push(reply),
            Some(reply) => drop(reply.send(answer)),
            None => {}
        }
        Ok(())
    }

    /// Folds first: an illegal event on disk would break every later start.
    async fn commit(&mut self, events: Vec<Event>) -> Result<(), RunError> {
        let now = self.clock.now();
        for event in &events {
            Roll::advance(&mut self.board.borrow_mut().roll, &Entry::new(now, self.roll.clone(), event.clone()))?;
        }
        self.append(events, now).await.map(drop)
    }

    async fn append(&mut self, events: Vec<Event>, at: Timestamp) -> Result<Vec<Entry>, RunError> {
        let entries: Vec<Entry> = events.into_iter().map(|event| Entry::new(at, self.roll.clone(), event)).collect();
        if !entries.is_empty() {
            let (board, asked) = (self.board, self.clock.now());
            let reason = if self.journal.is_shared() { "the shared journal in S3" } else { "the journal's disk" };
            // Nothing is decided meanwhile, so `status` would go on showing what the roll waited for before.
            let say_why = async {
                self.clock.sleep(DECISION_LASTS / 2).await;
                let reason = format!("{reason} to record its next step").into();
                let waiting = Waiting { kind: WaitKind::Outage, reason, since: asked, deadline: None };
                board.borrow_mut().waits = [(Subject::Roll, waiting)].into();
                std::future::pending().await
            };
            tokio::select! {
                biased;
                result = self.journal.append(&entries) => result?,
                () = say_why => {}
            }
            let append = Timed { asked, answered: self.clock.now(), value: () };
            if append.took() > DECISION_LASTS {
                self.observer.slow_append = Some(append);
            }
            if let Some(roll) = &board.borrow().roll {
                entries.iter().for_each(|entry| log::entry(entry, &roll.names));
            }
        }
        Ok(entries)
    }

    fn is_active(&self) -> bool {
        self.board.borrow().roll.as_ref().is_some_and(|roll| roll.status().is_active())
    }
}
