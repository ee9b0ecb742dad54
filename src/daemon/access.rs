//! Who may use the API. A change always needs the token. A read needs none only if it comes straight from this machine,
//! and not by way of a proxy or a web page of another site.

use std::sync::Arc;

use axum::extract::{Request as HttpRequest, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response as HttpResponse};

use super::replies::refusal;
use super::state::SharedState;
use crate::app::failure::Exit;

/// Besides `X-Forwarded-*`.
const PROXY_HEADERS: [&str; 5] = ["forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip"];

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

pub async fn authorize(State(shared): State<Arc<SharedState>>, request: HttpRequest, next: Next) -> HttpResponse {
    if has_token(&shared, request.headers())
        || (request.method() == Method::GET && shared.allows_local_reads() && is_local(request.headers()))
    {
        return (
            [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")],
            next.run(request).await,
        )
            .into_response();
    }
    let message = if request.headers().contains_key(header::AUTHORIZATION) {
        "that is not the daemon's token; the command line takes it from NODEROLL_TOKEN"
    } else {
        "this needs the daemon's token as `Authorization: Bearer`; the command line takes it from NODEROLL_TOKEN"
    };
    ([(header::WWW_AUTHENTICATE, "Bearer")], refusal(StatusCode::UNAUTHORIZED, Exit::Error, message)).into_response()
}

/// Says whether the request's token is the right one, also where a read needs none.
pub async fn check_token(State(shared): State<Arc<SharedState>>, headers: HeaderMap) -> HttpResponse {
    axum::Json(serde_json::json!({"valid": has_token(&shared, &headers)})).into_response()
}

fn has_token(shared: &SharedState, headers: &HeaderMap) -> bool {
    let offered = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    offered.is_some_and(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && shared.is_token(token.trim()))
}
