//! The conditions under which a roll may go on. A gate opens, waits or halts, and never acts.

pub mod alerts;
pub mod approval;
pub mod balancers;
mod boot_ahead;
pub mod canary;
pub mod capacity;
pub mod cordons;
pub mod launch;
pub mod leases;
pub mod pacing;
pub mod quorum;
pub mod replacement;
pub mod sizes;
pub mod slots;
#[cfg(test)]
mod tests;
pub mod workloads;
