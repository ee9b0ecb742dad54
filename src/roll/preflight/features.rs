//! Checks of the features of Auto Scaling that a roll cannot work with, or cannot answer for.

use super::facts::{Findings, Stale};
use crate::roll::finding::Check;
use crate::roll::fleet::{Features, Fleet, Role};
use crate::roll::strategy::SurgeBy;
use crate::roll::text::list;

const TAG_LIMIT: usize = Features::TAG_LIMIT;

pub(super) fn check(stale: &Stale<'_>, found: &mut Findings) {
    let (name, features) = (&stale.group.name, &stale.group.features);
    if let Some(unit) = &features.capacity_type {
        let message = format!("its sizes are in {unit}, and AWS does not say how many of those an instance fills");
        found.block(
            Check::CapacityType,
            name,
            message,
            "set its DesiredCapacityType to units, or leave it out of the selection",
        );
    }
    if features.reuses_instances && stale.grows() {
        let message = "its warm pool has ReuseOnScaleIn, so growing would send each old instance back to the pool";
        found.block(Check::WarmReuse, name, message, "pass --surge-by standby");
    }
    if !features.other_traffic_sources.is_empty() {
        let message = format!("noderoll cannot follow its traffic source {}", list(&features.other_traffic_sources));
        let remedy = "the group deregisters its instances there, but no drain waits for that or for a healthy target";
        found.warn(Check::TrafficSource, name, message, remedy);
    }
    if !features.self_replacement.is_empty() {
        let message =
            format!("by {} it terminates instances itself, without a drain", list(&features.self_replacement));
        found.warn(Check::SelfReplacement, name, message, "the roll counts each such loss against its budget");
    }
    check_tags(stale, found);
}

/// A roll records each change to a group in a tag, and cannot make the change without room for that.
fn check_tags(stale: &Stale<'_>, found: &mut Findings) {
    let (group, surges) = (stale.group, stale.surge as usize);
    let suspensions =
        usize::from(group.zones.len() > 1 && !group.role.is_serial()) + usize::from(group.obeys_balancer_health);
    // The read barrier; and for growing, the maximum size and one tag for each surge, with as many on their way out.
    let to_roll = 1 + suspensions + if stale.grows() { 1 + stale.instances.len().min(2 * surges) } else { 0 };
    // Undoing a surge may raise the maximum size, and suspend Launch.
    let to_abort = to_roll + if surges > 0 { 1 + usize::from(!stale.grows()) } else { 0 };
    let (tags, room) = (group.features.tags, TAG_LIMIT.saturating_sub(group.features.tags));
    if room < to_abort {
        let message = format!(
            "it has {tags} of the {TAG_LIMIT} tags that AWS allows, and noderoll may need {to_roll} to roll it and {to_abort} to abort"
        );
        let remedy = if stale.grows() { "remove some tags, or lower --max-surge" } else { "remove some tags" };
        found.add(room < to_roll, Check::TagLimit, &group.name, message, remedy);
    }
}

/// A retained member still runs its etcd, and holds the volumes that its replacement needs.
pub(super) fn check_retained(fleet: &Fleet, found: &mut Findings) {
    for group in fleet.groups() {
        let retained = list(group.instances.iter().filter(|it| it.lifecycle.is_retained()).map(|it| &it.id));
        if !retained.is_empty() {
            found.add(
                group.role == Role::ControlPlane,
                Check::RetainedInstance,
                &group.name,
                format!("it has retained {retained} after an abandoned termination hook, and no roll removes that"),
                "run `aws autoscaling terminate-instance-in-auto-scaling-group --no-should-decrement-desired-capacity` on it",
            );
        }
    }
}

impl Stale<'_> {
    fn grows(&self) -> bool {
        self.surge > 0 && self.rules.surge_by == SurgeBy::Grow
    }
}
