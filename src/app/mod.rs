//! What the command line and the daemon share: wiring the adapters (`connect`), opening a journal (`journals`),
//! the first events of a run (`planning`), and the socket, signals and errors of a process.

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
