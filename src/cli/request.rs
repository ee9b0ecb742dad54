//! The cluster and settings of one `plan`, `rehearse` or `roll`, whether it came in noderoll's flags or in kOps's.

use super::args::{Format, PlanArgs};
use super::output::print;
use super::{render, settings};
use crate::app::connect::Connections;
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals};
use crate::app::planning::{Paces, make_plan};
use crate::app::process::operator;
use crate::config::Settings;
use crate::roll::event::Access;
use crate::roll::ids::ClusterName;
use crate::roll::plan::Plan;
use crate::roll::strategy::Strategy;

/// What the user asked to have planned or rolled.
pub struct Request {
    pub cluster: ClusterName,
    pub settings: Settings,
    /// How to reach the cluster where the settings do not say.
    pub prefers: Access,
    pub format: Format,
    pub render: fn(&Plan) -> String,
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

    pub async fn connect(&self) -> Result<Connections, Failure> {
        let cloud_only = self.settings.strategy(&Strategy::default())?.cloud_only;
        Connections::real(&self.cluster, &self.settings.access(), &self.prefers, cloud_only).await
    }

    /// What earlier rolls measured. A plan needs no journal, so one that cannot be read is no error here.
    pub async fn paces(&self, journals: &Journals) -> Paces {
        let Some(folder) = journals.of(&self.cluster).ok().filter(|folder| folder.exists()) else {
            return Paces::new();
        };
        journals::paces(&folder).await.unwrap_or_default()
    }

    pub async fn plan(&self, journals: &Journals) -> Result<Plan, Failure> {
        Ok(make_plan(&self.connect().await?, &self.settings, &self.paces(journals).await, operator(), false)
            .await?
            .plan)
    }

    pub fn show(&self, plan: &Plan) -> Result<Exit, Failure> {
        print(self.format, plan, self.render)?;
        Ok(if plan.blockers.is_empty() { Exit::Done } else { Exit::Refused })
    }
}
