//! How a command ends: its exit code, and a message that names the cause and the next step. A message may quote
//! the cluster, so it is made safe to print here.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::SettingsError;
use crate::journal::JournalError;
use crate::ports::AppendError;
use crate::roll::admit::Refusal;
use crate::roll::selection::SelectionError;
use crate::roll::state::Roll;
use crate::roll::text::printable;
use crate::runner::RunError;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Done = 0,
    Error = 1,
    Usage = 2,
    Stopped = 3,
    Refused = 4,
    Busy = 5,
    /// Only from `plan --detailed-exit-code`.
    Stale = 6,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    #[serde(rename = "kind")]
    pub exit: Exit,
    /// Names the cause and the next step.
    pub message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl ToString) -> Self {
        Self { exit, message: printable(&message.to_string()) }
    }

    pub fn error(message: impl ToString) -> Self {
        Self::new(Exit::Error, message)
    }

    pub fn usage(message: impl ToString) -> Self {
        Self::new(Exit::Usage, message)
    }

    /// Why `admit` refused a command, in words.
    pub fn refusal(roll: &Roll, why: Refusal) -> Self {
        let (id, cluster) = (&roll.id, &roll.spec.cluster);
        let advice = format!("finish it with `noderoll resume {cluster}`, or end it with `noderoll abort {cluster}`");
        match why {
            Refusal::NeedsPerson | Refusal::Unfinished => {
                Self::new(Exit::Busy, format!("roll {id} is unfinished ({}); {advice}", roll.status()))
            }
            Refusal::OtherSelection => Self::usage(format!(
                "roll {id} is unfinished, and has another selection ({}); {advice}",
                roll.spec.selection
            )),
            Refusal::Aborting => Self::error(format!(
                "roll {id} is being aborted, and an abort cannot be paused or added to; to stop it, signal its runner"
            )),
        }
    }
}

impl From<JournalError> for Failure {
    fn from(error: JournalError) -> Self {
        match &error {
            JournalError::Damaged { folder, .. } => {
                let cluster = folder.file_name().unwrap_or_default().display();
                Self::error(format!("{error}. Nothing was changed. Run `noderoll journal repair {cluster}`"))
            }
            _ => Self::error(error),
        }
    }
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Displaced(_) => Self::new(Exit::Busy, format!("{error}; wait for it to end, or stop it there")),
            RunError::Journal(AppendError::Overtaken) => {
                Self::new(Exit::Busy, format!("{error}, so this one has stopped; see `noderoll status`"))
            }
            RunError::Journal(AppendError::Refused(_)) => Self::new(Exit::Refused, error),
            RunError::Journal(AppendError::Failed(_)) => {
                Self::error(format!("{error}. Nothing was done that is not recorded; `noderoll resume` goes on"))
            }
            RunError::Illegal(_) | RunError::LeaseDenied(_) => Self::error(error),
        }
    }
}

impl From<SettingsError> for Failure {
    fn from(error: SettingsError) -> Self {
        Self::usage(error)
    }
}

impl From<SelectionError> for Failure {
    fn from(error: SelectionError) -> Self {
        Self::usage(error)
    }
}
