//! Takes a pod out of its ReplicaSet for `--surge-pods`, and puts it back.
//!
//! One patch removes the label and leaves an annotation with all that it takes to undo that. So a roll that has lost
//! its journal still finds the pod, and knows its Deployment.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::connection::Connection;
use super::errors::Failure;
use crate::ports::{EffectError, PodChange};
use crate::roll::cluster::{PodRef, REVISION_LABEL};
use crate::roll::ids::RollId;

/// `ROLL:DEPLOYMENT:HASH`.
const RELEASED: &str = "noderoll.io/released";

/// The Deployment and the revision of a pod that is released. One that has its label again is not.
pub fn read(metadata: &ObjectMeta) -> Option<(&str, &str)> {
    let mut parts = metadata.annotations.as_ref()?.get(RELEASED)?.rsplit(':');
    let (revision, deployment) = (parts.next()?, parts.next()?);
    metadata.labels.as_ref().is_none_or(|labels| !labels.contains_key(REVISION_LABEL)).then_some((deployment, revision))
}

pub async fn change(
    connection: &Connection,
    roll: &RollId,
    pod: &PodRef,
    change: PodChange<'_>,
) -> Result<(), EffectError> {
    let (label, annotation) = match change {
        PodChange::Release { workload, revision } => (None, Some(format!("{roll}:{}:{revision}", workload.name()))),
        PodChange::Restore { revision } => (Some(revision), None),
    };
    // A UID cannot be changed, so the patch fails on another pod of the same name.
    let patch = Patch::Merge(
        json!({"metadata": {"uid": pod.uid, "labels": {REVISION_LABEL: label}, "annotations": {RELEASED: annotation}}}),
    );
    let write = async |client| {
        let pods = Api::<k8s_openapi::api::core::v1::Pod>::namespaced(client, &pod.namespace);
        pods.patch_metadata(&pod.name, &PatchParams::default(), &patch).await
    };
    match connection.call(write).await {
        Err(failure) if is_gone(&failure) => Ok(()),
        result => Ok(result.map(drop)?),
    }
}

fn is_gone(failure: &Failure) -> bool {
    let Failure::Status(status) = failure else { return false };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    status.code == 404 || (status.code == 422 && causes.any(|cause| cause.field == "metadata.uid"))
}
