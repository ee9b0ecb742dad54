//! Reading a cluster and drawing up its plan, for `plan`, `rehearse` and every new roll.

use std::collections::BTreeMap;

use super::args::{Format, PlanArgs};
use super::connect::{Link, Sighting};
use super::failure::{Exit, Failure};
use super::journals::{self, Journals};
use super::output::print;
use super::session::operator;
use super::{render, settings};
use crate::config::Settings;
use crate::roll::estimate::Pace;
use crate::roll::event::{Access, Event};
use crate::roll::fleet::Role;
use crate::roll::ids::{ClusterName, GroupName};
use crate::roll::plan::{self, Plan, Planner};
use crate::roll::preflight::{ClusterFacts, Preflight};
use crate::roll::strategy::Strategy;
use crate::roll::world::{CloudScope, CloudView, ReadError};

pub type Paces = BTreeMap<GroupName, Pace>;

/// What the user asked to have planned or rolled.
pub struct Request {
    pub cluster: ClusterName,
    pub settings: Settings,
    /// For what the settings leave open.
    pub prefers: Access,
    pub format: Format,
    pub render: fn(&Plan) -> String,
}

/// A plan, with the events that would begin it and the reads that it rests on.
pub struct Draft {
    pub plan: Plan,
    pub opening: Vec<Event>,
    pub cloud: CloudView,
    pub sighting: Option<Sighting>,
    pub facts: ClusterFacts,
}

impl Request {
    pub async fn of(args: &PlanArgs) -> Result<Self, Failure> {
        let settings = settings::gather(&args.cluster, &args.files, &args.flags).await?;
        Ok(Self {
            cluster: args.cluster.clone(),
            settings,
            prefers: Access::default(),
            format: args.output.format,
            render: render::plan,
        })
    }

    pub async fn connect(&self) -> Result<Link, Failure> {
        let cloud_only = self.settings.strategy(&Strategy::default())?.cloud_only;
        Link::real(&self.cluster, &self.settings.access(), &self.prefers, cloud_only).await
    }

    /// What earlier rolls measured. A plan needs no journal, so one that cannot be read is no error here.
    pub async fn paces(&self, journals: &Journals) -> Paces {
        let Some(folder) = journals.of(&self.cluster).ok().filter(|folder| folder.exists()) else {
            return Paces::new();
        };
        journals::paces(&folder).await.unwrap_or_default()
    }

    pub async fn plan(&self, journals: &Journals) -> Result<Plan, Failure> {
        Ok(draw_up(&self.connect().await?, &self.settings, &self.paces(journals).await, operator(), false).await?.plan)
    }

    pub fn show(&self, plan: &Plan) -> Result<Exit, Failure> {
        print(self.format, plan, self.render)?;
        Ok(if plan.blockers.is_empty() { Exit::Done } else { Exit::Refused })
    }
}

/// `in_detail` also reads the load balancers that no group lists.
pub async fn draw_up(
    link: &Link,
    settings: &Settings,
    paces: &Paces,
    by: String,
    in_detail: bool,
) -> Result<Draft, Failure> {
    let (selection, strategy) = (&settings.selection(), &settings.strategy(&Strategy::default())?);
    let fleet = link.read_cloud(&CloudScope::default()).await?.fleet;
    selection.check(&fleet)?;
    let has_own = |name: &str| strategy.groups.contains_key(name);
    if let Some(group) = fleet
        .groups()
        .find(|group| *group.name != group.short_name && has_own(&group.name) && has_own(&group.short_name))
    {
        let (name, short_name) = (&group.name, &group.short_name);
        return Err(Failure::usage(format!(
            "one group has settings as both {name} and {short_name}; give them under one name"
        )));
    }
    let mut scope = plan::scope(&fleet, selection);
    scope.details.extend(
        fleet.groups().filter(|group| in_detail && selection.picks_group(group)).map(|group| group.name.clone()),
    );
    let (cloud, sighting) = tokio::join!(link.read_cloud(&scope), link.read_cluster());
    let (cloud, seen) = (cloud?, sighting.as_ref().and_then(|sighting| sighting.as_ref().ok()));
    let view = seen.map(|(view, _)| &**view);
    view.map_or(Ok(()), |view| link.check_match(&cloud.fleet, view))?;
    let planner = Planner {
        cluster: &link.cluster,
        cloud: &cloud,
        view,
        selection,
        strategy,
        paces,
        now: link.ports.clock.now(),
    };
    let mut plan = planner.plan();
    if let Some(Err(error)) = &sighting {
        if matches!(error, ReadError::Denied(_)) || plan.updates.first().is_none_or(|first| first.role != Role::Bastion)
        {
            return Err(link.unreachable(error));
        }
        plan.notes.push(format!("The Kubernetes API is out of reach ({error}). One bastion goes without it, since that may be the way in; nothing else will."));
    }
    let (cloud_facts, facts) = link.read_facts(&cloud.fleet, &plan, seen).await;
    let ignored = &settings.ignored_checks();
    Preflight { cloud: &cloud, cloud_facts: &cloud_facts, view, cluster_facts: &facts, strategy, ignored }
        .check(&mut plan);
    let opening = planner.opening(&plan, by, link.access.clone());
    Ok(Draft { plan, opening, cloud, sighting: sighting.and_then(Result::ok), facts })
}
