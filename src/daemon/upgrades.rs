//! Serves RollingUpgrade resources, one at a time. The journal records a resource as the actor that started its
//! roll, so a new leader needs only the journal and the list of resources, and rolls none of them twice.

use std::time::Duration;

use super::context::ClusterContext;
use super::upgrade_status::{plain, status_of, status_of_ended};
use crate::app::failure::{Exit, Failure};
use crate::app::process::shell;
use crate::config::{ClusterSettings, Settings};
use crate::journal::Store;
use crate::kubernetes::rolling_upgrade::{Upgrade, UpgradeStatus};
use crate::roll::actor::{Actor, UpgradeRef};
use crate::roll::admit::Command;
use crate::roll::state::{Roll, Status};
use crate::roll::strategy::Strategy;
use crate::roll::text::printable;

const POLL: Duration = Duration::from_secs(2);
const AFTER_AN_ERROR: Duration = Duration::from_secs(20);

fn reference(upgrade: &Upgrade) -> UpgradeRef {
    UpgradeRef { namespace: upgrade.namespace.clone(), name: upgrade.name.clone(), uid: upgrade.uid.clone() }
}

fn owner(upgrade: &Upgrade) -> Actor {
    Actor::RollingUpgrade(reference(upgrade))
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

/// Never returns.
pub async fn serve(context: &ClusterContext, store: &Store) {
    loop {
        let cluster = context.cluster();
        let pause = match reconcile(context, store, &cluster).await {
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

async fn list(context: &ClusterContext, cluster: &ClusterSettings) -> Result<Option<Vec<Upgrade>>, Failure> {
    let Some(served) = &cluster.upgrades else { return Ok(None) };
    let Some(direct) = context.direct().await? else { return Ok(None) };
    direct.upgrades(served.namespace.as_deref()).await.map(Some).map_err(Failure::error)
}

async fn write(context: &ClusterContext, upgrade: &Upgrade, status: &UpgradeStatus) -> Result<(), Failure> {
    let Some(direct) = context.direct().await? else { return Ok(()) };
    direct.answer(upgrade, status).await.map_err(Failure::error)?;
    // upgrade-manager's own definition of the resource has no `message`, and the API server would drop it.
    let has_just_failed =
        status.current_status.as_deref() == Some("error") && upgrade.status.current_status != status.current_status;
    if let Some(message) = status.message.as_ref().filter(|_| has_just_failed) {
        tracing::warn!("{}", printable(&format!("{} has failed: {message}", owner(upgrade))));
        if let Err(error) = direct.warn_of(upgrade, message).await {
            tracing::warn!("{}", printable(&format!("no Event could be written for {}: {error}", owner(upgrade))));
        }
    }
    Ok(())
}

async fn reconcile(context: &ClusterContext, store: &Store, cluster: &ClusterSettings) -> Result<(), Failure> {
    // Read before the list, so that a roll's resource is never missing only because it is newer.
    let latest = context.handle.view.borrow().report.clone();
    let Some(upgrades) = list(context, cluster).await? else { return Ok(()) };
    let namespace = cluster.upgrades.as_ref().and_then(|served| served.namespace.as_ref());
    // A resource outside the served namespace is not listed, which does not mean that it was deleted.
    let rolling = latest.as_deref().and_then(|snapshot| match &snapshot.started_by {
        Actor::RollingUpgrade(resource) if namespace.is_none_or(|served| *served == resource.namespace) => {
            Some((resource, &snapshot.report))
        }
        _ => None,
    });
    let (current, others): (Vec<_>, Vec<_>) =
        upgrades.iter().partition(|upgrade| rolling.is_some_and(|(resource, _)| *resource == reference(upgrade)));
    match (rolling, current.first()) {
        (Some((_, report)), Some(upgrade)) => write(context, upgrade, &status_of(report)).await?,
        (Some((resource, report)), None) if !report.status.is_final() && report.status != Status::Aborting => {
            let by = Actor::UpgradeDeleted(resource.clone());
            context.submit(Command::Abort, by, Settings::default(), Some(report.roll.clone())).await?;
        }
        _ => {}
    }
    let mut is_free = latest.as_ref().is_none_or(|snapshot| snapshot.report.status.is_final());
    for upgrade in others
        .into_iter()
        .filter(|upgrade| !matches!(upgrade.status.current_status.as_deref(), Some("completed" | "error")))
    {
        // During a roll the journal grows all the time, and is not read again for every look.
        let ended =
            if is_free { context.history(store)?.ending_of(&owner(upgrade)).map(status_of_ended) } else { None };
        let status = if let Some(ended) = ended {
            ended
        } else if let Some(freeze) = context.freezes().first() {
            plain("init", Some(format!("the cluster is {freeze}")))
        } else if std::mem::take(&mut is_free) {
            start(context, cluster, upgrade).await?
        } else {
            plain("init", Some("another roll goes first".to_owned()))
        };
        write(context, upgrade, &status).await?;
    }
    Ok(())
}

async fn start(
    context: &ClusterContext,
    cluster: &ClusterSettings,
    upgrade: &Upgrade,
) -> Result<UpgradeStatus, Failure> {
    let started = async { context.submit(Command::Roll, owner(upgrade), settings_of(cluster, upgrade)?, None).await };
    match started.await {
        Ok(accepted) => Ok(plain(if accepted.roll.is_some() { "running" } else { "completed" }, None)),
        Err(failure) if matches!(failure.exit, Exit::Usage | Exit::Refused) => {
            Ok(plain("error", Some(failure.message)))
        }
        Err(failure) => Err(failure),
    }
}

/// The journal holds no command's text, so a new leader takes it from the resource again.
pub async fn store_scripts(context: &ClusterContext, roll: &Roll) -> Result<(), Failure> {
    let cluster = context.cluster();
    if roll.status() == Status::Aborting
        || !matches!(roll.spec.by, Actor::RollingUpgrade(_))
        || roll.strategy.scripts().next().is_none()
    {
        return Ok(());
    }
    let upgrades = list(context, &cluster).await?.unwrap_or_default();
    let Some(upgrade) = upgrades.iter().find(|upgrade| owner(upgrade) == roll.spec.by) else { return Ok(()) };
    shell(&context.folder, [&settings_of(&cluster, upgrade)?.strategy(&Strategy::default())?]).map(drop)
}
