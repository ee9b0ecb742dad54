//! Parses what the watch cache does not keep of a PodDisruptionBudget.

use std::collections::BTreeMap;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;

use super::owners::custom_group;
use super::selectors::selects;
use crate::kubernetes::kinds::{object_key, requirements};
use crate::roll::cluster::Requirement;
use crate::roll::preflight::BudgetFacts;

pub fn parse(budget: &PodDisruptionBudget) -> BudgetFacts {
    let spec = budget.spec.as_ref();
    BudgetFacts {
        operator: budget.owner_references().iter().find_map(custom_group),
        always_allows_unready: spec.and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref())
            == Some("AlwaysAllow"),
    }
}

/// By namespace, each budget's `namespace/name` and its selector.
#[derive(Default)]
pub struct Selectors(BTreeMap<String, Vec<(String, Vec<Requirement>)>>);

impl Selectors {
    /// A budget with no selector covers no pod, and one with an empty selector covers all.
    pub fn add(&mut self, budget: PodDisruptionBudget) {
        let (key, namespace) = (object_key(&budget), budget.namespace().unwrap_or_default());
        let selector = budget.spec.and_then(|spec| spec.selector).map(requirements);
        self.0.entry(namespace).or_default().extend(selector.map(|selector| (key, selector)));
    }

    pub fn covering(&self, pod: &impl ResourceExt) -> Vec<String> {
        let budgets = self.0.get(&pod.namespace().unwrap_or_default()).into_iter().flatten();
        budgets.filter(|(_, selector)| selects(selector, pod.labels())).map(|(key, _)| key.clone()).collect()
    }
}
