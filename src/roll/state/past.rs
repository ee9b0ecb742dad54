//! What a roll keeps only in order to show it: when it stood still, and what it has put back. No decision reads this.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::roll::Roll;
use super::status::RollPhase;
use crate::roll::action::{Action, Call, CloudAction, ClusterAction};
use crate::roll::text::list;
use crate::roll::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Past {
    /// Oldest first.
    pub stops: Vec<Stop>,
    /// The changes that the roll has undone, in words.
    pub undone: BTreeSet<String>,
}

/// A time in which the roll stood still, which is therefore no instance's doing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stop {
    pub kind: StopKind,
    pub why: String,
    pub since: Timestamp,
    /// Absent while it lasts.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum StopKind {
    Paused,
    Halted,
    /// A signal stopped its runner.
    Interrupted,
}

impl Roll {
    /// For after every event.
    pub(super) fn note_stop(&mut self, at: Timestamp) {
        let stop = match self.standing_phase() {
            RollPhase::Paused { by, .. } => Some((StopKind::Paused, format!("by {by}"))),
            RollPhase::Halted(halt) => Some((StopKind::Halted, halt.message.clone())),
            RollPhase::Running | RollPhase::Aborting if self.interrupted => {
                Some((StopKind::Interrupted, "a signal stopped the runner".to_owned()))
            }
            _ => None,
        };
        if let Some(open) = self.past.stops.last_mut().filter(|last| last.until.is_none()) {
            if stop.as_ref().is_some_and(|(kind, _)| *kind == open.kind) {
                return;
            }
            open.until = Some(at);
        }
        self.past.stops.extend(stop.map(|(kind, why)| Stop { kind, why, since: at, until: None }));
    }

    /// For a call that has taken effect.
    pub(super) fn note_undone(&mut self, call: &Call) {
        use {CloudAction::*, ClusterAction::*};
        let undone = self.ledger.attempt(call).and_then(|attempt| match &attempt.action {
            Action::Cloud(ExitStandby { instance, .. }) => Some(format!("{instance}: out of Standby")),
            Action::Cloud(Register { instance, balancers }) => Some(format!("{instance}: back in {}", list(balancers))),
            Action::Cloud(LowerDesired { group, .. }) => Some(format!("group {group}: desired capacity lowered")),
            Action::Cloud(Resume { group, process, .. }) => Some(format!("group {group}: {process} resumed")),
            Action::Cloud(RestoreMax { group, .. }) => Some(format!("group {group}: maximum size restored")),
            Action::Cluster(Unmark { node, marks, .. }) => Some(format!("node {}: {} removed", node.name, list(marks))),
            Action::Cluster(Restore { pod, .. }) => Some(format!("pod {pod}: back in its ReplicaSet")),
            _ => None,
        });
        self.past.undone.extend(undone);
    }
}
