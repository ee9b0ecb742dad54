//! The simulator's ground truth, and the timers that move it.
//!
//! Nothing happens between timers. They fire in the order of their times and then of their creation, which is what
//! makes a run repeatable. Machines and groups are named by their index, and none is ever removed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::blueprint::{Blueprint, Defect, GroupSpec, Timings, Workload};
use super::feed::Feed;
use crate::ports::{EffectError, Lease, MarkChange};
use crate::roll::action::{CloudAction, Eviction};
use crate::roll::balancing::TargetState;
use crate::roll::cluster::{Node, NodeRef, Pod, PodRef};
use crate::roll::fleet::{GroupMarks, Lifecycle, Process, Role};
use crate::roll::ids::{InstanceId, NodeName, Uid};
use crate::roll::marks::Mark;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::world::{LaunchFailure, Machine as Power};

pub struct World {
    pub now: Timestamp,
    pub groups: Vec<SimGroup>,
    pub machines: Vec<Machine>,
    pub pods: BTreeMap<Uid, SimPod>,
    pub workloads: Vec<Workload>,
    /// For each pod whose volume is attached, the machine that has it and since when.
    pub attachments: BTreeMap<Uid, (usize, Timestamp)>,
    /// How many pods a worker can take, its system pods included.
    pub pods_per_node: usize,
    /// How many instances may run at once.
    pub quota: Option<usize>,
    pub index: Index,
    pub lease: Option<Lease>,
    /// As under the RBAC role of the first release.
    pub forbids_node_leases: bool,
    /// When the search for the load balancers that no group lists finishes.
    pub search_ends: Timestamp,
    pub feed: Feed,
    /// Groups that changed since the feed last took a snapshot of them.
    pub changed_groups: BTreeSet<usize>,
    timers: BTreeMap<(Timestamp, u64), Timer>,
    serial: u64,
    rng: fastrand::Rng,
}

/// Look-ups that are kept up to date, because searching the world for each would be too slow in a large cluster.
#[derive(Default)]
pub struct Index {
    pub by_id: BTreeMap<InstanceId, usize>,
    pub by_node: BTreeMap<Uid, usize>,
    /// For each workload.
    pub tallies: Vec<Tally>,
    /// The workloads that each disruption budget covers.
    pub by_budget: BTreeMap<String, Vec<usize>>,
    pub unscheduled: VecDeque<Uid>,
    /// Pods of pinned workloads that wait for a Ready node of this role.
    pub unpinned: Vec<(Uid, Role)>,
    /// The nodes that take pods, best first.
    pub open: BTreeSet<Rank>,
    pub freed_names: BTreeSet<NodeName>,
    pub names_made: usize,
}

/// The scheduler's preference, lowest first: whether a node is tainted, how many pods it has, and its machine.
pub type Rank = (bool, usize, usize);

/// What a workload's controller keeps track of.
pub struct Tally {
    /// What its new pods are like.
    pub model: Pod,
    /// The pods that count towards its replicas.
    pub counted: BTreeSet<Uid>,
    /// Of all its pods, released ones included.
    pub ready: i32,
    /// For the tests' referee: when each pod first got Ready, when one last lacked a node, when the owner last changed
    /// the workload, and whether a pod has failed for good.
    pub starts: Vec<Timestamp>,
    pub last_unplaced: Option<Timestamp>,
    pub last_changed: Option<Timestamp>,
    pub has_failed: bool,
    /// The names that a StatefulSet's pods have left free.
    pub free_names: BTreeSet<Arc<str>>,
    pub made: u32,
    pub revision: u32,
    pub is_rolling_out: bool,
}

pub struct SimGroup {
    pub spec: GroupSpec,
    /// Every machine that it ever had.
    pub members: Vec<usize>,
    /// The warm pool's instances, with their versions.
    pub warm: VecDeque<(InstanceId, i64)>,
    pub min: u32,
    pub max: u32,
    pub desired: u32,
    pub version: i64,
    pub suspended: BTreeSet<Process>,
    pub marks: GroupMarks,
    pub launching: u32,
    pub out_of_capacity: bool,
    /// Its image has been deregistered, so every launch fails.
    pub lacks_image: bool,
    /// Its termination hook is abandoned, and it keeps the instance then.
    pub retains: bool,
    /// Its load balancer does not serve these zones.
    pub unserved_zones: BTreeSet<u32>,
    /// Instances of these versions never join the cluster.
    pub bad_versions: BTreeSet<i64>,
    /// Each version has an image of its own, except these, which repeat an earlier version.
    pub copies: BTreeMap<i64, i64>,
    pub failure: Option<LaunchFailure>,
}

pub struct Machine {
    pub id: InstanceId,
    pub group: usize,
    pub zone: u32,
    pub version: i64,
    /// Absent once its group has forgotten it.
    pub lifecycle: Option<Lifecycle>,
    pub power: Power,
    pub target: Option<TargetState>,
    /// When it was told to terminate, or lost power. It may run for a while after that.
    pub doomed: Option<Timestamp>,
    pub node: Option<Node>,
    /// When its node last stopped being Ready.
    pub down_since: Option<Timestamp>,
    /// When its etcd died. Its kubelet can write nothing from then on, so its Node and pods go on looking Ready.
    pub silent_since: Option<Timestamp>,
    /// The name that its Node is to have, where that is given.
    pub node_name: Option<NodeName>,
    pub pods: BTreeSet<Uid>,
    pub rank: Option<Rank>,
    /// When its group found that it needed it.
    pub wanted_at: Timestamp,
    /// How long it then took to get healthy, and how long its slowest evicted pod took to stop.
    pub boot: Duration,
    pub drain: Duration,
}

pub struct SimPod {
    pub pod: Pod,
    pub machine: Option<usize>,
    /// When it was bound to that machine.
    pub bound: Timestamp,
    pub workload: Option<usize>,
    pub stopping_since: Option<Timestamp>,
    /// When it last got Ready.
    pub ready_since: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub enum Timer {
    Launch(usize, Timestamp),
    Rebalance(usize),
    InService(usize),
    TargetHealthy(usize),
    TargetOut(usize),
    StandbyReached(usize),
    HealthCheck(usize),
    PowerOff(usize),
    Terminated(usize),
    Join(usize),
    SetReady(usize, bool),
    StartDaemon(usize),
    DeleteNode(usize),
    PodReady(Uid),
    PodFails(Uid, Defect),
    PodStopped(Uid),
    Detach(Uid),
}

/// Everything that a roller can do to the world.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Effect {
    Cloud(CloudAction),
    AddMarks(NodeRef, BTreeSet<Mark>),
    RemoveMarks(NodeRef, BTreeSet<Mark>),
    Evict(PodRef),
    Release(PodRef),
    Restore(PodRef),
}

impl Effect {
    pub fn marks(node: &NodeRef, change: MarkChange<'_>) -> Self {
        match change {
            MarkChange::Add(marks) => Self::AddMarks(node.clone(), marks.clone()),
            MarkChange::Remove(marks) => Self::RemoveMarks(node.clone(), marks.clone()),
        }
    }
}

impl Machine {
    pub fn is_powered(&self) -> bool {
        matches!(self.power, Power::Running { .. })
    }

    pub fn fills_desired(&self) -> bool {
        self.lifecycle.as_ref().is_some_and(Lifecycle::fills_desired)
    }
}

impl World {
    /// The cluster has been up for a day at `start`.
    pub fn new(blueprint: &Blueprint, start: Timestamp) -> Self {
        let group = |spec: &GroupSpec| SimGroup {
            spec: spec.clone(),
            members: Vec::new(),
            warm: VecDeque::new(),
            min: spec.size.saturating_sub(spec.leeway) * spec.weights.0,
            max: spec.max(),
            desired: spec.size * spec.weights.0,
            version: 2,
            suspended: BTreeSet::new(),
            marks: GroupMarks::default(),
            launching: 0,
            out_of_capacity: false,
            lacks_image: false,
            retains: false,
            unserved_zones: BTreeSet::new(),
            bad_versions: BTreeSet::new(),
            copies: BTreeMap::new(),
            failure: None,
        };
        let mut world = Self {
            now: after(start, Duration::from_hours(-24)),
            groups: blueprint.groups.iter().map(group).collect(),
            machines: Vec::new(),
            pods: BTreeMap::new(),
            workloads: Vec::new(),
            attachments: BTreeMap::new(),
            pods_per_node: usize::MAX,
            quota: None,
            index: Index::default(),
            lease: None,
            forbids_node_leases: false,
            search_ends: Timestamp::MIN,
            feed: Feed::default(),
            changed_groups: (0..blueprint.groups.len()).collect(),
            timers: BTreeMap::new(),
            serial: 0,
            rng: fastrand::Rng::with_seed(blueprint.seed),
        };
        for (index, spec) in blueprint.groups.iter().enumerate() {
            for member in &spec.members {
                let machine = world.create_machine(index, member.id.clone(), if member.is_stale { 1 } else { 2 });
                (world.machines[machine].zone, world.machines[machine].node_name) = (member.zone, member.node.clone());
            }
            for nth in spec.members.len() as u32..spec.size {
                let id = world.new_instance_id();
                world.create_machine(index, id, if nth < spec.up_to_date { 2 } else { 1 });
            }
            world.fill_warm_pool(index, 1);
        }
        world.advance(after(start, Duration::from_hours(-1)));
        for workload in &blueprint.workloads {
            let index = world.add_workload(workload.clone(), None);
            world.change_workload(index, |_| {});
        }
        world.advance(start);
        world
    }

    pub fn advance(&mut self, to: Timestamp) {
        self.publish();
        while let Some(due) = self.timers.first_entry().filter(|due| due.key().0 <= to) {
            let ((at, _), timer) = due.remove_entry();
            self.now = at;
            self.fire(timer);
            self.publish();
        }
        self.now = self.now.max(to);
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first_key_value().map(|((at, _), _)| *at)
    }

    /// Carries out a call. Only an eviction has an answer of its own; any other success is `Accepted`.
    pub fn apply(&mut self, effect: &Effect) -> Result<Eviction, EffectError> {
        match effect {
            Effect::Cloud(action) => {
                self.act(action).map_err(|refusal| EffectError::Refused(format!("ValidationError: {refusal}")))?
            }
            Effect::AddMarks(node, marks) => self.change_marks(node, MarkChange::Add(marks)),
            Effect::RemoveMarks(node, marks) => self.change_marks(node, MarkChange::Remove(marks)),
            Effect::Release(pod) => self.set_released(&pod.uid, true),
            Effect::Restore(pod) => self.set_released(&pod.uid, false),
            Effect::Evict(pod) => return Ok(self.evict(&pod.uid)),
        }
        self.publish();
        Ok(Eviction::Accepted)
    }

    fn fire(&mut self, timer: Timer) {
        match timer {
            Timer::Launch(group, wanted_at) => self.launch(group, wanted_at),
            Timer::Rebalance(group) => self.rebalance(group),
            Timer::InService(machine) => self.enter_service(machine),
            Timer::TargetHealthy(machine) => self.check_target(machine),
            Timer::TargetOut(machine) => self.move_target(machine, TargetState::Draining, None),
            Timer::StandbyReached(machine) => self.reach_standby(machine),
            Timer::HealthCheck(machine) => self.check_health(machine),
            Timer::PowerOff(machine) => self.end_termination_hook(machine),
            Timer::Terminated(machine) => self.finish_termination(machine),
            Timer::Join(machine) => self.join(machine),
            Timer::SetReady(machine, ready) => self.set_ready(machine, ready),
            Timer::StartDaemon(machine) => self.start_daemon(machine),
            Timer::DeleteNode(machine) => self.delete_node(machine),
            Timer::PodReady(uid) => self.start_pod(&uid),
            Timer::PodFails(uid, defect) => self.fail_pod(&uid, defect),
            Timer::PodStopped(uid) => self.stop_pod(&uid),
            Timer::Detach(uid) => self.detach(&uid),
        }
    }

    /// Sets a timer for about `seconds` from now.
    pub fn after(&mut self, seconds: f64, timer: Timer) {
        let span = Duration::from_millis((seconds * (750.0 + 500.0 * self.rng.f64())) as i64);
        if let Timer::PodStopped(uid) = &timer
            && let Some(machine) = self.pods.get(uid).and_then(|pod| pod.machine)
        {
            self.machines[machine].drain = self.machines[machine].drain.max(span);
        }
        let key = (after(self.now, span), self.next_serial());
        self.timers.insert(key, timer);
    }

    /// Notes a step on a machine's way to health.
    pub fn note_boot(&mut self, machine: usize) {
        self.machines[machine].boot = self.now.duration_since(self.machines[machine].wanted_at);
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn new_instance_id(&mut self) -> InstanceId {
        format!("i-0{:016x}", self.rng.u64(..)).into()
    }

    pub fn timings(&self, machine: usize) -> Timings {
        self.groups[self.machines[machine].group].spec.timings
    }

    pub fn weight(&self, machine: usize) -> u32 {
        self.groups[self.machines[machine].group].spec.weight_of(self.machines[machine].version)
    }

    pub fn role(&self, machine: usize) -> Role {
        self.groups[self.machines[machine].group].spec.role
    }

    pub fn members(&self, group: usize) -> impl Iterator<Item = (usize, &Machine)> {
        self.groups[group].members.iter().map(|machine| (*machine, &self.machines[*machine]))
    }
}
