//! What the API's routes share: how a request is refused.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;

use super::handle::ClusterHandle;
use super::state::SharedState;
use crate::app::failure::{Exit, Failure};

pub type Answer<T = Response> = Result<T, (StatusCode, Json<Failure>)>;

pub fn refusal(status: StatusCode, exit: Exit, message: impl ToString) -> (StatusCode, Json<Failure>) {
    (status, Json(Failure::new(exit, message)))
}

/// For a command that the controller has turned down, or that has failed.
pub fn failed(failure: Failure) -> (StatusCode, Json<Failure>) {
    let status = match failure.exit {
        Exit::Usage => StatusCode::BAD_REQUEST,
        Exit::Refused => StatusCode::UNPROCESSABLE_ENTITY,
        Exit::Busy => StatusCode::CONFLICT,
        Exit::Done | Exit::Error | Exit::Stopped | Exit::Stale => StatusCode::BAD_GATEWAY,
    };
    (status, Json(failure))
}

pub fn find(shared: &SharedState, name: &str) -> Answer<Arc<ClusterHandle>> {
    shared
        .handle(name)
        .ok_or_else(|| refusal(StatusCode::NOT_FOUND, Exit::Error, format!("the daemon has no cluster {name}")))
}
