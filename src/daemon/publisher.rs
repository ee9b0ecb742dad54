//! Tells the outside of each event once it is durable: the stream, metrics, webhooks and the Nodes.
//! None of them can hold a roll up.

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use super::context::ClusterContext;
use crate::app::node_events::NodeEventQueue;
use crate::journal::Store;
use crate::ports::{AppendError, Journal};
use crate::roll::event::{Entry, Event};
use crate::roll::world::OwnHost;
use crate::runner::RunnerCommand;

/// The runner's journal, which also publishes what it appends.
pub struct EventPublisher<'a> {
    pub store: Store,
    pub context: &'a ClusterContext,
    pub own_host: &'a OwnHost,
    pub to_runner: mpsc::UnboundedSender<RunnerCommand>,
    pub node_events: NodeEventQueue,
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
            self.context.board.borrow().roll.iter().for_each(|roll| self.node_events.add(roll, &entry.event));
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

/// Tells the event stream, the metrics and the webhooks.
pub fn announce(context: &ClusterContext, entry: &Entry) {
    let (cluster, board) = (&context.folder.cluster, context.board.borrow());
    if context.shared.events.receiver_count() > 0 {
        let mut line = crate::journal::to_json(entry);
        line["cluster"] = (**cluster).into();
        let _ = context.shared.events.send(line.to_string().into());
    }
    if let Some(roll) = &board.roll {
        context.shared.metrics.observe(roll, entry);
        context.shared.notify(roll, entry);
    }
}
