//! Marks: what a roll changes on nodes, pods and groups for a while, and must put back.
//!
//! A phase places the marks that it needs. None removes one. Instead each tick sweeps: it works out which marks are
//! still wanted, and removes the rest. So an abort, a crash or a skipped node needs no cleaning code of its own.

mod adopt;
pub mod balancers;
mod barrier;
pub mod groups;
pub mod nodes;
pub mod pods;
mod sweep;

pub use self::barrier::write_barriers;
pub use self::sweep::sweep;
