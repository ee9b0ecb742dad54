//! Looking for drift at little cost, and whether `auto` may act on it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::controller::ClusterController;
use crate::app::connect::Connections;
use crate::app::failure::Failure;
use crate::config::daemon::ClusterSettings;
use crate::roll::cluster::ClusterView;
use crate::roll::drift::Target;
use crate::roll::fleet::Role;
use crate::roll::ids::GroupName;
use crate::roll::plan::{self, Planner};
use crate::roll::strategy::Strategy;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::world::CloudScope;

/// Nodes are listed for kOps's needs-update annotation at every this-many-th look.
const LOOKS_PER_NODE_LIST: u32 = 5;
const CALLS_PER_INTERVAL: u64 = 3;

#[derive(Clone, Serialize, JsonSchema)]
pub struct Drift {
    pub checked: Timestamp,
    pub stale: u32,
    pub groups: Vec<GroupDrift>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct GroupDrift {
    pub name: GroupName,
    pub instance_group: String,
    pub role: Role,
    pub instances: u32,
    pub stale: u32,
    pub target: String,
}

#[derive(Default)]
pub struct DriftWatcher {
    link: Option<Connections>,
    looks: u32,
    /// Only those that ask to be replaced.
    nodes: ClusterView,
    pub due: Timestamp,
    /// The targets of the groups that have stale instances.
    pub stale: BTreeMap<GroupName, Target>,
    /// The look before found the same, so nobody is still halfway through changing templates.
    pub is_steady: bool,
}

impl DriftWatcher {
    /// After a roll, what was known of the cluster is out of date.
    pub fn forget(&mut self) {
        *self = Self { link: self.link.take(), ..Self::default() };
    }

    pub async fn look(&mut self, controller: &ClusterController, cluster: &ClusterSettings) -> Result<Drift, Failure> {
        let (calls, before) = (controller.handle.counts.calls(), std::mem::take(&mut self.stale));
        (self.due, self.is_steady) = (after(controller.now(), cluster.drift_interval), false);
        let is_first = self.link.is_none();
        let link = match self.link.take() {
            Some(link) => link,
            None => controller.connector.link(cluster, true).await?,
        };
        let drift = self.read(controller, cluster, &link).await;
        self.link = Some(link);
        // A cluster whose look takes more calls is looked at less often.
        let intervals = if is_first {
            1
        } else {
            (controller.handle.counts.calls() - calls).div_ceil(CALLS_PER_INTERVAL).clamp(1, 30)
        };
        self.due =
            after(controller.now(), cluster.drift_interval.checked_mul(intervals as i32).unwrap_or(Duration::MAX));
        self.is_steady = self.stale == before;
        drift
    }

    async fn read(
        &mut self,
        controller: &ClusterController,
        cluster: &ClusterSettings,
        link: &Connections,
    ) -> Result<Drift, Failure> {
        let (selection, strategy) = (&cluster.settings.selection(), &cluster.settings.strategy(&Strategy::default())?);
        let mut cloud = link.read_cloud(&CloudScope::default()).await?;
        selection.check(&cloud.fleet)?;
        let whole = plan::scope(&cloud.fleet, selection);
        let machines = if selection.max_age.is_some() { whole.machines } else { Default::default() };
        let scope = CloudScope { machines, warm_pools: whole.warm_pools, ..CloudScope::default() };
        if scope != CloudScope::default() {
            cloud = link.read_cloud(&scope).await?;
        }
        if self.looks.is_multiple_of(LOOKS_PER_NODE_LIST)
            && !strategy.cloud_only
            && let Some(direct) = controller.direct().await?
        {
            match direct.nodes().await {
                Ok(all) => {
                    self.nodes = ClusterView::default();
                    all.nodes().filter(|node| node.needs_update).for_each(|node| self.nodes.put_node(node.clone()));
                }
                Err(error) => tracing::warn!("{}", link.unreachable(&error).message),
            }
        }
        self.looks = self.looks.wrapping_add(1);
        let (paces, now) = (&BTreeMap::new(), controller.now());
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
