//! Webhook notices. Each webhook has a queue and a task of its own, so a dead one delays nothing else.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc;

use crate::app::failure::Failure;
use crate::app::http;
use crate::config::daemon::Webhook;
use crate::roll::event::{Entry, Event};
use crate::roll::ids::{ClusterName, RollId};
use crate::roll::text::printable;
use crate::roll::time::Timestamp;

const QUEUED: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);
const SECONDS_BEFORE_EACH_TRY: [u64; 3] = [0, 2, 15];

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Started,
    Held,
    Halted,
    Completed,
    Aborted,
}

#[derive(Serialize, JsonSchema)]
pub struct Notice {
    cluster: ClusterName,
    roll: RollId,
    at: Timestamp,
    event: Kind,
    message: String,
}

impl Notice {
    pub fn of(cluster: &ClusterName, Entry { at, roll, event, .. }: &Entry) -> Option<Self> {
        let (kind, message) = match event {
            Event::RollStarted(_) => (Kind::Started, event.to_string()),
            Event::Paused { .. } | Event::PausedForApproval { .. } => (Kind::Held, event.to_string()),
            Event::Halted(halt) => (Kind::Halted, format!("{event}. {}", halt.cause.remedy())),
            Event::Completed => (Kind::Completed, event.to_string()),
            Event::Aborted => (Kind::Aborted, event.to_string()),
            _ => return None,
        };
        Some(Self { cluster: cluster.clone(), roll: roll.clone(), at: *at, event: kind, message: printable(&message) })
    }

    /// Escaped, so that a name cannot mention a channel or make a link.
    fn for_slack(&self) -> serde_json::Value {
        let text = format!("noderoll, {}: {}", self.cluster, self.message);
        json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false})
    }
}

/// Returns each webhook's queue. Its task ends when the queue is dropped and empty.
pub fn start(webhooks: Vec<Webhook>) -> Result<Vec<mpsc::Sender<Arc<Notice>>>, Failure> {
    let start = |(number, webhook): (u32, Webhook)| {
        let client = http::client(PATIENCE, |builder| builder)
            .map_err(|cause| Failure::error(format!("cannot set up webhook {number}: {cause}")))?;
        let (queue, mut notices) = mpsc::channel::<Arc<Notice>>(QUEUED);
        tokio::spawn(async move {
            while let Some(notice) = notices.recv().await {
                if let Err(cause) = deliver(&client, &webhook, &notice).await {
                    tracing::warn!("webhook {number} missed a notice: {}", printable(&cause));
                }
            }
        });
        Ok(queue)
    };
    (1..).zip(webhooks).map(start).collect()
}

async fn deliver(client: &reqwest::Client, webhook: &Webhook, notice: &Notice) -> Result<(), String> {
    let body = if webhook.is_slack { notice.for_slack() } else { json!(notice) };
    let mut cause = String::new();
    for pause in SECONDS_BEFORE_EACH_TRY {
        tokio::time::sleep(Duration::from_secs(pause)).await;
        cause = match client.post(webhook.url.to_string()).json(&body).send().await {
            Ok(reply) if reply.status().is_success() => return Ok(()),
            Ok(reply) => reply.status().to_string(),
            Err(error) => http::describe(error),
        };
    }
    Err(cause)
}
