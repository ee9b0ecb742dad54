//! One round of a drain: which pods are asked now, and what the drain waits for when none is.
//!
//! A pod that a budget refuses is asked again when the watch shows room in that budget.

use std::collections::{BTreeMap, BTreeSet};

use super::blockers;
use crate::roll::action::{Call, Eviction};
use crate::roll::cluster::{ClusterView, Host, Pod, PodRef};
use crate::roll::decide::engine::{Context, Gate, On, wait, wait_longer, wait_turn};
use crate::roll::decide::facts::census::Census;
use crate::roll::decide::gates::workloads;
use crate::roll::ids::{InstanceId, Uid};
use crate::roll::state::Phase;
use crate::roll::text::{LISTED, list};
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::wait::WaitKind;

/// The least time between two rounds for the same pod.
const SOON: Duration = Duration::from_millis(500);
/// A blocked pod is retried when its budget has room, and this often in any case.
const REGARDLESS: Duration = Duration::from_secs(10);

/// A pod whose successors are bound to the node in spite of the cordon would be evicted for ever. After this many
/// latecomers the drain stops evicting them, and times out.
const LATECOMERS_EVICTED: usize = 5;

/// The pods of one node, by what becomes of them now.
#[derive(Default)]
pub(super) struct Round<'a> {
    pub due: Vec<PodRef>,
    /// With what holds each, in words.
    pub blocked: Vec<String>,
    protected: Vec<&'a Pod>,
    stopping: Vec<&'a PodRef>,
    /// The workloads that cannot spare another pod.
    pub paced: Vec<Census<'a>>,
    /// The budgets at which earlier drains go first.
    queued: BTreeSet<&'a String>,
    /// For each budget, the room that this round has left in it, and how many pods of earlier drains wait for that.
    budgets: BTreeMap<&'a String, (i32, i32)>,
}

impl<'a> Round<'a> {
    /// Whether the pod is to be asked now, as far as its own state and the last answer go. If not, notes why.
    pub fn is_due(
        &mut self,
        cx: &Context<'a>,
        view: &ClusterView,
        instance: &InstanceId,
        host: Host<'_>,
        pod: &'a Pod,
    ) -> bool {
        let ledger = &cx.roll.ledger;
        let last_round = ledger.attempt(&Call::Evict(instance.clone())).map(|attempt| attempt.at);
        let rested = |span| last_round.is_none_or(|at| cx.has_come(after(at, span)));
        let answers = ledger.evictions.get(instance);
        let is_latecomer = |uid: &Uid| ledger.drains.get(instance).is_some_and(|listed| !listed.contains(uid));
        let latecomers = || answers.into_iter().flat_map(BTreeMap::keys).filter(|uid| is_latecomer(uid)).count();
        match answers.and_then(|answers| answers.get(&pod.id.uid)) {
            _ if pod.stopping.is_some() => self.stopping.push(&pod.id),
            Some(Eviction::Accepted) => self.stopping.push(&pod.id),
            // Such a pod is left to finish, which on a node that is not Ready it never would.
            _ if host.node.ready && pod.protected_until.is_some_and(|until| !cx.has_come(until)) => {
                self.protected.push(pod)
            }
            None if is_latecomer(&pod.id.uid) && latecomers() >= LATECOMERS_EVICTED => {
                self.blocked.push(format!("pod {} (pods keep being bound to the cordoned node)", pod.id))
            }
            None => return true,
            Some(Eviction::Retry { .. }) if rested(SOON * 2) => return true,
            Some(Eviction::Retry { cause }) => self.blocked.push(format!("pod {} ({cause})", pod.id)),
            Some(Eviction::Blocked { budget, cause }) => {
                let known = budget.as_ref().and_then(|name| Some((name, view.budgets().get(name)?)));
                let (has_room, is_behind) = known.map_or((false, false), |(name, status)| {
                    let (left, ahead) = self
                        .budgets
                        .entry(name)
                        .or_insert_with(|| (status.allowed, pods_ahead(cx, view, instance, name)));
                    *left = left.saturating_sub(1);
                    (*left >= *ahead, *ahead > 0)
                });
                match known {
                    _ if (rested(REGARDLESS) && !is_behind) || (has_room && rested(SOON)) => return true,
                    _ if is_behind => self.queued.extend(budget),
                    Some((name, budget)) => self.blocked.push(blockers::describe(view, pod, name, budget)),
                    None => self.blocked.push(format!("pod {} ({cause})", pod.id)),
                }
            }
        }
        false
    }

    pub fn has_stopping_pods(&self) -> bool {
        !self.stopping.is_empty()
    }

    pub fn require_none_left(&self, cx: &Context<'_>) -> Gate {
        let drain = |reason| wait(WaitKind::Drain, On::Watch, reason);
        if !self.blocked.is_empty() {
            drain(format!("the eviction of {}", list(without_repeats(&self.blocked))))
        } else if !self.protected.is_empty() {
            // A protection that ends by itself is sat out, however short the drain's own timeout.
            let ends =
                self.protected.iter().filter_map(|pod| pod.protected_until).filter(|until| *until != Timestamp::MAX);
            let allowance = ends.max().map_or(Duration::ZERO, |until| until.duration_since(cx.now));
            let pods = list(self.protected.iter().map(|pod| &pod.id));
            wait_longer(
                WaitKind::Drain,
                On::Watch,
                format!("pods with karpenter.sh/do-not-disrupt to finish: {pods}"),
                allowance,
            )
        } else if !self.stopping.is_empty() {
            drain(format!("pods to stop: {}", list(&self.stopping)))
        } else if !self.paced.is_empty() {
            workloads::wait_for(cx, &self.paced)
        } else if !self.queued.is_empty() {
            wait_turn(format!("an earlier drain to finish with PodDisruptionBudget {}", list(&self.queued)))
        } else {
            Ok(())
        }
    }
}

/// Of neighbours that are held in the same way, only the last says how.
fn without_repeats(blocked: &[String]) -> impl Iterator<Item = &str> {
    blocked.iter().enumerate().map(|(place, words)| {
        let next = blocked.get(place + 1).and_then(|next| next.split_once(" ("));
        let own = words
            .split_once(" (")
            .filter(|(_, why)| place % LISTED < LISTED - 1 && next.is_some_and(|it| it.1 == *why));
        own.map_or(&**words, |(pod, _)| pod)
    })
}

/// How many pods of earlier drains wait for this PodDisruptionBudget. They go first: drains that took turns at a
/// budget would all end late, and so free their slots late.
fn pods_ahead(cx: &Context<'_>, view: &ClusterView, instance: &InstanceId, budget: &str) -> i32 {
    let roll = cx.roll;
    let place = |id: &InstanceId| {
        let update = roll
            .updates
            .get(id)
            .filter(|update| matches!(&update.phase, Phase::Draining { drain, .. } if !drain.is_forced))
            .filter(|update| !roll.is_dormant(update))?;
        Some((update.since, id.clone()))
    };
    let Some(own) = place(instance) else { return 0 };
    let earlier = roll.ledger.evictions.iter().filter(|(id, _)| place(id).is_some_and(|place| place < own));
    let waiting = earlier.flat_map(|(id, answers)| {
        let is_blocked = |pod: &&Pod| matches!(answers.get(&pod.id.uid), Some(Eviction::Blocked { budget: Some(name), .. }) if name == budget);
        // One that someone has uncordoned may be waiting for this drain to end.
        let host = view.host(id).filter(|host| host.node.is_cordoned());
        host.into_iter().flat_map(|host| host.pods()).filter(|pod| pod.stopping.is_none()).filter(is_blocked)
    });
    waiting.count().try_into().unwrap_or(i32::MAX)
}
