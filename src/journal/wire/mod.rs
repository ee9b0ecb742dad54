//! What a record stores, as types of its own, so that no change to `roll` can alter a stored journal unnoticed.
//! migrations/README.md says how to add to them.

mod convert;
mod events;
mod open;
mod record;

pub use self::record::{Body, FORMAT, Stored};
