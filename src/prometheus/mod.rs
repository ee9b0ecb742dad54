//! Instant queries to Prometheus, or to anything that has its HTTP API.
//!
//! The URL may hold a password, so no error quotes more of it than `PrometheusUrl` shows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use reqwest::{Client, RequestBuilder, Url};
use serde::Deserialize;

use crate::ports::with_causes;
use crate::roll::alerts::PrometheusUrl;
use crate::roll::text::list;

const LARGEST_REPLY: usize = 8 << 20;
/// These go into the journal, so any more count as one alert.
const SERIES_NAMED: usize = 100;

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
enum Reply {
    Success {
        data: Data,
        #[serde(default)]
        warnings: Vec<String>,
    },
    Error {
        error: String,
    },
}

#[derive(Deserialize)]
#[serde(tag = "resultType", rename_all = "snake_case")]
enum Data {
    #[serde(alias = "matrix")]
    Vector { result: Vec<Series> },
    #[serde(other)]
    NoSeries,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
}

/// The series that the query returns, in words.
pub async fn series(
    client: &Client,
    url: &PrometheusUrl,
    token_file: Option<&Path>,
    query: &str,
) -> Result<BTreeSet<String>, String> {
    let ask = async {
        let mut reply = request(client, url, token_file, query)?.send().await.map_err(describe)?;
        let (status, mut body) = (reply.status(), Vec::new());
        while let Some(chunk) = reply.chunk().await.map_err(describe)? {
            body.extend(chunk);
            if body.len() > LARGEST_REPLY {
                return Err(format!("the answer to `{query}` is over 8 MiB; narrow the query"));
            }
        }
        let reply = serde_json::from_slice(&body);
        series_in(
            reply.map_err(|_| format!("it answered {status}, with no query result; check the URL and credentials"))?,
            query,
        )
    };
    ask.await.map_err(|why| format!("Prometheus at {url}: {why}"))
}

fn request(
    client: &Client,
    url: &PrometheusUrl,
    token_file: Option<&Path>,
    query: &str,
) -> Result<RequestBuilder, String> {
    let whole = url.whole().ok_or(
        "its credentials are not stored; give --prometheus-url again, or prometheusUrl in a daemon's settings",
    )?;
    let mut endpoint = Url::parse(whole).map_err(|error| error.to_string())?;
    endpoint.path_segments_mut().map_err(|()| "it is no URL")?.pop_if_empty().extend(["api", "v1", "query"]);
    let request = client.get(endpoint).query(&[("query", query)]);
    let Some(file) = token_file else { return Ok(request) };
    // It is read each time, since a service account's token is renewed in place.
    let token = std::fs::read_to_string(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    Ok(request.bearer_auth(token.trim()))
}

fn describe(error: reqwest::Error) -> String {
    with_causes(&error.without_url())
}

fn series_in(reply: Reply, query: &str) -> Result<BTreeSet<String>, String> {
    let (result, mut warnings) = match reply {
        Reply::Success { data: Data::Vector { result }, warnings } => (result, warnings),
        Reply::Success { .. } => return Err(format!("`{query}` gives no series; write one such as `up == 0`")),
        Reply::Error { error } => return Err(format!("`{query}` failed: {error}")),
    };
    // Thanos and remote reads report a store that is away as a warning. Those about the query itself are harmless.
    warnings.retain(|warning| !warning.starts_with("PromQL "));
    if result.is_empty() && !warnings.is_empty() {
        return Err(format!("the answer to `{query}` may be partial: {}", list(warnings)));
    }
    let all: BTreeSet<String> = result.into_iter().map(|series| name_of(series, query)).collect();
    Ok(if all.len() > SERIES_NAMED { [format!("over {SERIES_NAMED} series of `{query}`")].into() } else { all })
}

/// As PromQL writes it. A series that has lost its name to an operator is known by its query.
fn name_of(Series { mut metric }: Series, query: &str) -> String {
    // An alert that is pending and then fires is the same alert.
    metric.remove("alertstate");
    let name = metric.remove("__name__").unwrap_or_else(|| format!("`{query}` "));
    let labels = Vec::from_iter(metric.iter().map(|(label, value)| format!("{label}={value:?}"))).join(", ");
    let labels = if labels.is_empty() { labels } else { format!("{{{labels:.500}}}") };
    format!("{name}{labels}").trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(kind: &str, result: Value, warnings: &[&str]) -> Result<Vec<String>, String> {
        let reply = json!({"status": "success", "data": {"resultType": kind, "result": result}, "warnings": warnings});
        series_in(serde_json::from_value(reply).unwrap(), "q").map(Vec::from_iter)
    }

    #[test]
    fn any_series_is_bad_whatever_its_value() {
        let result = json!([{"metric": {"__name__": "up", "job": "a"}, "value": [1, "0"]}, {"metric": {}}]);
        assert_eq!(read("vector", result, &["a store is away"]).unwrap(), ["`q`", "up{job=\"a\"}"]);
        let many = Value::from_iter((0..150).map(|n| json!({"metric": {"n": n.to_string()}})));
        assert_eq!(read("matrix", many, &[]).unwrap(), ["over 100 series of `q`"]);
        let [pending, firing] = ["pending", "firing"].map(|state| json!([{"metric": {"alertstate": state}}]));
        assert_eq!(read("vector", pending, &[]), read("vector", firing, &[]));
    }

    #[test]
    fn only_a_whole_and_empty_answer_is_quiet() {
        assert_eq!(read("vector", json!([]), &["PromQL warning: a remark"]), Ok(vec![]));
        assert!(read("vector", json!([]), &["a store is away"]).unwrap_err().contains("partial"));
        assert!(read("scalar", json!([1, "0"]), &[]).unwrap_err().contains("no series"));
    }
}
