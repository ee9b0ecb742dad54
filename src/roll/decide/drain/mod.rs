//! Taking an instance out of service and terminating it: for an update's old instance, and for the surplus of a surge
//! that is undone. Whether it may go is the caller's question.

mod balancers;
mod blockers;
pub mod hooks;
mod pods;
mod removal;
mod round;

pub use self::pods::is_drained;
pub use self::removal::{Removal, ensure_termination_observed};
