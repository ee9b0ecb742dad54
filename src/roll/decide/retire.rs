//! The acts that take an instance out of service, in their order.

use std::collections::BTreeSet;

use super::context::Context;
use super::step::{Flow, Step};
use super::{balancers, drain};
use crate::roll::action::{Action, Call, CloudAction, ClusterAction, Via};
use crate::roll::cluster::Pod;
use crate::roll::fleet::{Group, Instance, Role};
use crate::roll::health::Examiner;
use crate::roll::marks::Mark;
use crate::roll::trouble::WaitKind;

pub struct Retirement<'a> {
    pub group: &'a Group,
    pub instance: &'a Instance,
    pub via: Via,
    /// The user said to terminate it undrained.
    pub with_pods: bool,
}

impl Retirement<'_> {
    fn marks(&self) -> BTreeSet<Mark> {
        // A control-plane node may be the API's last target, which the drain still needs.
        let exclusion = (self.group.role != Role::ControlPlane).then_some(Mark::BalancerExclusion);
        [Mark::Cordon].into_iter().chain(exclusion).collect()
    }

    pub fn has_cordoned(&self, context: &Context<'_, '_>, examiner: &Examiner<'_>) -> bool {
        let id = &self.instance.id;
        examiner.host(id).is_some_and(|host| {
            host.node.is_cordoned() && context.roll.ledger.has_marked(id, &host.node.reference(), &self.marks())
        })
    }

    pub fn is_draining(&self, context: &Context<'_, '_>, examiner: &Examiner<'_>) -> bool {
        self.has_cordoned(context, examiner)
            && examiner.host(&self.instance.id).is_some_and(|host| host.pods().any(Pod::blocks_drain))
    }

    /// The next act, if it may be sent now.
    pub fn next(&self, context: &Context<'_, '_>, examiner: &Examiner<'_>) -> Flow<Action> {
        let action = self.due(context, examiner)?;
        context.may_send(&action.call()).map(|()| action)
    }

    fn due(&self, context: &Context<'_, '_>, examiner: &Examiner<'_>) -> Flow<Action> {
        let instance = self.instance.id.clone();
        let host = examiner.host(&instance);
        if let Some(host) = host.filter(|_| !self.has_cordoned(context, examiner)) {
            return Ok(ClusterAction::Mark { instance, node: host.node.reference(), marks: self.marks() }.into());
        }
        if let Some(action) = balancers::leave(context, self.group, self.instance)? {
            return Ok(action.into());
        }
        if let Some(host) = host.filter(|_| !self.with_pods) {
            let pods = drain::pods_to_evict(context, examiner, &instance, host)?;
            if !pods.is_empty() {
                return Ok(ClusterAction::Evict { instance, pods }.into());
            }
        }
        // This instance's pods may be on a Node that cannot be matched to it.
        if let Some(node) = examiner
            .sight
            .filter(|_| host.is_none() && self.group.role.has_nodes())
            .and_then(|sight| sight.cache.busy_node_without_provider())
        {
            return Err(Step::wait(
                WaitKind::Validation,
                format!("node {node} to get a provider id, since it may be this instance"),
            ));
        }
        context.is_settled(&Call::Evict(instance.clone()))?;
        Ok(CloudAction::Terminate { instance, via: self.via }.into())
    }
}
