//! AwaitingReplacement: one named new instance on the target is claimed and InService.

use super::context::Context;
use super::replacement;
use super::step::{Flow, Step};
use crate::roll::event::{Ending, State};
use crate::roll::fleet::Lifecycle;
use crate::roll::state::Update;

pub fn step(context: &Context<'_, '_>, update: &Update) -> Flow {
    let group = context.group(&update.group)?;
    match replacement::track(context, group, update)? {
        Some(new) if new.lifecycle == Lifecycle::InService => Ok(Step::transition(update, State::Validating)),
        Some(new) => {
            context.expect_cloud_change();
            replacement::await_health(context, group, format!("its replacement {} to be InService", new.id))
        }
        None => {
            replacement::none_is_owed(context, group, update).map(|()| Step::done(update, Ending::NoReplacementOwed))
        }
    }
}
