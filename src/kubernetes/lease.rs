//! Reads and writes a Lease.
//!
//! Every write is conditional on the resourceVersion that was read, so of two writers only one wins. Who
//! may take the Lease, and when, is for the runner to decide.

use k8s_openapi::api::coordination::v1::{Lease as LeaseObject, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::Api;
use kube::api::{DeleteParams, PostParams, Preconditions};

use super::connection::Connection;
use super::errors::Failure;
use crate::ports::{Holder, LEASE_DURATION, Lease};
use crate::roll::time::Timestamp;

pub const NAMESPACE: &str = "kube-system";
pub const NAME: &str = "noderoll";
pub const OF_NODES: &str = "kube-node-lease";
const RUNNER: &str = "noderoll.io/runner";

fn leases(client: kube::Client) -> Api<LeaseObject> {
    Api::namespaced(client, NAMESPACE)
}

pub async fn read(connection: &Connection, name: &str) -> Result<Option<Lease>, Failure> {
    let object = connection.call(async |client| leases(client).get_opt(name).await).await?;
    Ok(object.map(|LeaseObject { metadata, spec }| Lease {
        holder: Holder {
            roll: spec.and_then(|spec| spec.holder_identity).unwrap_or_default().into(),
            runner: metadata.annotations.and_then(|mut annotations| annotations.remove(RUNNER)).unwrap_or_default(),
        },
        version: metadata.resource_version.unwrap_or_default(),
    }))
}

/// The time that the node's kubelet last wrote into its Lease.
pub async fn of_node(connection: &Connection, node: &str) -> Result<Option<Timestamp>, Failure> {
    let read = async |client| Api::<LeaseObject>::namespaced(client, OF_NODES).get_opt(node).await;
    Ok(connection.call(read).await?.and_then(|lease| Some(lease.spec?.renew_time?.0)))
}

/// Creates, replaces or deletes the Lease. False if someone else has written it since it was `seen`.
pub async fn swap(
    connection: &Connection,
    name: &str,
    seen: Option<&Lease>,
    holder: Option<&Holder>,
) -> Result<bool, Failure> {
    let resource_version = seen.map(|lease| lease.version.clone());
    let write = async |client| match holder.map(|holder| object(name, holder, resource_version.clone())) {
        Some(lease) if seen.is_some() => leases(client).replace(name, &PostParams::default(), &lease).await.map(drop),
        Some(lease) => leases(client).create(&PostParams::default(), &lease).await.map(drop),
        None => {
            let params = DeleteParams::default()
                .preconditions(Preconditions { resource_version: resource_version.clone(), uid: None });
            leases(client).delete(name, &params).await.map(drop)
        }
    };
    match connection.call(write).await {
        Err(failure) if matches!(failure.code(), Some(404 | 409)) => Ok(false),
        result => result.map(|()| true),
    }
}

fn object(name: &str, holder: &Holder, resource_version: Option<String>) -> LeaseObject {
    LeaseObject {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            annotations: Some([(RUNNER.to_owned(), holder.runner.clone())].into()),
            resource_version,
            ..ObjectMeta::default()
        },
        spec: Some(LeaseSpec {
            holder_identity: Some(holder.roll.to_string()),
            lease_duration_seconds: LEASE_DURATION.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        }),
    }
}
