//! Whose turn it is: which role, which of its groups, and which of their instances.
//!
//! A queue is a set of groups whose updates share slots. All bastions are one queue, and so is the whole control
//! plane. Each group of workers is a queue of its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::engine::{Context, Gate, halt};
use super::replan::zones;
use crate::roll::cluster::Pod;
use crate::roll::event::State;
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::state::{GroupProgress, Phase, Roll, Run, Update};
use crate::roll::text::list;
use crate::roll::time::Timestamp;

/// The role being rolled. If a moved target or a request brings another role up, the updates in flight finish first.
pub fn current_role(roll: &Roll) -> Option<Role> {
    let busy = roll.groups.iter().filter(|(name, group)| is_busy(roll, name, group));
    busy.map(|(_, group)| group.role).min().or_else(|| next_role(roll))
}

fn is_busy(roll: &Roll, name: &GroupName, group: &GroupProgress) -> bool {
    !group.begun.is_empty() && (roll.interlude.is_none() || roll.active(name).next().is_some())
}

/// The only role in which an update may begin.
pub fn next_role(roll: &Roll) -> Option<Role> {
    let requested = roll.requested_updates().filter_map(|update| Some(roll.groups.get(&update.group)?.role));
    requested.min().or_else(|| first_unfinished_role(roll))
}

fn first_unfinished_role(roll: &Roll) -> Option<Role> {
    let unfinished = roll.groups.values().filter(|group| !group.finished).map(|group| group.role).min();
    let unprepared = Role::ALL.into_iter().find(|role| !roll.is_prepared(*role));
    unfinished.into_iter().chain(unprepared).min().filter(|_| roll.interlude.is_none())
}

/// The role whose `--before-role` command is all that the roll has to do now.
pub fn unprepared_role(roll: &Roll) -> Option<Role> {
    let role = roll.strategy.before_role.as_ref().and_then(|_| first_unfinished_role(roll))?;
    let is_idle = roll.requested.is_empty() && roll.groups.values().all(|group| group.begun.is_empty());
    (is_idle && !roll.is_prepared(role)).then_some(role)
}

/// Whether the role is being rolled only for what `replace` has asked for.
pub fn is_out_of_turn(roll: &Roll, role: Role) -> bool {
    roll.interlude.is_some()
        || !roll.is_prepared(role)
        || (!roll.requested.is_empty() && first_unfinished_role(roll) != Some(role))
}

/// The role's queues that are being rolled: up to `--parallel-groups`, and those that are only winding down.
pub fn at_work(cx: &Context<'_>, role: Option<Role>) -> Vec<Vec<GroupName>> {
    let (roll, Some(role)) = (cx.roll, role) else { return Vec::new() };
    let only_requested = is_out_of_turn(roll, role);
    let unfinished = roll.groups_of(role).filter(|(name, group)| {
        !group.finished && (!only_requested || roll.has_requests_in(name) || is_busy(roll, name, group))
    });
    if role.is_serial() {
        return vec![unfinished.map(|(name, _)| name.clone()).collect()];
    }
    // The next group need not wait while the last old instances of this one shut down.
    let (ending, mut others): (Vec<_>, Vec<_>) = unfinished.partition(|(name, group)| {
        roll.strategy.pause_after.is_empty()
            && !group.begun.is_empty()
            && group.begun.len() == group.open.len()
            && roll.in_flight(name).all(|update| roll.is_winding_down(update))
    });
    // A resume may lower --parallel-groups below the number already in flight.
    let busy = others.iter().filter(|(name, group)| is_busy(roll, name, group)).count();
    let width = busy.max(roll.strategy.parallel_groups as usize);
    if busy == width {
        others.retain(|(name, group)| is_busy(roll, name, group));
    }
    let own = cx.own_instance();
    others.sort_by_cached_key(|(name, group)| {
        (
            !is_busy(roll, name, group),
            !roll.has_requests_in(name),
            lowest_rank(roll.open_updates(name), own.as_ref()),
            group.rejected.is_empty(),
            !group.touched,
        )
    });
    others.truncate(width);
    if roll.strategy.max_draining.is_some() {
        others.sort_by_cached_key(|(name, _)| roll.active(name).map(ready_since).min().unwrap_or(Timestamp::MAX));
    }
    ending.into_iter().chain(others).map(|(name, _)| vec![name.clone()]).collect()
}

/// The order in which a group's updates get a new instance or a turn to drain. Those that have got furthest come first,
/// since the cluster is short of them, and then those that have waited longest.
pub fn in_flight_in_order(roll: &Roll, group: &GroupName) -> Vec<InstanceId> {
    let mut updates: Vec<&Update> = roll.active(group).collect();
    updates.sort_by_key(|it| (it.state() == State::Pending, ready_since(it), it.run().map(|run| run.began)));
    updates.into_iter().map(|update| update.instance.clone()).collect()
}

/// Since when it has been waiting for its turn to drain, or else the end of time.
fn ready_since(update: &Update) -> Timestamp {
    if let Phase::Surging { run: Run { ready: Some(since), .. } } = update.phase { since } else { Timestamp::MAX }
}

pub struct Candidate {
    pub instance: InstanceId,
    /// It is healthy and not cordoned.
    pub is_available: bool,
}

/// The queued updates that may begin. While any is requested, those are the ones. Broken instances come first, then
/// cordoned ones, then those on a rejected image, and then from the fullest zone. A canary is the node that carries the
/// most workloads, since it proves the most.
pub fn in_order(cx: &Context<'_>, queued: Vec<InstanceId>, role: Role) -> Vec<Candidate> {
    let (roll, own) = (cx.roll, cx.own_instance());
    let open = roll.groups_of(role).flat_map(|(name, _)| roll.open_updates(name));
    let due = lowest_rank(open, own.as_ref()).filter(|rank| *rank != Rank::GivenUp);
    let has_requests = roll.requested_updates().any(Update::is_queued);
    let Ok(health) = cx.best_health() else { return Vec::new() };
    let mut zones = BTreeMap::new();
    let keyed = queued.into_iter().filter_map(|id| {
        let update = roll.updates.get(&id).filter(|update| update.is_queued())?;
        let group = health.fleet.group(&update.group)?;
        let instance = group.instances.get(&id)?;
        // How many its zone will have left once this instance and those before it in the list have gone.
        let members = zones.entry(&update.group).or_insert_with(|| zones::members(roll, group));
        let left_in_zone = members.get_mut(&*instance.zone).map_or(0, |zone| zone.pop().map_or(0, |_| zone.len()));
        let is_available = health.why_unavailable(role, instance).is_none();
        let is_healthy = is_available || health.why_unhealthy(role, instance).is_none();
        let is_rejected = roll.groups.get(&update.group)?.rejected.iter().any(|target| target.is_run_by(instance));
        let may_be_canary = !role.is_serial() && roll.needs_canary(&update.group);
        let pods = health.host(&id).filter(|_| may_be_canary).into_iter().flat_map(|host| host.pods());
        let workloads = pods.filter(|pod| pod.is_serving()).filter_map(Pod::workload).collect::<BTreeSet<_>>().len();
        let is_due = if has_requests { roll.is_requested(update) } else { Some(rank(update, own.as_ref())) == due };
        // A broken instance goes whatever its rank: the others are waiting for it.
        (is_due || (!is_available && update.tries.skips == 0)).then(|| {
            (is_healthy, is_available, !is_rejected, update.group.clone(), Reverse((workloads, left_in_zone)), id)
        })
    });
    let sorted = keyed.collect::<BTreeSet<_>>().into_iter();
    sorted.map(|(_, is_available, .., instance)| Candidate { instance, is_available }).collect()
}

/// Halts once all that is left of a role is nodes whose drains were skipped twice.
pub fn require_more_than_skipped(roll: &Roll, role: Role) -> Gate {
    let open = || roll.groups_of(role).flat_map(|(name, _)| roll.open_updates(name));
    if open().next().is_none() || !open().all(Update::is_given_up) {
        return Ok(());
    }
    let instances = list(open().map(|update| &update.instance));
    halt(Cause::NodesSkipped, format!("these instances did not drain in two tries and are still stale: {instances}"))
}

/// An update waits until its role has none left of a lower rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Ordinary,
    Skipped,
    /// Replacing the instance that noderoll runs on ends this process.
    OwnNode,
    GivenUp,
}

fn rank(update: &Update, own: Option<&InstanceId>) -> Rank {
    if update.is_given_up() {
        Rank::GivenUp
    } else if own == Some(&update.instance) {
        Rank::OwnNode
    } else if update.tries.skips > 0 {
        Rank::Skipped
    } else {
        Rank::Ordinary
    }
}

/// Stops at the first ordinary update, which in a role of thousands is nearly always the first.
fn lowest_rank<'a>(updates: impl Iterator<Item = &'a Update>, own: Option<&InstanceId>) -> Option<Rank> {
    let mut lowest = None;
    for rank in updates.map(|update| rank(update, own)) {
        lowest = Some(lowest.map_or(rank, |known: Rank| known.min(rank)));
        if rank == Rank::Ordinary {
            break;
        }
    }
    lowest
}
