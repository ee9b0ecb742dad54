//! Stale warm instances go before the group's first update, or they would come back as replacements.

use super::context::Context;
use super::step::Flow;
use crate::roll::action::{Call, CloudAction, Via};
use crate::roll::fleet::Group;

/// Opens once every stale instance of the pool has been terminated.
pub fn is_current(context: &Context<'_, '_>, group: &Group) -> Flow<()> {
    if !group.has_warm_pool {
        return Ok(());
    }
    let roll = context.roll;
    let planned = |id| roll.spec.groups.get(&group.name).is_some_and(|planned| planned.stale_warm.contains(id));
    // One that the group has taken into service is drained like any other.
    let mut stale = context.warm_pool(&group.name)?.iter().filter(|warm| {
        (planned(&warm.id) || !group.target.is_run_by(warm))
            && group.instances.get(&warm.id).is_none_or(|member| !member.lifecycle.is_live())
            && !roll.ledger.succeeded(&Call::Terminate(warm.id.clone()))
    });
    let Some(warm) = stale.next() else { return Ok(()) };
    context.fresh_cloud()?;
    Err(context.send(CloudAction::Terminate { group: group.name.clone(), instance: warm.id.clone(), via: Via::Ec2 })?)
}
