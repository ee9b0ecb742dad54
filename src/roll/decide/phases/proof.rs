//! The proof of an image by the pods on it, and the start of the retreat when it fails.

use std::collections::BTreeSet;

use crate::roll::decide::drain::hooks;
use crate::roll::decide::engine::{Block, Context, Ensured, Step, record};
use crate::roll::decide::facts::images;
use crate::roll::decide::facts::successors::is_canary;
use crate::roll::decide::gates::workloads;
use crate::roll::event::{Event, State};
use crate::roll::fleet::Group;
use crate::roll::health::HealthChecker;
use crate::roll::hooks::HookPoint;
use crate::roll::ids::{InstanceId, WorkloadId};
use crate::roll::state::Update;
use crate::roll::wait::{Subject, WaitKind};

/// For a drained node: it is kept, as the way back, until what it carried has been proved on the image.
pub fn ensure_before_termination(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    update: &Update,
) -> Ensured {
    let has_soaked = workloads::require_soaked(cx, health, update)?;
    // Without a replacement there is nothing to prove yet, and `ensure_after_termination` does it.
    let Some(new) = update.replacement().filter(|_| has_soaked && is_canary(cx.roll, update)) else { return Ok(()) };
    match hooks::ensure_validated(cx, update, HookPoint::ValidateAfter) {
        Err(Step::Block(Block::Wait(wait)))
            if wait.kind == WaitKind::Validation
                && cx.is_overdue(&Subject::Update(update.instance.clone()), wait.kind) =>
        {
            let why = format!("the canary {} waited in vain for {}", update.instance, wait.reason);
            begin_retreat(cx, None, why, Some((group, Some(new))))
        }
        validated => validated.and_then(|()| record_proof(update)),
    }
}

/// For a canary that had to go before its pods could prove anything.
pub fn ensure_after_termination(cx: &Context<'_>, health: &HealthChecker<'_>, update: &Update) -> Ensured {
    workloads::require_soaked(cx, health, update)?;
    hooks::ensure_validated(cx, update, HookPoint::ValidateAfter)?;
    if is_canary(cx.roll, update) { record_proof(update) } else { Ok(()) }
}

fn record_proof(update: &Update) -> Ensured {
    record(Event::ImageProved { group: update.group.clone(), instance: update.instance.clone() })
}

/// `suspect` is the group whose target is to blame, with an instance on that target if there is one.
pub fn begin_retreat(
    cx: &Context<'_>,
    workload: Option<WorkloadId>,
    why: String,
    suspect: Option<(&Group, Option<&InstanceId>)>,
) -> Ensured {
    let Some((group, instance)) = suspect else {
        return record(Event::RetreatBegan { workload, why, rejected: [].into(), avoided: [].into() });
    };
    let image = instance.map(|id| cx.image_id(id)).transpose()?.flatten();
    let image = image.map_or_else(String::new, |image| format!("{image}, from "));
    let why = format!("{why}. The image is {image}{}", group.target);
    // A control-plane member is never asked to give up its pods, and without an old node they have no home.
    let has_home = !group.role.is_serial()
        && cx
            .roll
            .groups_of(group.role)
            .flat_map(|(name, _)| cx.roll.open_updates(name))
            .any(|update| update.state() <= State::Terminating && !cx.roll.is_winding_down(update));
    let members = group.instances.live().map(|member| &member.id);
    let avoided: BTreeSet<_> = members.filter(|id| has_home && images::of(cx, id).is_new()).cloned().collect();
    record(Event::RetreatBegan { workload, why, rejected: [group.name.clone()].into(), avoided })
}
