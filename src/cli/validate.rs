//! `validate`: the checks that a roll makes between its steps, on their own.

use schemars::JsonSchema;
use serde::Serialize;

use super::args::ValidateArgs;
use super::checked::Checked;
use super::output::print;
use super::render::{self, Page};
use crate::app::connect::Connections;
use crate::app::failure::{Exit, Failure};
use crate::roll::etcd::EtcdPods;
use crate::roll::event::Access;
use crate::roll::fleet::ControlPlane;
use crate::roll::health::{HealthChecker, KubeSnapshot, shortfall};
use crate::roll::ids::ClusterName;
use crate::roll::names::NodeNames;
use crate::roll::preflight::members;
use crate::roll::selection::Selection;
use crate::roll::world::CloudScope;

#[derive(Serialize, JsonSchema)]
pub struct Verdict<'a> {
    cluster: &'a ClusterName,
    valid: bool,
    control_plane: ControlPlane,
    problems: Vec<String>,
    /// Worker groups that are short. These count against a roll's budget, not against the cluster.
    warnings: Vec<String>,
    checked: Checked<'a>,
}

pub async fn run(args: &ValidateArgs) -> Result<Exit, Failure> {
    let connections = Connections::real(&args.cluster, &args.access, &Access::default(), false).await?;
    let mut cloud = connections.read_cloud(&CloudScope::default()).await?;
    Selection::default().check(&cloud.fleet, &NodeNames::default())?;
    let cluster_read = connections.read_cluster().await.transpose().map_err(|error| connections.unreachable(&error))?;
    let kube = cluster_read.as_ref().map(|(cache, api)| KubeSnapshot { cache, api, live: None });
    if let Some(kube) = kube {
        connections.check_match(&cloud.fleet, kube.cache)?;
        connections.read_members_outside_groups(&mut cloud, kube.cache).await?;
    }
    let fleet = &cloud.fleet;
    let etcd = kube.map(|kube| EtcdPods::of(fleet, kube.cache)).unwrap_or_default();
    let health = HealthChecker { fleet, kube, etcd: &etcd, roll: None };
    let workers = fleet.groups().filter(|group| !group.role.is_serial());
    let warnings = workers
        .filter_map(|group| {
            shortfall(group, group.desired.into(), |instance| health.member_fault(group.role, instance))
        })
        .collect();
    let strays = kube.into_iter().flat_map(|kube| members::unaccounted(&cloud, kube.cache));
    let problems: Vec<_> =
        health.problems(&[]).into_iter().chain(strays.map(|(node, why)| format!("{node}: {why}"))).collect();
    let verdict = Verdict {
        cluster: &args.cluster,
        valid: problems.is_empty(),
        control_plane: fleet.control_plane(),
        problems,
        warnings,
        checked: Checked::by(&health),
    };
    print(args.output.format, &verdict, |verdict| {
        let mut page = Page::default();
        let validates = if verdict.valid { "validates" } else { "does not validate" };
        page.line(format!("Cluster {} {validates}. {}", verdict.cluster, render::control_plane(verdict.control_plane)));
        verdict.checked.render(&mut page);
        page.section("Problems", &verdict.problems);
        page.section("Warnings", &verdict.warnings);
        page.text()
    })?;
    Ok(if verdict.valid { Exit::Done } else { Exit::Error })
}
