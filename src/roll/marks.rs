//! What a roll may change on a Node, and how it tells its own changes from everyone else's.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mark {
    /// PreferNoSchedule, so that evicted pods avoid nodes that are next.
    SoftTaint,
    /// Keeps cluster-autoscaler from removing the node.
    ScaleDownShield,
    Cordon,
    /// Takes the node out of load balancers that a controller runs.
    BalancerExclusion,
}

impl Mark {
    pub const ALL: [Self; 4] = [Self::SoftTaint, Self::ScaleDownShield, Self::Cordon, Self::BalancerExclusion];
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SoftTaint => "soft-taint",
            Self::ScaleDownShield => "scale-down-shield",
            Self::Cordon => "cordon",
            Self::BalancerExclusion => "balancer-exclusion",
        })
    }
}

/// Both sets are stored on the Node and change in one write, so they survive a lost journal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeMarks {
    pub present: BTreeSet<Mark>,
    /// Those that a roll put there.
    pub ours: BTreeSet<Mark>,
}

impl NodeMarks {
    pub fn add(&mut self, marks: &BTreeSet<Mark>) {
        for &mark in marks {
            if self.present.insert(mark) {
                self.ours.insert(mark);
            }
        }
    }

    /// What was there before the roll stays.
    pub fn remove(&mut self, marks: &BTreeSet<Mark>) {
        for mark in marks {
            if self.ours.remove(mark) {
                self.present.remove(mark);
            }
        }
    }
}
