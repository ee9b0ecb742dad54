//! Validating: the update's own replacement is healthy, and the cluster validates.
//!
//! A bastion or a control-plane member holds its role's only slot until this ends. That is why nothing is done to
//! the control plane before the bastion is back, or to a second member before the first is.

use super::{claim, proof};
use crate::roll::decide::engine::{Condition, Context, Ensured, Gate, LiveScope, On, finish, transition, wait_longer};
use crate::roll::decide::gates::{leases, quorum, workloads};
use crate::roll::event::{Ending, State};
use crate::roll::fleet::{Group, Role};
use crate::roll::health::HealthChecker;
use crate::roll::state::{Run, Update};
use crate::roll::time::{Duration, format_duration};
use crate::roll::wait::WaitKind;

pub fn step(cx: &Context<'_>, group: &Group, update: &Update, run: &Run) -> Ensured {
    let new = if run.replacement.is_some() { claim::ensure_current(cx, group, update)? } else { None };
    let Some(new) = new else { return transition(update, State::AwaitingReplacement) };
    let scope = LiveScope { instance: &update.instance, partner: Some(&new.id), control_plane: group.role.is_serial() };
    cx.check_live(&scope, |health| {
        // Each of these two must hold for a while. Both are asked before either may block, so that the times overlap.
        let cluster = require_stable_cluster(cx, health, group, update, run);
        claim::ensure_proved(cx, health, group, run, new)?;
        cluster?;
        workloads::require_evictions_shown(cx, health, update)?;
        proof::ensure_after_termination(cx, health, update)
    })?;
    finish(update, Ending::Replaced)
}

/// The cluster validates, and has done so for `--stay-valid`; after a control-plane member, for `--settle` at least.
fn require_stable_cluster(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    update: &Update,
    run: &Run,
) -> Gate {
    quorum::require_valid_cluster(cx, health, group.role, None)?;
    quorum::require_workers_back(health, &run.baseline)?;
    if group.role.is_serial() {
        leases::watch_for_next_member(cx, health, &update.instance);
    }
    let strategy = &cx.roll.strategy;
    let span = strategy.stay_valid.max(if group.role == Role::ControlPlane { strategy.settle } else { Duration::ZERO });
    if cx.has_held(Condition::Validates(update.instance.clone()), span) {
        return Ok(());
    }
    wait_longer(
        WaitKind::Validation,
        On::Time,
        format!("the cluster to stay valid for {}", format_duration(span)),
        span,
    )
}
