//! Draining: the node is cordoned, leaves its load balancers and is emptied, and the instance is terminated.
//!
//! `Removal` knows the order of those acts. This phase decides whether the next may be sent, and asks that again
//! before each one, because a replacement or a peer can fail in mid-drain. The phase ends when AWS accepts the
//! termination.

use super::live::check_live;
use super::{claim, proof, shutting_down, undoing};
use crate::roll::action::{Action, Call, Via};
use crate::roll::decide::drain::{Removal, hooks};
use crate::roll::decide::engine::{Block, Condition, Context, Ensured, Gate, LiveScope, Step, attempt, record};
use crate::roll::decide::facts::presence::present;
use crate::roll::decide::gates::{alerts, balancers, canary, capacity, launch, leases, quorum, replacement};
use crate::roll::decide::marks::{groups, nodes};
use crate::roll::event::{Event, UndoReason};
use crate::roll::fleet::{Group, Instance, Lifecycle};
use crate::roll::health::HealthChecker;
use crate::roll::hooks::{Hook, HookPoint};
use crate::roll::marks::Mark;
use crate::roll::state::{Phase, Run, Update};
use crate::roll::strategy::OnDrainTimeout;
use crate::roll::time::Duration;
use crate::roll::wait::{Subject, WaitKind};

/// How long an update that has cordoned or deregistered its instance stays blocked before it puts it back.
const PATIENCE: Duration = Duration::from_secs(30);
/// Under `--force-drain`, how long pods get to leave a node whose drain has not timed out before.
const BEFORE_FORCING: Duration = Duration::from_mins(1);

pub fn step(cx: &Context<'_>, group: &Group, update: &Update, run: &Run) -> Ensured {
    undoing::ensure_still_wanted(cx, group, update)?;
    cx.require_reply(&Call::Terminate(update.instance.clone()))?;
    // It is going already if it died by itself, or if the reply to its termination was lost.
    let Some(old) = present(cx, group, &update.instance)? else { return shutting_down::step(cx, group, update) };
    undoing::ensure_not_taken_back(cx, group, update, old)?;
    let new = if run.method.replaces_first() { claim::ensure_launched(cx, group, update, run)? } else { None };
    groups::ensure_no_rebalancing(cx, group)?;

    let removal = Removal { group, instance: old, via: termination(group, run, old), update: Some(update) };
    let next_act = |health: &HealthChecker<'_>| {
        if !run.method.sets_aside() {
            // Waiting cannot help: the dead member is replaced only once this update lets its health checks resume.
            capacity::require_no_dead_member(cx, health, group, &old.id)
                .or_else(|block| give_way(cx, group, update, block))?;
        }
        new.map_or(Ok(()), |new| replacement::require_healthy(cx, health, group, run, new))?;
        if !removal.has_cordoned(cx, health) {
            ensure_ready_to_cordon(cx, health, group, update, old)?;
        } else if group.role.is_serial() {
            quorum::require_peers_up(cx, health, group.role, &old.id)
                .or_else(|block| wait_or_give_way(cx, group, update, block))?;
        }
        if group.role.is_serial() {
            canary::require_new_peers_settled(cx, health, group.role)?;
            leases::require_still_renewed(cx, health, group, &old.id)
                .or_else(|block| wait_or_give_way(cx, group, update, block))?;
        }
        let action = removal.next_act(cx, health, || proof::ensure_before_termination(cx, health, group, update))?;
        if matches!(action.call(), Call::Terminate(_)) {
            require_replaceable(cx, group, run, new)?;
        }
        Ok(action)
    };
    match check_act_live(cx, update, &removal, next_act) {
        Ok(action) => attempt(action),
        Err(step) if step.is_wait_for(WaitKind::Drain) => wait_for_pods(cx, group, update, step),
        Err(step) => Err(step),
    }
}

/// The cordon is the first act that costs the cluster something.
fn ensure_ready_to_cordon(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    update: &Update,
    old: &Instance,
) -> Ensured {
    alerts::require_quiet_for(cx, group, update)?;
    nodes::require_stale_nodes_tainted(cx, health, group.role)?;
    capacity::require_spare(cx, health, group, update, old)
        .or_else(|block| wait_or_give_way(cx, group, update, block))?;
    // The user's validation may well be failing because of an instance that is already down, which must still go.
    if health.is_serving(group.role, old) && !quorum::is_first_bastion(cx.roll, group, update) {
        hooks::ensure_validated(cx, update, HookPoint::ValidateBefore)?;
    }
    hooks::ensure_run(cx, update, Hook::BeforeDrain)
}

/// The last look before the termination: the replacement still serves, or if it comes afterwards, can be launched.
fn require_replaceable(cx: &Context<'_>, group: &Group, run: &Run, new: Option<&Instance>) -> Gate {
    match new {
        Some(new) => balancers::require_serving_read_afresh(cx, group, run, &new.id),
        None if run.method.replaces_first() => Ok(()),
        None => launch::require_possible(cx, group),
    }
}

fn termination(group: &Group, run: &Run, old: &Instance) -> Via {
    match old.lifecycle {
        Lifecycle::Detached => Via::Ec2,
        _ if run.method.grows() => Via::GroupWithDecrement { from: group.desired },
        _ => Via::Group,
    }
}

/// Evictions from a worker are many, and rest only on its own node and its replacement. So they spare the live read
/// of the control plane and the fresh read of AWS that every other act needs.
fn check_act_live<'a>(
    cx: &Context<'a>,
    update: &Update,
    removal: &Removal<'_>,
    next_act: impl Fn(&HealthChecker<'a>) -> Ensured<Action>,
) -> Ensured<Action> {
    if removal.group.role.is_serial() || !cx.health().is_ok_and(|health| removal.is_evicting(cx, &health)) {
        return check_live(cx, removal.group, update, next_act);
    }
    let scope = LiveScope { instance: &update.instance, partner: update.replacement(), control_plane: false };
    let action = cx.check_live(&scope, next_act)?;
    if !matches!(action.call(), Call::Evict(_) | Call::Labels(_)) {
        cx.require_fresh_cloud()?;
    }
    Ok(action)
}

/// A drain waits for its pods until `--drain-timeout`, and then does what `--on-drain-timeout` says.
fn wait_for_pods(cx: &Context<'_>, group: &Group, update: &Update, wait: Step) -> Ensured {
    let is_overdue = cx.is_overdue(&Subject::Update(update.instance.clone()), WaitKind::Drain);
    let has_timed_out = matches!(&update.phase, Phase::Draining { drain, .. } if drain.has_timed_out);
    if update.may_be_forced
        && (is_overdue || has_timed_out || cx.has_held(Condition::Forcing(update.instance.clone()), BEFORE_FORCING))
    {
        return record(Event::DrainForced { instance: update.instance.clone() });
    } else if is_overdue {
        match cx.roll.rules(&group.name).on_drain_timeout {
            // The driver turns any overdue wait into a halt.
            OnDrainTimeout::Halt => {}
            OnDrainTimeout::Skip => undoing::begin_unless_too_late(cx, group, update, UndoReason::Skipped)?,
            OnDrainTimeout::Force => return record(Event::DrainForced { instance: update.instance.clone() }),
        }
    }
    Err(wait)
}

/// For when the cluster can no longer spare the instance. One that has a replacement simply waits. One that
/// terminates first gives its slot back, because the broken instance in its way may be queued behind it.
fn wait_or_give_way(cx: &Context<'_>, group: &Group, update: &Update, block: Block) -> Ensured {
    let (ledger, id) = (&cx.roll.ledger, &update.instance);
    let is_touched = ledger.may_have_marked(id, Mark::Cordon) || ledger.deregistered.contains_key(id);
    if update.replaces_first()
        || block.is_wait_for_a_read()
        || (is_touched && !cx.has_held(Condition::Blocked(id.clone()), PATIENCE))
    {
        return Err(block.into());
    }
    give_way(cx, group, update, block)
}

/// Puts the instance back, which frees its slot.
fn give_way(cx: &Context<'_>, group: &Group, update: &Update, block: Block) -> Ensured {
    undoing::begin_unless_too_late(cx, group, update, UndoReason::NoRoom)?;
    Err(block.into())
}
