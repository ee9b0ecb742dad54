//! Parses a pod: who owns it, and what it asks of a drain and of a node. `pod_status` says how it fares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{NodeAffinity, PersistentVolumeClaimVolumeSource, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::pod_status::PodStatus;
use super::release;
use super::slim::{is_extended, resource, without_managed_fields};
use crate::roll::cluster::{Labels, Member, Owner, Pod, PodRef, Priority, REVISION_LABEL};
use crate::roll::ids::{NodeName, WorkloadId};
use crate::roll::time::{Duration, Timestamp, after};

const FOLLOW: &str = "noderoll.io/follow";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

resource!(SlimPod, "", "v1", "Pod", "pods", NamespaceResourceScope);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SlimPod {
    #[serde(deserialize_with = "without_managed_fields")]
    metadata: ObjectMeta,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<String>,
    priority_class_name: Option<String>,
    restart_policy: Option<String>,
    volumes: Option<Vec<Volume>>,
    tolerations: Option<Vec<Toleration>>,
    affinity: Option<Affinity>,
    containers: Option<Vec<Container>>,
    init_containers: Option<Vec<Container>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    ephemeral: Option<IgnoredAny>,
    persistent_volume_claim: Option<PersistentVolumeClaimVolumeSource>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<NodeAffinity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    resources: Resources,
}

/// The API server copies each limit into the requests.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: BTreeMap<String, String>,
}

impl SlimPod {
    /// A generic ephemeral volume is a claim too, named after the pod and the volume.
    fn claims(&self) -> Vec<String> {
        let pod = self.metadata.name.as_deref().unwrap_or_default();
        let claim = |volume: &Volume| match &volume.persistent_volume_claim {
            Some(claim) => Some(claim.claim_name.clone()),
            None => volume.ephemeral.map(|_| format!("{pod}-{}", volume.name)),
        };
        self.spec.volumes.iter().flatten().filter_map(claim).collect()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(|value| value.trim())
    }

    fn label(&self, key: &str) -> Option<&String> {
        self.metadata.labels.as_ref()?.get(key)
    }

    fn member(&self) -> Option<Member> {
        let namespace = self.metadata.namespace.as_deref().unwrap_or_default();
        let labels = || Labels::new(self.metadata.labels.iter().flatten().map(|(key, value)| (&**key, &**value)));
        if let Some((deployment, revision)) = release::read(&self.metadata) {
            let workload = WorkloadId::new(WorkloadId::DEPLOYMENT, namespace, deployment);
            return Some(Member { workload, revision: Some(revision.to_owned()), labels: labels(), is_released: true });
        }
        // Only a pod that is restarted whatever happens is meant to serve. A Job's is not.
        let is_service = self.spec.restart_policy.as_deref().is_none_or(|policy| policy == "Always");
        let has_opted_out = self.annotation(FOLLOW).is_some_and(|value| value.eq_ignore_ascii_case("false"));
        let mut owners = self.metadata.owner_references.iter().flatten().filter(|_| is_service && !has_opted_out);
        let owner = owners.find(|owner| owner.controller == Some(true))?;
        let revision = self.label(REVISION_LABEL).or(self.label("controller-revision-hash")).cloned();
        // A Deployment names each ReplicaSet after itself and the revision.
        let deployment = self.label(REVISION_LABEL).and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
        let workload = match (owner.api_version.split_once('/'), &*owner.kind, deployment) {
            (Some(("apps", _)), WorkloadId::REPLICA_SET, Some(name)) => {
                WorkloadId::new(WorkloadId::DEPLOYMENT, namespace, name)
            }
            (Some(("apps", _)) | None, kind, _) => WorkloadId::new(kind, namespace, &owner.name),
            (Some((group, _)), kind, _) => WorkloadId::new(&format!("{kind}.{group}"), namespace, &owner.name),
        };
        Some(Member { workload, revision, labels: labels(), is_released: false })
    }

    /// The annotation is `true`, or a duration that counts from the pod's start. Karpenter ignores any other value.
    fn protected_until(&self) -> Option<Timestamp> {
        match self.annotation(DO_NOT_DISRUPT)? {
            "true" => Some(Timestamp::MAX),
            span => {
                let span = span.parse().ok().filter(Duration::is_positive)?;
                Some(self.status.started().map_or(Timestamp::MAX, |started| after(started, span)))
            }
        }
    }

    fn extended_resources(&self) -> BTreeSet<String> {
        let containers = self.spec.containers.iter().chain(&self.spec.init_containers).flatten();
        let requests = containers.flat_map(|container| &container.resources.requests);
        requests.filter(|(name, amount)| is_extended(name) && *amount != "0").map(|(name, _)| name.clone()).collect()
    }

    /// A DaemonSet ties each pod to its node by affinity, and leaves the binding to the scheduler.
    fn only_node(&self) -> Option<NodeName> {
        let affinity = self.spec.affinity.as_ref()?.node_affinity.as_ref()?;
        let terms = &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
        let field = terms.first()?.match_fields.iter().flatten().find(|field| field.key == "metadata.name")?;
        Some(field.values.as_ref()?.first()?.as_str().into())
    }
}

impl From<SlimPod> for Pod {
    fn from(pod: SlimPod) -> Self {
        let SlimPod { metadata, spec, status } = &pod;
        let text = |field: &Option<String>| Arc::from(field.as_deref().unwrap_or_default());
        let node = spec.node_name.as_deref().filter(|name| !name.is_empty()).map(NodeName::from);
        let owner = owner(metadata);
        let is_unplaced_daemon = node.is_none() && matches!(owner, Owner::DaemonSet(_));
        let created = metadata.creation_timestamp.as_ref().map(|time| time.0);
        let grace = Duration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or(30));
        Self {
            id: PodRef {
                namespace: text(&metadata.namespace),
                name: text(&metadata.name),
                uid: metadata.uid.as_deref().unwrap_or_default().into(),
            },
            node,
            meant_for: pod.only_node().filter(|_| is_unplaced_daemon).map(Box::new),
            member: pod.member().filter(|_| owner == Owner::Workload).map(Arc::new),
            owner,
            priority: match spec.priority_class_name.as_deref() {
                Some("system-node-critical") => Priority::NodeCritical,
                Some("system-cluster-critical") => Priority::ClusterCritical,
                _ => Priority::Ordinary,
            },
            since: status.bound().or(created).unwrap_or_default(),
            ready: status.is_ready(),
            has_served: false,
            finished: status.is_finished(),
            restarts: status.restarts(),
            fault: status.fault().map(Box::new),
            protected_until: pod.protected_until(),
            tolerates_cordon: spec.tolerations.iter().flatten().any(tolerates_cordon),
            claims: pod.claims().into(),
            resources: pod.extended_resources().into_iter().collect(),
            stopping: metadata.deletion_timestamp.as_ref().map(|_| grace),
        }
    }
}

/// Matches as the scheduler does, against the taint that stands for a cordon, which has no value.
/// An empty key or effect matches every one.
fn tolerates_cordon(toleration: &Toleration) -> bool {
    let [key, operator, value, effect] = [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
        .map(|field| field.as_deref().unwrap_or_default());
    matches!(key, "" | "node.kubernetes.io/unschedulable")
        && matches!(effect, "" | "NoSchedule")
        && matches!((operator, value), ("Exists", _) | ("" | "Equal", ""))
}

fn owner(metadata: &ObjectMeta) -> Owner {
    if metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key("kubernetes.io/config.mirror"))
    {
        // kOps labels its static pods with the first, kubeadm with the second.
        let component = ["k8s-app", "component"].iter().find_map(|key| metadata.labels.as_ref()?.get(*key));
        return Owner::Mirror(component.map_or("", String::as_str).into());
    }
    let mut owners = metadata.owner_references.iter().flatten();
    match owners.find(|owner| owner.controller == Some(true) && owner.kind == "DaemonSet") {
        Some(daemon) => {
            Owner::DaemonSet(format!("{}/{}", metadata.namespace.as_deref().unwrap_or_default(), daemon.name).into())
        }
        None => Owner::Workload,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(pod: Value) -> Pod {
        serde_json::from_value::<SlimPod>(pod).unwrap().into()
    }

    fn owned(api: &str, kind: &str, name: &str) -> Value {
        let owner = json!({"apiVersion": api, "kind": kind, "name": name, "uid": "u", "controller": true});
        json!({"metadata": {"namespace": "shop", "ownerReferences": [owner], "labels": {"pod-template-hash": "5d"}}})
    }

    #[test]
    fn a_pod_tolerates_the_cordon_by_the_schedulers_rules() {
        let key = "node.kubernetes.io/unschedulable";
        let cases = [
            (json!({"operator": "Exists"}), true),
            (json!({"operator": "Exists", "effect": "NoSchedule"}), true),
            (json!({"key": key, "operator": "Exists", "effect": "NoSchedule"}), true),
            (json!({"key": key}), true),
            (json!({"key": key, "operator": "Equal", "value": "", "effect": ""}), true),
            (json!({"key": key, "value": "true"}), false),
            (json!({"key": key, "operator": "Gt"}), false),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
            (json!({"key": "CriticalAddonsOnly", "operator": "Exists"}), false),
        ];
        let usual = json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"});
        for (toleration, expected) in cases {
            let pod: SlimPod = serde_json::from_value(json!({"spec": {"tolerations": [usual, toleration]}})).unwrap();
            assert_eq!(Pod::from(pod).tolerates_cordon, expected, "{toleration}");
        }
        assert!(!Pod::from(SlimPod::default()).tolerates_cordon);
    }

    #[test]
    fn only_running_workload_pods_block_a_drain() {
        let blocks = |pod| Pod::from(serde_json::from_value::<SlimPod>(pod).unwrap()).blocks_drain();
        let owned_by = |kind| json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": "x", "uid": "u", "controller": true}]}});
        assert!(blocks(json!({})));
        assert!(blocks(owned_by("ReplicaSet")));
        assert!(!blocks(owned_by("DaemonSet")));
        assert!(!blocks(json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": ""}}})));
        assert!(!blocks(json!({"status": {"phase": "Succeeded", "conditions": null}})));
    }

    #[test]
    fn a_pod_belongs_to_the_workload_that_will_bring_it_back() {
        let workload = |pod| parse(pod).workload().map(ToString::to_string);
        for (api, kind, name, expected) in [
            ("apps/v1", "ReplicaSet", "web-5d", "Deployment shop/web"),
            ("apps/v1", "ReplicaSet", "web", "ReplicaSet shop/web"),
            ("apps/v1", "StatefulSet", "db", "StatefulSet shop/db"),
            ("apps.kruise.io/v1", "StatefulSet", "db", "StatefulSet.apps.kruise.io shop/db"),
        ] {
            assert_eq!(workload(owned(api, kind, name)).as_deref(), Some(expected));
        }
        let (mut job, mut opted_out) = (owned("batch/v1", "Job", "once"), owned("apps/v1", "ReplicaSet", "web-5d"));
        job["spec"] = json!({"restartPolicy": "OnFailure"});
        opted_out["metadata"]["annotations"] = json!({FOLLOW: "False"});
        for unfollowed in [json!({}), job, opted_out, owned("apps/v1", "DaemonSet", "cni")] {
            assert_eq!(workload(unfollowed), None);
        }
    }

    #[test]
    fn do_not_disrupt_is_true_or_a_duration_from_the_start() {
        let until = |value| {
            let status = json!({"startTime": "2030-01-01T00:00:00Z"});
            parse(json!({"metadata": {"annotations": {DO_NOT_DISRUPT: value}}, "status": status})).protected_until
        };
        assert_eq!(until("true"), Some(Timestamp::MAX));
        assert_eq!(until("1h30m"), "2030-01-01T01:30:00Z".parse().ok());
        assert_eq!(["false", "", "-5m", "0s", "soon"].map(until), [None; 5]);
    }

    #[test]
    fn ephemeral_volumes_are_claims_and_only_extended_resources_are_kept() {
        let volumes = json!([{"name": "buffer", "ephemeral": {}}, {"name": "tmp", "emptyDir": {}}]);
        let requests = json!({"cpu": "1", "nvidia.com/gpu": "1", "example.com/none": "0"});
        let spec = json!({"volumes": volumes, "initContainers": [{"resources": {"requests": requests}}]});
        let pod = parse(json!({"metadata": {"name": "shipper"}, "spec": spec}));
        assert_eq!((&*pod.claims, &*pod.resources), (&["shipper-buffer".into()][..], &["nvidia.com/gpu".into()][..]));
    }
}
