//! How events add to a roll's past.

use super::past::{Stop, StopKind};
use super::roll::Roll;
use super::status::RollPhase;
use crate::roll::action::{Action, Call, CloudAction, ClusterAction};
use crate::roll::text::list;
use crate::roll::time::Timestamp;

impl Roll {
    /// For after every event.
    pub(super) fn note_stop(&mut self, at: Timestamp) {
        let stop = match self.standing_phase() {
            RollPhase::Paused { by, .. } => Some((StopKind::Paused, format!("by {by}"))),
            RollPhase::Halted(halt) => Some((StopKind::Halted, halt.message.clone())),
            RollPhase::Running | RollPhase::Aborting if self.interrupted => {
                Some((StopKind::Interrupted, "a signal stopped the runner".to_owned()))
            }
            RollPhase::Aborted if !self.given_up.is_empty() => {
                Some((StopKind::Aborted, "the abort could not put everything back".to_owned()))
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
