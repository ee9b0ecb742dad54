//! The cluster port, on a real API server.
//!
//! Most reads come from a watch cache. What a destructive step rests on is read live, or from the cache
//! once it has proved that it is current.

mod cache;
mod connection;
mod controllers;
mod direct;
mod errors;
mod eviction;
mod kinds;
mod kubeconfig;
mod lease;
mod marks;
mod node_patch;
mod nodes;
mod pod_status;
mod pods;
mod preflight;
mod release;
pub mod rolling_upgrade;
mod slim;
#[cfg(test)]
mod tests;
mod transport;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;

use self::cache::Cache;
use self::connection::Connection;
pub use self::direct::Direct;
use self::errors::Failure;
pub use self::kubeconfig::KubeSource;
use self::nodes::{SlimNode, minor_version};
use self::pods::SlimPod;
use crate::ports::{Cluster, EffectError, Holder, Lease, Leases, MarkChange, PodChange};
use crate::roll::action::Eviction;
use crate::roll::cluster::{ClusterView, Node, NodeRef, PodRef};
use crate::roll::ids::{InstanceId, NodeName, RollId};
use crate::roll::node_leases::LeaseRead;
use crate::roll::preflight::{ClusterFacts, ClusterScope};
use crate::roll::read::ReadError;
use crate::roll::world::{ApiStatus, Inspection, InspectionScope};

pub struct Kubernetes {
    connection: Arc<Connection>,
    cache: Cache,
}

impl Kubernetes {
    /// Reads the kubeconfig and starts the watches. It does not wait for the API server.
    pub async fn connect(source: KubeSource) -> Result<Self, String> {
        let connection = Arc::new(Connection::open(source).await?);
        Ok(Self { cache: Cache::start(&connection), connection })
    }

    /// Absent inside a pod.
    pub fn context(&self) -> Option<&str> {
        self.connection.context()
    }

    pub fn direct(&self) -> Direct {
        Direct { connection: self.connection.clone() }
    }

    /// Waits for the first full read of everything that is watched.
    pub async fn synced(&self) -> Result<Arc<ClusterView>, ReadError> {
        self.cache.listed().await
    }

    pub async fn preflight(&self, scope: ClusterScope) -> ClusterFacts {
        preflight::facts(&self.connection, scope).await
    }

    /// Absent also if the name now belongs to another instance's node.
    async fn node_named(&self, instance: &InstanceId, name: Option<&NodeName>) -> Result<Option<Node>, Failure> {
        let Some(name) = name else { return Ok(None) };
        let node = self.connection.call(async |client| Api::<SlimNode>::all(client).get_opt(name).await).await?;
        Ok(node.map(Node::from).filter(|node| node.instance.as_ref() == Some(instance)))
    }

    /// Reads some instances' nodes and their pods from the API server, not from the cache.
    async fn read_live(&self, scope: &InspectionScope) -> Result<ClusterView, Failure> {
        let mut view = ClusterView::default();
        for node in try_join_all(scope.iter().map(|(instance, name)| self.node_named(instance, name.as_ref())))
            .await?
            .into_iter()
            .flatten()
        {
            view.put_node(node);
        }
        // No selector finds a Node by provider id, and the cache may have missed one that just joined.
        let unfound: BTreeSet<&InstanceId> = scope.keys().filter(|instance| view.host(instance).is_none()).collect();
        if !unfound.is_empty() {
            let keep = |node: SlimNode| {
                let node = Node::from(node);
                if node.instance.as_ref().is_some_and(|instance| unfound.contains(instance)) {
                    view.put_node(node);
                }
            };
            self.connection.list("", keep).await?;
        }
        let pods_on = async |node: &Node| {
            let mut pods = Vec::new();
            self.connection
                .list(&format!("spec.nodeName={}", node.name), |pod: SlimPod| pods.push(pod.into()))
                .await
                .map(|()| pods)
        };
        for pod in try_join_all(view.nodes().map(&pods_on)).await?.into_iter().flatten() {
            view.put_pod(pod);
        }
        Ok(view)
    }

    /// The checks of `/readyz` that fail, if any do.
    async fn unready(&self) -> Result<Option<String>, Failure> {
        let ask = async |client: kube::Client| {
            client.request_text(http::Request::get("/readyz").body(Vec::new()).map_err(kube::Error::HttpError)?).await
        };
        match self.connection.call(ask).await {
            Ok(_) => Ok(None),
            Err(Failure::Status(status)) if status.code == 500 => {
                let checks = status.message.split("[-]").skip(1).filter_map(|rest| rest.split_whitespace().next());
                Ok(Some(checks.chain(["failed"]).collect::<Vec<_>>().join(" ")))
            }
            Err(other) => Err(other),
        }
    }
}

#[async_trait(?Send)]
impl Cluster for Kubernetes {
    fn cache(&self) -> Result<Arc<ClusterView>, ReadError> {
        self.cache.view()
    }

    async fn changed(&self) {
        self.cache.changed().await;
    }

    async fn sync_cache(&self) -> Result<(), ReadError> {
        self.cache.sync().await
    }

    async fn probe(&self) -> Result<ApiStatus, ReadError> {
        let namespace = self.connection.call(async |client| Api::<Namespace>::all(client).get("kube-system").await);
        let version = self.connection.call(async |client| client.apiserver_version().await);
        // If the server does not answer, the watches may be waiting on connections that are dead.
        let (namespace, version, unready) =
            tokio::try_join!(namespace, version, self.unready()).inspect_err(|failure| {
                if matches!(failure, Failure::NoReply(_) | Failure::NotSent(_)) {
                    self.cache.relist();
                }
            })?;
        Ok(ApiStatus {
            identity: namespace.metadata.uid.unwrap_or_default().into(),
            minor_version: minor_version(&version.git_version),
            unready,
        })
    }

    async fn inspect(&self, scope: &InspectionScope) -> Result<Inspection, ReadError> {
        let (view, unready) = tokio::try_join!(self.read_live(scope), self.unready())?;
        Ok(Inspection { covers: scope.keys().cloned().collect(), view, unready })
    }

    async fn node_leases(&self, nodes: &BTreeSet<NodeName>) -> Result<LeaseRead, ReadError> {
        match try_join_all(nodes.iter().map(|node| lease::of_node(&self.connection, node))).await {
            Err(failure) if failure.code() == Some(403) => Ok(LeaseRead::Forbidden),
            times => Ok(LeaseRead::Renewed(nodes.iter().cloned().zip(times?).collect())),
        }
    }

    async fn change_marks(&self, roll: &RollId, node: &NodeRef, change: MarkChange<'_>) -> Result<(), EffectError> {
        node_patch::change_marks(&self.connection, roll, node, change).await
    }

    async fn change_pod(&self, roll: &RollId, pod: &PodRef, change: PodChange<'_>) -> Result<(), EffectError> {
        release::change(&self.connection, roll, pod, change).await
    }

    async fn evict(&self, pod: &PodRef) -> Result<Eviction, EffectError> {
        eviction::evict(&self.connection, pod).await
    }
}

#[async_trait(?Send)]
impl Leases for Kubernetes {
    async fn read_lease(&self) -> Result<Option<Lease>, ReadError> {
        Ok(lease::read(&self.connection, lease::NAME).await?)
    }

    async fn swap_lease(&self, seen: Option<&Lease>, holder: Option<&Holder>) -> Result<bool, ReadError> {
        Ok(lease::swap(&self.connection, lease::NAME, seen, holder).await?)
    }
}
