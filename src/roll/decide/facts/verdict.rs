//! Whether a followed workload has failed, and whether the roll is to blame.
//!
//! A false halt is a fault too. So a failure is called early only on clear signs, and otherwise at the deadline. Even
//! then it is held against the roll only if the workload is worse off than before, in pods that the roll caused.

use super::census::{Census, count};
use super::successors::{Progress, is_held_by_spread, is_node_coming};
use crate::roll::cluster::{FaultKind, Pod};
use crate::roll::decide::engine::Condition;
use crate::roll::fleet::Role;
use crate::roll::health::shortfall;
use crate::roll::moves::Before;
use crate::roll::state::{Follow, Phase};
use crate::roll::time::{Duration, after, format_duration};
use crate::roll::workloads::may_autoscale;

/// Many a pod crashes once or twice as it starts, while something that it needs is not up yet.
const RESTARTS_THAT_ARE_A_LOOP: u32 = 3;
/// Where its peers have restarted as often, a pod that is down gets this many.
const RESTARTS_AT_MOST: u32 = 6;
/// How long a fault that may pass must last, such as a registry's rate limit or a webhook that is restarting.
const LASTING: Duration = Duration::from_mins(1);

pub enum Verdict<'a> {
    Serves,
    Awaited,
    Failed(Failure<'a>),
    /// It has failed, and the roll did not cause that.
    Excused(String),
}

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

    fn is_crash(&self) -> bool {
        self.pod().is_some_and(Pod::has_crashed)
    }
}

impl<'a> Census<'a> {
    pub fn verdict(&self, follow: &Follow) -> Verdict<'a> {
        let progress = self.progress();
        let is_whole = matches!(progress, Progress::Serving);
        let failing = self.pods.notable().filter(|pod| {
            pod.has_crashed()
                && pod.stopping.is_none()
                && self.is_successor(&follow.before, pod)
                && (!is_whole || self.image(pod).is_new())
                && self.is_clearly_failing(&follow.before, pod)
        });
        // One on a new node says the most, since it shows which image is at fault.
        let failure = match failing.max_by_key(|pod| self.image(pod).is_new()) {
            Some(pod) => Failure { what: Progress::Starting(pod), is_late: false },
            None if is_whole => return Verdict::Serves,
            None if self.is_hopeless(progress) => Failure { what: progress, is_late: false },
            None if self.is_overdue(follow, progress) => Failure { what: progress, is_late: true },
            None => return Verdict::Awaited,
        };
        match self.excuse(&follow.before, &failure) {
            // A pod that fails for its own reasons does not end the wait for one that is still starting.
            Some(_)
                if !failure.is_late
                    && self.has_sound_successor(&follow.before)
                    && !self.is_overdue(follow, progress) =>
            {
                if is_whole {
                    Verdict::Serves
                } else {
                    Verdict::Awaited
                }
            }
            Some(why) => Verdict::Excused(format!("{}, but {why}", self.describe(&failure))),
            None => Verdict::Failed(failure),
        }
    }

    /// For a workload that had served again: most of its pods on new nodes have since begun to crash, and no others.
    pub fn relapse(&self, before: &Before) -> Option<Failure<'a>> {
        let is_new =
            |pod: &&Pod| pod.stopping.is_none() && !before.down.contains(&pod.id.uid) && self.image(pod).is_new();
        let looping = || self.pods.down().filter(|pod| pod.restarts >= RESTARTS_THAT_ARE_A_LOOP).filter(is_new);
        let failure = Failure { what: Progress::Starting(looping().next()?), is_late: false };
        let are_most = count(looping()) > count(self.pods.iter().filter(is_new)) / 2;
        (are_most && self.excuse(before, &failure).is_none()).then_some(failure)
    }

    pub fn describe(&self, failure: &Failure<'_>) -> String {
        match failure.is_late {
            true => format!("after {}, {}", format_duration(self.cx.roll.strategy.validation_timeout), failure.what),
            false => failure.what.to_string(),
        }
    }

    fn is_clearly_failing(&self, before: &Before, pod: &Pod) -> bool {
        let outdoes_peers = pod.restarts > before.restarts;
        let lasts = || self.cx.has_held(Condition::Failing(pod.id.uid.clone()), self.patience(LASTING));
        (outdoes_peers && pod.restarts >= RESTARTS_THAT_ARE_A_LOOP)
            || (!pod.ready && pod.restarts >= RESTARTS_AT_MOST)
            || match pod.fault_kind() {
                Some(FaultKind::OutOfMemory) => outdoes_peers,
                Some(FaultKind::CrashLoop) => before.restarts == 0 && lasts(),
                Some(FaultKind::CannotStart) => lasts(),
                _ => false,
            }
    }

    fn has_sound_successor(&self, before: &Before) -> bool {
        self.pods.down().any(|pod| pod.fault.is_none() && self.is_successor(before, pod))
    }

    /// Whether nothing that is under way could bring the missing pod, and that has lasted.
    fn is_hopeless(&self, progress: Progress<'_>) -> bool {
        let is_stuck = match progress {
            Progress::Unplaced(pod) => !is_held_by_spread(pod) && !self.awaits_roll(progress) && !self.may_get_a_node(),
            // The webhook that refuses it may be among the pods that are starting.
            Progress::Missing(Some(_)) => !self
                .cx
                .roll
                .following
                .awaited
                .keys()
                .any(|id| self.view.workload(id).down().any(|pod| pod.fault.is_none())),
            _ => false,
        };
        is_stuck && self.cx.has_held(Condition::Hopeless(self.id.clone()), self.patience(LASTING))
    }

    fn may_get_a_node(&self) -> bool {
        let Ok(health) = self.cx.health() else { return true };
        let mut groups = health.fleet.with_role(Role::Node);
        may_autoscale(health.fleet, self.view)
            || groups.any(|group| {
                shortfall(group, group.desired.into(), |it| health.why_unhealthy(group.role, it)).is_some()
            })
    }

    /// Whether it is the roll's own work that the successor waits for. That has deadlines of its own.
    fn awaits_roll(&self, progress: Progress<'_>) -> bool {
        let roll = self.cx.roll;
        let mut draining = self.sources().filter(|source| matches!(source.phase, Phase::Draining { .. }));
        match progress {
            _ if roll.is_undoing_all() => false,
            Progress::Leaving(pod) => draining.any(|source| self.has_asked(&source.instance, &pod.id.uid)),
            Progress::Unplaced(_) | Progress::Returned(_) => {
                is_node_coming(roll) || draining.any(|source| progress.needs_termination(source.replaces_first()))
            }
            _ => false,
        }
    }

    fn is_overdue(&self, follow: &Follow, progress: Progress<'_>) -> bool {
        let (cx, timeout) = (self.cx, self.cx.roll.strategy.validation_timeout);
        // A pod gets its time from when it got its node. But one after another must not put the deadline off for ever.
        let start = match progress {
            Progress::Starting(pod) => pod.since.clamp(follow.since, after(follow.since, timeout)),
            _ => follow.since,
        };
        let is_about_to_be_placed = || {
            matches!(progress, Progress::Unplaced(_) | Progress::Returned(_))
                && !cx.has_held(Condition::Unhelped(self.id.clone()), self.patience(LASTING))
        };
        !self.awaits_roll(progress) && !is_about_to_be_placed() && cx.has_passed(follow.since, after(start, timeout))
    }

    fn excuse(&self, before: &Before, failure: &Failure<'_>) -> Option<&'static str> {
        let is_on_dead_node =
            |pod: &Pod| pod.node.as_ref().is_some_and(|name| self.view.node(name).is_none_or(|node| !node.ready));
        let has_begun_to_crash = |peer: &Pod| {
            peer.restarts > before.restarts && peer.since <= before.newest && !peer.ready && self.image(peer).is_old()
        };
        // A pod that was down on a new node shows nothing about the workload, and may well show the image's fault.
        let was_down = |uid| self.pods.get(uid).is_none_or(|pod| !pod.ready && self.image(pod).is_old());
        let reasons = [
            (self.is_redeployed(before), "it has been redeployed"),
            (before.was_failing, "it was failing before the roll moved it"),
            (
                !failure.is_crash() && (before.was_short || before.down.iter().any(was_down)),
                "it was short before the roll moved it",
            ),
            (self.pods.notable().any(has_begun_to_crash), "pods that the roll has not moved fail too"),
            (failure.pod().is_some_and(is_on_dead_node), "that node is not Ready"),
            (matches!(failure.what, Progress::Leaving(_)), "that pod does not stop"),
        ];
        reasons.into_iter().find_map(|(holds, why)| holds.then_some(why))
    }
}
