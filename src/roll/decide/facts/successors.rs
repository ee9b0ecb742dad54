//! What has become of the successors of a workload's evicted pods.

use std::fmt;

use super::census::{Census, count};
use super::images::Image;
use crate::roll::cluster::{FaultKind, Pod};
use crate::roll::event::Method;
use crate::roll::ids::WorkloadId;
use crate::roll::moves::Before;
use crate::roll::state::{Phase, Roll, Update};
use crate::roll::wait::{Subject, WaitKind};

/// The first thing that keeps a workload from serving as it did.
#[derive(Clone, Copy)]
pub enum Progress<'a> {
    Serving,
    /// A successor is on a node, or about to be, and is not Ready.
    Starting(&'a Pod),
    /// An evicted pod has not gone yet, and its successor may need its name or its place.
    Leaving(&'a Pod),
    /// The scheduler finds no node for a successor.
    Unplaced(&'a Pod),
    /// A successor is back on a node that is about to go.
    Returned(&'a Pod),
    /// The controller has not created a successor. It may say why.
    Missing(Option<&'a str>),
}

impl<'a> Census<'a> {
    pub fn progress(&self) -> Progress<'a> {
        let Some(before) = self.follow.map(|follow| &follow.before) else { return Progress::Serving };
        let down = || self.pods.down().filter(|pod| self.is_successor(before, pod));
        if self.is_whole(before) {
            return down().find(|pod| self.is_first_on_its_image(pod)).map_or(Progress::Serving, Progress::Starting);
        }
        let starting = down().filter(|pod| !is_unplaced(pod)).max_by_key(|pod| pod.fault_kind());
        (starting.map(Progress::Starting))
            .or_else(|| self.leaving().next().map(|(_, pod)| Progress::Leaving(pod)))
            .or_else(|| down().find(is_unplaced).map(Progress::Unplaced))
            .or_else(|| self.returned().next().map(Progress::Returned))
            .unwrap_or(Progress::Missing(self.controller.and_then(|controller| controller.refusal.as_deref())))
    }

    /// Whether as many pods serve as should. Those that have gone down for reasons of their own are not waited for.
    fn is_whole(&self, before: &Before) -> bool {
        let is_others_doing = |pod: &&Pod| !before.down.contains(&pod.id.uid) && !self.is_successor(before, pod);
        let needed = self.expected().saturating_sub(count(self.pods.down().filter(is_others_doing)));
        // The first count is at hand, and mostly spares the second.
        self.pods.serving() >= needed && self.serving() >= needed
    }

    /// Extra pods on old nodes, as from an autoscaler, must not hide that none has got Ready on the new image yet.
    fn is_first_on_its_image(&self, pod: &Pod) -> bool {
        self.image(pod).is_new()
            && self.sources().any(|source| is_held_for(self.cx.roll, source, self.id))
            && !self.pods.iter().any(|other| other.is_serving() && self.image(other).is_new())
    }

    pub fn has_unplaced_successor(&self) -> bool {
        self.follow.is_some_and(|follow| {
            self.pods.down().any(|pod| is_unplaced(&pod) && self.is_successor(&follow.before, pod))
        }) && !matches!(self.progress(), Progress::Serving)
    }

    /// Whether a successor has no place until a node that is still draining has gone.
    pub fn is_stranded(&self) -> bool {
        let draining = || self.sources().filter(|source| matches!(source.phase, Phase::Draining { .. }));
        // Few workloads have such a pod, and finding that out costs much less than their progress.
        self.pods.notable().any(|pod| pod.tolerates_cordon || is_unplaced(&pod))
            && draining().next().is_some()
            && match self.progress() {
                Progress::Returned(_) => true,
                Progress::Unplaced(pod) => is_held_by_spread(pod) || draining().any(|source| !source.replaces_first()),
                _ => false,
            }
    }

    /// Whether it is the roll's own work that the successor waits for. That has deadlines of its own.
    pub(super) fn awaits_roll(&self, progress: Progress<'_>) -> bool {
        let roll = self.cx.roll;
        let is_stopping_for_it = || {
            let mut released = self.view.released_pods().filter(|pod| pod.stopping.is_some());
            released.any(|pod| pod.member.as_ref().is_some_and(|member| member.workload == *self.id))
        };
        match progress {
            _ if roll.is_undoing_all() => false,
            Progress::Leaving(pod) => self.sources().any(|source| {
                matches!(source.phase, Phase::Draining { .. }) && self.has_asked(&source.instance, &pod.id.uid)
            }),
            Progress::Unplaced(_) | Progress::Returned(_) => {
                self.is_stranded() || is_node_coming(roll) || is_stopping_for_it()
            }
            _ => false,
        }
    }

    /// Whether the pod's trouble can be the roll's doing: it came after the first eviction, or runs on a new node.
    pub fn is_successor(&self, before: &Before, pod: &Pod) -> bool {
        let is_later = pod.node.is_none() || pod.since > before.newest;
        !before.down.contains(&pod.id.uid)
            && match is_later {
                // Most rolls never retreat, and then need not look the image up.
                true => !self.cx.roll.has_retreated || !matches!(self.image(pod), Image::Rejected),
                false => self.image(pod).is_new(),
            }
    }

    /// The updates from whose nodes its pods were moved.
    pub fn sources(&self) -> impl Iterator<Item = &'a Update> + use<'a> {
        let roll = self.cx.roll;
        self.follow.into_iter().flat_map(|follow| follow.sources.keys()).filter_map(|id| roll.updates.get(id))
    }

    /// Completes the sentence "it waits for".
    pub fn awaited(&self) -> String {
        match self.progress() {
            Progress::Serving if self.follow.is_some() => format!("the new pods of {} to stay healthy", self.id),
            Progress::Serving => match self.on_their_way().first() {
                Some(pod) => format!("{} to be whole: pod {} {}", self.id, pod.id, pod.plight()),
                None => format!("{} to be whole", self.id),
            },
            progress if let Some(old) = self.released() => {
                format!("the successor of pod {old} of {}, which still serves: {progress}", self.id)
            }
            progress => {
                format!("{} to serve again ({} of {} pods do): {progress}", self.id, self.serving(), self.expected())
            }
        }
    }
}

impl fmt::Display for Progress<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Serving => f.write_str("it serves"),
            Self::Starting(pod) | Self::Unplaced(pod) => write!(f, "pod {} {}", pod.id, pod.plight()),
            Self::Leaving(pod) => write!(f, "pod {} is being replaced", pod.id),
            Self::Returned(pod) => write!(f, "pod {} is back on a node that is about to go", pod.id),
            Self::Missing(Some(refusal)) => write!(f, "its controller cannot create a pod: {refusal}"),
            Self::Missing(None) => {
                f.write_str("its controller has not created a new pod; `kubectl describe` may say why")
            }
        }
    }
}

fn is_unplaced(pod: &&Pod) -> bool {
    pod.fault_kind() == Some(FaultKind::Unschedulable)
}

/// A hard topology spread counts a cordoned node as a domain for as long as its Node exists. A node that lacks the
/// topology's label gets the same words with a remark, and no termination mends that.
pub fn is_held_by_spread(pod: &Pod) -> bool {
    let words = pod.fault.as_ref().map_or("", |fault| &fault.words);
    words.contains("topology spread") && !words.contains("missing required label")
}

/// Whether what keeps the pod off the nodes may be a pod like itself, and no lack of room.
pub fn is_held_by_anti_affinity(pod: &Pod) -> bool {
    pod.fault
        .as_ref()
        .is_some_and(|fault| fault.words.contains("anti-affinity") && !fault.words.contains("Insufficient"))
}

/// Whether the update is the one that is to prove its group's image. A node that was already down proves nothing.
pub fn is_canary(roll: &Roll, update: &Update) -> bool {
    roll.needs_canary(&update.group) && !matches!(update.method(), Some(Method::Vanished | Method::Unavailable))
}

/// Whether the update goes no further until this workload, which it has moved, has soaked.
pub fn is_held_for(roll: &Roll, update: &Update, id: &WorkloadId) -> bool {
    let is_unproved = || roll.groups.get(&update.group).is_some_and(|group| !group.proved_for.contains(id));
    roll.is_going_ahead(update)
        && !roll.is_dormant(update)
        && roll.follows_pods(&update.group)
        && match update.phase {
            Phase::Draining { .. } => is_canary(roll, update) || is_unproved(),
            Phase::ShuttingDown { .. } | Phase::AwaitingReplacement { .. } | Phase::Validating { .. } => {
                is_canary(roll, update)
            }
            _ => false,
        }
}

/// Whether an update is bringing a node that is not up yet. Each such wait has a deadline of its own.
pub fn is_node_coming(roll: &Roll) -> bool {
    let awaits_boot = |update: &Update| {
        let waits = roll.deadlines.get(&Subject::Update(update.instance.clone()));
        waits.is_some_and(|waits| waits.contains_key(&WaitKind::Launch) || waits.contains_key(&WaitKind::Health))
    };
    roll.groups.keys().flat_map(|name| roll.active(name)).any(|update| match update.phase {
        Phase::ShuttingDown { .. } | Phase::AwaitingReplacement { .. } => {
            !update.replaces_first() || awaits_boot(update)
        }
        Phase::Surging { .. } | Phase::Validating { .. } => awaits_boot(update),
        _ => false,
    })
}
