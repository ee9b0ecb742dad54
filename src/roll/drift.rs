//! What a group launches, and why an instance must be replaced.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::describe::list;
use super::fleet::Instance;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum LaunchSource {
    Configuration { name: String },
    Template { id: String, version: i64 },
}

/// What a group launches now, with `$Latest` and `$Default` resolved to numbers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    /// Absent when a launch template of the group no longer exists.
    pub base: Option<LaunchSource>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub overrides: BTreeSet<Override>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Override {
    /// Absent when the override picks types by their attributes.
    pub instance_type: Option<String>,
    pub source: LaunchSource,
}

impl Target {
    /// The sources from which the group would launch an instance of this type.
    fn sources_for(&self, instance_type: &str) -> Vec<&LaunchSource> {
        let overrides_for = |wanted: Option<&str>| -> Vec<&LaunchSource> {
            let matching = self.overrides.iter().filter(|entry| entry.instance_type.as_deref() == wanted);
            matching.map(|entry| &entry.source).collect()
        };
        let own = overrides_for(Some(instance_type));
        if own.is_empty() { self.base.iter().chain(overrides_for(None)).collect() } else { own }
    }

    /// Missing launch data never counts as current.
    pub fn is_run_by(&self, instance: &Instance) -> bool {
        let accepted = |source| self.sources_for(&instance.instance_type).contains(&source);
        instance.source.as_ref().is_some_and(accepted)
    }

    pub fn drift_of(&self, instance: &Instance) -> Option<Reason> {
        (!self.is_run_by(instance)).then(|| Reason::Drift {
            runs: instance.source.clone(),
            target: self.sources_for(&instance.instance_type).first().copied().cloned(),
        })
    }
}

/// Why an instance is replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Reason {
    Drift { runs: Option<LaunchSource>, target: Option<LaunchSource> },
    Annotated,
    Forced,
    TooOld,
    Detached,
    LeftInStandby,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use LaunchSource::Template;
        match self {
            Self::Drift { runs: Some(runs @ Template { id, .. }), target: Some(Template { id: same, version }) }
                if id == same =>
            {
                write!(f, "runs {runs}; the target is version {version}")
            }
            Self::Drift { runs, target } => {
                write!(f, "runs {}; the target is {}", named(runs.as_ref()), named(target.as_ref()))
            }
            Self::Annotated => f.write_str("its node has the kops.k8s.io/needs-update annotation"),
            Self::Forced => f.write_str("--force"),
            Self::TooOld => f.write_str("older than --max-age"),
            Self::Detached => f.write_str("kOps detached it and left it running"),
            Self::LeftInStandby => f.write_str("an earlier roll left it in Standby"),
        }
    }
}

fn named(source: Option<&LaunchSource>) -> String {
    source.map_or_else(|| "a missing template or launch configuration".to_owned(), ToString::to_string)
}

impl fmt::Display for LaunchSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Configuration { name } => write!(f, "launch configuration {name}"),
            Self::Template { id, version } => write!(f, "{id} version {version}"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&named(self.base.as_ref()))?;
        if !self.overrides.is_empty() {
            write!(f, " (overrides: {})", list(self.overrides.iter().map(|entry| &entry.source)))?;
        }
        Ok(())
    }
}
