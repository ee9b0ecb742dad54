//! What is decided for a group as a whole: its canary, its end, and holds for approval.

use std::collections::BTreeSet;

use super::budget::validates;
use super::context::Context;
use super::replacement::{has_settled, missing_label};
use super::step::{Flow, Step};
use super::{warm_pool, zones};
use crate::roll::event::{Checkpoint, Event};
use crate::roll::fleet::Role;
use crate::roll::health::shortfall;
use crate::roll::ids::GroupName;
use crate::roll::state::{GroupRun, Roll};
use crate::roll::strategy::PauseAfter;
use crate::roll::wait::WaitKind;

/// A healthy instance on the target that is nobody's replacement makes a canary needless.
pub fn prove_target(context: &Context<'_, '_>, name: &GroupName) -> Flow {
    let roll = context.roll;
    let (Ok(group), Ok(health)) = (context.group(name), context.health()) else { return Ok(Step::Idle) };
    if is_proven(roll, name) {
        return Ok(Step::Idle);
    }
    let unspoken_for =
        |id| roll.open_claim(id).is_none() && roll.open_updates(name).all(|update| update.instance != *id);
    let proof = group.instances.live().find(|instance| {
        group.target.is_run_by(instance)
            && unspoken_for(&instance.id)
            && health.why_unavailable(group.role, instance).is_none()
            && missing_label(roll, &health, group, &instance.id).is_none()
            && (roll.is_original(name, &instance.id) || has_settled(context, &health, &instance.id))
    });
    Ok(proof.map_or(Step::Idle, |instance| {
        Step::record(Event::CanaryProved { group: name.clone(), instance: instance.id.clone() })
    }))
}

pub fn is_proven(roll: &Roll, group: &GroupName) -> bool {
    roll.groups.get(group).is_some_and(|run| run.proof.is_some())
}

pub fn finish(context: &Context<'_, '_>, name: &GroupName) -> Flow {
    let Some(run) = context.roll.groups.get(name).filter(|run| run.open.is_empty() && !run.finished) else {
        return Ok(Step::Idle);
    };
    if let Ok(group) = context.group(name) {
        warm_pool::is_current(context, group)?;
    }
    if run.touched {
        let (group, health) = (context.group(name)?, context.health()?);
        let short = shortfall(group, group.desired.into(), |instance| {
            if context.roll.is_sent_away(&instance.id) || !instance.lifecycle.fills_desired() {
                return Some("is on its way out".to_owned());
            }
            health.why_unhealthy(group.role, instance)
        });
        if let Some(short) = short {
            context.expect_cloud_change();
            return Ok(Step::wait(WaitKind::Capacity, format!("its whole capacity: {short}")));
        }
        validates(context, &health, group.role, None)?;
        zones::are_even(context, group, run)?;
    }
    Ok(Step::record(Event::GroupFinished { group: name.clone() }))
}

/// Whether the operator is to approve this group's canary and has not yet.
pub fn awaits_canary_approval(roll: &Roll, name: &GroupName) -> bool {
    let needs_canary = |run: &GroupRun| {
        run.role != Role::Bastion && run.proof.as_ref().is_none_or(|proof| !roll.is_original(name, proof))
    };
    roll.strategy.pause_after.contains(&PauseAfter::Canary)
        && roll.groups.get(name).is_some_and(needs_canary)
        && !roll.checkpoints.contains(&Checkpoint::Canary(name.clone()))
}

/// Checked before an update begins, so that a roll with nothing left to do never holds.
pub fn pass_checkpoints(roll: &Roll) -> Flow<()> {
    if roll.strategy.pause_after.is_empty() {
        return Ok(());
    }
    let wanted = |point| roll.strategy.pause_after.contains(&point);
    let mut checkpoints = BTreeSet::new();
    for (name, run) in roll.groups.iter().filter(|(_, run)| run.touched) {
        if run.replaced_any && awaits_canary_approval(roll, name) {
            checkpoints.insert(Checkpoint::Canary(name.clone()));
        }
        if wanted(PauseAfter::Group) && run.open.is_empty() {
            checkpoints.insert(Checkpoint::Group(name.clone()));
        }
        if wanted(PauseAfter::Role) && roll.groups_of(run.role).all(|(_, peer)| peer.open.is_empty()) {
            checkpoints.insert(Checkpoint::Role(run.role));
        }
    }
    if wanted(PauseAfter::Instance) {
        let replaced = roll.updates.values().filter(|update| update.gone && update.ending.is_some());
        checkpoints.extend(replaced.map(|update| Checkpoint::Instance(update.instance.clone())));
    }
    checkpoints.retain(|checkpoint| !roll.checkpoints.contains(checkpoint));
    if checkpoints.is_empty() { Ok(()) } else { Err(Step::record(Event::Held { checkpoints })) }
}
