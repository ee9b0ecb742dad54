//! The HTTP client of `--server`. It goes straight to the daemon, whatever proxy the environment names,
//! because the token travels with each request and the daemon is often on loopback.

use std::time::Duration;

use axum::body::Bytes;
use reqwest::{ClientBuilder, RequestBuilder};

use crate::app::failure::Failure;
use crate::app::http;
use crate::app::process::operator;

/// A roll is answered once it is planned, and a pause once the calls in flight have ended.
const PATIENCE: Duration = Duration::from_secs(180);

pub struct DaemonClient {
    http: reqwest::Client,
    url: String,
}

impl DaemonClient {
    pub fn new(url: &str) -> Result<Self, Failure> {
        // The daemon closes idle connections, so each request makes its own.
        let adjust = |builder: ClientBuilder| builder.no_proxy().pool_max_idle_per_host(0);
        let http = http::client(PATIENCE, adjust).map_err(Failure::error)?;
        Ok(Self { http, url: url.trim_end_matches('/').to_owned() })
    }

    pub async fn get(&self, path: &str) -> Result<Bytes, Failure> {
        send(self.http.get(format!("{}/v1/{path}", self.url))).await
    }

    pub async fn post(&self, path: &str, json: String) -> Result<Bytes, Failure> {
        let by: String = operator().to_string().chars().filter(|c| c.is_ascii_graphic() || *c == ' ').collect();
        let request = self.http.post(format!("{}/v1/{path}", self.url));
        send(request.header("content-type", "application/json").header("noderoll-operator", by).body(json)).await
    }
}

async fn send(mut request: RequestBuilder) -> Result<Bytes, Failure> {
    if let Ok(token) = std::env::var("NODEROLL_TOKEN") {
        request = request.bearer_auth(token.trim());
    }
    let failure = |error: reqwest::Error| {
        if error.is_builder() {
            Failure::usage("--server must be a URL such as http://127.0.0.1:8480, and NODEROLL_TOKEN plain text")
        } else {
            Failure::error(format!("cannot reach the daemon at --server: {}", http::describe(error)))
        }
    };
    let reply = request.send().await.map_err(failure)?;
    let (status, bytes) = (reply.status(), reply.bytes().await.map_err(failure)?);
    if status.is_success() {
        return Ok(bytes);
    }
    Err(match serde_json::from_slice::<Failure>(&bytes) {
        Ok(failure) => Failure::new(failure.exit, failure.message),
        Err(_) => Failure::error(format!("--server answered {status}, which no noderoll daemon does; check the URL")),
    })
}
