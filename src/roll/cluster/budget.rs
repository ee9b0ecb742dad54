//! A PodDisruptionBudget, and which pods it covers.

use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    pub allowed: i32,
    pub healthy: i32,
    pub required: i32,
    /// How many pods it would have if none were missing.
    pub expected: i32,
    /// It asks for a fixed number of pods, so that another replica gives it room.
    pub is_fixed_minimum: bool,
    /// With no selector it covers no pod, and with an empty one every pod of its namespace.
    pub selector: Option<Vec<Requirement>>,
}

impl DisruptionBudget {
    /// It needs every one of its pods, so no amount of waiting gives it room.
    pub fn is_immovable(&self) -> bool {
        self.expected > 0 && self.required >= self.expected
    }

    /// What a person can do about an immovable one. It may be all that keeps the service up, so this never loosens it.
    pub fn way_round(&self) -> &'static str {
        if self.is_fixed_minimum {
            "add replicas until it has a pod to spare"
        } else {
            "ask its owner how these pods are to be moved"
        }
    }

    /// A label, as `key=value`, that every pod which it covers must have. It is empty if there is no such label.
    pub(super) fn required_label(&self) -> String {
        let exact = self.selector.iter().flatten().filter(|part| !part.is_negated).find_map(|part| {
            let value = part.values.as_ref().filter(|values| values.len() == 1)?.first()?;
            Some(format!("{}={value}", part.key))
        });
        exact.unwrap_or_default()
    }

    pub(super) fn selects(&self, labels: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.iter().all(|part| part.is_met_by(labels)))
    }
}

/// One part of a label selector.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    pub key: String,
    /// Absent where any value will do.
    pub values: Option<BTreeSet<String>>,
    pub is_negated: bool,
}

impl Requirement {
    pub fn is_met_by(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key))
    }

    /// `value` is that of the label with its key.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let is_listed = |value| self.values.as_ref().is_none_or(|values| values.contains::<str>(value));
        value.is_some_and(is_listed) != self.is_negated
    }
}

/// A pod's labels as `key=value,key=value`, which takes a fraction of a map's memory. Neither sign is legal in a label.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self(pairs.into_iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",").into())
    }

    /// Each as `key=value`.
    pub(super) fn pairs(&self) -> impl Iterator<Item = &str> {
        self.0.split(',').filter(|pair| !pair.is_empty())
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_requirement_matches_as_in_kubernetes() {
        let labels = Labels::new([("app", "web"), ("application", "shop"), ("tier", "")]);
        let is_met = |key: &str, values: Option<&[&str]>, is_negated| {
            let values = values.map(|values| values.iter().map(ToString::to_string).collect());
            Requirement { key: key.to_owned(), values, is_negated }.is_met_by(&labels)
        };
        assert!(is_met("app", Some(&["db", "web"]), false) && !is_met("app", Some(&["shop"]), false));
        assert!(is_met("tier", None, false) && is_met("tier", Some(&[""]), false) && !is_met("ap", None, false));
        assert!(is_met("absent", Some(&["web"]), true) && !is_met("app", Some(&["web"]), true));
        assert!(is_met("absent", None, true) && !is_met("tier", None, true));
    }
}
