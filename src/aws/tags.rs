//! Reads what a group's tags say: which cluster it belongs to, its role, and what a roll has changed on it.
//!
//! A role that noderoll does not know is never taken for a worker, because it might hold etcd.

use std::collections::{BTreeMap, BTreeSet};

use crate::roll::fleet::{DECLARED_TAINT, GroupMarks, Process, RaisedMax, ReadBarrier, Role};
use crate::roll::ids::ClusterName;
use crate::roll::text::list;
use crate::roll::time::Timestamp;

pub const KOPS_CLUSTER: &str = "KubernetesCluster";
/// Followed by the process. Its value is the roll's id.
pub const SUSPENDED: &str = "noderoll.io/suspended-";
/// `ROLL:FROM:TO`.
pub const RAISED_MAX: &str = "noderoll.io/raised-max";
/// Followed by the instance. `ROLL:DESIRED`.
pub const GROWN_FOR: &str = "noderoll.io/grown-for-";
/// `ROLL:NANOSECONDS`, since 1970.
pub const READ_BARRIER: &str = "noderoll.io/read-barrier";

pub fn ownership_key(cluster: &str) -> String {
    format!("kubernetes.io/cluster/{cluster}")
}

pub struct Tags<'a>(pub BTreeMap<&'a str, &'a str>);

#[derive(Debug, PartialEq)]
pub enum Membership {
    Foreign,
    Skipped(&'static str),
    UnknownRole(String),
    Member(Role),
}

impl Tags<'_> {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).copied()
    }

    pub fn membership(&self, cluster: &str) -> Membership {
        match (self.get(KOPS_CLUSTER), self.get(&ownership_key(cluster))) {
            (Some(owner), _) if owner != cluster => return Membership::Foreign,
            (None, None) => return Membership::Foreign,
            (None, Some(ownership)) if ownership != "owned" => {
                return Membership::Skipped("its cluster tag does not say \"owned\"");
            }
            _ => {}
        }
        if self.get("eks:nodegroup-name").is_some() {
            return Membership::Skipped("EKS manages it");
        }
        let names: Vec<&str> = self.0.keys().filter_map(|key| key.strip_prefix("k8s.io/role/")).collect();
        let roles: Option<BTreeSet<Role>> = names.iter().map(|name| Role::parse(name)).collect();
        // Of several roles, the earliest in the order has the strictest rules, so it counts. A bastion
        // that also has another role fits nowhere in the order.
        match roles.filter(|roles| roles.len() == 1 || !roles.contains(&Role::Bastion)) {
            Some(roles) => Membership::Member(roles.first().copied().unwrap_or(Role::Node)),
            None => Membership::UnknownRole(list(names.iter().map(|name| format!("k8s.io/role/{name}")))),
        }
    }

    /// The clusters that the group is tagged for.
    pub fn clusters(&self) -> Vec<ClusterName> {
        let prefix = ownership_key("");
        let names = self.0.keys().filter_map(|key| key.strip_prefix(&prefix)).chain(self.get(KOPS_CLUSTER));
        names.filter(|name| self.membership(name) != Membership::Foreign).filter_map(ClusterName::parse).collect()
    }

    pub fn short_name(&self) -> Option<&str> {
        ["kops.k8s.io/instancegroup", "alpha.eksctl.io/nodegroup-name", "eksctl.io/v1alpha2/nodegroup-name"]
            .iter()
            .find_map(|key| self.get(key))
    }

    pub fn is_of_kops(&self) -> bool {
        self.get(KOPS_CLUSTER).is_some() && self.get("kops.k8s.io/instancegroup").is_some()
    }

    /// AWS's own tags do not count towards its limit, and those of a roll will be removed or used again.
    pub fn count_of_others(&self) -> usize {
        self.0.keys().filter(|key| !key.starts_with("aws:") && !key.starts_with("noderoll.io/")).count()
    }

    pub fn of_another_roller(&self) -> Option<&str> {
        self.0
            .keys()
            .copied()
            .find(|key| key.starts_with("eks-rolling-update:") || *key == "aws-asg-roller/OriginalDesired")
    }

    /// kOps and eksctl write these tags for a group's taints.
    pub fn declared_taints(&self) -> BTreeSet<String> {
        self.0.keys().filter_map(|key| key.strip_prefix(DECLARED_TAINT)).map(str::to_owned).collect()
    }

    pub fn marks(&self) -> GroupMarks {
        let raised = |value: &str| {
            let mut sizes = value.rsplit(':').map(|size| size.parse().ok());
            Some(RaisedMax { to: sizes.next()??, from: sizes.next()?? })
        };
        let grown = |(key, value): (&&str, &&str)| {
            Some((key.strip_prefix(GROWN_FOR)?.into(), value.rsplit(':').next()?.parse().ok()?))
        };
        let barrier = |value: &str| {
            let (roll, at) = value.rsplit_once(':')?;
            Some(ReadBarrier { roll: roll.into(), at: Timestamp::from_nanosecond(at.parse().ok()?).ok()? })
        };
        GroupMarks {
            barrier: self.get(READ_BARRIER).and_then(barrier),
            grown: self.0.iter().filter_map(grown).collect(),
            suspended: self.0.keys().filter_map(|key| Process::parse(key.strip_prefix(SUSPENDED)?)).collect(),
            raised_max: self.get(RAISED_MAX).and_then(raised),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Membership::*;
    use super::*;

    #[test]
    fn a_read_barrier_is_read_to_the_nanosecond_and_a_mangled_one_is_none() {
        let barrier = |value: &'static str| Tags([(READ_BARRIER, value)].into()).marks().barrier;
        let at = Timestamp::new(1_900_000_000, 7).unwrap();
        assert_eq!(barrier("roll-1:1900000000000000007"), Some(ReadBarrier { roll: "roll-1".into(), at }));
        for mangled in ["", "roll-1", "roll-1:soon", "roll-1:99999999999999999999999999"] {
            assert_eq!(barrier(mangled), None);
        }
    }

    #[test]
    fn groups_are_matched_exactly_and_an_unknown_role_is_never_a_worker() {
        let of = |tags: &[(&'static str, &'static str)]| Tags(tags.iter().copied().collect()).membership("prod");
        let (kops, eks) = (("KubernetesCluster", "prod"), ("kubernetes.io/cluster/prod", "owned"));
        assert_eq!(of(&[eks]), Member(Role::Node));
        assert_eq!(of(&[kops, ("k8s.io/role/master", "1")]), Member(Role::ControlPlane));
        assert_eq!(
            of(&[kops, ("k8s.io/role/node", "1"), ("k8s.io/role/control-plane", "1")]),
            Member(Role::ControlPlane)
        );
        assert_eq!(of(&[("KubernetesCluster", "prod-2"), eks]), Foreign);
        assert_eq!(of(&[("kubernetes.io/cluster/prod-2", "owned")]), Foreign);
        assert!(matches!(of(&[("kubernetes.io/cluster/prod", "shared")]), Skipped(_)));
        assert!(matches!(of(&[eks, ("eks:nodegroup-name", "a")]), Skipped(_)));
        assert_eq!(of(&[kops, ("k8s.io/role/etcd", "1")]), UnknownRole("k8s.io/role/etcd".into()));
        assert!(matches!(of(&[kops, ("k8s.io/role/bastion", "1"), ("k8s.io/role/node", "1")]), UnknownRole(_)));
    }
}
