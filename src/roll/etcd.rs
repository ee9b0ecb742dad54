//! Which etcd pods each control-plane member must run.
//!
//! An etcd cluster that is added to a kOps spec gives only new members its static pod. So a member is held to what it
//! or its predecessor ran, and never to what another member does.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::{ClusterView, Host, Owner};
use super::fleet::{Fleet, Role};
use super::ids::InstanceId;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EtcdPods {
    /// What all members with any etcd pod run. A member with none is held to these too.
    pub common: BTreeSet<String>,
    /// What a member runs beyond those.
    pub extra: BTreeMap<InstanceId, BTreeSet<String>>,
}

impl EtcdPods {
    pub fn of(fleet: &Fleet, view: &ClusterView) -> Self {
        let members = fleet.with_role(Role::ControlPlane).flat_map(|group| group.instances.iter());
        let pods_of = |id: &InstanceId| Some((id.clone(), on(view.host(id)?).map(str::to_owned).collect()));
        let mut extra: BTreeMap<_, BTreeSet<_>> = members.filter_map(|member| pods_of(&member.id)).collect();
        let running = extra.values().filter(|pods| !pods.is_empty()).cloned();
        let common = running.reduce(|common, pods| &common & &pods).unwrap_or_default();
        extra.retain(|_, pods| {
            pods.retain(|pod| !common.contains(pod));
            !pods.is_empty()
        });
        Self { common, extra }
    }

    /// `lineage` is a member and its predecessors.
    pub fn required_of<'a>(&self, lineage: impl Iterator<Item = &'a InstanceId>) -> impl Iterator<Item = &str> {
        self.common.iter().chain(lineage.filter_map(|id| self.extra.get(id)).flatten()).map(String::as_str)
    }
}

/// The etcd static pods that are on a node now.
pub fn on(host: Host<'_>) -> impl Iterator<Item = &str> {
    host.pods().filter_map(|pod| match &pod.owner {
        Owner::Mirror(name) if name.starts_with("etcd") => Some(&**name),
        _ => None,
    })
}
