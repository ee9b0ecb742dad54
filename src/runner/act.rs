//! Sends an action through its port, and turns the reply into an event.

use std::collections::BTreeMap;
use std::task::Poll;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::Instant;

use crate::ports::{Cluster, EffectError, MarkChange, PodChange, Ports};
use crate::roll::action::{Action, Call, ClusterAction, Eviction, Outcome};
use crate::roll::cluster::PodRef;
use crate::roll::event::Event;
use crate::roll::ids::{RollId, Uid};
use crate::roll::moves::Moves;

/// An action that could not be sent within this time of its decision is decided again.
pub const DECISION_LASTS: jiff::SignedDuration = jiff::SignedDuration::from_secs(4);
const EVICTIONS_AT_ONCE: usize = 16;
const PULSE: Duration = Duration::from_millis(500);

/// A process that wakes from a freeze must not finish sending what it had begun to.
pub async fn unless_held_up(call: Call, sending: impl Future<Output = Event>, mut polled: Instant) -> Event {
    let mut sending = std::pin::pin!(sending);
    let mut pulse = tokio::time::interval_at(polled + PULSE, PULSE);
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut polled, Instant::now()).elapsed() > DECISION_LASTS.unsigned_abs() {
            return Poll::Ready(held_up(call.clone(), true));
        }
        while pulse.poll_tick(context).is_ready() {}
        sending.as_mut().poll(context)
    })
    .await
}

pub fn held_up(call: Call, may_be_sent: bool) -> Event {
    let cause = "the runner was held up".to_owned();
    let outcome = if may_be_sent { Outcome::Unknown { cause } } else { Outcome::NotApplied { cause } };
    Event::CallEnded { call, outcome, evictions: BTreeMap::new() }
}

pub fn send(ports: &Ports, roll: RollId, action: Action) -> impl Future<Output = Event> + use<> {
    let (cloud, cluster, shell) = (ports.cloud.clone(), ports.cluster.clone(), ports.shell.clone());
    async move {
        let mut evictions = BTreeMap::new();
        let result = match (&action, cluster) {
            (Action::Cloud(action), _) => cloud.act(&roll, action).await,
            (Action::RunScript(command), _) => shell.run(&roll, command).await.map_err(EffectError::Refused),
            (Action::BeforeRole(command), _) => {
                shell.run_before_role(&roll, command).await.map_err(EffectError::Refused)
            }
            (Action::Cluster(_), None) => {
                Err(EffectError::Refused("this runner has no access to Kubernetes".to_owned()))
            }
            (Action::Cluster(action), Some(cluster)) => match action {
                ClusterAction::Mark { node, marks, .. } => {
                    cluster.change_marks(&roll, node, MarkChange::Add(marks)).await
                }
                ClusterAction::Unmark { node, marks, .. } => {
                    cluster.change_marks(&roll, node, MarkChange::Remove(marks)).await
                }
                ClusterAction::Evict { pods, moves, .. } => evict(&*cluster, pods, moves, &mut evictions).await,
                ClusterAction::EvictStrays { pods, .. } => evict(&*cluster, pods, &Moves::new(), &mut evictions).await,
                ClusterAction::Release { pod, workload, revision, .. } => {
                    cluster.change_pod(&roll, pod, PodChange::Release { workload, revision }).await
                }
                ClusterAction::Restore { pod, revision, .. } => {
                    cluster.change_pod(&roll, pod, PodChange::Restore { revision }).await
                }
            },
        };
        Event::CallEnded {
            call: action.call(),
            outcome: result.map_or_else(Outcome::from, |()| Outcome::Acknowledged),
            evictions,
        }
    }
}

/// Each pod has its own answer. Only a refusal fails the round.
async fn evict<'a>(
    cluster: &dyn Cluster,
    pods: &'a [PodRef],
    moves: &Moves,
    answers: &mut BTreeMap<Uid, Eviction>,
) -> Result<(), EffectError> {
    // The rest wait for another record, which a runner that has lost the journal cannot make.
    let closes = Instant::now() + DECISION_LASTS.unsigned_abs();
    let evict = async |pod| {
        if Instant::now() < closes {
            cluster.evict(pod).await
        } else {
            Err(EffectError::NotApplied("its turn had not come".to_owned()))
        }
    };
    let evict_in_turn = async |pods: Vec<&'a PodRef>| {
        stream::iter(pods).then(async |pod| (pod, evict(pod).await)).collect::<Vec<_>>().await
    };
    let replies = stream::iter(by_workload(pods, moves)).map(&evict_in_turn).buffered(EVICTIONS_AT_ONCE).concat().await;
    let mut result = Ok(());
    for (pod, reply) in replies {
        if let Err(refusal @ EffectError::Refused(_)) = &reply {
            result = Err(refusal.clone());
        }
        answers.insert(pod.uid.clone(), reply.unwrap_or_else(|error| Eviction::Retry { cause: error.to_string() }));
    }
    result
}

/// The pods of one workload are evicted one after another. Side by side, their updates of its PodDisruptionBudget would
/// conflict, and the API server sleeps for half a second at each conflict.
fn by_workload<'a>(pods: &'a [PodRef], moves: &Moves) -> Vec<Vec<&'a PodRef>> {
    let is_alone = |pod: &&PodRef| moves.values().all(|moved| !moved.pods.contains(&pod.uid));
    let workloads = moves.values().map(|moved| pods.iter().filter(|pod| moved.pods.contains(&pod.uid)).collect());
    workloads.chain(pods.iter().filter(is_alone).map(|pod| vec![pod])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::roll::moves::Move;

    #[test]
    fn every_pod_is_evicted_once_and_only_those_of_one_workload_wait_for_each_other() {
        let pods = ["web-1", "job", "web-2", "db", "bare"].map(|name| PodRef {
            namespace: "shop".into(),
            name: name.into(),
            uid: name.into(),
        });
        let moved =
            |uids: &[&str]| Move { pods: uids.iter().map(|uid| (*uid).into()).collect(), before: Default::default() };
        let moves = [("db".into(), moved(&["db"])), ("web".into(), moved(&["web-1", "web-2"]))].into();
        let names = by_workload(&pods, &moves)
            .into_iter()
            .map(|pods| Vec::from_iter(pods.iter().map(|pod| &*pod.name)).join(" "));
        assert_eq!(Vec::from_iter(names), ["db", "web-1 web-2", "job", "bare"]);
    }
}
