//! Flags, noderoll's own settings file, and kOps's and upgrade-manager's manifests, all into one `Settings`.

pub mod daemon;
mod document;
mod file;
mod flags;
mod kops;
mod settings;
#[cfg(test)]
mod tests;
mod upgrade_manager;
mod values;
mod window;

pub use self::document::{LARGEST_FILE, read_file};
pub use self::file::{as_request, from_pairs, from_request, request_schema, schema};
pub use self::flags::{AccessFlags, Flags, StrategyFlags};
pub use self::settings::Settings;
pub use self::values::{cluster_name, journal_url};

/// Names the file and line, or the flags, and what to change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(pub String);
