//! Undoing a deregistration.
//!
//! A group with ELB health checks terminates, without a drain, an instance that is out of its load balancers. So every
//! instance that the roll has taken out is registered again before those checks are resumed.

use crate::roll::action::{Call, CloudAction};
use crate::roll::decide::engine::{Context, Ensured};
use crate::roll::decide::facts::presence::present;
use crate::roll::fleet::Group;
use crate::roll::ids::InstanceId;
use crate::roll::state::Update;

/// Undoes the instance's deregistration, if there was one and the instance is still there.
pub fn ensure_registered(cx: &Context<'_>, group: &Group, id: &InstanceId) -> Ensured {
    let Some(balancers) = cx.roll.ledger.deregistered.get(id) else { return Ok(()) };
    cx.require_reply(&Call::Terminate(id.clone()))?;
    if present(cx, group, id)?.is_none() {
        return Ok(());
    }
    cx.require_landed(&group.name, &Call::Deregister(id.clone()))?;
    cx.send(CloudAction::Register { instance: id.clone(), balancers: balancers.clone() })
}

/// For an update that will not go on for now: both its old instance and its surplus, either of which may be draining.
pub fn ensure_both_registered(cx: &Context<'_>, update: &Update) -> Ensured {
    let instances = [&update.instance].into_iter().chain(update.replacement());
    instances
        .filter(|id| cx.roll.ledger.deregistered.contains_key(id))
        .try_for_each(|id| ensure_registered(cx, cx.group(&update.group)?, id))
}
