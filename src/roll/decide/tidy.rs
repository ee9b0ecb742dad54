//! The sweep: taints and shields nodes, takes over a lost roll's marks, and removes those not wanted.

use std::collections::BTreeSet;

use super::context::Context;
use super::driver::{Driver, Ran};
use super::group_marks;
use super::step::{Flow, Step};
use crate::roll::action::{Call, ClusterAction};
use crate::roll::event::{Event, State};
use crate::roll::fleet::{GroupMarks, Lifecycle, Process, Role};
use crate::roll::health::HealthChecker;
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::marks::Mark;
use crate::roll::state::{MarkedNode, Roll, Status, Update};
use crate::roll::wait::{Subject, WaitKind};

/// Keeps a sweep over thousands of nodes from flooding the API server.
const CALLS_AT_ONCE: usize = 16;

/// True when no mark waits to be placed or removed. `role` is the one being rolled.
pub fn sweep(driver: &mut Driver<'_>, role: Option<Role>) -> Ran<bool> {
    let now = driver.now();
    let (roll, memory) = driver.recall();
    if role.is_none() {
        memory.sweeps.disturb_all();
    }
    let (steering, due) = (steering(roll, role), memory.sweeps.due(roll, now));
    let mut done = true;
    for name in &due {
        // A group with updates in flight may have a replacement to shield.
        let can_wait = role.is_some() && driver.roll().in_flight(name).next().is_none();
        if can_wait && driver.roll().ledger.calls_in_flight() >= CALLS_AT_ONCE {
            done = false;
            continue;
        }
        for event in inherited(&driver.context(), name) {
            if driver.roll().status().is_active() {
                driver.record(event)?;
            }
        }
        let is_tidy = sweep_nodes(driver, marked_or_due(&driver.context(), name, steering), steering)?;
        if is_tidy && driver.context().health().is_ok() {
            driver.recall().1.sweeps.settle(name);
        }
        done &= is_tidy;
    }
    let roll = driver.roll();
    let others = if role.is_none() {
        // Also those of instances that no group lists any more.
        roll.ledger.nodes.keys().cloned().collect()
    } else {
        // A replacement is shielded the moment it joins.
        let busy = roll.groups.iter().filter(|(name, run)| !run.begun.is_empty() && due.binary_search(name).is_err());
        let updates = busy.flat_map(|(name, _)| roll.in_flight(name));
        updates.flat_map(|update| [&update.instance].into_iter().chain(&update.replacement)).cloned().collect()
    };
    done &= sweep_nodes(driver, others, steering)?;
    let roll = driver.roll();
    let marked = roll.ledger.groups.iter().filter(|(_, marks)| **marks != GroupMarks::default()).map(|(name, _)| name);
    let waiting = roll
        .deadlines
        .keys()
        .filter_map(|subject| if let Subject::GroupMarks(name) = subject { Some(name) } else { None });
    let groups: BTreeSet<GroupName> = marked.chain(waiting).cloned().collect();
    for name in groups {
        done &= driver.run(&Subject::GroupMarks(name.clone()), |context| group_marks::release(context, &name))?;
    }
    Ok(done)
}

fn sweep_nodes(driver: &mut Driver<'_>, instances: BTreeSet<InstanceId>, steering: Option<Role>) -> Ran<bool> {
    let mut done = true;
    for id in instances {
        done &= driver.run(&Subject::NodeMarks(id.clone()), |context| node(context, &id, steering))?;
    }
    Ok(done)
}

/// Marks in the group that this journal never made.
fn inherited(context: &Context<'_, '_>, name: &GroupName) -> Vec<Event> {
    let (roll, ledger) = (context.roll, &context.roll.ledger);
    let mut events = Vec::new();
    // Without the Lease, these could be the marks of a roll that is running elsewhere.
    let Ok(health) = context.health() else { return events };
    let Ok(group) = context.group(name) else { return events };
    let held = ledger.groups.get(name);
    let is_new = |process: &&Process| {
        ledger.attempt(&Call::Process(name.clone(), **process)).is_none()
            && held.is_none_or(|held| !held.suspended.contains(process))
    };
    let marks = GroupMarks {
        suspended: group.marks.suspended.iter().filter(is_new).copied().collect(),
        raised_max: group.marks.raised_max.filter(|_| {
            ledger.attempt(&Call::Max(name.clone())).is_none() && held.is_none_or(|held| held.raised_max.is_none())
        }),
        grown: group
            .marks
            .grown
            .clone()
            .into_iter()
            .filter(|(id, _)| {
                ledger.attempt(&Call::ForgetGrowth(id.clone())).is_none()
                    && held.is_none_or(|held| !held.grown.contains_key(id))
            })
            .collect(),
    };
    if marks != GroupMarks::default() {
        events.push(Event::GroupMarksInherited { group: name.clone(), marks });
    }
    for id in group.instances.live().map(|instance| &instance.id).filter(|id| !ledger.nodes.contains_key(id)) {
        let Some(node) = health.host(id).map(|host| host.node).filter(|node| !node.marks.ours.is_empty()) else {
            continue;
        };
        // A node that the ledger has let go of may still be marked in a lagging cache.
        let known = ledger.attempt(&Call::Marks(id.clone())).is_some();
        let going =
            ledger.succeeded(&Call::Terminate(id.clone())) || roll.updates.get(id).is_some_and(|update| update.gone);
        if !known && !going {
            events.push(Event::NodeMarksInherited {
                instance: id.clone(),
                node: node.reference(),
                marks: node.marks.ours.clone(),
            });
        }
    }
    events
}

/// The role whose stale nodes are tainted: a role of workers, from its first update on.
pub fn steering(roll: &Roll, role: Option<Role>) -> Option<Role> {
    role.filter(|role| {
        !role.is_serial() && !roll.strategy.cloud_only && roll.groups_of(*role).any(|(_, run)| run.touched)
    })
}

fn marked_or_due(context: &Context<'_, '_>, name: &GroupName, steering: Option<Role>) -> BTreeSet<InstanceId> {
    let roll = context.roll;
    let Some(run) = roll.groups.get(name) else { return BTreeSet::new() };
    let replacements = roll.in_flight(name).filter_map(|update| update.replacement.as_ref());
    let listed = context.group(name).into_iter().flat_map(|group| group.instances.iter()).map(|instance| &instance.id);
    let is_marked = |id: &&InstanceId| roll.ledger.nodes.contains_key(id);
    let open = run.open.iter().chain(replacements).filter(|id| steering == Some(run.role) || is_marked(id));
    // Most are only waiting for their turn, with their taint on.
    let is_settled = |id: &InstanceId| {
        let has_only_taint =
            |marked: &MarkedNode| marked.intended.len() == 1 && marked.confirmed.contains(&Mark::SoftTaint);
        let is_same_node = |marked: &MarkedNode| {
            context
                .world
                .cluster
                .as_ref()
                .is_ok_and(|(view, _)| view.node(&marked.node.name).is_some_and(|node| node.uid == marked.node.uid))
        };
        roll.ledger.nodes.get(id).is_some_and(|marked| has_only_taint(marked) && is_same_node(marked))
            && roll.updates.get(id).is_some_and(|update| is_live(roll, update))
    };
    open.filter(|id| !is_settled(id))
        .chain(listed.filter(|id| !run.open.contains(id)).filter(is_marked))
        .cloned()
        .collect()
}

pub fn is_live(roll: &Roll, update: &Update) -> bool {
    roll.status() == Status::Running
        && update.state != State::Done
        && update.withdrawal.is_none()
        && !update.is_given_up()
}

/// The mark that the sweep itself keeps on an instance's node.
fn due(roll: &Roll, id: &InstanceId, steering: Option<Role>) -> Option<Mark> {
    let steers = |update: &Update| {
        is_live(roll, update) && roll.groups.get(&update.group).is_some_and(|run| Some(run.role) == steering)
    };
    if roll.updates.get(id).is_some_and(|update| steers(update) && !roll.is_leaving(id)) {
        Some(Mark::SoftTaint)
    } else {
        roll.open_claim(id).is_some_and(steers).then_some(Mark::ScaleDownShield)
    }
}

fn is_wanted(context: &Context<'_, '_>, id: &InstanceId, mark: Mark) -> bool {
    let roll = context.roll;
    let undoing = |update: &Update| !roll.given_up.contains_key(&Subject::Update(update.instance.clone()));
    let standing_by = |update: &Update| {
        context.group(&update.group).is_ok_and(|group| {
            group.instances.get(&update.instance).is_some_and(|instance| instance.lifecycle == Lifecycle::Standby)
        })
    };
    if let Some(update) = roll.open_claim(id) {
        return if update.withdrawal.is_some() {
            undoing(update)
        } else {
            mark == Mark::ScaleDownShield && is_live(roll, update)
        };
    }
    // By the shield, a roll without this journal knows a Standby instance for ours.
    let identifies = |update: &Update| {
        update.withdrawal.is_some() && update.replaces_first() && (undoing(update) || standing_by(update))
    };
    roll.updates.get(id).is_some_and(|update| {
        // An inherited cordon on a member that waits its turn would keep the cluster from validating.
        let keeps_all = update.start.is_some()
            || (update.skips == 0 && !roll.groups.get(&update.group).is_some_and(|run| run.role.is_serial()));
        (is_live(roll, update) && (keeps_all || mark == Mark::SoftTaint))
            || (mark == Mark::ScaleDownShield && identifies(update))
    })
}

fn node(context: &Context<'_, '_>, id: &InstanceId, steering: Option<Role>) -> Flow {
    let roll = context.roll;
    let throttled = |action: ClusterAction| {
        if roll.ledger.calls_in_flight() >= CALLS_AT_ONCE {
            Ok(Step::wait(WaitKind::Turn, "other calls to finish"))
        } else {
            context.send(action)
        }
    };
    if let Some(marked) = roll.ledger.nodes.get(id).filter(|_| !roll.strategy.cloud_only) {
        let marks: BTreeSet<Mark> =
            marked.intended.iter().copied().filter(|mark| !is_wanted(context, id, *mark)).collect();
        if !marks.is_empty() {
            context.health()?;
            return throttled(ClusterAction::Unmark { instance: id.clone(), node: marked.node.clone(), marks });
        }
    }
    let host = context.health().ok().and_then(|health| health.host(id));
    let (Some(mark), Some(host)) = (due(roll, id, steering), host) else { return Ok(Step::Idle) };
    let (node, marks) = (host.node.reference(), BTreeSet::from([mark]));
    if roll.ledger.has_marked(id, &node, &marks) {
        Ok(Step::Idle)
    } else {
        throttled(ClusterAction::Mark { instance: id.clone(), node, marks })
    }
}

/// The gate before a drain: its pods must not land on a node that is next.
pub fn stale_nodes_are_tainted(context: &Context<'_, '_>, health: &HealthChecker<'_>, role: Role) -> Flow<()> {
    let (roll, taint) = (context.roll, BTreeSet::from([Mark::SoftTaint]));
    let steering = steering(roll, Some(role));
    let mut stale = steering
        .into_iter()
        .flat_map(|role| roll.groups_of(role))
        .filter(|(name, _)| {
            !context.scratch.borrow().memory.phase.1 || !context.scratch.borrow().memory.sweeps.is_quiet(name)
        })
        .flat_map(|(name, _)| roll.open_updates(name))
        .map(|update| &update.instance);
    let lacks_it = |id| {
        due(roll, id, steering) == Some(Mark::SoftTaint)
            && health.host(id).is_some_and(|host| !roll.ledger.has_marked(id, &host.node.reference(), &taint))
    };
    if stale.any(lacks_it) { Err(Step::wait(WaitKind::Call, "the other stale nodes to be tainted")) } else { Ok(()) }
}
