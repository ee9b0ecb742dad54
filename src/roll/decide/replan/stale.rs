//! Instances that have become stale since the roll was planned, or have stopped being so.

use crate::roll::decide::engine::{Condition, Context, Ensured, Gate, Step, halt};
use crate::roll::decide::marks::nodes;
use crate::roll::drift::Reason;
use crate::roll::event::{Ending, Event, State};
use crate::roll::fleet::{Group, Instance};
use crate::roll::halt::Cause;
use crate::roll::health::HealthChecker;
use crate::roll::plan::standing_reason;
use crate::roll::state::{GroupProgress, Roll, Update};
use crate::roll::time::{Duration, after};

/// A launch that began before a target moved shows up within this time.
const LAUNCHES_IN_PROGRESS: Duration = Duration::from_mins(2);

/// Every stale instance of the group has an update, and no queued update is for one that is up to date.
pub(super) fn ensure_updates(cx: &Context<'_>, group: &Group, progress: &GroupProgress) -> Ensured {
    let health = cx.best_health()?;
    let (mut events, mut blocked) = (Vec::new(), Ok(()));
    for instance in group.instances.live() {
        match why_newly_stale(cx, &health, group, progress, instance) {
            Ok(None) => {}
            Ok(Some(reason)) => {
                events.push(Event::UpdatePlanned { instance: instance.id.clone(), group: group.name.clone(), reason })
            }
            Err(block) => blocked = Err(block),
        }
    }
    let current =
        group.instances.live().filter(|it| progress.open.contains(&it.id) && is_on_target(cx.roll, group, it));
    let updates = current.filter_map(|instance| cx.roll.updates.get(&instance.id));
    events.extend(updates.filter(|update| update.is_queued() && is_needless(cx, group, update)).map(|update| {
        let (instance, ending) = (update.instance.clone(), Some(Ending::NoLongerStale));
        Event::Transition { instance, from: State::Pending, to: State::Done, ending }
    }));
    if events.is_empty() { Ok(blocked?) } else { Err(Step::Record(events)) }
}

/// Whether a queued update can simply end. One that has an earlier roll's Standby to undo must begin first.
pub fn is_needless(cx: &Context<'_>, group: &Group, update: &Update) -> bool {
    let has_surge_to_undo = update.tries.last_put_back.is_none() && nodes::is_shielded_in_standby(cx, update);
    is_no_longer_stale(cx.roll, group, update) && !has_surge_to_undo
}

/// Whether the instance was to go only for what its group launches, and that has been reverted to what it is.
pub fn is_no_longer_stale(roll: &Roll, group: &Group, update: &Update) -> bool {
    let is_original = roll.is_original(&group.name, &update.instance);
    let is_current = |instance: &Instance| {
        instance.lifecycle.is_live()
            && is_on_target(roll, group, instance)
            && !(is_original
                && (roll.spec.selection.forces(&instance.id) || group.why_no_longer_listed(instance).is_some()))
    };
    matches!(update.reason, Reason::Drift { .. } | Reason::NoLongerListed { .. })
        && group.instances.get(&update.instance).is_some_and(is_current)
}

fn is_on_target(roll: &Roll, group: &Group, instance: &Instance) -> bool {
    group.target.is_run_by(instance) || roll.spares_as_identical(&group.name, &instance.id)
}

/// Why an instance that has no update needs one.
fn why_newly_stale(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    progress: &GroupProgress,
    instance: &Instance,
) -> Gate<Option<Reason>> {
    let (roll, id, selection) = (cx.roll, &instance.id, &cx.roll.spec.selection);
    if progress.open.contains(id) {
        return Ok(None);
    }
    let drift = progress.target.drift_of(instance).filter(|_| !roll.spares_as_identical(&group.name, id));
    if !roll.is_original(&group.name, id) && drift.is_none() {
        // It is new and up to date, but a forced roll from another journal may have left it in Standby meanwhile.
        let is_ours = || roll.updates.contains_key(id) || roll.open_claim(id).is_some() || roll.released.contains(id);
        let is_left = || standing_reason(None, instance, health.host(id)) == Some(Reason::LeftInStandby);
        return Ok((instance.lifecycle.is_set_aside() && is_left() && !is_ours()).then_some(Reason::LeftInStandby));
    }
    let has_update = roll.updates.get(id).is_some_and(|update| update.ending() != Some(Ending::NoLongerStale));
    if has_update || roll.open_claim(id).is_some() || roll.is_leaving(id) {
        return Ok(None);
    }
    if roll.is_original(&group.name, id) {
        // A repaired journal may have lost a part of its plan.
        let reason = standing_reason(drift, instance, health.host(id))
            .or_else(|| group.why_no_longer_listed(instance))
            .or(selection.force.then_some(Reason::Forced))
            .filter(|reason| selection.admits(id, reason));
        // A Standby that this roll has only just undone may still show in a read.
        let is_own_doing = |reason: &Reason| *reason == Reason::LeftInStandby && roll.updates.contains_key(id);
        return Ok(reason.filter(|reason| selection.picks_instance(id) && !is_own_doing(reason)));
    }
    // The instance was launched during the roll, so its type and its zone are the group's own choice.
    // It is no surprise that it is stale if the target has moved since.
    let Some(reason) = drift else { return Ok(None) };
    let was_current = roll.claims.contains_key(id) || roll.released.contains(id) || roll.updates.contains_key(id);
    let predates_replan = progress.superseded.as_ref().is_some_and(|(old, at)| {
        cx.world.cloud.is_some_and(|cloud| cloud.asked <= *at)
            || (old.is_run_by(instance) && cx.now < after(*at, LAUNCHES_IN_PROGRESS))
    });
    if was_current || predates_replan || roll.has_outlived_its_warm_pool(id) {
        return Ok(Some(reason));
    }
    // It may be on a newer target, which the read of the template does not show yet.
    cx.require_lasting(&group.name, Condition::StaleNewcomer(id.clone()))?;
    if !progress.touched || progress.adopts_stale {
        return Ok(Some(reason));
    }
    // Replacing it would only launch another like it, for ever.
    halt(Cause::StaleReplacement, format!("group {} launched {id}, which is itself stale: it {reason}", group.name))
}
