//! One tick: the order of roles, and which groups get a look.

use super::context::Context;
use super::driver::{Driver, Ran};
use super::lane::{advance_lane, lanes, run_update, skipped_nodes};
use super::step::{Flow, Step};
use super::{Memory, survey, tidy, withdraw};
use crate::roll::event::Event;
use crate::roll::fleet::Role;
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::state::{Roll, Status};
use crate::roll::wait::Subject;

pub fn tick(driver: &mut Driver<'_>) -> Ran {
    let sees = driver.run(&Subject::Roll, survey::access)?;
    match driver.roll().status() {
        Status::Running if sees => advance(driver),
        Status::Aborting if sees => abort(driver),
        _ => Ok(()),
    }
}

fn advance(driver: &mut Driver<'_>) -> Ran {
    let expected = current_role(driver.roll());
    let mut at_work = lanes(&driver.context(), expected);
    enter_phase(driver, expected);
    let (read, now) = (driver.world().cloud.map(|cloud| cloud.asked), driver.now());
    notice_moved_targets(driver);
    let (roll, memory) = driver.recall();
    for name in at_work.iter().flatten().filter(|name| memory.surveyed.get(*name) != read.as_ref()) {
        memory.surveys.disturb(name);
    }
    for name in memory.surveys.due(roll, now) {
        let recorded = driver.recorded();
        if driver.run(&Subject::Group(name.clone()), |context| survey::group(context, &name))? {
            let memory = driver.recall().1;
            memory.surveys.settle(&name);
            memory.surveyed.extend(read.map(|read| (name.clone(), read)));
        }
        if driver.recorded() > recorded {
            driver.recall().1.sweeps.disturb(&name);
            at_work.clear();
        }
    }
    let is_trusted =
        |memory: &Memory, name: &GroupName| memory.surveys.is_quiet(name) && memory.surveyed.get(name) == read.as_ref();
    let role = current_role(driver.roll());
    if at_work.is_empty() {
        at_work = lanes(&driver.context(), role);
    }
    let tidy = tidy::sweep(driver, role)?;
    if let Some(role) = role {
        if tidy {
            driver.run(&Subject::Roll, |context| skipped_nodes(context, role))?;
        }
        for lane in &at_work {
            let recorded = driver.recorded();
            if lane.iter().all(|name| is_trusted(driver.recall().1, name)) {
                advance_lane(driver, lane, role)?;
            }
            if driver.recorded() > recorded {
                lane.iter().for_each(|name| disturb(driver, name));
            }
        }
    } else if tidy
        && let (roll, memory) = driver.recall()
        && roll.groups.keys().all(|name| is_trusted(memory, name))
    {
        driver.run(&Subject::Roll, |context| last_look(context).map(|()| Step::record(Event::Completed)))?;
    }
    Ok(())
}

fn disturb(driver: &mut Driver<'_>, name: &GroupName) {
    let memory = driver.recall().1;
    memory.surveys.disturb(name);
    memory.sweeps.disturb(name);
}

fn notice_moved_targets(driver: &mut Driver<'_>) {
    let Some(cloud) = driver.world().cloud else { return };
    let (roll, memory) = driver.recall();
    if memory.targets_read.replace(cloud.asked) != Some(cloud.asked) {
        let moved = cloud
            .value
            .fleet
            .groups()
            .filter(|group| roll.groups.get(&group.name).is_some_and(|run| run.target != group.target));
        moved.for_each(|group| memory.surveys.disturb(&group.name));
    }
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
        context.health()?;
    }
    context.fresh_cloud()
}

/// The first role with work left. One that a moved target reopens lets updates in flight finish.
fn current_role(roll: &Roll) -> Option<Role> {
    let busy = roll.groups.values().filter(|run| !run.begun.is_empty());
    busy.map(|run| run.role).min().or_else(|| first_unfinished_role(roll))
}

pub fn first_unfinished_role(roll: &Roll) -> Option<Role> {
    roll.groups.values().filter(|run| !run.finished).map(|run| run.role).min()
}
