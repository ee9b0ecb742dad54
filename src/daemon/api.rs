//! The HTTP routes, and who may use them. A change always needs the token. A read needs none only if it
//! comes straight from this machine, and not by way of a proxy or a web page of another site.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Request as HttpRequest, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{Html, IntoResponse, Response as HttpResponse};
use axum::routing::{get, post};
use axum::{Json, Router};
use tokio::sync::oneshot;

use super::handle::{ClusterHandle, View};
use super::openapi;
use super::state::SharedState;
use crate::app::failure::{Exit, Failure};
use crate::app::page::page;
use crate::app::socket::{Request, Response};
use crate::roll::admit::Command;
use crate::roll::text::printable;

const LARGEST_BODY: usize = 64 << 10;
const BODY_PATIENCE: Duration = Duration::from_secs(10);
const STREAMS: usize = 64;
/// Besides `X-Forwarded-*`.
const PROXY_HEADERS: [&str; 5] = ["forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip"];

type Answer<T = HttpResponse> = Result<T, (StatusCode, Json<Failure>)>;

fn refusal(status: StatusCode, exit: Exit, message: impl ToString) -> (StatusCode, Json<Failure>) {
    (status, Json(Failure::new(exit, message)))
}

pub fn router(shared: Arc<SharedState>) -> Router {
    let v1 = Router::new()
        .route("/openapi.json", get(async || Json(openapi::description())))
        .route("/events", get(events))
        .route("/clusters", get(clusters))
        .route("/clusters/{name}", get(cluster))
        .route("/clusters/{name}/status", get(status))
        .route("/clusters/{name}/history", get(history))
        .route("/clusters/{name}/{command}", post(command))
        .layer(middleware::from_fn_with_state(shared.clone(), authorize));
    Router::new()
        .route("/", get(async || ([(header::X_FRAME_OPTIONS, "DENY")], Html(page()))))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .nest("/v1", v1)
        .with_state(shared)
}

/// A request that a proxy passed on, or that a browser made for another site's name, is not from loopback.
fn is_local(headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()?.parse::<http::uri::Authority>().ok());
    let is_loopback = |name: &str| {
        name == "localhost"
            || name.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
    };
    let is_from_a_proxy = |name: &str| name.starts_with("x-forwarded-") || PROXY_HEADERS.contains(&name);
    host.is_some_and(|host| is_loopback(host.host())) && !headers.keys().any(|name| is_from_a_proxy(name.as_str()))
}

async fn authorize(State(shared): State<Arc<SharedState>>, request: HttpRequest, next: Next) -> HttpResponse {
    let offered = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let has_token =
        offered.is_some_and(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && shared.is_token(token.trim()));
    if has_token || (request.method() == Method::GET && shared.allows_local_reads() && is_local(request.headers())) {
        return (
            [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")],
            next.run(request).await,
        )
            .into_response();
    }
    let message =
        "this needs the daemon's token as `Authorization: Bearer`; the command line takes it from NODEROLL_TOKEN";
    ([(header::WWW_AUTHENTICATE, "Bearer")], refusal(StatusCode::UNAUTHORIZED, Exit::Error, message)).into_response()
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

fn find(shared: &SharedState, name: &str) -> Answer<Arc<ClusterHandle>> {
    shared
        .handle(name)
        .ok_or_else(|| refusal(StatusCode::NOT_FOUND, Exit::Error, format!("the daemon has no cluster {name}")))
}

async fn clusters(State(shared): State<Arc<SharedState>>) -> Json<Vec<View>> {
    Json(shared.handles().iter().map(|handle| handle.view.borrow().clone()).collect())
}

async fn cluster(State(shared): State<Arc<SharedState>>, Path(name): Path<String>) -> Answer<Json<View>> {
    Ok(Json(find(&shared, &name)?.view.borrow().clone()))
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
        Response::Command(Err(failure)) => {
            let status = match failure.exit {
                Exit::Usage => StatusCode::BAD_REQUEST,
                Exit::Refused => StatusCode::UNPROCESSABLE_ENTITY,
                Exit::Busy => StatusCode::CONFLICT,
                Exit::Done | Exit::Error | Exit::Stopped | Exit::Stale => StatusCode::BAD_GATEWAY,
            };
            Err((status, Json(failure)))
        }
        response => Ok(response),
    }
}

async fn history(State(shared): State<Arc<SharedState>>, Path(name): Path<String>) -> Answer {
    let lines = shared.histories.read(find(&shared, &name)?.folder.clone()).await.map_err(|failure| {
        let is_busy = failure.exit == Exit::Busy;
        let status = if is_busy { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR };
        (status, Json(failure))
    })?;
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], lines).into_response())
}

async fn command(
    State(shared): State<Arc<SharedState>>,
    Path((name, command)): Path<(String, String)>,
    request: HttpRequest,
) -> Answer {
    let command: Command = command.parse().map_err(|_| {
        refusal(StatusCode::NOT_FOUND, Exit::Usage, "a cluster takes roll, pause, resume, abort and replace")
    })?;
    let claimed = request.headers().get("noderoll-operator").and_then(|name| name.to_str().ok());
    let by = printable(&format!("{:.100} over HTTP", claimed.unwrap_or("someone")));
    let body = tokio::time::timeout(BODY_PATIENCE, axum::body::to_bytes(request.into_body(), LARGEST_BODY)).await;
    let body = body.map_err(|_| refusal(StatusCode::REQUEST_TIMEOUT, Exit::Usage, "the body took too long"))?;
    let body = body.map_err(|_| {
        refusal(StatusCode::PAYLOAD_TOO_LARGE, Exit::Usage, "the body must be whole, and 64 KiB at most")
    })?;
    let request = Request::Command { command, by, settings: String::from_utf8_lossy(&body).into_owned() };
    match ask(&*find(&shared, &name)?, request).await? {
        Response::Command(Ok(accepted)) => Ok(Json(accepted).into_response()),
        _ => Err(refusal(StatusCode::INTERNAL_SERVER_ERROR, Exit::Error, "the controller answered another question")),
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
