//! When a group's desired capacity or maximum size may be changed.
//!
//! AWS sets sizes absolutely, with no compare-and-swap. One that is computed from an old read would undo whatever
//! happened since, and a group that finds itself too large terminates an instance without a drain.

use crate::roll::action::Call;
use crate::roll::decide::engine::{Context, Gate, On, wait, wait_turn};
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::state::Update;
use crate::roll::wait::WaitKind;

/// Opens on a fresh read that shows every change of size that the roll has made to the group, and any that
/// was made before this process started.
///
/// It also waits while such a change is in doubt, since a second would make the first impossible to judge. `caller`
/// is exempt from that: it is the instance whose own change is about to be repeated.
pub fn require_current(cx: &Context<'_>, group: &GroupName, caller: Option<&InstanceId>) -> Gate {
    let (roll, ledger) = (cx.roll, &cx.roll.ledger);
    let has_change_in_doubt = |update: &&Update| {
        let own = [Call::RaiseDesired, Call::LowerDesired, Call::Terminate].map(|call| call(update.instance.clone()));
        let mut calls = own.into_iter().chain(update.replacement().cloned().map(Call::Terminate));
        !roll.has_given_up_on(update) && calls.any(|call| ledger.is_doubtful_resize(&call))
    };
    let is_caller = |update: &Update| {
        caller.is_some_and(|caller| *caller == update.instance || Some(caller) == update.replacement())
    };
    // An abort that gave up can leave several in doubt. Only the first is exempt, or each would wait for the other.
    if roll.in_flight(group).find(has_change_in_doubt).is_some_and(|first| !is_caller(first)) {
        return wait_turn("the outcome of another change of the group's size");
    }
    if ledger.is_resizing(group) {
        return wait(WaitKind::Call, On::OwnWork, "another change of the group's size");
    }
    ledger.last_resize.get(group).map_or(Ok(()), |at| cx.require_read_after(group, *at))?;
    cx.require_read_since_start(group)?;
    cx.require_fresh_cloud()
}
