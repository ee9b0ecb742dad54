//! ShuttingDown: the instance is on its way out, and the update waits until EC2 says that it is terminated.
//!
//! Until then a control-plane member may still hold the volumes that its replacement needs.

use super::claim;
use crate::roll::action::{Call, CloudAction};
use crate::roll::decide::drain::ensure_termination_observed;
use crate::roll::decide::engine::{Context, Ensured, Gate, On, Step, finish, halt, transition, wait_longer};
use crate::roll::decide::facts::desired;
use crate::roll::decide::facts::presence::{Presence, presence};
use crate::roll::event::{Ending, State};
use crate::roll::fleet::{Group, Lifecycle};
use crate::roll::halt::Cause;
use crate::roll::state::{Attempt, Roll, Update};
use crate::roll::wait::WaitKind;

const HOOK_TRIES: u32 = 5;

pub fn step(cx: &Context<'_>, group: &Group, update: &Update) -> Ensured {
    cx.require_reply(&Call::Terminate(update.instance.clone()))?;
    let shown = match presence(cx, group, &update.instance)? {
        Presence::Elsewhere => return finish(update, Ending::LeftGroup),
        Presence::Present(old) => Some(old.lifecycle.to_string()),
        Presence::Departing(shown) => Some(shown),
        Presence::Gone => None,
    };
    ensure_termination_observed(cx, group, &update.instance)?;
    let Some(shown) = shown else { return transition(update, State::AwaitingReplacement) };
    let listed = group.instances.get(&update.instance).map(|old| &old.lifecycle);
    if listed.is_some_and(Lifecycle::is_retained) {
        let (id, name) = (&update.instance, &group.name);
        return halt(
            Cause::InstanceRetained,
            format!("group {name} has retained {id}, and will not shut it down by itself"),
        );
    }
    let is_in_hook = listed.is_some_and(Lifecycle::is_in_termination_hook);
    let hook = kops_hook_to_complete(cx, group, update)?;
    if let Some(hook) = hook.filter(|_| is_in_hook) {
        let (group, instance) = (group.name.clone(), update.instance.clone());
        if cx.require_sendable(&Call::CompleteHook(instance.clone())).is_ok() {
            return cx.send(CloudAction::CompleteHook { group, instance, hook: hook.to_owned() });
        }
    }
    // The group launches without waiting for the old instance, so the replacement may be there to claim already.
    // Its waits and halts belong to the next phase. The other arms only say how closely to watch this shutdown.
    let on = match claim::ensure_current(cx, group, update) {
        Err(event @ Step::Record(_)) => return Err(event),
        _ if hook.is_some() => On::Aws,
        _ if cx.roll.is_winding_down(update) && !holds_others_up(cx.roll, group) => On::AwsOnceIdle,
        Ok(None) if desired::is_full(cx, group, Some(&update.instance)) => On::Aws,
        Ok(new) if !update.replaces_first() && cx.roll.rules(&group.name).hooks.is_empty() => {
            On::Boot(group.role, new.map(|new| new.id.clone()))
        }
        _ => On::Aws,
    };
    let (detail, reason) = (cx.detail(&group.name)?, format!("its termination to finish ({shown})"));
    // AWS itself ends a hook that sends no heartbeat, so one that still holds the instance is being extended.
    if is_in_hook && detail.hooks.termination.can_be_extended() {
        return wait_longer(WaitKind::TerminationHook, on, reason, detail.hooks.termination.with_heartbeats);
    }
    let allowance = detail.delays.deregistration.saturating_add(detail.hooks.termination.without_heartbeats);
    wait_longer(WaitKind::Shutdown, on, reason, allowance)
}

/// kOps gives every group a hook in which aws-node-termination-handler drains the node. After the roll's own drain that
/// only costs time, and for a bastion or a lone member nobody is there to end it. If completing it fails, as under a
/// policy that lacks the call, the hook just runs out.
fn kops_hook_to_complete<'a>(cx: &Context<'a>, group: &Group, update: &Update) -> Gate<Option<&'a str>> {
    let (ledger, id) = (&cx.roll.ledger, &update.instance);
    let is_over = |last: &Attempt| last.succeeded() || last.refusals > 0 || last.failures >= HOOK_TRIES;
    let is_due = ledger.succeeded(&Call::Terminate(id.clone()))
        && !ledger.attempt(&Call::CompleteHook(id.clone())).is_some_and(is_over);
    Ok(cx.detail(&group.name)?.hooks.of_kops.as_ref().filter(|_| is_due).map(|(name, _)| name.as_str()))
}

/// Whether others cannot begin or drain until this update is Done, although it has given its slot back.
fn holds_others_up(roll: &Roll, group: &Group) -> bool {
    !roll.strategy.pause_after.is_empty() || !roll.is_proven(&group.name) || roll.needs_canary(&group.name)
}
