//! The cluster and settings of one `plan`, `rehearse`, `roll` or `replace`, whether it came in noderoll's flags or in kOps's.

use super::args::{Format, PlanArgs};
use super::output::tell;
use super::{render, settings};
use crate::app::connect::Connections;
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals};
use crate::app::planning::{Draft, Paces, make_plan};
use crate::app::process::{has_commands, operator};
use crate::config::Settings;
use crate::journal::Folder;
use crate::roll::admit::Command;
use crate::roll::event::Access;
use crate::roll::fleet::Fleet;
use crate::roll::ids::ClusterName;
use crate::roll::plan::Plan;
use crate::roll::saved_plan::SavedPlan;
use crate::roll::state::{Roll, Status};
use crate::roll::strategy::Strategy;
use crate::roll::text::list;
use crate::roll::world::CloudScope;

/// What the user asked to have planned or rolled.
pub struct Request {
    pub cluster: ClusterName,
    pub settings: Settings,
    /// How to reach the cluster where the settings do not say.
    pub prefers: Access,
    pub format: Format,
    pub render: fn(&Plan) -> String,
    /// `Roll` or `Replace`.
    pub command: Command,
    /// From `--plan`.
    pub saved: Option<SavedPlan>,
}

impl Request {
    pub fn new(cluster: ClusterName, settings: Settings, format: Format) -> Self {
        let (prefers, render) = (Access::default(), render::plan);
        Self { cluster, settings, prefers, format, render, command: Command::Roll, saved: None }
    }

    pub async fn of(args: &PlanArgs) -> Result<Self, Failure> {
        let settings = settings::gather(&args.cluster, &args.files, &args.flags).await?;
        Ok(Self::new(args.cluster.clone(), settings, args.output.format))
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

    /// For a command that looks at the cluster alone, and so cannot know why a roll has stopped.
    pub async fn mention_unfinished_roll(&self, journals: &Journals) {
        let Some(folder) = journals.of(&self.cluster).ok().filter(|folder| folder.exists()) else { return };
        if let Some(report) = journals::report(&folder).await.ok().flatten().filter(|it| !it.status.is_final()) {
            tell(&format!("Roll {} is unfinished ({}). See `noderoll status`.", report.roll, report.status));
        }
    }

    pub async fn draft(&self, connections: &Connections, paces: &Paces) -> Result<Draft, Failure> {
        // A group that is gone would fail the planning first, and with the wrong words.
        if self.saved.is_some() {
            self.check_targets(&connections.read_cloud(&CloudScope::default()).await?.fleet)?;
        }
        let draft = make_plan(connections, &self.settings, paces, operator(), false).await?;
        self.check_targets(&draft.cloud.fleet).map(|()| draft)
    }

    /// Whether this roll has carried out the saved plan. Its own `--before-role` may have moved the targets since.
    pub fn is_carried_out_by(&self, roll: &Roll) -> bool {
        roll.status() == Status::Completed && self.saved.as_ref().is_some_and(|it| it.selection == roll.spec.selection)
    }

    /// Flags may repeat what a saved plan says, and must not change it.
    pub fn check_settings(&self, folder: &Folder) -> Result<(), Failure> {
        let Some(saved) = &self.saved else { return Ok(()) };
        let (selection, strategy) = (self.settings.selection(), self.settings.strategy(&saved.strategy)?);
        if selection != saved.selection {
            Err(self.has_moved(&format!("the selection was \"{}\", and is now \"{selection}\"", saved.selection)))
        } else if strategy != saved.strategy {
            let [old, new] = [&saved.strategy, &strategy].map(|strategy| format!(" {strategy}"));
            let only_in = |one: &str, other: &str| {
                let own = one.split(" --").filter(|flag| other.split(" --").all(|theirs| theirs != *flag));
                Some(list(own.map(|flag| format!("--{flag}")))).filter(|flags| !flags.is_empty())
            };
            let [old, new] =
                [only_in(&old, &new), only_in(&new, &old)].map(|it| it.unwrap_or("the default".to_owned()));
            Err(self.has_moved(&format!("it has {old}, and this command has {new}")))
        } else if !has_commands(folder, &strategy) {
            Err(Failure::usage(
                "the plan has hooks, and holds only their digests since a command may have a secret in it; \
                 on this machine, pass the flags or the file with them again",
            ))
        } else {
            Ok(())
        }
    }

    fn check_targets(&self, fleet: &Fleet) -> Result<(), Failure> {
        let moved = self.saved.as_ref().map(|saved| saved.moved(fleet)).unwrap_or_default();
        if moved.is_empty() { Ok(()) } else { Err(self.has_moved(&list(moved))) }
    }

    pub fn has_moved(&self, what: &str) -> Failure {
        let again = "Make a new one with `noderoll plan --out` and the flags that you want, and review that";
        Failure::new(Exit::Refused, format!("the plan no longer holds, so nothing was changed: {what}. {again}"))
    }
}
