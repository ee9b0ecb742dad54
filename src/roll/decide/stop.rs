//! What must be put right before the roll halts or pauses by itself.
//!
//! It may be hours before a person comes. Most marks can wait for that, but while HealthCheck or Launch is suspended
//! a group does not replace a dead instance. So the driver holds the stop back, and those are resumed first. A resumed
//! roll suspends them again.

use super::engine::{Context, Decided, Driver, Ensured};
use super::marks::{balancers, groups, write_barriers};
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
    // The driver runs nothing once the stop is put back, and a repeated call may be waiting for a barrier.
    write_barriers(driver)?;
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
    cx.roll.in_flight(name).try_for_each(|update| balancers::ensure_both_registered(cx, update))?;
    let suspended = Process::HEALING.into_iter().find(|process| ledger.has_suspended(name, *process));
    suspended.map_or(Ok(()), |process| groups::resume(cx, group, process))
}
