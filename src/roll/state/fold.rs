//! The one place where a roll's state changes, live and on replay alike.
//!
//! It also refuses events that the state machine does not allow, before they reach the disk.

use super::phase::{Drain, Phase, Run};
use super::roll::{Deadline, GroupProgress, Roll};
use super::status::{RollPhase, Status};
use super::update::Update;
use crate::roll::action::{Action, Call, ClusterAction};
use crate::roll::actor::Actor;
use crate::roll::changes::Comparison;
use crate::roll::drift::{Reason, Target};
use crate::roll::event::{Ending, Entry, Event, Legality, Loss, State, UndoReason};
use crate::roll::fleet::Role;
use crate::roll::halt::{Cause, Halt};
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::text::list;
use crate::roll::time::Timestamp;
use crate::roll::wait::{Subject, WaitKind};

#[derive(Debug, thiserror::Error)]
#[error("the event \"{event}\" cannot apply: {why}")]
pub struct IllegalEvent {
    event: String,
    pub why: &'static str,
}

pub(super) type Folded = Result<(), &'static str>;

pub(super) fn require(condition: bool, otherwise: &'static str) -> Folded {
    if condition { Ok(()) } else { Err(otherwise) }
}

impl Roll {
    /// Folds a journal, or its tail from the start of a roll, into its latest roll.
    #[cfg(test)]
    pub fn replay<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Result<Option<Self>, IllegalEvent> {
        let mut latest = None;
        for entry in entries {
            Self::advance(&mut latest, entry)?;
        }
        Ok(latest)
    }

    pub fn advance(latest: &mut Option<Self>, entry: &Entry) -> Result<(), IllegalEvent> {
        let illegal = |why| IllegalEvent { event: entry.event.to_string(), why };
        match (&entry.event, &mut *latest) {
            (Event::RollStarted(_), Some(roll)) if !roll.status().is_final() => {
                Err(illegal("the roll before it is unfinished"))
            }
            (Event::RollStarted(spec), _) => {
                *latest = Some(Self::new(entry.roll.clone(), spec, entry.at));
                Ok(())
            }
            (event, Some(roll)) if roll.id == entry.roll => roll.apply_under(entry.legality, event, entry.at),
            (Event::JournalRepaired { .. }, None) => Ok(()),
            _ => Err(illegal("its roll has not started")),
        }
    }

    /// An illegal event changes nothing.
    pub fn apply(&mut self, event: &Event, at: Timestamp) -> Result<(), IllegalEvent> {
        self.apply_under(Legality::Current, event, at)
    }

    fn apply_under(&mut self, legality: Legality, event: &Event, at: Timestamp) -> Result<(), IllegalEvent> {
        let is_legal = match legality {
            Legality::Format1 => Ok(()),
            Legality::Current => self.check_since_format_2(event),
        };
        is_legal.and_then(|()| self.fold(event, at)).map_err(|why| IllegalEvent { event: event.to_string(), why })?;
        self.last_event = at;
        self.note_stop(at);
        match event {
            Event::Resumed { by, .. } | Event::AbortRequested { by, .. } => self.run_by = Some(by.clone()),
            Event::Interrupted => self.run_by = None,
            _ => {}
        }
        Ok(())
    }

    /// The rules that journals of format 1 were written without.
    fn check_since_format_2(&self, event: &Event) -> Folded {
        match event {
            Event::Attempted { action: Action::Cluster(ClusterAction::Evict { instance, .. }) } => {
                require(self.ledger.drains.contains_key(instance), "the drain has not begun")
            }
            _ => Ok(()),
        }
    }

    fn fold(&mut self, event: &Event, at: Timestamp) -> Folded {
        match event {
            // A reply may arrive after the roll has stopped.
            Event::CallEnded { call, outcome, evictions } => {
                self.ledger.end_call(call, outcome, evictions, at)?;
                self.follow_outcome(call, evictions, at);
                if self.ledger.succeeded(call) {
                    self.note_undone(call);
                    self.succeed(call, at);
                }
                match call {
                    Call::RunScript(instance, _) => {
                        self.end_wait(&Subject::Update(instance.clone()), WaitKind::Command)
                    }
                    Call::BeforeRole(_) => self.end_wait(&Subject::Roll, WaitKind::Command),
                    _ => {}
                }
                Ok(())
            }
            Event::Interrupted
            | Event::Paused { .. }
            | Event::Resumed { .. }
            | Event::ReplaceRequested { .. }
            | Event::FreezeOverridden { .. }
            | Event::AbortRequested { .. }
            | Event::JournalRepaired { .. } => self.fold_operator(event, at),
            decided => {
                require(self.status().is_active(), "the roll is not running")?;
                self.fold_decision(decided, at)
            }
        }
    }

    fn fold_decision(&mut self, event: &Event, at: Timestamp) -> Folded {
        let running = require(self.status() == Status::Running, "the roll is being aborted");
        match event {
            Event::ClusterIdentified { uid, etcd, extra_etcd } => {
                self.identity = Some(uid.clone());
                self.etcd.common.extend(etcd.iter().cloned());
                self.etcd.extra.extend(extra_etcd.clone());
            }
            Event::Attempted { action } => {
                self.ledger.begin_call(action, at)?;
                self.follow_attempt(action, at);
                if let Action::Cluster(ClusterAction::Mark { instance, node, .. }) = action {
                    self.names.add(instance, &node.name);
                }
            }
            Event::WorkloadsServe { .. }
            | Event::WorkloadLetGo { .. }
            | Event::WorkloadsInherited { .. }
            | Event::ImageProved { .. }
            | Event::RetreatBegan { .. }
            | Event::RetreatEnded { .. } => self.fold_workloads(event, at)?,
            Event::NodeMarksInherited { instance, node, marks } => self.ledger.inherit(instance, node, marks),
            Event::GroupMarksInherited { group, marks } => {
                let held = self.ledger.groups.entry(group.clone()).or_default();
                held.suspended.extend(&marks.suspended);
                held.raised_max = held.raised_max.or(marks.raised_max);
                held.grown.extend(marks.grown.clone());
                held.barrier = held.barrier.take().or(marks.barrier.clone());
            }
            Event::DrainBegan { instance, pods } => _ = self.ledger.drains.insert(instance.clone(), pods.clone()),
            Event::Overtaken => {
                self.is_overtaken = true;
                self.ledger.disown_groups();
                // Each such group must still be found whole before the roll counts as completed.
                self.groups.values_mut().for_each(|group| group.touched |= !group.open.is_empty());
            }
            Event::LeftBehind { what } => self.left_behind.push(what.clone()),
            Event::CanaryProved { group, instance } => self.group_mut(group)?.proof = Some(instance.clone()),
            Event::SurgeNarrowed { group, to, .. } => self.group_mut(group)?.narrowed_to = Some(*to),
            Event::GroupReplanned { group, target, comparison } => self.replan(group, target, comparison, at)?,
            Event::RolePrepared { role } => {
                self.prepared.insert(*role);
                // A node that `replace` took before the command ran is no canary for what the command has made.
                let groups = self.groups.values_mut().filter(|group| group.role == *role);
                groups.for_each(|group| (group.touched, group.replaced_any) = (false, false));
            }
            Event::Promoted { evidence } => self.evidence = evidence.clone(),
            Event::ImagesCounted { groups } => self.images = groups.clone(),
            Event::InterludeEnded => {
                require(self.interlude.is_some(), "the roll is in no interlude")?;
                self.end_interlude(None);
            }
            Event::GroupFinished { group } => {
                let progress = self.group_mut(group)?;
                require(progress.open.is_empty(), "the group has open updates")?;
                progress.finished = true;
                // Only a person's `resume` gets here on a rejected target, and it has worked after all.
                progress.rejected.retain(|target| *target != progress.target);
                self.deadlines.remove(&Subject::Group(group.clone()));
            }
            Event::WaitBegan { subject, kind, reason, deadline } => {
                let waits = self.deadlines.entry(subject.clone()).or_default();
                // With the same deadline it is the same wait, for a new reason.
                let since = waits.get(kind).filter(|known| known.at == *deadline).map_or(at, |known| known.since);
                waits.insert(*kind, Deadline { since, at: *deadline, reason: reason.clone() });
            }
            Event::WaitEnded { subject, kind } => self.end_wait(subject, *kind),
            Event::PausedForApproval { checkpoints } => {
                running?;
                self.checkpoints.extend(checkpoints.iter().cloned());
                self.phase = RollPhase::Paused { by: Actor::Approval(list(checkpoints)), halt: None };
                (self.stopped_at, self.stop_reason) = (Some(at), None);
            }
            Event::Halted(halt) => {
                running?;
                self.retreat = None;
                if let (Cause::DrainTimeout, Subject::Update(instance)) = (halt.cause, &halt.subject) {
                    self.drain_mut(instance).into_iter().for_each(|drain| drain.has_timed_out = true);
                }
                if self.interlude.is_some() { self.end_interlude(Some(halt)) } else { self.halt_at(halt.clone(), at) }
            }
            Event::GaveUp(halt) => {
                require(self.is_undoing_all(), "the roll is not being undone")?;
                self.given_up.insert(halt.subject.clone(), halt.message.clone());
            }
            Event::Aborted => {
                require(self.status() == Status::Aborting, "the roll is not being aborted")?;
                self.phase = RollPhase::Aborted;
            }
            Event::Completed => {
                running?;
                require(self.groups.values().all(|progress| progress.finished), "a group is unfinished")?;
                self.phase = RollPhase::Completed;
            }
            about_an_update => self.fold_update(about_an_update, at)?,
        }
        Ok(())
    }

    fn fold_update(&mut self, event: &Event, at: Timestamp) -> Folded {
        match event {
            Event::UpdatePlanned { instance, group, reason } => {
                let reopens = |earlier: &Update| earlier.ending() == Some(Ending::NoLongerStale);
                require(self.updates.get(instance).is_none_or(reopens), "the instance already has an update")?;
                let progress = self.group_mut(group)?;
                progress.open.insert(instance.clone());
                progress.finished = false;
                if let Reason::UnevenZones { unevenness } = reason {
                    progress.unevenness = Some(*unevenness);
                }
                if self.has_outlived_its_warm_pool(instance) {
                    self.ledger.forget(&Call::Terminate(instance.clone()));
                }
                self.updates.insert(instance.clone(), Update::new(instance.clone(), group.clone(), reason.clone(), at));
            }
            Event::UpdateBegan { instance, method, baseline } => {
                let (update, progress) = self.update_mut(instance)?;
                require(update.is_queued(), "the update has already begun")?;
                update.phase = Phase::Surging { run: Run::new(at, *method, baseline.clone()) };
                update.timeline.push((State::Pending, at));
                (progress.touched, progress.adopts_stale) = (true, false);
                progress.begun.insert(instance.clone());
                let role = progress.role;
                // A `--before-role` that is given later does not run for the roles that have had their turn.
                if !self.requested.contains(instance) {
                    self.prepared.extend(Role::ALL.into_iter().filter(|earlier| *earlier <= role));
                }
                baseline.node.iter().for_each(|node| self.names.add(instance, node));
                self.end_waits(instance);
            }
            Event::Transition { instance, from, to, ending } => {
                let (update, _) = self.update_mut(instance)?;
                let next = update.phase.after_transition(*to, *ending).filter(|_| update.state() == *from);
                self.enter(instance, next.ok_or("the state machine has no such transition")?, at)?;
            }
            Event::ReplacementClaimed { instance, replacement } => {
                require(!self.claims.contains_key(replacement), "that replacement is taken")?;
                let run = self.run_mut(instance)?;
                require(run.replacement.is_none(), "the update has a replacement")?;
                run.replacement = Some(replacement.clone());
                self.claims.insert(replacement.clone(), instance.clone());
                let group = self.update_mut(instance)?.0.group.clone();
                self.widen_surge(&group);
            }
            Event::ReplacementReady { instance } => self.run_mut(instance)?.ready = Some(at),
            Event::ReplacementLost { instance, replacement, why } => {
                let run = self.run_mut(instance)?;
                run.replacement.take_if(|claimed| claimed == replacement).ok_or("that is not its replacement")?;
                run.ready = None;
                if *why == Loss::Died {
                    (run.losses, run.ever_lost) = (run.losses.saturating_add(1), true);
                }
                self.claims.remove(replacement);
                self.released.insert(replacement.clone());
                self.end_waits(instance);
            }
            Event::DrainForced { instance } => {
                self.drain_mut(instance)?.is_forced = true;
                self.run_mut(instance)?.was_forced = true;
            }
            Event::UndoBegan { instance, why } => {
                let terminate = Call::Terminate(instance.clone());
                require(!self.ledger.succeeded(&terminate), "the instance has been terminated")?;
                let (update, _) = self.update_mut(instance)?;
                update.phase = update.phase.after_undo_began(*why).ok_or("there is nothing to undo")?;
                update.tries.skips = update.tries.skips.saturating_add((*why == UndoReason::Skipped).into());
                if matches!(why, UndoReason::NoRoom | UndoReason::TakenBack | UndoReason::Died) {
                    update.tries.put_backs = update.tries.put_backs.saturating_add(1);
                }
                self.draining.remove(instance);
                self.ledger.forget(&terminate);
                self.end_waits(instance);
            }
            Event::PutBack { instance } => self.requeue(instance, at)?,
            _ => return Err("a roll starts only once"),
        }
        Ok(())
    }

    pub(super) fn halt_at(&mut self, halt: Halt, at: Timestamp) {
        (self.phase, self.stopped_at, self.halted_at) = (RollPhase::Halted(halt), Some(at), Some(at));
    }

    /// Moves an update into a phase of another state.
    fn enter(&mut self, instance: &InstanceId, phase: Phase, at: Timestamp) -> Folded {
        let (update, progress) = self.update_mut(instance)?;
        let (state, is_draining) = (phase.state(), matches!(phase, Phase::Draining { .. }));
        (update.phase, update.since) = (phase, at);
        update.timeline.push((state, at));
        if let Some(ending) = update.ending() {
            progress.open.remove(instance);
            progress.begun.remove(instance);
            progress.replaced_any |= ending == Ending::Replaced;
            self.requested.remove(instance);
            self.deferred.remove(instance);
            self.renew_waits_in_a_shortage();
        }
        _ = if is_draining { self.draining.insert(instance.clone()) } else { self.draining.remove(instance) };
        if state == State::AwaitingReplacement {
            self.ledger.forget_instance(instance);
        }
        self.following.note_progress(instance, state == State::Done, at);
        self.end_waits(instance);
        Ok(())
    }

    /// Follows a call that is now known to have taken effect.
    fn succeed(&mut self, call: &Call, at: Timestamp) {
        if let Call::Terminate(instance) = call
            && let Some(update) = self.updates.get_mut(instance)
            && let Phase::Draining { run, .. } = &update.phase
        {
            update.phase = Phase::ShuttingDown { run: run.clone() };
            self.latest_drain = at.duration_since(update.since);
            self.draining.remove(instance);
        }
        // A barrier is rewritten for as long as reads do not show it, and that must not put off their deadline.
        if !matches!(call, Call::Barrier(_)) {
            self.end_waits_for_calls();
        }
    }

    /// Ends an undo. The next try starts afresh, so the calls of this one may be made again.
    fn requeue(&mut self, instance: &InstanceId, at: Timestamp) -> Folded {
        let (update, progress) = self.update_mut(instance)?;
        require(update.is_undoing() && update.state() == State::Pending, "the update is not being undone")?;
        let replacement = update.replacement().cloned();
        (update.phase, update.since, update.tries.last_put_back) = (Phase::Queued, at, Some(at));
        update.tries.timelines.push((std::mem::take(&mut update.timeline), at));
        progress.begun.remove(instance);
        // A request whose drain keeps being skipped must not hold up the rest for ever.
        if update.is_given_up() {
            self.requested.remove(instance);
        }
        if let Some(replacement) = replacement {
            self.claims.remove(&replacement);
        }
        Call::all_for(instance).for_each(|call| self.ledger.forget(&call));
        self.ledger.evictions.remove(instance);
        self.ledger.drains.remove(instance);
        self.ledger.deregistered.remove(instance);
        self.end_waits(instance);
        Ok(())
    }

    fn replan(&mut self, group: &GroupName, target: &Target, comparison: &Comparison, at: Timestamp) -> Folded {
        let progress = self.group_mut(group)?;
        progress.superseded = Some((std::mem::replace(&mut progress.target, target.clone()), at));
        (progress.accepted, progress.comparison) = (None, comparison.clone());
        progress.forget_proofs();
        Ok(())
    }

    pub(super) fn end_wait(&mut self, subject: &Subject, kind: WaitKind) {
        if self.deadlines.get_mut(subject).is_some_and(|waits| waits.remove(&kind).is_some() && waits.is_empty()) {
            self.deadlines.remove(subject);
        }
    }

    fn end_waits(&mut self, instance: &InstanceId) {
        self.deadlines.remove(&Subject::Update(instance.clone()));
    }

    /// A deadline for a call covers that one call or read. Once any call succeeds, the next gets a new deadline.
    pub(super) fn end_waits_for_calls(&mut self) {
        self.deadlines.retain(|_, waits| {
            waits.remove(&WaitKind::Call);
            !waits.is_empty()
        });
    }

    /// An open update, with its group.
    fn update_mut(&mut self, instance: &InstanceId) -> Result<(&mut Update, &mut GroupProgress), &'static str> {
        let update = self.updates.get_mut(instance).filter(|update| update.state() != State::Done);
        let with_group = update.and_then(|update| self.groups.get_mut(&update.group).map(|group| (update, group)));
        with_group.ok_or("the instance has no open update")
    }

    pub(super) fn run_mut(&mut self, instance: &InstanceId) -> Result<&mut Run, &'static str> {
        self.update_mut(instance)?.0.phase.run_mut().ok_or("the update has not begun")
    }

    fn drain_mut(&mut self, instance: &InstanceId) -> Result<&mut Drain, &'static str> {
        match &mut self.update_mut(instance)?.0.phase {
            Phase::Draining { drain, .. } => Ok(drain),
            _ => Err("the instance is not draining"),
        }
    }

    fn group_mut(&mut self, group: &GroupName) -> Result<&mut GroupProgress, &'static str> {
        self.groups.get_mut(group).ok_or("the group is not part of the roll")
    }
}
