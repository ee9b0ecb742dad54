//! Surging: the group launches the replacement while the old node still runs its pods.
//!
//! The old node is drained only once the new one is healthy, so an image that does not boot costs no capacity.
//! Under `--max-draining` it then waits here for its turn. An update without surge passes straight through.

use super::live::check_live;
use super::{claim, undoing};
use crate::roll::decide::engine::{Context, Ensured, finish, record, transition};
use crate::roll::decide::facts::presence::{Presence, presence};
use crate::roll::decide::gates::{alerts, balancers, canary, capacity, cordons, workloads};
use crate::roll::decide::surge::{grow, standby};
use crate::roll::event::{Ending, Event, State};
use crate::roll::fleet::{Group, Instance};
use crate::roll::state::{Run, Update};

pub fn step(cx: &Context<'_>, group: &Group, update: &Update, run: &Run) -> Ensured {
    undoing::ensure_still_wanted(cx, group, update)?;
    let old = match presence(cx, group, &update.instance)? {
        Presence::Present(old) if run.method.replaces_first() => old,
        Presence::Elsewhere => return finish(update, Ending::LeftGroup),
        // There is no replacement to wait for: the update does not surge, or the instance is already going.
        _ => return transition(update, State::Terminating),
    };
    if run.method.grows() {
        grow::ensure_raised(cx, group, update, old)?;
    } else {
        standby::ensure_entered(cx, group, update, old)?;
    }
    undoing::ensure_not_taken_back(cx, group, update, old)?;
    let new = claim::ensure_launched(cx, group, update, run)?;
    if run.ready.is_some() {
        cordons::require_turn_left(cx, &cx.health()?, &old.id)?;
    }
    let is_up = |new: &Instance| cx.health().is_ok_and(|it| it.host(&new.id).is_some_and(|host| host.node.ready));
    if run.ready.is_none() && new.is_some_and(is_up) {
        cx.sync_ahead(&old.id);
    }
    check_live(cx, group, update, |health| {
        match new {
            Some(new) => claim::ensure_proved(cx, health, group, run, new)?,
            None => canary::require_proven_or_alone(cx.roll, group)?,
        }
        if new.is_some() && run.ready.is_none() && cx.roll.strategy.max_draining.is_some() {
            return record(Event::ReplacementReady { instance: update.instance.clone() });
        }
        workloads::require_canary_done(cx.roll, &group.name)?;
        alerts::require_quiet_for(cx, group, update)?;
        capacity::require_spare(cx, health, group, update, old)?;
        cordons::require_turn(cx, health, &old.id)?;
        Ok(new.map_or(Ok(()), |new| balancers::require_serving_read_afresh(cx, group, run, &new.id))?)
    })?;
    transition(update, State::Terminating)
}
