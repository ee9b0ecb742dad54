//! A roll as `status` and the live view show it. The field names are a stable interface.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::admit::has_more_to_undo;
use super::changes::{Change, image_with_name};
use super::counts::Counts;
use super::decide::Waiting;
use super::drift::Reason;
use super::estimate::time_left;
use super::event::{Ending, State};
use super::fleet::Role;
use super::freeze::Freeze;
use super::halt::{Cause, Halt};
use super::ids::{ClusterName, GroupName, InstanceId, NodeName, RollId, WorkloadId};
use super::names::{NodeNames, label};
use super::remedy::{self, NextStep};
use super::state::{PhaseName, Roll, Status, Stop, Update};
use super::time::Timestamp;
use super::wait::Subject;

// A runner of the first release may be the one that answers, so every later field has a default.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub cluster: ClusterName,
    pub roll: RollId,
    pub status: Status,
    /// The process at work on it now, if one is.
    pub runner: Option<String>,
    pub started: Timestamp,
    pub started_by: String,
    /// The moment that the report describes.
    pub as_of: Timestamp,
    pub last_event: Timestamp,
    pub halt: Option<HaltReport>,
    pub paused_by: Option<String>,
    /// Absent unless a runner is rolling.
    pub seconds_left: Option<i64>,
    /// Waits that belong to no one update.
    pub waiting_for: Vec<String>,
    pub groups: Vec<GroupReport>,
    pub updates: Vec<UpdateReport>,
    /// What the roll has changed and not put back.
    pub marks: Vec<String>,
    /// Why an abort left some of them.
    pub gave_up: Vec<String>,
    /// Another roll finished its work, so it had nothing left to do or to undo.
    #[serde(default)]
    pub overtaken: bool,
    /// Why it was started, and why it was last paused or aborted, as far as anyone said.
    pub reason: Option<String>,
    pub stop_reason: Option<String>,
    /// When it last paused or halted.
    pub stopped_at: Option<Timestamp>,
    #[serde(default)]
    pub counts: Counts,
    /// Those that are planned only once `--before-role` has run for them, and so are in no count yet.
    #[serde(default)]
    pub roles_to_come: Vec<Role>,
    /// The commands that lead on. Empty while a runner is at work.
    #[serde(default)]
    pub next: Vec<NextStep>,
    /// What `replace` has asked for and is not done yet. A runner may be at those though the roll is paused or halted.
    #[serde(default)]
    pub requested: Vec<InstanceId>,
    /// Why the last `replace` during its pause or halt stopped short.
    pub failed_request: Option<HaltReport>,
    #[serde(default)]
    pub excluded: Vec<NodeReport>,
    /// Why there is no telling whether a runner on another machine is alive.
    pub runner_doubt: Option<String>,
    /// The settings in force, as flags.
    pub settings: Option<String>,
    /// `waiting_for`, with times.
    #[serde(default)]
    pub waits: Vec<WaitReport>,
    /// Those whose pods it has moved, and that do not serve again yet or are still soaking.
    #[serde(default)]
    pub workloads: Vec<WorkloadReport>,
    /// How many others it has moved and no longer waits for.
    #[serde(default)]
    pub workloads_done: usize,
    /// Why it is retreating, while it is.
    pub retreat: Option<String>,
    #[serde(default)]
    pub has_retreated: bool,
    /// Its pauses and halts, oldest first.
    #[serde(default)]
    pub stops: Vec<Stop>,
    /// What it has changed and put back.
    #[serde(default)]
    pub undone: Vec<String>,
    /// It was aborted, and another `abort` may put back more.
    #[serde(default)]
    pub may_abort_again: bool,
    /// What its upstreams had run, if the daemon promoted it.
    #[serde(default)]
    pub evidence: Vec<String>,
    #[serde(default)]
    pub overridden_freezes: Vec<Freeze>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WaitReport {
    pub what: String,
    pub since: Timestamp,
    pub deadline: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorkloadReport {
    pub workload: WorkloadId,
    /// When the roll last did something that its new pods depend on.
    pub since: Timestamp,
    /// The nodes that its pods have been asked to leave.
    pub moved_from: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeReport {
    pub instance: InstanceId,
    pub node: Option<NodeName>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HaltReport {
    pub cause: Cause,
    pub message: String,
    pub remedy: String,
    pub at: Option<Timestamp>,
    /// The hook or validation that failed, as the log names it.
    pub command: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GroupReport {
    pub name: GroupName,
    pub instance_group: String,
    pub role: Role,
    pub done: usize,
    pub total: usize,
    #[serde(default)]
    pub counts: Counts,
    /// What the roll changes in it.
    #[serde(default)]
    pub changes: Vec<Change>,
    /// Once the roll has ended: how many of its instances run which image.
    #[serde(default)]
    pub images: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UpdateReport {
    pub instance: InstanceId,
    pub group: GroupName,
    pub state: State,
    /// Absent only in the report of a runner from before there were phases.
    pub phase: Option<PhaseName>,
    pub in_flight: bool,
    pub replacement: Option<InstanceId>,
    pub ending: Option<Ending>,
    pub waiting_for: Option<String>,
    pub waiting_since: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
    pub node: Option<NodeName>,
    /// The states that it has been in since it began.
    pub timeline: Vec<Span>,
    pub replacement_node: Option<NodeName>,
    #[serde(default)]
    pub requested: bool,
    #[serde(default)]
    pub skipped: bool,
    #[serde(default)]
    pub put_back: bool,
    #[serde(default)]
    pub forced: bool,
    /// `--force-drain` has named it.
    #[serde(default)]
    pub may_be_forced: bool,
    /// Those that ended with the instance put back, oldest first.
    #[serde(default)]
    pub earlier_tries: Vec<TryReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TryReport {
    pub timeline: Vec<Span>,
    pub put_back: Timestamp,
}

impl UpdateReport {
    pub fn label(&self) -> String {
        label(&self.instance, self.node.as_ref())
    }

    /// Its state, and what has become of it.
    pub fn fate(&self) -> String {
        let new = self.replacement.as_ref().map(|new| label(new, self.replacement_node.as_ref()));
        let ending = match (self.ending, new) {
            (Some(Ending::Replaced), Some(new)) => Some(format!("replaced by {new}")),
            (ending, _) => ending.filter(|ending| *ending != Ending::Skipped).map(|ending| ending.to_string()),
        };
        // The later states have one phase each, of the same name.
        let phase = self.phase.filter(|_| self.in_flight && self.state <= State::Terminating);
        let remarks = [
            (self.requested, "requested"),
            (self.put_back, "put back"),
            (self.skipped, "skipped"),
            (self.forced, "forced"),
            (self.may_be_forced && !self.forced && self.state <= State::Terminating, "to be forced"),
        ];
        let remarks = remarks.into_iter().filter(|(holds, _)| *holds).map(|(_, words)| words.to_owned());
        let state = format!("{}{}", self.state, phase.map(|phase| format!(" ({phase})")).unwrap_or_default());
        Vec::from_iter([state].into_iter().chain(ending).chain(remarks)).join(", ")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Span {
    pub state: State,
    pub since: Timestamp,
}

/// A runner's name and what it is waiting for.
pub type Live<'a> = (&'a str, &'a BTreeMap<Subject, Waiting>);

impl Report {
    pub fn done(&self) -> usize {
        self.groups.iter().map(|group| group.done).sum()
    }

    /// The names of the nodes that it speaks of.
    pub fn names(&self) -> NodeNames {
        let mut names = NodeNames::default();
        for update in &self.updates {
            update.node.iter().for_each(|node| names.add(&update.instance, node));
            update.replacement.iter().zip(&update.replacement_node).for_each(|(id, node)| names.add(id, node));
        }
        names
    }

    /// How many instances of all its groups run which image.
    pub fn images(&self) -> BTreeMap<&str, u32> {
        let mut counts = BTreeMap::<&str, u32>::new();
        for (image, count) in self.groups.iter().flat_map(|group| &group.images) {
            let total = counts.entry(image).or_default();
            *total = total.saturating_add(*count);
        }
        counts
    }

    /// With no runner, the waits are the last that the journal recorded.
    pub fn new(roll: &Roll, live: Option<Live<'_>>, now: Timestamp) -> Self {
        let journaled = journaled_waits(roll);
        let waits = live.map_or(&journaled, |(_, waits)| waits);
        let mut by_group: BTreeMap<&GroupName, Vec<&Update>> = BTreeMap::new();
        for update in roll.updates.values() {
            by_group.entry(&update.group).or_default().push(update);
        }
        let mut runs: Vec<_> =
            roll.groups.iter().filter_map(|(name, run)| Some((name, run.role, by_group.get(name)?))).collect();
        runs.sort_by_key(|(_, role, _)| *role);
        let comparisons =
            || roll.spec.groups.values().map(|it| &it.comparison).chain(roll.groups.values().map(|it| &it.comparison));
        let image_names = comparisons().flat_map(|comparison| comparison.image_names.clone()).collect();
        let groups = runs.iter().map(|&(name, role, updates)| GroupReport {
            name: name.clone(),
            instance_group: roll.short_name(name).to_owned(),
            role,
            done: updates.iter().filter(|update| update.state() == State::Done).count(),
            total: updates.len(),
            counts: Counts::of_updates(roll, updates.iter().copied()),
            changes: roll.groups.get(name).map(|group| group.comparison.changes.clone()).unwrap_or_default(),
            images: (roll.images.get(name).into_iter().flatten())
                .map(|(image, count)| (image_with_name(image, &image_names), *count))
                .collect(),
        });
        let others =
            waits.iter().filter(|(subject, _)| !matches!(subject, Subject::Update(_)) && !roll.status().is_final());
        let mut own_waits = Vec::<WaitReport>::new();
        for (subject, Waiting { reason, since, deadline, .. }) in others {
            let what = format!("{subject} waits for {reason}");
            // The roll's end and the following of workloads may wait for the same.
            if own_waits.iter().all(|wait| wait.what != what) {
                own_waits.push(WaitReport { what, since: *since, deadline: *deadline });
            }
        }
        Self {
            cluster: roll.spec.cluster.clone(),
            roll: roll.id.clone(),
            status: roll.standing_phase().status(),
            runner: live.map(|(runner, _)| runner.to_owned()),
            started: roll.started,
            started_by: roll.spec.by.to_string(),
            as_of: now.max(roll.last_event),
            last_event: roll.last_event,
            halt: roll.halt().map(|halt| halt_report(roll, halt, roll.halted_at)),
            paused_by: roll.paused_by().map(ToString::to_string),
            seconds_left: live
                .filter(|_| roll.standing_phase().status() == Status::Running)
                .map(|_| time_left(roll, now).as_secs()),
            waiting_for: own_waits.iter().map(|wait| wait.what.clone()).collect(),
            groups: groups.collect(),
            updates: runs
                .iter()
                .flat_map(|(.., updates)| *updates)
                .map(|update| update_report(roll, update, waits))
                .collect(),
            overtaken: roll.is_overtaken,
            marks: roll.outstanding(),
            gave_up: roll.given_up.values().cloned().collect(),
            reason: roll.spec.reason.clone(),
            stop_reason: roll.stop_reason.clone(),
            stopped_at: roll.stopped_at,
            counts: Counts::of(roll),
            roles_to_come: Role::ALL.into_iter().filter(|role| !roll.is_prepared(*role)).collect(),
            next: if live.is_some() && roll.status().is_active() { Vec::new() } else { remedy::next_steps(roll) },
            requested: roll.standing_requests().filter(|_| !roll.status().is_final()).cloned().collect(),
            failed_request: roll.failed_request.as_ref().map(|halt| halt_report(roll, halt, None)),
            excluded: (roll.spec.selection.excluded_instances.iter())
                .filter(|id| !roll.updates.contains_key(id))
                .map(|id| NodeReport { instance: id.clone(), node: roll.names.get(id).cloned() })
                .collect(),
            runner_doubt: None,
            settings: Some(roll.strategy.to_string()),
            waits: own_waits,
            workloads: followed_workloads(roll),
            workloads_done: roll.following.served.keys().filter(|id| !roll.following.awaited.contains_key(id)).count(),
            retreat: roll.retreat.as_ref().map(|retreat| retreat.why.clone()),
            has_retreated: roll.has_retreated,
            stops: roll.past.stops.clone(),
            undone: roll.past.undone.iter().cloned().collect(),
            may_abort_again: has_more_to_undo(roll),
            evidence: roll.evidence.iter().map(ToString::to_string).collect(),
            overridden_freezes: roll.overridden_freezes.clone(),
        }
    }
}

fn followed_workloads(roll: &Roll) -> Vec<WorkloadReport> {
    let followed = roll.following.awaited.iter().filter(|(_, follow)| roll.follows_pods(&follow.group));
    let reports = followed.map(|(id, follow)| WorkloadReport {
        workload: id.clone(),
        since: follow.since,
        moved_from: follow.sources.keys().map(|instance| roll.names.name(instance).to_owned()).collect(),
    });
    reports.collect()
}

fn halt_report(roll: &Roll, halt: &Halt, at: Option<Timestamp>) -> HaltReport {
    HaltReport {
        cause: halt.cause,
        message: halt.message.clone(),
        remedy: remedy::advice(roll, halt).to_owned(),
        at,
        command: remedy::failed_script(roll, halt).and_then(|call| call.script_name()),
    }
}

fn journaled_waits(roll: &Roll) -> BTreeMap<Subject, Waiting> {
    let latest = roll.deadlines.iter().filter_map(|(subject, waits)| {
        let (&kind, wait) = waits.iter().max_by_key(|(_, wait)| wait.since)?;
        Some((
            subject.clone(),
            Waiting { kind, reason: wait.reason.as_str().into(), since: wait.since, deadline: Some(wait.at) },
        ))
    });
    latest.collect()
}

fn spans(timeline: &[(State, Timestamp)]) -> Vec<Span> {
    timeline.iter().map(|&(state, since)| Span { state, since }).collect()
}

fn update_report(roll: &Roll, update: &Update, waits: &BTreeMap<Subject, Waiting>) -> UpdateReport {
    let open = update.state() != State::Done && !roll.status().is_final();
    let wait = waits.get(&Subject::Update(update.instance.clone())).filter(|_| open);
    let in_flight = open && update.run().is_some();
    let otherwise = if in_flight { "the roll to go on" } else { "its turn" };
    UpdateReport {
        instance: update.instance.clone(),
        group: update.group.clone(),
        state: update.state(),
        phase: Some((&update.phase).into()),
        in_flight,
        replacement: update.replacement().cloned(),
        ending: update.ending(),
        waiting_for: open.then(|| wait.map_or(otherwise, |wait| &*wait.reason).to_owned()),
        waiting_since: wait.map(|wait| wait.since),
        deadline: wait.and_then(|wait| wait.deadline),
        node: roll.names.get(&update.instance).cloned(),
        replacement_node: update.replacement().and_then(|id| roll.names.get(id)).cloned(),
        requested: update.reason == Reason::Requested,
        skipped: update.is_left_stale() && !roll.is_terminated(&update.instance),
        put_back: update.is_put_back(),
        forced: update.was_forced(),
        may_be_forced: update.may_be_forced && (open || update.was_forced()),
        timeline: spans(&update.timeline),
        earlier_tries: (update.tries.timelines.iter())
            .map(|(timeline, put_back)| TryReport { timeline: spans(timeline), put_back: *put_back })
            .collect(),
    }
}
