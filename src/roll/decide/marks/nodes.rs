//! Marks on nodes: which are due, and which are no longer wanted.
//!
//! Every stale worker gets a soft taint, so that evicted pods do not land on a node that is next. The old and the new
//! node of a surge are shielded from cluster-autoscaler, which would otherwise remove whichever looks empty. In a retreat
//! the taint changes sides, so that pods leave the rejected image.

use std::collections::BTreeSet;

use crate::roll::action::ClusterAction;
use crate::roll::decide::engine::{Context, Ensured, Gate, On, wait, wait_turn};
use crate::roll::decide::gates::{cordons, slots};
use crate::roll::fleet::{Lifecycle, Role};
use crate::roll::health::HealthChecker;
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::{Roll, Update};
use crate::roll::wait::WaitKind;

/// Keeps a sweep over thousands of nodes from flooding the API server.
pub(super) const CALLS_AT_ONCE: usize = 16;

/// The role whose stale nodes are tainted: a role of workers, from its first update on.
pub fn tainted_role(roll: &Roll, rolling: Option<Role>) -> Option<Role> {
    rolling.filter(|role| {
        !role.is_serial() && !roll.strategy.cloud_only && roll.groups_of(*role).any(|(_, group)| group.touched)
    })
}

/// Shields the old node before its surge. By that shield, a roll without this journal also knows the surge for ours.
pub fn ensure_shielded(cx: &Context<'_>, id: &InstanceId) -> Ensured {
    let Some(host) = cx.health()?.host(id) else { return Ok(()) };
    let (node, marks) = (host.node.reference(), BTreeSet::from([Mark::SoftTaint, Mark::ScaleDownShield]));
    if cx.roll.ledger.has_marked(id, &node, &marks) {
        return Ok(());
    }
    cx.send(ClusterAction::Mark { instance: id.clone(), node, marks })
}

/// The gate before a drain: the sweep has tainted every other stale node of the role.
pub fn require_stale_nodes_tainted(cx: &Context<'_>, health: &HealthChecker<'_>, role: Role) -> Gate {
    let (roll, taint) = (cx.roll, BTreeSet::from([Mark::SoftTaint]));
    let tainted = tainted_role(roll, Some(role));
    let groups =
        tainted.into_iter().flat_map(|role| roll.groups_of(role)).filter(|(name, _)| !cx.memory().is_tainted(name));
    let lacks_taint = |id| {
        due(roll, id, tainted) == Some(Mark::SoftTaint)
            && health.host(id).is_some_and(|host| !roll.ledger.has_marked(id, &host.node.reference(), &taint))
    };
    if groups.flat_map(|(_, group)| &group.open).any(lacks_taint) {
        return wait(WaitKind::Call, On::OwnWork, "the other stale nodes to be tainted");
    }
    Ok(())
}

/// Removes the node's unwanted marks, and places the one that is due.
pub(super) fn ensure_marks(cx: &Context<'_>, id: &InstanceId, tainted: Option<Role>) -> Ensured {
    let ledger = &cx.roll.ledger;
    let send = |action: ClusterAction| {
        if ledger.calls_in_flight() < CALLS_AT_ONCE { cx.send(action) } else { wait_turn("other calls to finish") }
    };
    if let Some(marked) = ledger.nodes.get(id).filter(|_| !cx.roll.strategy.cloud_only) {
        let marks: BTreeSet<Mark> = marked.intended.iter().copied().filter(|mark| !is_wanted(cx, id, *mark)).collect();
        if !marks.is_empty() {
            cx.health()?;
            return send(ClusterAction::Unmark { instance: id.clone(), node: marked.node.clone(), marks });
        }
    }
    let host = cx.health().ok().and_then(|health| health.host(id));
    let (Some(mark), Some(host)) = (due(cx.roll, id, tainted), host) else { return Ok(()) };
    let (node, marks) = (host.node.reference(), BTreeSet::from([mark]));
    if ledger.has_marked(id, &node, &marks) {
        Ok(())
    } else {
        send(ClusterAction::Mark { instance: id.clone(), node, marks })
    }
}

/// The mark that the sweep itself keeps on an instance's node.
fn due(roll: &Roll, id: &InstanceId, tainted: Option<Role>) -> Option<Mark> {
    let is_rolling = |update: &Update| {
        roll.is_going_ahead(update) && roll.groups.get(&update.group).is_some_and(|group| Some(group.role) == tainted)
    };
    if is_avoided(roll, id) || (roll.updates.get(id).is_some_and(is_rolling) && !roll.is_leaving(id)) {
        Some(Mark::SoftTaint)
    } else {
        roll.open_claim(id).is_some_and(is_rolling).then_some(Mark::ScaleDownShield)
    }
}

fn is_avoided(roll: &Roll, id: &InstanceId) -> bool {
    roll.retreat.as_ref().is_some_and(|retreat| retreat.avoided.contains(id)) && !roll.is_leaving(id)
}

pub(super) fn is_wanted(cx: &Context<'_>, id: &InstanceId, mark: Mark) -> bool {
    let roll = cx.roll;
    match (roll.open_claim(id), roll.updates.get(id)) {
        _ if mark == Mark::SoftTaint && is_avoided(roll, id) => true,
        // The replacement of an update that is being undone is the surplus, and may be draining.
        (Some(replaced), _) if replaced.is_undoing() => !roll.has_given_up_on(replaced),
        (Some(replaced), _) => mark == Mark::ScaleDownShield && roll.is_going_ahead(replaced),
        (None, Some(update)) if roll.is_going_ahead(update) => {
            // An adopted cordon on a member that waits for its turn would keep the cluster from validating. One on a
            // worker may take the room that the updates ahead of it need.
            let is_member = roll.groups.get(&update.group).is_some_and(|group| group.role.is_serial());
            let takes_room = || slots::is_short_of_room(roll, &update.group) || cordons::are_in_the_way(roll);
            let is_in_the_way = || is_member || (mark != Mark::ScaleDownShield && takes_room());
            mark == Mark::SoftTaint || !update.is_queued() || (update.tries.skips == 0 && !is_in_the_way())
        }
        // The shield stays for as long as the surge does, so that a later roll knows the Standby for ours.
        (None, Some(update)) if update.is_undoing() && update.replaces_first() => {
            let old = || cx.group(&update.group).ok()?.instances.get(id);
            mark == Mark::ScaleDownShield
                && (!roll.has_given_up_on(update) || old().is_some_and(|old| old.lifecycle == Lifecycle::Standby))
        }
        // An abort has yet to take that surge over, and only the shield tells it to.
        (None, Some(update)) if update.is_queued() => {
            mark == Mark::ScaleDownShield && update.tries.last_put_back.is_none() && is_shielded_in_standby(cx, update)
        }
        (None, _) => false,
    }
}

/// For a queued update: whether its instance is in a Standby that an earlier roll began.
pub fn is_shielded_in_standby(cx: &Context<'_>, update: &Update) -> bool {
    let old = cx.group(&update.group).ok().and_then(|group| group.instances.get(&update.instance));
    cx.roll.ledger.may_have_marked(&update.instance, Mark::ScaleDownShield)
        && old.is_some_and(|old| matches!(old.lifecycle, Lifecycle::EnteringStandby | Lifecycle::Standby))
}
