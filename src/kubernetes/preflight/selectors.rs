//! Parses the selectors by which a pod or a volume picks nodes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{self, NodeSelectorRequirement, NodeSelectorTerm};

use crate::roll::cluster::Requirement;
use crate::roll::preflight::placement::NodeSelector;

pub fn selects(selector: &[Requirement], labels: &BTreeMap<String, String>) -> bool {
    selector.iter().all(|part| part.accepts(labels.get(&part.key).map(String::as_str)))
}

pub fn from_labels(labels: &BTreeMap<String, String>) -> NodeSelector {
    let part = |(key, value): (&String, &String)| Requirement {
        key: key.clone(),
        values: Some([value.clone()].into()),
        is_negated: false,
    };
    NodeSelector(vec![labels.iter().map(part).collect()])
}

/// A requirement that is not understood is left out, so that the selector can only match more nodes than it should.
pub fn from_affinity(affinity: &v1::NodeSelector) -> NodeSelector {
    NodeSelector(
        affinity.node_selector_terms.iter().map(|term| parts(term).filter_map(requirement).collect()).collect(),
    )
}

pub fn is_understood(affinity: &v1::NodeSelector) -> bool {
    affinity.node_selector_terms.iter().flat_map(parts).all(|part| requirement(part).is_some())
}

fn parts(term: &NodeSelectorTerm) -> impl Iterator<Item = &NodeSelectorRequirement> {
    term.match_expressions.iter().chain(&term.match_fields).flatten()
}

fn requirement(part: &NodeSelectorRequirement) -> Option<Requirement> {
    let (has_values, is_negated) = match &*part.operator {
        "In" => (true, false),
        "NotIn" => (true, true),
        "Exists" => (false, false),
        "DoesNotExist" => (false, true),
        _ => return None,
    };
    let values = has_values.then(|| part.values.iter().flatten().cloned().collect());
    Some(Requirement { key: part.key.clone(), values, is_negated })
}
