//! A roll's state, which is nothing but the fold of its events.
//!
//! Nothing else may change it, so a runner that starts after a crash is in exactly the state of the one that died.

mod fold;
mod fold_narrowing;
mod fold_operator;
mod fold_past;
mod fold_workloads;
mod following;
mod ledger;
mod past;
mod phase;
mod requests;
mod roll;
mod status;
mod update;

pub use self::fold::IllegalEvent;
pub use self::following::{Asked, Follow};
pub use self::ledger::{Attempt, Ledger, MarkedNode, ReleasedPod};
pub use self::past::Stop;
pub use self::phase::{Phase, PhaseName, Run, UndoStep};
pub use self::roll::{Deadline, GroupProgress, Retreat, Roll};
pub use self::status::{RollPhase, Status};
pub use self::update::Update;
