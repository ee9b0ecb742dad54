//! What is known of one roll, and the questions that the decider asks of it.

use std::collections::{BTreeMap, BTreeSet};

use super::following::Following;
use super::ledger::{Attempt, Ledger};
use super::past::Past;
use super::phase::Phase;
use super::status::{RollPhase, Status};
use super::update::Update;
use crate::roll::action::{Action, Call, CloudAction, Via};
use crate::roll::actor::Actor;
use crate::roll::changes::Comparison;
use crate::roll::drift::Target;
use crate::roll::etcd::EtcdPods;
use crate::roll::event::{Checkpoint, PlannedGroup, RollSpec, State};
use crate::roll::fleet::Role;
use crate::roll::freeze::Freeze;
use crate::roll::halt::Halt;
use crate::roll::ids::{GroupName, InstanceId, RollId, Uid, WorkloadId};
use crate::roll::marks::Mark;
use crate::roll::names::NodeNames;
use crate::roll::promotion::Evidence;
use crate::roll::strategy::{Budget, Rules, Strategy};
use crate::roll::time::{Duration, Timestamp};
use crate::roll::wait::{Subject, WaitKind};

#[derive(Clone, Debug, PartialEq)]
pub struct Roll {
    pub id: RollId,
    pub spec: RollSpec,
    /// The settings in force: those that it began with, unless a resume or an abort changed them.
    pub strategy: Strategy,
    pub phase: RollPhase,
    /// Who started it, or last took it out of a pause or a halt.
    pub set_going_by: Actor,
    /// Who last gave it a runner, unless that runner has recorded its stop.
    pub run_by: Option<Actor>,
    pub started: Timestamp,
    pub last_event: Timestamp,
    /// When it last paused or halted, and when it last halted.
    pub stopped_at: Option<Timestamp>,
    pub halted_at: Option<Timestamp>,
    /// The reason that came with the latest pause or abort.
    pub stop_reason: Option<String>,
    pub names: NodeNames,
    /// The roles that need no `--before-role` command any more.
    pub prepared: BTreeSet<Role>,
    /// The open updates that `replace` has asked for. They go before all others.
    pub requested: BTreeSet<InstanceId>,
    /// Earlier requests that the latest `replace` in a stopped roll did not name. They wait for `resume`.
    pub deferred: BTreeSet<InstanceId>,
    pub interlude: Option<Interlude>,
    /// Why the latest interlude stopped short.
    pub failed_request: Option<Halt>,
    /// An interlude has failed or has accepted a moved target, so only a person's `resume` goes on.
    pub needs_consent: bool,
    /// For each group, how many instances ran which image as the roll ended.
    pub images: BTreeMap<GroupName, BTreeMap<String, u32>>,
    /// The Kubernetes cluster that was found to run on these groups.
    pub identity: Option<Uid>,
    pub etcd: EtcdPods,
    pub groups: BTreeMap<GroupName, GroupProgress>,
    pub updates: BTreeMap<InstanceId, Update>,
    /// The updates that are in the Draining phase.
    pub draining: BTreeSet<InstanceId>,
    /// How long the latest drain took, up to its termination.
    pub latest_drain: Duration,
    /// For each claimed replacement, the instance that it replaces.
    pub claims: BTreeMap<InstanceId, InstanceId>,
    /// Replacements that were lost. A lagging read may still show one, and it must not be claimed again.
    pub released: BTreeSet<InstanceId>,
    pub ledger: Ledger,
    pub following: Following,
    /// Present from the failure of a proof until the halt that ends the retreat.
    pub retreat: Option<Retreat>,
    pub has_retreated: bool,
    pub deadlines: BTreeMap<Subject, BTreeMap<WaitKind, Deadline>>,
    /// The points at which the roll has already paused for approval.
    pub checkpoints: BTreeSet<Checkpoint>,
    /// What an abort or a retreat could not undo, and why.
    pub given_up: BTreeMap<Subject, String>,
    /// Changes that can never be put back as they were, in words.
    pub left_behind: Vec<String>,
    /// Someone else finished its work while no runner was watching.
    pub is_overtaken: bool,
    /// The freezes that do not bind it.
    pub overridden_freezes: Vec<Freeze>,
    /// Why the daemon took its images for proved.
    pub evidence: Vec<Evidence>,
    pub past: Past,
    /// A signal stopped the last runner, as opposed to a crash.
    pub(super) interrupted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupProgress {
    pub role: Role,
    /// What the group is being rolled to. It stays pinned when the group's launch template moves.
    pub target: Target,
    /// How its instances differed from that, when it was pinned.
    pub comparison: Comparison,
    /// It is outside the roll's selection, and is here only for the instances that `replace` has asked for.
    pub is_on_request: bool,
    /// The target before the latest replan, with the time of that replan.
    pub superseded: Option<(Target, Timestamp)>,
    /// The moved target that an operator accepted by resuming.
    pub accepted: Option<Target>,
    /// An operator resumed after a stale replacement, so those now running are replaced too.
    pub adopts_stale: bool,
    /// The healthy instance that showed the target to boot.
    pub proof: Option<InstanceId>,
    /// The canary's pods have shown the target to work, so other nodes may drain.
    pub is_image_proved: bool,
    /// The workloads that have soaked on the target. Any other keeps its old node until it has.
    pub proved_for: BTreeSet<WorkloadId>,
    /// The targets from which the roll has retreated.
    pub rejected: Vec<Target>,
    /// The AMI of each target that has ever been among those.
    pub suspect_images: Vec<(Target, String)>,
    /// How many instances may surge at once, while a shortage keeps that below the budget.
    pub narrowed_to: Option<u32>,
    /// An update of the group has begun.
    pub touched: bool,
    /// An update of the group has ended with a validated replacement.
    pub replaced_any: bool,
    pub finished: bool,
    /// How uneven the zones were when an update was last planned to even them out.
    pub unevenness: Option<u64>,
    /// The updates that are not Done.
    pub open: BTreeSet<InstanceId>,
    /// Those of them that have left the queue.
    pub begun: BTreeSet<InstanceId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Retreat {
    /// Absent if it was the validation command that failed, or an alert that fired.
    pub workload: Option<WorkloadId>,
    pub for_alert: bool,
    pub why: String,
    /// The groups whose targets are to blame.
    pub rejected: BTreeSet<GroupName>,
    /// Their instances on those targets, which failing pods are to leave.
    pub avoided: BTreeSet<InstanceId>,
    /// How often failing pods have been evicted from each.
    pub rounds: BTreeMap<InstanceId, u32>,
    /// How the workloads fare now, once nothing but marks is left to undo.
    pub outcome: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Deadline {
    pub since: Timestamp,
    pub at: Timestamp,
    pub reason: String,
}

impl GroupProgress {
    pub(super) fn new(planned: &PlannedGroup) -> Self {
        Self {
            role: planned.role,
            target: planned.target.clone(),
            comparison: planned.comparison.clone(),
            is_on_request: false,
            superseded: None,
            accepted: None,
            adopts_stale: false,
            proof: None,
            is_image_proved: false,
            proved_for: BTreeSet::new(),
            rejected: Vec::new(),
            suspect_images: Vec::new(),
            narrowed_to: None,
            touched: false,
            replaced_any: false,
            finished: planned.stale_warm.is_empty(),
            unevenness: None,
            open: BTreeSet::new(),
            begun: BTreeSet::new(),
        }
    }

    pub(super) fn forget_proofs(&mut self) {
        (self.proof, self.is_image_proved) = (None, false);
        self.proved_for.clear();
    }
}

/// What the roll goes back to once the requested nodes are done. `requests.rs` explains.
#[derive(Clone, Debug, PartialEq)]
pub struct Interlude {
    pub phase: RollPhase,
    pub strategy: Strategy,
}

impl Roll {
    pub(super) fn new(id: RollId, spec: &RollSpec, at: Timestamp) -> Self {
        let mut names = NodeNames::default();
        spec.groups.values().flat_map(|group| &group.nodes).for_each(|(instance, node)| names.add(instance, node));
        Self {
            id,
            spec: spec.clone(),
            strategy: spec.strategy.clone(),
            phase: RollPhase::Running,
            set_going_by: spec.by.clone(),
            run_by: Some(spec.by.clone()),
            started: at,
            last_event: at,
            stopped_at: None,
            halted_at: None,
            stop_reason: None,
            names,
            prepared: BTreeSet::new(),
            requested: BTreeSet::new(),
            deferred: BTreeSet::new(),
            interlude: None,
            failed_request: None,
            needs_consent: false,
            images: BTreeMap::new(),
            identity: None,
            etcd: EtcdPods::default(),
            groups: spec.groups.iter().map(|(name, planned)| (name.clone(), GroupProgress::new(planned))).collect(),
            updates: BTreeMap::new(),
            draining: BTreeSet::new(),
            latest_drain: Duration::ZERO,
            claims: BTreeMap::new(),
            released: BTreeSet::new(),
            ledger: Ledger::default(),
            following: Following::default(),
            retreat: None,
            has_retreated: false,
            deadlines: BTreeMap::new(),
            checkpoints: BTreeSet::new(),
            given_up: BTreeMap::new(),
            left_behind: Vec::new(),
            is_overtaken: false,
            overridden_freezes: Vec::new(),
            evidence: Vec::new(),
            past: Past::default(),
            interrupted: false,
        }
    }

    pub fn status(&self) -> Status {
        self.phase.status()
    }

    pub fn halt(&self) -> Option<&Halt> {
        match self.standing_phase() {
            RollPhase::Halted(halt) | RollPhase::Paused { halt: Some(halt), .. } => Some(halt),
            _ => None,
        }
    }

    pub fn paused_by(&self) -> Option<&Actor> {
        if let RollPhase::Paused { by, .. } = self.standing_phase() { Some(by) } else { None }
    }

    pub fn is_bound_by(&self, freeze: &Freeze) -> bool {
        !self.overridden_freezes.contains(freeze)
    }

    /// The settings that the next runner takes over. `--cloudonly` as a way past an outage lasts for one run.
    pub fn standing_strategy(&self) -> Strategy {
        let strategy = self.interlude.as_ref().map_or(&self.strategy, |interlude| &interlude.strategy);
        Strategy { cloud_only: strategy.cloud_only && self.spec.strategy.cloud_only, ..strategy.clone() }
    }

    /// Whether the role's groups may be planned and rolled: `--before-role` has run for it, or need not.
    pub fn is_prepared(&self, role: Role) -> bool {
        self.strategy.before_role.is_none()
            || self.prepared.contains(&role)
            || self.groups_of(role).all(|(_, group)| group.is_on_request)
    }

    /// Whether the instance is as good as on the target, under `--skip-identical`.
    pub fn spares_as_identical(&self, group: &GroupName, instance: &InstanceId) -> bool {
        self.strategy.skip_identical
            && self.groups.get(group).is_some_and(|progress| progress.comparison.identical.contains(instance))
    }

    pub fn rules(&self, group: &GroupName) -> &Rules {
        self.strategy.rules_of(group, self.short_name(group))
    }

    pub fn budget(&self, group: &GroupName) -> Budget {
        let planned = self.spec.groups.get(group);
        let (role, size) = planned.map_or((Role::ControlPlane, 0), |planned| (planned.role, planned.instances.len()));
        self.rules(group).budget(role, u32::try_from(size).unwrap_or(u32::MAX))
    }

    /// The group's surge slots: those of its budget, or fewer during a shortage.
    pub fn surge_width(&self, group: &GroupName) -> u32 {
        let narrowed_to = self.groups.get(group).and_then(|progress| progress.narrowed_to);
        self.budget(group).surge.min(narrowed_to.unwrap_or(u32::MAX))
    }

    pub fn is_narrowed(&self, group: &GroupName) -> bool {
        self.groups.get(group).is_some_and(|progress| progress.narrowed_to.is_some())
    }

    pub fn short_name<'a>(&'a self, group: &'a GroupName) -> &'a str {
        self.spec.groups.get(group).map_or(group, |planned| &planned.short_name)
    }

    pub fn groups_of(&self, role: Role) -> impl Iterator<Item = (&GroupName, &GroupProgress)> {
        self.groups.iter().filter(move |(_, progress)| progress.role == role)
    }

    pub fn open_updates<'a>(&'a self, group: &GroupName) -> impl Iterator<Item = &'a Update> + use<'a> {
        self.groups.get(group).into_iter().flat_map(|progress| &progress.open).filter_map(|id| self.updates.get(id))
    }

    /// The group's updates that have left the queue and are not Done.
    pub fn in_flight<'a>(&'a self, group: &GroupName) -> impl Iterator<Item = &'a Update> + use<'a> {
        self.groups.get(group).into_iter().flat_map(|progress| &progress.begun).filter_map(|id| self.updates.get(id))
    }

    pub fn in_flight_of(&self, role: Role) -> impl Iterator<Item = &Update> {
        self.groups_of(role).flat_map(|(_, progress)| &progress.begun).filter_map(|id| self.updates.get(id))
    }

    /// The group's updates that have asked for an extra instance, and have yet to give up the old one.
    pub fn surges<'a>(&'a self, group: &GroupName) -> impl Iterator<Item = &'a Update> + use<'a> {
        self.active(group).filter(|update| {
            update.replaces_first() && matches!(update.phase, Phase::Surging { .. } | Phase::Draining { .. })
        })
    }

    /// The updates that are draining, and being worked on.
    pub fn active_drains(&self) -> impl Iterator<Item = &Update> {
        self.draining.iter().filter_map(|id| self.updates.get(id)).filter(|update| !self.is_dormant(update))
    }

    /// The update whose replacement this is, unless that update is Done.
    pub fn open_claim(&self, replacement: &InstanceId) -> Option<&Update> {
        self.updates.get(self.claims.get(replacement)?).filter(|update| update.state() != State::Done)
    }

    /// Whether a healthy instance has shown that the group's target boots.
    pub fn is_proven(&self, group: &GroupName) -> bool {
        self.groups.get(group).is_some_and(|progress| progress.proof.is_some())
    }

    pub fn follows_pods(&self, group: &GroupName) -> bool {
        self.rules(group).follow_pods && !self.strategy.cloud_only
    }

    /// Whether a canary has yet to prove the group's image. With nothing to judge an image by, none is needed.
    pub fn needs_canary(&self, group: &GroupName) -> bool {
        let has_own_checks = self.strategy.validation_command.is_some() || self.strategy.watches_alerts();
        self.groups.get(group).is_some_and(|progress| progress.role.has_nodes() && !progress.is_image_proved)
            && (self.follows_pods(group) || (has_own_checks && !self.strategy.cloud_only))
    }

    /// Whether every update in flight is being put back, as in an abort or a retreat.
    pub fn is_undoing_all(&self) -> bool {
        self.status() == Status::Aborting || self.retreat.is_some()
    }

    /// Whether the instance was in its group when the roll was planned.
    pub fn is_original(&self, group: &GroupName, instance: &InstanceId) -> bool {
        self.spec.groups.get(group).is_some_and(|planned| planned.instances.contains(instance))
    }

    /// Whether the roll still means to replace the update's instance.
    pub fn is_going_ahead(&self, update: &Update) -> bool {
        self.status() == Status::Running
            && self.retreat.is_none()
            && !matches!(update.phase, Phase::Undoing { .. } | Phase::Done { .. })
            && !update.is_given_up()
            && !update.is_skipped
    }

    /// Whether an abort has given up on putting the update's instance back.
    pub fn has_given_up_on(&self, update: &Update) -> bool {
        self.given_up.contains_key(&Subject::Update(update.instance.clone()))
    }

    pub fn is_gone(&self, instance: &InstanceId) -> bool {
        self.updates.get(instance).is_some_and(Update::is_gone)
    }

    /// Whether the instance is gone, or AWS has accepted its termination.
    pub fn is_terminated(&self, instance: &InstanceId) -> bool {
        self.ledger.succeeded(&Call::Terminate(instance.clone()))
            || self
                .updates
                .get(instance)
                .is_some_and(|it| it.is_gone() || matches!(it.phase, Phase::ShuttingDown { .. }))
    }

    /// Whether the roll has taken the instance out of service or is about to, whatever a read still shows.
    pub fn is_leaving(&self, instance: &InstanceId) -> bool {
        self.updates.get(instance).is_some_and(|update| update.state() == State::Terminating || update.is_gone())
            || self.ledger.may_have_marked(instance, Mark::Cordon)
            || (self.ledger.may_have_applied(&Call::Terminate(instance.clone()))
                && !self.has_outlived_its_warm_pool(instance))
    }

    /// For a member of a group: whether the roll tried to terminate it in the warm pool, and got no reply. A group
    /// takes no terminated instance into service, so that request was lost.
    pub fn has_outlived_its_warm_pool(&self, instance: &InstanceId) -> bool {
        let is_lost = |attempt: &Attempt| {
            attempt.in_doubt && matches!(attempt.action, Action::Cloud(CloudAction::Terminate { via: Via::Ec2, .. }))
        };
        !self.updates.contains_key(instance)
            && self.ledger.attempt(&Call::Terminate(instance.clone())).is_some_and(is_lost)
    }

    /// As `is_leaving`, or the instance is only staying until its surge replacement is healthy.
    pub fn is_leaving_or_surging(&self, instance: &InstanceId) -> bool {
        let surging = self.updates.get(instance).is_some_and(Update::replaces_first);
        let returned = self.ledger.succeeded(&Call::ExitStandby(instance.clone()));
        (surging && !returned) || self.is_leaving(instance)
    }

    /// Whether the update's replacement came first and AWS has accepted the termination, so that nothing needs to
    /// wait for the rest of it.
    pub fn is_winding_down(&self, update: &Update) -> bool {
        let keeps_slot = |group: &GroupProgress| self.strategy.keeps_slots(self.rules(&update.group), group.role);
        update.replaces_first()
            && (update.state() > State::Terminating || matches!(update.phase, Phase::ShuttingDown { .. }))
            && !self.groups.get(&update.group).is_some_and(keeps_slot)
    }

    /// Whether a group cannot replace a dead instance, or a pod is out of its ReplicaSet.
    pub fn has_urgent_marks(&self) -> bool {
        self.ledger.groups_that_cannot_heal().next().is_some()
            || (!self.ledger.released_pods.is_empty() && !self.strategy.cloud_only)
    }

    /// Everything that the roll has changed and not put back.
    pub fn outstanding(&self) -> Vec<String> {
        let mut marks = self.ledger.outstanding();
        for update in self.updates.values().filter(|update| update.state() <= State::Terminating) {
            marks.extend(update.outstanding(&self.ledger));
        }
        marks.extend(self.left_behind.iter().cloned());
        marks
    }
}
