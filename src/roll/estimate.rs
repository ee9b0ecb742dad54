//! How long a group's instances take to come and go, and from that, how long a roll takes.

use std::collections::BTreeMap;

use super::action::Call;
use super::cluster::ClusterView;
use super::event::{Ending, State};
use super::fleet::{Group, Instance, Role};
use super::forecast::{InFlight, Stage, Work, forecast};
use super::ids::GroupName;
use super::pace::{Pace, Source};
use super::state::{Phase, Roll, Update};
use super::strategy::Budget;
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
                update.run()?.ready.unwrap_or(draining).duration_since(start)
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

/// How long the roll's surges have run, added up: each from its beginning to the termination of its old instance.
pub fn extra_instance_hours(roll: &Roll) -> f64 {
    let lasted = |update: &Update| {
        let terminated = roll.ledger.attempt(&Call::Terminate(update.instance.clone())).map(|call| call.at);
        Some(terminated.unwrap_or(roll.last_event).duration_since(update.run()?.began).as_secs_f64())
    };
    let seconds = roll.updates.values().filter(|update| update.replaces_first()).filter_map(lasted);
    (seconds.fold(0.0, |sum, span| sum + span) / 36.0).round() / 100.0
}

pub fn time_left(roll: &Roll, now: Timestamp) -> Duration {
    let paces = paces(roll);
    let work = roll.groups.iter().filter(|(_, run)| !run.open.is_empty()).map(|(name, run)| Work {
        role: run.role,
        rules: roll.rules(name),
        budget: Budget { surge: roll.surge_width(name), ..roll.budget(name) },
        pace: paces.get(name).copied().unwrap_or(Pace::by_default(run.role)),
        balancers: roll.spec.groups.get(name).into_iter().flat_map(|planned| &planned.balancers).collect(),
        waiting: roll.open_updates(name).filter(|update| update.is_queued()).count(),
        in_flight: roll.in_flight(name).filter_map(|update| progress(roll, update, now)).collect(),
        needs_canary: run.proof.is_none(),
        is_image_proved: run.is_image_proved,
    });
    forecast(&work.collect::<Vec<_>>(), &roll.strategy).duration
}

fn progress(roll: &Roll, update: &Update, now: Timestamp) -> Option<InFlight> {
    let terminated = || roll.ledger.attempt(&Call::Terminate(update.instance.clone())).map(|call| call.at);
    let (stage, since) = match &update.phase {
        Phase::Surging { run } | Phase::Undoing { run, .. } if update.replaces_first() => (Stage::Boot, run.began),
        Phase::Surging { .. } | Phase::Undoing { .. } => (Stage::Drain, now),
        Phase::Draining { .. } => (Stage::Drain, update.since),
        Phase::Queued | Phase::Done { .. } => return None,
        _ => (Stage::End, terminated().unwrap_or(update.since)),
    };
    Some(InFlight { surges: update.replaces_first(), stage, spent: now.duration_since(since) })
}
