//! Wires the real adapters or the simulator into a runner's ports, and makes the first reads of a cluster.
//! Each way in which that fails has its own error, which says what to check.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::time::Instant;

use super::alerts::RealAlerts;
use super::failure::{Exit, Failure};
use crate::aws::{Aws, AwsSource, CallCounts, ca_bundle_advice};
use crate::config::AccessFlags;
use crate::kubernetes::{Direct, KubeSource, Kubernetes};
use crate::ports::Ports;
use crate::ports::{Clock, Cluster};
use crate::roll::balancing::Unlisted;
use crate::roll::cluster::ClusterView;
use crate::roll::event::Access;
use crate::roll::fleet::Fleet;
use crate::roll::health::mismatch;
use crate::roll::ids::ClusterName;
use crate::roll::plan::Plan;
use crate::roll::preflight::{CloudFacts, ClusterFacts, ClusterScope, members};
use crate::roll::read::ReadError;
use crate::roll::text::nearest;
use crate::roll::time::Timestamp;
use crate::roll::world::{ApiStatus, CloudScope, CloudView, OwnHost};
use crate::shell::NoShell;
use crate::sim::Sim;

/// How long a first read is retried: briefly where nothing answers, longer where AWS only throttles.
const PATIENCE: Duration = Duration::from_secs(3);
const PATIENCE_WHEN_THROTTLED: Duration = Duration::from_secs(120);

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

pub struct Connections {
    pub cluster: ClusterName,
    pub ports: Ports,
    pub access: Access,
    pub own_host: OwnHost,
    aws: Option<Rc<Aws>>,
    kubernetes: Option<Rc<Kubernetes>>,
}

pub type ClusterRead = (Arc<ClusterView>, ApiStatus);

impl Connections {
    /// A flag wins over what is `remembered` from an unfinished roll, and that wins over the environment.
    pub async fn real(
        cluster: &ClusterName,
        flags: &AccessFlags,
        remembered: &Access,
        cloud_only: bool,
    ) -> Result<Self, Failure> {
        Self::with_counts(cluster, flags, remembered, cloud_only, CallCounts::default()).await
    }

    /// As `real`, and adds its AWS calls to `counts`.
    pub async fn with_counts(
        cluster: &ClusterName,
        flags: &AccessFlags,
        remembered: &Access,
        cloud_only: bool,
        counts: CallCounts,
    ) -> Result<Self, Failure> {
        let mut access = flags.or(remembered);
        let aws = Rc::new(connect_aws(cluster, &access, counts).await?);
        let source = kube_source(flags, remembered);
        let kubernetes =
            if cloud_only { None } else { Some(Rc::new(Kubernetes::connect(source).await.map_err(Failure::usage)?)) };
        access.region = Some(aws.region());
        access.context = kubernetes.as_ref().and_then(|kubernetes| kubernetes.context().map(str::to_owned));
        let ports = Ports {
            cloud: aws.clone(),
            cluster: kubernetes.clone().map(|kubernetes| kubernetes as Rc<dyn Cluster>),
            alerts: Rc::new(RealAlerts::new(aws.clone())),
            shell: Rc::new(NoShell),
            clock: Rc::new(SystemClock),
        };
        Ok(Self { cluster: cluster.clone(), ports, access, own_host: own_host(), aws: Some(aws), kubernetes })
    }

    pub fn to_simulator(cluster: &ClusterName, sim: &Rc<Sim>) -> Self {
        Self {
            cluster: cluster.clone(),
            ports: simulated_ports(sim),
            access: Access::default(),
            own_host: OwnHost::default(),
            aws: None,
            kubernetes: None,
        }
    }

    pub async fn read_cloud(&self, scope: &CloudScope) -> Result<CloudView, Failure> {
        let (cluster, region) = (&self.cluster, self.access.region.as_deref().unwrap_or_default());
        let view =
            retrying(async || self.ports.cloud.read(scope).await).await.map_err(|error| unread(region, error))?;
        let fleet = &view.fleet;
        if fleet.groups().next().is_none() && fleet.skipped.is_empty() && fleet.unknown_roles.is_empty() {
            let known = OptionFuture::from(self.aws.as_ref().map(|aws| aws.clusters())).await;
            let known = known.and_then(Result::ok).unwrap_or_default();
            let hint = nearest(cluster, known.iter().map(|name| &**name))
                .map(|near| format!(". The nearest name there is {near}, and `noderoll clusters` lists all"));
            let hint = hint.unwrap_or_default();
            return Err(Failure::error(format!(
                "no Auto Scaling group in {region} is tagged kubernetes.io/cluster/{cluster} or KubernetesCluster={cluster}; \
                 check the cluster's name, --region and --profile{hint}"
            )));
        }
        Ok(view)
    }

    /// `None` with `--cloudonly`.
    pub async fn read_cluster(&self) -> Option<Result<ClusterRead, ReadError>> {
        let cluster = self.ports.cluster.as_ref()?;
        let read = async || {
            let api = cluster.probe().await?;
            let view = match &self.kubernetes {
                Some(kubernetes) => kubernetes.synced().await?,
                None => cluster.cache()?,
            };
            Ok((view, api))
        };
        Some(retrying(read).await)
    }

    /// Adds to the view what EC2 says of the control-plane Nodes that are in no group.
    pub async fn read_members_outside_groups(&self, cloud: &mut CloudView, view: &ClusterView) -> Result<(), Failure> {
        let machines: BTreeSet<_> = members::outside_groups(&cloud.fleet, view).map(|(_, id)| id.clone()).collect();
        if !machines.is_empty() {
            cloud.machines.extend(self.read_cloud(&CloudScope { machines, ..CloudScope::default() }).await?.machines);
        }
        Ok(())
    }

    /// What preflight needs beyond the reads that made the plan. The simulator has nothing to add.
    pub async fn read_facts(
        &self,
        fleet: &Fleet,
        plan: &Plan,
        unlisted: &Unlisted,
        cluster_read: Option<&ClusterRead>,
    ) -> (CloudFacts, ClusterFacts) {
        let stale = plan.groups.iter().filter(|group| group.stale > 0);
        let groups: Vec<_> = stale.filter_map(|group| fleet.group(&group.name)).collect();
        let cloud = OptionFuture::from(self.aws.as_ref().map(|aws| aws.preflight(&groups, unlisted)));
        let cluster = self.kubernetes.as_ref().zip(cluster_read).filter(|_| !groups.is_empty()).map(
            async |(kubernetes, (view, api))| {
                let facts = kubernetes.preflight(ClusterScope::of(plan, view)).await;
                ClusterFacts { api: Some(api.clone()), read_at: self.ports.clock.now(), ..facts }
            },
        );
        let (cloud, cluster) = tokio::join!(cloud, OptionFuture::from(cluster));
        (cloud.unwrap_or_default(), cluster.unwrap_or_default())
    }

    /// `None` with `--cloudonly`, and for the simulator.
    pub fn direct(&self) -> Option<Direct> {
        self.kubernetes.as_ref().map(|kubernetes| kubernetes.direct())
    }

    fn context(&self) -> String {
        self.access.context.as_ref().map_or("the pod's own cluster".to_owned(), |context| format!("context {context}"))
    }

    pub fn check_match(&self, fleet: &Fleet, view: &ClusterView) -> Result<(), Failure> {
        let Some(why) = mismatch(fleet, view) else { return Ok(()) };
        Err(Failure::new(
            Exit::Refused,
            format!(
                "{} is not {}: {why}. Nothing was changed; pass the right --context or --kubeconfig",
                self.context(),
                self.cluster
            ),
        ))
    }

    pub fn unreachable(&self, error: &ReadError) -> Failure {
        let advice = match error {
            ReadError::Denied(_) => "Renew the kubeconfig's credentials, or grant the permission",
            _ => "Check the kubeconfig and the network. If the API is down for good, --cloudonly rolls without it",
        };
        Failure::error(format!("cannot read Kubernetes through {}: {error}. {advice}", self.context()))
    }
}

pub async fn connect_aws(cluster: &ClusterName, access: &Access, counts: CallCounts) -> Result<Aws, Failure> {
    let Access { region, profile, role_arn, .. } = access.clone();
    let aws = Aws::connect(AwsSource { region, profile, role_arn, counts }, cluster).await;
    aws.ok_or_else(|| Failure::usage("no AWS region is set; pass --region, or set AWS_REGION or the profile's region"))
}

pub fn unread(region: &str, error: ReadError) -> Failure {
    match error {
        ReadError::Denied(cause) => {
            Failure::error(format!("AWS access failed: {cause}. Renew the credentials, or pass --profile"))
        }
        other => {
            let advice = ca_bundle_advice().unwrap_or("Check the network, the region and AWS_ENDPOINT_URL");
            Failure::error(format!("cannot read AWS in {region}: {other}. {advice}"))
        }
    }
}

pub fn kube_source(flags: &AccessFlags, remembered: &Access) -> KubeSource {
    KubeSource {
        kubeconfig: flags.kubeconfig.clone().or(remembered.kubeconfig.as_ref().map(Into::into)),
        server: flags.or(remembered).api_server,
        context: flags.context.clone(),
        preferred_context: remembered.context.clone(),
    }
}

pub fn simulated_ports(sim: &Rc<Sim>) -> Ports {
    Ports {
        cloud: sim.clone(),
        cluster: Some(sim.clone()),
        alerts: sim.clone(),
        shell: sim.clone(),
        clock: sim.clone(),
    }
}

pub async fn retrying<T>(read: impl AsyncFn() -> Result<T, ReadError>) -> Result<T, ReadError> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(250));
    loop {
        match read().await {
            Err(ReadError::Unavailable(_)) if start.elapsed() + pause < PATIENCE => {}
            Err(ReadError::Throttled(_)) if start.elapsed() < PATIENCE_WHEN_THROTTLED => {}
            result => return result,
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(8));
    }
}

/// Found without the metadata service: on Nitro the firmware names the instance, also inside a pod.
fn own_host() -> OwnHost {
    let tag = std::fs::read_to_string("/sys/devices/virtual/dmi/id/board_asset_tag").unwrap_or_default();
    let node = std::env::var("NODE_NAME").ok().or(gethostname::gethostname().into_string().ok());
    OwnHost { instance: tag.starts_with("i-").then(|| tag.trim().into()), node: node.map(Into::into) }
}
