//! AwaitingReplacement: one named new instance on the target is claimed and InService.

use super::context::Context;
use super::step::{Flow, Step};
use super::{commands, replacement};
use crate::roll::event::{Ending, State};
use crate::roll::fleet::Lifecycle;
use crate::roll::hooks::Hook;
use crate::roll::state::Update;
use crate::roll::time::{after, format_duration};
use crate::roll::wait::WaitKind;

pub fn step(context: &Context<'_, '_>, update: &Update) -> Flow {
    let group = context.group(&update.group)?;
    commands::hook(context, update, Hook::AfterTerminate)?;
    let interval = context.roll.rules(&group.name).interval(group.role);
    if !context.has_come(after(update.since, interval)) {
        return Ok(Step::wait(WaitKind::Turn, format!("the interval of {} to pass", format_duration(interval))));
    }
    match replacement::track(context, group, update)? {
        Some(new) if new.lifecycle == Lifecycle::InService => Ok(Step::transition(update, State::Validating)),
        Some(new) => {
            context.expect_cloud_change_unless_booting(group.role, Some(&new.id));
            replacement::await_health(context, group, format!("its replacement {} to be InService", new.id))
        }
        None => {
            replacement::none_is_owed(context, group, update).map(|()| Step::done(update, Ending::NoReplacementOwed))
        }
    }
}
