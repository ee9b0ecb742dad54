//! The sweep over all marks, on the groups that may have changed since the last one.

use std::collections::BTreeSet;

use super::nodes::CALLS_AT_ONCE;
use super::{adopt, groups, nodes, pods};
use crate::roll::decide::engine::{Context, Decided, Driver};
use crate::roll::fleet::Role;
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::marks::Mark;
use crate::roll::state::MarkedNode;
use crate::roll::wait::Subject;

/// True when no mark waits to be placed or removed. `role` is the one being rolled, or none when the roll is ending.
pub fn sweep(driver: &mut Driver<'_>, role: Option<Role>) -> Decided<bool> {
    let now = driver.now();
    let (roll, memory) = driver.roll_and_memory();
    if role.is_none() {
        memory.to_sweep.mark_all_dirty();
    }
    let (tainted, due) = (nodes::tainted_role(roll, role), memory.to_sweep.due(roll, now));
    let mut done = true;
    for name in &due {
        // No mark can be changed until a call has finished. Updates in flight must still know of others' marks.
        let must_wait = role.is_some() && driver.roll().ledger.calls_in_flight() >= CALLS_AT_ONCE;
        if !must_wait || driver.roll().in_flight(name).next().is_some() {
            for event in adopt::foreign_marks(&driver.context(), name) {
                if driver.roll().status().is_active() {
                    driver.record(event)?;
                }
            }
        }
        if must_wait {
            done = false;
            continue;
        }
        let is_tidy = sweep_nodes(driver, worth_a_look(&driver.context(), name, tainted), tainted)?.is_empty();
        if is_tidy && driver.context().health().is_ok() {
            driver.memory().to_sweep.mark_clean(name);
        }
        done &= is_tidy;
    }
    let roll = driver.roll();
    let others = if role.is_none() {
        // This includes the nodes of instances that no group lists any more.
        roll.ledger.nodes.keys().chain(roll.retreat.iter().flat_map(|retreat| &retreat.avoided)).cloned().collect()
    } else {
        // Also in a clean group, a replacement is shielded the moment that it joins, or its update's rest ends.
        let busy =
            roll.groups.iter().filter(|(name, group)| !group.begun.is_empty() && due.binary_search(name).is_err());
        let cx = driver.context();
        let memory = cx.memory();
        let begun = busy.flat_map(|(_, group)| &group.begun);
        let awake = begun.filter(|id| !memory.is_resting(&Subject::Update((*id).clone()), now));
        let updates = awake.filter_map(|id| roll.updates.get(id));
        let nodes = updates.flat_map(|update| [&update.instance].into_iter().chain(update.replacement()));
        nodes.chain(&memory.untidy_nodes).cloned().collect()
    };
    let untidy = sweep_nodes(driver, others, tainted)?;
    done &= untidy.is_empty();
    driver.memory().untidy_nodes = untidy;
    done &= driver.run(&Subject::PodMarks, |cx| pods::ensure_restored(cx, false))?;
    let roll = driver.roll();
    // An update that an abort has given up on may have left an instance out of its load balancers.
    let given_up = roll.given_up.keys().filter_map(|subject| match subject {
        Subject::Update(id) => Some(&roll.updates.get(id)?.group),
        _ => None,
    });
    let marked: BTreeSet<GroupName> = roll.ledger.groups.keys().chain(given_up).cloned().collect();
    for name in marked {
        done &= driver.run(&Subject::GroupMarks(name.clone()), |cx| groups::ensure_released(cx, &name))?;
    }
    Ok(done)
}

/// Returns those whose marks are not yet as they should be.
fn sweep_nodes(
    driver: &mut Driver<'_>,
    instances: BTreeSet<InstanceId>,
    tainted: Option<Role>,
) -> Decided<Vec<InstanceId>> {
    let mut untidy = Vec::new();
    for id in instances {
        if !driver.run(&Subject::NodeMarks(id.clone()), |cx| nodes::ensure_marks(cx, &id, tainted))? {
            untidy.push(id);
        }
    }
    Ok(untidy)
}

/// The group's instances whose nodes have a mark or may need one.
fn worth_a_look(cx: &Context<'_>, name: &GroupName, tainted: Option<Role>) -> BTreeSet<InstanceId> {
    let roll = cx.roll;
    let Some(progress) = roll.groups.get(name) else { return BTreeSet::new() };
    let is_marked = |id: &&InstanceId| roll.ledger.nodes.contains_key(id);
    // Most only wait for their turn, with their taint on.
    let only_waits = |id: &InstanceId| {
        let has_only_taint = |marked: &MarkedNode| {
            let node = cx.world.cluster.as_ref().ok().and_then(|(view, _)| view.node(&marked.node.name));
            marked.intended.len() == 1
                && marked.confirmed.contains(&Mark::SoftTaint)
                && node.is_some_and(|node| node.uid == marked.node.uid)
        };
        roll.ledger.nodes.get(id).is_some_and(has_only_taint)
            && roll.updates.get(id).is_some_and(|update| roll.is_going_ahead(update))
    };
    let in_updates = progress.open.iter().chain(roll.in_flight(name).filter_map(|update| update.replacement()));
    let in_updates = in_updates.filter(|id| (tainted == Some(progress.role) || is_marked(id)) && !only_waits(id));
    let listed = cx.group(name).into_iter().flat_map(|group| group.instances.iter()).map(|instance| &instance.id);
    in_updates.chain(listed.filter(|id| !progress.open.contains(id)).filter(is_marked)).cloned().collect()
}
