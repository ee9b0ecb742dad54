//! What a roll does when one of the user's alerts fires: it retreats while an image is on trial, and otherwise halts.
//!
//! Only an answer gets here. A source that gives none holds the roll in `gates/alerts.rs`, and never causes a retreat.

use super::engine::{Context, Ensured, halt, wait_turn};
use super::facts::successors::is_canary;
use super::gates::alerts::firing;
use super::phases::proof::{self, Failed};
use crate::roll::event::State;
use crate::roll::halt::Cause;
use crate::roll::marks::Mark;
use crate::roll::state::{Roll, Update};
use crate::roll::text::list;

pub fn step(cx: &Context<'_>) -> Ensured {
    let roll = cx.roll;
    if firing(cx).next().is_none() || roll.is_undoing_all() {
        return Ok(());
    }
    let alerts = list(firing(cx));
    let is_cordoned = |update: &Update| roll.ledger.may_have_marked(&update.instance, Mark::Cordon);
    let is_on_trial = |update: &&Update| {
        is_canary(roll, update)
            && roll.is_going_ahead(update)
            && !roll.is_requested(update)
            && (update.replacement().is_some() || is_cordoned(update) || roll.is_terminated(&update.instance))
    };
    if let Some(canary) = roll.groups.keys().flat_map(|name| roll.active(name)).find(is_on_trial) {
        let why = format!("an alert fired during the canary {}: {alerts}", canary.instance);
        let suspect = canary.replacement().map(|new| cx.group(&canary.group).map(|group| (group, Some(new))));
        return proof::begin_retreat(cx, Failed::Alert, why, suspect.transpose()?);
    }
    // A person has asked for these, most likely because of the alert.
    if roll.interlude.is_some() || roll.requested_updates().any(|update| !waits_behind_others(roll, update)) {
        return wait_turn("the requested nodes");
    }
    // The pods of such a node may have no place until its termination brings the replacement.
    if roll.active_drains().any(|update| !update.replaces_first() && is_cordoned(update)) {
        return wait_turn(format!("the drains that have no replacement yet, before it halts for {alerts}"));
    }
    halt(Cause::AlertFiring, format!("an alert is firing: {alerts}"))
}

/// The alert holds the other updates where they are, so a request that needs a slot or a turn of theirs would never get
/// it. After the halt, `replace` does it alone.
fn waits_behind_others(roll: &Roll, request: &Update) -> bool {
    let mut active = roll.groups.keys().flat_map(|name| roll.active(name));
    request.state() == State::Pending && active.any(|other| !roll.is_requested(other))
}
