//! How long a group's instances take to come and go. Each roll stores this, so that the next can estimate better.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pace {
    /// From a gap in capacity to a healthy instance.
    pub boot: Duration,
    pub drain: Duration,
    /// Zero where the measured times include it.
    pub deregistration: Duration,
    pub shutdown: Duration,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    EarlierRolls,
    Nodes,
    Defaults,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EarlierRolls => "earlier rolls",
            Self::Nodes => "its nodes' launch and Ready times",
            Self::Defaults => "defaults",
        })
    }
}
