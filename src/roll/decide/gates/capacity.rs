//! Whether a group has enough healthy instances to lose one.
//!
//! `--max-unavailable` counts every instance that cannot take pods, whoever caused that, and not only the roll's own.

use super::{quorum, replacement};
use crate::roll::decide::engine::{Context, Gate, On, wait, wait_turn};
use crate::roll::decide::facts::desired;
use crate::roll::event::State;
use crate::roll::fleet::{Group, Instance, Lifecycle, Role};
use crate::roll::health::{HealthChecker, critical_daemons, shortfall};
use crate::roll::ids::InstanceId;
use crate::roll::state::Update;
use crate::roll::wait::WaitKind;
use crate::roll::world::Machine;

/// The gate before the first disruptive act on an instance: the cluster validates, and a group of workers has room
/// in its budget.
pub fn require_spare(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    update: &Update,
    old: &Instance,
) -> Gate {
    if quorum::is_first_bastion(cx.roll, group, update) {
        return quorum::require_peers_up(cx, health, Role::Bastion, &old.id);
    }
    quorum::require_valid_cluster(cx, health, group.role, Some(&old.id))?;
    // Losing an instance that serves nothing costs no budget.
    if group.role.is_serial() || !health.is_serving(group.role, old) {
        return Ok(());
    }
    require_room(cx, health, group, update, old)
}

/// Without the instance, the group must still have all but `--max-unavailable` of its capacity.
fn require_room(cx: &Context<'_>, health: &HealthChecker<'_>, group: &Group, update: &Update, old: &Instance) -> Gate {
    let spare = u64::from(cx.roll.budget(&group.name).unavailable) * u64::from(old.weight);
    let needed = u64::from(desired::wanted(cx, group)).saturating_sub(spare);
    let daemons = || health.host(&old.id).into_iter().flat_map(critical_daemons);
    let short = shortfall(group, needed, |other| {
        if other.id == old.id {
            return Some("is next".to_owned());
        }
        replacement::why_unready(cx, health, group, other, daemons())
    });
    let Some(short) = short else { return cx.require_current_cache(health) };
    let reason = format!("room in the budget: {short}");
    // The updates ahead of this one have deadlines of their own, and make room as they end.
    if update.state() == State::Pending && cx.roll.active(&group.name).any(|other| other.state() > State::Pending) {
        return wait_turn(reason);
    }
    wait(WaitKind::Capacity, On::Aws, reason)
}

/// For a group at its end: it has all of its desired capacity, healthy.
pub fn require_whole(cx: &Context<'_>, health: &HealthChecker<'_>, group: &Group) -> Gate {
    let short = shortfall(group, group.desired.into(), |instance| {
        if cx.roll.is_leaving_or_surging(&instance.id) || !instance.lifecycle.fills_desired() {
            return Some("is on its way out".to_owned());
        }
        health.why_unhealthy(group.role, instance)
    });
    short.map_or(Ok(()), |short| wait(WaitKind::Capacity, On::Aws, format!("its whole capacity: {short}")))
}

/// To take an instance out of a group with ELB health checks, the roll suspends those checks. But only they replace
/// a dead member, so while there is one the roll would be waiting for capacity that it keeps away itself.
pub fn require_no_dead_member(
    cx: &Context<'_>,
    health: &HealthChecker<'_>,
    group: &Group,
    except: &InstanceId,
) -> Gate {
    let is_suspect = |other: &&Instance| {
        other.id != *except
            && other.lifecycle == Lifecycle::InService
            && !cx.roll.is_leaving(&other.id)
            && health.why_unhealthy(group.role, other).is_some()
    };
    let mut suspects = group.instances.iter().filter(|_| group.obeys_balancer_health).filter(is_suspect);
    match suspects.find(|other| cx.machine(&other.id).is_ok_and(|machine| machine == Machine::Terminated)) {
        Some(dead) => wait(WaitKind::Capacity, On::Aws, format!("its group to replace {}, which is dead", dead.id)),
        None => Ok(()),
    }
}
