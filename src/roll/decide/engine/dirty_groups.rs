//! Which groups a tick looks at, so that its cost follows the work in flight and not the size of the cluster.

use std::collections::{BTreeSet, VecDeque};

use crate::roll::ids::GroupName;
use crate::roll::state::Roll;
use crate::roll::time::{Duration, Timestamp, after};

/// Others can change a clean group too, so one of them in turn is made dirty this often.
const TURN: Duration = Duration::from_secs(10);

/// Every group is dirty until a look finds nothing to do in it.
#[derive(Debug, Default)]
pub struct DirtyGroups {
    clean: BTreeSet<GroupName>,
    turns: VecDeque<GroupName>,
    last_turn: Timestamp,
}

impl DirtyGroups {
    /// The groups to look at now, in the order of their names.
    pub fn due(&mut self, roll: &Roll, now: Timestamp) -> Vec<GroupName> {
        if self.turns.is_empty() {
            self.turns.extend(self.clean.iter().cloned());
        }
        if now >= after(self.last_turn, TURN)
            && let Some(name) = self.turns.pop_front()
        {
            self.clean.remove(&name);
            self.last_turn = now;
        }
        // Both are sorted, and every clean group is one of the roll's.
        let mut clean = self.clean.iter().peekable();
        roll.groups.keys().filter(|name| clean.next_if_eq(name).is_none()).cloned().collect()
    }

    pub fn is_clean(&self, name: &GroupName) -> bool {
        self.clean.contains(name)
    }

    pub fn mark_clean(&mut self, name: &GroupName) {
        self.clean.insert(name.clone());
    }

    pub fn mark_dirty(&mut self, name: &GroupName) {
        self.clean.remove(name);
    }

    pub fn mark_all_dirty(&mut self) {
        self.clean.clear();
    }
}
