//! The signs by which a successor has failed so clearly that the roll need not wait for the deadline.

use super::census::Census;
use super::successors::{Progress, is_held_by_spread};
use crate::roll::cluster::{FaultKind, Pod};
use crate::roll::decide::engine::Condition;
use crate::roll::fleet::Role;
use crate::roll::health::shortfall;
use crate::roll::moves::Before;
use crate::roll::time::{Duration, after};
use crate::roll::workloads::may_autoscale;

/// Many a pod crashes once or twice as it starts, while something that it needs is not up yet.
const RESTARTS_THAT_ARE_A_LOOP: u32 = 3;
/// Where its peers have restarted as often, a pod that is down gets this many.
const RESTARTS_AT_MOST: u32 = 6;
/// How long a fault that may pass must last, such as a registry's rate limit or a webhook that is restarting.
pub const LASTING: Duration = Duration::from_mins(1);

impl<'a> Census<'a> {
    pub(super) fn is_clearly_failing(&self, before: &Before, pod: &Pod) -> bool {
        let outdoes_peers = pod.restarts > before.restarts;
        match pod.fault_kind() {
            Some(FaultKind::OutOfMemory) if outdoes_peers => true,
            Some(FaultKind::CannotStart) => self.has_lasted(pod),
            _ if self.may_lack_a_dependency(pod) => false,
            _ if outdoes_peers && pod.restarts >= RESTARTS_THAT_ARE_A_LOOP => true,
            _ if !pod.ready && pod.restarts >= RESTARTS_AT_MOST => true,
            Some(FaultKind::CrashLoop) => before.restarts == 0 && self.has_lasted(pod),
            _ => false,
        }
    }

    /// For a pod that is down, of a workload that had served again.
    pub(super) fn has_relapsed(&self, before: &Before, pod: &Pod) -> bool {
        if matches!(pod.fault_kind(), Some(FaultKind::CrashLoop | FaultKind::OutOfMemory)) {
            return pod.restarts > before.restarts
                && pod.restarts >= RESTARTS_THAT_ARE_A_LOOP
                && !self.may_lack_a_dependency(pod);
        }
        // Readiness also fails when a dependency does. Only peers that do well on old nodes point to the image.
        let peers = || self.pods.iter().filter(|peer| peer.stopping.is_none() && self.image(peer).is_old());
        pod.has_served
            && self.has_lasted(pod)
            && peers().any(Pod::is_serving)
            && !peers().any(|peer| peer.has_served && !peer.ready)
    }

    /// The time that its node was down does not count, or the pod would be condemned the moment the node is back.
    fn has_lasted(&self, pod: &Pod) -> bool {
        !self.is_on_dead_node(pod) && self.cx.has_held(Condition::Failing(pod.id.uid.clone()), self.patience(LASTING))
    }

    /// An app may well crash while its database moves. So the crashes during another workload's gap prove nothing, and
    /// neither does the next, which may have been under way when the gap ended.
    fn may_lack_a_dependency(&self, pod: &Pod) -> bool {
        let crash = |restarts| Condition::CrashedDuringGap(pod.id.uid.clone(), restarts);
        let has_gap = |other: &Census<'_>| {
            other.id != self.id && other.pods.serving() == 0 && other.expected() > 0 && other.is_returning()
        };
        if self.awaited_workloads().any(|other| has_gap(&other)) {
            self.cx.first_seen(crash(pod.restarts));
        }
        [pod.restarts, pod.restarts.saturating_sub(1)].into_iter().any(|restarts| self.cx.has_seen(&crash(restarts)))
    }

    /// Whether a pod of it is on its way, and nothing is wrong with that.
    fn is_returning(&self) -> bool {
        self.pods.notable().any(|pod| !pod.ready && pod.fault.is_none()) && !self.pods.down().any(Pod::has_crashed)
    }

    fn awaited_workloads(&self) -> impl Iterator<Item = Self> + use<'a> {
        let (cx, view) = (self.cx, self.view);
        cx.roll.following.awaited.keys().map(move |id| Self::of(cx, view, id))
    }

    /// Whether nothing that is under way could bring the missing pod, and that has lasted.
    pub(super) fn is_hopeless(&self, progress: Progress<'_>) -> bool {
        let (cx, patience) = (self.cx, self.patience(LASTING));
        let hopeless = Condition::Hopeless(self.id.clone());
        match progress {
            Progress::Unplaced(pod) => {
                !is_held_by_spread(pod)
                    && !self.awaits_roll(progress)
                    && !self.may_get_a_node()
                    && cx.has_held(hopeless, patience)
            }
            Progress::Missing(Some(_)) => {
                let refused = cx.since(Condition::Refused(self.id.clone()));
                // The webhook that refuses it may be among the pods that are starting.
                if self.awaited_workloads().any(|other| other.pods.down().any(|pod| pod.fault.is_none())) {
                    return false;
                }
                // The controller doubles its pause after each refusal, so its next try may be as far off as the first.
                let since = cx.since(hopeless);
                cx.has_come(after(since, patience.saturating_add(since.duration_since(refused))))
            }
            _ => false,
        }
    }

    fn may_get_a_node(&self) -> bool {
        let Ok(health) = self.cx.health() else { return true };
        let mut groups = health.fleet.with_role(Role::Node);
        may_autoscale(health.fleet, self.view)
            || groups.any(|group| {
                shortfall(group, group.desired.into(), |member| health.why_unhealthy(group.role, member)).is_some()
            })
    }
}
