//! `--max-draining`: how many nodes of the cluster may be cordoned at once, whoever cordoned them.
//!
//! An update takes its turn as it enters Draining, and gives it up when AWS accepts the termination. The cordon itself
//! is checked again, because others may cordon a node meanwhile, and because the surplus of an undo takes no turn.

use std::collections::BTreeSet;

use crate::roll::action::Call;
use crate::roll::cluster::Node;
use crate::roll::decide::engine::{Context, Gate, On, wait, wait_turn};
use crate::roll::health::{HealthChecker, cordoned_nodes};
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::Roll;
use crate::roll::text::list;
use crate::roll::wait::{Subject, WaitKind};

/// The gate before an update enters Draining.
pub fn require_turn(cx: &Context<'_>, health: &HealthChecker<'_>, id: &InstanceId) -> Gate {
    require_turn_left(cx, health, id)?;
    require_room_beside(cx, health, id, &turns_taken(cx))?;
    // The live reads that follow take a moment. Those behind it in this tick need not make them in vain.
    cx.promise_turn(id);
    Ok(())
}

/// The part of `require_turn` that is cheap enough for every update that has booted ahead to ask on every tick.
pub fn require_turn_left(cx: &Context<'_>, health: &HealthChecker<'_>, id: &InstanceId) -> Gate {
    let Some(most) = cap_for(cx, health, id) else { return Ok(()) };
    // Only in an interlude can a drain be dormant, and counting the rest one by one would cost too much.
    let roll = cx.roll;
    let drains = if roll.interlude.is_some() { roll.active_drains().count() } else { roll.draining.len() };
    let promised = cx.turns_promised();
    if drains + promised.len() >= most && !promised.contains(id) { wait_for_turn(most) } else { Ok(()) }
}

/// The gate before a cordon.
pub fn require_room(cx: &Context<'_>, health: &HealthChecker<'_>, id: &InstanceId) -> Gate {
    require_room_beside(cx, health, id, &BTreeSet::new())
}

/// Whether the roll is held up by cordons that no update in flight is going to lift.
pub fn are_in_the_way(roll: &Roll) -> bool {
    roll.strategy.max_draining.is_some() && roll.deadlines.values().any(|waits| waits.contains_key(&WaitKind::Cordons))
}

/// A node that is cordoned already adds nothing. One that is down disrupts nothing, and the drains may be waiting for it
/// to be replaced.
fn cap_for(cx: &Context<'_>, health: &HealthChecker<'_>, id: &InstanceId) -> Option<usize> {
    let (most, node) = (cx.roll.strategy.max_draining?, health.host(id)?.node);
    (node.ready && !node.is_cordoned()).then_some(most as usize)
}

fn turns_taken(cx: &Context<'_>) -> BTreeSet<InstanceId> {
    cx.roll.active_drains().map(|update| &update.instance).chain(&*cx.turns_promised()).cloned().collect()
}

/// `turns` are the instances that count although they may not be cordoned yet.
fn require_room_beside(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    id: &InstanceId,
    turns: &BTreeSet<InstanceId>,
) -> Gate {
    let (roll, Some(most), Some(kube)) = (cx.roll, cap_for(cx, health, id), health.kube) else { return Ok(()) };
    let is_shown = |other: &InstanceId| health.host(other).is_some_and(|host| host.node.is_cordoned());
    let last_change = |other: &InstanceId| roll.ledger.attempt(&Call::Marks(other.clone()));
    // A node that the ledger has as cordoned may be gone, or a person may have uncordoned it.
    let is_lifted = |other: &InstanceId| {
        let is_seen = || last_change(other).is_none_or(|last| last.succeeded() && cx.is_cache_as_of(last.at));
        health.host(other).is_none_or(|host| !host.node.is_cordoned() && is_seen())
    };
    let marked = roll.ledger.nodes.iter().filter(|(_, marked)| marked.intended.contains(&Mark::Cordon));
    let mut own: BTreeSet<&InstanceId> =
        marked.map(|(other, _)| other).filter(|it| !is_lifted(it)).chain(turns).collect();
    own.remove(id);
    let is_others = |node: &&Node| {
        node.instance.as_ref().is_none_or(|other| other != id && !own.contains(other) && !roll.is_terminated(other))
    };
    let others: Vec<&Node> = cordoned_nodes(health.fleet, kube.cache).filter(is_others).collect();
    if own.len() + others.len() < most {
        return cx.require_current_cache(health);
    }
    let is_under_way = |other| is_shown(other) || last_change(other).is_some_and(|last| last.outcome.is_none());
    if own.iter().any(|other| turns.contains(other) || (is_under_way(other) && is_being_worked_on(roll, other))) {
        return wait_for_turn(most);
    } else if !own.iter().all(|other| is_shown(other)) {
        cx.require_synced_cache()?;
    }
    let nodes = list(own.iter().map(|other| &***other).chain(others.iter().map(|node| &*node.name)));
    wait(WaitKind::Cordons, On::Watch, format!("room under --max-draining {most}; cordoned already: {nodes}"))
}

/// Whether the cordon belongs to an update that will end it, or pass a deadline of its own.
fn is_being_worked_on(roll: &Roll, id: &InstanceId) -> bool {
    let update = roll.open_claim(id).or(roll.updates.get(id));
    update.is_some_and(|it| {
        (it.is_undoing() || roll.draining.contains(id)) && !roll.is_dormant(it) && !roll.has_given_up_on(it)
    }) && !roll.given_up.contains_key(&Subject::NodeMarks(id.clone()))
}

fn wait_for_turn(most: usize) -> Gate {
    wait_turn(format!("its turn to drain, under --max-draining {most}"))
}
