//! How a roll's marks look on a Node: reading them, and the patch that changes them.
//!
//! An annotation lists the marks that a roll placed. A cordon or a label that someone else placed is not in
//! it, and so is never removed.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSpec, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use crate::ports::MarkChange;
use crate::roll::ids::RollId;
use crate::roll::marks::{Mark, NodeMarks};

/// `ROLL:MARK,MARK`: which of the node's marks are a roll's.
const OURS: &str = "noderoll.io/marks";
const TAINT: &str = "noderoll.io/scheduled-for-update";
const SHIELD: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

pub fn read(metadata: &ObjectMeta, spec: &NodeSpec) -> NodeMarks {
    let has = |map: &Option<BTreeMap<String, String>>, key| map.as_ref().is_some_and(|map| map.contains_key(key));
    let is_present = |mark: &Mark| match mark {
        Mark::SoftTaint => spec.taints.iter().flatten().any(|taint| taint.key == TAINT),
        Mark::ScaleDownShield => has(&metadata.annotations, SHIELD),
        Mark::Cordon => spec.unschedulable == Some(true),
        Mark::BalancerExclusion => has(&metadata.labels, EXCLUSION),
    };
    let listed = metadata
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

/// A merge patch replaces the whole list of taints, so it is made conditional on the version read.
pub fn patch(metadata: &ObjectMeta, spec: &NodeSpec, roll: &RollId, change: MarkChange<'_>) -> Option<Value> {
    let before = read(metadata, spec);
    let mut after = before.clone();
    change.apply_to(&mut after);
    if after == before {
        return None;
    }
    let names: Vec<String> = after.ours.iter().map(Mark::to_string).collect();
    let ours = (!names.is_empty()).then(|| format!("{roll}:{}", names.join(",")));
    let mut patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "annotations": {OURS: ours}}});
    for mark in before.present.symmetric_difference(&after.present) {
        let added = after.present.contains(mark);
        match mark {
            Mark::SoftTaint => {
                let others = spec.taints.iter().flatten().filter(|taint| taint.key != TAINT).cloned();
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
