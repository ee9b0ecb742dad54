//! When a call may be sent, given what came of the last attempt.

use super::context::Context;
use super::step::{Flow, Step};
use crate::roll::action::{Action, Call, CloudAction, Outcome};
use crate::roll::event::Event;
use crate::roll::halt::Cause;
use crate::roll::ids::InstanceId;
use crate::roll::state::Attempt;
use crate::roll::time::{Duration, READ_LAG, Timestamp, after};
use crate::roll::wait::WaitKind;

/// The first refusal may only mean that a read lagged or a server was starting.
const REFUSALS_BEFORE_HALT: u32 = 2;

impl Context<'_, '_> {
    pub fn send(&self, action: impl Into<Action>) -> Flow {
        let action = action.into();
        self.may_send(&action.call())?;
        Ok(Step::attempt(action))
    }

    pub fn may_send(&self, call: &Call) -> Flow<()> {
        let Some(attempt) = self.roll.ledger.attempt(call) else { return Ok(()) };
        let Some(outcome) = &attempt.outcome else { return Err(reply_to(call)) };
        let waiting = || Step::wait(WaitKind::Call, format!("another try of {call}, {outcome}"));
        let in_cloud = matches!(attempt.action, Action::Cloud(_));
        let pause = match outcome {
            Outcome::Acknowledged | Outcome::Observed => return Ok(()),
            Outcome::Refused { cause } if attempt.refusals >= REFUSALS_BEFORE_HALT => {
                return Err(Step::Halt(Cause::Refused, format!("{call} was refused: {cause}")));
            }
            // Look before repeating: a read that is sure to show the effect must not have shown it.
            Outcome::Unknown { .. } | Outcome::Refused { .. } if in_cloud && call.succeeds_once() => {
                self.expect_cloud_change();
                return self.cloud_shows(attempt.at).map_err(|_| waiting());
            }
            Outcome::Refused { .. } => READ_LAG / 2,
            Outcome::Unknown { .. } | Outcome::NotApplied { .. } => backoff(attempt),
        };
        if self.has_come(after(attempt.at, pause)) { Ok(()) } else { Err(waiting()) }
    }

    /// For a call that may be repeated. If it is in doubt, this opens once the cloud read would show
    /// its effect, and returns true: the caller is to look before it repeats.
    pub fn is_in_doubt(&self, call: &Call) -> Flow<bool> {
        self.may_send(call)?;
        let in_doubt = self.roll.ledger.attempt(call).is_some_and(|attempt| attempt.in_doubt);
        if in_doubt { self.cloud_shows_call(call).map(|()| true) } else { Ok(false) }
    }

    /// Whether the latest attempt of the call was an action of this kind.
    pub fn last_tried(&self, call: &Call, is_it: impl Fn(&CloudAction) -> bool) -> bool {
        self.roll
            .ledger
            .attempt(call)
            .is_some_and(|attempt| matches!(&attempt.action, Action::Cloud(action) if is_it(action)))
    }

    /// Opens unless the call is in flight.
    pub fn is_settled(&self, call: &Call) -> Flow<()> {
        match self.roll.ledger.attempt(call) {
            Some(Attempt { outcome: None, .. }) => Err(reply_to(call)),
            _ => Ok(()),
        }
    }

    /// For when a read shows the call's effect: records that, unless a reply already did.
    pub fn note_effect(&self, call: Call) -> Flow<()> {
        self.is_settled(&call)?;
        if self.roll.ledger.may_have_applied(&call) && !self.roll.ledger.succeeded(&call) {
            return Err(Step::record(Event::Settled {
                call,
                outcome: Outcome::Observed,
                evictions: Default::default(),
            }));
        }
        Ok(())
    }

    /// Opens once the cloud read would show the effect of the call, if it had any.
    pub fn cloud_shows_call(&self, call: &Call) -> Flow<()> {
        self.is_settled(call)?;
        let attempt = self.roll.ledger.attempt(call).filter(|_| self.roll.ledger.may_have_applied(call));
        attempt.map_or(Ok(()), |attempt| {
            self.expect_cloud_change();
            self.cloud_shows(attempt.at)
        })
    }

    /// When the roll last changed the instance's node or pods.
    pub fn last_node_call(&self, instance: &InstanceId) -> Option<Timestamp> {
        let calls = [Call::Marks(instance.clone()), Call::Evict(instance.clone())];
        calls.iter().filter_map(|call| self.roll.ledger.attempt(call)).map(|attempt| attempt.at).max()
    }
}

fn reply_to(call: &Call) -> Step {
    Step::wait(WaitKind::Call, format!("the reply to {call}"))
}

/// From a quarter of a second, doubling to sixteen.
fn backoff(attempt: &Attempt) -> Duration {
    Duration::from_millis(125 << attempt.failures.min(7))
}
