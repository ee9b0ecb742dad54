//! What every read of AWS or Kubernetes has in common: when it was made, and how it can fail.

use super::time::{Duration, Timestamp};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ReadError {
    /// Timed out or away. Nothing may be concluded; try again.
    #[error("{0}")]
    Unavailable(String),
    /// The other side is there, and asks for patience.
    #[error("{0}")]
    Throttled(String),
    /// The credentials are missing or expired, or lack a permission.
    #[error("{0}")]
    Denied(String),
}

/// A read and its times. Only `asked` may be compared with an act, since the reply can show any moment after it.
#[derive(Clone, Debug)]
pub struct Timed<T> {
    pub asked: Timestamp,
    pub answered: Timestamp,
    pub value: T,
}

impl<T> Timed<T> {
    pub fn took(&self) -> Duration {
        self.answered.duration_since(self.asked)
    }
}
