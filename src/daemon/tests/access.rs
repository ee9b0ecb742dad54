//! Who may read without the token.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{Request, StatusCode};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use crate::daemon::api;
use crate::daemon::state::SharedState;

#[tokio::test]
async fn a_read_that_came_through_a_proxy_needs_the_token() {
    let service = TowerToHyperService::new(api::router(Arc::new(SharedState::new(true))));
    let status = async |header: &str| {
        let request = Request::get("/v1/clusters").header("Host", "127.0.0.1:8480").header(header, "x");
        service.call(request.body(Body::empty()).unwrap()).await.unwrap().status()
    };
    assert_eq!(status("Accept").await, StatusCode::OK);
    for header in ["Forwarded", "Via", "X-Real-IP", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"] {
        assert_eq!(status(header).await, StatusCode::UNAUTHORIZED, "{header}");
    }
}
