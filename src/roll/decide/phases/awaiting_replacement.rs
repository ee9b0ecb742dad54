//! AwaitingReplacement: the old instance is gone, and one named new instance on the target must be InService.
//!
//! After a surge it already is, and this phase only runs the user's hook and interval.

use super::claim;
use crate::roll::decide::drain::hooks;
use crate::roll::decide::engine::{Context, Ensured, On, finish, transition, wait};
use crate::roll::decide::gates::replacement;
use crate::roll::event::{Ending, State};
use crate::roll::fleet::{Group, Lifecycle};
use crate::roll::hooks::Hook;
use crate::roll::state::{Run, Update};
use crate::roll::time::{after, format_duration};
use crate::roll::wait::WaitKind;

pub fn step(cx: &Context<'_>, group: &Group, update: &Update, run: &Run) -> Ensured {
    hooks::ensure_run(cx, update, Hook::AfterTerminate)?;
    let interval = cx.roll.rules(&group.name).interval(group.role);
    if !cx.has_come(after(update.since, interval)) {
        return wait(WaitKind::Turn, On::Time, format!("the interval of {} to pass", format_duration(interval)));
    }
    match claim::ensure_launched(cx, group, update, run)? {
        Some(new) if new.lifecycle == Lifecycle::InService => transition(update, State::Validating),
        Some(new) => {
            let reason = format!("its replacement {} to be InService", new.id);
            Ok(replacement::wait_for_health(cx, group, On::Boot(group.role, Some(new.id.clone())), reason)?)
        }
        None => finish(update, Ending::NoReplacementOwed),
    }
}
