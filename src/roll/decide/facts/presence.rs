//! Whether an instance is still there. A failed, partial or lagging read never says that it is gone.

use crate::roll::action::Call;
use crate::roll::decide::engine::{Condition, Context, Gate, On, wait};
use crate::roll::fleet::{Group, Instance, Lifecycle};
use crate::roll::ids::InstanceId;
use crate::roll::state::Attempt;
use crate::roll::time::{Duration, after};
use crate::roll::wait::WaitKind;
use crate::roll::world::Machine;

/// EC2 takes longer than the group to show a change, so the two may disagree for this long.
const EC2_FOLLOWS: Duration = Duration::from_secs(20);

pub enum Presence<'a> {
    Present(&'a Instance),
    /// It is being terminated. The text is what AWS says of it.
    Departing(String),
    Gone,
    /// It runs, but someone took it out of its group.
    Elsewhere,
}

/// Waits while the group and EC2 leave the answer open.
pub fn presence<'a>(cx: &Context<'_>, group: &'a Group, id: &InstanceId) -> Gate<Presence<'a>> {
    let termination = cx.roll.ledger.attempt(&Call::Terminate(id.clone()));
    let listed = group.instances.get(id);
    let live = listed.filter(|instance| instance.lifecycle.is_live());
    if let (Some(instance), None) = (live, termination) {
        return Ok(Presence::Present(instance));
    }
    // Nothing more will show so soon after the termination, and EC2 is asked along with the next read.
    if listed.is_some() && termination.is_some_and(Attempt::succeeded) && cx.machine_if_read(id).is_none() {
        return Ok(Presence::Departing("accepted".to_owned()));
    }
    let group_may_not_know = termination.is_some_and(|attempt| !attempt.succeeded() && attempt.refusals == 0);
    let if_lasting =
        |condition, presence| match cx.require_read_after(&group.name, after(cx.since(condition), EC2_FOLLOWS)) {
            Ok(()) => Ok(presence),
            Err(_) => wait(WaitKind::Call, On::OwnWork, format!("AWS to show what became of {id}")),
        };
    match (cx.machine(id)?, listed.map(|instance| &instance.lifecycle), live) {
        // Standby has no health checks, so a dead instance stays listed there until the group is told to terminate it.
        (_, Some(Lifecycle::Standby), Some(instance)) if group_may_not_know => Ok(Presence::Present(instance)),
        (Machine::Terminated, ..) => Ok(Presence::Gone),
        (Machine::ShuttingDown, ..) => Ok(Presence::Departing("shutting down".to_owned())),
        (Machine::Unlisted, None, _) => if_lasting(Condition::Unlisted(id.clone()), Presence::Gone),
        (_, Some(Lifecycle::Terminating(state)), _) => Ok(Presence::Departing(state.clone())),
        // An acknowledged termination outranks a read that says "running".
        _ if termination.is_some_and(|attempt| attempt.succeeded()) => {
            Ok(Presence::Departing("still running".to_owned()))
        }
        (_, None, _) => if_lasting(Condition::OutsideItsGroup(id.clone()), Presence::Elsewhere),
        (.., Some(instance)) => Ok(Presence::Present(instance)),
        (_, Some(lifecycle), None) => wait(WaitKind::Health, On::Aws, format!("{id} to leave the state {lifecycle}")),
    }
}

/// The instance, if it is there and not on its way out.
pub fn present<'a>(cx: &Context<'_>, group: &'a Group, id: &InstanceId) -> Gate<Option<&'a Instance>> {
    Ok(if let Presence::Present(instance) = presence(cx, group, id)? { Some(instance) } else { None })
}
