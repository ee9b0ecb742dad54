//! When the user's hooks and validation command run, and what their results mean.
//!
//! A hook that fails halts the roll. A validation that fails is tried again until its deadline. One whose result a
//! crash lost runs again, so each runs at least once.

use crate::roll::action::{Action, Outcome, RoleScriptRun, ScriptRun};
use crate::roll::decide::engine::{Context, Ensured, On, attempt, halt, wait_longer};
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::hooks::{Hook, HookPoint, Script};
use crate::roll::state::{Attempt, Update};
use crate::roll::time::{Duration, after, format_duration};
use crate::roll::wait::WaitKind;

const BETWEEN_VALIDATIONS: Duration = Duration::from_secs(5);

/// The hook has succeeded, if there is one.
pub fn ensure_run(cx: &Context<'_>, update: &Update, hook: Hook) -> Ensured {
    ensure_succeeded(cx, update, HookPoint::Hook(hook), cx.roll.rules(&update.group).hooks.get(&hook))
}

/// The validation command has passed, if there is one.
pub fn ensure_validated(cx: &Context<'_>, update: &Update, point: HookPoint) -> Ensured {
    ensure_succeeded(cx, update, point, cx.roll.strategy.validation_command.as_ref())
}

/// The `--before-role` command has succeeded for the role.
pub fn ensure_run_before_role(cx: &Context<'_>, role: Role, script: &Script) -> Ensured {
    let run = RoleScriptRun { role, script: script.clone(), timeout: cx.roll.strategy.hook_timeout };
    ensure_passed(cx, Action::BeforeRole(run), &format!("the before-role command for the {role} role"), true)
}

fn ensure_succeeded(cx: &Context<'_>, update: &Update, point: HookPoint, script: Option<&Script>) -> Ensured {
    let Some(script) = script else { return Ok(()) };
    let action = Action::RunScript(ScriptRun {
        point,
        script: script.clone(),
        timeout: cx.roll.strategy.hook_timeout,
        group: update.group.clone(),
        instance: update.instance.clone(),
        node: update.run().and_then(|run| run.baseline.node.clone()),
        replacement: update.replacement().cloned(),
    });
    ensure_passed(cx, action, &format!("its {point} command"), matches!(point, HookPoint::Hook(_)))
}

/// `name` is what a wait calls the command.
fn ensure_passed(cx: &Context<'_>, action: Action, name: &str, is_hook: bool) -> Ensured {
    let (call, timeout) = (action.call(), cx.roll.strategy.hook_timeout);
    match cx.roll.ledger.attempt(&call) {
        Some(last) if last.succeeded() => return Ok(()),
        Some(Attempt { outcome: None, .. }) => {
            let kind = if is_hook { WaitKind::Command } else { WaitKind::Validation };
            // The wait's own deadline is later, and only a backstop.
            let reason = format!("{name}, which may take {}", format_duration(timeout));
            return wait_longer(kind, On::OwnWork, reason, timeout);
        }
        // Resuming sets the count of refusals to zero, and so runs the command again.
        Some(Attempt { outcome: Some(Outcome::Refused { cause }), refusals: 1.., at, .. }) => {
            if is_hook {
                return halt(Cause::HookFailed, format!("{call} failed: {cause}"));
            } else if !cx.has_come(after(*at, BETWEEN_VALIDATIONS)) {
                return wait_longer(WaitKind::Validation, On::Time, format!("{name} to pass: {cause}"), timeout);
            }
        }
        _ => {}
    }
    attempt(action)
}
