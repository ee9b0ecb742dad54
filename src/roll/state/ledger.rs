//! The ledger: each call's latest attempt, what came of it, and the marks that it may have left.
//!
//! A crash or a lost reply can hide whether a call took effect. So a mark is entered when it is attempted, and leaves
//! only when its undo succeeds: the ledger may list a mark that is not there, and never misses one that is.

use std::collections::{BTreeMap, BTreeSet};

use crate::roll::action::{Action, Call, CloudAction, ClusterAction, Eviction, Outcome, Via};
use crate::roll::cluster::{NodeRef, PodRef};
use crate::roll::fleet::{Balancer, GroupMarks, Process};
use crate::roll::ids::{GroupName, InstanceId, Uid, WorkloadId};
use crate::roll::marks::Mark;
use crate::roll::names::label;
use crate::roll::text::list;
use crate::roll::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    attempts: BTreeMap<Call, Attempt>,
    in_flight: BTreeSet<Call>,
    pub nodes: BTreeMap<InstanceId, MarkedNode>,
    pub groups: BTreeMap<GroupName, GroupMarks>,
    pub deregistered: BTreeMap<InstanceId, BTreeSet<Balancer>>,
    /// Instances that the roll has taken out of their load balancers and put back. A lagging read of a load balancer
    /// can show either, and does not say which time it means.
    pub rejoined: BTreeSet<InstanceId>,
    /// The pods that were on each node when its drain began.
    pub drains: BTreeMap<InstanceId, BTreeSet<Uid>>,
    /// The latest answer for each pod that was asked to leave an instance.
    pub evictions: BTreeMap<InstanceId, BTreeMap<Uid, Eviction>>,
    /// The pods that may be out of their ReplicaSets.
    pub released_pods: BTreeMap<Uid, ReleasedPod>,
    /// When the roll last did something that may have changed a group's sizes.
    pub last_resize: BTreeMap<GroupName, Timestamp>,
}

/// The latest attempt of a call.
#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub action: Action,
    /// When it was sent, and later when its outcome was known.
    pub at: Timestamp,
    /// Absent while it is in flight.
    pub outcome: Option<Outcome>,
    /// Failures in a row, and the refusals among them.
    pub failures: u32,
    pub refusals: u32,
    /// This or an earlier attempt may have taken effect unacknowledged.
    pub in_doubt: bool,
}

impl Attempt {
    pub fn succeeded(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Acknowledged | Outcome::Observed))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MarkedNode {
    pub node: NodeRef,
    /// Marks that may be there.
    pub intended: BTreeSet<Mark>,
    /// Marks that were acknowledged.
    pub confirmed: BTreeSet<Mark>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReleasedPod {
    pub instance: InstanceId,
    pub pod: PodRef,
    pub workload: WorkloadId,
    pub revision: String,
}

impl Ledger {
    pub fn attempt(&self, call: &Call) -> Option<&Attempt> {
        self.attempts.get(call)
    }

    pub fn succeeded(&self, call: &Call) -> bool {
        self.attempt(call).is_some_and(Attempt::succeeded)
    }

    pub fn may_have_applied(&self, call: &Call) -> bool {
        self.attempt(call).is_some_and(|attempt| attempt.in_doubt || attempt.outcome.is_none() || attempt.succeeded())
    }

    /// Whether the call may have taken effect, though no reply or read has said so.
    pub fn is_in_doubt(&self, call: &Call) -> bool {
        self.attempt(call).is_some_and(|attempt| attempt.in_doubt)
    }

    /// As `is_in_doubt`, or its reply is yet to come.
    pub fn is_unsettled(&self, call: &Call) -> bool {
        self.may_have_applied(call) && !self.succeeded(call)
    }

    /// The user's commands whose last run failed.
    pub fn failed_scripts(&self) -> impl Iterator<Item = &Call> {
        let has_failed = |attempt: &Attempt| matches!(attempt.outcome, Some(Outcome::Refused { .. }));
        self.attempts
            .iter()
            .filter(move |(call, attempt)| call.is_script() && has_failed(attempt))
            .map(|(call, _)| call)
    }

    pub fn has_suspended(&self, group: &GroupName, process: Process) -> bool {
        self.groups.get(group).is_some_and(|marks| marks.suspended.contains(&process))
    }

    /// The groups in which the roll has suspended a process that replaces dead instances.
    pub fn groups_that_cannot_heal(&self) -> impl Iterator<Item = &GroupName> {
        self.groups.keys().filter(|name| Process::HEALING.iter().any(|process| self.has_suspended(name, *process)))
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &Call> {
        self.in_flight.iter()
    }

    pub fn calls_in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn is_doubtful_resize(&self, call: &Call) -> bool {
        self.attempt(call).is_some_and(|attempt| attempt.in_doubt && resized_by(&attempt.action).is_some())
    }

    pub fn is_resizing(&self, group: &GroupName) -> bool {
        let mut attempts = self.in_flight.iter().filter_map(|call| self.attempts.get(call));
        attempts.any(|attempt| resized_by(&attempt.action) == Some(group))
    }

    pub fn may_have_marked(&self, instance: &InstanceId, mark: Mark) -> bool {
        self.nodes.get(instance).is_some_and(|marked| marked.intended.contains(&mark))
    }

    pub fn has_evicted_from(&self, instance: &InstanceId, pod: &Uid) -> bool {
        self.evictions.get(instance).and_then(|answers| answers.get(pod)) == Some(&Eviction::Accepted)
    }

    pub fn has_marked(&self, instance: &InstanceId, node: &NodeRef, marks: &BTreeSet<Mark>) -> bool {
        self.nodes.get(instance).is_some_and(|marked| marked.node == *node && marked.confirmed.is_superset(marks))
    }

    pub(super) fn begin_call(&mut self, action: &Action, at: Timestamp) -> Result<(), &'static str> {
        let call = action.call();
        let earlier = self.attempts.get(&call);
        if self.in_flight.contains(&call) {
            return Err("the same call is still in flight");
        }
        if call.succeeds_once() && earlier.is_some_and(Attempt::succeeded) {
            return Err("that call has already succeeded");
        }
        let (failures, refusals, in_doubt) =
            earlier.map_or((0, 0, false), |attempt| (attempt.failures, attempt.refusals, attempt.in_doubt));
        self.attempts
            .insert(call.clone(), Attempt { action: action.clone(), at, outcome: None, failures, refusals, in_doubt });
        self.in_flight.insert(call);
        self.enter_marks(action);
        Ok(())
    }

    pub(super) fn end_call(
        &mut self,
        call: &Call,
        outcome: &Outcome,
        evictions: &BTreeMap<Uid, Eviction>,
        at: Timestamp,
    ) -> Result<(), &'static str> {
        let attempt = self.attempts.get_mut(call).ok_or("no such call was attempted")?;
        if attempt.outcome.is_some() && (*outcome != Outcome::Observed || attempt.succeeded()) {
            return Err("that call has already ended");
        }
        self.in_flight.remove(call);
        attempt.at = at;
        attempt.outcome = Some(outcome.clone());
        attempt.in_doubt = !attempt.succeeded() && (attempt.in_doubt || matches!(outcome, Outcome::Unknown { .. }));
        let count = |tally: u32, counts: bool| if counts { tally.saturating_add(1) } else { 0 };
        attempt.failures = count(attempt.failures, !attempt.succeeded());
        if !matches!(outcome, Outcome::NotApplied { .. }) {
            attempt.refusals = count(attempt.refusals, matches!(outcome, Outcome::Refused { .. }));
        }
        if let (Call::Labels(pod), Action::Cluster(ClusterAction::Release { .. })) = (call, &attempt.action)
            && !attempt.succeeded()
            && !attempt.in_doubt
        {
            // Undoing a release that never happened would fail for the same reason, such as a missing permission.
            self.released_pods.remove(&pod.uid);
        }
        let (action, succeeded) = (attempt.action.clone(), attempt.succeeded());
        let resized =
            resized_by(&action).filter(|_| !matches!(outcome, Outcome::NotApplied { .. } | Outcome::Observed));
        self.last_resize.extend(resized.map(|group| (group.clone(), at)));
        if let Call::Evict(instance) = call {
            self.evictions.entry(instance.clone()).or_default().extend(evictions.clone());
            self.released_pods.retain(|uid, _| evictions.get(uid) != Some(&Eviction::Accepted));
        }
        if succeeded {
            self.confirm_marks(&action);
        }
        Ok(())
    }

    /// Whatever the previous process had in flight may or may not have landed.
    pub(super) fn doubt_calls_in_flight(&mut self, at: Timestamp) {
        let outcome = Outcome::Unknown { cause: "the runner stopped before the reply".to_owned() };
        for call in self.in_flight.clone() {
            let _ = self.end_call(&call, &outcome, &BTreeMap::new(), at);
        }
        // The clock may have jumped since, so reads are given their time to catch up again.
        self.attempts.values_mut().filter(|attempt| attempt.in_doubt).for_each(|attempt| attempt.at = at);
        self.last_resize.values_mut().for_each(|time| *time = at);
    }

    /// Events are lost, so the marks are to be learnt again from the cluster.
    pub(super) fn distrust_marks(&mut self, at: Timestamp) {
        self.doubt_calls_in_flight(at);
        self.nodes.clear();
        self.attempts.retain(|call, _| {
            !matches!(
                call,
                Call::Marks(_) | Call::Process(..) | Call::Max(_) | Call::ForgetGrowth(_) | Call::Barrier(_)
            )
        });
    }

    /// Someone else has undone the marks on groups. The read barrier is the one that showed this.
    pub(super) fn disown_groups(&mut self) {
        self.groups.retain(|_, marks| {
            *marks = GroupMarks { barrier: marks.barrier.take(), ..GroupMarks::default() };
            marks.barrier.is_some()
        });
    }

    pub(super) fn forgive_refusals(&mut self) {
        for attempt in self.attempts.values_mut() {
            attempt.refusals = 0;
        }
    }

    pub(super) fn inherit(&mut self, instance: &InstanceId, node: &NodeRef, marks: &BTreeSet<Mark>) {
        self.nodes.insert(
            instance.clone(),
            MarkedNode { node: node.clone(), intended: marks.clone(), confirmed: BTreeSet::new() },
        );
    }

    /// Lets a call that has ended be made afresh.
    pub(super) fn forget(&mut self, call: &Call) {
        if !self.in_flight.contains(call) {
            self.attempts.remove(call);
        }
    }

    /// The marks of an instance go with it.
    pub(super) fn forget_instance(&mut self, instance: &InstanceId) {
        self.nodes.remove(instance);
        self.deregistered.remove(instance);
        self.evictions.remove(instance);
        self.drains.remove(instance);
        self.rejoined.remove(instance);
        self.released_pods.retain(|_, released| released.instance != *instance);
        self.forget(&Call::Evict(instance.clone()));
    }

    fn enter_marks(&mut self, action: &Action) {
        match action {
            Action::Cluster(ClusterAction::Mark { instance, node, marks }) => {
                // Any pod may have come to the node while it was not cordoned, so its drain begins again.
                if marks.contains(&Mark::Cordon) {
                    self.drains.remove(instance);
                    self.evictions.remove(instance);
                }
                if self.nodes.get(instance).is_none_or(|marked| marked.node != *node) {
                    self.inherit(instance, node, marks);
                } else if let Some(marked) = self.nodes.get_mut(instance) {
                    marked.intended.extend(marks);
                }
            }
            Action::Cluster(ClusterAction::Unmark { instance, marks, .. }) => {
                if let Some(marked) = self.nodes.get_mut(instance) {
                    marked.confirmed.retain(|mark| !marks.contains(mark));
                }
                if marks.contains(&Mark::BalancerExclusion) {
                    self.rejoined.insert(instance.clone());
                }
            }
            Action::Cluster(ClusterAction::Release { instance, pod, workload, revision, .. }) => {
                let (instance, workload, revision) = (instance.clone(), workload.clone(), revision.clone());
                self.released_pods
                    .insert(pod.uid.clone(), ReleasedPod { instance, pod: pod.clone(), workload, revision });
            }
            Action::Cloud(CloudAction::Deregister { instance, balancers }) => {
                self.deregistered.entry(instance.clone()).or_default().extend(balancers.iter().cloned());
            }
            Action::Cloud(CloudAction::Register { instance, .. } | CloudAction::ExitStandby { instance, .. }) => {
                self.rejoined.insert(instance.clone());
            }
            Action::Cloud(CloudAction::SetBarrier { group, barrier }) => {
                self.groups.entry(group.clone()).or_default().barrier = Some(barrier.clone());
            }
            Action::Cloud(CloudAction::Suspend { group, process, .. }) => {
                self.groups.entry(group.clone()).or_default().suspended.insert(*process);
            }
            Action::Cloud(CloudAction::RaiseDesired { group, instance, to }) => {
                self.groups.entry(group.clone()).or_default().grown.insert(instance.clone(), *to);
            }
            Action::Cloud(CloudAction::RaiseMax { group, max, .. }) => {
                self.groups.entry(group.clone()).or_default().raised_max = Some(*max);
            }
            _ => {}
        }
    }

    fn confirm_marks(&mut self, action: &Action) {
        match action {
            Action::Cluster(ClusterAction::Mark { instance, marks, .. }) => {
                if let Some(marked) = self.nodes.get_mut(instance) {
                    marked.confirmed.extend(marks);
                }
            }
            Action::Cluster(ClusterAction::Unmark { instance, marks, .. }) => {
                if let Some(marked) = self.nodes.get_mut(instance) {
                    marked.intended.retain(|mark| !marks.contains(mark));
                    if marked.intended.is_empty() {
                        self.nodes.remove(instance);
                    }
                }
            }
            Action::Cluster(ClusterAction::Restore { pod, .. }) => _ = self.released_pods.remove(&pod.uid),
            Action::Cloud(CloudAction::Terminate { instance, .. }) => self.forget_instance(instance),
            Action::Cloud(CloudAction::Register { instance, .. }) => {
                self.deregistered.remove(instance);
            }
            Action::Cloud(CloudAction::Resume { group, process, .. }) => {
                self.groups.entry(group.clone()).or_default().suspended.remove(process);
            }
            Action::Cloud(CloudAction::ForgetGrowth { group, instance }) => {
                self.groups.entry(group.clone()).or_default().grown.remove(instance);
            }
            Action::Cloud(CloudAction::RemoveBarrier { group }) => {
                self.groups.entry(group.clone()).or_default().barrier = None;
            }
            Action::Cloud(CloudAction::RestoreMax { group, .. }) => {
                self.groups.entry(group.clone()).or_default().raised_max = None;
            }
            _ => {}
        }
        self.groups.retain(|_, marks| *marks != GroupMarks::default());
    }

    pub(super) fn outstanding(&self) -> Vec<String> {
        let nodes = self.nodes.iter().map(|(instance, marked)| {
            format!("node {}: {}", label(instance, Some(&marked.node.name)), list(&marked.intended))
        });
        let mut lines: Vec<String> = nodes.collect();
        lines
            .extend(self.released_pods.values().map(|released| format!("pod {}: out of its ReplicaSet", released.pod)));
        for (group, marks) in &self.groups {
            lines.extend(marks.barrier.iter().map(|_| format!("group {group}: tagged with a read barrier")));
            lines.extend(marks.grown.keys().map(|instance| format!("group {group}: tagged as grown for {instance}")));
            lines.extend(marks.suspended.iter().map(|process| format!("group {group}: {process} is suspended")));
            lines.extend(
                marks
                    .raised_max
                    .map(|max| format!("group {group}: maximum size raised from {} to {}", max.from, max.to)),
            );
        }
        lines
    }
}

fn resized_by(action: &Action) -> Option<&GroupName> {
    use CloudAction::*;
    match action {
        Action::Cloud(
            ExitStandby { group, .. }
            | RaiseDesired { group, .. }
            | LowerDesired { group, .. }
            | RaiseMax { group, .. }
            | RestoreMax { group, .. }
            | Terminate { group, via: Via::GroupWithDecrement { .. }, .. },
        ) => Some(group),
        _ => None,
    }
}
