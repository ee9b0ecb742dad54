//! Queued: the update waits for its turn. Nothing has been done to the instance, apart from a soft taint.

use super::live::check_live;
use crate::roll::decide::engine::{Context, Ensured, Gate, finish, record, wait_turn};
use crate::roll::decide::facts::presence::{Presence, presence};
use crate::roll::decide::facts::{baseline, desired, targets};
use crate::roll::decide::gates::{
    alerts, approval, balancers, capacity, cordons, launch, leases, quorum, slots, workloads,
};
use crate::roll::decide::marks::nodes;
use crate::roll::decide::replan::{stale, warm_pool};
use crate::roll::event::{Ending, Event, Method};
use crate::roll::fleet::{Group, Instance, Lifecycle};
use crate::roll::marks::Mark;
use crate::roll::state::Update;

/// Notices what others have done to the instance meanwhile. An update that this finds nothing for waits for `take_slot`.
pub fn step(cx: &Context<'_>, group: &Group, update: &Update) -> Ensured {
    if stale::is_needless(cx, group, update) {
        return finish(update, Ending::NoLongerStale);
    } else if update.is_skipped {
        if update.tries.last_put_back.is_none() {
            adopt_for_undo(cx, update)?;
        }
        return finish(update, Ending::Skipped);
    }
    let inherits_growth = desired::has_inherited_growth(cx.roll, group, update);
    let old = match presence(cx, group, &update.instance)? {
        Presence::Present(old) => old,
        _ if inherits_growth => return record_began(cx, group, update, Method::InheritedGrowth),
        Presence::Departing(_) | Presence::Gone => return record_began(cx, group, update, Method::Vanished),
        Presence::Elsewhere => return finish(update, Ending::LeftGroup),
    };
    // One whose drain was skipped belongs at the end of the queue, even if someone else's Standby keeps it set aside.
    let method = if old.lifecycle.is_set_aside() && !group.role.is_serial() && update.tries.skips == 0 {
        method_for_set_aside(cx, group, update, old)?
    } else if inherits_growth {
        Method::InheritedGrowth
    } else {
        return Ok(());
    };
    // Its surge has happened already, so it needs no free slot. Like any other, it needs consent to be drained.
    ensure_window_open(cx, group, update, old)?;
    slots::require_tries_left(update)?;
    approval::require_alone(cx.roll, group)?;
    approval::require_canary_alone(cx.roll, &group.name)?;
    ensure_approved(cx, update)?;
    record_began(cx, group, update, method)
}

/// Takes a slot for the update at the head of the queue. The slot decides whether it surges; a serial role never does.
pub fn take_slot(cx: &Context<'_>, group: &Group, update: &Update) -> Ensured {
    let Some(old) = group.instances.get(&update.instance) else { return Ok(()) };
    ensure_window_open(cx, group, update, old)?;
    slots::require_tries_left(update)?;
    require_put_back_shown(cx, group, update)?;
    let method = slots::require_slot(cx, group, old)?;
    ensure_approved(cx, update)?;
    alerts::require_quiet_for(cx, group, update)?;
    slots::require_processes(group)?;
    cx.require_detail_read(&group.name)?;
    warm_pool::ensure_current(cx, group)?;
    if method.replaces_first() {
        // A surge evicts nothing yet, so the cache is enough. The live check comes before the drain.
        quorum::require_valid_cluster(cx, &cx.health()?, group.role, None)?;
        // Standby does take the instance out of its group's load balancers at once.
        if method == Method::Surge {
            balancers::require_other_targets(cx, group, &old.id)?;
        }
    } else {
        // Once the instance is gone, nothing shows which load balancers it served in.
        targets::require_search_done(cx, group)?;
        check_live(cx, group, update, |health| {
            capacity::require_no_dead_member(cx, health, group, &old.id)?;
            capacity::require_spare(cx, health, group, update, old)?;
            if method == Method::TerminateFirst {
                cordons::require_turn(cx, health, &old.id)?;
            }
            leases::require_renewed_since_turn(cx, health, group, &old.id)?;
            Ok(launch::require_possible(cx, group)?)
        })?;
    }
    record_began(cx, group, update, method)
}

/// A surge that a roll with a lost journal began is this roll's to undo. So it begins, and is then undone like any other.
pub fn adopt_for_undo(cx: &Context<'_>, update: &Update) -> Ensured {
    let Ok(group) = cx.group(&update.group) else { return Ok(()) };
    let method = match group.instances.get(&update.instance) {
        Some(old) if nodes::is_shielded_in_standby(cx, update) => method_for_set_aside(cx, group, update, old)?,
        _ if desired::has_inherited_growth(cx.roll, group, update) => Method::InheritedGrowth,
        _ => return Ok(()),
    };
    record_began(cx, group, update, method)
}

/// For a moment at which nothing is in flight: pauses if the window has closed, or an approval is due.
pub fn ensure_no_pause_due(cx: &Context<'_>) -> Ensured {
    let Some(by) = cx.world.pause_wanted else { return ensure_no_approval_due(cx) };
    workloads::require_all_serving(cx)?;
    record(Event::Paused { by: by.clone(), reason: None })
}

/// Once the daemon's maintenance window has closed or a freeze has begun, the updates in flight finish and then the roll
/// pauses. What a person has requested needs no window.
fn ensure_window_open(cx: &Context<'_>, group: &Group, update: &Update, old: &Instance) -> Ensured {
    let Some(by) = cx.world.pause_wanted.filter(|_| !cx.roll.is_requested(update)) else { return Ok(()) };
    if cx.roll.groups.values().all(|group| group.begun.is_empty()) && cx.roll.requested.is_empty() {
        return ensure_no_pause_due(cx);
    }
    // A broken instance still goes, since it may be what the updates in flight are waiting for.
    let is_serving = cx.health().is_ok_and(|health| health.is_serving(group.role, old));
    if is_serving || cx.world.cluster.is_err() { wait_turn(by.to_string()) } else { Ok(()) }
}

/// A request is its own approval.
fn ensure_approved(cx: &Context<'_>, update: &Update) -> Ensured {
    if cx.roll.is_requested(update) { Ok(()) } else { ensure_no_approval_due(cx) }
}

fn ensure_no_approval_due(cx: &Context<'_>) -> Ensured {
    let checkpoints = approval::due_checkpoints(cx.roll);
    if checkpoints.is_empty() {
        return Ok(());
    } else if !cx.roll.requested.is_empty() {
        return wait_turn("the requested nodes");
    }
    workloads::require_all_serving(cx)?;
    record(Event::PausedForApproval { checkpoints })
}

/// Right after an undo, a lagging read still shows the Standby or the deregistration that it ended.
fn require_put_back_shown(cx: &Context<'_>, group: &Group, update: &Update) -> Gate {
    update.tries.last_put_back.map_or(Ok(()), |at| cx.require_read_after(&group.name, at))
}

/// Whose Standby it is decides whether an abort ends it. Only a roll's surge shields the old node.
fn method_for_set_aside(cx: &Context<'_>, group: &Group, update: &Update, old: &Instance) -> Gate<Method> {
    require_put_back_shown(cx, group, update)?;
    let is_shielded =
        cx.health()?.host(&old.id).is_some_and(|host| host.node.marks.ours.contains(&Mark::ScaleDownShield));
    Ok(if is_shielded && old.lifecycle != Lifecycle::Detached { Method::InheritedSurge } else { Method::SetAside })
}

fn record_began(cx: &Context<'_>, group: &Group, update: &Update, method: Method) -> Ensured {
    let baseline = baseline::of(cx, group, &update.instance)?;
    record(Event::UpdateBegan { instance: update.instance.clone(), method, baseline })
}
