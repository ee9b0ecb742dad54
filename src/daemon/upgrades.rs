//! Serves RollingUpgrade resources, one at a time. A roll names its resource as who started it, so a new
//! leader knows everything from the journal and the list.

use std::time::Duration;

use super::controller::ClusterController;
use crate::app::failure::{Exit, Failure};
use crate::app::process::shell;
use crate::app::socket::Verb;
use crate::config::Settings;
use crate::config::daemon::ClusterSettings;
use crate::journal::Store;
use crate::kubernetes::rolling_upgrade::{Condition, Upgrade, UpgradeStatus};
use crate::roll::actor::Actor;
use crate::roll::report::Report;
use crate::roll::state::{Roll, Status};
use crate::roll::strategy::Strategy;
use crate::roll::time::format_duration;

const POLL: Duration = Duration::from_secs(2);
const AFTER_AN_ERROR: Duration = Duration::from_secs(20);

pub fn is_upgrade(by: &Actor) -> bool {
    matches!(by, Actor::RollingUpgrade(_))
}

fn owner(upgrade: &Upgrade) -> Actor {
    Actor::RollingUpgrade(format!("{}/{} ({})", upgrade.namespace, upgrade.name, upgrade.uid))
}

fn settings_of(cluster: &ClusterSettings, upgrade: &Upgrade) -> Result<Settings, Failure> {
    let (mut settings, mut alone) = (cluster.settings.clone().without_selection(), Settings::default());
    for settings in [&mut settings, &mut alone] {
        settings.add_file(&cluster.name, "the resource", &upgrade.manifest)?;
    }
    let allows_scripts = cluster.upgrades.as_ref().is_some_and(|upgrades| upgrades.allow_scripts);
    if !allows_scripts && alone.strategy(&Strategy::default())?.scripts().next().is_some() {
        return Err(Failure::usage(
            "the resource has a script, and the daemon's rollingUpgrades.allowScripts is not true",
        ));
    }
    Ok(settings)
}

fn plain(status: &str, message: Option<String>) -> UpgradeStatus {
    let is_complete = status == "completed";
    UpgradeStatus {
        current_status: Some(status.to_owned()),
        complete_percentage: Some(if is_complete { "100%" } else { "0%" }.to_owned()),
        conditions: is_complete.then(|| vec![Condition { r#type: "Complete".to_owned(), status: "True".to_owned() }]),
        message,
        ..UpgradeStatus::default()
    }
}

pub fn status_of(report: &Report) -> UpgradeStatus {
    let (status, message) = match report.status {
        Status::Completed => ("completed", None),
        Status::Running => ("running", None),
        Status::Paused => ("running", report.paused_by.as_ref().map(|by| format!("paused by {by}"))),
        Status::Halted => ("error", report.halt.as_ref().map(|halt| format!("{}. {}", halt.message, halt.remedy))),
        Status::Aborting | Status::Aborted => ("error", Some("aborted".to_owned())),
    };
    let (done, total, ended) =
        (report.done(), report.updates.len(), (status != "running").then_some(report.last_event));
    UpgradeStatus {
        start_time: Some(format!("{:.0}", report.started)),
        end_time: ended.map(|at| format!("{at:.0}")),
        total_processing_time: ended.map(|at| format_duration(at.duration_since(report.started))),
        total_nodes: total.try_into().ok(),
        nodes_processed: done.try_into().ok(),
        complete_percentage: Some(format!("{}%", (100 * done).checked_div(total).unwrap_or(100))),
        ..plain(status, message)
    }
}

impl ClusterController {
    /// Never returns.
    pub async fn serve_upgrades(&self, store: &Store) {
        loop {
            let cluster = self.cluster();
            let pause = match self.reconcile(store, &cluster).await {
                Ok(()) if cluster.upgrades.is_some() => POLL,
                Ok(()) => AFTER_AN_ERROR,
                Err(failure) => {
                    tracing::warn!("RollingUpgrade resources wait: {}", failure.message);
                    AFTER_AN_ERROR
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn upgrades(&self, cluster: &ClusterSettings) -> Result<Option<Vec<Upgrade>>, Failure> {
        let Some(served) = &cluster.upgrades else { return Ok(None) };
        let Some(direct) = self.direct().await? else { return Ok(None) };
        direct.upgrades(served.namespace.as_deref()).await.map(Some).map_err(Failure::error)
    }

    async fn write(&self, upgrade: &Upgrade, status: &UpgradeStatus) -> Result<(), Failure> {
        let Some(direct) = self.direct().await? else { return Ok(()) };
        direct.answer(upgrade, status).await.map_err(Failure::error)
    }

    async fn reconcile(&self, store: &Store, cluster: &ClusterSettings) -> Result<(), Failure> {
        // Read before the list, so that a roll's resource is never missing only because it is newer.
        let latest = self.handle.view.borrow().report.clone();
        let Some(upgrades) = self.upgrades(cluster).await? else { return Ok(()) };
        let latest = latest.as_ref().map(|snapshot| &snapshot.report);
        let namespace = cluster.upgrades.as_ref().and_then(|served| served.namespace.as_ref());
        // One outside the namespace is not listed, and has not been deleted for that.
        let served =
            Actor::RollingUpgrade(namespace.map_or(String::new(), |namespace| format!("{namespace}/"))).to_string();
        let owned = latest.filter(|report| report.started_by.starts_with(&served));
        let (own, others): (Vec<_>, Vec<_>) = upgrades
            .iter()
            .partition(|upgrade| owned.is_some_and(|report| report.started_by == owner(upgrade).to_string()));
        match (owned, own.first()) {
            (Some(report), Some(upgrade)) => self.write(upgrade, &status_of(report)).await?,
            (Some(report), None) if !report.status.is_final() && report.status != Status::Aborting => {
                self.submit(
                    Verb::Abort,
                    Actor::Person(format!("the deletion of {}", report.started_by)),
                    Settings::default(),
                    Some(report.roll.clone()),
                )
                .await?;
            }
            _ => {}
        }
        let mut is_free = latest.is_none_or(|report| report.status.is_final());
        for upgrade in others
            .into_iter()
            .filter(|upgrade| !matches!(upgrade.status.current_status.as_deref(), Some("completed" | "error")))
        {
            // During a roll the journal grows all the time, and is not read again for every look.
            let ended = if is_free { self.history(store)?.upgrades.get(&owner(upgrade)).cloned() } else { None };
            let status = if let Some(ended) = ended {
                ended
            } else if std::mem::take(&mut is_free) {
                self.start(cluster, upgrade).await?
            } else {
                plain("init", Some("another roll goes first".to_owned()))
            };
            self.write(upgrade, &status).await?;
        }
        Ok(())
    }

    async fn start(&self, cluster: &ClusterSettings, upgrade: &Upgrade) -> Result<UpgradeStatus, Failure> {
        let started = async { self.submit(Verb::Roll, owner(upgrade), settings_of(cluster, upgrade)?, None).await };
        match started.await {
            Ok(accepted) => Ok(plain(if accepted.roll.is_some() { "running" } else { "completed" }, None)),
            Err(failure) if matches!(failure.exit, Exit::Usage | Exit::Refused) => {
                Ok(plain("error", Some(failure.message)))
            }
            Err(failure) => Err(failure),
        }
    }

    /// The journal holds no command's text, so a new leader takes it from the resource again.
    pub async fn keep_upgrade_scripts(&self, roll: &Roll) -> Result<(), Failure> {
        let cluster = self.cluster();
        if roll.status() == Status::Aborting || !is_upgrade(&roll.spec.by) || roll.strategy.scripts().next().is_none() {
            return Ok(());
        }
        let upgrades = self.upgrades(&cluster).await?.unwrap_or_default();
        let Some(upgrade) = upgrades.iter().find(|upgrade| owner(upgrade) == roll.spec.by) else { return Ok(()) };
        shell(&self.folder, [&settings_of(&cluster, upgrade)?.strategy(&Strategy::default())?]).map(drop)
    }
}
