//! Parses what a pod asks of the scheduler and of a drain. The watch cache keeps little of that, and so parses less.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{self, Affinity, ContainerPort, PodAffinityTerm, TopologySpreadConstraint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::owners::custom_group;
use super::quantity::resources;
use super::selectors::{from_affinity, from_labels, is_understood, selects};
use crate::kubernetes::kinds::{object_key, requirements};
use crate::kubernetes::pods::DO_NOT_DISRUPT;
use crate::kubernetes::slim::{resource, without_managed_fields};
use crate::roll::ids::NodeName;
use crate::roll::preflight::placement::{AntiAffinity, HostPort, Load, Needs, Resources, Toleration};
use crate::roll::preflight::{ControlledBy, PodFacts};

resource!(PodToPlace, "", "v1", "Pod", "pods", NamespaceResourceScope);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodToPlace {
    #[serde(deserialize_with = "without_managed_fields")]
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    scheduler_name: Option<String>,
    restart_policy: Option<String>,
    active_deadline_seconds: Option<IgnoredAny>,
    priority: i32,
    preemption_policy: Option<String>,
    node_selector: Option<BTreeMap<String, String>>,
    affinity: Option<Box<Affinity>>,
    tolerations: Option<Vec<v1::Toleration>>,
    topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
    resource_claims: Option<IgnoredAny>,
    volumes: Option<Vec<Volume>>,
    containers: Option<Vec<Container>>,
    init_containers: Option<Vec<Container>>,
    resources: Requests,
    overhead: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    empty_dir: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
    persistent_volume_claim: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Requests,
    ports: Option<Vec<ContainerPort>>,
    restart_policy: Option<String>,
}

/// The API server copies each limit into the requests.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl Container {
    /// For an init container.
    fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

impl PodToPlace {
    pub fn node(&self) -> Option<NodeName> {
        self.spec.node_name.as_deref().map(NodeName::from)
    }

    /// As `namespace/name`. Such a claim is named after the pod and the volume.
    pub fn ephemeral_claims(&self) -> impl Iterator<Item = String> {
        let ephemeral = self.volumes().filter(|volume| volume.ephemeral.is_some());
        ephemeral.map(|volume| format!("{}-{}", object_key(self), volume.name))
    }

    /// What it holds of its node. Absent if it may give that back by itself.
    pub fn load(&self) -> Option<Load> {
        let is_ending =
            self.metadata.deletion_timestamp.is_some() || matches!(&*self.status.phase, "Succeeded" | "Failed");
        (self.runs_for_ever() && !is_ending).then(|| Load {
            priority: self.spec.priority,
            comes_with_node: self.owner_references().iter().any(|owner| matches!(&*owner.kind, "DaemonSet" | "Node")),
            requests: self.requests(),
            ports: self.host_ports(),
        })
    }

    pub fn facts(&self, budgets: Vec<String>) -> PodFacts {
        let controller = self.owner_references().iter().find(|owner| owner.controller == Some(true));
        PodFacts {
            budgets,
            controller: controller.map_or(ControlledBy::Nothing, |owner| {
                custom_group(owner).map_or(ControlledBy::Kubernetes, ControlledBy::Operator)
            }),
            has_empty_dir: self.volumes().any(|volume| volume.empty_dir.is_some()),
            is_pending: self.status.phase == "Pending",
            runs_for_ever: self.runs_for_ever(),
            is_protected_to_the_end: self.annotations().get(DO_NOT_DISRUPT).is_some_and(|value| value.trim() == "true"),
            needs: self.needs(),
        }
    }

    fn volumes(&self) -> impl Iterator<Item = &Volume> {
        self.spec.volumes.iter().flatten()
    }

    fn runs_for_ever(&self) -> bool {
        self.spec.restart_policy.as_deref().is_none_or(|policy| policy == "Always")
            && self.spec.active_deadline_seconds.is_none()
    }

    fn needs(&self) -> Needs {
        let (spec, affinity) = (&self.spec, self.spec.affinity.as_deref());
        let of_nodes = affinity
            .and_then(|it| it.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref());
        let near = affinity
            .and_then(|it| it.pod_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref());
        let away = affinity
            .and_then(|it| it.pod_anti_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref());
        let apart: Vec<_> = away.into_iter().flatten().filter_map(|term| self.apart_from_its_like(term)).collect();
        let has_more = of_nodes.is_some_and(|affinity| !is_understood(affinity))
            || near.is_some()
            || away.is_some_and(|terms| terms.len() > apart.len())
            || spec.topology_spread_constraints.iter().flatten().any(|it| it.when_unsatisfiable == "DoNotSchedule")
            || spec.resource_claims.is_some()
            || self.volumes().any(|volume| volume.ephemeral.is_some() || volume.persistent_volume_claim.is_some());
        Needs {
            requests: self.requests(),
            selectors: spec.node_selector.iter().map(from_labels).chain(of_nodes.map(from_affinity)).collect(),
            tolerations: spec.tolerations.iter().flatten().map(toleration).collect(),
            ports: self.host_ports(),
            apart,
            preempts_below: if spec.preemption_policy.as_deref() == Some("Never") { i32::MIN } else { spec.priority },
            has_more,
            has_own_scheduler: spec.scheduler_name.as_deref().is_some_and(|name| name != "default-scheduler"),
        }
    }

    /// Absent unless the term surely selects the pod itself.
    fn apart_from_its_like(&self, term: &PodAffinityTerm) -> Option<AntiAffinity> {
        let is_own = |namespace: &String| Some(namespace) == self.metadata.namespace.as_ref();
        let covers_namespace = match term.namespaces.as_deref().unwrap_or_default() {
            [] => term.namespace_selector.clone().is_none_or(|selector| requirements(selector).is_empty()),
            listed => listed.iter().any(is_own),
        };
        let selector = requirements(term.label_selector.clone()?);
        (covers_namespace && selects(&selector, self.labels()))
            .then(|| AntiAffinity { topology_key: term.topology_key.clone(), selector })
    }

    /// As the scheduler counts: the containers and sidecars together, or an init container with the sidecars before
    /// it if that is more. Requests of the pod as a whole take the place of both.
    fn requests(&self) -> Resources {
        let (mut running, mut starting) = (Resources::default(), Resources::default());
        for container in self.spec.init_containers.iter().flatten() {
            let mut with_sidecars = resources(&container.resources.requests, 0);
            with_sidecars.add(&running);
            if container.is_sidecar() { running = with_sidecars } else { starting.raise_to(&with_sidecars) }
        }
        self.spec.containers.iter().flatten().for_each(|it| running.add(&resources(&it.resources.requests, 0)));
        running.raise_to(&starting);
        resources(&self.spec.resources.requests, 0).iter().for_each(|(name, amount)| running.set(name, amount));
        running.add(&resources(&self.spec.overhead, 0));
        running.set("pods", 1000);
        running
    }

    /// The API server fills in the host ports of a pod on the host's network.
    fn host_ports(&self) -> Vec<HostPort> {
        let sidecars = self.spec.init_containers.iter().flatten().filter(|container| container.is_sidecar());
        let ports = self.spec.containers.iter().flatten().chain(sidecars).flat_map(|it| it.ports.iter().flatten());
        let host_port = |port: &ContainerPort| {
            Some(HostPort {
                port: port.host_port.filter(|port| *port > 0)?,
                protocol: port.protocol.clone().unwrap_or_else(|| "TCP".to_owned()),
                address: port.host_ip.clone().filter(|address| !matches!(&**address, "" | "0.0.0.0")),
            })
        };
        ports.filter_map(host_port).collect()
    }
}

/// An operator that is not understood tolerates every value.
fn toleration(toleration: &v1::Toleration) -> Toleration {
    let given = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
    let is_equal = matches!(toleration.operator.as_deref(), None | Some("" | "Equal"));
    Toleration {
        key: given(&toleration.key),
        value: is_equal.then(|| toleration.value.clone().unwrap_or_default()),
        effect: given(&toleration.effect),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(spec: Value) -> PodToPlace {
        let metadata = json!({"namespace": "shop", "name": "web-1", "labels": {"app": "web"}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn requests_add_up_as_the_scheduler_has_it() {
        let cpu = |amount| json!({"resources": {"requests": {"cpu": amount}}});
        let sidecar = json!({"resources": {"requests": {"cpu": "1"}}, "restartPolicy": "Always"});
        for (spec, expected) in [
            (json!({"containers": [cpu("1"), cpu("500m"), {}]}), 1500),
            (json!({"containers": [cpu("1")], "initContainers": [cpu("2"), cpu("3")]}), 3000),
            (json!({"containers": [cpu("1")], "initContainers": [cpu("1500m"), sidecar]}), 2000),
            (json!({"containers": [cpu("1")], "initContainers": [sidecar, cpu("1500m")]}), 2500),
            (
                json!({"containers": [cpu("1")], "resources": {"requests": {"cpu": "2"}}, "overhead": {"cpu": "1m"}}),
                2001,
            ),
            (json!({"containers": [cpu("plenty")]}), 0),
        ] {
            assert_eq!(parse(spec.clone()).requests().get("cpu"), expected, "{spec}");
        }
    }

    #[test]
    fn only_a_pod_that_stays_holds_room() {
        assert!(parse(json!({})).load().is_some());
        assert!(parse(json!({"restartPolicy": "OnFailure"})).load().is_none());
        assert!(parse(json!({"activeDeadlineSeconds": 60})).load().is_none());
    }

    #[test]
    fn anti_affinity_is_judged_only_where_it_selects_the_pod_itself() {
        let judged = |app, mut term: Value| {
            (term["topologyKey"], term["labelSelector"]) = (json!("host"), json!({"matchLabels": {"app": app}}));
            let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
            let needs = parse(json!({"affinity": affinity})).needs();
            assert_eq!(needs.has_more, needs.apart.is_empty());
            !needs.has_more
        };
        assert!(judged("web", json!({})) && judged("web", json!({"namespaceSelector": {}})));
        assert!(!judged("db", json!({})) && !judged("web", json!({"namespaces": ["other"]})));
        assert!(!judged("web", json!({"namespaceSelector": {"matchLabels": {"team": "a"}}})));
    }
}
