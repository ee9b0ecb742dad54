//! A roll's state, which is nothing but the fold of its events.

mod fold;
mod ledger;
mod status;
mod update;

use std::collections::{BTreeMap, BTreeSet};

pub use self::fold::IllegalEvent;
pub use self::ledger::{Attempt, Ledger, MarkedNode};
pub use self::status::{RollPhase, Status};
pub use self::update::Update;
use super::action::Call;
use super::actor::Actor;
use super::drift::Target;
use super::event::{Checkpoint, RollSpec, State};
use super::fleet::Role;
use super::halt::Halt;
use super::ids::{GroupName, InstanceId, RollId, Uid};
use super::marks::Mark;
use super::strategy::{Budget, Rules, Strategy};
use super::time::Timestamp;
use super::wait::{Subject, WaitKind};

#[derive(Clone, Debug, PartialEq)]
pub struct Roll {
    pub id: RollId,
    pub spec: RollSpec,
    /// The spec's, unless a resume changed it.
    pub strategy: Strategy,
    pub phase: RollPhase,
    /// Who started it, or last took it out of a pause or a halt.
    pub set_going_by: Actor,
    /// Who last gave it a runner, unless that runner has recorded its stop.
    pub run_by: Option<Actor>,
    pub started: Timestamp,
    pub last_event: Timestamp,
    pub identity: Option<Uid>,
    pub etcd: BTreeSet<String>,
    pub groups: BTreeMap<GroupName, GroupRun>,
    pub updates: BTreeMap<InstanceId, Update>,
    /// For each claimed replacement, the instance it replaces.
    pub claims: BTreeMap<InstanceId, InstanceId>,
    /// New instances that were claimed once, and are never claimed again.
    pub released: BTreeSet<InstanceId>,
    pub ledger: Ledger,
    pub deadlines: BTreeMap<Subject, BTreeMap<WaitKind, Deadline>>,
    pub checkpoints: BTreeSet<Checkpoint>,
    pub given_up: BTreeMap<Subject, String>,
    pub left_behind: Vec<String>,
    interrupted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupRun {
    pub role: Role,
    /// The pinned target.
    pub target: Target,
    /// The target before the latest replan, with the time of that replan.
    pub superseded: Option<(Target, Timestamp)>,
    /// The target that the operator accepted by resuming.
    pub accepted: Option<Target>,
    /// The operator resumed after a stale replacement, so those now running are replaced too.
    pub adopts_stale: bool,
    /// The healthy instance that showed the target to work.
    pub proof: Option<InstanceId>,
    /// An update of the group has begun.
    pub touched: bool,
    /// An update of the group has ended with a validated replacement.
    pub replaced_any: bool,
    pub finished: bool,
    /// How uneven the zones were when an update was last planned to even them out.
    pub unevenness: Option<u64>,
    /// The updates that are not Done.
    pub open: BTreeSet<InstanceId>,
    /// Those of them that have begun.
    pub begun: BTreeSet<InstanceId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Deadline {
    pub since: Timestamp,
    pub at: Timestamp,
    pub reason: String,
}

impl Roll {
    pub fn status(&self) -> Status {
        self.phase.status()
    }

    pub fn halt(&self) -> Option<&Halt> {
        match &self.phase {
            RollPhase::Halted(halt) | RollPhase::Paused { halt: Some(halt), .. } => Some(halt),
            _ => None,
        }
    }

    pub fn paused_by(&self) -> Option<&Actor> {
        if let RollPhase::Paused { by, .. } = &self.phase { Some(by) } else { None }
    }

    /// What the next runner takes over. `--cloudonly` as a way past an outage lasts for one run.
    pub fn standing_strategy(&self) -> Strategy {
        Strategy { cloud_only: self.strategy.cloud_only && self.spec.strategy.cloud_only, ..self.strategy.clone() }
    }

    pub fn open_updates<'a>(&'a self, group: &GroupName) -> impl Iterator<Item = &'a Update> + use<'a> {
        let open = self.groups.get(group).into_iter().flat_map(|run| &run.open);
        open.filter_map(|id| self.updates.get(id))
    }

    /// The group's updates that hold a slot.
    pub fn in_flight<'a>(&'a self, group: &GroupName) -> impl Iterator<Item = &'a Update> + use<'a> {
        self.groups.get(group).into_iter().flat_map(|run| &run.begun).filter_map(|id| self.updates.get(id))
    }

    pub fn groups_of(&self, role: Role) -> impl Iterator<Item = (&GroupName, &GroupRun)> {
        self.groups.iter().filter(move |(_, run)| run.role == role)
    }

    pub fn is_original(&self, group: &GroupName, instance: &InstanceId) -> bool {
        self.spec.groups.get(group).is_some_and(|planned| planned.instances.contains(instance))
    }

    pub fn short_name<'a>(&'a self, group: &'a GroupName) -> &'a str {
        self.spec.groups.get(group).map_or(group, |planned| &planned.short_name)
    }

    pub fn budget(&self, group: &GroupName) -> Budget {
        let planned = self.spec.groups.get(group);
        let (role, size) = planned.map_or((Role::ControlPlane, 0), |planned| (planned.role, planned.instances.len()));
        self.rules(group).budget(role, u32::try_from(size).unwrap_or(u32::MAX))
    }

    pub fn rules(&self, group: &GroupName) -> &Rules {
        self.strategy.rules_of(group, self.short_name(group))
    }

    /// The roll has taken the instance out of service or is about to, whatever a read still shows.
    pub fn is_leaving(&self, instance: &InstanceId) -> bool {
        self.updates.get(instance).is_some_and(|update| update.state == State::Terminating || update.gone)
            || self.ledger.may_have_marked(instance, Mark::Cordon)
            || self.ledger.may_have_applied(&Call::Terminate(instance.clone()))
    }

    /// The instance no longer fills desired capacity or serves a load balancer, or may not.
    pub fn is_sent_away(&self, instance: &InstanceId) -> bool {
        let surging = self.updates.get(instance).is_some_and(Update::replaces_first);
        let returned = self.ledger.succeeded(&Call::ExitStandby(instance.clone()));
        (surging && !returned) || self.is_leaving(instance)
    }

    /// Its replacement came first and its termination is acknowledged, so nothing waits for the rest of it.
    pub fn is_winding_down(&self, update: &Update) -> bool {
        let keeps_slot = |run: &GroupRun| self.strategy.keeps_slots(self.rules(&update.group), run.role);
        update.replaces_first()
            && (update.state > State::Terminating || self.ledger.succeeded(&Call::Terminate(update.instance.clone())))
            && !self.groups.get(&update.group).is_some_and(keeps_slot)
    }

    /// The update whose replacement this is, unless that update is Done.
    pub fn open_claim(&self, replacement: &InstanceId) -> Option<&Update> {
        self.updates.get(self.claims.get(replacement)?).filter(|update| update.state != State::Done)
    }

    /// Everything that the roll has changed and not put back.
    pub fn outstanding(&self) -> Vec<String> {
        let mut marks = self.ledger.outstanding();
        for update in self.updates.values().filter(|update| update.state <= State::Terminating) {
            marks.extend(update.outstanding(&self.ledger));
        }
        marks.extend(self.left_behind.iter().cloned());
        marks
    }
}
