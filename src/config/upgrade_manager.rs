//! Reads upgrade-manager's RollingUpgrade, which selects one group and gives it its rules.
//!
//! Each field keeps the meaning that it has there, such as a percentage that rounds up.

use std::collections::BTreeMap;

use super::document::Entry;
use super::error::SettingsError;
use super::layer::Layer;
use super::settings::Settings;
use crate::roll::fleet::Role;
use crate::roll::hooks::{Hook, Script};
use crate::roll::settings::syntax::TEN_YEARS;
use crate::roll::strategy::{Amount, OnDrainTimeout, Rules};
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

const HOOKS: [(&str, Hook); 4] = [
    ("spec.preDrain.script", Hook::BeforeDrain),
    ("spec.postDrain.script", Hook::AfterDrain),
    ("spec.postDrain.postWaitScript", Hook::BeforeTerminate),
    ("spec.postTerminate.script", Hook::AfterTerminate),
];

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse::<u32>()
        .map(|seconds| Duration::from_secs(seconds.into()).min(TEN_YEARS))
        .map_err(|_| "give whole seconds")
}

/// The position of the choice. An empty text means the first, which is the default.
fn choice(text: &str, choices: [&str; 2]) -> Result<usize, String> {
    let position = choices.iter().position(|choice| choice.eq_ignore_ascii_case(text));
    position.or(text.is_empty().then_some(0)).ok_or_else(|| format!("give {}", choices.join(" or ")))
}

pub fn add(settings: &mut Settings, manifest: &Entry<'_>) -> Result<(), SettingsError> {
    let group = manifest.string("spec.asgName")?.filter(|name| !name.trim().is_empty());
    let group = group.ok_or_else(|| manifest.error("the RollingUpgrade has no spec.asgName"))?.trim().to_owned();
    for (path, known) in KEYS {
        settings.warnings.extend(manifest.unknown_keys(path, known)?);
    }
    let rules = rules(manifest)?;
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

fn rules(manifest: &Entry<'_>) -> Result<Layer<Rules>, SettingsError> {
    // Only checked: noderoll takes instances from the zones in turn, whichever type is given.
    manifest.parse("spec.strategy.type", |text| choice(text, ["randomUpdate", "uniformAcrossAzUpdate"]))?;
    let is_eager = manifest.parse("spec.strategy.mode", |text| choice(text, ["lazy", "eager"]))? == Some(1);
    let batch = match manifest.parse("spec.strategy.maxUnavailable", str::parse)? {
        Some(Amount::Percent(percent @ 1..)) => Amount::PercentRoundedUp(percent),
        Some(Amount::Count(count @ 1..)) => Amount::Count(count),
        _ => Amount::Count(1),
    };
    // Both -1 and 0 mean no limit.
    let drain_timeout =
        manifest.parse("spec.strategy.drainTimeout", |text| seconds(if text == "-1" { "0" } else { text }))?;
    let delays = [
        manifest.parse("spec.postDrainDelaySeconds", seconds)?,
        manifest.parse("spec.postDrain.waitSeconds", seconds)?,
    ];
    let interval = manifest.parse("spec.nodeIntervalSeconds", seconds)?;
    let on_timeout = |ignores| if ignores { OnDrainTimeout::Force } else { OnDrainTimeout::Halt };
    let intervals =
        |span: Duration| Role::ALL.into_iter().filter(|_| !span.is_zero()).map(|role| (role, span)).collect();

    let mut rules = Layer::<Rules>::default();
    let (surge, unavailable) = if is_eager { (batch, Amount::Count(0)) } else { (Amount::Count(0), batch) };
    rules.change(move |rules| (rules.max_surge, rules.max_unavailable) = (surge, Some(unavailable)));
    rules.set(
        |rules| &mut rules.drain_timeout,
        drain_timeout.map(|limit| if limit.is_zero() { TEN_YEARS } else { limit }),
    );
    rules.set(|rules| &mut rules.on_drain_timeout, manifest.boolean("spec.ignoreDrainFailures")?.map(on_timeout));
    rules.set(|rules| &mut rules.post_drain_delay, delays.into_iter().flatten().reduce(Duration::saturating_add));
    rules.set(|rules| &mut rules.intervals, interval.map(intervals));
    rules.set(|rules| &mut rules.readiness_gates, readiness_gates(manifest)?);
    for (path, hook) in HOOKS {
        // A template renders a blank script for none. That must not remove a hook that another source set.
        if let Some(text) = manifest.string(path)?.filter(|text| !text.trim().is_empty()) {
            rules.change(move |rules| rules.hooks.extend([(hook, Script::new(&text))]));
        }
    }
    Ok(rules)
}

fn readiness_gates(manifest: &Entry<'_>) -> Result<Option<BTreeMap<String, String>>, SettingsError> {
    let Some(gates) = manifest.get("spec.readinessGates")? else { return Ok(None) };
    let mut labels = BTreeMap::new();
    for gate in gates.items() {
        let matches = gate.get("matchLabels")?.ok_or_else(|| gate.error("a readiness gate needs matchLabels"))?;
        for label in matches.pairs()? {
            labels.insert(label.key.to_owned(), label.text()?.to_owned());
        }
    }
    Ok(Some(labels))
}
