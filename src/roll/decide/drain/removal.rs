//! The acts that take an instance out, in their order: cordon, leave the load balancers, evict, terminate.
//!
//! The next act is worked out from the node as it is now, not from what was done before. So a crash loses nothing,
//! and a node that someone uncordons is cordoned again.

use super::{balancers, hooks, pods};
use crate::roll::action::{Action, Call, CloudAction, ClusterAction, Via};
use crate::roll::decide::engine::{Condition, Context, Ensured, On, wait};
use crate::roll::decide::gates::{cordons, sizes};
use crate::roll::fleet::{Group, Instance};
use crate::roll::health::HealthChecker;
use crate::roll::hooks::Hook;
use crate::roll::ids::InstanceId;
use crate::roll::marks::Mark;
use crate::roll::state::{Phase, Update};
use crate::roll::time::{after, format_duration};
use crate::roll::wait::WaitKind;

pub struct Removal<'a> {
    pub group: &'a Group,
    pub instance: &'a Instance,
    pub via: Via,
    /// Absent for a surplus instance, which is never forced and gets no hooks.
    pub update: Option<&'a Update>,
}

impl Removal<'_> {
    /// Whether the roll has cordoned the node, and it still is cordoned.
    pub fn has_cordoned(&self, cx: &Context<'_>, health: &HealthChecker<'_>) -> bool {
        let id = &self.instance.id;
        health.host(id).is_some_and(|host| {
            host.node.is_cordoned() && cx.roll.ledger.has_marked(id, &host.node.reference(), &[Mark::Cordon].into())
        })
    }

    pub fn is_evicting(&self, cx: &Context<'_>, health: &HealthChecker<'_>) -> bool {
        self.has_cordoned(cx, health)
            && health
                .host(&self.instance.id)
                .is_some_and(|host| pods::to_leave(cx, &self.instance.id, host).next().is_some())
    }

    /// The next act, once it may be sent. It is returned and not sent, so that the caller can ask again on a live read.
    /// `may_go` has the last word on a node that has been drained.
    pub fn next_act(
        &self,
        cx: &Context<'_>,
        health: &HealthChecker<'_>,
        may_go: impl Fn() -> Ensured,
    ) -> Ensured<Action> {
        let action = self.drain_and_terminate(cx, health, may_go)?;
        cx.require_sendable(&action.call())?;
        Ok(action)
    }

    fn drain_and_terminate(
        &self,
        cx: &Context<'_>,
        health: &HealthChecker<'_>,
        may_go: impl Fn() -> Ensured,
    ) -> Ensured<Action> {
        let (group, instance) = (self.group, self.instance.id.clone());
        let host = health.host(&instance);
        if let Some(host) = host.filter(|_| !self.has_cordoned(cx, health)) {
            cordons::require_room(cx, health, &instance)?;
            let exclusion = balancers::exclusion_with_cordon(cx, group, &instance)?;
            let marks = [Mark::Cordon].into_iter().chain(exclusion).collect();
            return Ok(ClusterAction::Mark { instance, node: host.node.reference(), marks }.into());
        }
        if let Some(action) = balancers::next_to_leave(cx, group, self.instance, host)? {
            return Ok(action);
        }
        let is_forced =
            matches!(self.update, Some(Update { phase: Phase::Draining { drain, .. }, .. }) if drain.is_forced);
        if let Some(host) = host.filter(|_| !is_forced) {
            pods::ensure_listed(cx, health, &instance, host)?;
            if let Some(action) = pods::next_round(cx, health, group, &instance, host)? {
                return Ok(action.into());
            }
        }
        // An instance that seems to have no Node may have one that cannot be matched to it, with pods on it.
        let unmatched = health.kube.filter(|_| host.is_none() && group.role.has_nodes());
        if let Some(node) = unmatched.and_then(|kube| kube.cache.busy_node_without_provider()) {
            let reason = format!("node {node} to get a provider id, since it may be this instance");
            return wait(WaitKind::Validation, On::Watch, reason);
        }
        cx.require_reply(&Call::Evict(instance.clone()))?;
        self.update.map_or(Ok(()), |update| {
            ensure_post_drain_steps(cx, update, || if is_forced { Ok(()) } else { may_go() })
        })?;
        if matches!(self.via, Via::GroupWithDecrement { .. }) {
            sizes::require_current(cx, &group.name, Some(&instance))?;
        }
        Ok(CloudAction::Terminate { group: group.name.clone(), instance, via: self.via }.into())
    }
}

fn ensure_post_drain_steps(cx: &Context<'_>, update: &Update, may_go: impl Fn() -> Ensured) -> Ensured {
    hooks::ensure_run(cx, update, Hook::AfterDrain)?;
    let delay = cx.roll.rules(&update.group).post_drain_delay;
    let drained = cx.first_seen(Condition::Drained(update.instance.clone(), update.since));
    may_go()?;
    if !cx.has_come(after(drained, delay)) {
        return wait(WaitKind::Turn, On::Time, format!("the post-drain delay of {} to pass", format_duration(delay)));
    }
    hooks::ensure_run(cx, update, Hook::BeforeTerminate)
}

/// For an instance that a read shows going: records as observed a termination whose reply was lost.
///
/// The instance may also have died of something else, and then the decrement that the termination carried never
/// happened. The roll cannot tell that from an autoscaler's raise, so it only reports it.
pub fn ensure_termination_observed(cx: &Context<'_>, group: &Group, id: &InstanceId) -> Ensured {
    let (name, call) = (&group.name, Call::Terminate(id.clone()));
    if let Some(CloudAction::Terminate { via: Via::GroupWithDecrement { from }, .. }) = cx.last_sent(&call)
        && cx.roll.ledger.is_in_doubt(&call)
    {
        cx.require_read_after_call(name, &call)?;
        if group.desired >= *from {
            cx.ensure_left_behind(format!(
                "group {name}: its desired capacity may be too high, since {id} went without a reply"
            ))?;
        }
    }
    cx.ensure_observed(call)
}
