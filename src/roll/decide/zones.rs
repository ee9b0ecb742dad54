//! Keeping a group's zones even, since AZRebalance evens them out without a drain.

use std::collections::BTreeMap;

use super::context::Context;
use super::step::{Flow, Step};
use super::stopwatch::Condition;
use crate::roll::drift::Reason;
use crate::roll::event::Event;
use crate::roll::fleet::{Group, Instance, Process};
use crate::roll::state::{GroupRun, Roll};

/// The instances that are to stay for now, by zone.
pub fn members<'a>(roll: &Roll, group: &'a Group) -> BTreeMap<&'a str, Vec<&'a Instance>> {
    let mut zones: BTreeMap<&str, Vec<_>> = group.zones.iter().map(|zone| (zone.as_str(), Vec::new())).collect();
    let has_begun = |id| roll.updates.get(id).is_some_and(|update| update.start.is_some());
    for instance in group.instances.iter().filter(|member| member.lifecycle.fills_desired() && !has_begun(&member.id)) {
        zones.entry(&instance.zone).or_default().push(instance);
    }
    zones
}

/// For a group at its end. Opens unless replacing an instance of the fullest zone may yet help.
pub fn are_even(context: &Context<'_, '_>, group: &Group, run: &GroupRun) -> Flow<()> {
    let (roll, name) = (context.roll, &group.name);
    let resumes = roll.ledger.groups.get(name).is_some_and(|marks| marks.suspended.contains(&Process::AZRebalance));
    let zones = members(roll, group);
    let (Some(fewest), Some(fullest)) =
        (zones.values().map(Vec::len).min(), zones.values().max_by_key(|zone| zone.len()))
    else {
        return Ok(());
    };
    if !resumes || fullest.len() <= fewest + 1 || !roll.spec.selection.instances.is_empty() {
        return Ok(());
    }
    // Where a zone cannot launch, the replacement lands in the same zone again.
    let unevenness = zones.values().map(|zone| (zone.len() as u64).pow(2)).sum();
    let instance = fullest.iter().find(|instance| !roll.updates.contains_key(&instance.id));
    let Some(instance) = instance.filter(|_| run.unevenness.is_none_or(|before| unevenness < before)) else {
        return Ok(());
    };
    context.persists(Condition::UnevenZones(name.clone()))?;
    let reason = Reason::UnevenZones { unevenness };
    Err(Step::record(Event::UpdatePlanned { instance: instance.id.clone(), group: name.clone(), reason }))
}
