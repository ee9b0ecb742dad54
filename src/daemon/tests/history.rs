//! `/history` is served without the cluster's controller, and to a bounded number of clients.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{Request, StatusCode, header};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use super::controller::parse;
use crate::daemon::api;
use crate::daemon::handle::ClusterHandle;
use crate::daemon::state::SharedState;
use crate::journal::tests::{Scratch, frozen};

#[tokio::test]
async fn readers_ask_nothing_of_the_controller_and_those_that_do_not_take_their_reply_are_limited() {
    let (shared, journal) = (Arc::new(SharedState::new(true)), Scratch::copy_of(&frozen("1/sample")));
    let cluster = parse("clusters: [{name: test}]").unwrap().clusters.remove(0);
    let ((handle, inbox), _runner) = (ClusterHandle::new(&cluster, journal.folder.clone()), journal.lock());
    shared.handles.write().unwrap().insert(cluster.name.clone(), handle);
    let service = TowerToHyperService::new(api::router(shared));
    let ask = || {
        let request = Request::get("/v1/clusters/test/history").header(header::HOST, "localhost");
        service.call(request.body(Body::empty()).unwrap())
    };

    let mut replies = futures::future::try_join_all((0..20).map(|_| ask())).await.unwrap();

    assert!(inbox.is_empty());
    replies.retain(|reply| reply.status() != StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(replies.len(), 8);
    assert_eq!(ask().await.unwrap().status(), StatusCode::SERVICE_UNAVAILABLE);
    let body = axum::body::to_bytes(replies.remove(0).into_body(), usize::MAX).await.unwrap();
    assert_eq!(body, journal.lines().unwrap().join("\n") + "\n");
    drop(body);
    assert_eq!(ask().await.unwrap().status(), StatusCode::OK);
}
