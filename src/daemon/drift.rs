//! Looks for stale instances between rolls, with few calls and no watch. It also tells whether the targets have
//! stopped changing, so that a change that is still being applied is not rolled twice.

use std::collections::BTreeMap;

use super::context::ClusterContext;
use super::handle::{Drift, GroupDrift};
use crate::app::connect::Connections;
use crate::app::failure::Failure;
use crate::config::daemon::ClusterSettings;
use crate::roll::cluster::{ClusterView, Node};
use crate::roll::drift::Target;
use crate::roll::ids::GroupName;
use crate::roll::names::NodeNames;
use crate::roll::plan::{self, Planner};
use crate::roll::strategy::Strategy;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::world::CloudScope;

/// Listing Nodes is costly, so only one look in this many does it.
const LOOKS_PER_NODE_LIST: u32 = 5;
/// The AWS calls that looking may cost in each `driftInterval`.
const CALLS_PER_INTERVAL: u64 = 3;

#[derive(Default)]
pub struct DriftWatcher {
    connections: Option<Connections>,
    looks: u32,
    /// Only those with kOps's needs-update annotation, and those that the selection names.
    nodes: ClusterView,
    /// When to look next.
    pub due: Timestamp,
    /// The targets of the groups that have stale instances.
    pub stale: BTreeMap<GroupName, Target>,
    /// The look before found the same, so nobody is still halfway through changing templates.
    pub is_steady: bool,
}

impl DriftWatcher {
    /// After a roll, what was known of the cluster is out of date.
    pub fn forget(&mut self) {
        *self = Self { connections: self.connections.take(), ..Self::default() };
    }

    pub async fn look(&mut self, context: &ClusterContext, cluster: &ClusterSettings) -> Result<Drift, Failure> {
        let (calls, before) = (context.handle.counts.calls(), std::mem::take(&mut self.stale));
        (self.due, self.is_steady) = (after(context.now(), cluster.drift_interval), false);
        let is_first = self.connections.is_none();
        let connections = match self.connections.take() {
            Some(connections) => connections,
            None => context.connector.connect(cluster, true).await?,
        };
        let drift = self.read(context, cluster, &connections).await;
        self.connections = Some(connections);
        // A cluster whose look takes more calls is looked at less often.
        let intervals = if is_first {
            1
        } else {
            (context.handle.counts.calls() - calls).div_ceil(CALLS_PER_INTERVAL).clamp(1, 30)
        };
        self.due = after(context.now(), cluster.drift_interval.checked_mul(intervals as i32).unwrap_or(Duration::MAX));
        self.is_steady = self.stale == before;
        drift
    }

    async fn read(
        &mut self,
        context: &ClusterContext,
        cluster: &ClusterSettings,
        connections: &Connections,
    ) -> Result<Drift, Failure> {
        let (selection, strategy) = (cluster.settings.selection(), &cluster.settings.strategy(&Strategy::default())?);
        let mut cloud = connections.read_cloud(&CloudScope::default()).await?;
        if self.looks.is_multiple_of(LOOKS_PER_NODE_LIST)
            && !strategy.cloud_only
            && let Some(direct) = context.direct().await?
        {
            match direct.nodes().await {
                Ok(all) => {
                    let is_named = |node: &Node| selection.named().any(|name| **name == *node.name);
                    let kept = all.nodes().filter(|node| node.needs_update || is_named(node));
                    self.nodes = ClusterView::default();
                    kept.for_each(|node| self.nodes.put_node(node.clone()));
                }
                Err(error) => tracing::warn!("{}", connections.unreachable(&error).message),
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
        let stale = plan.groups.iter().filter(|group| group.stale > 0 || !group.stale_warm.is_empty());
        self.stale = stale.map(|group| (group.name.clone(), group.target.clone())).collect();
        let groups = plan.groups.into_iter().filter(|group| group.selected).map(|group| GroupDrift {
            target: group.target.to_string(),
            name: group.name,
            instance_group: group.instance_group,
            role: group.role,
            instances: group.instances,
            stale: group.stale,
        });
        let groups: Vec<GroupDrift> = groups.collect();
        Ok(Drift { checked: now, stale: groups.iter().map(|group| group.stale).sum(), groups })
    }
}
