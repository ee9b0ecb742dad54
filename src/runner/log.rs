//! One log line for each journal entry, written once it is durable.

use tracing::{debug, info, warn};

use crate::roll::action::{Action, ClusterAction, Outcome};
use crate::roll::event::{Entry, Event};
use crate::roll::marks::Mark;
use crate::roll::names::NodeNames;
use crate::roll::text::printable;

pub fn entry(entry: &Entry, names: &NodeNames) {
    let (roll, event) = (&*entry.roll, &entry.event);
    let text = || printable(&names.put_first(&event.to_string()));
    match event {
        Event::Transition { instance, from, to, .. } => info!(roll, instance = &**instance, %from, %to, "{}", text()),
        Event::CallEnded { outcome: Outcome::Acknowledged, .. }
        | Event::WaitEnded { .. }
        | Event::DrainBegan { .. }
        | Event::ClusterIdentified { .. } => debug!(roll, "{}", text()),
        Event::Attempted {
            action: Action::Cluster(ClusterAction::Mark { marks, .. } | ClusterAction::Unmark { marks, .. }),
        } if !marks.contains(&Mark::Cordon) => {
            debug!(roll, "{}", text());
        }
        Event::CallEnded { outcome: Outcome::Observed, .. } => info!(roll, "{}", text()),
        Event::CallEnded { .. }
        | Event::ReplacementLost { .. }
        | Event::SurgeNarrowed { .. }
        | Event::DrainForced { .. }
        | Event::LeftBehind { .. }
        | Event::Overtaken
        | Event::FreezeOverridden { .. }
        | Event::WorkloadLetGo { .. }
        | Event::RetreatBegan { .. }
        | Event::GaveUp(_)
        | Event::Halted(_) => {
            warn!(roll, "{}", text());
        }
        _ => info!(roll, "{}", text()),
    }
}
