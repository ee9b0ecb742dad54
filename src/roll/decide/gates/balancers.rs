//! No load balancer loses its last healthy target while there is a way to avoid it.

use crate::roll::action::Call;
use crate::roll::decide::engine::{Condition, Context, Gate, On, halt, wait, wait_longer};
use crate::roll::decide::facts::targets::{has_left_balancers, is_last_target};
use crate::roll::event::State;
use crate::roll::fleet::{Balancer, Group, Role};
use crate::roll::halt::Cause;
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::{Roll, Update};
use crate::roll::time::{Duration, after};
use crate::roll::wait::WaitKind;

/// How long a load balancer is given to find a new target healthy.
const HEALTH_CHECKS: Duration = Duration::from_mins(1);

/// The gate before Standby, which leaves all of the group's load balancers before the replacement is up.
pub fn require_other_targets(cx: &Context<'_>, group: &Group, id: &InstanceId) -> Gate {
    let detail = cx.detail(&group.name)?;
    let mut listed = detail.targets.iter().filter(|(balancer, _)| group.balancers.contains(balancer));
    let Some((balancer, targets)) = listed.find(|(balancer, _)| is_last_target(cx, detail, balancer, id)) else {
        return Ok(());
    };
    if targets.len() > 1 || group.desired > 1 || cx.roll.in_flight(&group.name).any(|other| other.instance != *id) {
        return wait(WaitKind::Balancer, On::Aws, second_target(balancer));
    }
    halt(Cause::LastTarget, format!("{id} is the last healthy target of {balancer}, and Standby would take it out"))
}

/// For the last healthy target of a load balancer that its group lists. It may drain while it still serves, unless a
/// second target is to be expected: from another update, or from the rest of the control plane.
pub fn require_none_coming(roll: &Roll, group: &Group, id: &InstanceId, balancer: &Balancer, targets: usize) -> Gate {
    let brings_one = |other: &Update| {
        other.instance != *id
            && has_left_balancers(roll, &other.instance)
            && other.served().any(|served| served == balancer)
    };
    if (group.role == Role::ControlPlane && targets > 1) || everything_in_flight(roll).any(brings_one) {
        return wait(WaitKind::Balancer, On::Aws, second_target(balancer));
    }
    Ok(())
}

/// For the last healthy target of a load balancer that a controller runs. With `externalTrafficPolicy: Local` no
/// second one turns healthy until a pod has moved, so it must drain while it serves. But a pod may have just moved,
/// so its new node first gets the time to pass its health checks.
pub fn require_time_for_health_checks(cx: &Context<'_>, id: &InstanceId, balancer: &Balancer) -> Gate {
    let ledger = &cx.roll.ledger;
    let is_moving_pods = |other: &Update| {
        other.state() == State::Terminating && ledger.may_have_marked(&other.instance, Mark::BalancerExclusion)
    };
    let has_waited = || {
        !everything_in_flight(cx.roll).any(is_moving_pods)
            && cx.has_come(after(cx.first_seen(Condition::LastTarget(id.clone())), HEALTH_CHECKS))
    };
    if ledger.attempt(&Call::Evict(id.clone())).is_some() || has_waited() {
        return Ok(());
    }
    wait_longer(WaitKind::Balancer, On::Aws, second_target(balancer), HEALTH_CHECKS)
}

fn everything_in_flight(roll: &Roll) -> impl Iterator<Item = &Update> {
    roll.groups.keys().flat_map(|name| roll.in_flight(name))
}

fn second_target(balancer: &Balancer) -> String {
    format!("another healthy target in {balancer}, where it is the last")
}
