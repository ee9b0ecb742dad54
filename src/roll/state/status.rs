//! Where a roll as a whole stands.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::roll::actor::Actor;
use crate::roll::halt::Halt;

/// The status, with what only that status has.
#[derive(Clone, Debug, PartialEq)]
pub enum RollPhase {
    Running,
    /// Pausing a halted roll keeps its halt, which a resume must still answer.
    Paused {
        by: Actor,
        halt: Option<Halt>,
    },
    Halted(Halt),
    Aborting,
    Aborted,
    Completed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Status {
    Running,
    Paused,
    Halted,
    Aborting,
    Aborted,
    Completed,
}

impl RollPhase {
    pub fn status(&self) -> Status {
        match self {
            Self::Running => Status::Running,
            Self::Paused { .. } => Status::Paused,
            Self::Halted(_) => Status::Halted,
            Self::Aborting => Status::Aborting,
            Self::Aborted => Status::Aborted,
            Self::Completed => Status::Completed,
        }
    }
}

impl Status {
    pub const ALL: [Self; 6] =
        [Self::Running, Self::Paused, Self::Halted, Self::Aborting, Self::Aborted, Self::Completed];

    /// A runner has work to do.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Running | Self::Aborting)
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Aborted | Self::Completed)
    }
}
