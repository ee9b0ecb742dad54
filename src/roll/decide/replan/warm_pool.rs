//! Stale warm instances go before the group's first update, or they would come back as its replacements.

use crate::roll::action::{Call, CloudAction, Via};
use crate::roll::decide::engine::{Context, Ensured};
use crate::roll::fleet::{Group, Instance};

/// Every stale instance of the group's warm pool has been terminated.
pub fn ensure_current(cx: &Context<'_>, group: &Group) -> Ensured {
    if !group.has_warm_pool {
        return Ok(());
    }
    let roll = cx.roll;
    // Only a template is judged anew in mid-roll, so that nothing that the pool has just launched is terminated.
    let is_planned = |warm: &Instance| {
        (roll.spec.selection.force || group.why_no_longer_listed(warm).is_some())
            && roll.spec.groups.get(&group.name).is_some_and(|planned| planned.stale_warm.contains(&warm.id))
    };
    // One that the group has taken into service is drained like any other.
    let stale = cx.warm_pool(&group.name)?.iter().find(|warm| {
        (is_planned(warm) || !group.target.is_run_by(warm))
            && group.instances.get(&warm.id).is_none_or(|member| !member.lifecycle.is_live())
            && !roll.ledger.succeeded(&Call::Terminate(warm.id.clone()))
    });
    let Some(warm) = stale else { return Ok(()) };
    cx.require_fresh_cloud()?;
    cx.send(CloudAction::Terminate { group: group.name.clone(), instance: warm.id.clone(), via: Via::Ec2 })
}
