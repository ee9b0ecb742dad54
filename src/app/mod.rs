//! What the command line and the daemon share: wiring the adapters (`connect`), opening a journal (`journals`),
//! the first events of a run (`planning`, `replacing`), telling others of a roll (`notices`, `node_events`), and the
//! socket, signals and errors of a process.

pub mod connect;
pub mod failure;
pub mod http;
pub mod journals;
pub mod liveness;
pub mod node_events;
pub mod notices;
pub mod page;
pub mod planning;
pub mod process;
pub mod replacing;
pub mod signals;
pub mod socket;
#[cfg(test)]
pub mod tests;
