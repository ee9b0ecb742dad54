//! What earlier rolls still mean for later ones.
//!
//! Each roll's first record stores it, so that nobody has to read the rolls before the latest, and they can be archived.

use std::collections::BTreeMap;

use crate::roll::actor::Actor;
use crate::roll::drift::Target;
use crate::roll::ids::GroupName;
use crate::roll::report::Report;
use crate::roll::state::{Roll, Status};
use crate::roll::time::Timestamp;

/// A daemon writes each ending to its resource before it starts the next, so it needs only the last few.
const UPGRADES_KEPT: usize = 8;
/// For each group. Every roll's first record repeats them, so they must not pile up.
const REJECTIONS_KEPT: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Carryover {
    /// For each group that an abort or a skip left stale and that nobody has rolled since, the target that was given up.
    pub aborted: BTreeMap<GroupName, Target>,
    /// For each group, the targets from which a roll has retreated, and to which nobody has rolled it since.
    pub rejected: BTreeMap<GroupName, Vec<Target>>,
    /// For each group, the images that it ran at the end of its latest roll, each with when a roll had first brought
    /// all of the group to it.
    pub images: BTreeMap<GroupName, BTreeMap<String, Timestamp>>,
    /// The last rolls that RollingUpgrade resources started, oldest first.
    pub upgrades: Vec<EndedUpgrade>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EndedUpgrade {
    pub by: Actor,
    /// Otherwise it was aborted.
    pub completed: bool,
    pub started: Timestamp,
    pub ended: Timestamp,
    pub done: usize,
    pub total: usize,
}

impl Carryover {
    /// Takes in a roll that has ended.
    pub(super) fn add(&mut self, roll: &Roll) {
        let (report, completed) = (Report::new(roll, None, roll.last_event), roll.status() == Status::Completed);
        // Replacing single nodes does not take back what was decided for the rest of their group.
        let is_whole = |name| {
            roll.spec.selection.instances.is_empty() && !roll.groups.get(name).is_some_and(|it| it.is_on_request)
        };
        for group in report.groups.iter().filter(|group| is_whole(&group.name) || !completed) {
            self.aborted.remove(&group.name);
            let is_left = (!completed && group.done < group.total) || group.counts.skipped > 0;
            if let Some(run) = roll.groups.get(&group.name).filter(|_| is_left) {
                self.aborted.insert(group.name.clone(), run.target.clone());
            }
        }
        for (name, group) in &roll.groups {
            let rejected = self.rejected.entry(name.clone()).or_default();
            let has_worked = |target: &Target| group.finished && group.replaced_any && *target == group.target;
            rejected.retain(|target| !has_worked(target) && !group.rejected.contains(target));
            rejected.extend(group.rejected.iter().cloned());
            rejected.drain(..rejected.len().saturating_sub(REJECTIONS_KEPT));
        }
        self.rejected.retain(|_, targets| !targets.is_empty());
        for (name, counts) in &roll.images {
            let since = self.images.entry(name.clone()).or_default();
            since.retain(|image, _| counts.contains_key(image));
            if completed && is_whole(name) && roll.groups.get(name).is_some_and(|group| group.replaced_any) {
                counts.keys().for_each(|image| _ = since.entry(image.clone()).or_insert(roll.last_event));
            }
        }
        self.images.retain(|_, since| !since.is_empty());
        if let by @ Actor::RollingUpgrade(_) = &roll.spec.by {
            let (started, ended, done, total) = (roll.started, roll.last_event, report.done(), report.updates.len());
            self.upgrades.push(EndedUpgrade { by: by.clone(), completed, started, ended, done, total });
            self.upgrades.drain(..self.upgrades.len().saturating_sub(UPGRADES_KEPT));
        }
    }
}
