//! The order of a queue's instances: which begins next, and which of those in flight drains next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::engine::Context;
use super::replan::zones;
use crate::roll::cluster::{Pod, Priority};
use crate::roll::event::State;
use crate::roll::fleet::Role;
use crate::roll::health::HealthChecker;
use crate::roll::ids::{GroupName, InstanceId, WorkloadId};
use crate::roll::state::{Phase, Run, Update};
use crate::roll::time::Timestamp;

/// Two nodes that hold pods of a larger workload meet too often for their order to matter.
const FEW_PODS: u32 = 8;

/// The order in which a group's updates get a new instance or a turn to drain. Those that have got furthest come first,
/// since the cluster is short of them. A long drain goes early, so that short ones can run beside it. Otherwise those go
/// first that have waited longest.
pub fn of_those_in_flight(cx: &Context<'_>, group: &GroupName) -> Vec<InstanceId> {
    let roll = cx.roll;
    // Nothing can run beside a canary.
    let has_free_turn =
        roll.strategy.max_draining.is_some_and(|most| roll.draining.len() < most as usize) && !roll.needs_canary(group);
    let health = has_free_turn.then(|| cx.health().ok()).flatten();
    let mut updates: Vec<&Update> = roll.active(group).collect();
    updates.sort_by_cached_key(|update| {
        let (id, is_pending) = (&update.instance, update.state() == State::Pending);
        let drain = health.filter(|_| is_pending).map(|health| {
            (
                would_meet(cx, &health, id, |other| roll.draining.contains(&other.instance)),
                Reverse(slow_workloads(&health, id).count()),
            )
        });
        (is_pending, drain, ready_since(update), update.run().map(|run| run.began))
    });
    updates.into_iter().map(|update| update.instance.clone()).collect()
}

/// Since when it has been waiting for its turn to drain, or else the end of time.
pub fn ready_since(update: &Update) -> Timestamp {
    if let Phase::Surging { run: Run { ready: Some(since), .. } } = update.phase { since } else { Timestamp::MAX }
}

pub struct Candidate {
    pub instance: InstanceId,
    /// It is healthy and not cordoned.
    pub is_available: bool,
}

/// The queued updates that may begin. While any is requested, those are the ones. Broken instances come first, then
/// cordoned ones, then those on a rejected image, and then from the fullest zone. A canary is the node that carries the
/// most workloads, since it proves the most. Within a zone, one whose drain would meet another's goes last.
pub fn of_those_queued(cx: &Context<'_>, mut queued: Vec<InstanceId>, role: Role) -> Vec<Candidate> {
    let (roll, own) = (cx.roll, cx.own_instance());
    let open = roll.groups_of(role).flat_map(|(name, _)| roll.open_updates(name));
    let due = lowest_rank(open, own.as_ref()).filter(|rank| *rank != Rank::GivenUp);
    let has_requests = roll.requested_updates().any(Update::is_queued);
    let Ok(health) = cx.best_health() else { return Vec::new() };
    let is_ahead = |other: &Update| matches!(other.phase, Phase::Surging { .. } | Phase::Draining { .. });
    let meeting: BTreeSet<_> = queued.iter().filter(|id| would_meet(cx, &health, id, is_ahead)).cloned().collect();
    queued.sort_by_key(|id| meeting.contains(id));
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
        let may_be_canary = !role.is_serial() && roll.needs_canary(&update.group) && !meeting.contains(&id);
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

/// The workloads that make the node's drain long. A StatefulSet's pod comes back only once it has stopped, and a critical
/// pod leaves only after the rest.
fn slow_workloads<'a>(health: &HealthChecker<'a>, id: &InstanceId) -> impl Iterator<Item = &'a WorkloadId> + use<'a> {
    let pods = health.host(id).into_iter().flat_map(|host| host.pods());
    pods.filter_map(|pod| {
        pod.workload().filter(|it| pod.priority != Priority::Ordinary || it.kind() == WorkloadId::STATEFUL_SET)
    })
}

/// Whether the node shares a slow workload with one that is ahead of it, so that one drain would wait for the other.
fn would_meet(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    id: &InstanceId,
    is_ahead: impl Fn(&Update) -> bool,
) -> bool {
    let Some(view) = health.kube.map(|kube| kube.cache) else { return false };
    slow_workloads(health, id).filter(|it| view.workload(it).existing() <= FEW_PODS).any(|workload| {
        let hosts = view.workload(workload).iter().filter_map(|pod| view.node(pod.node.as_ref()?)?.instance.as_ref());
        let left = cx.roll.following.awaited.get(workload).into_iter().flat_map(|follow| follow.sources.keys());
        hosts.chain(left).any(|host| cx.roll.updates.get(host).is_some_and(&is_ahead))
    })
}

/// An update waits until its role has none left of a lower rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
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
pub fn lowest_rank<'a>(updates: impl Iterator<Item = &'a Update>, own: Option<&InstanceId>) -> Option<Rank> {
    let mut lowest = None;
    for rank in updates.map(|update| rank(update, own)) {
        lowest = Some(lowest.map_or(rank, |known: Rank| known.min(rank)));
        if rank == Rank::Ordinary {
            break;
        }
    }
    lowest
}
