//! What `noderoll replace` adds to an unfinished roll.
//!
//! The requested updates join the roll, so that they share its ledger and its safety rules. If the roll is paused or
//! halted, a runner does them in an *interlude*. All other updates are *dormant* meanwhile, and afterwards the roll is
//! stopped as it was before.

use std::collections::{BTreeMap, BTreeSet};

use super::roll::{GroupProgress, Interlude, Roll};
use super::status::RollPhase;
use super::update::Update;
use crate::roll::drift::Reason;
use crate::roll::event::{Ending, PlannedGroup, State};
use crate::roll::fleet::Role;
use crate::roll::halt::Halt;
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::time::Timestamp;

impl Roll {
    /// The phase as an operator sees it: a pause or a halt stands through an interlude.
    pub fn standing_phase(&self) -> &RollPhase {
        self.interlude.as_ref().map_or(&self.phase, |interlude| &interlude.phase)
    }

    pub fn is_requested(&self, update: &Update) -> bool {
        self.requested.contains(&update.instance)
    }

    /// All that `replace` has asked for and that is still to be done.
    pub fn standing_requests(&self) -> impl Iterator<Item = &InstanceId> {
        self.requested.union(&self.deferred)
    }

    pub fn is_dormant(&self, update: &Update) -> bool {
        self.interlude.is_some() && !self.is_requested(update)
    }

    pub fn requested_updates(&self) -> impl Iterator<Item = &Update> {
        self.requested.iter().filter_map(|id| self.updates.get(id))
    }

    pub fn has_requests_in(&self, group: &GroupName) -> bool {
        self.requested_updates().any(|update| update.group == *group)
    }

    /// The group's updates in flight that are being worked on. Only those can be waited for.
    pub fn active<'a>(&'a self, group: &GroupName) -> impl Iterator<Item = &'a Update> + use<'a> {
        self.in_flight(group).filter(|update| !self.is_dormant(update))
    }

    pub fn active_of(&self, role: Role) -> impl Iterator<Item = &Update> {
        self.in_flight_of(role).filter(|update| !self.is_dormant(update))
    }

    /// Why the roll cannot take this request, whatever its status.
    pub fn why_not_replaceable(&self, instance: &InstanceId) -> Option<String> {
        let is_left_alone = |update: &Update| matches!(update.ending(), Some(Ending::NoLongerStale | Ending::Skipped));
        if let Some(replaced) = self.open_claim(instance) {
            Some(format!("{instance} is the replacement of {}, which is not finished", replaced.instance))
        } else if self.updates.get(instance).is_some_and(|it| it.state() == State::Done && !is_left_alone(it)) {
            Some(format!("the roll has already finished with {instance}"))
        } else {
            None
        }
    }

    pub(super) fn add_requests(
        &mut self,
        instances: &BTreeSet<InstanceId>,
        groups: &BTreeMap<GroupName, PlannedGroup>,
        at: Timestamp,
    ) -> Result<(), &'static str> {
        let group_of = |id| groups.iter().find(|(_, group)| group.instances.contains(id));
        let is_unknown = |id| group_of(id).is_none() && !self.standing_requests().any(|standing| standing == id);
        if instances.iter().any(|id| self.why_not_replaceable(id).is_some() || is_unknown(id)) {
            return Err("the roll has just moved on with one of these nodes; see `noderoll status`");
        }
        if !self.status().is_active() {
            self.deferred.append(&mut self.requested);
        }
        self.deferred.retain(|id| !instances.contains(id));
        self.requested.extend(instances.iter().cloned());
        for (id, (name, planned)) in instances.iter().filter_map(|id| Some((id, group_of(id)?))) {
            planned.nodes.get(id).into_iter().for_each(|node| self.names.add(id, node));
            self.spec.groups.entry(name.clone()).or_insert_with(|| planned.clone());
            let joined = || GroupProgress { is_on_request: true, ..GroupProgress::new(planned) };
            let progress = self.groups.entry(name.clone()).or_insert_with(joined);
            progress.finished = false;
            if progress.open.insert(id.clone()) {
                self.updates.insert(id.clone(), Update::new(id.clone(), name.clone(), Reason::Requested, at));
            } else if let Some(update) = self.updates.get_mut(id) {
                (update.reason, update.is_skipped, update.tries.skips) = (Reason::Requested, false, 0);
            }
        }
        Ok(())
    }

    pub(super) fn begin_interlude(&mut self) {
        if self.interlude.is_none() {
            self.interlude = Some(Interlude { phase: self.phase.clone(), strategy: self.strategy.clone() });
        }
    }

    /// Puts the pause or the halt back, if there is an interlude. `failure` is what has cut it short.
    pub(super) fn end_interlude(&mut self, failure: Option<&Halt>) {
        let Some(Interlude { phase, strategy }) = self.interlude.take() else { return };
        (self.phase, self.strategy, self.failed_request) = (phase, strategy, failure.cloned());
        self.needs_consent |= failure.is_some();
    }
}
