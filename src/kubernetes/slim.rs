//! What the slim types share. Each parses a kind down to the fields that a roll uses.
//!
//! A cluster may have 150,000 pods, so the full Kubernetes types would cost too much memory and time.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::Deserialize;

/// Lets kube read a type that has a `metadata` field as this kind.
macro_rules! resource {
    ($type:ty, $group:literal, $version:literal, $kind:literal, $path:literal, $scope:ident) => {
        impl k8s_openapi::Resource for $type {
            const API_VERSION: &'static str = $version;
            const GROUP: &'static str = $group;
            const KIND: &'static str = $kind;
            const VERSION: &'static str = "v1";
            const URL_PATH_SEGMENT: &'static str = $path;
            type Scope = k8s_openapi::$scope;
        }

        impl k8s_openapi::Metadata for $type {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
pub(super) use resource;

/// Skips `managedFields`. Parsed, they would take several times the memory of the rest of a page, and
/// the allocator does not give that back.
pub fn without_managed_fields<'de, D: serde::Deserializer<'de>>(input: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    struct Rest {
        #[serde(default, rename = "managedFields")]
        _skipped: serde::de::IgnoredAny,
        #[serde(flatten)]
        metadata: ObjectMeta,
    }
    Rest::deserialize(input).map(|rest| rest.metadata)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    r#type: String,
    status: String,
    pub reason: Option<String>,
    pub message: Option<String>,
    pub last_transition_time: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Conditions(Option<Vec<Condition>>);

impl Conditions {
    pub fn get(&self, name: &str) -> Option<&Condition> {
        self.0.iter().flatten().find(|condition| condition.r#type == name)
    }

    /// The condition, if it is true.
    pub fn holding(&self, name: &str) -> Option<&Condition> {
        self.get(name).filter(|condition| condition.status == "True")
    }
}

/// A resource that a device plugin or the machine's set-up must provide, as opposed to one that every node has.
pub fn is_extended(resource: &str) -> bool {
    (resource.contains('/') && !resource.contains("kubernetes.io/")) || resource.starts_with("hugepages-")
}

/// The start of a message from the cluster, which may be of any length.
pub fn brief(message: &str) -> String {
    message.trim().chars().take(500).collect()
}
