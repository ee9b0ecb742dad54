//! One instance proves a group's target before a second is put at risk, so that a bad image costs one at most.

use super::replacement;
use crate::roll::decide::engine::{Condition, Context, Gate, On, wait_turn};
use crate::roll::event::{Method, State};
use crate::roll::fleet::{Group, Instance, Role};
use crate::roll::health::HealthChecker;
use crate::roll::ids::InstanceId;
use crate::roll::state::{Roll, Update};
use crate::roll::time::format_duration;

/// For a replacement that is healthy now. A canary or a control-plane member must have stayed so for `--settle`.
pub fn require_settled(cx: &Context<'_>, health: &HealthChecker<'_>, group: &Group, new: &InstanceId) -> Gate {
    let must_settle = !cx.roll.is_proven(&group.name) || group.role == Role::ControlPlane;
    if !must_settle || has_settled(cx, health, new) {
        return Ok(());
    }
    let reason = format!("its replacement {new} to stay healthy for {}", format_duration(cx.roll.strategy.settle));
    replacement::wait_for_health(cx, group, On::Time, reason)
}

/// For a member that is about to go: a peer that died by itself meanwhile has a replacement, which settles first.
pub fn require_new_peers_settled(cx: &Context<'_>, health: &HealthChecker<'_>, role: Role) -> Gate {
    cx.roll.in_flight_of(role).try_for_each(|update| match update.replacement() {
        Some(new) => require_settled(cx, health, cx.group(&update.group)?, new),
        None => Ok(()),
    })
}

/// For an update that has no replacement to prove the target with: until that is proven, one goes at a time.
pub fn require_proven_or_alone(roll: &Roll, group: &Group) -> Gate {
    let is_disrupted = |other: &Update| other.state() > State::Pending && other.method() != Some(Method::Vanished);
    if !roll.is_proven(&group.name) && roll.active(&group.name).any(is_disrupted) {
        return wait_turn("the canary");
    }
    Ok(())
}

/// A healthy instance on the target that is nobody's replacement, which makes a canary needless.
pub fn existing_proof<'a>(cx: &Context<'_>, health: &HealthChecker<'_>, group: &'a Group) -> Option<&'a Instance> {
    let (roll, name) = (cx.roll, &group.name);
    let is_bystander =
        |id| roll.open_claim(id).is_none() && roll.open_updates(name).all(|update| update.instance != *id);
    group.instances.live().find(|instance| {
        group.target.is_run_by(instance)
            && is_bystander(&instance.id)
            && replacement::why_unready(cx, health, group, instance, std::iter::empty()).is_none()
            && (roll.is_original(name, &instance.id) || has_settled(cx, health, &instance.id))
    })
}

fn has_settled(cx: &Context<'_>, health: &HealthChecker<'_>, id: &InstanceId) -> bool {
    let ready_changed = health.host(id).and_then(|host| host.node.ready_changed);
    cx.has_held(Condition::Healthy(id.clone(), ready_changed), cx.roll.strategy.settle)
}
