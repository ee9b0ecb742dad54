//! The decider: from a roll's state and what has been read, the events that happen next.
//!
//! Nothing that is remembered between ticks is needed, so a step that a crash lost is derived
//! again. Each event is folded in as it is decided, so later steps of a tick see earlier ones.

mod awaiting;
mod balancers;
mod budget;
mod calls;
mod commands;
mod context;
mod drain;
mod driver;
mod group;
mod group_marks;
mod growth;
mod lane;
mod pending;
mod presence;
mod replacement;
mod retire;
mod rota;
mod schedule;
mod step;
mod stopwatch;
mod surplus;
mod survey;
mod terminating;
mod tidy;
mod validating;
mod warm_pool;
mod withdraw;
mod zones;

use std::collections::BTreeMap;

use self::driver::Driver;
use self::rota::Rota;
use self::stopwatch::Stopwatches;
use super::event::Event;
use super::fleet::Role;
use super::ids::GroupName;
use super::state::{IllegalEvent, Roll};
use super::time::Timestamp;
use super::wait::Subject;
use super::world::{Needs, World};

#[derive(Debug, Default)]
pub struct Decision {
    /// To be made durable. The actions of its `Attempted` events are then to be sent.
    pub events: Vec<Event>,
    pub needs: Needs,
    pub waits: BTreeMap<Subject, Waiting>,
    /// When a timer next runs out.
    pub wake_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    pub reason: String,
    pub since: Timestamp,
    pub deadline: Option<Timestamp>,
}

/// What one process has seen. Forgetting it only costs time.
#[derive(Debug, Default)]
pub struct Memory {
    stopwatches: Stopwatches,
    surveys: Rota,
    /// The cloud read on which each group was last surveyed.
    surveyed: BTreeMap<GroupName, Timestamp>,
    /// When each queue was last found to be only waiting for a slot.
    queues: BTreeMap<GroupName, Timestamp>,
    sweeps: Rota,
    /// The cloud read whose targets were last compared with the pinned ones.
    targets_read: Option<Timestamp>,
    /// The role being rolled at the last tick, and whether its nodes were being tainted.
    phase: (Option<Role>, bool),
}

/// Folds the events it returns into `roll`.
pub fn decide(
    roll: &mut Roll,
    world: &World<'_>,
    memory: &mut Memory,
    now: Timestamp,
) -> Result<Decision, IllegalEvent> {
    let mut driver = Driver::new(roll, world, memory, now);
    schedule::tick(&mut driver)?;
    driver.finish()
}
