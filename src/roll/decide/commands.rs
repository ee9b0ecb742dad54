//! When the user's hooks and validation command run, and what their results mean.

use super::context::Context;
use super::step::{Flow, Step};
use crate::roll::action::{Action, Call, Command, Outcome};
use crate::roll::halt::Cause;
use crate::roll::hooks::{Hook, HookPoint, Script};
use crate::roll::state::{Attempt, Update};
use crate::roll::time::{Duration, after};
use crate::roll::wait::WaitKind;

const BETWEEN_VALIDATIONS: Duration = Duration::from_secs(5);

/// Opens once the hook has succeeded, if there is one.
pub fn hook(context: &Context<'_, '_>, update: &Update, hook: Hook) -> Flow<()> {
    run(context, update, HookPoint::Hook(hook), context.roll.rules(&update.group).hooks.get(&hook))
}

/// Opens once the validation command has passed, if there is one.
pub fn validate(context: &Context<'_, '_>, update: &Update, point: HookPoint) -> Flow<()> {
    run(context, update, point, context.roll.strategy.validation_command.as_ref())
}

fn run(context: &Context<'_, '_>, update: &Update, point: HookPoint, script: Option<&Script>) -> Flow<()> {
    let Some(script) = script else { return Ok(()) };
    let (call, timeout) = (Call::Command(update.instance.clone(), point), context.roll.strategy.hook_timeout);
    let is_hook = matches!(point, HookPoint::Hook(_));
    match context.roll.ledger.attempt(&call) {
        Some(attempt) if attempt.succeeded() => return Ok(()),
        Some(Attempt { outcome: None, .. }) => {
            let kind = if is_hook { WaitKind::Command } else { WaitKind::Validation };
            return Err(Step::wait_longer(kind, format!("its {point} command"), timeout));
        }
        // Resuming forgives the refusal, and so runs the command again.
        Some(Attempt { outcome: Some(Outcome::Refused { cause }), refusals: 1.., at, .. }) => {
            if is_hook {
                return Err(Step::Halt(Cause::HookFailed, format!("{call} failed: {cause}")));
            } else if !context.has_come(after(*at, BETWEEN_VALIDATIONS)) {
                let reason = format!("its {point} command to pass: {cause}");
                return Err(Step::wait_longer(WaitKind::Validation, reason, timeout));
            }
        }
        _ => {}
    }
    Err(Step::attempt(Action::Command(Command {
        point,
        script: script.clone(),
        timeout,
        group: update.group.clone(),
        instance: update.instance.clone(),
        node: update.start.as_ref().and_then(|start| start.baseline.node.clone()),
        replacement: update.replacement.clone(),
    })))
}
