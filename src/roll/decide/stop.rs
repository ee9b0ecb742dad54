//! What must be put right before the roll halts or pauses by itself.
//!
//! It may be hours before a person comes. Most marks can wait for that, but while HealthCheck or Launch is suspended
//! a group does not replace a dead instance, and a pod that is out of its ReplicaSet misses every deploy. So the driver
//! holds the stop back, and those are put right first. A resumed roll marks them again.

use super::engine::{Context, Decided, Driver, Ensured};
use super::marks::{balancers, groups, pods, write_barriers};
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
    driver.run(&Subject::PodMarks, |cx| pods::ensure_restored(cx, true))?;
    // The driver runs nothing once the stop is put back, and a repeated call may be waiting for a barrier.
    write_barriers(driver)?;
    // A second stop means that one of these calls was refused.
    let has_failed = driver.memory().pending_stop.take().is_some() || driver.context().has_come(after(since, PATIENCE));
    if driver.roll().has_urgent_marks() && !has_failed {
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
