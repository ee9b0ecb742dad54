//! The commands that only read: `plan`, `validate`, `status` and `history`.

use std::collections::BTreeSet;

use serde::Serialize;

use super::args::{Format, PlanArgs, ReadArgs, ValidateArgs};
use super::connect::Link;
use super::failure::{Exit, Failure};
use super::journals::{self, Journals};
use super::output::{print, print_lines};
use super::render::{self, Page};
use super::session::operator;
use crate::roll::describe::printable;
use crate::roll::event::{Access, Entry, Event};
use crate::roll::fleet::{ControlPlane, Role};
use crate::roll::health::{Examiner, Sight, etcd_components, shortfall};
use crate::roll::ids::ClusterName;
use crate::roll::plan::{self, Plan, Planner};
use crate::roll::preflight::{Check, Preflight};
use crate::roll::selection::Selection;
use crate::roll::strategy::Strategy;
use crate::roll::world::{CloudScope, ReadError};

/// A plan, with the events that would begin it.
pub async fn draw_up(
    link: &Link,
    selection: &Selection,
    strategy: &Strategy,
    ignored: &BTreeSet<Check>,
) -> Result<(Plan, Vec<Event>), Failure> {
    let mut cloud = link.read_cloud(&CloudScope::default()).await?;
    selection.check(&cloud.fleet)?;
    let sighting = link.read_cluster().await;
    let scope = plan::scope(&cloud.fleet, selection);
    if scope != CloudScope::default() {
        cloud = link.read_cloud(&scope).await?;
    }
    let seen = sighting.as_ref().and_then(|sighting| sighting.as_ref().ok());
    let view = seen.map(|(view, _)| &**view);
    view.map_or(Ok(()), |view| link.check_match(&cloud.fleet, view))?;
    let planner =
        Planner { cluster: &link.cluster, cloud: &cloud, view, selection, strategy, now: link.ports.clock.now() };
    let mut plan = planner.plan();
    if let Some(Err(error)) = &sighting {
        if matches!(error, ReadError::Denied(_)) || plan.updates.first().is_none_or(|first| first.role != Role::Bastion)
        {
            return Err(link.unreachable(error));
        }
        plan.notes.push(format!("The Kubernetes API is out of reach ({error}). One bastion goes without it, since that may be the way in; nothing else will."));
    }
    let (cloud_facts, cluster_facts) = &link.read_facts(&plan, seen).await;
    Preflight { cloud: &cloud, cloud_facts, view, cluster_facts, strategy, ignored }.check(&mut plan);
    let opening = planner.opening(&plan, operator(), link.access.clone());
    Ok((plan, opening))
}

pub async fn draw_up_real(args: &PlanArgs) -> Result<(Link, Plan, Vec<Event>), Failure> {
    let strategy = args.strategy.over(&Strategy::default())?;
    let link = Link::real(&args.cluster, &args.access, &Access::default(), strategy.cloud_only).await?;
    let (plan, opening) = draw_up(&link, &args.selection.selection(), &strategy, &args.preflight.ignored()).await?;
    Ok((link, plan, opening))
}

pub fn show_plan(format: Format, plan: &Plan) -> Result<Exit, Failure> {
    print(format, plan, render::plan)?;
    Ok(if plan.blockers.is_empty() { Exit::Done } else { Exit::Refused })
}

pub async fn plan(args: &PlanArgs) -> Result<Exit, Failure> {
    show_plan(args.output.format, &draw_up_real(args).await?.1)
}

#[derive(Serialize)]
struct Verdict<'a> {
    cluster: &'a ClusterName,
    valid: bool,
    control_plane: ControlPlane,
    problems: Vec<String>,
    /// Worker groups that are short. These count against a roll's budget, not against the cluster.
    warnings: Vec<String>,
}

pub async fn validate(args: &ValidateArgs) -> Result<Exit, Failure> {
    let link = Link::real(&args.cluster, &args.access, &Access::default(), false).await?;
    let fleet = &link.read_cloud(&CloudScope::default()).await?.fleet;
    Selection::default().check(fleet)?;
    let sighting = link.read_cluster().await.transpose().map_err(|error| link.unreachable(&error))?;
    let sight = sighting.as_ref().map(|(cache, api)| Sight { cache, api, live: None });
    sight.map_or(Ok(()), |sight| link.check_match(fleet, sight.cache))?;
    let etcd = sight.map(|sight| etcd_components(fleet, sight.cache)).unwrap_or_default();
    let examiner = Examiner { fleet, sight, etcd: &etcd, roll: None };
    let workers = fleet.groups().filter(|group| !group.role.is_serial());
    let warnings = workers
        .filter_map(|group| {
            shortfall(group, group.desired.into(), |instance| examiner.member_fault(group.role, instance))
        })
        .collect();
    let problems = examiner.problems(&[]);
    let verdict = Verdict {
        cluster: &args.cluster,
        valid: problems.is_empty(),
        control_plane: fleet.control_plane(),
        problems,
        warnings,
    };
    print(args.output.format, &verdict, |verdict| {
        let mut page = Page::default();
        let validates = if verdict.valid { "validates" } else { "does not validate" };
        page.line(format!("Cluster {} {validates}. {}", verdict.cluster, render::control_plane(verdict.control_plane)));
        page.section("Problems", &verdict.problems);
        page.section("Warnings", &verdict.warnings);
        page.text()
    })?;
    Ok(if verdict.valid { Exit::Done } else { Exit::Error })
}

pub async fn status(journals: &Journals, args: &ReadArgs) -> Result<Exit, Failure> {
    let folder = journals.existing(&args.which).await?;
    let report = journals::report(&folder).await?.ok_or_else(|| journals::no_roll(&folder))?;
    print(args.output.format, &report, render::status).map(|()| Exit::Done)
}

pub async fn history(journals: &Journals, args: &ReadArgs) -> Result<Exit, Failure> {
    let lines = journals::history(&journals.existing(&args.which).await?).await?;
    if args.output.format == Format::Json {
        return print_lines(lines).map(|()| Exit::Done);
    }
    let in_words = |line: &String| {
        let Entry { at, roll, event } = serde_json::from_str(line).map_err(|_| journals::unexpected())?;
        let settings = match &event {
            Event::RollStarted(charter) => format!(" ({}; {})", charter.selection, charter.strategy),
            Event::Resumed { strategy, .. } | Event::AbortRequested { strategy, .. } => format!(" ({strategy})"),
            _ => String::new(),
        };
        Ok(printable(&format!("{at:.0}  {roll}  {event}{settings}")))
    };
    print_lines(lines.iter().map(in_words).collect::<Result<Vec<_>, Failure>>()?).map(|()| Exit::Done)
}
