//! Checks of the pods that ask not to be evicted, or that lose something if they are.

use super::cluster_facts::ControlledBy;
use super::drains::{Drains, Evicted, named};
use super::facts::Findings;
use crate::roll::finding::Check;
use crate::roll::time::Timestamp;

pub(super) fn check(drains: &Drains<'_>, found: &mut Findings) {
    check_protected(drains, found);
    let bare = drains.grouped(|it| (it.facts.controller == ControlledBy::Nothing).then_some(&it.pod.id.namespace));
    for (namespace, bare) in bare {
        let message = format!("no controller will bring back {}", named(&bare));
        found.warn(Check::UnmanagedPod, format!("namespace {namespace}"), message, "recreate them after the roll");
    }
    for (namespace, users) in drains.grouped(|it| it.facts.has_empty_dir.then_some(&it.pod.id.namespace)) {
        let message = format!("eviction deletes the emptyDir data of {}", named(&users));
        found.warn(Check::EmptyDir, format!("namespace {namespace}"), message, "save what matters first");
    }
}

/// When a pod's `karpenter.sh/do-not-disrupt` stops holding its drain.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ends {
    Never,
    WithThePod,
    OnTime,
}

fn check_protected(drains: &Drains<'_>, found: &mut Findings) {
    // A drain does not wait for a pod on a node that is not Ready.
    let protected = drains.grouped(|Evicted { pod, facts, node, .. }| {
        pod.protected_until.filter(|until| node.ready && *until > drains.facts.read_at)?;
        let ends = match (facts.is_protected_to_the_end, facts.runs_for_ever) {
            (true, true) => Ends::Never,
            (true, false) => Ends::WithThePod,
            (false, _) => Ends::OnTime,
        };
        Some((ends, &pod.id.namespace))
    });
    for ((ends, namespace), pods) in protected {
        let (until, remedy) = match ends {
            Ends::Never => (
                "they finish, which with restartPolicy Always they never do".to_owned(),
                "remove the annotation from the pods and their template, or give it a duration",
            ),
            Ends::WithThePod => ("they finish".to_owned(), "see that --drain-timeout leaves them the time"),
            Ends::OnTime => {
                let last = pods.iter().filter_map(|it| it.pod.protected_until).max().filter(|at| *at != Timestamp::MAX);
                (last.map_or("its duration is over".to_owned(), |at| format!("{at:.0}")), "the roll waits for that")
            }
        };
        found.add(
            ends == Ends::Never && pods.iter().any(Evicted::halts_if_stuck),
            Check::DoNotDisrupt,
            format!("namespace {namespace}"),
            format!("karpenter.sh/do-not-disrupt holds the drain for {} until {until}", named(&pods)),
            remedy,
        );
    }
}
