//! When a node is healthy, and when the cluster validates.
//!
//! Both are judged on the whole fleet, whatever the roll has selected: a sick control-plane member in a group that is
//! not being rolled still counts against the quorum.

use std::collections::BTreeMap;

use super::cluster::{ClusterView, Host, Node, Owner, Priority};
use super::etcd::{self, EtcdPods};
use super::event::Membership;
use super::fleet::{Fleet, Group, Instance, Lifecycle, Role};
use super::ids::{GroupName, InstanceId};
use super::state::Roll;
use super::text::list;
use super::world::{ApiStatus, Inspection};

const API_SERVER: &str = "kube-apiserver";
const CONTROL_PLANE_PODS: [&str; 3] = [API_SERVER, "kube-controller-manager", "kube-scheduler"];
/// A replacement is itself replaced only when a target moves. The limit is for a journal whose claims form a circle.
const GENERATIONS: usize = 16;

/// Kubernetes as the cache shows it, overlaid with a live read where there is one.
#[derive(Clone, Copy)]
pub struct KubeSnapshot<'a> {
    pub cache: &'a ClusterView,
    pub api: &'a ApiStatus,
    pub live: Option<&'a Inspection>,
}

impl<'a> KubeSnapshot<'a> {
    pub fn host(&self, instance: &InstanceId) -> Option<Host<'a>> {
        match self.live {
            Some(live) if live.covers.contains(instance) => live.view.host(instance),
            _ => self.cache.host(instance),
        }
    }
}

#[derive(Clone, Copy)]
pub struct HealthChecker<'a> {
    pub fleet: &'a Fleet,
    /// Absent when only the cloud is to be asked.
    pub kube: Option<KubeSnapshot<'a>>,
    pub etcd: &'a EtcdPods,
    /// What the roll has done outranks a read that does not show it yet.
    pub roll: Option<&'a Roll>,
}

impl<'a> HealthChecker<'a> {
    pub fn host(&self, instance: &InstanceId) -> Option<Host<'a>> {
        self.kube?.host(instance)
    }

    fn is_leaving(&self, instance: &InstanceId) -> bool {
        self.roll.is_some_and(|roll| roll.is_leaving(instance))
    }

    /// Why the instance is not healthy, as the rest of a sentence about it.
    pub fn why_unhealthy(&self, role: Role, instance: &Instance) -> Option<String> {
        if !instance.lifecycle.is_live() || instance.lifecycle == Lifecycle::Pending {
            return Some(format!("is {}", instance.lifecycle));
        }
        if !instance.healthy {
            return Some("is Unhealthy in its group".to_owned());
        }
        match self.kube.filter(|_| role.has_nodes())?.host(&instance.id) {
            None => Some("has not joined the cluster".to_owned()),
            Some(host) => why_node_is_unhealthy(host).or_else(|| self.missing_component(role, &instance.id, host)),
        }
    }

    /// Why the instance does not count as serving capacity.
    pub fn why_unavailable(&self, role: Role, instance: &Instance) -> Option<String> {
        if self.is_leaving(&instance.id) {
            return Some("is being replaced".to_owned());
        }
        let cordoned = || self.host(&instance.id).filter(|host| host.node.is_cordoned());
        self.why_unhealthy(role, instance).or_else(|| cordoned().map(|_| "is cordoned".to_owned()))
    }

    /// Whether losing the instance would cost capacity: it is healthy, and not cordoned.
    pub fn is_serving(&self, role: Role, instance: &Instance) -> bool {
        self.why_unhealthy(role, instance).is_none()
            && !self.host(&instance.id).is_some_and(|host| host.node.is_cordoned())
    }

    /// Why the instance does not count towards its group's desired capacity.
    pub fn member_fault(&self, role: Role, instance: &Instance) -> Option<String> {
        if instance.lifecycle.fills_desired() {
            self.why_unavailable(role, instance)
        } else {
            Some(format!("is {}", instance.lifecycle))
        }
    }

    fn missing_component(&self, role: Role, id: &InstanceId, host: Host<'_>) -> Option<String> {
        let runs = |component: &str| {
            host.pods().any(|pod| pod.ready && matches!(&pod.owner, Owner::Mirror(name) if **name == *component))
        };
        let missing = match role {
            Role::ControlPlane => {
                let lineage = std::iter::successors(Some(id), |id| self.roll?.claims.get(id)).take(GENERATIONS);
                let etcd = self.etcd.required_of(lineage).chain(etcd::on(host));
                CONTROL_PLANE_PODS.into_iter().chain(etcd).find(|name| !runs(name))
            }
            Role::ApiServer => Some(API_SERVER).filter(|name| !runs(name)),
            Role::Bastion | Role::Node => None,
        };
        missing.map(|component| format!("has no ready {component} pod"))
    }

    /// Why the cluster does not validate. The `excused` instances' own faults are left out.
    pub fn problems(&self, excused: &[&InstanceId]) -> Vec<String> {
        let mut problems = self.member_problems(Role::Bastion, excused);
        problems.extend(self.member_problems(Role::ControlPlane, excused));
        if let Some(kube) = self.kube {
            let unready = kube.live.map_or(&kube.api.unready, |live| &live.unready);
            problems.extend(unready.iter().map(|why| format!("the API server's /readyz fails: {why}")));
            problems.extend(self.critical_pod_problems(kube, excused));
        }
        problems
    }

    /// The groups of a role that lack their capacity.
    pub fn member_problems(&self, role: Role, excused: &[&InstanceId]) -> Vec<String> {
        let none = BTreeMap::new();
        let planned: &BTreeMap<GroupName, Membership> = self.roll.map_or(&none, |roll| &roll.spec.members);
        let unlisted = planned.iter().filter(|(name, member)| member.role == role && self.fleet.group(name).is_none());
        let mut problems: Vec<String> =
            unlisted.map(|(name, _)| format!("{role} group {name} is no longer listed")).collect();
        for group in self.fleet.with_role(role) {
            // Scaling a control-plane group down does not take its member out of etcd's quorum.
            let quorum = planned.get(&group.name).filter(|_| role == Role::ControlPlane);
            let needed = group.desired.max(quorum.map_or(0, |member| member.size));
            problems.extend(shortfall(group, needed.into(), |instance| {
                self.member_fault(role, instance)
                    .filter(|_| !(excused.contains(&&instance.id) && instance.lifecycle.fills_desired()))
            }));
        }
        problems
    }

    fn critical_pod_problems(&self, kube: KubeSnapshot<'_>, excused: &[&InstanceId]) -> Vec<String> {
        let find = |id: &InstanceId| self.fleet.groups().find_map(|group| Some((group.role, group.instances.get(id)?)));
        let is_out = |id: &InstanceId| {
            self.is_leaving(id)
                || find(id).is_some_and(|(role, instance)| self.why_unavailable(role, instance).is_some())
        };
        let is_broken = |id: &InstanceId| {
            let healthy_but_leaving = |(role, instance)| self.why_unhealthy(role, instance).is_none();
            !find(id).is_some_and(healthy_but_leaving)
        };
        // A pod may be unschedulable only because the excused node is down.
        let excuses_unscheduled = excused.iter().copied().any(is_broken);
        let unready =
            kube.cache.cluster_critical_pods().filter(|pod| !pod.ready && !pod.finished && pod.stopping.is_none());
        let counted = unready.filter(|pod| {
            let Some(name) = &pod.node else { return !excuses_unscheduled };
            kube.cache.node(name).is_some_and(|node| {
                let own_fault = |id| excused.contains(&id) && matches!(pod.owner, Owner::Mirror(_));
                node.ready
                    && !node.is_cordoned()
                    && !node.instance.as_ref().is_some_and(|id| is_out(id) || own_fault(id))
            })
        });
        counted.map(|pod| format!("system-cluster-critical pod {} is not ready", pod.id)).collect()
    }
}

/// Says what is wrong if fewer than `needed` units of the group are without a `fault`.
pub fn shortfall(group: &Group, needed: u64, fault: impl Fn(&Instance) -> Option<String>) -> Option<String> {
    let (mut have, mut faults) = (0_u64, Vec::new());
    for instance in group.instances.iter() {
        match fault(instance) {
            None => have += u64::from(instance.weight),
            Some(why) => faults.push((&instance.id, why)),
        }
    }
    (have < needed).then(|| {
        let counts = format!("{} group {} has {have} healthy where it needs {needed}", group.role, group.name);
        if faults.is_empty() {
            counts
        } else {
            format!("{counts}: {}", list(faults.iter().map(|(id, why)| format!("{id} {why}"))))
        }
    })
}

/// The cordoned nodes that still run. The Node of a terminated instance stays for a while, and is left out.
pub fn cordoned_nodes<'a>(fleet: &'a Fleet, view: &'a ClusterView) -> impl Iterator<Item = &'a Node> {
    view.nodes().filter(|node| node.is_cordoned()).filter(|node| {
        let listed = node.instance.as_ref().and_then(|id| fleet.groups().find_map(|group| group.instances.get(id)));
        listed.map_or(node.ready, |instance| instance.lifecycle.is_live())
    })
}

fn why_node_is_unhealthy(host: Host<'_>) -> Option<String> {
    if !host.node.ready || host.node.awaits_controller {
        return Some("is not Ready".to_owned());
    }
    if host.node.network_unavailable {
        return Some("has no working network".to_owned());
    }
    let unready = host.pods().find(|pod| pod.priority == Priority::NodeCritical && !pod.ready && !pod.finished);
    unready.map(|pod| format!("has an unready system-node-critical pod, {}", pod.id))
}

/// The system-node-critical DaemonSets that run on a node.
pub fn critical_daemons(host: Host<'_>) -> impl Iterator<Item = &str> {
    host.pods().filter(|pod| pod.priority == Priority::NodeCritical).filter_map(|pod| match &pod.owner {
        Owner::DaemonSet(name) => Some(&**name),
        _ => None,
    })
}

/// Why this Kubernetes cluster cannot be taken for the fleet's. Drains made in the wrong one
/// would leave the real nodes to be terminated with their pods on them.
pub fn mismatch(fleet: &Fleet, view: &ClusterView) -> Option<String> {
    let instances = || fleet.groups().filter(|group| group.role.has_nodes()).flat_map(|group| group.instances.iter());
    let expects_nodes = instances().any(|instance| instance.lifecycle.is_live());
    (expects_nodes && instances().all(|instance| view.host(&instance.id).is_none())).then(|| {
        match view.nodes().count() {
            0 => "the Kubernetes cluster has no nodes, so it is not the one these Auto Scaling groups serve".to_owned(),
            count => format!(
                "none of the Kubernetes cluster's {count} nodes ({}) is an instance of these Auto Scaling groups",
                list(view.nodes().map(|node| &node.name))
            ),
        }
    })
}
