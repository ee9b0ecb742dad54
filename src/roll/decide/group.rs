//! What is decided for a group as a whole: that it needs no canary, and that it is finished.

use super::engine::{Context, Ensured, record};
use super::gates::{canary, capacity, quorum};
use super::replan::{warm_pool, zones};
use crate::roll::event::Event;
use crate::roll::ids::GroupName;

/// Records that the target works, if an instance that is no update's replacement shows that.
pub fn ensure_proof_noted(cx: &Context<'_>, name: &GroupName) -> Ensured {
    let (Ok(group), Ok(health), false) = (cx.group(name), cx.health(), cx.roll.is_proven(name)) else { return Ok(()) };
    let Some(proof) = canary::existing_proof(cx, &health, group) else { return Ok(()) };
    record(Event::CanaryProved { group: name.clone(), instance: proof.id.clone() })
}

/// Finishes a group whose updates are all done, once it is whole and the cluster validates.
pub fn ensure_finished(cx: &Context<'_>, name: &GroupName) -> Ensured {
    let Some(progress) = cx.roll.groups.get(name).filter(|group| group.open.is_empty() && !group.finished) else {
        return Ok(());
    };
    if let Ok(group) = cx.group(name) {
        warm_pool::ensure_current(cx, group)?;
    }
    if progress.touched {
        let (group, health) = (cx.group(name)?, cx.health()?);
        capacity::require_whole(cx, &health, group)?;
        quorum::require_valid_cluster(cx, &health, group.role, None)?;
        zones::ensure_even(cx, group, progress)?;
    }
    record(Event::GroupFinished { group: name.clone() })
}
