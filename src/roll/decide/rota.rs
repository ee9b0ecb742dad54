//! Which groups a tick looks at, so that its cost follows the work in flight and not the cluster's size.

use std::collections::{BTreeSet, VecDeque};

use crate::roll::ids::GroupName;
use crate::roll::state::Roll;

const QUIET_GROUPS_PER_TICK: usize = 2;

/// A group in which the last look found nothing to do waits for its turn. Every other is looked at.
#[derive(Debug, Default)]
pub struct Rota {
    quiet: BTreeSet<GroupName>,
    turns: VecDeque<GroupName>,
}

impl Rota {
    /// Each counts as disturbed until `settle`.
    pub(super) fn due(&mut self, roll: &Roll) -> Vec<GroupName> {
        if self.turns.is_empty() {
            self.turns.extend(self.quiet.iter().cloned());
        }
        for name in self.turns.drain(..QUIET_GROUPS_PER_TICK.min(self.turns.len())) {
            self.quiet.remove(&name);
        }
        roll.groups.keys().filter(|name| !self.is_quiet(name)).cloned().collect()
    }

    pub(super) fn is_quiet(&self, name: &GroupName) -> bool {
        self.quiet.contains(name)
    }

    pub(super) fn settle(&mut self, name: &GroupName) {
        self.quiet.insert(name.clone());
    }

    pub(super) fn disturb(&mut self, name: &GroupName) {
        self.quiet.remove(name);
    }

    pub(super) fn disturb_all(&mut self) {
        self.quiet.clear();
    }
}
