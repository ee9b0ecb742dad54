//! Reads flags, noderoll's own settings files, and kOps's and upgrade-manager's manifests into one `Settings`.
//!
//! Each source becomes a layer: only the changes that it asks for. The layers are applied from the
//! weakest to the strongest, so a setting that nobody gave keeps its default, or on `resume` the
//! value that the roll already has.
//!
//! # Adding a setting
//!
//! 1. Declare it in `roll/strategy.rs`: in `Strategy` if it is for the whole roll, or in `Rules` if it
//!    can differ between groups. One that picks instances goes in `roll/selection.rs`.
//!
//!    ```text
//!    /// How long to wait after each group
//!    group_pause: Duration = Duration::ZERO => one("group-pause", duration()).open_to_http();
//!    ```
//!
//!    That is the field, its default, `--group-pause`, `groupPause` in a file, the help, the schema, the
//!    printed settings and the journal's record. `roll/settings/` lists the other kinds of flag and
//!    types of value. Without `open_to_http()`, a request to the daemon cannot set it.
//! 2. Use the field where the roll needs it. A journal that lacks it reads as the default, so choose a
//!    default that is safe for a roll that is already under way. An older noderoll refuses to resume a roll whose
//!    journal has a setting that it does not know, unless that is `None`.
//! 3. Add a row to `docs/settings.md`, and its key to `deploy/chart/values.schema.json`.
//! 4. Run `cargo run -- schema > docs/settings.schema.json`.
//!
//! `cargo test config::` fails until 3 and 4 are done. It is no new journal format, so `migrations/` stays as it is,
//! and so does `tests/released-surface.txt` until the next release.

mod cluster;
mod command_line;
pub mod daemon;
mod document;
mod error;
mod file;
mod flags;
mod freeze;
mod kops;
mod layer;
mod load;
mod order;
mod request;
mod schema;
mod settings;
#[cfg(test)]
mod tests;
mod upgrade_manager;
mod values;
mod webhook;
mod window;

pub use self::cluster::ClusterSettings;
pub use self::command_line::{Redacted, from_pairs};
pub use self::document::{LARGEST_FILE, read_file};
pub use self::error::SettingsError;
pub use self::flags::{AccessFlags, Flags, Preflight, StrategyFlags};
pub use self::freeze::{freeze_from_request, freeze_request_schema, roll_in_request};
pub use self::kops::state_store_in;
pub use self::layer::Layer;
pub use self::request::{as_request, from_request};
pub use self::schema::{request_schema, schema};
pub use self::settings::Settings;
pub use self::values::{cluster_name, journal_url};
pub use self::webhook::Webhook;
