//! The workloads whose pods the roll has moved: those that it still waits for, and those that serve again.

use std::collections::{BTreeMap, BTreeSet};

use crate::roll::action::Eviction;
use crate::roll::ids::{GroupName, InstanceId, Uid, WorkloadId};
use crate::roll::moves::{Before, Move};
use crate::roll::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Following {
    pub awaited: BTreeMap<WorkloadId, Follow>,
    pub served: BTreeMap<WorkloadId, Served>,
    /// For each instance, the awaited workloads that have it among their sources.
    moved_from: BTreeMap<InstanceId, BTreeSet<WorkloadId>>,
}

/// A workload, from the attempt to move one of its pods until all successors serve.
#[derive(Clone, Debug, PartialEq)]
pub struct Follow {
    pub before: Before,
    /// The group from which its latest pod was moved.
    pub group: GroupName,
    /// When the roll last did something that its successors depend on. Its deadline counts from here.
    pub since: Timestamp,
    /// The instances whose pods of it were asked to leave, with those pods. The watch may not show that yet.
    pub sources: BTreeMap<InstanceId, BTreeMap<Uid, Asked>>,
    has_moved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Asked {
    /// No reply has said whether the pod leaves.
    InDoubt,
    Accepted,
}

/// A workload that serves again, or has been let go. It is still watched for a while, in case its new pods begin to crash.
#[derive(Clone, Debug, PartialEq)]
pub struct Served {
    pub before: Before,
    pub group: GroupName,
    pub at: Timestamp,
    /// It has failed on old nodes too, so its failing on new ones says nothing about the image.
    pub fails_by_itself: bool,
}

impl Following {
    pub fn moved_from(&self, instance: &InstanceId) -> impl Iterator<Item = &WorkloadId> {
        self.moved_from.get(instance).into_iter().flatten()
    }

    /// `is_retry` says that a budget has refused these pods before, and most likely will again.
    pub(super) fn ask(
        &mut self,
        (instance, group): (&InstanceId, &GroupName),
        (id, Move { pods, before }): (&WorkloadId, &Move),
        is_retry: bool,
        at: Timestamp,
    ) {
        let follow = self.awaited.entry(id.clone()).or_insert_with(|| Follow {
            before: Before::default(),
            group: group.clone(),
            since: at,
            sources: BTreeMap::new(),
            has_moved: false,
        });
        (follow.before, follow.group) = (before.clone(), group.clone());
        if !is_retry {
            follow.since = at;
        }
        let asked = follow.sources.entry(instance.clone()).or_default();
        asked.extend(pods.iter().map(|uid| (uid.clone(), Asked::InDoubt)));
        self.moved_from.entry(instance.clone()).or_default().insert(id.clone());
    }

    pub(super) fn answer(
        &mut self,
        instance: &InstanceId,
        id: &WorkloadId,
        pod: &Uid,
        answer: &Eviction,
        at: Timestamp,
    ) {
        match answer {
            Eviction::Accepted => self.accept(instance, id, pod, at),
            Eviction::Blocked { .. } => self.take_back(instance, id, pod),
            Eviction::Retry { .. } => {}
        }
    }

    pub(super) fn accept(&mut self, instance: &InstanceId, id: &WorkloadId, pod: &Uid, at: Timestamp) {
        let Some(follow) = self.awaited.get_mut(id) else { return };
        (follow.has_moved, follow.since) = (true, at);
        follow.sources.get_mut(instance).into_iter().for_each(|asked| _ = asked.insert(pod.clone(), Asked::Accepted));
    }

    /// The pod stays after all. A workload of which nothing has moved is no longer the roll's concern.
    pub(super) fn take_back(&mut self, instance: &InstanceId, id: &WorkloadId, pod: &Uid) {
        let Some(follow) = self.awaited.get_mut(id) else { return };
        let Some(asked) = follow.sources.get_mut(instance) else { return };
        asked.remove(pod);
        if asked.is_empty() {
            follow.sources.remove(instance);
            if follow.sources.is_empty() && !follow.has_moved {
                self.awaited.remove(id);
            }
            self.unlink(instance, id);
        }
    }

    /// The workload serves again, or is let go.
    pub(super) fn finish(&mut self, id: &WorkloadId, fails_by_itself: bool, at: Timestamp) {
        let Some(Follow { before, group, .. }) = self.end(id) else { return };
        let fails_by_itself = fails_by_itself || before.was_failing;
        // Pods that began to fail between two moves are still the roll's doing, so the first comparison stands.
        let earlier = self
            .served
            .remove(id)
            .filter(|earlier| !earlier.fails_by_itself && earlier.before.revisions == before.revisions);
        let before = earlier.map_or(before, |earlier| earlier.before);
        self.served.insert(id.clone(), Served { before, group, at, fails_by_itself });
    }

    /// For a workload that has failed after it had served again.
    pub(super) fn await_again(&mut self, id: &WorkloadId) {
        let Some(Served { before, group, at, .. }) = self.served.remove(id) else { return };
        // A later move took the pods that were already down for none of the roll's business.
        let follow = Follow { before: before.clone(), group, since: at, sources: BTreeMap::new(), has_moved: true };
        self.awaited.entry(id.clone()).and_modify(|follow| follow.before.down = before.down).or_insert(follow);
    }

    /// The instance's update has got further, which may be what its pods' successors were waiting for.
    pub(super) fn note_progress(&mut self, instance: &InstanceId, is_done: bool, at: Timestamp) {
        for id in self.moved_from.get(instance).into_iter().flatten() {
            if let Some(follow) = self.awaited.get_mut(id) {
                follow.since = at;
                if is_done {
                    follow.sources.remove(instance);
                    follow.has_moved = true;
                }
            }
        }
        if is_done {
            self.moved_from.remove(instance);
        }
    }

    pub(super) fn renew_deadlines(&mut self, at: Timestamp) {
        self.awaited.values_mut().for_each(|follow| follow.since = at);
    }

    fn end(&mut self, id: &WorkloadId) -> Option<Follow> {
        let follow = self.awaited.remove(id)?;
        follow.sources.keys().for_each(|instance| self.unlink(instance, id));
        Some(follow)
    }

    fn unlink(&mut self, instance: &InstanceId, id: &WorkloadId) {
        if self.moved_from.get_mut(instance).is_some_and(|moved| moved.remove(id) && moved.is_empty()) {
            self.moved_from.remove(instance);
        }
    }
}
