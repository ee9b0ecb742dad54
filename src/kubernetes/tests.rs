//! The cache against a small API server in the same process, in virtual time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::Uri;
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::cache::Cache;
use super::connection::Connection;

#[derive(Clone, Copy, Default, PartialEq)]
enum Watches {
    #[default]
    Prompt,
    /// Each event takes 400 ms, and the server still ends the stream on time.
    Slow,
    Silent,
    EndEarly,
    /// The connection breaks just as the timeout is due.
    BreakAtTheEnd,
    Expired,
}

/// It has only nodes, each added at a version of its own.
#[derive(Default)]
struct Server {
    version: u64,
    nodes: Vec<u64>,
    watches: Watches,
    node_lists: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    timeout_seconds: Option<u64>,
    resource_version: Option<u64>,
    field_selector: Option<String>,
}

type Handle = Arc<Mutex<Server>>;

fn node(version: u64) -> Value {
    json!({"metadata": {"name": format!("node-{version}"), "resourceVersion": version.to_string()}})
}

async fn serve(State(handle): State<Handle>, uri: Uri, Query(params): Query<Params>) -> Body {
    let of_nodes = uri.path().ends_with("/nodes");
    let (Some(seconds), Some(from)) = (params.timeout_seconds, params.resource_version) else {
        let mut server = handle.lock().unwrap();
        let is_whole = of_nodes && params.field_selector.is_none_or(|fields| fields.is_empty());
        server.node_lists += u32::from(is_whole);
        let items: Vec<Value> = server.nodes.iter().copied().filter(|_| is_whole).map(node).collect();
        return json!({"metadata": {"resourceVersion": server.version.to_string()}, "items": items}).to_string().into();
    };
    let end = Instant::now() + Duration::from_secs(seconds);
    let next_line = move |sent: u64| {
        let handle = handle.clone();
        async move {
            loop {
                let is_slow = handle.lock().unwrap().watches == Watches::Slow;
                sleep(Duration::from_millis(if is_slow { 400 } else { 10 })).await;
                let server = handle.lock().unwrap();
                let next = server.nodes.iter().find(|version| of_nodes && **version > sent);
                let (event, sent) = match (server.watches, Instant::now() >= end, next) {
                    (Watches::EndEarly, ..) | (Watches::Prompt | Watches::Slow, true, _) => return None,
                    (Watches::BreakAtTheEnd, true, _) => return Some((Err(std::io::ErrorKind::UnexpectedEof), sent)),
                    (Watches::Expired, ..) => (json!({"type": "ERROR", "object": {"code": 410}}), sent),
                    (Watches::Prompt | Watches::Slow, _, Some(&next)) => {
                        (json!({"type": "ADDED", "object": node(next)}), next)
                    }
                    _ => continue,
                };
                return Some((Ok(format!("{event}\n")), sent));
            }
        }
    };
    Body::from_stream(stream::unfold(from, next_line).map(|line| line.map_err(std::io::Error::from)))
}

struct Bench {
    server: Handle,
    cache: Cache,
}

impl Bench {
    /// The cache has listed one node.
    async fn new() -> Self {
        let server = Arc::new(Mutex::new(Server { version: 100, nodes: vec![100], ..Server::default() }));
        let client = kube::Client::new(axum::Router::new().fallback(serve).with_state(server.clone()), "default");
        let cache = Cache::start(&Arc::new(Connection::through(client)));
        cache.listed().await.unwrap();
        Self { server, cache }
    }

    fn set_watches(&self, watches: Watches) {
        self.server.lock().unwrap().watches = watches;
    }

    /// Objects of other kinds change too, so the server's version is never that of the last node.
    fn add_nodes(&self, count: u64) {
        let mut server = self.server.lock().unwrap();
        let first = server.version + 1;
        server.nodes.extend(first..first + count);
        server.version += count + 1;
    }

    fn nodes_and_lists(&self) -> (usize, u32) {
        (self.cache.view().unwrap().nodes().count(), self.server.lock().unwrap().node_lists)
    }
}

#[tokio::test(start_paused = true)]
async fn a_sync_waits_out_a_backlog_that_outlasts_one_stream_and_lists_nothing() {
    let bench = Bench::new().await;
    bench.set_watches(Watches::Slow);
    bench.add_nodes(9);
    bench.cache.sync().await.unwrap();
    assert_eq!(bench.nodes_and_lists(), (10, 1));
}

#[tokio::test(start_paused = true)]
async fn a_sync_does_not_share_a_proof_that_began_before_it() {
    let bench = Bench::new().await;
    bench.add_nodes(0);
    let late = async {
        sleep(Duration::from_millis(995)).await;
        bench.add_nodes(1);
        bench.cache.sync().await.map(|()| bench.nodes_and_lists())
    };
    let (first, late) = tokio::join!(bench.cache.sync(), late);
    assert_eq!((first, late), (Ok(()), Ok((2, 1))));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_stalls_fails_the_sync_and_is_behind_until_it_has_caught_up() {
    let stalls = [(Watches::Silent, "silent"), (Watches::EndEarly, "cut off"), (Watches::BreakAtTheEnd, "cut off")];
    for (watches, word) in stalls {
        let bench = Bench::new().await;
        bench.set_watches(watches);
        bench.add_nodes(1);
        let error = bench.cache.sync().await.unwrap_err();
        assert!(error.to_string().contains(word), "{error}");
        for _ in 0..100 {
            assert!(bench.cache.view().is_err());
            sleep(Duration::from_millis(300)).await;
        }
        bench.set_watches(Watches::Prompt);
        sleep(Duration::from_secs(70)).await;
        assert_eq!(bench.nodes_and_lists(), (2, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_ordinary_watch_is_silent_only_if_it_overruns_its_timeout() {
    let bench = Bench::new().await;
    sleep(Duration::from_secs(130)).await;
    assert_eq!(bench.nodes_and_lists(), (1, 1));
    bench.set_watches(Watches::Silent);
    bench.add_nodes(1);
    sleep(Duration::from_secs(70)).await;
    assert!(bench.cache.view().unwrap_err().to_string().contains("silent"));
}

#[tokio::test(start_paused = true)]
async fn a_version_that_has_expired_or_gone_back_means_a_new_list() {
    let bench = Bench::new().await;
    bench.set_watches(Watches::Expired);
    bench.add_nodes(1);
    assert!(bench.cache.sync().await.unwrap_err().to_string().contains("410"));
    bench.set_watches(Watches::Prompt);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(bench.nodes_and_lists(), (2, 2));

    *bench.server.lock().unwrap() = Server { version: 50, ..Server::default() };
    assert!(bench.cache.sync().await.unwrap_err().to_string().contains("gone back"));
    sleep(Duration::from_secs(5)).await;
    assert_eq!(bench.nodes_and_lists(), (0, 1));
}
