//! How long this process has seen something hold without a break.
//!
//! A stopwatch runs only while every tick notes its condition, so a step that stops looking starts again from zero.

use std::collections::BTreeMap;

use crate::roll::drift::LaunchSource;
use crate::roll::ids::{GroupName, InstanceId, Uid, WorkloadId};
use crate::roll::time::{Duration, Timestamp};
use crate::roll::wait::{Subject, WaitKind};

/// Ticks further apart than this mean that the process slept or the clock jumped.
const LONGEST_GAP: Duration = Duration::from_secs(20);

/// What a stopwatch times. A time among its fields is there so that a change of that time starts it again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    /// This process is awake.
    Deciding,
    /// With the time at which its node's Ready last changed, which shows a flap between two ticks.
    Healthy(InstanceId, Option<Timestamp>),
    /// The cluster validates after this instance's update.
    Validates(InstanceId),
    Unhealthy(InstanceId),
    /// The cluster cannot spare this draining instance.
    Blocked(InstanceId),
    /// Pods hold up a drain that an operator has said to force.
    Forcing(InstanceId),
    /// With the time at which the node's Ready last changed.
    LacksDaemon(Uid, Option<Timestamp>),
    /// Neither its group nor EC2 lists it.
    Unlisted(InstanceId),
    OutsideItsGroup(InstanceId),
    /// Someone else seems to have undone its surge.
    SurgeUndone(InstanceId),
    /// Its group seems to want no replacement for it.
    GroupIsFull(InstanceId),
    /// Its group has not launched its replacement.
    Unlaunched(InstanceId),
    /// Its node has joined, and no group lists it yet.
    Joined(InstanceId),
    /// With the time at which its update entered Terminating.
    Drained(InstanceId, Timestamp),
    /// This canary's pods are on the image, and then have proved it. With the time at which it entered its state.
    Soaking(InstanceId, Timestamp),
    Soaked(InstanceId, Timestamp),
    /// Its replacement's node is Ready, or its last pods are stopping.
    NearlyOver(InstanceId),
    LastTarget(InstanceId),
    /// It is waited for in this many load balancers.
    AwaitedInBalancers(InstanceId, usize),
    /// This control-plane member is next, and nothing but its peers' Leases is in its way.
    Turn(InstanceId),
    /// This member waits for a peer to renew its Lease.
    WatchingLeases(InstanceId),
    Unlaunchable(GroupName),
    UnevenZones(GroupName),
    /// It was launched during the roll, and is not on the target.
    StaleNewcomer(InstanceId),
    TargetMoved(GroupName, Vec<LaunchSource>),
    StoppingOnDeadNode(Uid),
    /// Every followed workload has been judged.
    WorkloadsJudged,
    /// It has a pod that is starting, or a StatefulSet's that is stopping.
    Unsettled(WorkloadId),
    /// The pod had restarted this often while another workload had no pod.
    CrashedDuringGap(Uid, u32),
    /// Its controller cannot create a pod.
    Refused(WorkloadId),
    /// A released pod of it seems to keep its own successor out.
    InItsOwnWay(WorkloadId),
    /// The pod has a fault that may yet pass.
    Failing(Uid),
    /// With the sum of its successors' restarts.
    Serves(WorkloadId, u64),
    /// It has fewer pods than it had, and its controller cannot be read.
    LacksPods(WorkloadId),
    /// A successor has no place until a draining node is gone.
    Stranded(WorkloadId),
    /// The same, and no other node is coming for it.
    Blocking(WorkloadId),
    /// A successor is missing or has no place, and the roll is doing nothing that would change that.
    Unhelped(WorkloadId),
    /// A successor has no place or is refused, and nobody else is likely to mend that either.
    Hopeless(WorkloadId),
    CloudDenied,
    ClusterDenied,
    Waiting(Subject, WaitKind),
    NotWaiting(Subject, WaitKind),
    /// A wait has this reason, and the journal has another.
    NewReason(Subject, String),
}

#[derive(Debug)]
struct Stopwatch {
    since: Timestamp,
    /// The tick that last noted it.
    tick: u64,
    /// The step that noted it is resting until then.
    stands_until: Timestamp,
}

/// These are not journaled: after a crash, nobody was watching in between.
#[derive(Debug, Default)]
pub struct Stopwatches {
    running: BTreeMap<Condition, Stopwatch>,
    ever: BTreeMap<Condition, Timestamp>,
    ticks: u64,
    last_tick: Option<Timestamp>,
    /// While this is set, each condition that is noted is also added here.
    pub(super) recording: Option<Vec<Condition>>,
}

impl Stopwatches {
    /// A condition that the last tick did not see starts from zero.
    pub(super) fn begin_tick(&mut self, now: Timestamp) {
        let last = self.last_tick.replace(now).unwrap_or(now);
        self.running.retain(|_, watch| watch.tick == self.ticks || last < watch.stands_until);
        self.ticks += 1;
        if now.duration_since(last) > LONGEST_GAP {
            self.running.clear();
            self.ever.clear();
        }
    }

    /// As `since`, but a break does not start it again.
    pub(super) fn first_seen(&mut self, condition: Condition, now: Timestamp) -> Timestamp {
        *self.ever.entry(condition).or_insert(now)
    }

    pub(super) fn has_seen(&self, condition: &Condition) -> bool {
        self.ever.contains_key(condition)
    }

    pub(super) fn is_noted_in_this_tick(&self, condition: &Condition) -> bool {
        self.running.get(condition).is_some_and(|watch| watch.tick == self.ticks)
    }

    /// Notes that the condition holds now, and returns since when it has.
    pub(super) fn since(&mut self, condition: Condition, now: Timestamp) -> Timestamp {
        self.recording.iter_mut().for_each(|noted| noted.push(condition.clone()));
        let watch = self.running.entry(condition).or_insert(Stopwatch { since: now, tick: 0, stands_until: now });
        watch.tick = self.ticks;
        watch.since
    }

    /// Keeps the stopwatches running through the ticks before `time`.
    pub(super) fn let_stand(&mut self, conditions: &[Condition], time: Timestamp) {
        for condition in conditions {
            self.running.get_mut(condition).into_iter().for_each(|it| it.stands_until = time.max(it.stands_until));
        }
    }

    /// Takes that back, where no other step has since asked for longer.
    pub(super) fn end_stand(&mut self, conditions: &[Condition], time: Timestamp) {
        for condition in conditions {
            let watch = self.running.get_mut(condition).filter(|watch| watch.stands_until == time);
            watch.into_iter().for_each(|watch| watch.stands_until = Timestamp::MIN);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stopwatch_runs_through_a_rest_but_not_through_a_break_that_was_seen() {
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        for (ends_early, since) in [(false, 0), (true, 9000)] {
            let (mut watches, held) = (Stopwatches::default(), [Condition::CloudDenied]);
            watches.begin_tick(at(0));
            watches.since(held[0].clone(), at(0));
            watches.let_stand(&held, at(1000));
            watches.begin_tick(at(100));
            if ends_early {
                watches.end_stand(&held, at(1000));
            }
            watches.begin_tick(at(9000));
            assert_eq!(watches.since(held[0].clone(), at(9000)), at(since));
        }
    }
}
