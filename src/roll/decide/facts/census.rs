//! How many pods of a workload serve, and how many should.
//!
//! The watch may not show the roll's latest evictions yet. So a pod that has been asked to leave counts as gone,
//! whatever the cache says.

use super::images::{self, Image};
use crate::roll::action::Call;
use crate::roll::cluster::{ClusterView, Controller, Pod, PodRef, WorkloadPods};
use crate::roll::decide::engine::{Condition, Context};
use crate::roll::ids::{InstanceId, Uid, WorkloadId};
use crate::roll::moves::Before;
use crate::roll::state::{Asked, Follow};
use crate::roll::time::{Duration, after};

/// How long a controller that cannot be read gets to create a pod, before the shortfall counts as a scale-down.
const TO_CREATE: Duration = Duration::from_secs(30);
/// A pod that is not ready counts as starting for this long.
const TO_START: Duration = Duration::from_mins(2);

#[derive(Clone, Copy)]
pub struct Census<'a> {
    pub cx: &'a Context<'a>,
    pub view: &'a ClusterView,
    pub id: &'a WorkloadId,
    pub pods: &'a WorkloadPods,
    pub controller: Option<&'a Controller>,
    pub follow: Option<&'a Follow>,
}

impl<'a> Census<'a> {
    pub fn of(cx: &'a Context<'a>, view: &'a ClusterView, id: &'a WorkloadId) -> Self {
        let (controller, follow) = (view.controller(id), cx.roll.following.awaited.get(id));
        Self { cx, view, id, pods: view.workload(id), controller, follow }
    }

    /// A span of patience, cut down so that it ends well before the deadline.
    pub fn patience(&self, span: Duration) -> Duration {
        span.min(self.cx.roll.strategy.validation_timeout / 2)
    }

    pub fn image(&self, pod: &Pod) -> Image<'a> {
        images::under(self.cx, self.view, pod)
    }

    pub fn instance_under(&self, pod: &Pod) -> Option<&'a InstanceId> {
        self.view.node(pod.node.as_ref()?)?.instance.as_ref()
    }

    pub fn serving(&self) -> u32 {
        let doomed = self.leaving().map(|(_, pod)| pod).chain(self.returned()).filter(|pod| pod.is_serving());
        self.pods.serving().saturating_sub(count(doomed))
    }

    /// The pods that have been asked to leave and are still there, with their instances.
    pub fn leaving(&self) -> impl Iterator<Item = (&'a InstanceId, &'a Pod)> + use<'a> {
        let (roll, pods) = (self.cx.roll, self.pods);
        self.follow.into_iter().flat_map(|follow| &follow.sources).flat_map(move |(instance, asked)| {
            // A drain repeats an eviction that is in doubt. Once it has been put back, the pod is here to stay.
            let counts = move |answer: Asked| answer == Asked::Accepted || roll.is_leaving(instance);
            asked.iter().filter_map(move |(uid, answer)| Some((instance, pods.get(uid).filter(|_| counts(*answer))?)))
        })
    }

    /// The successors that tolerate a cordon, and were put on a node that is about to go.
    pub fn returned(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let (census, roll) = (*self, self.cx.roll);
        self.pods.notable().filter(|pod| pod.tolerates_cordon).filter(move |pod| {
            census.instance_under(pod).is_some_and(|instance| match roll.ledger.drains.get(instance) {
                _ if census.has_asked(instance, &pod.id.uid) => false,
                Some(listed) => roll.is_leaving(instance) && !listed.contains(&pod.id.uid),
                None => roll.is_gone(instance) || roll.ledger.succeeded(&Call::Terminate(instance.clone())),
            })
        })
    }

    /// Its pod that the roll has taken out of its ReplicaSet. There is one at most.
    pub fn released(&self) -> Option<&'a PodRef> {
        // The ledger keeps a pod that someone else has deleted, or whose eviction's reply was lost.
        let exists = |pod: &&PodRef| {
            self.pods.get(&pod.uid).is_some() || self.view.released_pods().any(|other| other.id.uid == pod.uid)
        };
        let own = self.cx.roll.ledger.released_pods.values().filter(|released| released.workload == *self.id);
        own.map(|released| &released.pod).find(exists)
    }

    pub fn is_on_dead_node(&self, pod: &Pod) -> bool {
        pod.node.as_ref().is_some_and(|name| self.view.node(name).is_none_or(|node| !node.ready))
    }

    pub fn has_asked(&self, instance: &InstanceId, pod: &Uid) -> bool {
        self.follow.and_then(|follow| follow.sources.get(instance)).is_some_and(|asked| asked.contains_key(pod))
    }

    /// As many as served before, and those that were only starting then, unless it has been scaled down.
    pub fn expected(&self) -> u32 {
        let Some(Follow { before, .. }) = self.follow else { return 0 };
        let owed = before.serving + count(before.down.iter().filter(|uid| self.is_serving(uid)));
        // A pod that a scale-down has deleted stays for as long as its node is down.
        let is_stuck = |pod: &&Pod| pod.stopping.is_some() && self.is_on_dead_node(pod);
        let existing = || self.pods.existing().saturating_sub(count(self.pods.notable().filter(is_stuck)));
        match self.controller {
            Some(controller) => owed.min(controller.wanted),
            None if before.had_controller && self.view.forbidden.is_empty() => 0,
            None if existing() < owed
                && self.cx.has_held(Condition::LacksPods(self.id.clone()), self.patience(TO_CREATE)) =>
            {
                existing()
            }
            None => owed,
        }
    }

    fn is_serving(&self, uid: &Uid) -> bool {
        self.pods.get(uid).is_some_and(Pod::is_serving)
    }

    /// The pods that are away and can be expected back soon, whoever took them: the young, and a StatefulSet's member
    /// that is stopping.
    pub fn on_their_way(&self) -> Vec<&'a Pod> {
        let (cx, patience) = (self.cx, self.patience(TO_START));
        let is_stateful = self.id.kind() == WorkloadId::STATEFUL_SET;
        let is_coming = |pod: &&Pod| match pod.stopping {
            None => !pod.ready && !cx.has_come(after(pod.since, patience)),
            Some(_) => is_stateful,
        };
        let pods: Vec<_> = self.pods.notable().filter(is_coming).collect();
        // Some workloads always have such a pod, and must not hold a drain for ever.
        if pods.is_empty() || cx.has_held(Condition::Unsettled(self.id.clone()), patience) { Vec::new() } else { pods }
    }

    /// A rollout that was already under way counts too.
    pub fn is_redeployed(&self, before: &Before) -> bool {
        before.revisions.len() > 1 || self.pods.revisions().any(|revision| !before.revisions.contains(revision))
    }

    /// What to compare the workload with from now on. While it is followed, that only ever rises.
    pub fn before(&self) -> Before {
        if let Some(Follow { before, .. }) = self.follow {
            let down = before.down.iter().filter(|uid| !self.is_serving(uid)).cloned().collect();
            let recovered = || before.down.iter().filter_map(|uid| self.pods.get(uid)).filter(|pod| pod.is_serving());
            return Before {
                serving: (before.serving + count(recovered())).max(self.within_wanted(self.serving())),
                restarts: recovered().map(|pod| pod.restarts).fold(before.restarts, u32::max),
                down,
                ..before.clone()
            };
        }
        // A pod that fails on a new node is the image's doing, unless the workload was known to fail by itself.
        let fails_by_itself = self.cx.roll.following.served.get(self.id).is_some_and(|served| served.fails_by_itself);
        let is_failing = |pod: &Pod| pod.has_crashed() && (fails_by_itself || self.image(pod).is_old());
        let peers = self.pods.notable().filter(|pod| pod.ready || self.image(pod).is_old());
        Before {
            serving: self.within_wanted(self.serving()),
            down: self.pods.down().map(|pod| pod.id.uid.clone()).collect(),
            had_controller: self.controller.is_some(),
            was_refused: self.controller.is_some_and(|it| it.refusal.is_some() && self.pods.existing() < it.wanted),
            was_failing: self.pods.down().any(is_failing),
            restarts: peers.map(|pod| pod.restarts).max().unwrap_or(0),
            newest: self.pods.newest(),
            revisions: self.pods.serving_revisions().cloned().collect(),
        }
    }

    pub fn within_wanted(&self, pods: u32) -> u32 {
        self.controller.map_or(pods, |controller| pods.min(controller.wanted))
    }
}

pub fn count<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}
