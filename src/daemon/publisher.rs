//! Tells the outside of each event once it is durable: the stream, metrics, webhooks and the Nodes.
//! None of them can hold a roll up.

use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use super::context::ClusterContext;
use super::notices::Notice;
use crate::journal::Store;
use crate::ports::{AppendError, Journal};
use crate::roll::event::{Entry, Event, State};
use crate::roll::halt::Halt;
use crate::roll::ids::NodeName;
use crate::roll::state::Roll;
use crate::roll::text::printable;
use crate::roll::wait::Subject;
use crate::roll::world::OwnHost;
use crate::runner::RunnerCommand;

pub struct NodeEvent {
    node: NodeName,
    reason: &'static str,
    message: String,
}

const HALTED: &str = "RollHalted";

/// The runner's journal, which also publishes what it appends.
pub struct EventPublisher<'a> {
    pub store: Store,
    pub context: &'a ClusterContext,
    pub own_host: &'a OwnHost,
    pub to_runner: mpsc::UnboundedSender<RunnerCommand>,
    pub node_events: mpsc::Sender<NodeEvent>,
    /// Fires once the first events are durable.
    pub began: Option<oneshot::Sender<()>>,
}

#[async_trait(?Send)]
impl Journal for EventPublisher<'_> {
    async fn append(&mut self, entries: &[Entry]) -> Result<(), AppendError> {
        self.store.append(entries).await?;
        self.context.wrote_last.set(true);
        self.began.take().map(|began| began.send(()));
        for entry in entries {
            announce(self.context, entry);
            let told = self.context.board.borrow().roll.as_ref().and_then(|roll| node_event(roll, &entry.event));
            told.map(|event| self.node_events.try_send(event));
            if let Event::UpdateBegan { instance, baseline, .. } = &entry.event {
                // This process is about to be evicted by its own roll, so it stops and lets another replica lead.
                let host = self.own_host;
                let is_own_host =
                    host.instance.as_ref() == Some(instance) || (host.node.is_some() && host.node == baseline.node);
                if is_own_host && self.context.may_hand_over.get() {
                    self.context.hands_over.set(true);
                    let _ = self.to_runner.send(RunnerCommand { event: Event::Interrupted, reply: None });
                }
            }
        }
        Ok(())
    }

    fn is_shared(&self) -> bool {
        self.store.is_shared()
    }
}

fn node_event(roll: &Roll, event: &Event) -> Option<NodeEvent> {
    let (instance, reason) = match event {
        Event::UpdateBegan { instance, .. } => (instance, "ReplacementBegan"),
        Event::Transition { instance, to: State::Terminating, .. } => (instance, "Draining"),
        Event::Transition { instance, to: State::Done, .. } => (instance, "Replaced"),
        Event::UndoBegan { instance, .. } => (instance, "PutBack"),
        Event::Halted(Halt { subject: Subject::Update(instance), .. }) => (instance, HALTED),
        _ => return None,
    };
    let node = roll.updates.get(instance)?.run()?.baseline.node.clone()?;
    Some(NodeEvent { node, reason, message: printable(&format!("roll {}: {event}", roll.id)) })
}

/// Tells the event stream, the metrics and the webhooks.
pub fn announce(context: &ClusterContext, entry: &Entry) {
    let (cluster, board) = (&context.folder.cluster, context.board.borrow());
    if context.shared.events.receiver_count() > 0 {
        let mut line = crate::journal::to_json(entry);
        line["cluster"] = (**cluster).into();
        let _ = context.shared.events.send(line.to_string().into());
    }
    board.roll.iter().for_each(|roll| context.shared.metrics.observe(roll, entry));
    Notice::of(cluster, entry).into_iter().for_each(|notice| context.shared.notify(notice));
}

/// Never returns.
pub async fn tell_nodes(context: &ClusterContext, events: &mut mpsc::Receiver<NodeEvent>) {
    while let Some(event) = events.recv().await {
        tell(context, event).await;
    }
    std::future::pending().await
}

/// Sends what is still queued when a runner stops, for a second at most.
pub async fn flush_node_events(context: &ClusterContext, events: &mut mpsc::Receiver<NodeEvent>) {
    let rest = async {
        while let Ok(event) = events.try_recv() {
            tell(context, event).await;
        }
    };
    let _ = tokio::time::timeout(Duration::from_secs(1), rest).await;
}

async fn tell(context: &ClusterContext, NodeEvent { node, reason, message }: NodeEvent) {
    if let Ok(Some(direct)) = context.direct().await
        && let Err(error) = direct.tell_node(&node, reason, &message, reason == HALTED).await
    {
        tracing::debug!("{}", printable(&format!("no Event for node {node}: {error}")));
    }
}
