//! Events on Nodes, which `kubectl describe node` shows. They are queued, so that sending them never holds a roll up.

use std::time::Duration;

use tokio::sync::mpsc;

use crate::kubernetes::Direct;
use crate::roll::event::{Ending, Event, State};
use crate::roll::halt::Halt;
use crate::roll::ids::NodeName;
use crate::roll::state::Roll;
use crate::roll::text::printable;
use crate::roll::wait::Subject;

const QUEUED: usize = 256;
const HALTED: &str = "RollHalted";
const FORCED: &str = "DrainForced";

struct NodeEvent {
    node: NodeName,
    reason: &'static str,
    message: String,
}

pub struct NodeEventQueue(mpsc::Sender<NodeEvent>);

pub struct NodeEventSender {
    queued: mpsc::Receiver<NodeEvent>,
    direct: Option<Direct>,
}

/// Without a connection the events are dropped.
pub fn channel(direct: Option<Direct>) -> (NodeEventQueue, NodeEventSender) {
    let (queue, queued) = mpsc::channel(QUEUED);
    (NodeEventQueue(queue), NodeEventSender { queued, direct })
}

impl NodeEventQueue {
    pub fn add(&self, roll: &Roll, event: &Event) {
        let (instance, reason) = match event {
            Event::UpdateBegan { instance, .. } => (instance, "ReplacementBegan"),
            Event::Transition { instance, to: State::Terminating, .. } => (instance, "Draining"),
            Event::Transition { instance, ending: Some(Ending::Replaced | Ending::NoReplacementOwed), .. } => {
                (instance, "Replaced")
            }
            Event::Transition { instance, ending: Some(Ending::Skipped), .. } => (instance, "Skipped"),
            Event::DrainForced { instance } => (instance, FORCED),
            Event::UndoBegan { instance, .. } => (instance, "PutBack"),
            Event::Halted(Halt { subject: Subject::Update(instance), .. }) => (instance, HALTED),
            _ => return,
        };
        if let Some(node) = roll.names.get(instance).cloned() {
            let _ =
                self.0.try_send(NodeEvent { node, reason, message: printable(&format!("roll {}: {event}", roll.id)) });
        }
    }
}

impl NodeEventSender {
    /// Sends them while `work` goes on, and then what is left, for a second at most.
    pub async fn beside<T>(mut self, work: impl Future<Output = T>) -> T {
        let mut sending = std::pin::pin!(async move {
            while let Some(NodeEvent { node, reason, message }) = self.queued.recv().await {
                if let Some(direct) = &self.direct
                    && let Err(error) =
                        direct.tell_node(&node, reason, &message, [HALTED, FORCED].contains(&reason)).await
                {
                    tracing::debug!("{}", printable(&format!("no Event for node {node}: {error}")));
                }
            }
        });
        // The work owns the queue, so the sending ends when the work has ended and the queue is empty.
        let (mut work, mut has_sent_all) = (Box::pin(work), false);
        let result = loop {
            tokio::select! {
                biased;
                result = &mut work => break result,
                () = &mut sending, if !has_sent_all => has_sent_all = true,
            }
        };
        drop(work);
        if !has_sent_all {
            let _ = tokio::time::timeout(Duration::from_secs(1), sending).await;
        }
        result
    }
}
