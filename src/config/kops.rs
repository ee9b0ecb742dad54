//! Reads what kOps's Cluster and InstanceGroup manifests say about a roll.
//!
//! `kops get` can print several clusters' manifests, and groups of the same name are common. So a
//! manifest that belongs to another cluster is left out.

use super::document::{self, Entry, Value};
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
    settings.has_kops_manifests = true;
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
        return add_etcd_members(settings, manifest).map(|()| None);
    }
    let role = manifest.string("spec.role")?.and_then(|role| Role::parse(&role));
    // Karpenter's instance groups have no Auto Scaling group.
    if manifest.string("spec.manager")?.is_none_or(|manager| manager != "Karpenter") {
        let size = manifest.parse("spec.minSize", str::parse)?.unwrap_or(1);
        expect_members(settings, &name, if role == Some(Role::ControlPlane) { size } else { 0 });
    }
    if surge.is_some() != unavailable.is_some() {
        settings.inheriting_groups.insert(name.clone());
    }
    settings.group_terminates.extend(terminates.map(|terminates| (name.clone(), terminates)));
    if !role.is_some_and(Role::is_serial) {
        settings.groups.push((name, rules));
    } else if surge.or(unavailable).is_some() {
        settings
            .warnings
            .push(format!("the budgets of {name} have no effect: bastions and the control plane go one at a time"));
    }
    Ok(None)
}

/// These are who etcd's quorum counts, whatever the groups' sizes say.
fn add_etcd_members(settings: &mut Settings, cluster: &Entry<'_>) -> Result<(), SettingsError> {
    for etcd in cluster.get("spec.etcdClusters")?.iter().flat_map(Entry::items) {
        for member in etcd.get("etcdMembers")?.iter().flat_map(Entry::items) {
            member.string("instanceGroup")?.iter().for_each(|group| expect_members(settings, group, 1));
        }
    }
    Ok(())
}

fn expect_members(settings: &mut Settings, group: &str, members: u32) {
    let known = settings.stored_groups.entry(group.to_owned()).or_default();
    *known = members.max(*known);
}

/// The state store that kOps's own configuration file names. kOps reads its keys in any letter case.
pub fn state_store_in(name: &str, bytes: &[u8]) -> Result<Option<String>, SettingsError> {
    let documents = document::parse(name, bytes)?;
    let pairs = documents.first().map(|document| Entry::root(name, document).pairs()).transpose()?.unwrap_or_default();
    let entry = pairs
        .iter()
        .find(|pair| pair.key.eq_ignore_ascii_case("kops_state_store") && !matches!(pair.value, Value::Null));
    Ok(entry.map(Entry::text).transpose()?.filter(|store| !store.trim().is_empty()).map(str::to_owned))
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
