//! What the command line and the daemon share: wiring the adapters (`connect`), opening a journal (`journals`),
//! the first events of a run (`planning`, `replacing`), telling others of a roll (`notices`, `node_events`), and the
//! socket, signals and errors of a process.

pub mod alerts;
pub mod connect;
pub mod failure;
pub mod freezes;
pub mod http;
pub mod journals;
pub mod liveness;
pub mod node_events;
pub mod notices;
pub mod planning;
pub mod process;
pub mod record;
pub mod replacing;
pub mod rolls;
pub mod signals;
pub mod socket;
#[cfg(test)]
pub mod tests;
