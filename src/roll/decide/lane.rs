//! Groups that share a window: stepping their updates, and choosing which begins next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::context::Context;
use super::driver::{Driver, Ran};
use super::schedule::first_unfinished_role;
use super::step::{Flow, Step};
use super::{awaiting, group, growth, pending, terminating, validating, withdraw, zones};
use crate::roll::describe::list;
use crate::roll::event::State;
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::state::Update;
use crate::roll::time::{Duration, after};
use crate::roll::wait::Subject;

/// While its window is full, a queue is only looked at this often, for an instance that has broken or gone.
const QUEUE_RESTS: Duration = Duration::from_secs(10);

/// The sets of groups that share a window: all of a serial role together, else one group each.
pub fn lanes(context: &Context<'_, '_>, role: Option<Role>) -> Vec<Vec<GroupName>> {
    let (roll, Some(role)) = (context.roll, role) else { return Vec::new() };
    let unfinished = roll.groups_of(role).filter(|(_, run)| !run.finished);
    if role.is_serial() {
        return vec![unfinished.map(|(name, _)| name.clone()).collect()];
    }
    // The next group need not wait while the last old instances of this one shut down.
    let (ending, mut others): (Vec<_>, Vec<_>) = unfinished.partition(|(name, run)| {
        roll.strategy.pause_after.is_empty()
            && !run.begun.is_empty()
            && run.begun.len() == run.open.len()
            && roll.in_flight(name).all(|update| roll.is_winding_down(update))
    });
    // A resume may lower --parallel-groups below the number already in flight.
    let busy = others.iter().filter(|(_, run)| !run.begun.is_empty()).count();
    let width = busy.max(roll.strategy.parallel_groups as usize);
    if busy == width {
        others.retain(|(_, run)| !run.begun.is_empty());
    }
    let own = context.own_instance();
    others.sort_by_cached_key(|(name, run)| {
        (run.begun.is_empty(), soonest(roll.open_updates(name), own.as_ref()), !run.touched)
    });
    ending.into_iter().chain(others.into_iter().take(width)).map(|(name, _)| vec![name.clone()]).collect()
}

pub fn advance_lane(driver: &mut Driver<'_>, lane: &[GroupName], role: Role) -> Ran {
    let Some(first) = lane.first() else { return Ok(()) };
    let step_all = |driver: &mut Driver<'_>, updates: Vec<InstanceId>| {
        let mut idle = Vec::new();
        for instance in updates {
            if run_update(driver, &instance, step_update)? {
                idle.push(instance);
            }
        }
        Ran::Ok(idle)
    };
    for name in lane {
        driver.run(&Subject::Group(name.clone()), |context| group::prove_target(context, name))?;
        step_all(driver, driver.roll().in_flight(name).map(|update| update.instance.clone()).collect())?;
    }
    let now = driver.now();
    let (roll, memory) = driver.recall();
    let is_full = !role.is_serial() && pending::window_is_full(roll, first);
    if !is_full || memory.queues.get(first).is_none_or(|at| now >= after(*at, QUEUE_RESTS)) {
        memory.queues.remove(first);
        let runs = lane.iter().filter_map(|name| roll.groups.get(name));
        let waiting: Vec<InstanceId> = runs.flat_map(|run| run.open.difference(&run.begun)).cloned().collect();
        let (count, idle) = (waiting.len(), step_all(driver, waiting)?);
        let all_idle = idle.len() == count;
        if begin_next(driver, idle, role)? && all_idle {
            driver.recall().1.queues.insert(first.clone(), now);
        }
    }
    for name in lane {
        driver.run(&Subject::Group(name.clone()), |context| group::finish(context, name))?;
    }
    Ok(())
}

/// True if every instance of the queue is in good health, and so can only be waiting for a slot.
fn begin_next(driver: &mut Driver<'_>, queue: Vec<InstanceId>, role: Role) -> Ran<bool> {
    if first_unfinished_role(driver.roll()) != Some(role) {
        return Ok(false);
    }
    let queue = in_order(&driver.context(), queue, role);
    for (instance, _) in &queue {
        run_update(driver, instance, |context, update| match step_update(context, update)? {
            Step::Idle => pending::begin(context, update),
            step => Ok(step),
        })?;
        if driver.roll().updates.get(instance).is_none_or(|update| update.start.is_none()) {
            break;
        }
    }
    Ok(queue.iter().all(|(_, available)| *available))
}

pub fn run_update(
    driver: &mut Driver<'_>,
    instance: &InstanceId,
    step: impl Fn(&Context<'_, '_>, &Update) -> Flow,
) -> Ran<bool> {
    driver.run(&Subject::Update(instance.clone()), |context| match context.roll.updates.get(instance) {
        Some(update) if update.state != State::Done => step(context, update),
        _ => Ok(Step::Idle),
    })
}

fn step_update(context: &Context<'_, '_>, update: &Update) -> Flow {
    if update.withdrawal.is_some() {
        return withdraw::undo(context, update);
    }
    withdraw::if_no_longer_stale(context, update)?;
    growth::still_stands(context, update)?;
    match update.state {
        State::Pending => pending::step(context, update),
        State::Terminating => terminating::step(context, update),
        State::AwaitingReplacement => awaiting::step(context, update),
        State::Validating => validating::step(context, update),
        State::Done => Ok(Step::Idle),
    }
}

/// An update waits until its role has none left of a lower rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Ordinary,
    Skipped,
    OwnNode,
    GivenUp,
}

fn rank(update: &Update, own: Option<&InstanceId>) -> Rank {
    if update.is_given_up() {
        Rank::GivenUp
    } else if own == Some(&update.instance) {
        Rank::OwnNode
    } else if update.skips > 0 {
        Rank::Skipped
    } else {
        Rank::Ordinary
    }
}

fn soonest<'a>(updates: impl Iterator<Item = &'a Update>, own: Option<&InstanceId>) -> Option<Rank> {
    let mut soonest = None;
    for rank in updates.map(|update| rank(update, own)) {
        soonest = Some(soonest.map_or(rank, |known: Rank| known.min(rank)));
        if rank == Rank::Ordinary {
            break;
        }
    }
    soonest
}

/// The updates that may begin: broken ones first, cordoned ones next, then from the fullest zone.
/// Each comes with whether it is available.
fn in_order(context: &Context<'_, '_>, queue: Vec<InstanceId>, role: Role) -> Vec<(InstanceId, bool)> {
    let (roll, own) = (context.roll, context.own_instance());
    let open = roll.groups_of(role).flat_map(|(name, _)| roll.open_updates(name));
    let due = soonest(open, own.as_ref()).filter(|rank| *rank != Rank::GivenUp);
    let Ok(health) = context.health().or_else(|_| context.cloud_health()) else { return Vec::new() };
    let mut zones = BTreeMap::new();
    let keyed = queue.into_iter().filter_map(|id| {
        let update = roll.updates.get(&id).filter(|update| update.state == State::Pending && update.start.is_none())?;
        let group = health.fleet.group(&update.group)?;
        let instance = group.instances.get(&id)?;
        let members = zones.entry(&update.group).or_insert_with(|| zones::members(roll, group));
        let crowd = members.get_mut(&*instance.zone).map_or(0, |zone| zone.pop().map_or(0, |_| zone.len()));
        let available = health.why_unavailable(role, instance).is_none();
        let healthy = available || health.why_unhealthy(role, instance).is_none();
        // A broken instance cannot wait for the others: they are waiting for it.
        (Some(rank(update, own.as_ref())) == due || (!available && update.skips == 0))
            .then(|| (healthy, available, update.group.clone(), Reverse(crowd), id))
    });
    keyed.collect::<BTreeSet<_>>().into_iter().map(|(_, available, .., id)| (id, available)).collect()
}

pub fn skipped_nodes(context: &Context<'_, '_>, role: Role) -> Flow {
    let roll = context.roll;
    let open = || roll.groups_of(role).flat_map(|(name, _)| roll.open_updates(name));
    if open().next().is_none() || !open().all(Update::is_given_up) {
        return Ok(Step::Idle);
    }
    Ok(Step::Halt(
        Cause::NodesSkipped,
        format!(
            "these instances did not drain in two tries and are still stale: {}",
            list(open().map(|update| &update.instance))
        ),
    ))
}

impl Context<'_, '_> {
    fn own_instance(&self) -> Option<InstanceId> {
        self.world.own_host.instance_in(self.world.cluster.as_ref().ok().map(|(view, _)| &**view))
    }
}
