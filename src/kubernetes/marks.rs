//! How marks are written on a Node.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::connection::Connection;
use super::objects::SlimNode;
use crate::ports::{EffectError, MarkChange};
use crate::roll::cluster::NodeRef;
use crate::roll::ids::RollId;
use crate::roll::marks::{Mark, NodeMarks};

/// `ROLL:MARK,MARK`: which of the node's marks are a roll's.
const OURS: &str = "noderoll.io/marks";
const TAINT: &str = "noderoll.io/scheduled-for-update";
const SHIELD: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// A kubelet's status report makes a patch conflict, and reading again settles that.
const TRIES: usize = 5;

pub fn read(node: &SlimNode) -> NodeMarks {
    let has = |map: &Option<BTreeMap<String, String>>, key| map.as_ref().is_some_and(|map| map.contains_key(key));
    let is_present = |mark: &Mark| match mark {
        Mark::SoftTaint => node.spec.taints.iter().flatten().any(|taint| taint.key == TAINT),
        Mark::ScaleDownShield => has(&node.metadata.annotations, SHIELD),
        Mark::Cordon => node.spec.unschedulable == Some(true),
        Mark::BalancerExclusion => has(&node.metadata.labels, EXCLUSION),
    };
    let listed = node
        .metadata
        .annotations
        .as_ref()
        .and_then(|annotations| annotations.get(OURS)?.rsplit(':').next())
        .unwrap_or_default();
    // Nobody else uses our taint, so it is ours even if the annotation was removed.
    let is_ours = |mark: &Mark| {
        listed.split(',').any(|name| name == mark.to_string()) || (*mark == Mark::SoftTaint && is_present(mark))
    };
    NodeMarks {
        present: Mark::ALL.into_iter().filter(is_present).collect(),
        ours: Mark::ALL.into_iter().filter(is_ours).collect(),
    }
}

pub async fn change(
    connection: &Connection,
    roll: &RollId,
    node: &NodeRef,
    change: MarkChange<'_>,
) -> Result<(), EffectError> {
    for _ in 0..TRIES {
        let live = connection.call(async |client| Api::<SlimNode>::all(client).get_opt(&node.name).await).await?;
        let live = live.filter(|live| live.metadata.uid.as_deref() == Some(&node.uid));
        let Some(patch) = live.and_then(|live| patch(&live, roll, change)) else { return Ok(()) };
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

/// A merge patch replaces the whole list of taints, so it is made conditional on the version read.
fn patch(node: &SlimNode, roll: &RollId, change: MarkChange<'_>) -> Option<Value> {
    let before = read(node);
    let mut after = before.clone();
    change.apply_to(&mut after);
    if after == before {
        return None;
    }
    let names: Vec<String> = after.ours.iter().map(Mark::to_string).collect();
    let ours = (!names.is_empty()).then(|| format!("{roll}:{}", names.join(",")));
    let mut patch =
        json!({"metadata": {"resourceVersion": node.metadata.resource_version, "annotations": {OURS: ours}}});
    for mark in before.present.symmetric_difference(&after.present) {
        let added = after.present.contains(mark);
        match mark {
            Mark::SoftTaint => {
                let others = node.spec.taints.iter().flatten().filter(|taint| taint.key != TAINT).cloned();
                let taint = Taint {
                    key: TAINT.to_owned(),
                    value: Some(roll.to_string()),
                    effect: "PreferNoSchedule".to_owned(),
                    time_added: None,
                };
                patch["spec"]["taints"] = json!(others.chain(added.then_some(taint)).collect::<Vec<_>>());
            }
            Mark::ScaleDownShield => patch["metadata"]["annotations"][SHIELD] = json!(added.then_some("true")),
            Mark::Cordon => patch["spec"]["unschedulable"] = json!(added.then_some(true)),
            Mark::BalancerExclusion => patch["metadata"]["labels"][EXCLUSION] = json!(added.then_some("true")),
        }
    }
    Some(patch)
}
