//! Names, as types that cannot be mixed up.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Ordered as its text is. Deciding is mostly looking names up, and the first bytes, kept as a
/// number, decide nearly every comparison.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "Arc<str>")]
struct Text((u64, u64), Arc<str>);

impl Ord for Text {
    fn cmp(&self, other: &Self) -> Ordering {
        // A name that is found is mostly a clone of the one that was looked up.
        self.0
            .cmp(&other.0)
            .then_with(|| if Arc::ptr_eq(&self.1, &other.1) { Ordering::Equal } else { self.1.cmp(&other.1) })
    }
}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Into<Arc<str>> + AsRef<str>> From<T> for Text {
    fn from(text: T) -> Self {
        let mut bytes = text.as_ref().bytes();
        let mut word = || u64::from_be_bytes(std::array::from_fn(|_| bytes.next().unwrap_or(0)));
        Self((word(), word()), text.into())
    }
}

impl From<Text> for Arc<str> {
    fn from(text: Text) -> Self {
        text.1
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.fmt(f)
    }
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(#[schemars(with = "String")] Text);

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0.1
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self)
            }
        }
    };
}

name!(ClusterName);
name!(
    /// The name of an Auto Scaling group.
    GroupName
);
name!(InstanceId);
name!(NodeName);
name!(RollId);
name!(
    /// The UID of a Kubernetes object. Names are reused; UIDs are not.
    Uid
);

name!(
    /// A workload's controller, as `Kind namespace/name`.
    WorkloadId
);

impl WorkloadId {
    pub const DEPLOYMENT: &str = "Deployment";
    pub const STATEFUL_SET: &str = "StatefulSet";
    pub const REPLICA_SET: &str = "ReplicaSet";

    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        format!("{kind} {namespace}/{name}").into()
    }

    pub fn kind(&self) -> &str {
        self.split(' ').next().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.split_once('/').map_or(self, |(_, name)| name)
    }
}

impl ClusterName {
    /// Takes every name that kOps or EKS allows, and none that could lead out of a folder.
    pub fn parse(name: &str) -> Option<Self> {
        let is_usable = name.len() <= 253
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        is_usable.then(|| name.into())
    }
}
