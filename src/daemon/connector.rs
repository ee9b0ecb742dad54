//! How a controller reaches its cluster and reads the time. Tests put the simulator here.

use async_trait::async_trait;

use crate::app::connect::{Connections, kube_source};
use crate::app::failure::Failure;
use crate::aws::CallCounts;
use crate::config::ClusterSettings;
use crate::kubernetes::Direct;
use crate::roll::event::Access;
use crate::roll::time::Timestamp;

#[async_trait(?Send)]
pub trait Connector {
    fn now(&self) -> Timestamp;

    async fn connect(&self, cluster: &ClusterSettings, cloud_only: bool) -> Result<Connections, Failure>;

    /// `None` where there is no real Kubernetes API.
    async fn direct(&self, cluster: &ClusterSettings) -> Result<Option<Direct>, Failure>;
}

pub struct RealConnector {
    pub counts: CallCounts,
}

/// Several clusters usually share a kubeconfig, with a context named after each.
fn prefers(cluster: &ClusterSettings) -> Access {
    Access { context: Some(cluster.name.to_string()), ..Access::default() }
}

#[async_trait(?Send)]
impl Connector for RealConnector {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn connect(&self, cluster: &ClusterSettings, cloud_only: bool) -> Result<Connections, Failure> {
        Connections::with_counts(
            &cluster.name,
            &cluster.settings.access(),
            &prefers(cluster),
            cloud_only,
            self.counts.clone(),
        )
        .await
    }

    async fn direct(&self, cluster: &ClusterSettings) -> Result<Option<Direct>, Failure> {
        Direct::connect(kube_source(&cluster.settings.access(), &prefers(cluster)))
            .await
            .map(Some)
            .map_err(Failure::usage)
    }
}
