//! Writing and removing read barriers. `engine/lag.rs` says what they are for.

use crate::roll::action::{Call, CloudAction};
use crate::roll::decide::engine::{Context, Decided, Driver, Ensured};
use crate::roll::fleet::ReadBarrier;
use crate::roll::ids::GroupName;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::wait::Subject;

/// A barrier that no read has shown for this long is written again, in case someone has removed the tag.
const REWRITE_AFTER: Duration = Duration::from_secs(30);

/// Writes the barriers that this tick's steps are waiting for.
pub fn write_barriers(driver: &mut Driver<'_>) -> Decided {
    for (name, wanted) in driver.context().wanted_barriers() {
        driver.run(&Subject::Group(name.clone()), |cx| ensure_written(cx, &name, wanted))?;
    }
    Ok(())
}

fn ensure_written(cx: &Context<'_>, name: &GroupName, wanted: Timestamp) -> Ensured {
    let (ledger, call) = (&cx.roll.ledger, Call::Barrier(name.clone()));
    let is_on_its_way = |written: Timestamp| {
        ledger.attempt(&call).is_some_and(|last| last.outcome.is_none() || last.succeeded())
            && written >= wanted
            && !cx.has_come(after(written, REWRITE_AFTER))
    };
    if cx.last_barrier(name).is_some_and(is_on_its_way) {
        return Ok(());
    }
    let barrier = ReadBarrier { roll: cx.roll.id.clone(), at: cx.now };
    cx.send(CloudAction::SetBarrier { group: name.clone(), barrier })
}
