//! What a roll keeps only in order to show it: when it stood still, and what it has put back. No decision reads this.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::roll::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Past {
    /// Oldest first.
    pub stops: Vec<Stop>,
    /// The changes that the roll has undone, in words.
    pub undone: BTreeSet<String>,
}

/// A time in which the roll stood still, which is therefore no instance's doing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stop {
    pub kind: StopKind,
    pub why: String,
    pub since: Timestamp,
    /// Absent while it lasts.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum StopKind {
    Paused,
    Halted,
    /// A signal stopped its runner.
    Interrupted,
    /// Between an abort that gave up and the next try.
    Aborted,
}
