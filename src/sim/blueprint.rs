//! What a simulated cluster starts as. Times are in seconds.

use crate::roll::cluster::FaultKind;
use crate::roll::fleet::Role;
use crate::roll::ids::{InstanceId, NodeName, WorkloadId};

#[derive(Clone, Debug)]
pub struct Blueprint {
    pub seed: u64,
    pub groups: Vec<GroupSpec>,
    pub workloads: Vec<Workload>,
}

/// Its instances start on version 1 of its template, and the group on version 2.
#[derive(Clone, Debug)]
pub struct GroupSpec {
    pub name: String,
    pub short_name: String,
    pub role: Role,
    pub size: u32,
    /// How far the minimum and maximum sizes lie from `size`.
    pub leeway: u32,
    pub up_to_date: u32,
    pub zones: u32,
    pub has_balancer: bool,
    /// The group does not list its load balancer: a controller keeps the Ready nodes in it.
    pub has_controller: bool,
    pub obeys_balancer_health: bool,
    /// Cross-zone balancing is off.
    pub is_zonal: bool,
    /// Its termination hook is the one that kOps installs, which a roll may complete.
    pub has_kops_hook: bool,
    /// The units of capacity that an instance fills: of version 1, and of a later one.
    pub weights: (u32, u32),
    /// How many instances its warm pool holds.
    pub warm: u32,
    /// Instances copied from a real group. Without them, `size` are made up.
    pub members: Vec<Member>,
    pub timings: Timings,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub id: InstanceId,
    pub node: Option<NodeName>,
    pub zone: u32,
    pub is_stale: bool,
}

impl GroupSpec {
    pub fn new(name: &str, role: Role, size: u32) -> Self {
        Self {
            name: name.to_owned(),
            short_name: name.to_owned(),
            role,
            size,
            leeway: 0,
            up_to_date: 0,
            zones: 1,
            has_balancer: false,
            has_controller: false,
            obeys_balancer_health: false,
            is_zonal: false,
            has_kops_hook: false,
            weights: (1, 1),
            warm: 0,
            members: Vec::new(),
            timings: Timings::default(),
        }
    }

    /// The maximum size that it starts with.
    pub fn max(&self) -> u32 {
        (self.size + self.leeway) * self.weights.0
    }

    pub fn weight_of(&self, version: i64) -> u32 {
        if version == 1 { self.weights.0 } else { self.weights.1 }
    }
}

/// Each varies by up to a quarter.
#[derive(Clone, Copy, Debug)]
pub struct Timings {
    /// From a gap in capacity to a Pending instance.
    pub launch: f64,
    /// From Pending to InService, a launch hook included.
    pub boot: f64,
    /// From Pending to a registered Node.
    pub join: f64,
    pub ready: f64,
    pub pod_start: f64,
    pub pod_stop: f64,
    pub deregistration: f64,
    pub termination_hook: f64,
    pub shutdown: f64,
    /// How long a dead instance goes unnoticed, by its group and by Kubernetes.
    pub notice: f64,
    /// Between two renewals of a node's Lease. This one does not vary.
    pub lease: f64,
}

impl Default for Timings {
    fn default() -> Self {
        Self {
            launch: 3.0,
            boot: 4.0,
            join: 8.0,
            ready: 3.0,
            pod_start: 2.0,
            pod_stop: 2.0,
            deregistration: 5.0,
            termination_hook: 0.0,
            shutdown: 3.0,
            notice: 8.0,
            lease: 1.0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    /// What its budget is called, as `namespace/name`.
    pub budget: String,
    pub replicas: u32,
    /// Its PodDisruptionBudget, if it has one.
    pub max_unavailable: Option<u32>,
    pub cluster_critical: bool,
    /// Each pod has a volume, which detaches a while after the pod is gone.
    pub has_volume: bool,
    /// Its pods run on nodes of this role. A successor goes back to the same node while that is Ready, cordoned or not.
    pub pinned_to: Option<Role>,
    pub tolerates_cordon: bool,
    /// It is a StatefulSet, and not a Deployment.
    pub is_stateful: bool,
    /// Otherwise its pods are like a Job's, or have opted out.
    pub is_followed: bool,
    /// Otherwise its controller is one that a roll cannot read.
    pub is_readable: bool,
    /// How long its pods take to get Ready, where that is not their group's `pod_start`.
    pub start: Option<f64>,
    /// What happens to the pods that start from now on.
    pub defect: Option<Defect>,
    /// Why the API server refuses to create its pods.
    pub refusal: Option<String>,
    pub why_no_extra_pod: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub struct Defect {
    /// The version of the machines on which it shows. Without one it shows on all.
    pub version: Option<i64>,
    /// It shows only in pods of the latest revision.
    pub is_in_the_code: bool,
    /// Without one the pod just never gets Ready.
    pub fault: Option<FaultKind>,
    /// How long the pod is healthy first.
    pub healthy_for: f64,
    /// How often it crashes before it recovers.
    pub crashes: u32,
}

impl Defect {
    /// The pods crash-loop on the new image.
    pub const CRASH_LOOP: Self = Self {
        version: Some(2),
        is_in_the_code: false,
        fault: Some(FaultKind::CrashLoop),
        healthy_for: 0.0,
        crashes: u32::MAX,
    };
}

impl Workload {
    pub fn new(name: &str, replicas: u32, max_unavailable: Option<u32>) -> Self {
        Self {
            name: name.to_owned(),
            budget: format!("default/{name}"),
            replicas,
            max_unavailable,
            cluster_critical: false,
            has_volume: false,
            pinned_to: None,
            tolerates_cordon: false,
            is_stateful: false,
            is_followed: true,
            is_readable: true,
            start: None,
            defect: None,
            refusal: None,
            why_no_extra_pod: None,
        }
    }

    /// Absent if a roll does not follow it.
    pub fn id(&self) -> Option<WorkloadId> {
        let kind = if self.is_stateful { WorkloadId::STATEFUL_SET } else { WorkloadId::DEPLOYMENT };
        let namespace = self.budget.split('/').next().unwrap_or_default();
        self.is_followed.then(|| WorkloadId::new(kind, namespace, &self.name))
    }
}

impl Blueprint {
    /// A bastion, three control-plane members and two groups of workers, all stale.
    pub fn kops(workers_per_group: u32) -> Self {
        let mut groups = vec![GroupSpec::new("bastions", Role::Bastion, 1)];
        groups.extend(
            ["a", "b", "c"].map(|zone| GroupSpec::new(&format!("control-plane-{zone}"), Role::ControlPlane, 1)),
        );
        groups.extend(["a", "b"].map(|zone| GroupSpec::new(&format!("nodes-{zone}"), Role::Node, workers_per_group)));
        let workloads = vec![
            Workload { cluster_critical: true, ..Workload::new("coredns", 2, Some(1)) },
            Workload::new("web", 3 * workers_per_group, Some(1)),
            Workload { has_volume: true, is_stateful: true, ..Workload::new("db", 3, Some(1)) },
        ];
        Self { seed: 1, groups, workloads }
    }
}
