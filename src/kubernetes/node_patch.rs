//! Adds or removes a roll's marks on a Node.
//!
//! Others write to a Node all the time. So it is read live, and the patch applies only to the version
//! that was read. The UID is compared too, since a replacement may have taken the old node's name.

use kube::Api;
use kube::api::{Patch, PatchParams};

use super::connection::Connection;
use super::marks;
use super::nodes::SlimNode;
use crate::ports::{EffectError, MarkChange};
use crate::roll::cluster::NodeRef;
use crate::roll::ids::RollId;

/// A kubelet's status report makes a patch conflict, and the node must then be read again.
const TRIES: usize = 5;

pub async fn change_marks(
    connection: &Connection,
    roll: &RollId,
    node: &NodeRef,
    change: MarkChange<'_>,
) -> Result<(), EffectError> {
    for _ in 0..TRIES {
        let live = connection.call(async |client| Api::<SlimNode>::all(client).get_opt(&node.name).await).await?;
        let live = live.filter(|live| live.metadata.uid.as_deref() == Some(&node.uid));
        let Some(patch) = live.and_then(|live| marks::patch(&live.metadata, &live.spec, roll, change)) else {
            return Ok(());
        };
        let write = async |client| {
            Api::<SlimNode>::all(client).patch(&node.name, &PatchParams::default(), &Patch::Merge(&patch)).await
        };
        match connection.call(write).await {
            Err(failure) if matches!(failure.code(), Some(404 | 409)) => {}
            result => return Ok(result.map(drop)?),
        }
    }
    Err(EffectError::NotApplied("the node keeps changing".to_owned()))
}
