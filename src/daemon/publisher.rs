//! Tells the outside of each event once it is durable: the stream, metrics, webhooks and the Nodes.
//! None of them can hold a roll up.

use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use super::controller::ClusterController;
use super::notices::Notice;
use crate::app::connect::Connections;
use crate::journal::Store;
use crate::ports::{AppendError, Journal};
use crate::roll::describe::printable;
use crate::roll::event::{Entry, Event, State};
use crate::roll::halt::Halt;
use crate::roll::ids::NodeName;
use crate::roll::state::Roll;
use crate::roll::wait::Subject;
use crate::runner::Order;

pub struct NodeEvent {
    node: NodeName,
    reason: &'static str,
    message: String,
}

const HALTED: &str = "RollHalted";

pub struct EventPublisher<'a> {
    pub store: Store,
    pub controller: &'a ClusterController,
    pub link: &'a Connections,
    pub orders: mpsc::UnboundedSender<Order>,
    pub node_events: mpsc::Sender<NodeEvent>,
    pub began: Option<oneshot::Sender<()>>,
}

#[async_trait(?Send)]
impl Journal for EventPublisher<'_> {
    async fn append(&mut self, entries: &[Entry]) -> Result<(), AppendError> {
        self.store.append(entries).await?;
        self.began.take().map(|began| began.send(()));
        for entry in entries {
            self.controller.announce(entry);
            let told = self.controller.board.borrow().roll.as_ref().and_then(|roll| node_event(roll, &entry.event));
            told.map(|event| self.node_events.try_send(event));
            if let Event::UpdateBegan { instance, baseline, .. } = &entry.event {
                let own = &self.link.own_host;
                let is_own =
                    own.instance.as_ref() == Some(instance) || (own.node.is_some() && own.node == baseline.node);
                if is_own && self.controller.may_hand_over.get() {
                    self.controller.hands_over.set(true);
                    let _ = self.orders.send(Order { event: Event::Interrupted, reply: None });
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
        Event::Withdrawn { instance, .. } => (instance, "PutBack"),
        Event::Halted(Halt { subject: Subject::Update(instance), .. }) => (instance, HALTED),
        _ => return None,
    };
    let node = roll.updates.get(instance)?.start.as_ref()?.baseline.node.clone()?;
    Some(NodeEvent { node, reason, message: printable(&format!("roll {}: {event}", roll.id)) })
}

impl ClusterController {
    pub fn announce(&self, entry: &Entry) {
        let (cluster, board) = (&self.folder.cluster, self.board.borrow());
        if self.shared.events.receiver_count() > 0 {
            let mut line = serde_json::json!(entry);
            line["cluster"] = (**cluster).into();
            let _ = self.shared.events.send(line.to_string().into());
        }
        board.roll.iter().for_each(|roll| self.shared.metrics.observe(roll, entry));
        Notice::of(cluster, entry).into_iter().for_each(|notice| self.shared.notify(notice));
    }

    /// Never returns.
    pub async fn tell_nodes(&self, events: &mut mpsc::Receiver<NodeEvent>) {
        while let Some(event) = events.recv().await {
            self.tell(event).await;
        }
        std::future::pending().await
    }

    pub async fn tell_last(&self, events: &mut mpsc::Receiver<NodeEvent>) {
        let rest = async {
            while let Ok(event) = events.try_recv() {
                self.tell(event).await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), rest).await;
    }

    async fn tell(&self, NodeEvent { node, reason, message }: NodeEvent) {
        if let Ok(Some(direct)) = self.direct().await
            && let Err(error) = direct.tell_node(&node, reason, &message, reason == HALTED).await
        {
            tracing::debug!("{}", printable(&format!("no Event for node {node}: {error}")));
        }
    }
}
