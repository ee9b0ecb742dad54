//! What a roll records about a workload when it moves some of its pods.

use std::collections::{BTreeMap, BTreeSet};

use super::ids::{Uid, WorkloadId};
use super::time::Timestamp;

pub type Moves = BTreeMap<WorkloadId, Move>;

/// The pods of one workload that one call takes away.
#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub pods: BTreeSet<Uid>,
    pub before: Before,
}

/// A workload as it was before the roll took a pod of it. The roll is blamed only for what is worse than this.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Before {
    /// How many pods served. As many must serve again, unless it is scaled down.
    pub serving: u32,
    /// The pods that did not.
    pub down: BTreeSet<Uid>,
    /// Its controller could be read, so one that is missing later has been deleted.
    pub had_controller: bool,
    /// It had fewer pods than its controller wanted.
    pub was_short: bool,
    /// A pod was crashing or unable to start, and not because of a new node.
    pub was_failing: bool,
    /// The most that any pod had restarted.
    pub restarts: u32,
    /// When its latest pod was bound, by the cluster's clock. Any later one is a successor.
    pub newest: Timestamp,
    /// The revisions that served. A pod of another one means that it is being redeployed.
    pub revisions: BTreeSet<String>,
}
