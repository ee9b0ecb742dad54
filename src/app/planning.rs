//! Makes the events with which a runner begins: a new roll's plan, or the resumption of an unfinished one. Both first
//! check that the credentials lead to the right cluster, so that nothing is recorded against a namesake.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::alerts::require_credentials;
use super::connect::{ClusterRead, Connections};
use super::failure::{Exit, Failure};
use crate::config::Settings;
use crate::roll::actor::Actor;
use crate::roll::admit::Resumption;
use crate::roll::balancing::{LONGEST_SEARCH, Unlisted};
use crate::roll::changes;
use crate::roll::etcd::EtcdPods;
use crate::roll::event::{Event, RollSpec};
use crate::roll::fleet::{Fleet, Role};
use crate::roll::health::{HealthChecker, KubeSnapshot};
use crate::roll::ids::{GroupName, InstanceId, RollId};
use crate::roll::instructions::Exceptions;
use crate::roll::names::NodeNames;
use crate::roll::pace::Pace;
use crate::roll::plan::{self, Plan, Planner};
use crate::roll::preflight::{self, ClusterFacts, Preflight};
use crate::roll::read::ReadError;
use crate::roll::selection::Selection;
use crate::roll::state::{Roll, Status};
use crate::roll::strategy::Strategy;
use crate::roll::text::list;
use crate::roll::time::Timestamp;
use crate::roll::world::{CloudScope, CloudView};

const NO_STATE_STORE: &str = "No kOps state store was read. It may protect a group with drainAndTerminate: false, or list \
                              a control-plane member that AWS lacks. Pass --state, or -f with its manifests.";

pub type Paces = BTreeMap<GroupName, Pace>;

/// A plan, with the events that would begin it and the reads that it rests on.
pub struct Draft {
    pub plan: Plan,
    pub opening: Vec<Event>,
    pub cloud: CloudView,
    pub cluster_read: Option<ClusterRead>,
    pub facts: ClusterFacts,
}

impl Draft {
    pub fn spec(&self) -> Result<&RollSpec, Failure> {
        match self.opening.first() {
            Some(Event::RollStarted(spec)) => Ok(spec),
            _ => Err(Failure::error("the plan does not begin a roll. This is a fault in noderoll")),
        }
    }

    /// What keeps the cluster from validating.
    pub fn problems(&self) -> Vec<String> {
        let kube = self.cluster_read.as_ref().map(|(cache, api)| KubeSnapshot { cache, api, live: None });
        let etcd = kube.map(|kube| EtcdPods::of(&self.cloud.fleet, kube.cache)).unwrap_or_default();
        HealthChecker { fleet: &self.cloud.fleet, kube, etcd: &etcd, roll: None }.problems(&[])
    }
}

/// `in_detail` also reads the load balancers that no group lists.
pub async fn make_plan(
    connections: &Connections,
    settings: &Settings,
    paces: &Paces,
    by: Actor,
    in_detail: bool,
) -> Result<Draft, Failure> {
    let strategy = &settings.strategy(&Strategy::default())?;
    let fleet = connections.read_cloud(&CloudScope::default()).await?.fleet;
    let selection = &resolve_names(connections, settings.selection(), &fleet).await?;
    let has_settings = |name: &str| strategy.groups.contains_key(name);
    if let Some(group) = fleet
        .groups()
        .find(|group| *group.name != group.short_name && has_settings(&group.name) && has_settings(&group.short_name))
    {
        let (name, short_name) = (&group.name, &group.short_name);
        return Err(Failure::usage(format!(
            "one group has settings as both {name} and {short_name}; give them under one name"
        )));
    }
    let mut scope = plan::scope(&fleet, selection);
    if strategy.skip_identical {
        fleet.with_role(Role::ControlPlane).for_each(|group| scope.add(&changes::scope(group)));
    }
    if in_detail {
        scope
            .details
            .extend(fleet.groups().filter(|group| selection.picks_group(group)).map(|group| group.name.clone()));
        scope.unlisted = Unlisted::of(strategy);
    }
    let (cloud, cluster_read) = tokio::join!(read_after_search(connections, &scope), connections.read_cluster());
    let (mut cloud, seen) = (cloud?, cluster_read.as_ref().and_then(|cluster_read| cluster_read.as_ref().ok()));
    let view = seen.map(|(view, _)| &**view);
    if let Some(view) = view {
        connections.check_match(&cloud.fleet, view)?;
        connections.read_members_outside_groups(&mut cloud, view).await?;
    }
    let planner = Planner {
        cluster: &connections.cluster,
        cloud: &cloud,
        view,
        selection,
        strategy,
        paces,
        now: connections.ports.clock.now(),
    };
    let mut plan = planner.plan();
    if let Some(Err(error)) = &cluster_read {
        if matches!(error, ReadError::Denied(_)) || plan.updates.first().is_none_or(|first| first.role != Role::Bastion)
        {
            return Err(connections.unreachable(error));
        }
        plan.notes.push(format!("The Kubernetes API is out of reach ({error}). One bastion goes without it, since that may be the way in; nothing else will."));
    }
    if plan.has_work() && !settings.has_kops_manifests() && cloud.fleet.groups().any(|group| group.features.is_of_kops)
    {
        plan.notes.push(NO_STATE_STORE.to_owned());
    }
    // The command may make any selected instance stale, and by then it is too late for preflight.
    let everything = Selection { force: true, reviewed: None, ..selection.clone() };
    let mut widest = plan.runs_before_role.then(|| Planner { selection: &everything, ..planner }.plan());
    let checked = widest.as_mut().unwrap_or(&mut plan);
    let (cloud_facts, facts) = connections.read_facts(&cloud.fleet, checked, &Unlisted::of(strategy), seen).await;
    let (ignored, stored_groups) = (&settings.ignored_checks(), &settings.stored_groups);
    Preflight {
        cloud: &cloud,
        cloud_facts: &cloud_facts,
        view,
        cluster_facts: &facts,
        stored_groups,
        strategy,
        ignored,
    }
    .check(checked);
    widest.into_iter().for_each(|widest| plan.allow_for(widest));
    if let Some(sources) = strategy.alert_sources().filter(|_| plan.has_work()) {
        preflight::alerts::check(connections.ports.alerts.read_alerts(&sources).await, ignored, &mut plan);
    }
    plan.recommendation = planner.recommend(&plan);
    let opening = planner.opening(&plan, by, settings.reason(), connections.access.clone());
    Ok(Draft { plan, opening, cloud, cluster_read: cluster_read.and_then(Result::ok), facts })
}

/// The selection with instance ids for node names, once it is known to match something.
async fn resolve_names(connections: &Connections, selection: Selection, fleet: &Fleet) -> Result<Selection, Failure> {
    let is_listed = |id: &InstanceId| fleet.groups().any(|group| group.instances.get(id).is_some());
    let mut names = NodeNames::default();
    if selection.reviewed.is_none() && !selection.named().all(is_listed) {
        match connections.read_cluster().await {
            Some(Ok((view, _))) => names = NodeNames::of(&view),
            Some(Err(error)) => return Err(connections.unreachable(&error)),
            None if selection.named().all(|name| name.starts_with("i-")) => {}
            None => {
                return Err(Failure::usage(
                    "--cloudonly reads no Node, so it knows no node's name; give the instance id",
                ));
            }
        }
    }
    let selection = selection.resolved(&names, is_listed);
    selection.check(fleet, &names)?;
    Ok(selection)
}

/// What a person has said with `resume`, for the roll that it takes up.
pub fn with_instructions(resumption: Resumption, roll: &Roll, settings: &Settings) -> Result<Resumption, Failure> {
    let exceptions = settings.exceptions();
    if roll.status() == Status::Aborting && exceptions != Exceptions::default() {
        return Err(Failure::usage(
            "the roll is being aborted, so no node is skipped or forced; leave those flags out",
        ));
    }
    Ok(resumption.with(settings.reason(), exceptions.resolved(roll).map_err(Failure::usage)?))
}

/// Reads again until the search for load balancers has finished, if the scope asks for one.
async fn read_after_search(connections: &Connections, scope: &CloudScope) -> Result<CloudView, Failure> {
    let started = Instant::now();
    loop {
        let cloud = connections.read_cloud(scope).await?;
        match cloud.details.values().find_map(|detail| detail.search.as_ref()) {
            None => return Ok(cloud),
            Some(progress) if started.elapsed() > LONGEST_SEARCH.unsigned_abs() => {
                let advice = "pass --ignore-load-balancer all to do without it";
                return Err(Failure::error(format!(
                    "the search for load balancers does not end ({progress}); {advice}"
                )));
            }
            Some(_) => sleep((started.elapsed() / 4).max(Duration::from_millis(200))).await,
        }
    }
}

pub fn refuse_blockers(plan: &Plan) -> Result<(), Failure> {
    let Some(blocker) = plan.blockers.first() else { return Ok(()) };
    let checks = list(plan.blockers.iter().map(|blocker| blocker.check).collect::<BTreeSet<_>>()).replace(' ', "");
    let message = format!(
        "preflight refused the roll, and nothing was changed. {blocker}. To roll all the same, pass --ignore-preflight {checks}"
    );
    Err(Failure::new(Exit::Refused, message))
}

/// The events that take the roll up, if the connections lead to the cluster in which it began.
pub async fn check_and_resume(
    connections: &Connections,
    roll: &Roll,
    resumption: Resumption,
    strategy: Strategy,
) -> Result<Vec<Event>, Failure> {
    // The daemon has nobody to ask. It goes on without them, so that the drains end and the roll halts and says why.
    if roll.status() != Status::Aborting && resumption.is_by_a_person() {
        require_credentials(&strategy)?;
    }
    let (spec, fleet) = (&roll.spec, connections.read_cloud(&CloudScope::default()).await?.fleet);
    // A cluster of the same name in another account has none of the instances, so the roll would seem finished.
    let planned: BTreeSet<_> = spec.groups.values().map(|group| region_and_account(&group.arn)).collect();
    if let Some(place) =
        planned.first().filter(|_| !fleet.groups().any(|group| planned.contains(&region_and_account(&group.arn))))
    {
        let message = format!(
            "roll {} was begun in {place}, and these credentials lead elsewhere; pass the right --profile and --region",
            roll.id
        );
        return Err(Failure::new(Exit::Refused, message));
    }
    // An API that is away may be this roll's own doing, so the runner waits for it.
    if let Some(Ok((view, api))) = connections.read_cluster().await
        && roll.identity != Some(api.identity)
    {
        connections.check_match(&fleet, &view)?;
    }
    Ok(vec![resumption.event(roll, &fleet, strategy)])
}

fn region_and_account(arn: &str) -> String {
    arn.split(':').skip(3).take(2).collect::<Vec<_>>().join(" of account ")
}

pub fn warn_if_cloud_only(cloud_only: bool) {
    if cloud_only {
        tracing::warn!(
            "--cloudonly: nodes are terminated WITHOUT A DRAIN, nothing in Kubernetes is checked, and no Lease keeps other runners out"
        );
    }
}

/// Valid as a label value, since the taint carries it.
pub fn new_roll_id(now: Timestamp) -> RollId {
    format!(
        "{}-{:04x}",
        now.strftime("%Y%m%d-%H%M%S"),
        getrandom::u32().unwrap_or_else(|_| std::process::id()) & 0xffff
    )
    .into()
}
