//! What earlier rolls still mean for later ones.
//!
//! Each roll's first record stores it, so that nobody has to read the rolls before the latest, and they can be archived.

use std::collections::BTreeMap;

use crate::roll::actor::Actor;
use crate::roll::drift::Target;
use crate::roll::ids::GroupName;
use crate::roll::report::Report;
use crate::roll::state::{GroupProgress, Roll, Status};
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
    /// For each group, the AMIs from which a roll has retreated, and to which no later one has brought it. A template
    /// may be deleted, so `rejected` cannot tell these.
    pub rejected_images: BTreeMap<GroupName, Vec<String>>,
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
        for (name, group) in &roll.groups {
            self.add_images(roll, name, group, completed && is_whole(name) && group.replaced_any);
        }
        if let by @ Actor::RollingUpgrade(_) = &roll.spec.by {
            let (started, ended, done, total) = (roll.started, roll.last_event, report.done(), report.updates.len());
            self.upgrades.push(EndedUpgrade { by: by.clone(), completed, started, ended, done, total });
            self.upgrades.drain(..self.upgrades.len().saturating_sub(UPGRADES_KEPT));
        }
    }

    fn add_images(&mut self, roll: &Roll, name: &GroupName, group: &GroupProgress, has_worked: bool) {
        let mut since = self.images.remove(name).unwrap_or_default();
        let mut rejected = self.rejected_images.remove(name).unwrap_or_default();
        if let Some(at_the_end) = roll.images.get(name) {
            since.retain(|image, _| at_the_end.contains_key(image));
            for image in at_the_end.keys().filter(|_| has_worked) {
                since.entry(image.clone()).or_insert(roll.last_event);
                rejected.retain(|other| other != image);
            }
        }
        // If other settings were at fault, the group may end on the very image. The same change may be waiting downstream.
        for (_, image) in group.suspect_images.iter().filter(|(target, _)| group.rejected.contains(target)) {
            rejected.retain(|other| other != image);
            rejected.push(image.clone());
        }
        rejected.drain(..rejected.len().saturating_sub(REJECTIONS_KEPT));
        self.images.extend((!since.is_empty()).then(|| (name.clone(), since)));
        self.rejected_images.extend((!rejected.is_empty()).then(|| (name.clone(), rejected)));
    }
}
