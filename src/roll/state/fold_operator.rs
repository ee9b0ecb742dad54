//! The part of the fold that is about what operators do: stopping a roll, taking it up, and making exceptions.

use std::collections::{BTreeMap, BTreeSet};

use super::fold::{Folded, require};
use super::roll::Roll;
use super::status::{RollPhase, Status};
use crate::roll::action::Call;
use crate::roll::actor::Actor;
use crate::roll::drift::Target;
use crate::roll::event::Event;
use crate::roll::halt::{Cause, Halt};
use crate::roll::hooks::HookPoint;
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::time::Timestamp;
use crate::roll::wait::{Subject, WaitKind};

impl Roll {
    pub(super) fn fold_operator(&mut self, event: &Event, at: Timestamp) -> Folded {
        let (unfinished, is_aborting) =
            (require(!self.status().is_final(), "the roll has ended"), self.status() == Status::Aborting);
        match event {
            Event::Interrupted => self.interrupted = true,
            Event::Paused { by, reason } => {
                unfinished?;
                require(!is_aborting, "an abort cannot be paused; to stop it, signal its runner")?;
                self.end_interlude(None);
                self.phase = RollPhase::Paused { by: by.clone(), halt: self.halt().cloned() };
                (self.stopped_at, self.stop_reason) = (Some(at), reason.clone());
            }
            Event::Resumed { only_requested: true, strategy, targets, .. } => {
                unfinished?;
                require(!self.standing_phase().status().is_active(), "the roll is neither paused nor halted")?;
                self.begin_interlude();
                (self.strategy, self.failed_request) = (strategy.clone(), None);
                self.recover(at);
                self.needs_consent |= !targets.is_empty();
                for (name, target) in targets {
                    self.groups.entry(name.clone()).and_modify(|progress| progress.accepted = Some(target.clone()));
                }
                if !self.status().is_active() || self.interrupted {
                    self.renew(RollPhase::Running, at);
                }
            }
            Event::Resumed { strategy, targets, by, skip, force_drain, .. } => {
                unfinished?;
                self.end_interlude(None);
                // The daemon does not make a RollingUpgrade's roll its own by going on with it after a freeze.
                if !self.status().is_active() && (by.is_person() || !matches!(self.paused_by(), Some(Actor::Freeze(_))))
                {
                    self.set_going_by = by.clone();
                }
                (self.strategy, self.failed_request, self.needs_consent) = (strategy.clone(), None, false);
                self.requested.append(&mut self.deferred);
                self.make_exceptions(skip, force_drain);
                self.recover(at);
                self.resume(targets, at);
            }
            Event::ReplaceRequested { instances, groups, .. } => {
                unfinished?;
                require(!is_aborting, "the roll is being aborted")?;
                self.add_requests(instances, groups, at)?;
            }
            Event::FreezeOverridden { freezes, only_requested, .. } => {
                unfinished?;
                self.overridden_freezes.extend(freezes.iter().filter(|_| !only_requested).cloned());
            }
            Event::AbortRequested { strategy, reason, .. } => {
                require(self.status() != Status::Completed, "the roll is complete")?;
                self.end_interlude(None);
                (self.strategy, self.retreat, self.failed_request) = (strategy.clone(), None, None);
                self.stop_reason = reason.clone().or(self.stop_reason.take().filter(|_| is_aborting));
                self.renew(RollPhase::Aborting, at);
            }
            Event::JournalRepaired { lost, .. } if unfinished.is_ok() && *lost != Some(0) => {
                self.ledger.distrust_marks(at);
                self.identity = None;
                if !is_aborting {
                    self.end_interlude(None);
                    let message = "the journal was damaged, and events are lost".to_owned();
                    self.halt_at(Halt { subject: Subject::Roll, cause: Cause::JournalRepaired, message }, at);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn make_exceptions(&mut self, skip: &BTreeSet<InstanceId>, force_drain: &BTreeSet<InstanceId>) {
        for id in skip.union(force_drain) {
            if let Some(update) = self.updates.get_mut(id).filter(|update| update.ending().is_none()) {
                (update.is_skipped, update.may_be_forced) = (skip.contains(id), force_drain.contains(id));
                update.tries.skips = update.tries.skips.min(1);
            }
        }
    }

    /// What every new runner must assume of the one before it.
    fn recover(&mut self, at: Timestamp) {
        self.ledger.doubt_calls_in_flight(at);
        self.end_waits_for_calls();
        // A validation says how the cluster was when it ran, and there is no telling how long ago that was.
        for instance in self.groups.values().flat_map(|group| &group.begun) {
            for point in [HookPoint::ValidateBefore, HookPoint::ValidateAfter] {
                self.ledger.forget(&Call::RunScript(instance.clone(), point));
            }
        }
        // A command that the crash cut short gets its whole timeout again.
        for subject in self.deadlines.keys().cloned().collect::<Vec<_>>() {
            self.end_wait(&subject, WaitKind::Command);
        }
    }

    /// After a crash the deadlines stand. After anything an operator saw, they start again.
    fn resume(&mut self, targets: &BTreeMap<GroupName, Target>, at: Timestamp) {
        if self.status().is_active() && !self.interrupted {
            return;
        }
        // Resuming from these halts is the operator's consent to what they describe.
        match self.halt().map(|halt| (halt.cause, halt.subject.clone())) {
            Some((Cause::CapacityLowered, Subject::Update(instance))) => {
                self.run_mut(&instance).into_iter().for_each(|run| run.accepts_shrinking = true);
            }
            Some((Cause::StaleReplacement, Subject::Group(group))) => {
                self.groups.entry(group).and_modify(|progress| progress.adopts_stale = true);
            }
            Some((Cause::NodesSkipped, _)) => {
                self.updates.values_mut().for_each(|update| update.tries.skips = update.tries.skips.min(1))
            }
            _ => {}
        }
        if !self.status().is_active() {
            for (name, progress) in &mut self.groups {
                progress.accepted = targets.get(name).cloned();
            }
        }
        self.renew(if self.status() == Status::Aborting { RollPhase::Aborting } else { RollPhase::Running }, at);
    }

    fn renew(&mut self, phase: RollPhase, at: Timestamp) {
        (self.phase, self.interrupted) = (phase, false);
        self.deadlines.clear();
        self.following.renew_deadlines(at);
        self.given_up.clear();
        self.ledger.forgive_refusals();
        for update in self.updates.values_mut() {
            update.tries.put_backs = 0;
            update.phase.run_mut().into_iter().for_each(|run| run.losses = 0);
        }
    }
}
