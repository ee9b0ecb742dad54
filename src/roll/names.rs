//! Node names. The roll works with instance ids, while people, kubectl and alerts use the name of the Node.

use std::collections::BTreeMap;

use super::cluster::ClusterView;
use super::ids::{InstanceId, NodeName};

/// A name outlasts its Node here, since the history still speaks of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeNames(BTreeMap<InstanceId, NodeName>);

impl NodeNames {
    pub fn of(view: &ClusterView) -> Self {
        Self(view.nodes().filter_map(|node| Some((node.instance.clone()?, node.name.clone()))).collect())
    }

    pub fn add(&mut self, instance: &InstanceId, node: &NodeName) {
        self.0.insert(instance.clone(), node.clone());
    }

    pub fn get(&self, instance: &InstanceId) -> Option<&NodeName> {
        self.0.get(instance)
    }

    /// The node's name, or else the id.
    pub fn name<'a>(&'a self, instance: &'a InstanceId) -> &'a str {
        self.get(instance).map_or(instance, |node| node)
    }

    /// A name comes from an address, which a later instance may get again. So it can stand for several.
    pub fn instances_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a InstanceId> {
        self.0.iter().filter(move |(id, node)| &***node == name || &***id == name).map(|(id, _)| id)
    }

    /// Puts its node's name before each instance id in a text: `ip-10-0-0-1.ec2.internal (i-0123)`.
    pub fn put_first(&self, text: &str) -> String {
        let is_in_a_word = |c: char| c.is_alphanumeric() || "-.(/".contains(c);
        let name = |piece: &str| {
            let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
            let id = InstanceId::from(word);
            format!("{}{}", label(&id, self.get(&id)), &piece[word.len()..])
        };
        text.split_inclusive(|c| !is_in_a_word(c)).map(name).collect()
    }
}

/// kOps names a Node after its instance, and then one name is enough.
pub fn label(instance: &InstanceId, node: Option<&NodeName>) -> String {
    match node {
        Some(node) if !node.starts_with(&**instance) => format!("{node} ({instance})"),
        Some(node) => node.to_string(),
        None => instance.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_named_once_and_only_where_its_id_stands_alone() {
        let mut names = NodeNames::default();
        names.add(&"i-1".into(), &"ip-1.internal".into());
        names.add(&"i-2".into(), &"i-2.internal".into());
        for (text, named) in [
            ("i-1 waits for i-2, not i-11.", "ip-1.internal (i-1) waits for i-2.internal, not i-11."),
            ("terminate i-1.", "terminate ip-1.internal (i-1)."),
            ("node ip-1.internal (i-1): cordon", "node ip-1.internal (i-1): cordon"),
            ("the tag noderoll.io/grown-for-i-1, é", "the tag noderoll.io/grown-for-i-1, é"),
        ] {
            assert_eq!(names.put_first(text), named);
        }
    }
}
