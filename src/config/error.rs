//! The one error of every source of settings.

/// Names the file and line, or the flags, and what to change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(pub String);
