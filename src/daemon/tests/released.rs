//! The daemon still offers all that was released.

use std::path::Path;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{Request, StatusCode, header};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use super::controller::{WORKERS, hours, publish_template, with_controller};
use crate::app::notices::Notice;
use crate::app::tests::released::{Kind, assert_among, assert_each, fields, fields_of, lines};
use crate::config::daemon;
use crate::daemon::handle::ClusterHandle;
use crate::daemon::state::SharedState;
use crate::daemon::{api, openapi};

const TOKEN: &str = "a token for the tests";

fn parse(text: &str) -> Option<daemon::DaemonSettings> {
    daemon::parse(Path::new("daemon.yaml"), text.as_bytes(), &|_| Some("https://example.com".to_owned())).ok()
}

#[test]
fn keys_of_the_settings_file() {
    assert_each(Kind::DaemonSettings, |file| parse(file).is_some());
}

#[tokio::test]
async fn routes() {
    let shared = Arc::new(SharedState::new(true));
    shared.configure(TOKEN.to_owned(), true, Default::default());
    let cluster = parse("clusters: [{name: prod}]").unwrap().clusters.remove(0);
    let journal = crate::journal::tests::Scratch::empty();
    shared
        .handles
        .write()
        .unwrap()
        .insert(cluster.name.clone(), ClusterHandle::new(&cluster, journal.folder.clone()).0);
    let service = TowerToHyperService::new(api::router(shared));
    let mut served = Vec::new();
    for route in lines(Kind::Route) {
        let (method, path) = route.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path.replace("NAME", "prod"));
        let request = request.header(header::AUTHORIZATION, format!("Bearer {TOKEN}")).body(Body::empty()).unwrap();
        let reply = service.call(request).await.unwrap();
        let is_missing = [StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED].contains(&reply.status());
        // This cluster has had no roll, which `/status` answers with a 404 of its own.
        if !is_missing || (method == "GET" && reply.headers().contains_key(header::CONTENT_TYPE)) {
            served.push(route.to_owned());
        }
    }
    assert_among(Kind::Route, served);
}

#[test]
fn json_of_requests_replies_and_notices() {
    let api = openapi::description();
    let schemas =
        ["Cluster", "Report", "Accepted", "Failure", "Settings", "Frozen", "Preview", "RollSummary", "EventInWords"];
    let replies = schemas.map(|name| fields(name, &api["components"]["schemas"][name], &api));
    assert_among(Kind::Reply, [replies.concat(), fields_of::<Notice>("Notice")].concat());
}

#[tokio::test(start_paused = true)]
async fn metrics_and_their_labels() {
    // A counter has no sample before its first event, so one roll completes and the next halts.
    with_controller("auto: true, validationTimeout: 5m", async |context, sim| {
        publish_template(sim);
        hours(1).await;
        publish_template(sim);
        let bad = sim.world().groups[WORKERS].version;
        sim.world().groups[WORKERS].bad_versions.insert(bad);
        hours(1).await;
        let text = context.shared.metrics.text(std::slice::from_ref(&context.handle));
        let samples = text.lines().filter(|line| !line.starts_with('#')).flat_map(|sample| {
            let (name, rest) = sample.split_once(['{', ' ']).unwrap();
            let labels = rest.split(',').filter_map(|label| label.split_once('='));
            labels.map(move |(label, _)| format!("{name} {label}")).chain([name.to_owned()])
        });
        assert_among(Kind::Metric, samples);
    })
    .await;
}
