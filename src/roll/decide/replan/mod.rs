//! Keeping the plan true to a world that moves: the right cluster, each group's pinned target, every stale instance.

pub mod identity;
mod overtaken;
pub mod stale;
mod targets;
pub mod warm_pool;
pub mod zones;

pub use self::targets::to_current_target;
use crate::roll::decide::engine::{Context, Decided, Driver, Ensured};
use crate::roll::fleet::GroupMarks;
use crate::roll::ids::GroupName;
use crate::roll::wait::Subject;

/// Once in each process, before anything else is done: checks whether another roll has finished this one's work.
pub fn check_overtaken_once(driver: &mut Driver<'_>) -> Decided<bool> {
    if !driver.memory().is_compared_with_world {
        driver.memory().is_compared_with_world = driver.run(&Subject::Roll, overtaken::ensure_noticed)?;
    }
    Ok(driver.memory().is_compared_with_world)
}

/// Compares groups with their plans: those `at_work` on every new read, any whose target has moved, and the rest in
/// turn. True if that changed a plan.
pub fn replan<'a>(driver: &mut Driver<'_>, at_work: impl Iterator<Item = &'a GroupName>) -> Decided<bool> {
    let (Some(cloud), now, start) = (driver.world().cloud, driver.now(), driver.recorded()) else { return Ok(false) };
    let (roll, memory) = driver.roll_and_memory();
    if memory.targets_read.replace(cloud.asked) != Some(cloud.asked) {
        let groups = cloud.value.fleet.groups();
        let moved =
            groups.filter(|group| roll.groups.get(&group.name).is_some_and(|pinned| pinned.target != group.target));
        moved.for_each(|group| memory.to_replan.mark_dirty(&group.name));
    }
    for name in at_work.filter(|name| memory.replanned_on.get(*name) != Some(&cloud.asked)) {
        memory.to_replan.mark_dirty(name);
    }
    for name in memory.to_replan.due(roll, now) {
        let before = driver.recorded();
        if driver.run(&Subject::Group(name.clone()), |cx| ensure_planned(cx, &name))? {
            driver.memory().to_replan.mark_clean(&name);
            driver.memory().replanned_on.insert(name.clone(), cloud.asked);
        }
        // A tag that the ledger lacks is adopted by the sweep, before an update can begin beside it.
        let tags =
            cloud.value.fleet.group(&name).map(|group| &group.marks).filter(|tags| **tags != GroupMarks::default());
        if driver.recorded() > before || tags.is_some_and(|tags| Some(tags) != driver.roll().ledger.groups.get(&name)) {
            driver.memory().to_sweep.mark_dirty(&name);
        }
    }
    Ok(driver.recorded() > start)
}

/// Whether the group's plan was found true on the latest read. Nothing is done in a group whose plan may be wrong.
pub fn is_planned(cx: &Context<'_>, name: &GroupName) -> bool {
    let memory = cx.memory();
    memory.to_replan.is_clean(name) && memory.replanned_on.get(name) == cx.world.cloud.map(|cloud| &cloud.asked)
}

fn ensure_planned(cx: &Context<'_>, name: &GroupName) -> Ensured {
    let Some(progress) = cx.roll.groups.get(name) else { return Ok(()) };
    let is_at_rest = cx.roll.interlude.is_some() || progress.is_on_request || !cx.roll.is_prepared(progress.role);
    if is_at_rest && !cx.roll.has_requests_in(name) {
        return Ok(());
    }
    let group = match cx.group(name) {
        Err(_) if progress.finished => return Ok(()),
        listed => listed?,
    };
    targets::ensure_pinned(cx, group, progress)?;
    // A request brings no other instance with it.
    if is_at_rest {
        return Ok(());
    }
    stale::ensure_updates(cx, group, progress)?;
    // A finished group with no instances gets no update when its target moves, but its warm pool goes stale too.
    if progress.finished && progress.superseded.is_some() { warm_pool::ensure_current(cx, group) } else { Ok(()) }
}
