//! The HTTP routes. `access` says who may use them, and `rolls` has those that read a history.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, Request as HttpRequest, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware;
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::routing::{get, post};
use axum::{Json, Router};
use tokio::sync::oneshot;

use super::handle::{ClusterHandle, View};
use super::replies::{Answer, failed, find, refusal};
use super::state::SharedState;
use super::{access, openapi, page, rolls};
use crate::app::failure::Exit;
use crate::app::socket::{FreezeCommand, Request, Response};
use crate::roll::admit::Command;
use crate::roll::text::printable;
use crate::roll::time::Timestamp;

const LARGEST_BODY: usize = 64 << 10;
const BODY_PATIENCE: Duration = Duration::from_secs(10);
const STREAMS: usize = 64;
pub fn router(shared: Arc<SharedState>) -> Router {
    let v1 = Router::new()
        .route("/openapi.json", get(async || Json(openapi::description())))
        .route("/token", get(access::check_token))
        .route("/events", get(events))
        .route("/clusters", get(clusters))
        .route("/clusters/{name}", get(cluster))
        .route("/clusters/{name}/status", get(status))
        .route("/clusters/{name}/plan", get(plan).post(plan))
        .route("/clusters/{name}/{command}", post(command))
        .merge(rolls::routes())
        .layer(middleware::from_fn_with_state(shared.clone(), access::authorize));
    Router::new()
        .route("/", get(async || asset("page.html")))
        .route("/page/{file}", get(async |Path(file): Path<String>| asset(&file)))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .nest("/v1", v1)
        .with_state(shared)
}

fn asset(name: &str) -> Answer {
    let (media, text) =
        page::asset(name).ok_or_else(|| refusal(StatusCode::NOT_FOUND, Exit::Usage, "there is no such file"))?;
    let headers = [
        (header::CONTENT_TYPE, media),
        (header::CONTENT_SECURITY_POLICY, page::POLICY),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // After an upgrade, the files of two versions must not meet.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, text).into_response())
}

/// A controller's thread that has died would otherwise go unnoticed.
async fn health(State(shared): State<Arc<SharedState>>) -> (StatusCode, &'static str) {
    if shared.handles().iter().any(|handle| handle.requests.is_closed()) {
        (StatusCode::INTERNAL_SERVER_ERROR, "a cluster's controller has stopped\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn readiness(State(shared): State<Arc<SharedState>>) -> (StatusCode, &'static str) {
    if shared.handles().iter().all(|handle| handle.view.borrow().is_ready) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "starting\n")
    }
}

async fn metrics(State(shared): State<Arc<SharedState>>) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        shared.metrics.text(&shared.handles()),
    )
}

fn view_now(shared: &SharedState, handle: &ClusterHandle) -> View {
    let settings_error = shared.settings_error.borrow().clone();
    View { now: Timestamp::now(), settings_error, ..handle.view.borrow().clone() }
}

async fn clusters(State(shared): State<Arc<SharedState>>) -> Json<Vec<View>> {
    Json(shared.handles().iter().map(|handle| view_now(&shared, handle)).collect())
}

async fn cluster(State(shared): State<Arc<SharedState>>, Path(name): Path<String>) -> Answer<Json<View>> {
    Ok(Json(view_now(&shared, &*find(&shared, &name)?)))
}

async fn status(State(shared): State<Arc<SharedState>>, Path(name): Path<String>) -> Answer {
    let snapshot = find(&shared, &name)?.view.borrow().report.clone();
    let snapshot = snapshot
        .ok_or_else(|| refusal(StatusCode::NOT_FOUND, Exit::Error, format!("the daemon knows of no roll of {name}")))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], snapshot.json()).into_response())
}

async fn ask(handle: &ClusterHandle, request: Request) -> Answer<Response> {
    let (reply, answer) = oneshot::channel();
    let busy = || {
        refusal(
            StatusCode::SERVICE_UNAVAILABLE,
            Exit::Error,
            "the cluster's controller is busy or starting over; ask again",
        )
    };
    handle.requests.try_send((request, reply)).map_err(|_| busy())?;
    match answer.await.map_err(|_| busy())? {
        Response::Refused(why) => Err(refusal(StatusCode::INTERNAL_SERVER_ERROR, Exit::Error, why)),
        Response::Command(Err(failure)) => Err(failed(failure)),
        response => Ok(response),
    }
}

async fn body_of(request: HttpRequest) -> Answer<String> {
    let body = tokio::time::timeout(BODY_PATIENCE, axum::body::to_bytes(request.into_body(), LARGEST_BODY)).await;
    let body = body.map_err(|_| refusal(StatusCode::REQUEST_TIMEOUT, Exit::Usage, "the body took too long"))?;
    let body = body.map_err(|_| {
        refusal(StatusCode::PAYLOAD_TOO_LARGE, Exit::Usage, "the body must be whole, and 64 KiB at most")
    })?;
    Ok(String::from_utf8_lossy(&body).into_owned())
}

fn other_answer<T>() -> Answer<T> {
    Err(refusal(StatusCode::INTERNAL_SERVER_ERROR, Exit::Error, "the controller answered another question"))
}

/// Only a POST, which has shown the token, may bring settings.
async fn plan(State(shared): State<Arc<SharedState>>, Path(name): Path<String>, request: HttpRequest) -> Answer {
    let handle = find(&shared, &name)?;
    let settings = if request.method() == Method::POST { body_of(request).await? } else { String::new() };
    let make = async {
        match ask(&handle, Request::Plan { settings: settings.clone() }).await? {
            Response::Plan(json) => Ok(Bytes::from(json)),
            _ => other_answer(),
        }
    };
    let View { drift, roll, held_back, error, .. } = view_now(&shared, &handle);
    let key = serde_json::json!([settings, drift.map(|drift| drift.groups), roll, held_back, error]);
    let json = handle.previews.get(key.to_string(), make).await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

async fn command(
    State(shared): State<Arc<SharedState>>,
    Path((name, verb)): Path<(String, String)>,
    request: HttpRequest,
) -> Answer {
    let claimed = request.headers().get("noderoll-operator").and_then(|name| name.to_str().ok());
    let by = printable(&format!("{:.100} over HTTP", claimed.unwrap_or("someone")));
    let request = match (verb.as_str(), verb.parse::<Command>()) {
        (_, Ok(command)) => Request::Command { command, by, settings: body_of(request).await? },
        ("freeze", _) => Request::Freeze(FreezeCommand::Freeze { by, body: body_of(request).await? }),
        ("unfreeze", _) => Request::Freeze(FreezeCommand::Unfreeze { by, body: body_of(request).await? }),
        _ => {
            let known = "a cluster takes roll, pause, resume, abort, replace, freeze and unfreeze";
            return Err(refusal(StatusCode::NOT_FOUND, Exit::Usage, known));
        }
    };
    match ask(&*find(&shared, &name)?, request).await? {
        Response::Command(Ok(accepted)) => Ok(Json(accepted).into_response()),
        Response::Frozen(frozen) => Ok(Json(frozen).into_response()),
        _ => other_answer(),
    }
}

/// A reader that falls behind is cut off, so that it knows that it has missed events.
async fn events(State(shared): State<Arc<SharedState>>) -> Answer {
    if shared.events.receiver_count() >= STREAMS {
        return Err(refusal(
            StatusCode::SERVICE_UNAVAILABLE,
            Exit::Error,
            format!("{STREAMS} event streams are open already"),
        ));
    }
    let lines = futures::stream::unfold(shared.events.subscribe(), async |mut events| {
        let line = events.recv().await.ok()?;
        Some((Ok::<_, Infallible>(sse::Event::default().data(&*line)), events))
    });
    Ok(Sse::new(lines).keep_alive(KeepAlive::default()).into_response())
}
