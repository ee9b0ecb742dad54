//! What the roller says that it is doing. The referee reads this from the journal's events, never from their fold.

use std::collections::{BTreeMap, BTreeSet};

use crate::roll::action::{Action, Call, ClusterAction, Outcome};
use crate::roll::cluster::PodRef;
use crate::roll::drift::Reason;
use crate::roll::event::{Entry, Event, Loss, Method, State};
use crate::roll::ids::{InstanceId, WorkloadId};
use crate::roll::time::Duration;
use crate::sim::world::Effect;

/// The latest roll's entries, newest first, with their places in the journal.
fn latest_roll(journal: &[Entry]) -> impl Iterator<Item = (usize, &Entry)> {
    journal.iter().enumerate().rev().take_while(|(_, entry)| !matches!(entry.event, Event::RollStarted(_)))
}

/// The attempt at this effect and its place, if it is durable and not yet settled.
pub fn open_attempt(journal: &[Entry], effect: &Effect) -> Option<(usize, Call)> {
    let covers = |action: &Action| match (action, effect) {
        (Action::Cloud(attempted), Effect::Cloud(sent)) => attempted == sent,
        (Action::Cluster(ClusterAction::Mark { node, marks, .. }), Effect::AddMarks(sent, added)) => {
            (node, marks) == (sent, added)
        }
        (Action::Cluster(ClusterAction::Unmark { node, marks, .. }), Effect::RemoveMarks(sent, removed)) => {
            (node, marks) == (sent, removed)
        }
        (
            Action::Cluster(ClusterAction::Evict { pods, .. } | ClusterAction::EvictStrays { pods, .. }),
            Effect::Evict(pod),
        ) => pods.contains(pod),
        (Action::Cluster(ClusterAction::Release { pod, .. }), Effect::Release(sent))
        | (Action::Cluster(ClusterAction::Restore { pod, .. }), Effect::Restore(sent)) => pod == sent,
        _ => false,
    };
    let mut settled = BTreeSet::new();
    for (place, entry) in journal.iter().enumerate().rev() {
        match &entry.event {
            Event::Attempted { action } if covers(action) => {
                return Some((place, action.call())).filter(|(_, call)| !settled.contains(call));
            }
            Event::CallEnded { call, .. } => _ = settled.insert(call),
            _ => {}
        }
    }
    None
}

/// The place and the method of the latest try at replacing the instance.
pub fn latest_try(journal: &[Entry], id: &InstanceId) -> Option<(usize, Method)> {
    latest_roll(journal).find_map(|(place, entry)| match &entry.event {
        Event::UpdateBegan { instance, method, .. } if instance == id => Some((place, *method)),
        _ => None,
    })
}

/// Whether the roller says that it evicts the pod outside any drain.
pub fn is_stray(journal: &[Entry], pod: &PodRef) -> bool {
    let latest = latest_roll(journal).find_map(|(_, entry)| match &entry.event {
        Event::Attempted { action: Action::Cluster(ClusterAction::Evict { pods, .. }) } if pods.contains(pod) => {
            Some(false)
        }
        Event::Attempted { action: Action::Cluster(ClusterAction::EvictStrays { pods, .. }) } if pods.contains(pod) => {
            Some(true)
        }
        _ => None,
    });
    latest == Some(true)
}

/// Where a runner last started or resumed the roll.
pub fn latest_start(journal: &[Entry]) -> usize {
    journal.iter().rposition(|entry| entry.event.strategy().is_some()).unwrap_or(0)
}

pub fn was_acknowledged(journal: &[Entry], wanted: &Call) -> bool {
    let is_it = |event: &Event| matches!(event, Event::CallEnded { call, outcome: Outcome::Acknowledged, .. } if call == wanted);
    journal.iter().any(|entry| is_it(&entry.event))
}

/// Whether the roller has no proof of the group's image, other than by the present try at this instance.
pub fn is_canary(journal: &[Entry], name: &str, id: &InstanceId) -> bool {
    let began = latest_try(journal, id).map_or(0, |(place, _)| place);
    let latest = latest_roll(journal).find_map(|(place, entry)| match &entry.event {
        Event::ImageProved { group, instance } if **group == *name => Some(instance == id && place > began),
        _ => None,
    });
    latest.unwrap_or(true)
}

/// Whether the roller has taken the workload over from a roll whose journal it lacks.
pub fn is_inherited(journal: &[Entry], id: &WorkloadId) -> bool {
    latest_roll(journal)
        .any(|(_, entry)| matches!(&entry.event, Event::WorkloadsInherited { moves, .. } if moves.contains_key(id)))
}

/// Whether the roller has released a pod of the workload, and then given it back.
pub fn was_given_back(journal: &[Entry], id: &WorkloadId) -> bool {
    latest_roll(journal).any(|(_, entry)| match &entry.event {
        Event::Attempted { action: Action::Cluster(ClusterAction::Restore { workload, .. }) } => workload == id,
        _ => false,
    })
}

/// Whether the roller has let the workload go while this effect was on its way.
pub fn is_let_go_meanwhile(journal: &[Entry], effect: &Effect, id: &WorkloadId) -> bool {
    let since = open_attempt(journal, effect).map_or(journal.len(), |(place, _)| place);
    journal[since..].iter().any(|entry| matches!(&entry.event, Event::WorkloadLetGo { workload, .. } if workload == id))
}

/// Each replacement that is claimed now, with the instance that it replaces.
pub fn claims(journal: &[Entry]) -> BTreeMap<&InstanceId, &InstanceId> {
    let (mut claims, mut seen) = (BTreeMap::new(), BTreeSet::new());
    for (_, entry) in latest_roll(journal) {
        match &entry.event {
            Event::ReplacementClaimed { instance, replacement } if seen.insert(instance) => {
                claims.entry(replacement).or_insert(instance);
            }
            Event::ReplacementLost { instance, .. } | Event::PutBack { instance } => _ = seen.insert(instance),
            _ => {}
        }
    }
    claims
}

/// Whether the roller's latest word on a replacement for `old` is that `new` was it, until it went stale.
pub fn is_stale_replacement(journal: &[Entry], old: &InstanceId, new: &InstanceId) -> bool {
    let latest = latest_roll(journal).find_map(|(_, entry)| match &entry.event {
        Event::ReplacementLost { instance, replacement, why } if instance == old => {
            Some(replacement == new && *why == Loss::Stale)
        }
        Event::ReplacementClaimed { instance, .. } | Event::UpdateBegan { instance, .. } if instance == old => {
            Some(false)
        }
        _ => None,
    });
    latest == Some(true)
}

/// If the roller says that it removes `id` to undo a surge, the instance that the surge was for.
pub fn surplus_of<'a>(journal: &'a [Entry], id: &InstanceId) -> Option<&'a InstanceId> {
    let owner = *claims(journal).get(id)?;
    is_being_put_back(journal, owner).then_some(owner)
}

pub fn is_being_put_back(journal: &[Entry], id: &InstanceId) -> bool {
    let latest = latest_roll(journal).find_map(|(_, entry)| match &entry.event {
        Event::UndoBegan { instance, .. } if instance == id => Some(true),
        Event::PutBack { instance } if instance == id => Some(false),
        _ => None,
    });
    latest == Some(true)
}

pub fn planned_for<'a>(journal: &'a [Entry], id: &InstanceId) -> Option<&'a Reason> {
    latest_roll(journal).find_map(|(_, entry)| match &entry.event {
        Event::UpdatePlanned { instance, reason, .. } if instance == id => Some(reason),
        _ => None,
    })
}

/// If the instance's present drain was forced, how long it had lasted by the roller's clock.
pub fn forced_after(journal: &[Entry], id: &InstanceId) -> Option<Duration> {
    let mut forced = None;
    for (_, entry) in latest_roll(journal) {
        match &entry.event {
            Event::DrainForced { instance } if instance == id => forced = Some(entry.at),
            Event::Transition { instance, to: State::Terminating, .. } if instance == id => {
                return Some(forced?.duration_since(entry.at));
            }
            _ => {}
        }
    }
    None
}

/// Whether desired capacity may have been raised or lowered, and the roller has yet to learn that it was.
pub fn has_unconfirmed_resize(journal: &[Entry]) -> bool {
    let mut unanswered = BTreeMap::<InstanceId, u32>::new();
    for entry in journal {
        match &entry.event {
            Event::RollStarted(_) => unanswered.clear(),
            Event::Attempted { action } if let Call::RaiseDesired(id) | Call::LowerDesired(id) = action.call() => {
                *unanswered.entry(id).or_default() += 1;
            }
            Event::CallEnded { call: Call::RaiseDesired(id) | Call::LowerDesired(id), outcome, .. } => match outcome {
                Outcome::Acknowledged | Outcome::Observed => _ = unanswered.remove(id),
                Outcome::Unknown { .. } => {}
                _ => _ = unanswered.entry(id.clone()).and_modify(|count| *count -= 1),
            },
            Event::PutBack { instance } => _ = unanswered.remove(instance),
            _ => {}
        }
    }
    unanswered.values().any(|count| *count > 0)
}

/// Whether `replace` has named the instance.
pub fn is_requested(journal: &[Entry], id: &InstanceId) -> bool {
    latest_roll(journal)
        .any(|(_, it)| matches!(&it.event, Event::ReplaceRequested { instances, .. } if instances.contains(id)))
}

/// Whether the present runner was told to do only what `replace` has named.
pub fn is_interlude(journal: &[Entry]) -> bool {
    let only =
        |event: &Event| if let Event::Resumed { only_requested, .. } = event { Some(*only_requested) } else { None };
    let is_abort = |event: &Event| matches!(event, Event::AbortRequested { .. }).then_some(false);
    latest_roll(journal).find_map(|(_, entry)| only(&entry.event).or(is_abort(&entry.event))) == Some(true)
}

/// Whether `resume --force-drain` has named the instance.
pub fn may_be_forced(journal: &[Entry], id: &InstanceId) -> bool {
    latest_roll(journal)
        .any(|(_, it)| matches!(&it.event, Event::Resumed { force_drain, .. } if force_drain.contains(id)))
}
