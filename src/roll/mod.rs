//! What a roll is and what it does next. Nothing here reads, writes, sleeps or logs.

pub mod action;
pub mod actor;
pub mod admit;
pub mod balancing;
pub mod cluster;
pub mod decide;
pub mod describe;
pub mod drift;
pub mod estimate;
pub mod etcd;
pub mod event;
pub mod finding;
pub mod fleet;
pub mod halt;
pub mod health;
pub mod hooks;
pub mod ids;
pub mod marks;
pub mod moves;
pub mod node_leases;
pub mod pace;
pub mod plan;
pub mod preflight;
pub mod read;
pub mod report;
pub mod selection;
pub mod settings;
pub mod state;
pub mod strategy;
#[cfg(test)]
pub mod tests;
pub mod text;
pub mod time;
pub mod wait;
pub mod workloads;
pub mod world;
