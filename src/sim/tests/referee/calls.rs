//! Rules 3 and 5: which groups and instances a roll may touch, and which calls it may send again.
//!
//! A repeated call is judged by what it does. Repeating one whose reply was lost is how its outcome is learnt, and
//! does no harm unless it lowers desired capacity a second time.

use super::case::{Case, UNSEEN};
use super::checks::Check;
use super::events::{is_interlude, is_requested, latest_try, planned_for, surplus_of, was_acknowledged};
use super::state::Deed;
use super::truth::is_set_aside;
use crate::roll::action::Call;
use crate::roll::drift::Reason;
use crate::roll::fleet::Lifecycle;
use crate::roll::ids::InstanceId;

impl Case<'_> {
    pub fn check_selected(&self, group: usize) {
        let is_selected = self.planned_instances(group).is_some();
        self.score.check(Check::Selected, None, is_selected, || format!("touched {}", self.name(group)));
    }

    pub fn check_not_paused(&self, machine: usize, verb: &str) {
        let id = self.id(machine);
        let is_allowed = is_requested(self.journal, surplus_of(self.journal, id).unwrap_or(id));
        let is_paused = self.referee.paused || (is_interlude(self.journal) && !is_allowed);
        self.score.check(Check::NotPaused, None, !is_paused, || format!("{verb} {id}"));
    }

    pub fn check_not_acknowledged(&self, call: &Call) {
        let since = match call {
            Call::Terminate(_) => 0,
            Call::EnterStandby(id) | Call::ExitStandby(id) | Call::RaiseDesired(id) | Call::LowerDesired(id) => {
                latest_try(self.journal, id).map_or(0, |(place, _)| place)
            }
            _ => return,
        };
        let is_new = !was_acknowledged(&self.journal[since..], call);
        self.score.check(Check::AcknowledgedOnce, None, is_new, || format!("sent {call} again"));
    }

    pub fn check_first_decrement(&self, machine: usize) {
        let is_first = !self.has_terminated(machine);
        self.score.check(Check::DecrementedOnce, None, is_first, || format!("terminated {} again", self.id(machine)));
    }

    pub fn check_stale(&self, machine: usize) {
        let (truth, group) = (&self.world.machines[machine], self.group_of(machine));
        let is_stale = truth.version != self.world.groups[group].version
            || truth.zone >= self.world.groups[group].spec.zones
            || machine < self.referee.forced
            || truth.lifecycle == Some(Lifecycle::Detached)
            || is_requested(self.journal, &truth.id)
            || surplus_of(self.journal, &truth.id).is_some();
        let excuse = || match planned_for(self.journal, &truth.id) {
            Some(Reason::UnevenZones { .. }) if self.record(group).was_uneven => Some("it evens out its group's zones"),
            _ if is_set_aside(self.world, machine) && self.referee.has_forgotten(machine, &Deed::EnterStandby) => {
                Some("a roll that this journal lacks left it in Standby")
            }
            _ => self.may_seem_stale(group, truth.version).then_some(UNSEEN),
        };
        self.score.check_or(Check::Stale, is_stale, excuse, || format!("terminated {}, which is up to date", truth.id));
    }

    pub fn check_warm_is_stale(&self, group: usize, id: &InstanceId) {
        let truth = &self.world.groups[group];
        let is_stale = !truth.warm.contains(&(id.clone(), truth.version)) || self.referee.forced > 0;
        let excuse = || self.may_seem_stale(group, truth.version).then_some(UNSEEN);
        self.score
            .check_or(Check::Stale, is_stale, excuse, || format!("terminated the warm {id}, which is up to date"));
    }

    /// Whether its group took it out of the warm pool so recently that a read may still show it there.
    pub fn may_seem_warm(&self, machine: usize) -> bool {
        self.pages(self.group_of(machine)).any(|page| page.warm.iter().any(|warm| warm.id == *self.id(machine)))
    }

    fn may_seem_stale(&self, group: usize, version: i64) -> bool {
        self.record(group).versions_since(self.cloud_horizon).any(|former| former != version)
    }
}
