//! The routes that read a cluster's history: all of its records, the list of its rolls, and one roll in three forms.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Json, Router, routing::get};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Serialize;

use super::replies::{Answer, find};
use super::state::SharedState;
use crate::app::failure::{Exit, Failure};
use crate::app::record::{is_notable, record};
use crate::app::rolls::{in_words, one_roll, rolls_in, summaries};
use crate::roll::report::Report;
use crate::roll::text::printable;
use crate::roll::time::Timestamp;

const JSON: &str = "application/json";

type Shared = State<Arc<SharedState>>;

#[derive(Serialize, JsonSchema)]
pub struct EventInWords {
    at: Timestamp,
    text: String,
    /// A person did it, or something did not go as planned.
    notable: bool,
}

pub fn routes() -> Router<Arc<SharedState>> {
    Router::new()
        .route("/clusters/{name}/history", get(history))
        .route("/clusters/{name}/rolls", get(list))
        .route("/clusters/{name}/rolls/{id}", get(status))
        .route("/clusters/{name}/rolls/{id}/events", get(events))
        .route("/clusters/{name}/rolls/{id}/report", get(report))
}

async fn history(State(shared): Shared, Path(name): Path<String>) -> Answer {
    read(&shared, &name, "application/x-ndjson", |lines| Ok(lines.into_iter().map(|line| line + "\n").collect())).await
}

async fn list(State(shared): Shared, Path(name): Path<String>) -> Answer {
    read(&shared, &name, JSON, |lines| as_json(&summaries(&rolls_in(&lines, None)?)?)).await
}

async fn status(State(shared): Shared, Path((name, id)): Path<(String, String)>) -> Answer {
    let write = move |lines: Vec<String>| {
        let (roll, _) = one_roll(&lines, Some(&id))?;
        as_json(&Report::new(&roll, None, roll.last_event))
    };
    read(&shared, &name, JSON, write).await
}

async fn events(State(shared): Shared, Path((name, id)): Path<(String, String)>) -> Answer {
    let write = move |lines: Vec<String>| {
        let (roll, entries) = one_roll(&lines, Some(&id))?;
        let events = entries.iter().flat_map(|entry| {
            let (at, notable) = (entry.at, is_notable(&entry.event));
            let lines = in_words(&entry.event, &roll.names).into_iter();
            lines.map(move |words| EventInWords { at, text: printable(&words), notable })
        });
        as_json(&Vec::from_iter(events))
    };
    read(&shared, &name, JSON, write).await
}

async fn report(State(shared): Shared, Path((name, id)): Path<(String, String)>) -> Answer {
    let write = move |lines: Vec<String>| {
        one_roll(&lines, Some(&id)).map(|(roll, entries)| record(&roll, &entries, &TimeZone::UTC))
    };
    read(&shared, &name, "text/html; charset=utf-8", write).await
}

fn as_json(value: &impl Serialize) -> Result<String, Failure> {
    serde_json::to_string(value).map_err(Failure::error)
}

async fn read(
    shared: &SharedState,
    name: &str,
    media: &'static str,
    write: impl FnOnce(Vec<String>) -> Result<String, Failure> + Send + 'static,
) -> Answer {
    let body = shared.histories.read(find(shared, name)?.folder.clone(), write).await.map_err(|failure| {
        let status = match failure.exit {
            Exit::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Exit::Usage => StatusCode::NOT_FOUND,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(failure))
    })?;
    Ok(([(header::CONTENT_TYPE, media)], body).into_response())
}
