//! Validating: the update's own replacement is healthy, and the cluster validates.

use super::budget::validates;
use super::context::{Context, Focus};
use super::step::{Flow, Step};
use super::stopwatch::Condition;
use super::{commands, replacement};
use crate::roll::describe::list;
use crate::roll::event::{Ending, State};
use crate::roll::fleet::Role;
use crate::roll::health::HealthChecker;
use crate::roll::hooks::HookPoint;
use crate::roll::state::Update;
use crate::roll::time::{Duration, format_duration};
use crate::roll::wait::WaitKind;

pub fn step(context: &Context<'_, '_>, update: &Update) -> Flow {
    let group = context.group(&update.group)?;
    let Some(new) = update.replacement.as_ref().map_or(Ok(None), |_| replacement::track(context, group, update))?
    else {
        return Ok(Step::transition(update, State::AwaitingReplacement));
    };
    let strategy = &context.roll.strategy;
    let settle =
        strategy.stay_valid.max(if group.role == Role::ControlPlane { strategy.settle } else { Duration::ZERO });
    context.confirmed(
        &Focus { instance: &update.instance, partner: Some(&new.id), control_plane: group.role.is_serial() },
        |health| {
            // Both are evaluated first, so that their settling times run side by side.
            let valid = validates(context, health, group.role, None).and_then(|()| workers_are_back(health, update));
            let stable = valid.is_ok() && context.has_held(Condition::Validates(update.instance.clone()), settle);
            replacement::has_proved_itself(context, health, group, update, new)?;
            valid?;
            if stable {
                commands::validate(context, update, HookPoint::ValidateAfter)
            } else {
                Err(Step::wait_longer(
                    WaitKind::Validation,
                    format!("the cluster to stay valid for {}", format_duration(settle)),
                    settle,
                ))
            }
        },
    )?;
    Ok(Step::done(update, Ending::Replaced))
}

/// A new control-plane member can cut the workers off, which the cluster's own checks do not show.
/// One worker in ten, or a lone one, may fail for reasons of its own.
fn workers_are_back(health: &HealthChecker<'_>, update: &Update) -> Flow<()> {
    let Some(before) = update
        .start
        .as_ref()
        .map(|start| &start.baseline.ready_workers)
        .filter(|before| !before.is_empty() && health.kube.is_some())
    else {
        return Ok(());
    };
    let workers = health.fleet.with_role(Role::Node).flat_map(|group| group.instances.live()).map(|worker| &worker.id);
    let lost: Vec<_> =
        workers.filter(|id| before.contains(id) && !health.host(id).is_some_and(|host| host.node.ready)).collect();
    if lost.len() <= (before.len() / 10).max(usize::from(before.len() > 1)) {
        return Ok(());
    }
    Err(Step::wait(
        WaitKind::Validation,
        format!("the workers that were Ready before it to be so again: {}", list(lost)),
    ))
}
