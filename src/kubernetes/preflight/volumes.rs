//! Parses a PersistentVolume.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolume;

use super::selectors::from_affinity;
use crate::roll::preflight::VolumeFacts;
use crate::roll::preflight::placement::NodeSelector;

/// With its claim's `namespace/name`. Absent for a volume that has no claim, or that every node can use.
pub fn parse(
    volume: PersistentVolume,
    share: impl FnOnce(NodeSelector) -> Arc<NodeSelector>,
) -> Option<(String, VolumeFacts)> {
    // A released volume still names the claim that it had.
    let is_released = matches!(volume.status.and_then(|status| status.phase).as_deref(), Some("Released" | "Failed"));
    let spec = volume.spec.filter(|_| !is_released)?;
    let (claim, is_local) = (spec.claim_ref?, spec.local.is_some() || spec.host_path.is_some());
    let affinity = spec.node_affinity.and_then(|affinity| affinity.required).map(|required| from_affinity(&required));
    let affinity = share(affinity.or(is_local.then(NodeSelector::default))?);
    let facts = VolumeFacts { name: volume.metadata.name?, is_local, is_ephemeral: false, affinity };
    Some((format!("{}/{}", claim.namespace?, claim.name?), facts))
}
