//! The decider: from a roll's state and the latest reads, the events that happen next.
//!
//! It runs on every tick and works everything out afresh, so a step that a crash lost is simply derived again. Roles go
//! one after the other: bastions, the control plane, API servers, workers. Within a role, each instance goes through
//! the phases in `phases/`. This file and that folder are the policy. The layers below it import only downwards:
//!
//! | Layer | Holds |
//! |---|---|
//! | `follow`, `alerts`, `retreat` | Whether the moved pods serve again and the alerts stay quiet, and what happens if not |
//! | `queue`, `order`, `roles`, `group`, `stop`, `phases/` | Whose turn it is; a role's start; a group's end; what precedes a halt; what each phase requires |
//! | `replan/` | Keeping the plan true: the right cluster, moved targets, newly stale instances, zones, warm pools |
//! | `surge/` | Standby and growing, each with its undo |
//! | `drain/` | Cordon, leave load balancers, evict, terminate; the user's hooks |
//! | `marks/` | Placing and removing marks on nodes, pods and groups |
//! | `gates/` | Conditions that wait or halt, and never act |
//! | `facts/` | What the reads and the roll's own calls add up to |
//! | `engine/` | Steps, deadlines, retries, and how new a read must be |
//!
//! A function's name says what it may do: `is_*` only looks, `require_*` may wait or halt, and `ensure_*` may also act.
//! `Ok` means "that holds, go on". To act is to return `Err`: `record`, `attempt`, `transition` and `finish` end the step
//! with an event, which is folded in, and the step then runs again from the top. `engine/step.rs` has the details.
//!
//! | Word | Means |
//! |---|---|
//! | target | The launch template version that a group would launch now. An instance on another is *stale* |
//! | serial | Of bastions and the control plane: one at a time, and terminated before its replacement is launched |
//! | surge | To launch the replacement first. `Method` lists the ways in which an update can go |
//! | turn | One of the `--max-draining` places. A surge that waits for one has *booted ahead* |
//! | set aside | In Standby or detached, so that the group launches another |
//! | mark | Something temporary that the roll must remove: a taint, a cordon, a tag, a suspended process |
//! | shield | The mark that keeps the cluster autoscaler from removing a node |
//! | workload | The pods of one controller. It is *followed* from its first eviction until the *successors* serve |
//! | canary | A group's first update. Its node drains alone, and stays until its pods have *soaked* on the image |
//! | release | To take a pod out of its ReplicaSet, so that its successor starts beside it |
//! | interlude | A run that only does what `replace` has *requested* in a stopped roll. Other updates are *dormant* |
//! | put back | To undo an update, so that its instance serves as before and is queued again |

mod alerts;
mod drain;
mod engine;
mod facts;
mod follow;
mod gates;
mod group;
mod marks;
mod order;
mod phases;
mod queue;
mod replan;
mod retreat;
mod roles;
mod stop;
mod surge;

use self::engine::{Context, Decided, Driver, Ensured, Step, record};
pub use self::engine::{Decision, Memory, Waiting};
use self::gates::{slots, workloads};
use self::phases::{awaiting_replacement, draining, queued, shutting_down, surging, undoing, validating};
use crate::roll::event::{Event, UndoReason};
use crate::roll::fleet::Role;
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::state::{Phase, Roll, Status, Update};
use crate::roll::time::Timestamp;
use crate::roll::wait::Subject;
use crate::roll::world::World;

/// One tick. The events that it returns are already folded into `roll`.
pub fn decide(roll: &mut Roll, world: &World<'_>, memory: &mut Memory, now: Timestamp) -> Decided<Decision> {
    let mut driver = Driver::new(roll, world, std::mem::take(memory), now);
    if driver.run(&Subject::Roll, replan::identity::ensure_access)? && replan::check_overtaken_once(&mut driver)? {
        driver.run_or_rest(Subject::Workloads, follow::step)?;
        match driver.roll().status() {
            Status::Running if driver.roll().retreat.is_some() => retreat::advance(&mut driver)?,
            Status::Running => advance(&mut driver)?,
            Status::Aborting => abort(&mut driver)?,
            _ => {}
        }
    }
    stop::advance(&mut driver)?;
    // A step that must rule out a lagging read of AWS has asked for a tag, and waits for a read that shows it.
    marks::write_barriers(&mut driver)?;
    let mut decision;
    (decision, *memory) = driver.finish()?;
    decision.needs.alerts = roll.strategy.alert_sources().filter(|_| !roll.is_undoing_all());
    Ok(decision)
}

/// What happens next to one instance.
fn step(cx: &Context<'_>, update: &Update) -> Ensured {
    let group = || cx.group(&update.group);
    match &update.phase {
        Phase::Queued => queued::step(cx, group()?, update),
        Phase::Surging { run } => surging::step(cx, group()?, update, run),
        Phase::Draining { run, .. } => draining::step(cx, group()?, update, run),
        Phase::ShuttingDown { .. } => shutting_down::step(cx, group()?, update),
        Phase::AwaitingReplacement { run } => awaiting_replacement::step(cx, group()?, update, run),
        Phase::Validating { run } => validating::step(cx, group()?, update, run),
        Phase::Undoing { step, .. } => undoing::step(cx, update, *step),
        Phase::Done { .. } => Ok(()),
    }
}

/// Brings the plan and the marks up to date, and then rolls the current role.
fn advance(driver: &mut Driver<'_>) -> Decided {
    // The command may be moving any launch template, and a halt would kill it half way.
    if let Some(role) = roles::with_command_running(driver.roll()) {
        return driver.run(&Subject::Roll, |cx| roles::ensure_prepared(cx, role)).map(drop);
    }
    driver.run(&Subject::Roll, alerts::step)?;
    if driver.roll().retreat.is_some() || !driver.roll().status().is_active() {
        return Ok(());
    }
    let mut role = queue::current_role(driver.roll());
    let mut queues = queue::at_work(&driver.context(), role);
    let is_tainting = marks::nodes::tainted_role(driver.roll(), role).is_some();
    driver.memory().note_role(role, is_tainting);
    let earlier = roles::groups_before_unprepared(driver.roll());
    if replan::replan(driver, queues.iter().flatten().chain(&earlier))? {
        role = queue::current_role(driver.roll());
        queues = queue::at_work(&driver.context(), role);
    }
    let is_tidy = marks::sweep(driver, role)?;

    let Some(role) = role else { return if is_tidy { finish(driver) } else { Ok(()) } };
    if queue::unprepared_role(driver.roll()).is_some() {
        return if is_tidy { roles::prepare(driver, role) } else { Ok(()) };
    }
    if is_tidy && driver.roll().interlude.is_none() {
        driver.run(&Subject::Roll, |cx| Ok(queue::require_more_than_skipped(cx.roll, role)?))?;
    }
    for groups in &queues {
        let before = driver.recorded();
        if groups.iter().all(|name| replan::is_planned(&driver.context(), name)) {
            advance_queue(driver, groups, role)?;
        }
        if driver.recorded() > before {
            groups.iter().for_each(|name| driver.memory().mark_dirty(name));
        }
    }
    Ok(())
}

/// Completes a roll that has no role left, or stops one again whose interlude is over.
fn finish(driver: &mut Driver<'_>) -> Decided {
    let is_interlude = driver.roll().interlude.is_some();
    if is_interlude || driver.roll().groups.keys().all(|name| replan::is_planned(&driver.context(), name)) {
        driver.run(&Subject::Roll, |cx| {
            workloads::require_all_serving(cx)?;
            if is_interlude {
                return record(Event::InterludeEnded);
            }
            gates::alerts::require_quiet(cx)?;
            end(cx, Event::Completed)
        })?;
    }
    Ok(())
}

/// Steps the updates in flight, begins as many more as there are slots, and finishes the groups that are done.
fn advance_queue(driver: &mut Driver<'_>, groups: &[GroupName], role: Role) -> Decided {
    for name in groups {
        driver.run(&Subject::Group(name.clone()), |cx| group::ensure_proof_noted(cx, name))?;
        let in_flight = order::of_those_in_flight(&driver.context(), name);
        for id in in_flight {
            driver.run_or_rest(Subject::Update(id.clone()), |cx| {
                cx.roll.updates.get(&id).map_or(Ok(()), |it| step(cx, it))
            })?;
        }
    }
    // Looking at every queued instance is most of a tick's cost, so a full and healthy queue is idle for a while.
    let (now, Some(first)) = (driver.now(), groups.first()) else { return Ok(()) };
    let is_idle =
        !role.is_serial() && slots::are_all_taken(driver.roll(), first) && driver.memory().is_idle(first, now);
    if !is_idle && !rests_with_its_head(driver, first) {
        driver.memory().idle_queues.remove(first);
        if begin_queued(driver, groups, role)? {
            driver.memory().idle_queues.insert(first.clone(), now);
        }
    }
    if driver.roll().interlude.is_none() {
        for name in groups {
            driver.run(&Subject::Group(name.clone()), |cx| group::ensure_finished(cx, name))?;
        }
    }
    Ok(())
}

/// Nothing can begin before the head of the queue does.
fn rests_with_its_head(driver: &mut Driver<'_>, queue: &GroupName) -> bool {
    let head = driver.memory().waiting_heads.get(queue).cloned();
    let rests = head.is_some_and(|id| driver.goes_on_resting(&Subject::Update(id)));
    if !rests {
        driver.memory().waiting_heads.remove(queue);
    }
    rests
}

/// Begins updates from the head of the queue until one has to wait. True if all the rest only wait for a slot.
fn begin_queued(driver: &mut Driver<'_>, groups: &[GroupName], role: Role) -> Decided<bool> {
    let roll = driver.roll();
    let open = groups.iter().flat_map(|name| roll.open_updates(name));
    let only_requested = queue::is_out_of_turn(roll, role);
    let queued = open.filter(|update| update.is_queued() && (!only_requested || roll.is_requested(update)));
    let queued: Vec<InstanceId> = queued.map(|update| update.instance.clone()).collect();
    // These have nothing to react to, and lack only a slot.
    let mut ready = Vec::new();
    for id in &queued {
        if driver.run_update(id, step)? {
            ready.push(id.clone());
        }
    }
    if queue::next_role(driver.roll()) != Some(role) {
        return Ok(false);
    }
    let are_all_ready = ready.len() == queued.len();
    let candidates = order::of_those_queued(&driver.context(), ready, role);
    for candidate in &candidates {
        let id = &candidate.instance;
        driver.run_or_rest(Subject::Update(id.clone()), |cx| {
            let Some(update) = cx.roll.updates.get(id) else { return Ok(()) };
            // The driver asks again after each event, so an update that takes its slot goes on in the same tick.
            step(cx, update)?;
            if update.is_queued() { queued::take_slot(cx, cx.group(&update.group)?, update) } else { Ok(()) }
        })?;
        if driver.roll().updates.get(id).is_none_or(|update| update.run().is_none()) {
            let queue = groups.first().filter(|_| are_all_ready);
            driver.memory().waiting_heads.extend(queue.map(|queue| (queue.clone(), id.clone())));
            break;
        }
    }
    Ok(are_all_ready && candidates.iter().all(|candidate| candidate.is_available))
}

/// Puts back every instance that is not terminated, in all groups at once, and removes every mark.
fn abort(driver: &mut Driver<'_>) -> Decided {
    let has_given_up = |driver: &Driver<'_>| driver.roll().given_up.contains_key(&Subject::Roll);
    if !has_given_up(driver) {
        let is_undone = undoing::undo_all(driver, UndoReason::Abort)?;
        // The sweep comes second, because undoing an update frees its marks.
        if marks::sweep(driver, None)? && is_undone {
            driver.run(&Subject::Roll, |cx| end(cx, Event::Aborted))?;
        }
    }
    // An abort that has given up on reading AWS can undo nothing more, and ends without that last read.
    if has_given_up(driver) && driver.roll().status() == Status::Aborting {
        driver.record(Event::Aborted)?;
    }
    Ok(())
}

/// Ends the roll, on a fresh read: the last chance to see a moved target, or marks that this journal does not know.
fn end(cx: &Context<'_>, ending: Event) -> Ensured {
    // A roll that has never reached Kubernetes has not seen the marks on its nodes, so it waits for that too.
    if cx.roll.identity.is_none() {
        cx.health()?;
    }
    let images = facts::images::count(cx)?;
    cx.require_fresh_cloud()?;
    Err(Step::Record(vec![Event::ImagesCounted { groups: images }, ending]))
}
