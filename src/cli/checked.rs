//! What the verdict of `validate` rests on, so that "validates" can be told from "found nothing to look at".

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::render::Page;
use crate::roll::cluster::{ClusterView, Pod, Priority};
use crate::roll::fleet::{Group, Role};
use crate::roll::health::HealthChecker;
use crate::roll::ids::GroupName;
use crate::roll::text::{list, list_lazily};

#[derive(Serialize, JsonSchema)]
pub struct Checked<'a> {
    groups: Vec<CheckedGroup<'a>>,
    api_ready: bool,
    /// Every Node of the cluster, whether or not it is in a group.
    nodes: Readiness,
    node_critical_pods: Readiness,
    cluster_critical_pods: Readiness,
    /// The etcd pods that each control-plane node must run.
    etcd: &'a BTreeSet<String>,
}

#[derive(Serialize, JsonSchema)]
struct CheckedGroup<'a> {
    name: &'a GroupName,
    instance_group: &'a str,
    role: Role,
    desired: u32,
    /// In the units of `desired`.
    healthy: u64,
    instances: usize,
    nodes: usize,
}

#[derive(Default, Serialize, JsonSchema)]
struct Readiness {
    total: usize,
    /// Each by name, with its state.
    not_ready: Vec<String>,
}

impl Readiness {
    fn of<T>(items: impl Iterator<Item = T>, why_not: impl Fn(T) -> Option<String>) -> Self {
        let mut readiness = Self::default();
        for item in items {
            readiness.total += 1;
            readiness.not_ready.extend(why_not(item));
        }
        readiness
    }

    fn of_pods<'a>(pods: impl Iterator<Item = &'a Pod>) -> Self {
        let meant_to_serve = pods.filter(|pod| !pod.finished && pod.stopping.is_none());
        Self::of(meant_to_serve, |pod| (!pod.ready).then(|| format!("{} {}", pod.id, pod.plight())))
    }

    fn line(&self, what: &str) -> String {
        let counts = format!("{what}: {} of {} ready", self.total - self.not_ready.len(), self.total);
        if self.not_ready.is_empty() {
            counts
        } else {
            format!("{counts}; {}", list_lazily(&self.not_ready, String::clone))
        }
    }
}

impl<'a> Checked<'a> {
    pub fn by(health: &HealthChecker<'a>) -> Self {
        let hosts = |group: &'a Group| group.instances.live().filter_map(|instance| health.host(&instance.id));
        let groups = health.fleet.groups().map(|group| {
            let healthy = group.instances.iter().filter(|instance| health.member_fault(group.role, instance).is_none());
            CheckedGroup {
                name: &group.name,
                instance_group: &group.short_name,
                role: group.role,
                desired: group.desired,
                healthy: healthy.map(|instance| u64::from(instance.weight)).sum(),
                instances: group.instances.iter().count(),
                nodes: hosts(group).count(),
            }
        });
        let mut groups: Vec<_> = groups.collect();
        groups.sort_by_key(|group| group.role);
        let views = || health.kube.iter().map(|kube| kube.cache);
        let pods = health.fleet.groups().flat_map(hosts).flat_map(|host| host.pods());
        Self {
            groups,
            api_ready: health.kube.is_some_and(|kube| kube.api.unready.is_none()),
            nodes: Readiness::of(views().flat_map(ClusterView::nodes), |node| {
                (!node.ready).then(|| format!("{} is not Ready", node.name))
            }),
            node_critical_pods: Readiness::of_pods(pods.filter(|pod| pod.priority == Priority::NodeCritical)),
            cluster_critical_pods: Readiness::of_pods(views().flat_map(ClusterView::cluster_critical_pods)),
            etcd: &health.etcd.common,
        }
    }

    pub fn render(&self, page: &mut Page) {
        page.table(
            ["GROUP", "ROLE", "DESIRED", "HEALTHY", "INSTANCES", "NODES"],
            self.groups.iter().map(|group| {
                [
                    group.instance_group.to_owned(),
                    group.role.to_string(),
                    group.desired.to_string(),
                    group.healthy.to_string(),
                    group.instances.to_string(),
                    group.nodes.to_string(),
                ]
            }),
        );
        let lines = [
            format!("The API server's /readyz: {}", if self.api_ready { "passes" } else { "fails" }),
            self.nodes.line("Nodes"),
            self.node_critical_pods.line("system-node-critical pods"),
            self.cluster_critical_pods.line("system-cluster-critical pods"),
        ];
        let etcd =
            (!self.etcd.is_empty()).then(|| format!("etcd pods of each control-plane node: {}", list(self.etcd)));
        page.section("Checked", lines.into_iter().chain(etcd));
    }
}
