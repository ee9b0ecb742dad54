//! Holds every effect of a roll against the safety rules, at the moment that it reaches the world.
//!
//! The referee reads the simulator's ground truth and the journal's events, and shares no code with the decider.
//! It excuses only what the roller could not have known, and `checks` counts each excuse.
//!
//! `judge` takes an effect to the rules in `calls`, `disruption`, `balancers`, `pods`, `sizes` and `workloads`. They look at it
//! through a `case`, which knows how far behind a read may be.

mod balancers;
mod calls;
mod case;
mod checks;
mod disruption;
mod events;
mod judge;
mod pods;
mod sizes;
mod state;
mod truth;
mod workloads;

pub use self::checks::{Check, Score};
pub use self::events::{claims, has_unconfirmed_resize};
pub use self::state::{Deed, Knowledge, Referee};
pub use self::truth::{is_available, is_cordoned, is_set_aside, is_up};
