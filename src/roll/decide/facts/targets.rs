//! Which load balancers an instance is a target of, and whether it is the last healthy one.
//!
//! A group lists some of its load balancers. The rest are run by a controller in the cluster, which takes a node out
//! when it has the exclusion label.

use crate::roll::action::Call;
use crate::roll::decide::engine::Context;
use crate::roll::fleet::{Balancer, Group};
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::Roll;
use crate::roll::world::GroupDetail;

/// Whether the instance is the only healthy target, not counting those that the roll is taking out.
pub fn is_last_target(cx: &Context<'_>, detail: &GroupDetail, balancer: &Balancer, id: &InstanceId) -> bool {
    let mut groups = cx.world.cloud.into_iter().flat_map(|cloud| cloud.value.fleet.groups());
    let is_listed = groups.any(|group| group.balancers.contains(balancer));
    detail.is_last_target(balancer, id, |other| {
        has_left_balancers(cx.roll, other)
            || (!is_listed && cx.roll.ledger.may_have_marked(other, Mark::BalancerExclusion))
    })
}

/// Whether the roll has taken the instance out of its group's load balancers, whatever a read still shows.
pub fn has_left_balancers(roll: &Roll, id: &InstanceId) -> bool {
    roll.ledger.deregistered.contains_key(id)
        || roll.ledger.may_have_applied(&Call::EnterStandby(id.clone()))
        || roll.ledger.may_have_applied(&Call::Terminate(id.clone()))
        || roll.is_gone(id)
}

/// Whether the roll need not wait for this load balancer. One that the group lists is always waited for.
pub fn is_ignored(roll: &Roll, group: &Group, balancer: &Balancer) -> bool {
    let ignored = &roll.strategy.ignored_balancers;
    !group.balancers.contains(balancer)
        && (roll.strategy.cloud_only
            || group.role.is_serial()
            || ignored.contains("all")
            || ignored.contains(balancer.name()))
}

/// The load balancers that hold the instance though its group does not list them.
pub fn controller_run<'a>(roll: &Roll, group: &Group, detail: &'a GroupDetail, id: &InstanceId) -> Vec<&'a Balancer> {
    let holding = detail.targets.iter().filter(|(_, targets)| targets.contains_key(id)).map(|(balancer, _)| balancer);
    holding.filter(|balancer| is_controller_run(roll, group, balancer)).collect()
}

/// Whether the exclusion label is the way out of this load balancer, and the roll waits for it.
pub fn is_controller_run(roll: &Roll, group: &Group, balancer: &Balancer) -> bool {
    !group.balancers.contains(balancer) && !is_ignored(roll, group, balancer)
}
