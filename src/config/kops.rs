//! Reads what kOps's Cluster and InstanceGroup manifests say about a roll.
//!
//! `kops get` can print several clusters' manifests, and groups of the same name are common. So a
//! manifest that belongs to another cluster is left out.

use super::document::Entry;
use super::error::SettingsError;
use super::flags::Flags;
use super::layer::Layer;
use super::settings::Settings;
use crate::roll::fleet::Role;
use crate::roll::strategy::Rules;

const KEYS: [&str; 3] = ["maxSurge", "maxUnavailable", "drainAndTerminate"];

/// Returns the cluster that the manifest is for, if that is another.
pub fn add(settings: &mut Settings, cluster: &str, manifest: &Entry<'_>) -> Result<Option<String>, SettingsError> {
    let name = manifest.string("metadata.name")?.ok_or_else(|| manifest.error("the manifest has no metadata.name"))?;
    let is_cluster = manifest.string("kind")?.as_deref() == Some("Cluster");
    let labels = manifest.get("metadata.labels")?.map(|labels| labels.pairs()).transpose()?.unwrap_or_default();
    let label = labels.iter().find(|label| label.key == "kops.k8s.io/cluster").map(Entry::text).transpose()?;
    if let Some(other) = if is_cluster { Some(name.as_str()) } else { label }.filter(|owner| *owner != cluster) {
        return Ok(Some(other.to_owned()));
    }
    settings.warnings.extend(manifest.unknown_keys("spec.rollingUpdate", &KEYS)?);
    let terminates = manifest.boolean("spec.rollingUpdate.drainAndTerminate")?;
    let surge = manifest.parse("spec.rollingUpdate.maxSurge", str::parse)?;
    let unavailable = manifest.parse("spec.rollingUpdate.maxUnavailable", str::parse)?;
    let mut rules = Layer::<Rules>::default();
    rules.set(|rules| &mut rules.max_surge, surge);
    rules.set(|rules| &mut rules.max_unavailable, unavailable.map(Some));
    if is_cluster {
        let mut flags = Flags::default();
        (flags.strategy.rules, flags.access.region) = (rules, region(manifest)?);
        settings.files.push(flags);
        settings.cluster_terminates = terminates.or(settings.cluster_terminates);
        return Ok(None);
    }
    settings.group_terminates.extend(terminates.map(|terminates| (name.clone(), terminates)));
    if !manifest.string("spec.role")?.and_then(|role| Role::parse(&role)).is_some_and(Role::is_serial) {
        settings.groups.push((name, rules));
    } else if surge.or(unavailable).is_some() {
        settings
            .warnings
            .push(format!("the budgets of {name} have no effect: bastions and the control plane go one at a time"));
    }
    Ok(None)
}

/// kOps needs no AWS_REGION, because the subnets' zones name the region.
fn region(cluster: &Entry<'_>) -> Result<Option<String>, SettingsError> {
    let subnets = cluster.get("spec.subnets")?.or(cluster.get("spec.networking.subnets")?);
    let Some(subnet) = subnets.and_then(|subnets| subnets.items().first().copied()) else { return Ok(None) };
    Ok(subnet.string("zone")?.and_then(|zone| {
        let number = zone.find(|c: char| c.is_ascii_digit())?;
        let end = zone[number..].find(|c: char| !c.is_ascii_digit())?;
        Some(zone[..number + end].to_owned())
    }))
}
