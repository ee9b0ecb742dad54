//! What a roll would do: which instances, why, and in what order.

mod cost;
mod document;
mod notes;
mod planner;
mod recommendation;

pub use self::document::{MovedWorkload, Pacing, Plan, PlannedUpdate, Recommendation, SkippedGroup, Workloads};
pub use self::planner::{Planner, scope, standing_reason};
