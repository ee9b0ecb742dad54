//! What is true, given the latest reads and the roll's own calls.
//!
//! A read can be older than a call that AWS has acknowledged, so neither is believed alone. Nothing here acts.

pub mod baseline;
pub mod blame;
pub mod census;
pub mod desired;
pub mod images;
pub mod launches;
pub mod presence;
mod signs;
pub mod successors;
pub mod targets;
pub mod verdict;
