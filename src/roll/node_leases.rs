//! When each control-plane node was last seen to renew its Lease.
//!
//! On kOps a kubelet writes through its own API server to its own etcd member. When that member dies, the node cannot
//! even report it, and goes on looking Ready. Only its Lease stops. A Lease's time is by the node's clock, so it is
//! only ever compared with its own earlier value.

use std::collections::BTreeMap;

use super::ids::NodeName;
use super::read::{ReadError, Timed};
use super::time::{Duration, Timestamp, after};

/// How often a kubelet renews its Lease by default.
pub const USUAL_PERIOD: Duration = Duration::from_secs(10);
/// How late a renewal may be seen, beyond a quarter of its period.
const MARGIN: Duration = Duration::from_secs(2);
/// After a pause between reads that is longer than this, the watching starts afresh.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How long reads must be refused before that is taken for RBAC's doing.
const REFUSAL_MEANT: Duration = Duration::from_secs(10);

pub enum LeaseRead {
    /// The time in each node's Lease, if it has one.
    Renewed(BTreeMap<NodeName, Option<Timestamp>>),
    Forbidden,
}

#[derive(Debug, Default)]
pub struct NodeLeases {
    watched: BTreeMap<NodeName, WatchedLease>,
    refused_since: Option<Timestamp>,
    /// No read has ever been allowed, so the roll does without.
    pub is_forbidden: bool,
    /// Set while the latest read is a failed one.
    pub error: Option<ReadError>,
}

#[derive(Debug)]
pub struct WatchedLease {
    latest: Timed<Option<Timestamp>>,
    /// When the read was asked for that showed its last renewal, or else the first read.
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
        let refused_since = self.refused_since.take();
        match value {
            Ok(LeaseRead::Renewed(times)) => {
                self.is_forbidden = false;
                times.into_iter().for_each(|(node, value)| self.note_one(node, Timed { asked, answered, value }));
            }
            // An API server that has just started refuses everyone, which must not switch the check off.
            Ok(LeaseRead::Forbidden) => {
                let since = *self.refused_since.insert(refused_since.unwrap_or(answered));
                self.is_forbidden |= self.watched.is_empty() && asked >= after(since, REFUSAL_MEANT);
                self.error = Some(ReadError::Denied("it does not allow reading node Leases".to_owned()));
            }
            Err(_) => {}
        }
    }

    fn note_one(&mut self, node: NodeName, read: Timed<Option<Timestamp>>) {
        let known = self.watched.remove(&node);
        let lease = match known.filter(|known| read.asked <= after(known.latest.answered, LONGEST_PAUSE)) {
            None => WatchedLease { quiet_since: read.asked, renewed_after: None, period: USUAL_PERIOD, latest: read },
            Some(known) if read.value.is_none() || read.value == known.latest.value => {
                WatchedLease { latest: read, ..known }
            }
            Some(known) => {
                let since_last = known.renewed_after.map(|_| read.asked.duration_since(known.quiet_since));
                WatchedLease {
                    quiet_since: read.asked,
                    renewed_after: Some(known.latest.asked),
                    period: since_last.map_or(USUAL_PERIOD, |period| period.min(USUAL_PERIOD)),
                    latest: read,
                }
            }
        };
        self.watched.insert(node, lease);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn note(leases: &mut NodeLeases, second: i64, read: LeaseRead) {
        leases.note(Timed { asked: at(second), answered: at(second), value: Ok(read) });
    }

    fn renewed(time: i64) -> LeaseRead {
        LeaseRead::Renewed([("member".into(), Some(at(time)))].into())
    }

    #[test]
    fn only_a_change_counts_as_a_renewal_whatever_the_nodes_clock_says() {
        let mut leases = NodeLeases::default();
        (0..3).for_each(|second| note(&mut leases, second, renewed(1000)));
        assert!(!leases.of(&"member".into()).unwrap().is_renewed_after(Timestamp::MIN));
        note(&mut leases, 3, renewed(-1000));
        let lease = leases.of(&"member".into()).unwrap();
        assert!(lease.is_renewed_after(at(2)) && !lease.is_renewed_after(at(3)));
    }

    #[test]
    fn a_refusal_is_believed_only_if_it_lasts_and_no_read_was_ever_allowed() {
        let mut leases = NodeLeases::default();
        (0..10).for_each(|second| note(&mut leases, second, LeaseRead::Forbidden));
        assert!(!leases.is_forbidden);
        note(&mut leases, 10, LeaseRead::Forbidden);
        assert!(leases.is_forbidden);
        note(&mut leases, 11, renewed(0));
        (12..60).for_each(|second| note(&mut leases, second, LeaseRead::Forbidden));
        assert!(!leases.is_forbidden);
    }
}
