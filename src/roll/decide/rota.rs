//! Which groups a tick looks at, so that its cost follows the work in flight and not the cluster's size.

use std::collections::{BTreeSet, VecDeque};

use crate::roll::ids::GroupName;
use crate::roll::state::Roll;
use crate::roll::time::{Duration, Timestamp, after};

/// One quiet group gets a look this often.
const TURN: Duration = Duration::from_secs(10);

/// A group in which the last look found nothing to do waits for its turn. Every other is looked at.
#[derive(Debug, Default)]
pub struct Rota {
    quiet: BTreeSet<GroupName>,
    turns: VecDeque<GroupName>,
    last_turn: Timestamp,
}

impl Rota {
    /// Each counts as disturbed until `settle`.
    pub(super) fn due(&mut self, roll: &Roll, now: Timestamp) -> Vec<GroupName> {
        if self.turns.is_empty() {
            self.turns.extend(self.quiet.iter().cloned());
        }
        if now >= after(self.last_turn, TURN)
            && let Some(name) = self.turns.pop_front()
        {
            self.quiet.remove(&name);
            self.last_turn = now;
        }
        // Both are in order, and every quiet group is the roll's.
        let mut quiet = self.quiet.iter().peekable();
        roll.groups.keys().filter(|name| quiet.next_if_eq(name).is_none()).cloned().collect()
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
