//! What the command line and the daemon share: the wiring of adapters, and the steps around a runner.

pub mod connect;
pub mod failure;
pub mod http;
pub mod journals;
pub mod page;
pub mod planning;
pub mod process;
pub mod signals;
pub mod socket;
#[cfg(test)]
pub mod tests;
