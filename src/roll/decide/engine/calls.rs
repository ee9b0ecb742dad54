//! When a call may be sent, given what came of the last attempt at it.
//!
//! A call that timed out may have taken effect all the same; the ledger then has it "in doubt". If a second success
//! would do harm, it is repeated only once a read that would show its effect does not.

use super::context::Context;
use super::step::{Ensured, Gate, On, attempt, halt, record, wait};
use crate::roll::action::{Action, Call, CloudAction, Outcome};
use crate::roll::event::Event;
use crate::roll::halt::Cause;
use crate::roll::ids::GroupName;
use crate::roll::state::Attempt;
use crate::roll::time::{Duration, after};
use crate::roll::wait::WaitKind;

/// The first refusal may only mean that a read lagged or a server was starting.
const REFUSALS_BEFORE_HALT: u32 = 2;
const AFTER_A_REFUSAL: Duration = Duration::from_secs(5);

impl Context<'_> {
    pub fn send<T>(&self, action: impl Into<Action>) -> Ensured<T> {
        let action = action.into();
        self.require_sendable(&action.call())?;
        attempt(action)
    }

    /// Opens if the call is not in flight, and the time has come to try it again if it failed.
    pub fn require_sendable(&self, call: &Call) -> Gate {
        self.require_reply(call)?;
        let Some(last @ Attempt { outcome: Some(outcome), .. }) = self.roll.ledger.attempt(call) else { return Ok(()) };
        let not_yet = |on| wait(WaitKind::Call, on, format!("another try of {call}, {outcome}"));
        let pause = match outcome {
            Outcome::Acknowledged | Outcome::Observed => return Ok(()),
            Outcome::Refused { cause } if last.refusals >= REFUSALS_BEFORE_HALT => {
                return halt(Cause::Refused, format!("{call} was refused: {cause}"));
            }
            // Callers send only what the read shows to be still needed, so a read from after the attempt is enough.
            Outcome::Unknown { .. } | Outcome::Refused { .. }
                if call.succeeds_once()
                    && let Some(group) = last.action.group() =>
            {
                return self.require_read_after(group, last.at).or_else(|_| not_yet(On::Aws));
            }
            Outcome::Refused { .. } => AFTER_A_REFUSAL,
            // From a quarter of a second, doubling to sixteen.
            Outcome::Unknown { .. } | Outcome::NotApplied { .. } => Duration::from_millis(125 << last.failures.min(7)),
        };
        if self.has_come(after(last.at, pause)) { Ok(()) } else { not_yet(On::Time) }
    }

    /// Opens unless the call is in flight.
    pub fn require_reply(&self, call: &Call) -> Gate {
        match self.roll.ledger.attempt(call) {
            Some(Attempt { outcome: None, .. }) => wait(WaitKind::Call, On::OwnWork, format!("the reply to {call}")),
            _ => Ok(()),
        }
    }

    /// Opens on a read of the group that shows the effect of the call, if it had any.
    pub fn require_read_after_call(&self, group: &GroupName, call: &Call) -> Gate {
        self.require_reply(call)?;
        let attempt = self.roll.ledger.attempt(call).filter(|_| self.roll.ledger.may_have_applied(call));
        attempt.map_or(Ok(()), |attempt| {
            self.poll(&On::Aws);
            self.require_read_after(group, attempt.at)
        })
    }

    /// For a call that is about to be repeated. If it is in doubt, this waits for a read that shows how far it got,
    /// and returns true.
    pub fn require_read_if_in_doubt(&self, group: &GroupName, call: &Call) -> Gate<bool> {
        self.require_sendable(call)?;
        if self.roll.ledger.is_in_doubt(call) {
            self.require_read_after_call(group, call).map(|()| true)
        } else {
            Ok(false)
        }
    }

    /// For a call that is about to be undone. One that timed out could still land after its undo, so it gets its time.
    pub fn require_landed(&self, group: &GroupName, call: &Call) -> Gate {
        self.require_reply(call)?;
        if self.roll.ledger.is_in_doubt(call) { self.require_read_after_call(group, call) } else { Ok(()) }
    }

    /// For when a read shows the call's effect: records that, unless a reply already did.
    pub fn ensure_observed(&self, call: Call) -> Ensured {
        self.require_reply(&call)?;
        if self.roll.ledger.is_in_doubt(&call) {
            return record(Event::CallEnded { call, outcome: Outcome::Observed, evictions: Default::default() });
        }
        Ok(())
    }

    /// Records, once, something that the roll cannot put back as it was.
    pub fn ensure_left_behind(&self, what: String) -> Ensured {
        if self.roll.left_behind.contains(&what) { Ok(()) } else { record(Event::LeftBehind { what }) }
    }

    /// What the latest attempt of a call to AWS asked for.
    pub fn last_sent(&self, call: &Call) -> Option<&CloudAction> {
        if let Action::Cloud(action) = &self.roll.ledger.attempt(call)?.action { Some(action) } else { None }
    }
}
