//! The HTTP client under kube, which differs from kube's own in two ways: it tries each address of the API's name, and
//! it heeds Retry-After.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{Request, Response};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ClientBuilder, ConfigExt};
use kube::core::Status;
use kube::{Client, Config};
use tokio::time::Instant;
use tower::layer::layer_fn;
use tower::{BoxError, Service, ServiceBuilder};

/// For all of a name's addresses together. Each gets its share.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_HOLD: Duration = Duration::from_mins(1);

pub fn client(mut config: Config) -> kube::Result<Client> {
    // A proxy looks the name up itself.
    if config.proxy_url.is_some() {
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        return Ok(ClientBuilder::try_from(config)?.with_layer(&layer_fn(HeedRetryAfter::new)).build());
    }
    direct_client(config, HttpConnector::new())
}

/// The API's name often has an address for each control-plane member, and that of one that has just been terminated
/// drops packets. kube's own connector would spend its whole timeout on that one.
fn direct_client<R>(config: Config, mut tcp: HttpConnector<R>) -> kube::Result<Client>
where
    R: Service<Name, Response: Iterator<Item = SocketAddr>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT + HANDSHAKE_TIMEOUT));
    let http =
        hyper_util::client::legacy::Builder::new(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
    let service = ServiceBuilder::new()
        .layer_fn(HeedRetryAfter::new)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// Once a reply has asked for patience, a request for the same path is refused here until the time is up. It is not
/// delayed, since a change that lands late may no longer be wanted.
struct HeedRetryAfter<S> {
    inner: S,
    held_until: Arc<Mutex<BTreeMap<String, Instant>>>,
}

impl<S> HeedRetryAfter<S> {
    fn new(inner: S) -> Self {
        Self { inner, held_until: Arc::default() }
    }
}

impl<S, B> Service<Request<Body>> for HeedRetryAfter<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error = BoxError, Future: Send + 'static>,
    B: Send + 'static,
{
    type Response = Response<B>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<B>, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (path, held_until) = (request.uri().path().to_owned(), self.held_until.clone());
        if current(&held_until).contains_key(&path) {
            let message = "the API server is busy, and has asked for a pause".to_owned();
            let refusal = kube::Error::Api(Box::new(Status { code: 429, message, ..Status::default() }));
            return std::future::ready(Err(refusal.into())).boxed();
        }
        let note = move |reply: &Result<Response<B>, BoxError>| {
            if let Some(pause) = reply.as_ref().ok().and_then(|reply| pause_asked_for(&path, reply)) {
                current(&held_until).insert(path, Instant::now() + pause);
            }
        };
        self.inner.call(request).inspect(note).boxed()
    }
}

fn current(holds: &Mutex<BTreeMap<String, Instant>>) -> MutexGuard<'_, BTreeMap<String, Instant>> {
    let mut holds = holds.lock().unwrap_or_else(PoisonError::into_inner);
    holds.retain(|_, until| *until > Instant::now());
    holds
}

fn pause_asked_for<B>(path: &str, reply: &Response<B>) -> Option<Duration> {
    let header = |name| reply.headers().get(name).and_then(|value| value.to_str().ok());
    // Flow control answers in plain text. A Status for an eviction is about its budget, which the watch follows.
    let is_about_a_budget =
        path.ends_with("/eviction") && header(CONTENT_TYPE).is_some_and(|kind| kind.contains("json"));
    let is_busy = matches!(reply.status().as_u16(), 429 | 503) && !is_about_a_budget;
    Some(Duration::from_secs(header(RETRY_AFTER).filter(|_| is_busy)?.parse().ok()?).min(LONGEST_HOLD))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use tokio::net::{TcpListener, TcpSocket, TcpStream};
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn the_second_address_is_tried_when_the_first_drops_packets() {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        // Once its queue is full, it answers no further SYN.
        let dead = socket.listen(0).unwrap();
        let _queued = TcpStream::connect(dead.local_addr().unwrap()).await.unwrap();
        let alive = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = [dead.local_addr().unwrap(), alive.local_addr().unwrap()];
        tokio::spawn(axum::serve(alive, axum::Router::new().fallback(async || "ok")).into_future());

        let resolver = tower::service_fn(move |_| std::future::ready(Ok::<_, BoxError>(addresses.into_iter())));
        let config = Config::new("http://api.test".parse().unwrap());
        let client = direct_client(config, HttpConnector::new_with_resolver(resolver)).unwrap();
        assert_eq!(client.request_text(Request::get("/").body(Vec::new()).unwrap()).await.unwrap(), "ok");
    }

    #[tokio::test(start_paused = true)]
    async fn a_path_is_left_alone_for_as_long_as_the_server_asks() {
        let arrived = Arc::new(AtomicU32::new(0));
        let counter = arrived.clone();
        let mut service = HeedRetryAfter::new(tower::service_fn(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
            let busy =
                Response::builder().status(429).header(RETRY_AFTER, "8").header(CONTENT_TYPE, "application/json");
            std::future::ready(Ok(busy.body(()).unwrap()))
        }));
        let mut arrives = async |path: &str| {
            let before = arrived.load(Ordering::Relaxed);
            let request = Request::get(path).body(Body::empty()).unwrap();
            drop(service.ready().await.unwrap().call(request).await);
            arrived.load(Ordering::Relaxed) > before
        };
        assert!(arrives("/api/v1/pods?limit=1").await);
        tokio::time::sleep(Duration::from_secs(7)).await;
        assert!(!arrives("/api/v1/pods?watch=true").await && arrives("/api/v1/nodes").await);
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!(arrives("/api/v1/pods").await);
        assert!(arrives("/pods/web/eviction").await && arrives("/pods/web/eviction").await);
    }
}
