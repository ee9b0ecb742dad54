//! One HTTP request, for `--server` and for webhooks.

use std::time::Duration;

use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use crate::ports::with_causes;

const LARGEST_REPLY: usize = 1 << 30;

/// An error never quotes the URL, which may be a secret. Redirects are not followed.
pub async fn send(request: Request<String>, patience: Duration) -> Result<(StatusCode, Bytes), String> {
    let (request, builder) = (request.map(|body| Full::new(Bytes::from(body))), Client::builder(TokioExecutor::new()));
    let exchange = async {
        let reply = if request.uri().scheme_str() == Some("https") {
            #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but kube and the SDK share it")]
            let tls =
                hyper_rustls::HttpsConnectorBuilder::new().with_native_roots().map_err(|error| error.to_string())?;
            builder.build(tls.https_only().enable_http1().build()).request(request).await
        } else {
            builder.build_http().request(request).await
        };
        let (head, body) = reply.map_err(|error| with_causes(&error))?.into_parts();
        Ok((
            head.status,
            Limited::new(body, LARGEST_REPLY).collect().await.map_err(|error| error.to_string())?.to_bytes(),
        ))
    };
    tokio::time::timeout(patience, exchange).await.map_err(|_| format!("no reply in {patience:?}"))?
}
