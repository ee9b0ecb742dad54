//! The machinery under the policy: what a step can return, what it may look at, and what happens to a wait.
//!
//! It knows nothing of surges or drains, and imports nothing from the layers above it.

mod calls;
mod context;
mod dirty_groups;
mod driver;
mod lag;
mod live;
mod memory;
mod notes;
mod reads;
mod rest;
mod step;
mod stopwatch;
mod targets;

pub use self::context::Context;
pub use self::driver::{Decided, Decision, Driver};
pub use self::live::LiveScope;
pub use self::memory::Memory;
pub use self::reads::USUAL_LAG;
pub use self::step::{
    Block, Ensured, Gate, On, Step, Wait, Waiting, attempt, finish, halt, record, transition, wait, wait_longer,
    wait_turn,
};
pub use self::stopwatch::Condition;
