//! A seeded cluster in virtual time, behind the same ports as the real one.

mod blueprint;
mod cloud;
mod demo;
mod feed;
mod kube;
mod ports;
mod rehearsal;
#[cfg(test)]
pub mod tests;
mod world;

pub use self::demo::{CLUSTER as DEMO_CLUSTER, Demo};
pub use self::ports::Sim;
pub use self::rehearsal::{Meter, Original};
