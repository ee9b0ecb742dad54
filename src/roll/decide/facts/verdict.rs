//! Whether a followed workload has failed.
//!
//! A false halt is a fault too. So a failure is called early only on the clear signs in `signs`, and otherwise at the
//! deadline. Even then `blame` may find that it is not the roll's doing.

use super::blame::{Excuse, Failure};
use super::census::{Census, count};
use super::signs::LASTING;
use super::successors::Progress;
use crate::roll::cluster::Pod;
use crate::roll::decide::engine::Condition;
use crate::roll::moves::Before;
use crate::roll::state::Follow;
use crate::roll::time::after;

pub enum Verdict<'a> {
    Serves,
    Awaited,
    Failed(Failure<'a>),
    /// It has failed, and the roll did not cause that.
    Excused(Failure<'a>, Excuse),
}

impl<'a> Census<'a> {
    pub fn verdict(&self, follow: &Follow) -> Verdict<'a> {
        let (before, progress) = (&follow.before, self.progress());
        let is_whole = matches!(progress, Progress::Serving);
        let undecided = if is_whole { Verdict::Serves } else { Verdict::Awaited };
        let failure = match self.worst_successor(before, is_whole) {
            Some(pod) => Failure { what: Progress::Starting(pod), is_late: false },
            None if is_whole => return undecided,
            None if self.is_hopeless(progress) => Failure { what: progress, is_late: false },
            None if self.is_overdue(follow, progress) => Failure { what: progress, is_late: true },
            None => return undecided,
        };
        let Some(excuse) = self.excuse(before, &failure) else { return Verdict::Failed(failure) };
        // A pod that fails for its own reasons does not end the wait for another that is still starting.
        let is_another_starting = self.pods.down().any(|pod| pod.fault.is_none() && self.is_successor(before, pod));
        if is_another_starting && !self.is_overdue(follow, progress) {
            undecided
        } else {
            Verdict::Excused(failure, excuse)
        }
    }

    /// Of the successors that clearly fail, the one that says most about the image: on a new node, and of a revision
    /// that used to serve. While the workload is whole, one on an old node is no concern of the roll's.
    fn worst_successor(&self, before: &Before, is_whole: bool) -> Option<&'a Pod> {
        let crashed = self.pods.notable().filter(|pod| pod.has_crashed() && pod.stopping.is_none());
        let suspects = crashed.filter(|pod| self.is_successor(before, pod) && (!is_whole || self.image(pod).is_new()));
        suspects
            .filter(|pod| self.is_clearly_failing(before, pod))
            .max_by_key(|pod| (self.image(pod).is_new(), before.has_revision_of(pod)))
    }

    /// For a workload that had served again: most of its pods on new nodes have since failed.
    pub fn relapse(&self, before: &Before) -> Option<Failure<'a>> {
        let is_new =
            |pod: &&Pod| pod.stopping.is_none() && !before.down.contains(&pod.id.uid) && self.image(pod).is_new();
        let failed: Vec<_> = self.pods.down().filter(is_new).filter(|pod| self.has_relapsed(before, pod)).collect();
        let failure = Failure { what: Progress::Starting(failed.first()?), is_late: false };
        let are_most = count(failed.iter()) > count(self.pods.iter().filter(is_new)) / 2;
        (are_most && self.excuse(before, &failure).is_none()).then_some(failure)
    }

    fn is_overdue(&self, follow: &Follow, progress: Progress<'_>) -> bool {
        let (cx, timeout) = (self.cx, self.cx.roll.strategy.validation_timeout);
        // A pod gets its time from when it got its node. But one after another must not put the deadline off for ever.
        let start = match progress {
            Progress::Starting(pod) => pod.since.clamp(follow.since, after(follow.since, timeout)),
            _ => follow.since,
        };
        // The scheduler or the controller may be about to act, as when the node that the pod needed has only just come.
        let is_about_to_change = || {
            matches!(progress, Progress::Unplaced(_) | Progress::Returned(_) | Progress::Missing(_))
                && !cx.has_held(Condition::Unhelped(self.id.clone()), self.patience(LASTING))
        };
        // After a crash or a jump of the clock, the deadline says little about how long the pod has really had.
        let deadline = after(start, timeout).max(after(cx.watching_since(), self.patience(LASTING)));
        !self.awaits_roll(progress) && !is_about_to_change() && cx.has_passed(follow.since, deadline)
    }
}
