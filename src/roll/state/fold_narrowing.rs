//! The part of the fold that widens a surge again after `surge/narrowing.rs` has narrowed it.

use super::roll::Roll;
use crate::roll::ids::GroupName;
use crate::roll::wait::{Subject, WaitKind};

impl Roll {
    /// For a launch that has succeeded. If none is outstanding, the group may try one more than it has.
    pub(super) fn widen_surge(&mut self, name: &GroupName) {
        if !self.is_narrowed(name) || self.surges(name).any(|update| update.replacement().is_none()) {
            return;
        }
        let (launched, budget) = (u32::try_from(self.surges(name).count()).unwrap_or(u32::MAX), self.budget(name));
        if let Some(group) = self.groups.get_mut(name) {
            let wider = group.narrowed_to.map(|width| width.max(launched).saturating_add(1));
            group.narrowed_to = wider.filter(|width| *width < budget.surge);
        }
    }

    /// For an update that has ended. Its old instance may have held the quota or the address that others lack, so their
    /// launches get their time again.
    pub(super) fn renew_waits_in_a_shortage(&mut self) {
        let narrowed = self.groups.values().filter(|group| group.narrowed_to.is_some());
        for instance in Vec::from_iter(narrowed.flat_map(|group| &group.begun).cloned()) {
            self.end_wait(&Subject::Update(instance), WaitKind::Launch);
        }
    }
}
