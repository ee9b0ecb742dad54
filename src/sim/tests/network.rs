//! Everything that can go wrong between a runner and the world, its own death included.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use async_trait::async_trait;
use tokio::sync::Notify;

use super::referee::Referee;
use super::time::sleep;
use crate::ports::EffectError;
use crate::roll::action::{Action, Eviction, RoleScriptRun, ScriptRun};
use crate::roll::event::{Entry, Event};
use crate::roll::fleet::Role;
use crate::roll::hooks::HookPoint;
use crate::roll::read::ReadError;
use crate::roll::time::{Duration, Timestamp};
use crate::roll::world::CloudScope;
use crate::sim::ports::{Network, Service, Sim};
use crate::sim::world::{Effect, World};

#[derive(Clone, Default)]
pub struct Weather {
    /// Each AWS page lags by up to this, so a later read can show an earlier state.
    pub cloud_lag: f64,
    /// Every page lags by all of `cloud_lag`.
    pub lag_is_constant: bool,
    pub watch_lag: f64,
    pub watch_silent_since: Option<Timestamp>,
    /// How much longer than usual a change takes to be answered.
    pub reply_lag: f64,
    pub throttling: f64,
    pub lost_replies: f64,
    /// The reply to every such effect is lost.
    pub loses_reply_to: Option<fn(&Effect) -> bool>,
    pub lost_requests: f64,
    /// Every such request is lost before its effect.
    pub loses_request_to: Option<fn(&Effect) -> bool>,
    /// Every such request is refused, as for a missing permission.
    pub refuses: Option<fn(&Effect) -> bool>,
    pub repeats_entries: bool,
    pub cloud_error: Option<ReadError>,
    pub cluster_error: Option<ReadError>,
    pub clock_skew: f64,
}

/// The state of a journal that is shared through S3.
#[derive(Default)]
pub struct Sharing {
    pub is_on: Cell<bool>,
    pub is_away: Cell<bool>,
    /// How many seconds longer than usual each append takes.
    pub delay: Cell<f64>,
    /// A dead process's write that may still land, and its place.
    pub late: RefCell<Option<(usize, Vec<Entry>)>>,
}

pub struct FaultyNetwork {
    pub weather: RefCell<Weather>,
    pub referee: RefCell<Referee>,
    /// What is durable.
    pub journal: RefCell<Vec<Entry>>,
    pub sharing: Sharing,
    /// Stops the latest process, as SIGSTOP does.
    pub frozen: Notify,
    /// The next attempt is frozen between its record and its act.
    pub freezes: Cell<bool>,
    pub crash_points_passed: Cell<u32>,
    pub crash_at: Cell<Option<u32>>,
    /// How often each fault has fired.
    pub tally: RefCell<BTreeMap<&'static str, u64>>,
    /// Each run of a user's command that began.
    pub commands: RefCell<Vec<(Timestamp, ScriptRun)>>,
    /// Commands of this kind fail.
    pub failing: Cell<Option<HookPoint>>,
    /// Each run of `--before-role` that began, and whether it fails.
    pub role_commands: RefCell<Vec<Role>>,
    pub role_command_fails: Cell<bool>,
    pub cloud_reads: Cell<i64>,
    pub target_reads: Cell<usize>,
    /// The latest request that `loses_request_to` picked, for a test to deliver late.
    pub last_lost: RefCell<Option<Effect>>,
    dead: Cell<bool>,
    died: Notify,
    rng: RefCell<fastrand::Rng>,
}

impl FaultyNetwork {
    pub fn new(world: &World, seed: u64) -> Self {
        Self {
            weather: RefCell::default(),
            referee: RefCell::new(Referee::new(world)),
            journal: RefCell::default(),
            sharing: Sharing::default(),
            frozen: Notify::new(),
            freezes: Cell::new(false),
            crash_points_passed: Cell::new(0),
            crash_at: Cell::new(None),
            tally: RefCell::default(),
            commands: RefCell::default(),
            failing: Cell::new(None),
            role_commands: RefCell::default(),
            role_command_fails: Cell::new(false),
            cloud_reads: Cell::new(0),
            target_reads: Cell::new(0),
            last_lost: RefCell::default(),
            dead: Cell::new(false),
            died: Notify::new(),
            rng: RefCell::new(fastrand::Rng::with_seed(!seed)),
        }
    }

    pub fn count(&self, fault: &'static str) {
        *self.tally.borrow_mut().entry(fault).or_default() += 1;
    }

    fn fires(&self, fault: &'static str, chance: f64) -> bool {
        let fires = chance > 0.0 && self.rng.borrow_mut().f64() < chance;
        if fires {
            self.count(fault);
        }
        fires
    }

    /// There is one before and one after every append and every effect.
    pub fn passes_crash_point(&self) -> bool {
        if self.crash_at.get() == Some(self.crash_points_passed.replace(self.crash_points_passed.get() + 1)) {
            self.kill();
        }
        !self.is_dead()
    }

    pub fn freezes_at_an_attempt(&self, entries: &[Entry]) -> bool {
        entries.iter().any(|entry| matches!(entry.event, Event::Attempted { .. })) && self.freezes.take()
    }

    pub fn kill(&self) {
        self.dead.set(true);
        self.died.notify_waiters();
    }

    pub fn revive(&self) {
        self.dead.set(false);
    }

    pub fn is_dead(&self) -> bool {
        self.dead.get()
    }

    pub async fn death(&self) {
        while !self.is_dead() {
            self.died.notified().await;
        }
    }
}

#[async_trait(?Send)]
impl Network for FaultyNetwork {
    async fn deliver(&self, sim: &Sim, effect: Effect) -> Result<Eviction, EffectError> {
        let weather = self.weather.borrow().clone();
        let silence = || Err(EffectError::Unknown("timed out".into()));
        if !self.passes_crash_point() || self.fires("request lost before its effect", weather.lost_requests) {
            return silence();
        }
        if weather.loses_request_to.is_some_and(|picks| picks(&effect)) {
            self.last_lost.replace(Some(effect));
            return silence();
        } else if weather.refuses.is_some_and(|picks| picks(&effect)) {
            return Err(EffectError::Refused("AccessDenied".into()));
        }
        let reply = self.referee.borrow_mut().judge(&mut sim.world(), &effect, &self.journal.borrow());
        let is_picked = weather.loses_reply_to.is_some_and(|picks| picks(&effect));
        if !self.passes_crash_point() || is_picked || self.fires("reply lost after the effect", weather.lost_replies) {
            return silence();
        }
        sleep(0.02 + weather.reply_lag).await;
        reply
    }

    async fn run(&self, sim: &Sim, command: &ScriptRun) -> Result<(), String> {
        let attempt = Event::Attempted { action: Action::RunScript(command.clone()) };
        assert!(self.journal.borrow().iter().any(|entry| entry.event == attempt), "{command:?} is not in the journal");
        self.commands.borrow_mut().push((sim.world().now, command.clone()));
        self.passes_crash_point();
        sleep(3.0).await;
        if self.failing.get() == Some(command.point) { Err("it exited with 1".into()) } else { Ok(()) }
    }

    /// It gives the role's groups version 2, as `kops update cluster` would.
    async fn run_before_role(&self, sim: &Sim, command: &RoleScriptRun) -> Result<(), String> {
        self.role_commands.borrow_mut().push(command.role);
        self.passes_crash_point();
        sleep(3.0).await;
        if self.role_command_fails.get() {
            return Err("it exited with 1".into());
        }
        let mut world = sim.world();
        for group in 0..world.groups.len() {
            if world.groups[group].spec.role == command.role && world.groups[group].version != 2 {
                let former = std::mem::replace(&mut world.groups[group].version, 2);
                self.referee.borrow_mut().groups[group].former_versions.push((world.now, former));
                world.reconcile(group);
            }
        }
        self.passes_crash_point();
        Ok(())
    }

    fn read_error(&self, service: Service) -> Option<ReadError> {
        let weather = self.weather.borrow();
        match service {
            Service::Cloud => weather.cloud_error.clone().or_else(|| {
                self.fires("call throttled", weather.throttling).then(|| ReadError::Throttled("Rate exceeded".into()))
            }),
            Service::Cluster => weather.cluster_error.clone(),
        }
    }

    fn lag(&self, service: Service) -> Duration {
        let weather = self.weather.borrow();
        Duration::from_secs_f64(match service {
            Service::Cloud if weather.lag_is_constant => weather.cloud_lag,
            Service::Cloud => weather.cloud_lag * self.rng.borrow_mut().f64(),
            Service::Cluster => weather.watch_lag,
        })
    }

    fn watch_silent_since(&self) -> Option<Timestamp> {
        self.weather.borrow().watch_silent_since
    }

    fn note_cloud_read(&self, scope: &CloudScope) {
        self.target_reads.update(|count| count + scope.targets.len());
        let mut referee = self.referee.borrow_mut();
        referee.watch_lag = referee.watch_lag.max(Duration::from_secs_f64(self.weather.borrow().watch_lag));
        referee.cloud_lag = referee.cloud_lag.max(Duration::from_secs_f64(self.weather.borrow().cloud_lag));
        self.cloud_reads.update(|count| count + 1);
    }

    fn listings(&self) -> usize {
        1 + usize::from(self.weather.borrow().repeats_entries)
    }

    fn clock_skew(&self) -> Duration {
        Duration::from_secs_f64(self.weather.borrow().clock_skew)
    }
}
