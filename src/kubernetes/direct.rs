//! Makes the calls that need no roll: for the daemon between rolls, for `status`, and for Events.
//!
//! It keeps no watch, so that a cluster with no roll costs no memory.

use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Api;
use kube::api::PostParams;

use super::connection::Connection;
use super::kubeconfig::KubeSource;
use super::lease;
use super::nodes::SlimNode;
use crate::ports::{Holder, Lease, Leases};
use crate::roll::cluster::ClusterView;
use crate::roll::ids::NodeName;
use crate::roll::read::ReadError;
use crate::roll::time::Timestamp;

const LEADER: &str = "noderoll-leader";

pub struct Direct {
    pub(super) connection: Arc<Connection>,
}

impl Direct {
    pub async fn connect(source: KubeSource) -> Result<Self, String> {
        Ok(Self { connection: Arc::new(Connection::open(source).await?) })
    }

    /// The Lease that a running roll holds.
    pub async fn roll_lease(&self) -> Result<Option<Lease>, ReadError> {
        Ok(lease::read(&self.connection, lease::NAME).await?)
    }

    /// Lists the nodes. The view has no pods.
    pub async fn nodes(&self) -> Result<ClusterView, ReadError> {
        let mut view = ClusterView::default();
        self.connection.list("", |node: SlimNode| view.put_node(node.into())).await?;
        Ok(view)
    }

    /// Creates an Event, which `kubectl describe node` shows.
    pub async fn tell_node(
        &self,
        node: &NodeName,
        reason: &str,
        message: &str,
        is_warning: bool,
    ) -> Result<(), ReadError> {
        // The kubelet's events also give a Node's name as its UID, and kubectl looks for that.
        let name = Some(node.to_string());
        let node = ObjectReference {
            kind: Some("Node".to_owned()),
            name: name.clone(),
            uid: name,
            ..ObjectReference::default()
        };
        self.tell(node, reason, message, is_warning).await
    }

    /// An Event goes in its object's namespace, or for an object that has none, in `default`.
    pub(super) async fn tell(
        &self,
        object: ObjectReference,
        reason: &str,
        message: &str,
        is_warning: bool,
    ) -> Result<(), ReadError> {
        let (namespace, now) = (object.namespace.clone().unwrap_or("default".to_owned()), Some(Time(Timestamp::now())));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some("noderoll-".to_owned()), ..ObjectMeta::default() },
            involved_object: object,
            reason: Some(reason.to_owned()),
            message: Some(message.chars().take(1000).collect()),
            type_: Some(if is_warning { "Warning" } else { "Normal" }.to_owned()),
            source: Some(EventSource { component: Some("noderoll".to_owned()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        let create =
            async |client| Api::<Event>::namespaced(client, &namespace).create(&PostParams::default(), &event).await;
        Ok(self.connection.call(create).await.map(drop)?)
    }
}

/// The Lease by which a daemon's replicas choose their leader.
#[async_trait(?Send)]
impl Leases for Direct {
    async fn read_lease(&self) -> Result<Option<Lease>, ReadError> {
        Ok(lease::read(&self.connection, LEADER).await?)
    }

    async fn swap_lease(&self, seen: Option<&Lease>, holder: Option<&Holder>) -> Result<bool, ReadError> {
        Ok(lease::swap(&self.connection, LEADER, seen, holder).await?)
    }
}
