//! How long this process has seen something hold without a break.

use std::collections::BTreeMap;

use crate::roll::drift::LaunchSource;
use crate::roll::ids::{GroupName, InstanceId, Uid};
use crate::roll::time::{Duration, Timestamp};
use crate::roll::wait::{Subject, WaitKind};

/// Ticks further apart than this mean that the process slept or the clock jumped.
const LONGEST_GAP: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Deciding,
    /// With the time at which Ready last changed, so that a flap starts it again.
    Healthy(InstanceId, Option<Timestamp>),
    Validates(InstanceId),
    Sick(InstanceId),
    Blocked(InstanceId),
    LacksDaemon(Uid),
    Unlisted(InstanceId),
    OutsideItsGroup(InstanceId),
    BackInService(InstanceId),
    GroupIsFull(InstanceId),
    Unlaunched(InstanceId),
    Joined(InstanceId),
    /// With the time at which the update began to terminate it.
    Drained(InstanceId, Timestamp),
    LastTarget(InstanceId),
    UnevenZones(GroupName),
    StaleNewcomer(InstanceId),
    TargetMoved(GroupName, Vec<LaunchSource>),
    StoppingOnDeadNode(Uid),
    CloudDenied,
    ClusterDenied,
    Waiting(Subject, WaitKind),
    NotWaiting(Subject, WaitKind),
}

/// These are not journaled: after a crash, nobody was watching in between.
#[derive(Debug, Default)]
pub struct Stopwatches {
    previous: BTreeMap<Condition, Timestamp>,
    current: BTreeMap<Condition, Timestamp>,
    ever: BTreeMap<Condition, Timestamp>,
    last_tick: Option<Timestamp>,
}

impl Stopwatches {
    /// A condition that the last tick did not see starts from zero.
    pub(super) fn begin_tick(&mut self, now: Timestamp) {
        self.previous = std::mem::take(&mut self.current);
        if self.last_tick.replace(now).is_some_and(|last| now.duration_since(last) > LONGEST_GAP) {
            self.previous.clear();
            self.ever.clear();
        }
    }

    /// As `since`, but a break does not start it again.
    pub(super) fn first_seen(&mut self, condition: Condition, now: Timestamp) -> Timestamp {
        *self.ever.entry(condition).or_insert(now)
    }

    /// Notes that the condition holds now, and returns since when it has.
    pub(super) fn since(&mut self, condition: Condition, now: Timestamp) -> Timestamp {
        let since = self.previous.get(&condition).copied().unwrap_or(now);
        *self.current.entry(condition).or_insert(since)
    }
}
