//! The part of the fold that is about workloads: their moves, the proof of an image, and the retreat from one.

use std::collections::BTreeMap;

use super::phase::Phase;
use super::roll::{Retreat, Roll};
use super::update::Update;
use crate::roll::action::{Action, Call, ClusterAction, Eviction};
use crate::roll::event::Event;
use crate::roll::hooks::HookPoint;
use crate::roll::ids::Uid;
use crate::roll::time::Timestamp;
use crate::roll::wait::{Subject, WaitKind};

impl Roll {
    pub(super) fn fold_workloads(&mut self, event: &Event, at: Timestamp) -> Result<(), &'static str> {
        match event {
            Event::WorkloadsServe { proofs } => {
                for (id, groups) in proofs {
                    self.following.finish(id, false, at);
                    for name in groups {
                        self.groups.entry(name.clone()).and_modify(|group| _ = group.proved_for.insert(id.clone()));
                    }
                }
            }
            Event::WorkloadLetGo { workload, fails_by_itself, .. } => {
                self.following.finish(workload, *fails_by_itself, at)
            }
            Event::WorkloadsInherited { instance, moves } => {
                let Some(Update { group, phase: Phase::Draining { drain, .. }, .. }) = self.updates.get_mut(instance)
                else {
                    return Err("the instance is not draining");
                };
                drain.has_inherited_workloads = true;
                moves.iter().for_each(|moved| self.following.ask((instance, group), moved, false, at));
            }
            Event::ImageProved { group, instance } => {
                self.groups.get_mut(group).ok_or("the group is not part of the roll")?.is_image_proved = true;
                // The validation command runs again once the canary is gone, as it does after every instance.
                if self.updates.get(instance).is_some_and(|canary| matches!(canary.phase, Phase::Draining { .. })) {
                    self.ledger.forget(&Call::RunScript(instance.clone(), HookPoint::ValidateAfter));
                }
            }
            Event::RetreatBegan { workload, for_alert, why, rejected, image, avoided } => {
                if self.is_undoing_all() {
                    return Err("the roll is already being undone");
                }
                for (_, group) in self.groups.iter_mut().filter(|(name, _)| rejected.contains(name)) {
                    group.forget_proofs();
                    group.rejected.retain(|target| *target != group.target);
                    group.rejected.push(group.target.clone());
                    group.suspect_images.extend(image.clone().map(|image| (group.target.clone(), image)));
                }
                self.retreat = Some(Retreat {
                    workload: workload.clone(),
                    for_alert: *for_alert,
                    why: why.clone(),
                    rejected: rejected.clone(),
                    avoided: avoided.clone(),
                    rounds: BTreeMap::new(),
                    outcome: None,
                });
                self.has_retreated = true;
                self.deadlines.clear();
                workload.iter().for_each(|id| self.following.await_again(id));
                self.following.renew_deadlines(at);
            }
            Event::RetreatEnded { outcome, clears_image } => {
                let retreat = self.retreat.as_mut().ok_or("the roll is not retreating")?;
                retreat.outcome = Some(outcome.clone());
                retreat.avoided.clear();
                for name in retreat.rejected.extract_if(.., |_| *clears_image) {
                    self.groups.entry(name).and_modify(|group| group.rejected.retain(|target| *target != group.target));
                }
            }
            _ => return Err("it is not about workloads"),
        }
        Ok(())
    }

    /// For an attempt that the ledger has just taken in.
    pub(super) fn follow_attempt(&mut self, action: &Action, at: Timestamp) {
        // The time for which the roll itself held a pod back does not count against `--drain-timeout`.
        if let Action::Cluster(ClusterAction::Evict { instance, pods, .. }) = action
            && let (Some(listed), Some(answers)) =
                (self.ledger.drains.get(instance), self.ledger.evictions.get(instance))
            && pods.iter().any(|pod| listed.contains(&pod.uid) && !answers.contains_key(&pod.uid))
        {
            self.end_wait(&Subject::Update(instance.clone()), WaitKind::Drain);
        }
        match action {
            Action::Cluster(
                ClusterAction::Evict { instance, moves, .. } | ClusterAction::Release { instance, moves, .. },
            ) => {
                let Some(update) = self.open_claim(instance).or(self.updates.get(instance)) else { return };
                let (group, answers) = (update.group.clone(), self.ledger.evictions.get(instance));
                let was_blocked = |uid| matches!(answers.and_then(|all| all.get(uid)), Some(Eviction::Blocked { .. }));
                for (id, moved) in moves {
                    self.following.ask((instance, &group), (id, moved), moved.pods.iter().all(was_blocked), at);
                }
            }
            Action::Cluster(ClusterAction::Restore { instance, pod, workload, .. }) => {
                self.following.take_back(instance, workload, &pod.uid);
            }
            Action::Cluster(ClusterAction::EvictStrays { instance, .. }) => {
                if let Some(retreat) = &mut self.retreat {
                    *retreat.rounds.entry(instance.clone()).or_default() += 1;
                    self.following.renew_deadlines(at);
                }
            }
            // An earlier wait of the same kind, such as for the validation before the drain, must not cut this one short.
            Action::RunScript(run) if self.ledger.attempt(&action.call()).is_some_and(|last| last.failures == 0) => {
                let is_draining = |phase: &Phase| matches!(phase, Phase::Draining { .. });
                if run.point == HookPoint::ValidateAfter
                    && self.updates.get(&run.instance).is_some_and(|update| is_draining(&update.phase))
                {
                    self.end_wait(&Subject::Update(run.instance.clone()), WaitKind::Validation);
                }
            }
            _ => {}
        }
    }

    /// For a call that the ledger has just ended.
    pub(super) fn follow_outcome(&mut self, call: &Call, evictions: &BTreeMap<Uid, Eviction>, at: Timestamp) {
        let Some(attempt) = self.ledger.attempt(call) else { return };
        let Action::Cluster(
            ClusterAction::Evict { instance, moves, .. } | ClusterAction::Release { instance, moves, .. },
        ) = &attempt.action
        else {
            return;
        };
        for (id, uid) in moves.iter().flat_map(|(id, moved)| moved.pods.iter().map(move |uid| (id, uid))) {
            match (call, evictions.get(uid)) {
                (_, Some(answer)) => self.following.answer(instance, id, uid, answer, at),
                (Call::Labels(_), _) if attempt.succeeded() => self.following.accept(instance, id, uid, at),
                (Call::Labels(_), _) if !attempt.in_doubt => self.following.take_back(instance, id, uid),
                _ => {}
            }
        }
    }
}
