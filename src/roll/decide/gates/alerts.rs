//! The user's alerts as a gate. `decide/alerts.rs` has what happens when one fires.
//!
//! A drain may move Prometheus itself. So a source that does not answer holds back only what has yet to begin, and the
//! proof of an image. A drain that is under way goes on, since that is what brings the source back.

use super::quorum;
use crate::roll::alerts::WatchedAlerts;
use crate::roll::decide::engine::{Condition, Context, Gate, On, wait, wait_longer};
use crate::roll::fleet::Group;
use crate::roll::state::Update;
use crate::roll::text::list;
use crate::roll::time::{Duration, Timestamp, after, format_duration};
use crate::roll::wait::WaitKind;

/// An answer that is older than this opens no gate.
const USABLE: Duration = Duration::from_secs(10);

/// Those of the latest look, apart from any that the roll was told to start in spite of.
pub fn firing<'a>(cx: &Context<'a>) -> impl Iterator<Item = &'a String> + use<'a> {
    let (roll, watched) = (cx.roll, cx.world.alerts.filter(|_| cx.roll.strategy.watches_alerts()));
    watched.into_iter().flat_map(|it| &it.read.firing).filter(|alert| !roll.spec.ignored_alerts.contains(*alert))
}

/// Every source has just answered, and nothing fires.
pub fn require_quiet(cx: &Context<'_>) -> Gate {
    if cx.roll.strategy.watches_alerts() { quiet_look(cx).map(drop) } else { Ok(()) }
}

/// The gate before an update begins, and again before its node is cordoned.
pub fn require_quiet_for(cx: &Context<'_>, group: &Group, update: &Update) -> Gate {
    require_quiet(cx).or_else(|block| {
        // The first bastion may be the way to the source, and an instance that is down may be where it should run.
        let old = group.instances.get(&update.instance);
        let is_down = cx.health().is_ok_and(|health| old.is_some_and(|old| !health.is_serving(group.role, old)));
        let is_exempt = is_down || cx.roll.is_requested(update) || quorum::is_first_bastion(cx.roll, group, update);
        if is_exempt { Ok(()) } else { Err(block) }
    })
}

/// Notes that the update's pods are on the image from now on, and returns when that was first so.
pub fn soak_start(cx: &Context<'_>, update: &Update) -> Timestamp {
    cx.first_seen(Condition::Soaking(update.instance.clone(), update.since))
}

/// The last part of a canary's proof. A Prometheus that has just come back may not have evaluated its rules yet, so the
/// soak starts again after a look that failed.
pub fn require_quiet_through_soak(cx: &Context<'_>, update: &Update, start: Timestamp) -> Gate {
    if !cx.roll.strategy.watches_alerts() {
        return Ok(());
    }
    let rest_passed = cx.first_seen(Condition::Soaked(update.instance.clone(), update.since));
    let (look, soak) = (quiet_look(cx)?, cx.roll.strategy.soak());
    if look.readable_since.is_some_and(|since| look.asked >= after(since.max(start), soak).max(rest_passed)) {
        return Ok(());
    }
    wait_longer(WaitKind::Alerts, On::OwnWork, format!("the alerts to stay quiet for {}", format_duration(soak)), soak)
}

fn quiet_look<'a>(cx: &Context<'a>) -> Gate<&'a WatchedAlerts> {
    let hold = |reason: String| wait_longer(WaitKind::Alerts, On::OwnWork, reason, cx.roll.strategy.soak());
    match cx.world.alerts {
        Some(_) if firing(cx).next().is_some() => hold(format!("these to stop firing: {}", list(firing(cx)))),
        Some(look) if !look.read.errors.is_empty() => {
            hold(format!("the alerts to be read: {}", list(&look.read.errors)))
        }
        Some(look) if cx.now.duration_since(look.answered) <= USABLE => Ok(look),
        _ => wait(WaitKind::Call, On::OwnWork, "a fresh look at the alerts"),
    }
}
