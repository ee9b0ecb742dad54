//! Whose turn it is: the order of roles, of groups, and of updates within them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::context::Context;
use super::driver::{Driver, Ran};
use super::step::{Flow, Step};
use super::{awaiting, group, growth, pending, survey, terminating, tidy, validating, withdraw, zones};
use crate::roll::describe::list;
use crate::roll::event::{Event, State};
use crate::roll::fleet::Role;
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::state::{Roll, Status, Update};
use crate::roll::trouble::{Cause, Subject};

pub fn tick(driver: &mut Driver<'_>) -> Ran {
    let sees = driver.run(&Subject::Roll, survey::access)?;
    match driver.roll().status {
        Status::Running if sees => advance(driver),
        Status::Aborting if sees => abort(driver),
        _ => Ok(()),
    }
}

fn advance(driver: &mut Driver<'_>) -> Ran {
    let expected = current_role(driver.roll());
    let mut at_work = lanes(&driver.context(), expected);
    at_work.iter().flatten().for_each(|name| disturb(driver, name));
    enter_phase(driver, expected);
    let mut trusted = BTreeSet::new();
    let (roll, memory) = driver.recall();
    for name in memory.surveys.due(roll) {
        let recorded = driver.recorded();
        if driver.run(&Subject::Group(name.clone()), |context| survey::group(context, &name))? {
            driver.recall().1.surveys.settle(&name);
            trusted.insert(name.clone());
        }
        if driver.recorded() > recorded {
            driver.recall().1.sweeps.disturb(&name);
            at_work.clear();
        }
    }
    let role = current_role(driver.roll());
    if at_work.is_empty() {
        at_work = lanes(&driver.context(), role);
    }
    let tidy = tidy::sweep(driver, role)?;
    if let Some(role) = role {
        if tidy {
            driver.run(&Subject::Roll, |context| skipped_nodes(context, role))?;
        }
        for lane in at_work.iter().filter(|lane| lane.iter().all(|name| trusted.contains(name))) {
            lane.iter().for_each(|name| disturb(driver, name));
            advance_lane(driver, lane, role)?;
        }
    } else if tidy && trusted.len() == driver.roll().groups.len() {
        driver.run(&Subject::Roll, |context| last_look(context).map(|()| Step::record(Event::Completed)))?;
    }
    Ok(())
}

fn disturb(driver: &mut Driver<'_>, name: &GroupName) {
    let memory = driver.recall().1;
    memory.surveys.disturb(name);
    memory.sweeps.disturb(name);
}

/// Every group gets a look when a role begins and when the roll is to end.
fn enter_phase(driver: &mut Driver<'_>, role: Option<Role>) {
    let (roll, memory) = driver.recall();
    let phase = (role, tidy::steering(roll, role).is_some());
    if std::mem::replace(&mut memory.phase, phase) != phase || role.is_none() {
        memory.surveys.disturb_all();
        memory.sweeps.disturb_all();
    }
}

fn abort(driver: &mut Driver<'_>) -> Ran {
    if !driver.roll().given_up.contains_key(&Subject::Roll) {
        let mut undone = true;
        let open: Vec<InstanceId> = driver.roll().groups.values().flat_map(|run| run.open.iter().cloned()).collect();
        for instance in open {
            undone &= run_update(driver, &instance, withdraw::abort)?;
        }
        // Last, because undoing an update frees marks.
        if !tidy::sweep(driver, None)?
            || !undone
            || !driver.run(&Subject::Roll, |context| last_look(context).map(|()| Step::Idle))?
        {
            return Ok(());
        }
    }
    driver.record(Event::Aborted)
}

/// The last chance to see a target that moved, or marks that this journal does not know.
fn last_look(context: &Context<'_, '_>) -> Flow<()> {
    if context.roll.identity.is_none() {
        context.examiner()?;
    }
    context.fresh_cloud()
}

/// The first role with work left. One that a moved target reopens lets updates in flight finish.
fn current_role(roll: &Roll) -> Option<Role> {
    let busy = roll.groups.values().filter(|run| !run.begun.is_empty());
    busy.map(|run| run.role).min().or_else(|| first_unfinished_role(roll))
}

fn first_unfinished_role(roll: &Roll) -> Option<Role> {
    roll.groups.values().filter(|run| !run.finished).map(|run| run.role).min()
}

/// The sets of groups that share a window: all of a serial role together, else one group each.
fn lanes(context: &Context<'_, '_>, role: Option<Role>) -> Vec<Vec<GroupName>> {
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

fn advance_lane(driver: &mut Driver<'_>, lane: &[GroupName], role: Role) -> Ran {
    let mut queue = Vec::new();
    for name in lane {
        driver.run(&Subject::Group(name.clone()), |context| group::prove_target(context, name))?;
        let open: Vec<InstanceId> = driver.roll().open_updates(name).map(|update| update.instance.clone()).collect();
        for instance in open {
            let idle = run_update(driver, &instance, step_update)?;
            if idle && driver.roll().updates.get(&instance).is_some_and(|update| update.state == State::Pending) {
                queue.push(instance);
            }
        }
        driver.run(&Subject::Group(name.clone()), |context| group::finish(context, name))?;
    }
    if first_unfinished_role(driver.roll()) != Some(role) {
        return Ok(());
    }
    for instance in in_order(&driver.context(), queue, role) {
        run_update(driver, &instance, |context, update| match step_update(context, update)? {
            Step::Idle => pending::begin(context, update),
            step => Ok(step),
        })?;
        if driver.roll().updates.get(&instance).is_none_or(|update| update.start.is_none()) {
            break;
        }
    }
    Ok(())
}

fn run_update(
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
fn in_order(context: &Context<'_, '_>, queue: Vec<InstanceId>, role: Role) -> Vec<InstanceId> {
    let (roll, own) = (context.roll, context.own_instance());
    let open = roll.groups_of(role).flat_map(|(name, _)| roll.open_updates(name));
    let due = soonest(open, own.as_ref()).filter(|rank| *rank != Rank::GivenUp);
    let Ok(examiner) = context.examiner().or_else(|_| context.cloud_examiner()) else { return Vec::new() };
    let mut zones = BTreeMap::new();
    let keyed = queue.into_iter().filter_map(|id| {
        let update = roll.updates.get(&id)?;
        let group = examiner.fleet.group(&update.group)?;
        let instance = group.instances.get(&id)?;
        let members = zones.entry(&update.group).or_insert_with(|| zones::members(roll, group));
        let crowd = members.get_mut(&*instance.zone).map_or(0, |zone| zone.pop().map_or(0, |_| zone.len()));
        let available = examiner.unavailability(role, instance).is_none();
        let healthy = available || examiner.sickness(role, instance).is_none();
        // A broken instance cannot wait for the others: they are waiting for it.
        (Some(rank(update, own.as_ref())) == due || (!available && update.skips == 0))
            .then(|| (healthy, available, update.group.clone(), Reverse(crowd), id))
    });
    keyed.collect::<BTreeSet<_>>().into_iter().map(|(.., id)| id).collect()
}

fn skipped_nodes(context: &Context<'_, '_>, role: Role) -> Flow {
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
