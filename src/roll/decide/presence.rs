//! Whether an instance is still there. A failed, partial or old read never says that it is gone.

use super::context::Context;
use super::step::{Flow, Step};
use super::stopwatch::Condition;
use crate::roll::action::Call;
use crate::roll::fleet::{Group, Instance, Lifecycle};
use crate::roll::ids::InstanceId;
use crate::roll::time::{READ_LAG, after};
use crate::roll::wait::WaitKind;
use crate::roll::world::Machine;

pub enum Presence<'a> {
    Present(&'a Instance),
    /// With what AWS says of it.
    Departing(String),
    Gone,
    /// Running, but someone took it out of its group.
    Elsewhere,
}

pub fn presence<'a>(context: &Context<'_, '_>, group: &'a Group, id: &InstanceId) -> Flow<Presence<'a>> {
    let (ledger, terminate) = (&context.roll.ledger, Call::Terminate(id.clone()));
    let listed = group.instances.get(id);
    let live = listed.filter(|instance| instance.lifecycle.is_live());
    if let Some(instance) = live.filter(|_| ledger.attempt(&terminate).is_none()) {
        return Ok(Presence::Present(instance));
    }
    let is_untold = ledger.attempt(&terminate).is_some_and(|attempt| !attempt.succeeded() && attempt.refusals == 0);
    // EC2 takes longer than the group to show a new instance, so absence is doubted for longer.
    let long_so = |condition| context.cloud_shows(after(context.since(condition), READ_LAG * 2));
    let unsure = |_| Step::wait(WaitKind::Call, format!("AWS to show what became of {id}"));
    Ok(match (context.machine(id)?, listed.map(|instance| &instance.lifecycle)) {
        // Standby has no health checks: a dead instance stays listed until the group is told.
        (_, Some(Lifecycle::Standby)) if let Some(instance) = live.filter(|_| is_untold) => Presence::Present(instance),
        (Machine::Terminated, _) => Presence::Gone,
        (Machine::ShuttingDown, _) => Presence::Departing("shutting down".to_owned()),
        (Machine::Unlisted, None) => {
            long_so(Condition::Unlisted(id.clone())).map(|()| Presence::Gone).map_err(unsure)?
        }
        (_, Some(Lifecycle::Terminating(state))) => Presence::Departing(state.clone()),
        // Reads lag: an acknowledged termination outranks a "running".
        _ if ledger.succeeded(&terminate) => Presence::Departing("still running".to_owned()),
        (_, None) => long_so(Condition::OutsideItsGroup(id.clone())).map(|()| Presence::Elsewhere).map_err(unsure)?,
        (_, Some(lifecycle)) => Presence::Present(
            live.ok_or_else(|| Step::wait(WaitKind::Health, format!("{id} to leave the state {lifecycle}")))?,
        ),
    })
}
