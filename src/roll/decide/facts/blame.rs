//! Whether a workload's failure is the roll's doing: it is worse off than before, in pods that the roll caused.

use super::census::Census;
use super::successors::Progress;
use crate::roll::cluster::{FaultKind, Pod};
use crate::roll::moves::Before;
use crate::roll::time::format_duration;

pub struct Failure<'a> {
    pub what: Progress<'a>,
    /// No clear sign showed it, only the deadline.
    pub is_late: bool,
}

impl<'a> Failure<'a> {
    pub fn pod(&self) -> Option<&'a Pod> {
        match self.what {
            Progress::Starting(pod) | Progress::Leaving(pod) | Progress::Unplaced(pod) | Progress::Returned(pod) => {
                Some(pod)
            }
            Progress::Serving | Progress::Missing(_) => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum Excuse {
    #[strum(to_string = "it has been redeployed")]
    Redeployed,
    #[strum(to_string = "it was failing before the roll moved it")]
    WasFailing,
    #[strum(to_string = "it was short in the same way before the roll moved it")]
    WasShort,
    #[strum(to_string = "pods that the roll has not moved fail too")]
    PeersFail,
    #[strum(to_string = "that node is not Ready")]
    NodeIsDown,
    #[strum(to_string = "that pod does not stop")]
    DoesNotStop,
}

impl Excuse {
    /// Whether it shows that the workload fails on any node, so that its next failure on a new one says nothing.
    pub fn is_own_fault(self) -> bool {
        matches!(self, Self::WasFailing | Self::PeersFail)
    }
}

impl Census<'_> {
    pub(super) fn excuse(&self, before: &Before, failure: &Failure<'_>) -> Option<Excuse> {
        // A deploy does not explain why the revision that used to serve crashes on a new node.
        let is_old_code_on_new_node =
            |pod: &Pod| pod.has_crashed() && before.has_revision_of(pod) && self.image(pod).is_new();
        let has_begun_to_crash = |peer: &Pod| {
            peer.restarts > before.restarts && peer.since <= before.newest && !peer.ready && self.image(peer).is_old()
        };
        let excuses = [
            (Excuse::WasFailing, before.was_failing),
            (Excuse::Redeployed, self.is_redeployed(before) && !failure.pod().is_some_and(is_old_code_on_new_node)),
            (Excuse::WasShort, self.was_short_in_this_way(before, failure)),
            (Excuse::PeersFail, self.pods.notable().any(has_begun_to_crash)),
            (Excuse::NodeIsDown, failure.pod().is_some_and(|pod| self.is_on_dead_node(pod))),
            (Excuse::DoesNotStop, matches!(failure.what, Progress::Leaving(_))),
        ];
        excuses.into_iter().find_map(|(excuse, holds)| holds.then_some(excuse))
    }

    /// One Pending pod must not excuse a crash, a refusal, or a pod that never gets Ready on the new image.
    fn was_short_in_this_way(&self, before: &Before, failure: &Failure<'_>) -> bool {
        // A pod that was down on a new node shows nothing about the workload. One that has gone may have had any fault.
        let was_down = |is_alike: &dyn Fn(&Pod) -> bool| {
            let mut pods = before.down.iter().map(|uid| self.pods.get(uid));
            pods.any(|pod| pod.is_none_or(|pod| !pod.ready && self.image(pod).is_old() && is_alike(pod)))
        };
        let is_unplaced = |pod: &Pod| pod.fault_kind() == Some(FaultKind::Unschedulable);
        match failure.what {
            Progress::Starting(pod) => !pod.has_crashed() && was_down(&|other| !is_unplaced(other)),
            Progress::Unplaced(_) => was_down(&is_unplaced),
            Progress::Missing(Some(_)) => before.was_refused,
            // A StatefulSet creates no pod while an earlier one is down.
            Progress::Missing(None) => was_down(&|_| true),
            Progress::Serving | Progress::Leaving(_) | Progress::Returned(_) => false,
        }
    }

    pub fn describe(&self, failure: &Failure<'_>) -> String {
        match failure.is_late {
            true => format!("after {}, {}", format_duration(self.cx.roll.strategy.validation_timeout), failure.what),
            false => failure.what.to_string(),
        }
    }

    /// Whether the failing pod is on an old node, which speaks for the new image.
    pub fn is_at_home(&self, failure: &Failure<'_>) -> bool {
        failure.pod().is_some_and(|pod| pod.node.is_some() && self.image(pod).is_old())
    }
}
