//! Whether the clusters in `after` vouch for a roll. It goes by what their controllers have published, and takes
//! nothing that is old, or that could not be read, for a pass. `roll/promotion.rs` compares the images.

use std::fmt::Display;

use super::context::ClusterContext;
use super::handle::View;
use crate::roll::ids::ClusterName;
use crate::roll::promotion::{Awaited, Candidate, Evidence, Upstream, UpstreamLook};
use crate::roll::state::Status;
use crate::roll::time::{Duration, Timestamp, after, format_time};

/// How long a look may be overdue before the one before it stops counting.
const GRACE: Duration = Duration::from_mins(2);
const UNSEEN: &str = "its next drift check is awaited";

pub fn evidence(context: &ClusterContext, candidate: &Candidate) -> Result<Vec<Evidence>, Awaited> {
    let (cluster, now) = (context.cluster(), context.now());
    let of_upstream = |name: &ClusterName| {
        let view = context.shared.handle(name).map(|handle| handle.view.borrow().clone());
        let view = view.ok_or_else(|| awaits(name, UNSEEN))?;
        let (look, found) = usable_look(&view, now)?;
        let evidence = found.evidence(name, &candidate.images, cluster.after_delay, now)?;
        // One change often reaches both clusters, and a look from before it would still find the upstream current.
        if look.began < candidate.since { Err(awaits(name, UNSEEN)) } else { Ok(evidence) }
    };
    let (mut evidence, mut delay) = (Vec::new(), None);
    for answer in cluster.after.iter().map(of_upstream) {
        match answer {
            Ok(more) => evidence.extend(more),
            Err(awaited @ Awaited::Delay(_)) => delay = Some(awaited),
            Err(awaited) => return Err(awaited),
        }
    }
    delay.map_or(Ok(evidence), Err)
}

fn usable_look(view: &View, now: Timestamp) -> Result<(&UpstreamLook, &Upstream), Awaited> {
    let (name, report) = (&view.name, view.report.as_ref().map(|snapshot| &snapshot.report));
    if let Some(error) = &view.error {
        return Err(awaits(name, format!("cannot be read: {error}")));
    } else if let Some(report) = report.filter(|report| !report.status.is_final()) {
        let how = if report.has_retreated && report.status == Status::Halted { " after a retreat" } else { "" };
        return Err(awaits(name, format!("its roll {} is unfinished ({}{how})", report.roll, report.status)));
    } else if let Some(report) = report.filter(|report| report.has_retreated && report.status == Status::Aborted) {
        return Err(Awaited::Person(format!(
            "roll {} of {name} retreated and was aborted; let a later one complete there, or roll this cluster by hand",
            report.roll
        )));
    }
    let is_after_roll = |look: &&UpstreamLook| report.is_none_or(|report| report.last_event <= look.began);
    let look = view.as_upstream.as_deref().filter(is_after_roll).ok_or_else(|| awaits(name, UNSEEN))?;
    match &look.found {
        _ if now > after(look.next_due, GRACE) => {
            Err(awaits(name, format!("has not been read since {}", format_time(look.began))))
        }
        Ok(found) => Ok((look, found)),
        Err(why) => Err(awaits(name, why)),
    }
}

fn awaits(upstream: &ClusterName, clause: impl Display) -> Awaited {
    Awaited::Upstream(format!("{upstream} goes first, and {clause}"))
}
