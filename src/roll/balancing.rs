//! What a load balancer says of its targets, and what follows from that for one of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::fleet::{Balancer, Group};
use super::ids::InstanceId;
use super::strategy::Strategy;
use super::time::Duration;

/// Long enough for a search to ask each of the 3,000 target groups that AWS allows in a region.
pub const LONGEST_SEARCH: Duration = Duration::from_mins(10);

/// In the order of how much traffic a target may be getting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TargetState {
    /// Registered, but in a zone that is not served or under no listener. It will never turn healthy.
    Unused,
    /// It has been deregistered, and is finishing its requests.
    Draining,
    /// Registered, and failing its health checks or yet to pass them.
    Unhealthy,
    Healthy,
}

/// One read of a target group or a classic load balancer.
#[derive(Clone, Debug, Default)]
pub struct Targets {
    pub is_deleted: bool,
    pub states: BTreeMap<InstanceId, TargetState>,
    /// Each target's zone. Empty unless cross-zone balancing is off, so that a zone is served by its own targets alone.
    pub zones: BTreeMap<InstanceId, Arc<str>>,
}

/// The part of a load balancer that an instance serves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach<'a> {
    Whole,
    Zone(&'a str),
}

impl Reach<'_> {
    pub fn of(self, balancer: &Balancer) -> String {
        match self {
            Self::Whole => balancer.to_string(),
            Self::Zone(zone) => format!("zone {zone} of {balancer} (cross-zone balancing is off)"),
        }
    }
}

impl Targets {
    pub fn state(&self, id: &InstanceId) -> Option<TargetState> {
        self.states.get(id).copied()
    }

    /// Whether the instance is a target that gets traffic, or may.
    pub fn holds(&self, id: &InstanceId) -> bool {
        self.state(id) > Some(TargetState::Unused)
    }

    pub fn is_healthy(&self, id: &InstanceId) -> bool {
        self.state(id) == Some(TargetState::Healthy)
    }

    /// Whether it makes sense to wait for the instance to turn healthy here.
    pub fn is_yet_to_serve(&self, id: &InstanceId) -> bool {
        !self.is_deleted && !matches!(self.state(id), Some(TargetState::Healthy | TargetState::Unused))
    }

    /// The other targets within that reach, healthy or not.
    pub fn peers<'a>(&'a self, id: &'a InstanceId, reach: Reach<'a>) -> impl Iterator<Item = &'a InstanceId> {
        let is_near = move |peer: &InstanceId| match reach {
            Reach::Whole => true,
            Reach::Zone(zone) => self.zones.get(peer).is_some_and(|own| **own == *zone),
        };
        self.states.keys().filter(move |peer| *peer != id && self.holds(peer) && is_near(peer))
    }

    /// Where the instance is the only healthy target, if anywhere, not counting those on their way out.
    pub fn where_last(&self, id: &InstanceId, is_going: impl Fn(&InstanceId) -> bool) -> Option<Reach<'_>> {
        let zone = self.zones.get(id).map(|zone| Reach::Zone(zone));
        let is_alone = |reach: &Reach<'_>| !self.peers(id, *reach).any(|peer| self.is_healthy(peer) && !is_going(peer));
        [Reach::Whole].into_iter().chain(zone).find(|reach| self.is_healthy(id) && is_alone(reach))
    }

    /// Whether a last target may get company by itself: another may turn healthy, or its group is yet to register one.
    pub fn may_gain_a_peer(&self, group: &Group, id: &InstanceId, reach: Reach<'_>) -> bool {
        let registered = group.instances.iter().filter(|member| self.state(&member.id).is_some());
        self.peers(id, reach).next().is_some()
            || registered.map(|member| u64::from(member.weight)).sum::<u64>() < group.desired.into()
    }
}

/// Which of the load balancers that no group lists are to be found. One that is left out costs no call.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Unlisted {
    #[default]
    None,
    AllBut(BTreeSet<String>),
}

impl Unlisted {
    pub fn of(strategy: &Strategy) -> Self {
        let ignored = &strategy.ignored_balancers;
        if strategy.cloud_only || ignored.contains("all") { Self::None } else { Self::AllBut(ignored.clone()) }
    }

    pub fn includes(&self, balancer: &Balancer) -> bool {
        matches!(self, Self::AllBut(ignored) if !ignored.contains(balancer.name()))
    }
}
