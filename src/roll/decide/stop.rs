//! What must be put right before the roll halts or pauses by itself.
//!
//! It may be hours before a person comes. Most marks can wait for that, but while HealthCheck or Launch is suspended
//! a group does not replace a dead instance. So the driver holds the stop back, and those are resumed first. A resumed
//! roll suspends them again.

use super::drain::balancers;
use super::engine::{Context, Decided, Driver, Ensured};
use super::facts::presence::present;
use super::marks::groups;
use crate::roll::action::Call;
use crate::roll::event::Event;
use crate::roll::fleet::Process;
use crate::roll::ids::GroupName;
use crate::roll::text::list;
use crate::roll::time::{Duration, after};
use crate::roll::wait::Subject;

/// The roll may be halting because AWS is away, and must then halt all the same.
const PATIENCE: Duration = Duration::from_mins(1);

/// Works towards the stop that is held back, if there is one, and records it when it can.
pub fn advance(driver: &mut Driver<'_>) -> Decided {
    let Some((mut stop, since)) = driver.memory().pending_stop.take() else { return Ok(()) };
    let names: Vec<GroupName> = driver.roll().ledger.groups_that_cannot_heal().cloned().collect();
    for name in &names {
        driver.run(&Subject::GroupMarks(name.clone()), |cx| ensure_can_heal(cx, name))?;
    }
    // A second stop means that AWS has refused one of these calls.
    let has_failed = driver.memory().pending_stop.take().is_some() || driver.context().has_come(after(since, PATIENCE));
    if !names.is_empty() && !has_failed {
        driver.memory().pending_stop = Some((stop, since));
        return Ok(());
    }
    if let (Event::Halted(halt), false) = (&mut stop, names.is_empty()) {
        halt.message +=
            &format!(". A process is still suspended in {}, so a dead instance there is not replaced", list(names));
    }
    driver.record(stop)
}

fn ensure_can_heal(cx: &Context<'_>, name: &GroupName) -> Ensured {
    let (ledger, group) = (&cx.roll.ledger, cx.group(name)?);
    // With its health checks back, the group would terminate an instance that is out of its load balancers.
    let instances =
        cx.roll.in_flight(name).flat_map(|update| [&update.instance].into_iter().chain(update.replacement()));
    for id in instances.filter(|id| ledger.deregistered.contains_key(id)) {
        cx.require_reply(&Call::Deregister(id.clone()))?;
        cx.require_reply(&Call::Terminate(id.clone()))?;
        if present(cx, group, id)?.is_some() {
            balancers::ensure_registered(cx, id)?;
        }
    }
    let suspended = Process::HEALING.into_iter().find(|process| ledger.has_suspended(name, *process));
    suspended.map_or(Ok(()), |process| groups::resume(cx, group, process))
}
