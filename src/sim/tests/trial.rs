//! One simulated cluster with its journal, on which runners are started and killed.

use std::cell::{Cell, RefCell, RefMut};
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::rc::Rc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::sync::{mpsc, oneshot};

use super::journal::MemoryJournal;
use super::network::FaultyNetwork;
use super::referee::Referee;
pub use super::time::sleep;
use crate::app::connect::{Connections, simulated_ports};
use crate::app::replacing;
use crate::config::Settings;
use crate::ports::Ports;
use crate::ports::{AppendError, Clock, Cloud, Cluster, Holder};
use crate::roll::actor::Actor;
use crate::roll::admit::{Admission, Command, admit, awaits_person};
use crate::roll::estimate::paces;
use crate::roll::event::{Access, Entry, Event};
use crate::roll::fleet::Role;
use crate::roll::halt::{Cause, Halt};
use crate::roll::instructions::Exceptions;
use crate::roll::plan::{Plan, Planner, scope};
use crate::roll::preflight::Preflight;
use crate::roll::remedy::advice;
use crate::roll::selection::Selection;
use crate::roll::state::{Roll, Status};
use crate::roll::strategy::Strategy;
use crate::roll::time::{Duration, Timestamp};
use crate::roll::world::{CloudScope, OwnHost};
use crate::runner::{Board, RunError, Runner, RunnerCommand};
use crate::sim::Meter;
use crate::sim::blueprint::Blueprint;
use crate::sim::ports::Sim;
use crate::sim::world::World;

#[derive(Debug, PartialEq)]
pub enum End {
    Stopped(Status),
    Killed,
    /// By the Lease or by the shared journal.
    Displaced,
    /// It could not read enough to begin.
    Blind,
    NothingToDo,
    /// With the message.
    Refused(String),
}

pub struct Trial {
    /// The journals that have been put aside, in words, for a failure to print.
    pub earlier_stories: RefCell<String>,
    pub sim: Rc<Sim>,
    pub network: Rc<FaultyNetwork>,
    pub selection: RefCell<Selection>,
    pub own_host: RefCell<OwnHost>,
    /// What each process starts with as `Board::pause_wanted`.
    pub pause_wanted: RefCell<Option<Actor>>,
    /// That of the latest process.
    pub board: RefCell<Rc<RefCell<Board>>>,
    commands: RefCell<Option<mpsc::UnboundedSender<RunnerCommand>>>,
    processes: Cell<u32>,
    /// The next process is a `resume`, whatever the roll's status.
    pub says_resume: Cell<bool>,
    /// What the next process says with that.
    pub exceptions: RefCell<Exceptions>,
    /// The next process is a `replace`, with these settings.
    pub says_replace: RefCell<Option<Settings>>,
}

/// Runs a test on a new cluster. If it fails, the whole journal is printed.
pub fn on<T>(blueprint: &Blueprint, test: impl AsyncFnOnce(&Trial) -> T) -> T {
    on_printing(true, blueprint, test)
}

pub fn on_printing<T>(prints_journal: bool, blueprint: &Blueprint, test: impl AsyncFnOnce(&Trial) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = World::new(blueprint, "2030-01-01T00:00:00Z".parse().unwrap());
        let network = Rc::new(FaultyNetwork::new(&world, blueprint.seed));
        let trial = Trial {
            sim: Rc::new(Sim::new(world, network.clone())),
            network,
            selection: RefCell::default(),
            own_host: RefCell::default(),
            pause_wanted: RefCell::default(),
            board: RefCell::default(),
            commands: RefCell::default(),
            processes: Cell::new(0),
            says_resume: Cell::new(false),
            exceptions: RefCell::default(),
            says_replace: RefCell::default(),
            earlier_stories: RefCell::default(),
        };
        let bounded = async {
            tokio::time::timeout(std::time::Duration::from_hours(12), test(&trial))
                .await
                .expect("still going after 12 simulated hours")
        };
        AssertUnwindSafe(bounded).catch_unwind().await.unwrap_or_else(|panic| {
            if prints_journal {
                let Referee { strategy, groups, cloud_lag, .. } = &*trial.network.referee.borrow();
                println!("{blueprint:?}\n{strategy}\n{:?}", trial.network.tally.borrow());
                println!("{}{}", trial.earlier_stories.borrow(), trial.story());
                println!("others' changes: {groups:?}\nAWS lags {cloud_lag:?}\nfailed at {}", trial.now());
            }
            resume_unwind(panic)
        })
    })
}

impl Trial {
    pub fn world(&self) -> RefMut<'_, World> {
        self.sim.world()
    }

    pub fn now(&self) -> Timestamp {
        self.world().now
    }

    pub fn strategy(&self) -> RefMut<'_, Strategy> {
        RefMut::map(self.network.referee.borrow_mut(), |referee| &mut referee.strategy)
    }

    pub fn events(&self) -> Vec<Event> {
        self.network.journal.borrow().iter().map(|entry| entry.event.clone()).collect()
    }

    pub fn latest(&self) -> Option<Roll> {
        Roll::replay(self.network.journal.borrow().iter()).unwrap()
    }

    pub fn roll(&self) -> Roll {
        self.latest().unwrap()
    }

    /// What the halted roll says to do.
    pub fn advice(&self) -> &'static str {
        let roll = self.roll();
        advice(&roll, roll.halt().unwrap())
    }

    /// What `status -o json` would get from the latest process.
    pub fn status(&self) -> String {
        serde_json::to_string(&self.board.borrow().borrow().report("tester", self.now())).unwrap()
    }

    /// A process is running, and is not frozen.
    pub fn has_runner(&self) -> bool {
        self.commands.borrow().is_some()
    }

    pub fn story(&self) -> String {
        self.network
            .journal
            .borrow()
            .iter()
            .map(|entry| format!("{} {}\n", entry.at.strftime("%T%.3f"), entry.event))
            .collect()
    }

    pub async fn plan(&self) -> Option<(Plan, Vec<Event>)> {
        let (selection, strategy) = (self.selection.borrow().clone(), self.strategy().clone());
        let fleet = self.sim.read(&CloudScope::default()).await.ok()?.fleet;
        let cloud = self.sim.read(&scope(&fleet, &selection)).await.ok()?;
        let view = self.sim.cache().ok().filter(|_| !strategy.cloud_only);
        let planner = Planner {
            cluster: &"test".into(),
            cloud: &cloud,
            view: view.as_deref(),
            selection: &selection,
            strategy: &strategy,
            paces: &self.latest().as_ref().map(paces).unwrap_or_default(),
            now: self.sim.now(),
        };
        let mut plan = planner.plan();
        if view.is_none()
            && !strategy.cloud_only
            && plan.updates.first().is_none_or(|first| first.role != Role::Bastion)
        {
            return None;
        }
        let (cloud_facts, cluster_facts, stored_groups, ignored) = &Default::default();
        Preflight {
            cloud: &cloud,
            cloud_facts,
            view: planner.view,
            cluster_facts,
            stored_groups,
            strategy: &strategy,
            ignored,
        }
        .check(&mut plan);
        plan.recommendation = planner.recommend(&plan);
        let opening = planner.opening(&plan, "tester".into(), None, Access::default());
        let mut referee = self.network.referee.borrow_mut();
        (referee.knowledge.selected, referee.forced) = (
            plan.groups
                .iter()
                .filter(|group| group.selected)
                .map(|group| (group.name.clone(), group.instances))
                .collect(),
            if selection.force { self.world().machines.len() } else { 0 },
        );
        Some((plan, opening))
    }

    /// One process of `noderoll roll --yes`.
    pub async fn run(&self) -> End {
        self.network.revive();
        self.processes.set(self.processes.get() + 1);
        let (commands, mut inbox) = mpsc::unbounded_channel();
        let end = tokio::select! {
            biased;
            () = self.network.death() => End::Killed,
            end = self.process(commands, &mut inbox) => if self.network.is_dead() { End::Killed } else { end },
        };
        drop(inbox);
        self.commands.borrow_mut().take_if(|commands| commands.is_closed());
        end
    }

    /// Runs a process until it ends or is frozen. Awaiting a frozen one wakes it.
    pub async fn run_or_freeze(&self) -> Result<End, LocalBoxFuture<'_, End>> {
        let mut process = self.run().boxed_local();
        tokio::select! {
            biased;
            () = self.network.frozen.notified() => {}
            end = &mut process => return Ok(end),
        }
        self.commands.take();
        Err(process)
    }

    async fn process(
        &self,
        commands: mpsc::UnboundedSender<RunnerCommand>,
        inbox: &mut mpsc::UnboundedReceiver<RunnerCommand>,
    ) -> End {
        self.commands.replace(Some(commands));
        let (latest, strategy, process) = (self.latest(), self.strategy().clone(), self.processes.get());
        let mut journal =
            MemoryJournal { sim: &self.sim, network: &self.network, known: self.network.journal.borrow().len() };
        // The operator says `resume` where a person is needed, and otherwise repeats `roll --yes`.
        let resumes = self.says_resume.take() || latest.as_ref().is_some_and(awaits_person);
        let replace = self.says_replace.take();
        let (command, selection) = match &replace {
            Some(settings) => (Command::Replace, settings.selection()),
            None => (if resumes { Command::Resume } else { Command::Roll }, self.selection.borrow().clone()),
        };
        let (id, opening) = match admit(latest.as_ref(), command, &selection, &"tester".into()) {
            Admission::Resume(roll, resumption) => {
                let Ok(cloud) = self.sim.read(&CloudScope::default()).await else { return End::Blind };
                let resumption = resumption.with(None, self.exceptions.take().resolved(roll).unwrap());
                (roll.id.clone(), vec![resumption.event(roll, &cloud.fleet, strategy.clone())])
            }
            Admission::Request(roll, resumption) => {
                let (connections, settings) = (self.connections(), replace.unwrap());
                match replacing::interlude(&connections, roll, false, (&settings, resumption), "tester".into()).await {
                    Ok(opening) => (roll.id.clone(), opening),
                    Err(failure) => return End::Refused(failure.message),
                }
            }
            Admission::Start => match self.plan().await {
                Some((plan, _)) if !plan.has_work() => return End::NothingToDo,
                Some((_, opening)) => (format!("roll-{process}").into(), opening),
                None => return End::Blind,
            },
            other => panic!("`{command}` came to {other:?}"),
        };
        self.network.referee.borrow_mut().paused = false;
        let cluster = (!strategy.cloud_only).then(|| self.sim.clone() as Rc<dyn Cluster>);
        let ports = Ports { cluster, ..simulated_ports(&self.sim) };
        let board = Rc::new(RefCell::new(Board {
            roll: latest,
            pause_wanted: self.pause_wanted.borrow().clone(),
            ..Board::default()
        }));
        self.board.replace(board.clone());
        let own_host = self.own_host.borrow().clone();
        let runner = Runner::new(
            &ports,
            &mut journal,
            &board,
            Holder { roll: id, runner: format!("process {process}") },
            own_host,
        );
        let result = match runner.take_lease().await {
            Ok(()) => runner.run(opening, inbox).await,
            refused => refused,
        };
        match result {
            Ok(()) => {
                let replayed = Roll::replay(self.network.journal.borrow().iter().take(journal.known)).unwrap();
                assert_eq!(
                    board.borrow().roll,
                    replayed,
                    "replaying the journal gives another state than running it did"
                );
                if journal.known == self.network.journal.borrow().len() {
                    End::Stopped(self.roll().status())
                } else {
                    End::Displaced
                }
            }
            Err(RunError::Displaced(_) | RunError::Journal(AppendError::Overtaken)) => End::Displaced,
            Err(RunError::LeaseDenied(_)) => End::Blind,
            Err(RunError::Journal(_)) => End::Killed,
            Err(RunError::Illegal(illegal)) => panic!("{illegal}"),
        }
    }

    pub fn connections(&self) -> Connections {
        Connections::to_simulator(&"test".into(), &self.sim)
    }

    /// Runs a process, and `meanwhile` beside it until the process ends.
    pub async fn run_with(&self, meanwhile: impl Future<Output = ()>) -> End {
        tokio::select! {
            biased;
            end = Box::pin(self.run()) => end,
            end = async { meanwhile.await; std::future::pending().await } => end,
        }
    }

    pub async fn until(&self, condition: impl Fn(&World) -> bool) {
        while !condition(&self.world()) {
            sleep(0.1).await;
        }
    }

    pub async fn kill_when(&self, condition: impl Fn(&World) -> bool) {
        let killing = async {
            self.until(condition).await;
            self.network.kill();
        };
        assert_eq!(self.run_with(killing).await, End::Killed);
    }

    /// As `pause` and `abort` do: through the runner, or on the journal if there is none.
    pub async fn command(&self, event: Event) {
        loop {
            let Some(commands) = self.commands.borrow().clone() else { break };
            let (reply, answer) = oneshot::channel();
            let _ = commands.send(RunnerCommand { event: event.clone(), reply: Some(reply) });
            if let Ok(answer) = answer.await {
                let is_paused = self.latest().is_some_and(|roll| roll.status() == Status::Paused);
                self.network.referee.borrow_mut().paused = answer.is_ok() && is_paused;
                return;
            }
            sleep(0.01).await;
        }
        let command = if matches!(event, Event::Paused { .. }) { Command::Pause } else { Command::Abort };
        if let Admission::Pause(_) | Admission::Abort(..) =
            admit(self.latest().as_ref(), command, &Selection::default(), &"tester".into())
        {
            self.record(event);
        }
    }

    /// As a process with no socket to the runner does.
    pub fn record(&self, event: Event) {
        let Some(mut roll) = self.latest() else { return };
        let at = self.sim.now().max(roll.last_event);
        if roll.apply(&event, at).is_ok() {
            self.network.journal.borrow_mut().push(Entry::new(at, roll.id, event));
        }
    }

    pub async fn pause(&self) {
        self.command(Event::Paused { by: "tester".into(), reason: None }).await;
    }

    pub async fn abort(&self) {
        let strategy = self.strategy().clone();
        self.command(Event::AbortRequested { by: "tester".into(), strategy, reason: None }).await;
    }

    pub async fn completes(&self) {
        assert_eq!(self.run().await, End::Stopped(Status::Completed));
        self.assert_rolled().await;
    }

    pub async fn halts(&self, cause: Cause) -> Halt {
        assert_eq!(self.run().await, End::Stopped(Status::Halted));
        let halt = self.roll().halt().cloned().unwrap();
        assert_eq!(halt.cause, cause);
        halt
    }

    pub async fn aborts(&self) {
        self.abort().await;
        assert_eq!(self.run().await, End::Stopped(Status::Aborted));
        assert_eq!(self.roll().outstanding(), [""; 0]);
        self.assert_tidy().await;
    }

    /// The original instances that are gone or going, by index.
    pub fn lost_originals(&self) -> Vec<usize> {
        let world = self.world();
        (0..self.network.referee.borrow().originals)
            .filter(|machine| world.machines[*machine].doomed.is_some())
            .collect()
    }
}

/// For tests that bring their own journal: a small kOps cluster, up to date, with no faults and no referee.
pub fn plain_cluster(now: Timestamp) -> Rc<Sim> {
    let mut blueprint = Blueprint::kops(4);
    blueprint.groups.iter_mut().for_each(|group| group.up_to_date = group.size);
    let mut world = World::new(&blueprint, now);
    world.feed.memory = Some(Duration::ZERO);
    Rc::new(Sim::new(world, Rc::new(Meter::default())))
}

/// A short history with most kinds of event: a halt, an abort, and then a whole roll with a crash.
pub fn sample_journal() -> Vec<Entry> {
    let mut blueprint = Blueprint::kops(2);
    blueprint.groups.retain(|group| !group.name.ends_with("-b") && !group.name.ends_with("-c"));
    (blueprint.groups[2].zones, blueprint.groups[2].has_balancer) = (2, true);
    on(&blueprint, async |trial| {
        trial.strategy().validation_timeout = Duration::from_mins(1);
        trial.world().groups[2].bad_versions.insert(2);
        trial.halts(Cause::ReplacementTimeout).await;
        trial.aborts().await;
        trial.world().groups[2].bad_versions.clear();
        trial.kill_when(|world| world.pods.values().any(|pod| pod.pod.stopping.is_some())).await;
        trial.pause().await;
        trial.completes().await;
        trial.network.journal.borrow().clone()
    })
}
