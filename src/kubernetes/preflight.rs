//! Makes the reads of Kubernetes that only preflight needs: permissions, and what would block a drain.
//!
//! A read that fails becomes a finding, not an error, so that one failure hides no other finding.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::PostParams;
use kube::core::{Selector, SelectorExt};
use kube::{Api, ResourceExt};

use super::connection::Connection;
use super::errors::Failure;
use super::kinds::object_key;
use super::lease;
use super::pods::SlimPod;
use crate::roll::cluster::Pod;
use crate::roll::ids::NodeName;
use crate::roll::preflight::{ClusterFacts, PodFacts};

/// What a roll needs beyond the reads that planning has already made.
const NEEDED: [(&str, &str); 7] = [
    ("get", "nodes"),
    ("patch", "nodes"),
    ("create", "pods/eviction"),
    ("get", "leases"),
    ("create", "leases"),
    ("update", "leases"),
    ("delete", "leases"),
];

struct BudgetSelector {
    key: String,
    selector: Selector,
}

/// `nodes` are those that the roll would drain.
pub async fn facts(connection: &Connection, nodes: &BTreeSet<NodeName>) -> ClusterFacts {
    let mut facts = ClusterFacts::default();
    let access = denied_access(connection).await.map(|denied| facts.denied = denied);
    let pods = read_pods(connection, nodes, &mut facts).await;
    facts.unread.extend([access.err(), pods.err()].into_iter().flatten().map(|failure| failure.to_string()));
    facts
}

async fn denied_access(connection: &Connection) -> Result<Vec<String>, Failure> {
    let ask = async |(verb, path): (&str, &str)| {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let of_lease = |text: &str| (resource == "leases").then(|| text.to_owned());
        let attributes = ResourceAttributes {
            verb: Some(verb.to_owned()),
            group: of_lease("coordination.k8s.io"),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            namespace: of_lease(lease::NAMESPACE),
            name: of_lease(lease::NAME).filter(|_| verb != "create"),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..SelfSubjectAccessReviewSpec::default()
        };
        let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
        let answer =
            connection.call(async |client| Api::all(client).create(&PostParams::default(), &review).await).await?;
        Ok::<_, Failure>((!answer.status.is_some_and(|status| status.allowed)).then(|| format!("{verb} {path}")))
    };
    Ok(try_join_all(NEEDED.map(&ask)).await?.into_iter().flatten().collect())
}

async fn read_pods(
    connection: &Connection,
    nodes: &BTreeSet<NodeName>,
    facts: &mut ClusterFacts,
) -> Result<(), Failure> {
    let mut budgets = BTreeMap::<String, Vec<BudgetSelector>>::new();
    let keep_budget = |budget: PodDisruptionBudget| {
        let (key, namespace, status) =
            (object_key(&budget), budget.namespace().unwrap_or_default(), budget.status.unwrap_or_default());
        if status.expected_pods > 0 && status.desired_healthy >= status.expected_pods {
            facts.immovable_budgets.insert(key.clone(), status.expected_pods);
        }
        // A budget with no selector covers no pod, and one with an empty selector covers all.
        let selector = budget.spec.and_then(|spec| spec.selector?.try_into().ok());
        budgets.entry(namespace).or_default().extend(selector.map(|selector| BudgetSelector { key, selector }));
    };
    connection.list("", keep_budget).await?;

    let mut zones = BTreeMap::new();
    let volumes = connection.list("", |volume: PersistentVolume| zones.extend(claim_and_zone(volume))).await;
    facts.unread.extend(volumes.err().map(|failure| failure.to_string()));

    let keep_pod = |pod: SlimPod| {
        let (namespace, claims) = (pod.namespace().unwrap_or_default(), pod.claims());
        let covering =
            budgets.get(&namespace).into_iter().flatten().filter(|budget| budget.selector.matches(pod.labels()));
        let budgets = covering.map(|budget| budget.key.clone()).collect();
        let zone = claims.into_iter().find_map(|claim| zones.get(&(namespace.clone(), claim)).cloned());
        let (has_controller, has_empty_dir) =
            (pod.owner_references().iter().any(|owner| owner.controller == Some(true)), pod.has_empty_dir());
        let pod = Pod::from(pod);
        if let Some(node) =
            pod.node.clone().filter(|node| nodes.contains(node) && pod.blocks_drain() && pod.stopping.is_none())
        {
            facts.pods.push(PodFacts { pod: pod.id, node, budgets, has_controller, has_empty_dir, zone });
        }
    };
    connection.list("", keep_pod).await
}

/// For a bound volume that one zone alone can attach: its claim's namespace and name, and that zone.
fn claim_and_zone(volume: PersistentVolume) -> Option<((String, String), String)> {
    let spec = volume.spec?;
    let terms = spec.node_affinity?.required?.node_selector_terms;
    let rules = terms.into_iter().flat_map(|term| term.match_expressions.unwrap_or_default());
    let mut zones: BTreeSet<String> = rules
        .filter(|rule| rule.key.ends_with("/zone") && rule.operator == "In")
        .flat_map(|rule| rule.values.unwrap_or_default())
        .collect();
    let (claim, zone) = (spec.claim_ref?, zones.pop_first().filter(|_| zones.is_empty())?);
    Some(((claim.namespace?, claim.name?), zone))
}
