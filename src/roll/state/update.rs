//! The replacement of one instance.

use std::collections::BTreeSet;

use super::Ledger;
use crate::roll::action::Call;
use crate::roll::describe::list;
use crate::roll::drift::Reason;
use crate::roll::event::{Baseline, Ending, Method, State, Withdrawal};
use crate::roll::fleet::Balancer;
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::time::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub instance: InstanceId,
    pub group: GroupName,
    pub reason: Reason,
    pub state: State,
    /// When it entered its state.
    pub since: Timestamp,
    pub start: Option<Start>,
    /// Each state that it has entered since it began, and when.
    pub steps: Vec<(State, Timestamp)>,
    pub replacement: Option<InstanceId>,
    /// Replacements that died since the operator last resumed.
    pub losses: u32,
    pub ever_lost: bool,
    /// The operator agreed to go on without a replacement.
    pub accepts_shrinking: bool,
    pub drain_forced: bool,
    pub withdrawal: Option<Withdrawal>,
    pub skips: u32,
    /// When it was last put back.
    pub restored: Option<Timestamp>,
    /// The old instance is known to be gone.
    pub gone: bool,
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub at: Timestamp,
    pub method: Method,
    pub baseline: Baseline,
}

impl Update {
    pub(super) fn new(instance: InstanceId, group: GroupName, reason: Reason, at: Timestamp) -> Self {
        Self {
            instance,
            group,
            reason,
            state: State::Pending,
            since: at,
            start: None,
            steps: Vec::new(),
            replacement: None,
            losses: 0,
            ever_lost: false,
            accepts_shrinking: false,
            drain_forced: false,
            withdrawal: None,
            skips: 0,
            restored: None,
            gone: false,
            ending: None,
        }
    }

    pub fn entered(&self, state: State) -> Option<Timestamp> {
        self.steps.iter().find(|step| step.0 == state).map(|step| step.1)
    }

    pub fn method(&self) -> Option<Method> {
        self.start.as_ref().map(|start| start.method)
    }

    pub fn replaces_first(&self) -> bool {
        self.method().is_some_and(Method::replaces_first)
    }

    pub fn sets_aside(&self) -> bool {
        self.method().is_some_and(Method::sets_aside)
    }

    pub fn grows(&self) -> bool {
        self.method().is_some_and(Method::grows)
    }

    /// Desired capacity was raised for this update, whether or not that has been taken back since.
    pub fn raised_desired(&self, ledger: &Ledger) -> bool {
        let has_grown = || {
            self.method() == Some(Method::InheritedGrowth)
                || ledger.succeeded(&Call::RaiseDesired(self.instance.clone()))
        };
        match self.withdrawal {
            _ if self.sets_aside() => ledger.succeeded(&Call::ExitStandby(self.instance.clone())),
            Some(Withdrawal::TakenBack) => false,
            _ => self.grows() && has_grown(),
        }
    }

    /// The load balancers in which the old instance was healthy.
    pub fn served(&self) -> impl Iterator<Item = &Balancer> {
        self.start.iter().flat_map(|start| &start.baseline.serving)
    }

    /// A skipped node gets one more try, at the end.
    pub fn is_given_up(&self) -> bool {
        self.skips >= 2 && self.start.is_none()
    }

    pub(super) fn may_move(&self, to: State, ending: Option<Ending>) -> bool {
        use State::*;
        match (self.state, to, ending) {
            (Pending, Terminating, None) => self.start.is_some() && self.withdrawal.is_none(),
            (Terminating, Pending, None) => self.withdrawal.is_some(),
            (Terminating, AwaitingReplacement, None) => true,
            (AwaitingReplacement, Validating, None) | (Validating, Done, Some(Ending::Replaced)) => {
                self.replacement.is_some()
            }
            (Validating, AwaitingReplacement, None) | (AwaitingReplacement, Done, Some(Ending::NoReplacementOwed)) => {
                self.replacement.is_none()
            }
            (Pending, Done, Some(Ending::NoLongerStale)) => self.start.is_none(),
            (Pending | Terminating, Done, Some(Ending::LeftGroup)) => true,
            _ => false,
        }
    }

    /// What has been done to the old instance in AWS, unless it is being terminated.
    pub(super) fn outstanding(&self, ledger: &Ledger) -> Vec<String> {
        let id = &self.instance;
        let mut marks = Vec::new();
        if ledger.succeeded(&Call::Terminate(id.clone())) {
            return marks;
        }
        if self.raised_desired(ledger) {
            let surplus =
                self.replacement.as_ref().map_or_else(String::new, |surplus| format!("; {surplus} is the surplus"));
            marks.push(format!("group {}: desired capacity is one too high{surplus}", self.group));
        } else if self.method() == Some(Method::InheritedSurge)
            || ledger.may_have_applied(&Call::EnterStandby(id.clone()))
        {
            marks.push(format!("instance {id}: in Standby"));
        }
        let left: Option<&BTreeSet<Balancer>> = ledger.deregistered.get(id);
        marks.extend(left.map(|balancers| format!("instance {id}: out of {}", list(balancers))));
        marks
    }
}
