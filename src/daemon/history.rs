//! What earlier rolls still mean for the next: the aborts that stand, and how each RollingUpgrade ended.

use std::collections::BTreeMap;

use super::upgrade_status::status_of;
use crate::journal::{JournalError, Store};
use crate::kubernetes::rolling_upgrade::UpgradeStatus;
use crate::roll::actor::Actor;
use crate::roll::drift::Target;
use crate::roll::ids::GroupName;
use crate::roll::report::Report;
use crate::roll::state::{Roll, Status};

#[derive(Default)]
pub struct RollHistory {
    events_read: u64,
    /// Where the latest roll that was read begins.
    next_event: u64,
    aborted: BTreeMap<GroupName, Target>,
    /// By who started the roll.
    pub upgrades: BTreeMap<Actor, UpgradeStatus>,
}

impl RollHistory {
    pub fn catch_up(&mut self, store: &Store) -> Result<(), JournalError> {
        if self.events_read != store.length() {
            self.next_event = store.each_finished_roll(self.next_event, |roll| self.count(roll))?;
            self.events_read = store.length();
        }
        Ok(())
    }

    fn count(&mut self, roll: &Roll) {
        roll.updates.values().for_each(|update| drop(self.aborted.remove(&update.group)));
        let left = roll.groups.iter().filter(|(_, run)| roll.status() == Status::Aborted && !run.open.is_empty());
        self.aborted.extend(left.map(|(name, run)| (name.clone(), run.target.clone())));
        if matches!(roll.spec.by, Actor::RollingUpgrade(_)) {
            self.upgrades.insert(roll.spec.by.clone(), status_of(&Report::new(roll, None, roll.last_event)));
        }
    }

    /// An abort stands for a group until its target changes or someone rolls it.
    pub fn aborted_among(&self, stale: &BTreeMap<GroupName, Target>) -> Option<GroupName> {
        stale.iter().find(|(name, target)| self.aborted.get(*name) == Some(target)).map(|(name, _)| name.clone())
    }
}
