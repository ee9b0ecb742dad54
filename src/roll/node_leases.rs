//! When each control-plane node was last seen to renew its Lease.
//!
//! On kOps a kubelet writes through its own API server to its own etcd member. When that member dies, the node cannot
//! even report it, and goes on looking Ready. Only its Lease stops. A Lease's time is by the node's clock, so it is
//! only ever compared with its own earlier value.

use std::collections::BTreeMap;

use super::ids::NodeName;
use super::time::{Duration, Timestamp, after};
use super::world::{ReadError, Timed};

/// How often a kubelet renews its Lease by default.
const USUAL_PERIOD: Duration = Duration::from_secs(10);
/// How late a renewal may be seen, beyond a quarter of its period.
const MARGIN: Duration = Duration::from_secs(2);
/// After a pause between reads that is longer than this, the watching starts afresh.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub enum LeaseRead {
    /// The time in each node's Lease, if it has one.
    Renewed(BTreeMap<NodeName, Option<Timestamp>>),
    Forbidden,
}

#[derive(Debug, Default)]
pub struct NodeLeases {
    watched: BTreeMap<NodeName, WatchedLease>,
    /// RBAC has refused every read so far.
    pub is_forbidden: bool,
    /// Set while the latest read is a failed one.
    pub error: Option<ReadError>,
}

#[derive(Debug)]
pub struct WatchedLease {
    latest: Timed<Option<Timestamp>>,
    /// When its last renewal was seen, or else when the watching began.
    pub quiet_since: Timestamp,
    /// A renewal is known to have been written after this.
    renewed_after: Option<Timestamp>,
    period: Duration,
}

impl WatchedLease {
    pub fn is_renewed_after(&self, time: Timestamp) -> bool {
        self.renewed_after >= Some(time)
    }

    pub fn next_renewal_due(&self) -> Timestamp {
        after(self.quiet_since, self.period + self.period / 4 + MARGIN)
    }
}

impl NodeLeases {
    pub fn of(&self, node: &NodeName) -> Option<&WatchedLease> {
        self.watched.get(node)
    }

    pub fn note(&mut self, Timed { asked, answered, value }: Timed<Result<LeaseRead, ReadError>>) {
        self.error = value.as_ref().err().cloned();
        match value {
            Ok(LeaseRead::Renewed(times)) => {
                self.is_forbidden = false;
                times.into_iter().for_each(|(node, value)| self.note_one(node, Timed { asked, answered, value }));
            }
            // An API server that has just started refuses everyone, which must not switch the check off.
            Ok(LeaseRead::Forbidden) if !self.watched.is_empty() => {
                self.error = Some(ReadError::Denied("it no longer allows reading node Leases".to_owned()));
            }
            Ok(LeaseRead::Forbidden) => self.is_forbidden = true,
            Err(_) => {}
        }
    }

    fn note_one(&mut self, node: NodeName, read: Timed<Option<Timestamp>>) {
        let known = self.watched.remove(&node);
        let lease = match known.filter(|known| read.asked <= after(known.latest.answered, LONGEST_PAUSE)) {
            None => {
                WatchedLease { quiet_since: read.answered, renewed_after: None, period: USUAL_PERIOD, latest: read }
            }
            Some(known) if read.value.is_none() || read.value == known.latest.value => {
                WatchedLease { latest: read, ..known }
            }
            Some(known) => {
                let since_last = known.renewed_after.map(|_| read.answered.duration_since(known.quiet_since));
                WatchedLease {
                    quiet_since: read.answered,
                    renewed_after: Some(known.latest.asked),
                    period: since_last.map_or(USUAL_PERIOD, |period| period.min(USUAL_PERIOD)),
                    latest: read,
                }
            }
        };
        self.watched.insert(node, lease);
    }
}
