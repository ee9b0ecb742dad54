//! What kOps's Cluster and InstanceGroup manifests say about a roll.

use super::SettingsError;
use super::document::Entry;
use super::flags::{Flags, RuleFlags};
use super::settings::Settings;
use crate::roll::fleet::Role;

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
    settings.warnings.extend(manifest.strays("spec.rollingUpdate", &KEYS)?);
    let terminates = manifest.boolean("spec.rollingUpdate.drainAndTerminate")?;
    let rules = RuleFlags {
        max_surge: manifest.parse("spec.rollingUpdate.maxSurge", str::parse)?,
        max_unavailable: manifest.parse("spec.rollingUpdate.maxUnavailable", str::parse)?,
        ..RuleFlags::default()
    };
    if is_cluster {
        let mut flags = Flags::default();
        (flags.strategy.rules, flags.access.region) = (rules, region(manifest)?);
        settings.files.push(flags);
        settings.terminates.0 = terminates.or(settings.terminates.0);
        return Ok(None);
    }
    settings.terminates.1.extend(terminates.map(|terminates| (name.clone(), terminates)));
    if !manifest.string("spec.role")?.and_then(|role| Role::parse(&role)).is_some_and(Role::is_serial) {
        settings.groups.push((name, rules));
    } else if rules.max_surge.is_some() || rules.max_unavailable.is_some() {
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
