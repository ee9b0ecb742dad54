//! Keeping a group's zones even. Once the roll resumes AZRebalance, that would even them out without a drain.

use std::collections::BTreeMap;

use crate::roll::decide::engine::{Condition, Context, Ensured, record};
use crate::roll::drift::Reason;
use crate::roll::event::Event;
use crate::roll::fleet::{Group, Instance, Process};
use crate::roll::state::{GroupProgress, Roll};

/// The instances that are to stay for now, by zone.
pub fn members<'a>(roll: &Roll, group: &'a Group) -> BTreeMap<&'a str, Vec<&'a Instance>> {
    let mut zones: BTreeMap<&str, Vec<_>> = group.zones.iter().map(|zone| (zone.as_str(), Vec::new())).collect();
    let has_begun = |id| roll.updates.get(id).is_some_and(|update| update.run().is_some());
    for instance in group.instances.iter().filter(|member| member.lifecycle.fills_desired() && !has_begun(&member.id)) {
        zones.entry(&instance.zone).or_default().push(instance);
    }
    zones
}

/// For a group at its end: plans one more update in the fullest zone, for as long as that helps.
pub fn ensure_even(cx: &Context<'_>, group: &Group, progress: &GroupProgress) -> Ensured {
    let (roll, name) = (cx.roll, &group.name);
    let zones = members(roll, group);
    let (fewest, fullest) = (zones.values().map(Vec::len).min(), zones.values().max_by_key(|zone| zone.len()));
    let Some(fullest) = fullest.filter(|fullest| Some(fullest.len()) > fewest.map(|fewest| fewest + 1)) else {
        return Ok(());
    };
    if !roll.ledger.has_suspended(name, Process::AZRebalance)
        || !roll.spec.selection.instances.is_empty()
        || progress.is_on_request
    {
        return Ok(());
    }
    // Where a zone cannot launch, the replacement lands in the same zone again and nothing is gained.
    let unevenness = zones.values().map(|zone| (zone.len() as u64).pow(2)).sum();
    let helps = progress.unevenness.is_none_or(|before| unevenness < before);
    let is_free = |id| !roll.updates.contains_key(id) && roll.spec.selection.picks_instance(id);
    let Some(instance) = fullest.iter().find(|instance| helps && is_free(&instance.id)) else {
        return Ok(());
    };
    cx.require_lasting(name, Condition::UnevenZones(name.clone()))?;
    record(Event::UpdatePlanned {
        instance: instance.id.clone(),
        group: name.clone(),
        reason: Reason::UnevenZones { unevenness },
    })
}
