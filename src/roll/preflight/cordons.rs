//! Nodes that are cordoned already, and so use up `--max-draining`.

use std::collections::BTreeSet;

use super::facts::{Findings, Preflight, Stale};
use crate::roll::finding::Check;
use crate::roll::health::cordoned_nodes;
use crate::roll::marks::Mark;
use crate::roll::text::list;

impl Preflight<'_> {
    pub(super) fn check_cordons(&self, stale: &[Stale<'_>], found: &mut Findings) {
        let (Some(most), Some(view)) = (self.strategy.max_draining, self.view) else { return };
        let instances = || stale.iter().flat_map(|group| &group.instances);
        let needs_a_cordon =
            instances().filter_map(|it| self.host(it)).any(|it| it.node.ready && !it.node.is_cordoned());
        // A roll takes over the cordons of an earlier one, and lifts those that are in its way.
        let cordoned = cordoned_nodes(&self.cloud.fleet, view).filter(|node| !node.marks.ours.contains(&Mark::Cordon));
        let cordoned: Vec<_> = cordoned.collect();
        if cordoned.is_empty() || !needs_a_cordon {
            return;
        }
        let planned: BTreeSet<_> = instances().map(|instance| &instance.id).collect();
        let staying = cordoned.iter().filter(|node| node.instance.as_ref().is_none_or(|id| !planned.contains(id)));
        found.add(
            staying.count() >= most as usize,
            Check::Cordoned,
            list(cordoned.iter().map(|node| &node.name)),
            format!(
                "already cordoned, which leaves room for {} of --max-draining {most}",
                (most as usize).saturating_sub(cordoned.len())
            ),
            "uncordon them, or raise --max-draining",
        );
    }
}
