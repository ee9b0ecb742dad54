//! A seeded cluster in virtual time, behind the same ports as the real one.
//!
//! The tests, `noderoll demo` and `noderoll rehearse` all drive the real runner against it. `world` holds the ground
//! truth, `cloud`, `kube` and `controllers` change it as AWS and Kubernetes would, `feed` and `pages` say what a read shows of it,
//! and `ports` hands that to the runner. The same seed and the same calls always give the same run.

mod blueprint;
mod cloud;
mod controllers;
mod demo;
mod feed;
mod kube;
mod pages;
mod ports;
mod rehearsal;
#[cfg(test)]
pub mod tests;
mod world;

pub use self::demo::{CLUSTER as DEMO_CLUSTER, Demo};
pub use self::ports::Sim;
pub use self::rehearsal::{Meter, Original};
