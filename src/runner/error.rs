//! Why a runner ends without having stopped its roll.

use crate::ports::{AppendError, Holder};
use crate::roll::state::IllegalEvent;

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("{0}")]
    Journal(#[from] AppendError),
    #[error("{0}. This is a fault in noderoll; nothing was recorded or done for it")]
    Illegal(#[from] IllegalEvent),
    #[error("roll {} holds this cluster's Lease, run by {}", .0.roll, .0.runner)]
    Displaced(Holder),
    #[error("cannot take the cluster's Lease, so nothing was changed: {0}")]
    LeaseDenied(String),
}
