//! Undoing: the instance is put back as it was, and its update is queued again.
//!
//! That happens on an abort or a retreat, when the launch template is reverted, when a drain is skipped or gives way, and when
//! someone else interferes with a surge. It is possible until AWS has accepted the termination.

use super::queued;
use crate::roll::action::Call;
use crate::roll::decide::drain::ensure_termination_observed;
use crate::roll::decide::engine::{Context, Decided, Driver, Ensured, record, transition, wait_turn};
use crate::roll::decide::facts::presence::present;
use crate::roll::decide::marks::{balancers, groups};
use crate::roll::decide::replan::stale;
use crate::roll::decide::surge::{grow, standby, surplus};
use crate::roll::event::{Event, Method, State, UndoReason};
use crate::roll::fleet::{Group, Instance};
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::{Phase, UndoStep, Update};
use crate::roll::wait::Subject;

pub fn step(cx: &Context<'_>, update: &Update, step: UndoStep) -> Ensured {
    let (roll, ledger, id) = (cx.roll, &cx.roll.ledger, &update.instance);
    // An update that was draining leaves Terminating first. Evictions have stopped already, with the change of phase.
    if step == UndoStep::StopDraining {
        return transition(update, State::Pending);
    }
    // A call in flight could land after its own undo. The user's commands change nothing that is ours to undo.
    Call::all_for(id).filter(|call| !call.is_script()).try_for_each(|call| cx.require_reply(&call))?;
    let group = cx.group(&update.group)?;
    grow::ensure_raise_known(cx, group, id)?;
    balancers::ensure_registered(cx, group, id)?;
    // Leaving Standby raises desired capacity, so once that is done, a later pass comes here to remove the surplus.
    if update.has_raised_desired(ledger) {
        surplus::ensure_removed(cx, group, update)?;
    } else if let Some(old) = present(cx, group, id)? {
        standby::ensure_left(cx, group, update, old)?;
    } else if ledger.may_have_applied(&Call::ExitStandby(id.clone())) {
        let name = &group.name;
        let what = format!(
            "{id} died as it was taken out of Standby, so the desired capacity of group {name} may be one too high"
        );
        return surplus::leave_behind(update, what);
    }
    // Another roll may have grown the group for this instance before this update got that far.
    if update.grows() {
        groups::ensure_unused_growth_noted(cx, group, id)?;
    }
    // The sweep of marks uncordons the node, since an update that is being undone no longer wants that mark.
    let can_be_uncordoned = !roll.strategy.cloud_only && !roll.given_up.contains_key(&Subject::NodeMarks(id.clone()));
    if can_be_uncordoned && ledger.may_have_marked(id, Mark::Cordon) {
        return wait_turn("its node to be uncordoned");
    }
    record(Event::PutBack { instance: id.clone() })
}

/// Steps every open update back. True when none has anything left to undo.
pub fn undo_all(driver: &mut Driver<'_>, why: UndoReason) -> Decided<bool> {
    let open: Vec<InstanceId> = driver.roll().groups.values().flat_map(|group| group.open.iter().cloned()).collect();
    open.iter().try_fold(true, |is_undone, id| {
        Ok(driver.run_update(id, |cx, update| step_back(cx, update, why))? && is_undone)
    })
}

/// An instance that is already terminated is left to its group.
fn step_back(cx: &Context<'_>, update: &Update, why: UndoReason) -> Ensured {
    match &update.phase {
        Phase::Queued => queued::adopt_for_undo(cx, update),
        Phase::Surging { .. } | Phase::Draining { .. } => {
            begin_unless_too_late(cx, cx.group(&update.group)?, update, why)
        }
        Phase::Undoing { step: next, .. } => step(cx, update, *next),
        Phase::ShuttingDown { .. }
        | Phase::AwaitingReplacement { .. }
        | Phase::Validating { .. }
        | Phase::Done { .. } => Ok(()),
    }
}

/// Moves a surging or draining update into this phase. `Ok` means that the instance is already being terminated.
pub fn begin_unless_too_late(cx: &Context<'_>, group: &Group, update: &Update, why: UndoReason) -> Ensured {
    let (id, terminate) = (&update.instance, Call::Terminate(update.instance.clone()));
    if update.method() == Some(Method::Vanished) || cx.roll.ledger.succeeded(&terminate) {
        return Ok(());
    }
    // A termination whose reply was lost may have worked. Only a read from after it can show that it has not.
    if cx.roll.ledger.may_have_applied(&terminate) {
        if present(cx, group, id)?.is_none() {
            return ensure_termination_observed(cx, group, id);
        }
        cx.require_read_after_call(&group.name, &terminate)?;
    }
    record(Event::UndoBegan { instance: id.clone(), why })
}

/// Begins an undo if the instance is skipped or no longer needs replacing, or if its growth cannot be ended as planned.
pub fn ensure_still_wanted(cx: &Context<'_>, group: &Group, update: &Update) -> Ensured {
    if update.is_skipped {
        begin_unless_too_late(cx, group, update, UndoReason::SkippedByOperator)?;
    } else if stale::is_no_longer_stale(cx.roll, group, update) {
        begin_unless_too_late(cx, group, update, UndoReason::NoLongerStale)?;
    }
    let Some(why) = grow::why_void(cx, group, update)? else { return Ok(()) };
    if why == UndoReason::TakenBack {
        grow::ensure_doubt_noted(cx, group, &update.instance)?;
    }
    begin_unless_too_late(cx, group, update, why)
}

/// Begins an undo if someone else has taken the instance out of Standby. Its surge then starts over.
pub fn ensure_not_taken_back(cx: &Context<'_>, group: &Group, update: &Update, old: &Instance) -> Ensured {
    if standby::is_taken_back(cx, group, update, old) {
        begin_unless_too_late(cx, group, update, UndoReason::TakenBack)
    } else {
        Ok(())
    }
}
