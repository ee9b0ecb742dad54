//! Finding what is stale, and making a plan and a roll's first events of it.

use std::collections::{BTreeMap, BTreeSet};

use super::cost::Cost;
use super::document::{GroupSummary, Plan, PlannedUpdate, SkippedGroup, Workloads};
use crate::roll::actor::Actor;
use crate::roll::changes::{self, Comparison};
use crate::roll::cluster::{ClusterView, Host};
use crate::roll::drift::Reason;
use crate::roll::event::{Access, Event, Membership, PlannedGroup, RollSpec};
use crate::roll::fleet::{Fleet, Group, GroupMarks, Instance, Lifecycle};
use crate::roll::ids::{ClusterName, GroupName, InstanceId};
use crate::roll::pace::{Pace, Source};
use crate::roll::selection::Selection;
use crate::roll::strategy::{Strategy, SurgeBy};
use crate::roll::text::list;
use crate::roll::time::Timestamp;
use crate::roll::world::{CloudScope, CloudView, Machine};

/// Why an instance that was there when the roll began must go, flags aside.
pub fn standing_reason(drift: Option<Reason>, instance: &Instance, host: Option<Host<'_>>) -> Option<Reason> {
    if instance.lifecycle == Lifecycle::Detached {
        return Some(Reason::Detached);
    }
    let annotated = host.is_some_and(|host| host.node.needs_update);
    let ours = host.is_some_and(|host| !host.node.marks.ours.is_empty());
    drift
        .or_else(|| annotated.then_some(Reason::Annotated))
        .or_else(|| (ours && instance.lifecycle.is_set_aside()).then_some(Reason::LeftInStandby))
}

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub cluster: &'a ClusterName,
    pub cloud: &'a CloudView,
    /// Absent when Kubernetes is not read.
    pub view: Option<&'a ClusterView>,
    pub selection: &'a Selection,
    pub strategy: &'a Strategy,
    /// As the cluster's latest roll left them.
    pub paces: &'a BTreeMap<GroupName, Pace>,
    pub now: Timestamp,
}

/// How many instances of a group are asked for their launch time, to tell how long a boot takes.
const BOOTS_TIMED: usize = 5;

/// What a plan needs to have read besides the fleet.
pub fn scope(fleet: &Fleet, selection: &Selection) -> CloudScope {
    let picked = || fleet.groups().filter(|group| selection.picks_group(group));
    let dated = picked().flat_map(|group| {
        let goes_by_age = selection.max_age.is_some() || selection.refreshed.contains_key(&group.name);
        group.instances.live().take(if goes_by_age { usize::MAX } else { BOOTS_TIMED })
    });
    let mut scope = CloudScope {
        machines: dated.map(|instance| instance.id.clone()).collect(),
        details: picked().filter(|group| !group.balancers.is_empty()).map(|group| group.name.clone()).collect(),
        warm_pools: picked().filter(|group| group.has_warm_pool).map(|group| group.name.clone()).collect(),
        targets: picked().flat_map(|group| &group.balancers).cloned().collect(),
        ..CloudScope::default()
    };
    picked().for_each(|group| scope.add(&changes::scope(group)));
    scope
}

impl Planner<'_> {
    pub fn plan(&self) -> Plan {
        let fleet = &self.cloud.fleet;
        let skipped =
            fleet.skipped.iter().map(|(group, reason)| SkippedGroup { group: group.clone(), reason: reason.clone() });
        let excluded = fleet.groups().filter(|group| self.selection.excludes(group));
        let excluded = excluded.map(|group| SkippedGroup {
            group: group.name.clone(),
            reason: "its drainAndTerminate is false".to_owned(),
        });
        let mut plan = Plan {
            cluster: self.cluster.clone(),
            control_plane: fleet.control_plane(),
            settings: self.strategy.to_string(),
            groups: Vec::new(),
            updates: Vec::new(),
            peak_surge: 0,
            estimated_seconds: 0,
            extra_instance_hours: 0.0,
            recommendation: None,
            cleans_up: self.picked().any(|group| self.has_marks(group)),
            runs_before_role: self.strategy.before_role.is_some() && self.picked().next().is_some(),
            skipped: skipped.chain(excluded).collect(),
            notes: Vec::new(),
            workloads: Workloads::default(),
            blockers: Vec::new(),
            warnings: Vec::new(),
            firing_alerts: BTreeSet::new(),
        };
        let mut groups: Vec<&Group> = fleet.groups().collect();
        groups.sort_by_key(|group| group.role);
        for group in groups {
            self.add_group(&mut plan, group);
        }
        let cost = Cost::of(&plan.groups, self.strategy);
        (plan.estimated_seconds, plan.peak_surge) = (cost.seconds, cost.peak_surge);
        plan.extra_instance_hours = cost.extra_instance_hours;
        self.add_savings(&mut plan);
        self.add_cluster_notes(&mut plan);
        plan
    }

    /// The selected groups, as a roll pins them.
    pub fn pinned_groups(&self) -> BTreeMap<GroupName, PlannedGroup> {
        let node = |instance: &Instance| Some((instance.id.clone(), self.host(instance)?.node.name.clone()));
        let pin = |group: &Group| PlannedGroup {
            arn: group.arn.clone(),
            short_name: group.short_name.clone(),
            role: group.role,
            target: group.target.clone(),
            instances: group.instances.iter().map(|instance| instance.id.clone()).collect(),
            balancers: group.balancers.clone(),
            stale_warm: self.stale_warm(group),
            nodes: group.instances.iter().filter_map(node).collect(),
            comparison: Comparison::of(group, self.cloud, self.selection),
        };
        self.picked().map(|group| (group.name.clone(), pin(group))).collect()
    }

    /// The events with which a roll of this plan begins.
    pub fn opening(&self, plan: &Plan, by: Actor, reason: Option<String>, access: Access) -> Vec<Event> {
        let members = self.cloud.fleet.groups().filter(|group| group.role.is_serial());
        let spec = RollSpec {
            cluster: self.cluster.clone(),
            by,
            reason,
            access,
            selection: self.selection.clone(),
            strategy: self.strategy.clone(),
            groups: self.pinned_groups(),
            members: members
                .map(|group| (group.name.clone(), Membership { role: group.role, size: group.desired }))
                .collect(),
            paces: plan.groups.iter().map(|group| (group.name.clone(), group.pace)).collect(),
            ignored_alerts: plan.firing_alerts.clone(),
        };
        let planned = plan.updates.iter().map(|update| Event::UpdatePlanned {
            instance: update.instance.clone(),
            group: update.group.clone(),
            reason: update.reason.clone(),
        });
        [Event::RollStarted(Box::new(spec))].into_iter().chain(planned).collect()
    }

    fn picked(&self) -> impl Iterator<Item = &Group> {
        self.cloud.fleet.groups().filter(|group| self.selection.picks_group(group))
    }

    fn host(&self, instance: &Instance) -> Option<Host<'_>> {
        self.view?.host(&instance.id)
    }

    fn has_marks(&self, group: &Group) -> bool {
        let mut hosts = group.instances.live().filter_map(|instance| self.host(instance));
        group.marks != GroupMarks::default() || hosts.any(|host| !host.node.marks.ours.is_empty())
    }

    fn reason(&self, group: &Group, comparison: &Comparison, instance: &Instance) -> Option<Reason> {
        let launched = match self.cloud.machines.get(&instance.id) {
            Some(Machine::Running { launched }) => *launched,
            _ => None,
        };
        let too_old =
            launched.zip(self.selection.max_age).is_some_and(|(at, limit)| self.now.duration_since(at) > limit);
        let refreshed = self
            .selection
            .refreshed
            .get(&group.name)
            .is_some_and(|asked| asked.is_none_or(|asked| launched.is_some_and(|launched| launched < asked)));
        let is_spared = self.strategy.skip_identical && comparison.identical.contains(&instance.id);
        standing_reason(group.target.drift_of(instance).filter(|_| !is_spared), instance, self.host(instance))
            .or_else(|| group.why_no_longer_listed(instance))
            .or_else(|| too_old.then_some(Reason::TooOld))
            .or_else(|| refreshed.then_some(Reason::Refreshed))
            .or_else(|| self.selection.force.then_some(Reason::Forced))
            .filter(|reason| self.selection.admits(&instance.id, reason))
    }

    fn pace(&self, group: &Group) -> Pace {
        let measured = self.paces.get(&group.name).filter(|pace| pace.source == Source::EarlierRolls);
        measured.copied().unwrap_or_else(|| Pace::of_nodes(group, self.cloud, self.view))
    }

    fn stale_warm(&self, group: &Group) -> BTreeSet<InstanceId> {
        let is_forced = |warm: &Instance| self.selection.forces(&warm.id) && self.selection.picks_instance(&warm.id);
        let warm = self.cloud.warm_pools.get(&group.name).into_iter().flatten();
        let is_stale = |warm: &Instance| !group.target.is_run_by(warm) || group.why_no_longer_listed(warm).is_some();
        warm.filter(|warm| is_forced(warm) || is_stale(warm)).map(|warm| warm.id.clone()).collect()
    }

    fn add_group(&self, plan: &mut Plan, group: &Group) {
        let selected = self.selection.picks_group(group);
        let comparison =
            if selected { Comparison::of(group, self.cloud, self.selection) } else { Comparison::default() };
        let picked = group.instances.live().filter(|instance| selected && self.selection.picks_instance(&instance.id));
        let stale: Vec<(&Instance, Reason)> =
            picked.filter_map(|instance| Some((instance, self.reason(group, &comparison, instance)?))).collect();
        let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let instances = count(group.instances.iter().count());
        let rules = self.strategy.rules_of(&group.name, &group.short_name);
        let (budget, stale_warm) = (rules.budget(group.role, instances), self.stale_warm(group));
        if !stale_warm.is_empty() {
            plan.notes.push(format!(
                "Stale in the warm pool of {}, and terminated first: {}.",
                group.name,
                list(&stale_warm)
            ));
        }
        plan.groups.push(GroupSummary {
            name: group.name.clone(),
            instance_group: group.short_name.clone(),
            role: group.role,
            selected,
            desired: group.desired,
            instances,
            stale: count(stale.len()),
            stale_warm,
            min: group.min,
            max: group.max,
            nodes: count(group.instances.live().filter_map(|instance| self.host(instance)).count()),
            budget,
            pace: self.pace(group),
            balancers: group.balancers.clone(),
            features: group.features.clone(),
            target: group.target.clone(),
            changes: comparison.changes,
        });
        if stale.is_empty() {
            return;
        }
        let standing_by: Vec<_> =
            stale.iter().filter(|(instance, _)| instance.lifecycle == Lifecycle::Standby).collect();
        if !standing_by.is_empty() {
            let ids = list(standing_by.iter().map(|(instance, _)| &instance.id));
            plan.notes.push(format!("Already in Standby, and to be drained and terminated like the rest: {ids}."));
        }
        let labels = || group.instances.live().filter_map(|instance| Some(&self.host(instance)?.node.labels));
        for (key, value) in &rules.readiness_gates {
            if labels().next().is_some() && labels().all(|labels| labels.get(key) != Some(value)) {
                plan.notes.push(format!(
                    "No node of {} has the label {key}={value}, which its new nodes must get.",
                    group.name
                ));
            }
        }
        if budget.surge > 0 && rules.surge_by == SurgeBy::Standby && !group.balancers.is_empty() {
            plan.notes.push(format!(
                "Each instance of {} leaves {} when it enters Standby, before its replacement is up.",
                group.name,
                list(&group.balancers)
            ));
            if let Some(most) = self.strategy.max_draining.filter(|most| *most < budget.surge) {
                plan.notes.push(format!(
                    "So {} boots {most} at a time, not {}: under --max-draining {most}, Standby takes no more than that out \
                     of a load balancer. With --surge-by grow its instances stay in, and all {} can boot ahead.",
                    group.name, budget.surge, budget.surge
                ));
            }
        }
        plan.updates.extend(stale.into_iter().map(|(instance, reason)| PlannedUpdate {
            instance: instance.id.clone(),
            node: self.host(instance).map(|host| host.node.name.clone()),
            group: group.name.clone(),
            role: group.role,
            reason,
        }));
    }
}
