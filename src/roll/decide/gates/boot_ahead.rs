//! How far surges may run ahead of the drains under `--max-draining`, besides `--max-surge`.

use crate::roll::decide::engine::Context;
use crate::roll::event::{Method, State};
use crate::roll::fleet::{Balancer, Group};
use crate::roll::ids::InstanceId;
use crate::roll::pace::Pace;
use crate::roll::state::Update;
use crate::roll::time::after;

/// Why the instance may not take a free surge slot yet. It completes the sentence "it waits for".
pub fn why_no_further(cx: &Context<'_>, group: &Group, id: &InstanceId, surge: Method) -> Option<String> {
    let most = cx.roll.strategy.max_draining?;
    if let Some(balancer) = group.balancers.iter().find(|it| surge == Method::Surge && has_none_to_spare(cx, it, most))
    {
        return Some(format!("its turn, since Standby may take no more than {most} out of {balancer}"));
    }
    (!cx.roll.requested.contains(id) && would_outlast_window(cx, group, most))
        .then(|| "the drains to catch up, since the window is about to close".to_owned())
}

/// Standby takes an instance out of its load balancers, which for their traffic is no different from a drain. Once its
/// drain has begun, its replacement serves there instead, unless the group has shrunk and launched none.
fn has_none_to_spare(cx: &Context<'_>, balancer: &Balancer, most: u32) -> bool {
    let behind_it = cx.roll.groups.keys().filter(|name| cx.group(name).is_ok_and(|it| it.balancers.contains(balancer)));
    let drains_unreplaced =
        |update: &Update| cx.roll.draining.contains(&update.instance) && update.replacement().is_none();
    let is_out =
        |update: &&Update| update.sets_aside() && (update.state() == State::Pending || drains_unreplaced(update));
    behind_it.flat_map(|name| cx.roll.active(name)).filter(is_out).count() >= most as usize
}

/// Whatever has begun is finished even after the window has closed. So towards its end, only as many are in flight as
/// can drain at once.
fn would_outlast_window(cx: &Context<'_>, group: &Group, most: u32) -> bool {
    let (roll, Some(closes)) = (cx.roll, cx.world.window_closes) else { return false };
    let ahead = roll.groups_of(group.role).flat_map(|(name, _)| roll.surges(name)).count();
    let waves = i32::try_from(ahead / most.max(1) as usize).unwrap_or(i32::MAX);
    let pace = roll.spec.paces.get(&group.name).copied().unwrap_or(Pace::by_default(group.role));
    let drains = (pace.drain + pace.deregistration).max(roll.latest_drain).saturating_mul(waves.saturating_add(1));
    waves > 0 && after(cx.now, pace.boot.saturating_add(drains)) > closes
}
