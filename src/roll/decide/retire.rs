//! The acts that take an instance out of service, in their order.

use super::context::Context;
use super::step::{Flow, Step};
use super::stopwatch::Condition;
use super::{balancers, commands, drain, group_marks};
use crate::roll::action::{Action, Call, CloudAction, ClusterAction, Via};
use crate::roll::cluster::Pod;
use crate::roll::fleet::{Group, Instance};
use crate::roll::health::HealthChecker;
use crate::roll::hooks::Hook;
use crate::roll::marks::Mark;
use crate::roll::state::Update;
use crate::roll::time::{after, format_duration};
use crate::roll::wait::WaitKind;

pub struct Retirement<'a> {
    pub group: &'a Group,
    pub instance: &'a Instance,
    pub via: Via,
    /// Absent for a surplus instance, which is always drained and gets no hooks.
    pub update: Option<&'a Update>,
}

impl Retirement<'_> {
    pub fn has_cordoned(&self, context: &Context<'_, '_>, health: &HealthChecker<'_>) -> bool {
        let id = &self.instance.id;
        health.host(id).is_some_and(|host| {
            host.node.is_cordoned()
                && context.roll.ledger.has_marked(id, &host.node.reference(), &[Mark::Cordon].into())
        })
    }

    pub fn is_draining(&self, context: &Context<'_, '_>, health: &HealthChecker<'_>) -> bool {
        self.has_cordoned(context, health)
            && health.host(&self.instance.id).is_some_and(|host| host.pods().any(Pod::blocks_drain))
    }

    /// The next act, if it may be sent now.
    pub fn next(&self, context: &Context<'_, '_>, health: &HealthChecker<'_>) -> Flow<Action> {
        let action = self.due(context, health)?;
        context.may_send(&action.call()).map(|()| action)
    }

    fn due(&self, context: &Context<'_, '_>, health: &HealthChecker<'_>) -> Flow<Action> {
        let instance = self.instance.id.clone();
        let host = health.host(&instance);
        if let Some(host) = host.filter(|_| !self.has_cordoned(context, health)) {
            let exclusion =
                balancers::excludes_at_once(context, self.group, &instance)?.then_some(Mark::BalancerExclusion);
            let marks = [Mark::Cordon].into_iter().chain(exclusion).collect();
            return Ok(ClusterAction::Mark { instance, node: host.node.reference(), marks }.into());
        }
        if let Some(action) = balancers::leave(context, self.group, self.instance, host)? {
            return Ok(action);
        }
        if let Some(host) = host.filter(|_| self.update.is_none_or(|update| !update.drain_forced)) {
            let pods = drain::pods_to_evict(context, health, &instance, host)?;
            if !pods.is_empty() {
                return Ok(ClusterAction::Evict { instance, pods }.into());
            }
        }
        // This instance's pods may be on a Node that cannot be matched to it.
        if let Some(node) = health
            .kube
            .filter(|_| host.is_none() && self.group.role.has_nodes())
            .and_then(|kube| kube.cache.busy_node_without_provider())
        {
            return Err(Step::wait(
                WaitKind::Validation,
                format!("node {node} to get a provider id, since it may be this instance"),
            ));
        }
        context.is_settled(&Call::Evict(instance.clone()))?;
        self.update.map_or(Ok(()), |update| after_the_drain(context, update))?;
        if matches!(self.via, Via::GroupWithDecrement { .. }) {
            group_marks::sizes_are_current(context, &self.group.name, Some(&instance))?;
        }
        Ok(CloudAction::Terminate { group: self.group.name.clone(), instance, via: self.via }.into())
    }
}

fn after_the_drain(context: &Context<'_, '_>, update: &Update) -> Flow<()> {
    commands::hook(context, update, Hook::AfterDrain)?;
    let delay = context.roll.rules(&update.group).post_drain_delay;
    let drained = context.first_seen(Condition::Drained(update.instance.clone(), update.since));
    if !context.has_come(after(drained, delay)) {
        return Err(Step::wait(WaitKind::Turn, format!("the post-drain delay of {} to pass", format_duration(delay))));
    }
    commands::hook(context, update, Hook::BeforeTerminate)
}
