//! How many updates may be in flight, and by which method the next one goes.
//!
//! A group of workers has `--max-surge` slots in which the replacement comes first, and `--max-unavailable` slots in
//! which the termination does. Bastions and control-plane members have one slot for the whole role, and never surge:
//! a second etcd member on the same volumes cannot start.
//!
//! A dormant worker holds no slot, since nothing would ever free it. `capacity.rs` still counts it as unavailable.

use super::{approval, boot_ahead, sizes, workloads};
use crate::roll::decide::engine::{Condition, Context, Gate, On, halt, wait, wait_turn};
use crate::roll::event::{Method, State};
use crate::roll::fleet::{Group, Instance, Lifecycle, Process};
use crate::roll::halt::Cause;
use crate::roll::health::HealthChecker;
use crate::roll::ids::GroupName;
use crate::roll::state::{Phase, Roll, Update};
use crate::roll::strategy::SurgeBy;
use crate::roll::time::Duration;
use crate::roll::wait::{Subject, WaitKind};

const PUT_BACKS_BEFORE_HALT: u32 = 5;

/// Opens when a slot is free for the instance, and returns the method that goes with that slot.
pub fn require_slot(cx: &Context<'_>, group: &Group, old: &Instance) -> Gate<Method> {
    let (roll, name) = (cx.roll, &group.name);
    if group.role.is_serial() {
        let is_free = roll.in_flight_of(group.role).next().is_none();
        return if is_free { Ok(Method::TerminateFirst) } else { wait_turn("its turn") };
    }
    if roll.active(name).any(Update::is_undoing) {
        return wait_turn("another instance to be put back");
    }
    let (budget, is_proven, health) = (roll.budget(name), roll.is_proven(name), cx.health()?);
    approval::require_alone(roll, group)?;
    // A slot must be free both in the group, and under the cap for all groups together.
    let is_free = |slots: u32, cap: Option<u32>, takes_one: &dyn Fn(&&Update) -> bool| {
        roll.active(name).filter(takes_one).count() < slots as usize
            && cap.is_none_or(|cap| roll.active_of(group.role).filter(takes_one).count() < cap as usize)
    };
    let surge = if can_grow(roll, group) { Method::Grow } else { Method::Surge };
    let has_surge_slot =
        is_free(roll.surge_width(name), roll.strategy.max_total_surge, &|other| holds_surge_slot(roll, other));
    let far_enough = has_surge_slot.then(|| boot_ahead::why_no_further(cx, group, &old.id, surge)).flatten();
    let can_surge = has_surge_slot && far_enough.is_none();

    if !health.is_serving(group.role, old) && is_beyond_surging(cx, &health, group, old, can_surge)? {
        // Replacing it costs no capacity. But an outage that makes every node look broken must not cost them all.
        let is_disrupted = |other: &Update| {
            other.method() != Some(Method::Vanished) && (other.state() > State::Pending || !other.replaces_first())
        };
        let has_room = if is_proven {
            is_free(budget.slots(), None, &|other| other.method() == Some(Method::Unavailable))
        } else {
            !roll.active(name).any(is_disrupted)
        };
        return if has_room { Ok(Method::Unavailable) } else { wait_turn("its turn") };
    }

    // Several may surge before the target is proven, as long as that costs the old instances nothing.
    let costs_service = budget.surge == 0 || (surge == Method::Surge && !group.balancers.is_empty());
    if !is_proven && costs_service && roll.active(name).next().is_some() {
        return wait_turn("the canary");
    }
    approval::require_canary_alone(roll, name)?;
    if can_surge {
        if roll.rules(name).surge_by == SurgeBy::Grow {
            // `can_grow` is right only on a read that shows the last decrement, and what an autoscaler made of it.
            sizes::require_current(cx, name, None)?;
        }
        return Ok(surge);
    }
    let can_go_first =
        is_free(budget.unavailable, roll.strategy.max_total_unavailable, &|other| terminates_first(other));
    if !can_go_first || (budget.surge > 0 && (!is_proven || roll.needs_canary(name))) {
        return wait_turn(far_enough.unwrap_or("its turn".to_owned()));
    }
    workloads::require_canary_done(roll, name).map(|()| Method::TerminateFirst)
}

/// For an update that has a slot and is yet to grow its group. Growths taken over from another roll ask for no slot,
/// so they may have used up the budget since.
pub fn require_room_to_grow(roll: &Roll, group: &GroupName) -> Gate {
    let has_grown = |update: &&Update| {
        update.grows()
            && update.has_raised_desired(&roll.ledger)
            && matches!(update.phase, Phase::Surging { .. } | Phase::Draining { .. })
    };
    let is_full = roll.active(group).filter(has_grown).count() >= roll.budget(group).surge.max(1) as usize;
    if is_full { wait_turn("another growth to end") } else { Ok(()) }
}

/// An instance that is begun and put back again and again is disturbed each time, and the roll gets nowhere.
pub fn require_tries_left(update: &Update) -> Gate {
    let (id, count) = (&update.instance, update.tries.put_backs);
    if count < PUT_BACKS_BEFORE_HALT {
        return Ok(());
    }
    halt(
        Cause::PutBackTooOften,
        format!(
            "{id} was put back {count} times, because the cluster could no longer spare it or its surge was undone"
        ),
    )
}

/// A group cannot replace an instance while someone else has suspended one of the processes for that.
pub fn require_processes(group: &Group) -> Gate {
    let is_off = |process: &Process| group.suspended.contains(process) && !group.marks.suspended.contains(process);
    Process::NEEDED.into_iter().find(is_off).map_or(Ok(()), |process| {
        halt(Cause::ProcessSuspended, format!("the {process} process of group {} is suspended", group.name))
    })
}

pub fn are_all_taken(roll: &Roll, group: &GroupName) -> bool {
    let budget = roll.budget(group);
    roll.active(group).filter(|update| holds_surge_slot(roll, update)).count() >= roll.surge_width(group) as usize
        && roll.active(group).filter(|update| terminates_first(update)).count() >= budget.unavailable as usize
}

/// Whether an update in flight has been waiting for room in the group's budget.
pub fn is_short_of_room(roll: &Roll, group: &GroupName) -> bool {
    roll.in_flight(group).any(|update| {
        let waits = roll.deadlines.get(&Subject::Update(update.instance.clone()));
        waits.is_some_and(|waits| waits.contains_key(&WaitKind::Capacity))
    })
}

fn holds_surge_slot(roll: &Roll, update: &Update) -> bool {
    update.replaces_first() && !roll.is_winding_down(update)
}

fn terminates_first(update: &Update) -> bool {
    update.method() == Some(Method::TerminateFirst)
}

/// The roll raises the group's maximum size to make room for growing. If an autoscaler has used that room, raising it
/// again would let the group pass its owner's limit again, so the remaining instances surge by Standby.
fn can_grow(roll: &Roll, group: &Group) -> bool {
    let raised = roll.ledger.groups.get(&group.name).and_then(|marks| marks.raised_max);
    let is_growing = |update: &&Update| {
        update.grows() && matches!(update.phase, Phase::Surging { .. } | Phase::Draining { .. } | Phase::Undoing { .. })
    };
    let weight = |update: &Update| group.instances.get(&update.instance).map_or(1, |old| old.weight);
    let own_share = roll.in_flight(&group.name).filter(is_growing).map(weight).fold(0, u32::saturating_add);
    roll.rules(&group.name).surge_by == SurgeBy::Grow
        && raised.is_none_or(|raised| group.desired <= raised.from.saturating_add(own_share))
}

/// For an instance that does not count as capacity: whether it goes without waiting for a replacement first.
///
/// One that may still run its pods well, as when it is only cordoned or one system pod restarts, keeps its surge. It
/// loses it only if the updates in flight lack room because of it, since they would otherwise wait for each other.
fn is_beyond_surging(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    old: &Instance,
    can_surge: bool,
) -> Gate<bool> {
    let roll = cx.roll;
    let runs_pods = old.healthy
        && old.lifecycle == Lifecycle::InService
        && health.host(&old.id).is_some_and(|host| host.node.ready);
    let mut patience = roll.strategy.settle;
    if runs_pods && roll.budget(&group.name).surge > 0 {
        if can_surge || !is_short_of_room(roll, &group.name) {
            return Ok(false);
        }
        patience = (roll.strategy.validation_timeout / 4).min(Duration::from_mins(2));
    }
    let is_lasting = cx.has_held(Condition::Unhealthy(old.id.clone()), patience);
    if is_lasting { Ok(true) } else { wait(WaitKind::Turn, On::Time, "a moment, in case it recovers") }
}
