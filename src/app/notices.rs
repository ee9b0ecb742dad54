//! Webhook notices. Each webhook has a queue and a task of its own, so a dead one delays nothing else.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::failure::Failure;
use super::{http, journals};
use crate::config::Webhook;
use crate::roll::counts::Counts;
use crate::roll::event::{Entry, Event};
use crate::roll::ids::{ClusterName, RollId};
use crate::roll::remedy::{advice, next_steps};
use crate::roll::state::Roll;
use crate::roll::text::{counted, list, printable};
use crate::roll::time::{Timestamp, format_between};

const QUEUED: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);
const AT_EXIT: Duration = Duration::from_secs(5);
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
    /// All of the rest, in words.
    message: String,
    /// What the roll changes, such as an image, each said once however many groups it is in.
    changes: Vec<String>,
    counts: Counts,
    /// Since the roll began.
    seconds: i64,
    /// The usual way on, for a roll that has stopped.
    next_command: Option<String>,
}

impl Notice {
    /// `roll` has the entry folded in.
    pub fn of(roll: &Roll, Entry { at, event, .. }: &Entry) -> Option<Self> {
        let kind = match event {
            Event::RollStarted(_) => Kind::Started,
            Event::Paused { .. } | Event::PausedForApproval { .. } => Kind::Held,
            Event::Halted(_) => Kind::Halted,
            Event::Completed => Kind::Completed,
            Event::Aborted => Kind::Aborted,
            _ => return None,
        };
        let (counts, changes) = (Counts::of(roll), changes(roll));
        let mut sentences = vec![roll.names.put_first(event.to_string().trim_end_matches('.'))];
        if let Event::Halted(halt) = event {
            sentences.push(advice(roll, halt).to_owned());
        }
        sentences.push(match kind {
            Kind::Started => format!("It has {} to replace", counted(counts.total, "instance")),
            _ => format!("After {}: {counts}", format_between(roll.started, *at)),
        });
        sentences.extend((!changes.is_empty()).then(|| format!("Changes: {}", list(&changes))));
        let next = next_steps(roll).into_iter().next().filter(|_| !roll.status().is_active());
        let next_command = next.map(|step| journals::as_typed(&step.command));
        sentences.extend(next_command.iter().map(|command| format!("Next: {command}")));
        Some(Self {
            cluster: roll.spec.cluster.clone(),
            roll: roll.id.clone(),
            at: *at,
            event: kind,
            message: printable(&sentences.join(". ")),
            changes,
            counts,
            seconds: at.duration_since(roll.started).as_secs(),
            next_command,
        })
    }

    /// Escaped, so that a name cannot mention a channel or make a link.
    fn for_slack(&self) -> serde_json::Value {
        let text = format!("noderoll, {}: {}", self.cluster, self.message);
        json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false})
    }
}

fn changes(roll: &Roll) -> Vec<String> {
    let mut changes = Vec::new();
    let all = roll.groups.values().flat_map(|group| &group.comparison.changes);
    for difference in all.flat_map(|change| &change.differences).map(ToString::to_string) {
        if !changes.contains(&difference) {
            changes.push(difference);
        }
    }
    changes
}

/// Each webhook's queue and task. A task ends when this is dropped and its queue is empty.
#[derive(Default)]
pub struct Webhooks(Vec<(mpsc::Sender<Arc<Notice>>, JoinHandle<()>)>);

impl Webhooks {
    pub fn start(webhooks: Vec<Webhook>) -> Result<Self, Failure> {
        let start = |(number, webhook): (u32, Webhook)| {
            let client = http::client(PATIENCE, |builder| builder)
                .map_err(|cause| Failure::error(format!("cannot set up webhook {number}: {cause}")))?;
            let (queue, mut notices) = mpsc::channel::<Arc<Notice>>(QUEUED);
            let task = tokio::spawn(async move {
                while let Some(notice) = notices.recv().await {
                    if let Err(cause) = deliver(&client, &webhook, &notice).await {
                        tracing::warn!("webhook {number} missed a notice: {}", printable(&cause));
                    }
                }
            });
            Ok((queue, task))
        };
        (1..).zip(webhooks).map(start).collect::<Result<_, _>>().map(Self)
    }

    pub fn notify(&self, roll: &Roll, entry: &Entry) {
        let Some(notice) = (!self.0.is_empty()).then(|| Notice::of(roll, entry)).flatten().map(Arc::new) else {
            return;
        };
        for (queue, _) in &self.0 {
            if queue.try_send(notice.clone()).is_err() {
                tracing::warn!("a webhook is too far behind, and misses a notice");
            }
        }
    }

    /// For a process that is about to exit: gives the last notices a few seconds.
    pub async fn flush(self) {
        let tasks = futures::future::join_all(self.0.into_iter().map(|(_, task)| task));
        if tokio::time::timeout(AT_EXIT, tasks).await.is_err() {
            tracing::warn!("a webhook has not taken its last notice, and misses it");
        }
    }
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
