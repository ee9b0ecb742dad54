//! Lists upgrade-manager's RollingUpgrade resources, and writes their status as upgrade-manager would.
//!
//! The chart's CustomResourceDefinition is generated from these types, and a test keeps the two the same.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::direct::Direct;
use crate::roll::read::ReadError;
use crate::roll::time::Timestamp;

const GROUP: &str = "upgrademgr.keikoproj.io";
const VERSION: &str = "v1alpha1";
const KIND: &str = "RollingUpgrade";
const STATUS_LABEL: &str = "rollingupgrade.keikoproj.io/current-status";

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Spec {
    /// The one Auto Scaling group to roll.
    asg_name: String,
    node_interval_seconds: Option<i64>,
    post_drain_delay_seconds: Option<i64>,
    /// Also replace instances launched before this resource was created.
    force_refresh: Option<bool>,
    /// Terminate a node that does not drain in time.
    ignore_drain_failures: Option<bool>,
    strategy: Option<UpdateStrategy>,
    readiness_gates: Option<Vec<ReadinessGate>>,
    pre_drain: Option<Script>,
    post_drain: Option<PostDrain>,
    post_terminate: Option<Script>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct UpdateStrategy {
    /// `lazy` terminates first, and `eager` gets the replacement first.
    mode: Option<String>,
    r#type: Option<String>,
    /// Instances at a time: a number or a percentage.
    #[schemars(extend("x-kubernetes-int-or-string" = true))]
    max_unavailable: Option<Value>,
    /// Seconds, or -1 for no limit.
    drain_timeout: Option<i64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ReadinessGate {
    match_labels: Option<BTreeMap<String, String>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Script {
    script: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PostDrain {
    script: Option<String>,
    wait_seconds: Option<i64>,
    post_wait_script: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeStatus {
    /// `init`, `running`, `completed` or `error`.
    pub current_status: Option<String>,
    pub start_time: Option<String>,
    pub end_time: Option<String>,
    pub total_processing_time: Option<String>,
    pub total_nodes: Option<i64>,
    pub nodes_processed: Option<i64>,
    pub complete_percentage: Option<String>,
    pub conditions: Option<Vec<Condition>>,
    /// Why it waits or has failed.
    pub message: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
}

pub struct Upgrade {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    /// The whole object, as a settings file.
    pub manifest: Vec<u8>,
    pub status: UpgradeStatus,
    label: Option<String>,
}

fn resource() -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, VERSION, KIND), "rollingupgrades")
}

impl Direct {
    /// Oldest first, without those that are being deleted.
    pub async fn upgrades(&self, namespace: Option<&str>) -> Result<Vec<Upgrade>, ReadError> {
        let list = async |client| {
            let api: Api<DynamicObject> = match namespace {
                Some(namespace) => Api::namespaced_with(client, namespace, &resource()),
                None => Api::all_with(client, &resource()),
            };
            api.list(&ListParams::default()).await
        };
        let objects = self
            .connection
            .call(list)
            .await?
            .items
            .into_iter()
            .filter(|object| object.metadata.deletion_timestamp.is_none());
        let mut upgrades: Vec<Upgrade> = objects.map(upgrade).collect();
        upgrades.sort_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));
        Ok(upgrades)
    }

    /// Writes the status and its label, where they differ. The patch names the UID, so it cannot land
    /// on a newer resource of the same name.
    pub async fn answer(&self, upgrade: &Upgrade, status: &UpgradeStatus) -> Result<(), ReadError> {
        let write = async |client| {
            let (api, params) = (
                Api::<DynamicObject>::namespaced_with(client, &upgrade.namespace, &resource()),
                PatchParams::default(),
            );
            if upgrade.label != status.current_status {
                let patch = json!({"metadata": {"uid": upgrade.uid, "labels": {STATUS_LABEL: status.current_status}}});
                api.patch(&upgrade.name, &params, &Patch::Merge(patch)).await?;
            }
            if upgrade.status != *status {
                api.patch_status(
                    &upgrade.name,
                    &params,
                    &Patch::Merge(json!({"metadata": {"uid": upgrade.uid}, "status": status})),
                )
                .await?;
            }
            Ok(())
        };
        Ok(self.connection.call(write).await?)
    }

    /// Creates an Event, which `kubectl describe rollingupgrade` shows.
    pub async fn warn_of(&self, upgrade: &Upgrade, message: &str) -> Result<(), ReadError> {
        let object = ObjectReference {
            api_version: Some(resource().api_version),
            kind: Some(KIND.to_owned()),
            namespace: Some(upgrade.namespace.clone()),
            name: Some(upgrade.name.clone()),
            uid: Some(upgrade.uid.clone()),
            ..ObjectReference::default()
        };
        self.tell(object, "RollFailed", message, true).await
    }
}

fn upgrade(DynamicObject { metadata, data, .. }: DynamicObject) -> Upgrade {
    let created = metadata.creation_timestamp.map(|time| time.0).unwrap_or_default();
    let spec: Value =
        serde_json::from_value::<Spec>(data["spec"].clone()).map_or_else(|_| data["spec"].clone(), |spec| json!(spec));
    let manifest = json!({"apiVersion": format!("{GROUP}/{VERSION}"), "kind": KIND, "metadata": {"creationTimestamp": created}, "spec": spec});
    Upgrade {
        namespace: metadata.namespace.unwrap_or_default(),
        name: metadata.name.unwrap_or_default(),
        uid: metadata.uid.unwrap_or_default(),
        created,
        manifest: manifest.to_string().into_bytes(),
        status: serde_json::from_value(data["status"].clone()).unwrap_or_default(),
        label: metadata.labels.and_then(|mut labels| labels.remove(STATUS_LABEL)),
    }
}

#[cfg(test)]
mod tests {
    use schemars::generate::SchemaSettings;

    use super::*;

    fn schema<T: JsonSchema>() -> Value {
        let settings = SchemaSettings::openapi3()
            .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
        settings.into_generator().into_root_schema_for::<T>().to_value()
    }

    fn definition() -> Value {
        let column = |name, path| json!({"name": name, "type": "string", "jsonPath": path});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.{GROUP}", resource().plural)},
            "spec": {
                "group": GROUP,
                "scope": "Namespaced",
                "names": {"kind": KIND, "plural": resource().plural, "singular": "rollingupgrade", "shortNames": ["ru"]},
                "versions": [{
                    "name": VERSION,
                    "served": true,
                    "storage": true,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": [
                        column("Group", ".spec.asgName"),
                        column("Status", ".status.currentStatus"),
                        column("Complete", ".status.completePercentage"),
                    ],
                    "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": schema::<Spec>(), "status": schema::<UpgradeStatus>()}}},
                }],
            },
        })
    }

    #[test]
    fn the_charts_definition_is_that_of_these_types() {
        let (found, published) = (
            std::env::temp_dir().join("rollingupgrade.json"),
            include_str!("../../deploy/chart/crds/rollingupgrade.json"),
        );
        if serde_json::from_str::<Value>(published).unwrap() != definition() {
            std::fs::write(&found, format!("{:#}\n", definition())).unwrap();
            panic!("copy {} into deploy/chart/crds", found.display());
        }
    }
}
