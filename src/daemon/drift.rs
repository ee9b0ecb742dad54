//! Looks for stale instances between rolls, with few calls and no watch. It also tells whether the targets have
//! stopped changing, so that a change that is still being applied is not rolled twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::context::ClusterContext;
use super::handle::{Drift, GroupDrift};
use super::images;
use super::upstream::{self, FirstLaunches};
use crate::app::connect::Connections;
use crate::app::failure::Failure;
use crate::config::ClusterSettings;
use crate::journal::Store;
use crate::roll::cluster::{ClusterView, Node};
use crate::roll::drift::Target;
use crate::roll::fleet::Fleet;
use crate::roll::ids::GroupName;
use crate::roll::names::NodeNames;
use crate::roll::plan::{self, Plan, Planner};
use crate::roll::promotion::{Candidate, UpstreamLook};
use crate::roll::strategy::Strategy;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::world::CloudScope;

/// Listing Nodes is costly, so only one look in this many does it. An upstream must be seen to work in every one.
const LOOKS_PER_NODE_LIST: u32 = 5;
/// The AWS calls that looking may cost in each `driftInterval`.
const CALLS_PER_INTERVAL: u64 = 3;

#[derive(Default)]
pub struct DriftWatcher {
    connections: Option<Connections>,
    first_launches: FirstLaunches,
    looks: u32,
    /// Only those with kOps's needs-update annotation, and those that the selection names.
    nodes: ClusterView,
    /// When to look next.
    pub due: Timestamp,
    /// The targets of the groups that have stale instances.
    pub stale: BTreeMap<GroupName, Target>,
    /// What rolling those would bring, if the cluster has upstreams.
    pub candidate: Option<Candidate>,
    /// The look before found the same, so nobody is still halfway through changing templates.
    pub is_steady: bool,
}

/// What one look has read.
struct Seen {
    fleet: Fleet,
    plan: Plan,
    /// Absent if they were not listed this time. The error is why they could not be.
    nodes: Option<Result<ClusterView, String>>,
}

impl DriftWatcher {
    /// After a roll, what was known of the cluster is out of date.
    pub fn forget(&mut self) {
        let Self { connections, first_launches, .. } = std::mem::take(self);
        *self = Self { connections, first_launches, ..Self::default() };
    }

    /// Publishes what it finds.
    pub async fn look(
        &mut self,
        context: &ClusterContext,
        cluster: &ClusterSettings,
        store: &Store,
    ) -> Result<(), Failure> {
        let (began, calls) = (context.now(), context.handle.counts.calls());
        (self.due, self.is_steady) = (after(began, cluster.drift_interval), false);
        let (before, is_first) = (std::mem::take(&mut self.stale), self.connections.is_none());
        let connections = match self.connections.take() {
            Some(connections) => connections,
            None => context.connector.connect(cluster, true).await?,
        };
        let read = async {
            context.stored_freeze.read().await?;
            let seen = self.read(context, cluster, &connections).await?;
            context.publish(|view| view.drift = Some(drift_of(&seen.plan, began)));
            self.note_candidate(context, cluster, &connections, &seen).await?;
            self.stale = seen.plan.targets();
            let Seen { fleet, plan, nodes } = seen;
            let found = if cluster.is_upstream {
                Some(
                    upstream::look(context, store, &connections, (&fleet, &plan), nodes, &mut self.first_launches)
                        .await,
                )
            } else {
                None
            };
            Ok::<_, Failure>(found)
        };
        let read = read.await;
        self.connections = Some(connections);
        // A cluster whose look takes more calls is looked at less often.
        let calls = if is_first { 1 } else { context.handle.counts.calls() - calls };
        let intervals = calls.div_ceil(CALLS_PER_INTERVAL).clamp(1, 30) as i32;
        self.due = after(context.now(), cluster.drift_interval.checked_mul(intervals).unwrap_or(Duration::MAX));
        self.is_steady = self.stale == before;
        let (found, result) = read.map_or_else(|failure| (None, Err(failure)), |found| (found, Ok(())));
        let look = found.map(|found| Arc::new(UpstreamLook { began, next_due: self.due, found }));
        context.publish(|view| view.as_upstream = look);
        result
    }

    async fn read(
        &mut self,
        context: &ClusterContext,
        cluster: &ClusterSettings,
        connections: &Connections,
    ) -> Result<Seen, Failure> {
        let (selection, strategy) = (cluster.settings.selection(), &cluster.settings.strategy(&Strategy::default())?);
        let (mut cloud, mut nodes) = (connections.read_cloud(&CloudScope::default()).await?, None);
        if (cluster.is_upstream || self.looks.is_multiple_of(LOOKS_PER_NODE_LIST))
            && !strategy.cloud_only
            && let Some(direct) = context.direct().await?
        {
            let listed = direct.nodes().await.map_err(|error| connections.unreachable(&error).message);
            match nodes.insert(listed) {
                Ok(all) => {
                    let is_named = |node: &Node| selection.named().any(|name| **name == *node.name);
                    let kept = all.nodes().filter(|node| node.needs_update || is_named(node));
                    self.nodes = ClusterView::default();
                    kept.for_each(|node| self.nodes.put_node(node.clone()));
                }
                Err(error) => tracing::warn!("{error}"),
            }
        }
        let names = NodeNames::of(&self.nodes);
        let selection = &selection.resolved(&names, |_| true);
        selection.check(&cloud.fleet, &names)?;
        let whole = plan::scope(&cloud.fleet, selection);
        let mut scope = CloudScope { warm_pools: whole.warm_pools, ..CloudScope::default() };
        if selection.max_age.is_some() || strategy.skip_identical {
            scope.machines = whole.machines;
        }
        if strategy.skip_identical {
            scope.launch_settings = whole.launch_settings;
        }
        if scope != CloudScope::default() {
            cloud = connections.read_cloud(&scope).await?;
        }
        self.looks = self.looks.wrapping_add(1);
        let (paces, now) = (&BTreeMap::new(), context.now());
        let plan =
            Planner { cluster: &cluster.name, cloud: &cloud, view: Some(&self.nodes), selection, strategy, paces, now }
                .plan();
        Ok(Seen { fleet: cloud.fleet, plan, nodes })
    }

    async fn note_candidate(
        &mut self,
        context: &ClusterContext,
        cluster: &ClusterSettings,
        connections: &Connections,
        seen: &Seen,
    ) -> Result<(), Failure> {
        let targets = seen.plan.targets();
        let known = self.candidate.take().filter(|known| known.targets == targets);
        if !cluster.auto || cluster.after.is_empty() || targets.is_empty() {
            return Ok(());
        }
        // A target's images never change, but EC2 may not have described them at first.
        let images = match &known {
            Some(known) if known.images.iter().all(|image| image.details.is_some()) => known.images.clone(),
            _ => images::brought_by(connections, &seen.fleet, &targets).await?,
        };
        self.candidate = Some(Candidate { targets, images, since: known.map_or(context.now(), |known| known.since) });
        Ok(())
    }
}

fn drift_of(plan: &Plan, checked: Timestamp) -> Drift {
    let groups = plan.groups.iter().filter(|group| group.selected).map(|group| GroupDrift {
        target: group.target.to_string(),
        name: group.name.clone(),
        instance_group: group.instance_group.clone(),
        role: group.role,
        instances: group.instances,
        stale: group.stale,
    });
    let groups: Vec<GroupDrift> = groups.collect();
    Drift { checked, stale: groups.iter().map(|group| group.stale).sum(), groups }
}
