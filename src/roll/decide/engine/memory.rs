//! What one process remembers between ticks. None of it is journaled: forgetting it only costs time.

use std::collections::BTreeMap;

use super::dirty_groups::DirtyGroups;
use super::rest::Rest;
use super::stopwatch::Stopwatches;
use crate::roll::event::Event;
use crate::roll::fleet::Role;
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::wait::Subject;

/// How often a queue whose slots are all taken is looked at, for an instance that has broken or gone.
const IDLE_QUEUE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Memory {
    pub(super) stopwatches: Stopwatches,
    /// The rests that stood at the end of the last tick.
    pub(super) rests: BTreeMap<Subject, Box<Rest>>,
    /// The groups whose plan is to be compared with the world.
    pub to_replan: DirtyGroups,
    /// When the read was asked for on which each group's plan was last found true.
    pub replanned_on: BTreeMap<GroupName, Timestamp>,
    /// When the read was asked for whose targets were last compared with the pinned ones.
    pub targets_read: Option<Timestamp>,
    /// The groups whose nodes are to be checked for missing or unwanted marks.
    pub to_sweep: DirtyGroups,
    /// The nodes of clean groups whose marks the last sweep left unfinished.
    pub untidy_nodes: Vec<InstanceId>,
    /// When each queue was last found to be only waiting for a slot.
    pub idle_queues: BTreeMap<GroupName, Timestamp>,
    /// For each queue in which only the first update has anything to wait for, that update.
    pub waiting_heads: BTreeMap<GroupName, InstanceId>,
    /// The roll has been compared with the world for signs that another roll has finished it.
    pub is_compared_with_world: bool,
    /// A halt or a pause that is held back until `stop.rs` has done its work, and since when.
    pub pending_stop: Option<(Event, Timestamp)>,
    /// The role that was being rolled at the last tick, and whether its stale nodes were being tainted.
    role: Option<Role>,
    tainting: bool,
}

impl Memory {
    /// Every group gets a look when a role begins, when tainting begins, and before the roll ends.
    pub fn note_role(&mut self, role: Option<Role>, tainting: bool) {
        if (self.role, self.tainting) != (role, tainting) || role.is_none() {
            self.to_replan.mark_all_dirty();
            self.to_sweep.mark_all_dirty();
        }
        (self.role, self.tainting) = (role, tainting);
    }

    pub fn mark_dirty(&mut self, group: &GroupName) {
        self.to_replan.mark_dirty(group);
        self.to_sweep.mark_dirty(group);
    }

    /// Whether the last sweep of the group found all its stale nodes tainted.
    pub fn is_tainted(&self, group: &GroupName) -> bool {
        self.tainting && self.to_sweep.is_clean(group)
    }

    pub fn is_resting(&self, subject: &Subject, now: Timestamp) -> bool {
        self.rests.get(subject).is_some_and(|rest| now < rest.until)
    }

    pub fn is_idle(&self, queue: &GroupName, now: Timestamp) -> bool {
        self.idle_queues.get(queue).is_some_and(|since| now < after(*since, IDLE_QUEUE_INTERVAL))
    }
}
