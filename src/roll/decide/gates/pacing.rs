//! How many pods of a workload may leave at once, over all the nodes that drain.
//!
//! Where a PodDisruptionBudget covers a pod, the API server does the counting. For the rest it is done here.

use std::collections::{BTreeMap, BTreeSet};

use super::workloads::RESCHEDULING;
use crate::roll::action::ClusterAction;
use crate::roll::cluster::{ClusterView, DisruptionBudget, Pod};
use crate::roll::decide::engine::{Condition, Context, Gate, halt};
use crate::roll::decide::facts::census::{Census, count};
use crate::roll::decide::facts::images::Image;
use crate::roll::decide::facts::successors::{Progress, is_held_by_anti_affinity, is_held_for, is_node_coming};
use crate::roll::decide::facts::verdict::Verdict;
use crate::roll::fleet::Group;
use crate::roll::halt::Cause;
use crate::roll::ids::{InstanceId, WorkloadId};
use crate::roll::moves::{Move, Moves};
use crate::roll::state::{Phase, ReleasedPod, Update};
use crate::roll::time::Duration;
use crate::roll::wait::{Subject, WaitKind};
use crate::roll::workloads::{may_autoscale, most_at_once, why_no_surge};

/// How long an autoscaler gets to add a node for a Pending pod, before a drain without surge stops waiting for that.
const TO_AUTOSCALE: Duration = Duration::from_mins(5);

pub enum Turn<'a> {
    Evict,
    /// It is to get its successor first, by this call.
    Release(Box<ClusterAction>),
    /// It stays until this workload has got further.
    Wait(Census<'a>),
    /// It stays for this reason, which the drain's own deadline must end.
    Keep(String),
}

/// Gives out the turns of one round of one drain.
pub struct Pacer<'a> {
    cx: &'a Context<'a>,
    view: &'a ClusterView,
    group: &'a Group,
    instance: &'a InstanceId,
    /// For each workload, how many serving pods this round takes.
    taken: BTreeMap<&'a WorkloadId, u32>,
    /// The workloads that can spare no more in this round.
    spent: BTreeSet<&'a WorkloadId>,
    /// What the round's evictions are to be recorded with.
    pub moves: Moves,
}

impl<'a> Pacer<'a> {
    pub fn new(cx: &'a Context<'a>, view: &'a ClusterView, group: &'a Group, instance: &'a InstanceId) -> Self {
        Self { cx, view, group, instance, taken: BTreeMap::new(), spent: BTreeSet::new(), moves: Moves::new() }
    }

    /// For a pod that the drain would evict now.
    pub fn require_turn(&mut self, pod: &'a Pod) -> Gate<Turn<'a>> {
        let Some(id) = pod.workload().filter(|_| self.cx.roll.follows_pods(&self.group.name)) else {
            return Ok(Turn::Evict);
        };
        let workload = Census::of(self.cx, self.view, id);
        // The pod may come from a live read, and the count comes from the cache.
        let is_counted = workload.pods.get(&pod.id.uid).is_some_and(Pod::is_serving);
        if pod.ready && !is_counted && !pod.is_released() {
            // A cache that lacks the pod would not miss it either, and the workload would seem whole at once.
            self.cx.require_synced_cache()?;
        }
        let serves = pod.ready || is_counted;
        if serves && !workload.has_asked(self.instance, &pod.id.uid) {
            if self.spent.contains(id) {
                return Ok(Turn::Wait(workload));
            }
            match self.require_room(workload, pod)? {
                Turn::Wait(workload) => {
                    self.spent.insert(id);
                    return Ok(Turn::Wait(workload));
                }
                Turn::Evict => *self.taken.entry(id).or_default() += 1,
                other => return Ok(other),
            }
        }
        // A pod that a rejected image broke has a chance again, and so proves the mended one.
        let is_rescued = !serves && matches!(workload.image(pod), Image::Rejected);
        // One that fails here already will go on failing on a new node, and that must not be taken for the image's fault.
        if serves || is_rescued || pod.has_crashed() || workload.follow.is_some() {
            let moved =
                self.moves.entry(id.clone()).or_insert_with(|| Move { pods: [].into(), before: workload.before() });
            moved.pods.insert(pod.id.uid.clone());
            if is_rescued {
                moved.before.expect_to_serve(pod);
            }
        }
        Ok(Turn::Evict)
    }

    pub fn release(&self, ReleasedPod { instance, pod, workload, revision }: ReleasedPod) -> Turn<'a> {
        let moved = Move { pods: [pod.uid.clone()].into(), before: Census::of(self.cx, self.view, &workload).before() };
        let moves = [(workload.clone(), moved)].into();
        Turn::Release(Box::new(ClusterAction::Release { instance, pod, workload, revision, moves }))
    }

    /// For a released pod: it goes once its successor has soaked, or cannot come while it stays.
    pub fn turn_of_released(&self, id: &'a WorkloadId) -> Turn<'a> {
        let workload = Census::of(self.cx, self.view, id);
        let is_in_its_own_way = matches!(workload.progress(), Progress::Unplaced(pod) if is_held_by_anti_affinity(pod))
            && self.cx.has_held(Condition::InItsOwnWay(id.clone()), RESCHEDULING);
        if !self.cx.roll.follows_pods(&self.group.name) || is_in_its_own_way || self.must_go_unpaced(workload) {
            Turn::Evict
        } else if workload.follow.is_some() {
            Turn::Wait(workload)
        } else if let (0, Some(down)) = (workload.pods.serving(), workload.pods.down().next()) {
            // The roll has let the workload go, for a fault that is not the roll's. The gap would be.
            Turn::Keep(format!("it is the last of {id} that serves, and pod {} {}", down.id, down.plight()))
        } else {
            Turn::Evict
        }
    }

    fn require_room(&self, workload: Census<'a>, pod: &Pod) -> Gate<Turn<'a>> {
        self.require_retreat_does_no_harm(workload)?;
        if self.must_go_unpaced(workload) {
            return Ok(Turn::Evict);
        } else if self.is_on_trial_elsewhere(workload) {
            return Ok(Turn::Wait(workload));
        }
        let budget = self.view.budgets_of(pod).next().map(|(_, budget)| budget);
        let may_surge = self.cx.roll.rules(&self.group.name).surge_pods && workload.id.kind() == WorkloadId::DEPLOYMENT;
        if budget.is_some() && !may_surge {
            return Ok(Turn::Evict);
        }
        let (serving, coming) = (workload.serving(), count(workload.on_their_way().iter()));
        let taken = self.taken.get(workload.id).copied().unwrap_or(0);
        let left = serving.saturating_sub(taken);
        if may_surge && (left <= 1 || budget.is_some_and(DisruptionBudget::is_immovable)) {
            let is_at_rest = workload.released().is_none()
                && taken + coming == 0
                && matches!(workload.progress(), Progress::Serving);
            let revision = pod.member.as_ref().and_then(|member| member.revision.clone());
            if !is_at_rest {
                return Ok(Turn::Wait(workload));
            } else if let Some(revision) = revision.filter(|_| why_no_surge(self.view, pod).is_none()) {
                let (instance, pod, workload) = (self.instance.clone(), pod.id.clone(), workload.id.clone());
                return Ok(self.release(ReleasedPod { instance, pod, workload, revision }));
            }
        }
        let size = workload.expected().max(workload.within_wanted(serving + coming));
        let has_room = left + most_at_once(workload.id, size) > size && !self.would_add_to_unplaced(workload);
        Ok(if budget.is_some() || has_room { Turn::Evict } else { Turn::Wait(workload) })
    }

    /// A successor that has no place may cost the node that it came from, and no other. So no further node begins on
    /// the workload until that pod is placed.
    fn would_add_to_unplaced(&self, workload: Census<'a>) -> bool {
        self.update().is_some()
            && workload.follow.is_some_and(|follow| !follow.sources.contains_key(self.instance))
            && workload.has_unplaced_successor()
    }

    /// Absent for the surplus of a surge that is being undone.
    fn update(&self) -> Option<&'a Update> {
        self.cx.roll.updates.get(self.instance).filter(|update| matches!(update.phase, Phase::Draining { .. }))
    }

    /// Whether waiting for the workload's successors would be a deadlock, since they need a termination.
    fn must_go_unpaced(&self, workload: Census<'a>) -> bool {
        let (cx, Some(update)) = (self.cx, self.update()) else { return false };
        // Only the oldest drain goes ahead, since its end may be all that the others need.
        let draining = cx.roll.active_of(self.group.role).filter(|other| matches!(other.phase, Phase::Draining { .. }));
        // Under `--max-draining`, one that has not cordoned its node may be waiting for this one to end.
        let is_cordoned = |other: &Update| self.view.host(&other.instance).is_some_and(|host| host.node.is_cordoned());
        let draining = draining.filter(|other| cx.roll.strategy.max_draining.is_none() || is_cordoned(other));
        let is_oldest =
            || draining.min_by_key(|other| other.since).is_some_and(|oldest| oldest.instance == update.instance);
        if !workload.is_stranded() || !is_oldest() || is_node_coming(cx.roll) {
            return false;
        }
        let may_get_room = matches!(workload.progress(), Progress::Unplaced(_))
            && !update.replaces_first()
            && !self.group.role.is_serial()
            && cx.cloud().is_ok_and(|cloud| may_autoscale(&cloud.value.fleet, self.view));
        let patience = if may_get_room { workload.patience(TO_AUTOSCALE) } else { RESCHEDULING };
        cx.has_held(Condition::Blocking(workload.id.clone()), patience)
    }

    /// Whether another node waits for the workload to soak, which it never would while further drains disturb it.
    fn is_on_trial_elsewhere(&self, workload: Census<'a>) -> bool {
        let roll = self.cx.roll;
        let is_waiting = |other: &Update| {
            let waits = roll.deadlines.get(&Subject::Update(other.instance.clone()));
            is_held_for(roll, other, workload.id) && waits.is_some_and(|waits| waits.contains_key(&WaitKind::Workload))
        };
        self.update().is_some_and(|update| !is_held_for(roll, update, workload.id))
            && workload.sources().any(is_waiting)
    }

    /// A retreat empties the surplus only while that mends more than it breaks.
    fn require_retreat_does_no_harm(&self, workload: Census<'a>) -> Gate {
        let Some(retreat) = &self.cx.roll.retreat else { return Ok(()) };
        let refusal = retreat.workload.as_ref().and_then(|id| self.view.controller(id)?.refusal.as_ref());
        let verdict = workload.follow.map(|follow| workload.verdict(follow));
        let fails_at_home = matches!(verdict, Some(Verdict::Failed(failure)) if workload.is_at_home(&failure));
        if refusal.is_none() && !fails_at_home {
            return Ok(());
        }
        let (instance, id) = (self.instance, workload.id);
        halt(Cause::WorkloadFailed, format!("{instance} stays, since {id} serves on it and might not come back"))
    }
}
