//! What upgrade-manager's RollingUpgrade says about the roll of its one group.

use super::SettingsError;
use super::document::Entry;
use super::flags::RuleFlags;
use super::settings::Settings;
use super::values::TEN_YEARS;
use crate::roll::strategy::{Amount, OnDrainTimeout};
use crate::roll::time::Duration;

const KEYS: [(&str, &[&str]); 5] = [
    (
        "spec",
        &[
            "asgName",
            "nodeIntervalSeconds",
            "postDrainDelaySeconds",
            "forceRefresh",
            "ignoreDrainFailures",
            "strategy",
            "readinessGates",
            "preDrain",
            "postDrain",
            "postTerminate",
        ],
    ),
    ("spec.strategy", &["mode", "type", "maxUnavailable", "drainTimeout"]),
    ("spec.preDrain", &["script"]),
    ("spec.postDrain", &["script", "waitSeconds", "postWaitScript"]),
    ("spec.postTerminate", &["script"]),
];

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse::<u32>()
        .map(|seconds| Duration::from_secs(seconds.into()).min(TEN_YEARS))
        .map_err(|_| "give whole seconds")
}

fn choice(text: &str, choices: [&str; 2]) -> Result<usize, String> {
    let position = choices.iter().position(|choice| choice.eq_ignore_ascii_case(text));
    position.or(text.is_empty().then_some(0)).ok_or_else(|| format!("give {}", choices.join(" or ")))
}

pub fn add(settings: &mut Settings, manifest: &Entry<'_>) -> Result<(), SettingsError> {
    let group = manifest.string("spec.asgName")?.filter(|name| !name.trim().is_empty());
    let group = group.ok_or_else(|| manifest.error("the RollingUpgrade has no spec.asgName"))?.trim().to_owned();
    for (path, known) in KEYS {
        settings.warnings.extend(manifest.strays(path, known)?);
    }
    // Instances are taken from the zones in turn either way.
    manifest.parse("spec.strategy.type", |text| choice(text, ["randomUpdate", "uniformAcrossAzUpdate"]))?;
    let is_eager = manifest.parse("spec.strategy.mode", |text| choice(text, ["lazy", "eager"]))? == Some(1);
    let batch = match manifest.parse("spec.strategy.maxUnavailable", str::parse)? {
        Some(Amount::Percent(percent @ 1..)) => Amount::PercentRoundedUp(percent),
        Some(Amount::Count(count @ 1..)) => Amount::Count(count),
        _ => Amount::Count(1),
    };
    let drain_timeout = manifest
        .parse("spec.strategy.drainTimeout", |text| if text == "-1" { Ok(TEN_YEARS) } else { seconds(text) })?;
    let delays = [
        manifest.parse("spec.postDrainDelaySeconds", seconds)?,
        manifest.parse("spec.postDrain.waitSeconds", seconds)?,
    ];
    let interval = manifest.parse("spec.nodeIntervalSeconds", seconds)?;
    let rules = RuleFlags {
        max_surge: Some(if is_eager { batch } else { Amount::Count(0) }),
        max_unavailable: Some(if is_eager { Amount::Count(0) } else { batch }),
        surge_by: None,
        drain_timeout: drain_timeout.filter(|timeout| !timeout.is_zero()),
        on_drain_timeout: manifest
            .boolean("spec.ignoreDrainFailures")?
            .map(|ignores| if ignores { OnDrainTimeout::Force } else { OnDrainTimeout::Halt }),
        post_drain_delay: delays.into_iter().flatten().reduce(Duration::saturating_add),
        bastion_interval: interval,
        control_plane_interval: interval,
        node_interval: interval,
        readiness_gate: gates(manifest)?,
        before_drain: script(manifest, "spec.preDrain.script")?,
        after_drain: script(manifest, "spec.postDrain.script")?,
        before_terminate: script(manifest, "spec.postDrain.postWaitScript")?,
        after_terminate: script(manifest, "spec.postTerminate.script")?,
    };
    if manifest.boolean("spec.forceRefresh")? == Some(true) {
        settings.refreshed.insert(group.as_str().into(), manifest.parse("metadata.creationTimestamp", str::parse)?);
    }
    if !settings.upgraded.insert(group.as_str().into()) {
        return Err(
            manifest.error(format!("this is a second RollingUpgrade for {group}; pass only the one that is meant"))
        );
    }
    settings.groups.push((group, rules));
    Ok(())
}

type Gates = Vec<Option<(String, String)>>;

fn gates(manifest: &Entry<'_>) -> Result<Option<Gates>, SettingsError> {
    let Some(gates) = manifest.get("spec.readinessGates")? else { return Ok(None) };
    let mut labels = Vec::new();
    for gate in gates.items() {
        let matches = gate.get("matchLabels")?.ok_or_else(|| gate.error("a readiness gate needs matchLabels"))?;
        for label in matches.pairs()? {
            labels.push(Some((label.key.to_owned(), label.text()?.to_owned())));
        }
    }
    Ok(Some(labels))
}

/// A template renders a blank one for none. As a setting, that would remove a hook from elsewhere.
fn script(manifest: &Entry<'_>, path: &str) -> Result<Option<String>, SettingsError> {
    Ok(manifest.string(path)?.filter(|text| !text.trim().is_empty()))
}
