//! A roll as `status` and the live view show it. The field names are a stable interface.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::decide::Waiting;
use super::estimate::time_left;
use super::event::{Ending, State};
use super::fleet::Role;
use super::halt::Cause;
use super::ids::{ClusterName, GroupName, InstanceId, NodeName, RollId};
use super::state::{PhaseName, Roll, Status, Update};
use super::time::Timestamp;
use super::wait::Subject;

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
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HaltReport {
    pub cause: Cause,
    pub message: String,
    pub remedy: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GroupReport {
    pub name: GroupName,
    pub instance_group: String,
    pub role: Role,
    pub done: usize,
    pub total: usize,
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
        let groups = runs.iter().map(|&(name, role, updates)| GroupReport {
            name: name.clone(),
            instance_group: roll.short_name(name).to_owned(),
            role,
            done: updates.iter().filter(|update| update.state() == State::Done).count(),
            total: updates.len(),
        });
        let others =
            waits.iter().filter(|(subject, _)| !matches!(subject, Subject::Update(_)) && !roll.status().is_final());
        let mut waiting_for = Vec::new();
        for wait in others.map(|(subject, waiting)| format!("{subject} waits for {}", waiting.reason)) {
            // The roll's end and the following of workloads may wait for the same.
            if !waiting_for.contains(&wait) {
                waiting_for.push(wait);
            }
        }
        Self {
            cluster: roll.spec.cluster.clone(),
            roll: roll.id.clone(),
            status: roll.status(),
            runner: live.map(|(runner, _)| runner.to_owned()),
            started: roll.started,
            started_by: roll.spec.by.to_string(),
            as_of: now.max(roll.last_event),
            last_event: roll.last_event,
            halt: roll.halt().map(|halt| HaltReport {
                cause: halt.cause,
                message: halt.message.clone(),
                remedy: halt.cause.remedy().to_owned(),
            }),
            paused_by: roll.paused_by().map(ToString::to_string),
            seconds_left: live.filter(|_| roll.status() == Status::Running).map(|_| time_left(roll, now).as_secs()),
            waiting_for,
            groups: groups.collect(),
            updates: runs
                .iter()
                .flat_map(|(.., updates)| *updates)
                .map(|update| update_report(roll, update, waits))
                .collect(),
            overtaken: roll.is_overtaken,
            marks: roll.outstanding(),
            gave_up: roll.given_up.values().cloned().collect(),
        }
    }
}

fn journaled_waits(roll: &Roll) -> BTreeMap<Subject, Waiting> {
    let latest = roll.deadlines.iter().filter_map(|(subject, waits)| {
        let wait = waits.values().max_by_key(|wait| wait.since)?;
        Some((subject.clone(), Waiting { reason: wait.reason.clone(), since: wait.since, deadline: Some(wait.at) }))
    });
    latest.collect()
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
        waiting_for: open.then(|| wait.map_or(otherwise, |wait| &wait.reason).to_owned()),
        waiting_since: wait.map(|wait| wait.since),
        deadline: wait.and_then(|wait| wait.deadline),
        node: update.run().and_then(|run| run.baseline.node.clone()),
        timeline: update.timeline.iter().map(|&(state, since)| Span { state, since }).collect(),
    }
}
