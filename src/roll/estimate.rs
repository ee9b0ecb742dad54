//! How long a group's instances take to come and go, and from that, how long a roll takes.

use std::collections::BTreeMap;

use super::action::Call;
use super::cluster::ClusterView;
use super::event::{Ending, State};
use super::fleet::{Group, Instance, Role};
use super::ids::GroupName;
use super::pace::{Pace, Source};
use super::state::{Roll, Update};
use super::strategy::{Budget, Rules, Strategy, SurgeBy};
use super::time::{Duration, Timestamp};
use super::world::{CloudView, Machine};

/// A node that turned Ready later than this after its launch has been unready since.
const LONGEST_BOOT: Duration = Duration::from_mins(20);
/// From a gap in capacity to the launch, and from Ready to a ready network pod.
const AROUND_BOOT: Duration = Duration::from_secs(20);

fn median(spans: impl Iterator<Item = Duration>) -> Option<Duration> {
    let mut spans: Vec<Duration> = spans.map(|span| span.max(Duration::ZERO)).collect();
    spans.sort_unstable();
    spans.get(spans.len().checked_sub(1)? / 2).copied()
}

impl Pace {
    pub fn by_default(role: Role) -> Self {
        let (boot, drain) = match role {
            Role::Bastion => (60, 0),
            Role::ControlPlane => (300, 10),
            Role::ApiServer | Role::Node => (180, 30),
        };
        Self {
            boot: Duration::from_secs(boot),
            drain: Duration::from_secs(drain),
            deregistration: Duration::ZERO,
            shutdown: Duration::from_secs(45),
            source: Source::Defaults,
        }
    }

    /// For a group that no earlier roll has timed.
    pub fn of_nodes(group: &Group, cloud: &CloudView, view: Option<&ClusterView>) -> Self {
        let boot_of = |instance: &Instance| {
            let Machine::Running { launched } = cloud.machines.get(&instance.id)? else { return None };
            let ready = view?.host(&instance.id).filter(|host| host.node.ready)?.node.ready_changed?;
            Some(ready.duration_since((*launched)?)).filter(|boot| (Duration::ZERO..=LONGEST_BOOT).contains(boot))
        };
        let deregistration =
            cloud.details.get(&group.name).map_or(Duration::ZERO, |detail| detail.delays.deregistration);
        let pace = Self { deregistration, ..Self::by_default(group.role) };
        median(group.instances.live().filter_map(boot_of)).map_or(pace, |boot| Self {
            boot: boot + AROUND_BOOT,
            source: Source::Nodes,
            ..pace
        })
    }

    fn of_updates<'a>(roll: &Roll, updates: impl Iterator<Item = &'a Update>) -> Option<Self> {
        let timed = |update: &Update| {
            let terminated = roll.ledger.attempt(&Call::Terminate(update.instance.clone()))?.at;
            let (start, draining, gone) =
                (update.run()?.began, update.entered(State::Terminating)?, update.entered(State::AwaitingReplacement)?);
            let is_member = roll.groups.get(&update.group)?.role == Role::ControlPlane;
            let settling = if is_member { roll.strategy.settle } else { Duration::ZERO };
            let boot = if update.replaces_first() {
                draining.duration_since(start)
            } else {
                update.since.duration_since(terminated) - settling
            };
            Some([boot, terminated.duration_since(draining), gone.duration_since(terminated)])
        };
        let times: Vec<_> =
            updates.filter(|update| update.ending() == Some(Ending::Replaced)).filter_map(timed).collect();
        let [boot, drain, shutdown] = [0, 1, 2].map(|part| median(times.iter().map(|spans| spans[part])));
        Some(Self {
            boot: boot?,
            drain: drain?,
            shutdown: shutdown?,
            deregistration: Duration::ZERO,
            source: Source::EarlierRolls,
        })
    }
}

/// Each group's pace by the roll's own finished updates, else by its role's, else as the roll began with.
pub fn paces(roll: &Roll) -> BTreeMap<GroupName, Pace> {
    let mut updates = BTreeMap::<&GroupName, Vec<&Update>>::new();
    roll.updates.values().for_each(|update| updates.entry(&update.group).or_default().push(update));
    let of_group = |name| updates.get(name).into_iter().flatten().copied();
    let of_roles =
        Role::ALL.map(|role| Pace::of_updates(roll, roll.groups_of(role).flat_map(|(name, _)| of_group(name))));
    let mut paces = roll.spec.paces.clone();
    for (name, run) in &roll.groups {
        let of_role = of_roles[run.role as usize]
            .filter(|_| paces.get(name).is_none_or(|pace| pace.source != Source::EarlierRolls));
        paces.extend(Pace::of_updates(roll, of_group(name)).or(of_role).map(|pace| (name.clone(), pace)));
    }
    paces
}

/// What is left to do in one group.
pub struct Work<'a> {
    pub role: Role,
    pub rules: &'a Rules,
    pub budget: Budget,
    pub pace: Pace,
    pub waiting: usize,
    /// How long each update in flight has been so.
    pub in_flight: Vec<Duration>,
    /// No instance has shown yet that the target boots.
    pub needs_canary: bool,
    pub is_image_proved: bool,
}

impl Work<'_> {
    /// How long an update holds its slot, and how long it lasts beyond that.
    fn cycle(&self, strategy: &Strategy) -> (f64, f64) {
        let Pace { boot, drain, deregistration, shutdown, .. } = self.pace;
        let settle = if self.role == Role::ControlPlane { strategy.settle } else { Duration::ZERO };
        let (drain, ending) = (drain + self.rules.post_drain_delay, shutdown + self.rules.interval(self.role));
        let (slot, tail) = match self.rules.surge_by {
            _ if self.budget.surge == 0 => {
                (deregistration + drain + boot.max(ending) + settle.max(strategy.stay_valid), Duration::ZERO)
            }
            SurgeBy::Standby => (boot.max(deregistration) + drain, ending + strategy.stay_valid),
            SurgeBy::Grow => (boot + deregistration + drain, ending + strategy.stay_valid),
        };
        let (slot, tail) = (slot.as_secs_f64(), tail.as_secs_f64());
        if strategy.keeps_slots(self.rules, self.role) { (slot + tail, 0.0) } else { (slot, tail) }
    }

    fn seconds(&self, strategy: &Strategy) -> f64 {
        let (cycle, tail) = self.cycle(strategy);
        let is_canary = self.needs_canary && !self.role.is_serial() && self.waiting > 0;
        let goes_alone = is_canary && self.budget.surge == 0 && self.in_flight.is_empty();
        let mut slots: Vec<f64> =
            self.in_flight.iter().map(|spent| cycle - spent.as_secs_f64().min(cycle + tail)).collect();
        slots.sort_by(|a, b| b.total_cmp(a));
        let width = (self.budget.slots() as usize).min(self.waiting + slots.len());
        slots.resize(width, if goes_alone { cycle } else { 0.0 });
        let end = in_turn(slots, std::iter::repeat_n(cycle, self.waiting - usize::from(goes_alone)));
        let settle = if is_canary { strategy.settle.as_secs_f64() } else { 0.0 };
        end.map_or(0.0, |end| end + tail + settle + self.proof(strategy).as_secs_f64())
    }

    /// What proving the image adds: the canary soaks, and any other node that is ready waits for its drain.
    fn proof(&self, strategy: &Strategy) -> Duration {
        let is_due = self.rules.follow_pods && !strategy.cloud_only && !self.role.is_serial() && !self.is_image_proved;
        let has_company = self.budget.surge > 0 && self.budget.slots() > 1 && self.waiting + self.in_flight.len() > 1;
        match (is_due, has_company) {
            (false, _) => Duration::ZERO,
            (true, false) => strategy.soak(),
            (true, true) => strategy.soak().saturating_add(self.pace.drain),
        }
    }
}

/// When the last of these jobs ends, if each takes the slot that is free first.
fn in_turn(mut free_at: Vec<f64>, jobs: impl Iterator<Item = f64>) -> Option<f64> {
    for job in jobs {
        let slot = free_at.iter_mut().min_by(|a, b| a.total_cmp(b))?;
        *slot = slot.max(0.0) + job;
    }
    free_at.into_iter().max_by(f64::total_cmp)
}

pub fn duration(work: &[Work<'_>], strategy: &Strategy) -> Duration {
    let of_role = |role: Role| {
        let groups = || work.iter().filter(|work| work.role == role);
        let at_once = if role.is_serial() { 1 } else { groups().count().min(strategy.parallel_groups as usize) };
        let (begun, waiting) =
            (groups().filter(|work| !work.in_flight.is_empty()), groups().filter(|work| work.in_flight.is_empty()));
        let uncapped =
            in_turn(vec![0.0; at_once], begun.chain(waiting).map(|work| work.seconds(strategy))).unwrap_or(0.0);
        let slots = |cap: Option<u32>, budget: fn(Budget) -> u32| {
            let all = groups().map(|work| f64::from(budget(work.budget))).sum();
            cap.filter(|_| !role.is_serial()).map_or(all, |cap| f64::from(cap).min(all))
        };
        let slots = slots(strategy.max_total_surge, |budget| budget.surge)
            + slots(strategy.max_total_unavailable, |budget| budget.unavailable);
        let tail = groups().filter(|work| work.waiting > 0).map(|work| work.cycle(strategy).1).fold(0.0, f64::max);
        uncapped
            .max(tail + groups().map(|work| work.waiting as f64 * work.cycle(strategy).0).sum::<f64>() / slots.max(1.0))
    };
    Duration::from_secs(Role::ALL.into_iter().map(of_role).sum::<f64>() as i64)
}

pub fn time_left(roll: &Roll, now: Timestamp) -> Duration {
    let paces = paces(roll);
    let work = roll.groups.iter().filter(|(_, run)| !run.open.is_empty()).map(|(name, run)| {
        let starts = roll.in_flight(name).filter_map(Update::run);
        Work {
            role: run.role,
            rules: roll.rules(name),
            budget: roll.budget(name),
            pace: paces.get(name).copied().unwrap_or(Pace::by_default(run.role)),
            waiting: roll.open_updates(name).filter(|update| update.is_queued()).count(),
            in_flight: starts.map(|start| now.duration_since(start.began)).collect(),
            needs_canary: run.proof.is_none(),
            is_image_proved: run.is_image_proved,
        }
    });
    duration(&work.collect::<Vec<_>>(), &roll.strategy)
}
