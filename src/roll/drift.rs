//! What a group launches, and why an instance must be replaced.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::list;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum LaunchSource {
    Configuration {
        name: String,
    },
    Template {
        id: Arc<str>,
        version: i64,
        /// Only where the version does not fix it: behind an SSM parameter, or in an override.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        image: Option<Arc<str>>,
    },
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
    pub fn sources_for(&self, instance_type: &str) -> impl Iterator<Item = &LaunchSource> {
        let has_own = self.overrides.iter().any(|entry| entry.instance_type.as_deref() == Some(instance_type));
        let wanted = has_own.then_some(instance_type);
        let overrides = self.overrides.iter().filter(move |entry| entry.instance_type.as_deref() == wanted);
        self.base.iter().filter(move |_| !has_own).chain(overrides.map(|entry| &entry.source))
    }
}

/// Why an instance is replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Reason {
    Drift {
        runs: Option<LaunchSource>,
        target: Option<LaunchSource>,
    },
    /// Its group no longer lists its instance type or its zone.
    NoLongerListed {
        what: String,
    },
    Annotated,
    Forced,
    /// `noderoll replace` named it while a roll was unfinished.
    Requested,
    TooOld,
    Refreshed,
    Detached,
    LeftInStandby,
    /// `unevenness` is the sum of the squares of the zones' sizes, which each such update must lower.
    UnevenZones {
        unevenness: u64,
    },
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use LaunchSource::Template;
        match self {
            Self::Drift {
                runs: Some(runs @ Template { id, .. }),
                target: Some(Template { id: same, version, image: None }),
            } if id == same => {
                write!(f, "runs {runs}; the target is version {version}")
            }
            Self::Drift { runs, target } => {
                write!(f, "runs {}; the target is {}", named(runs.as_ref()), named(target.as_ref()))
            }
            Self::NoLongerListed { what } => write!(f, "its group no longer lists its {what}"),
            Self::Annotated => f.write_str("its node has the kops.k8s.io/needs-update annotation"),
            Self::Forced => f.write_str("asked for with --force or `replace`"),
            Self::Requested => f.write_str("`noderoll replace` named it"),
            Self::TooOld => f.write_str("older than --max-age"),
            Self::Refreshed => f.write_str("forceRefresh"),
            Self::UnevenZones { .. } => f.write_str("its zone has too many, and AZRebalance would not drain it"),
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
            Self::Template { id, version, image: None } => write!(f, "{id} version {version}"),
            Self::Template { id, version, image: Some(image) } => write!(f, "{id} version {version} with {image}"),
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
