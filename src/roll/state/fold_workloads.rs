//! The part of the fold that is about workloads: their moves, the proof of an image, and the retreat from one.

use std::collections::BTreeMap;

use super::phase::Phase;
use super::roll::{Retreat, Roll};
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
                    self.following.serve(id, at);
                    for name in groups {
                        self.groups.entry(name.clone()).and_modify(|group| _ = group.proved_for.insert(id.clone()));
                    }
                }
            }
            Event::WorkloadLetGo { workload, .. } => self.following.let_go(workload, at),
            Event::ImageProved { group, instance } => {
                self.groups.get_mut(group).ok_or("the group is not part of the roll")?.is_image_proved = true;
                // The validation command runs again once the canary is gone, as it does after every instance.
                if self.updates.get(instance).is_some_and(|canary| matches!(canary.phase, Phase::Draining { .. })) {
                    self.ledger.forget(&Call::RunScript(instance.clone(), HookPoint::ValidateAfter));
                }
            }
            Event::RetreatBegan { workload, why, rejected, avoided } => {
                if self.is_undoing_all() {
                    return Err("the roll is already being undone");
                }
                for (_, group) in self.groups.iter_mut().filter(|(name, _)| rejected.contains(name)) {
                    group.forget_proofs();
                    group.rejected.retain(|target| *target != group.target);
                    group.rejected.push(group.target.clone());
                }
                self.retreat = Some(Retreat {
                    workload: workload.clone(),
                    why: why.clone(),
                    rejected: rejected.clone(),
                    avoided: avoided.clone(),
                    rounds: BTreeMap::new(),
                    outcome: None,
                });
                self.deadlines.clear();
                self.following.renew_deadlines(at);
            }
            Event::RetreatEnded { outcome } => {
                let retreat = self.retreat.as_mut().ok_or("the roll is not retreating")?;
                retreat.outcome = Some(outcome.clone());
                retreat.avoided.clear();
            }
            _ => return Err("it is not about workloads"),
        }
        Ok(())
    }

    /// For an attempt that the ledger has just taken in.
    pub(super) fn follow_attempt(&mut self, action: &Action, at: Timestamp) {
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
        let (subject, has_moved) =
            (Subject::Update(instance.clone()), evictions.values().any(|it| *it == Eviction::Accepted));
        for (id, uid) in moves.iter().flat_map(|(id, moved)| moved.pods.iter().map(move |uid| (id, uid))) {
            match (call, evictions.get(uid)) {
                (_, Some(answer)) => self.following.answer(instance, id, uid, answer, at),
                (Call::Labels(_), _) if attempt.succeeded() => self.following.accept(instance, id, uid, at),
                (Call::Labels(_), _) if !attempt.in_doubt => self.following.take_back(instance, id, uid),
                _ => {}
            }
        }
        // The time in which the roll itself held pods back does not count against `--drain-timeout`.
        if has_moved && self.deadlines.get(&subject).is_some_and(|waits| waits.contains_key(&WaitKind::Workload)) {
            self.end_wait(&subject, WaitKind::Drain);
        }
    }
}
