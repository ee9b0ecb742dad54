//! What happens to an instance in each phase of its update: one file for each.
//!
//! ```text
//! Queued -> Surging -> Draining -> ShuttingDown -> AwaitingReplacement -> Validating -> Done
//!    ^         |          |
//!    +------ Undoing <----+
//! ```
//!
//! The journal's five states are coarser. Pending covers Queued and Surging, and Terminating covers Draining and
//! ShuttingDown. The fold works out the phase from the events: see `state/phase.rs`.
//!
//! Each `step` is a list of requirements joined by `?`, read from the top on every tick. The first that does not hold
//! decides what happens: a wait, a halt, a call or an event. When all hold, the last line takes the next step.

pub mod awaiting_replacement;
mod claim;
pub mod draining;
mod live;
pub mod proof;
pub mod queued;
pub mod shutting_down;
pub mod surging;
pub mod undoing;
pub mod validating;
