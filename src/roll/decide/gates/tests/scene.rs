//! A roll of a small cluster that stands still, and whose reads a test may edit.
//!
//! It has the bastion `bastion-0`, the control-plane members `master-0` to `master-2`, and the workers `worker-0` to
//! `worker-2`. All are healthy and stale, and the workers are healthy targets of the load balancer `web`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::roll::action::{Action, CloudAction, Outcome};
use crate::roll::balancing::TargetState;
use crate::roll::cluster::{ClusterView, Node, Owner, Pod, PodRef, Priority};
use crate::roll::decide::engine::{Block, Context, Driver, Gate, Memory};
use crate::roll::drift::{LaunchSource, Reason, Target};
use crate::roll::event::{Access, Baseline, Entry, Event, Method, State};
use crate::roll::fleet::{Balancer, Group, GroupMarks, Instance, Lifecycle, ReadBarrier, Role};
use crate::roll::health::{HealthChecker, KubeSnapshot};
use crate::roll::ids::InstanceId;
use crate::roll::marks::NodeMarks;
use crate::roll::node_leases::NodeLeases;
use crate::roll::plan::Planner;
use crate::roll::read::{ReadError, Timed};
use crate::roll::selection::Selection;
use crate::roll::state::{Roll, Run, Update};
use crate::roll::strategy::Strategy;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::world::{ApiStatus, CloudView, Delays, GroupDetail, Inspection, OwnHost, World};

pub const OPEN: &str = "open";

pub struct Scene {
    pub roll: Roll,
    pub cloud: CloudView,
    pub cluster: ClusterView,
    /// What came of proving the cache current.
    pub sync: Option<Result<(), ReadError>>,
    pub leases: NodeLeases,
    pub now: Timestamp,
    memory: Memory,
}

/// What a gate is asked about: one instance, in its group.
pub struct Asked<'a> {
    pub cx: &'a Context<'a>,
    /// As on a live read.
    pub health: HealthChecker<'a>,
    pub group: &'a Group,
    pub instance: &'a Instance,
}

impl<'a> Asked<'a> {
    pub fn update(&self) -> &'a Update {
        &self.cx.roll.updates[&self.instance.id]
    }

    pub fn run(&self) -> &'a Run {
        self.update().run().unwrap()
    }
}

pub fn web() -> Balancer {
    Balancer::Classic("web".into())
}

fn source(version: i64) -> Option<LaunchSource> {
    Some(LaunchSource::Template { id: "lt".into(), version, image: None })
}

fn group_of(id: &str) -> &str {
    id.split('-').next().unwrap()
}

impl Scene {
    pub fn new() -> Self {
        let (mut cloud, mut cluster, now) = (CloudView::default(), ClusterView::default(), Timestamp::UNIX_EPOCH);
        for (name, role, size) in
            [("bastion", Role::Bastion, 1), ("master", Role::ControlPlane, 3), ("worker", Role::Node, 3)]
        {
            cloud.fleet.add(Group {
                name: name.into(),
                arn: String::new(),
                short_name: name.into(),
                role,
                min: 1,
                max: 9,
                desired: size,
                target: Target { base: source(2), overrides: BTreeSet::new() },
                zones: BTreeSet::new(),
                other_roller_tag: None,
                is_autoscaled: false,
                declared_taints: Default::default(),
                obeys_balancer_health: false,
                balancers: (role == Role::Node).then(web).into_iter().collect(),
                has_warm_pool: false,
                instance_types: BTreeSet::new(),
                features: Default::default(),
                suspended: BTreeSet::new(),
                marks: GroupMarks::default(),
                instances: Default::default(),
            });
            let balancers = (role == Role::Node).then(web).into_iter().collect();
            let delays = Delays { health_checks: Duration::from_mins(1), ..Delays::default() };
            cloud.details.insert(name.into(), GroupDetail { balancers, delays, ..GroupDetail::default() });
            cloud.failures.insert(name.into(), None);
            (0..size).for_each(|nth| add(&mut cloud, &mut cluster, &format!("{name}-{nth}"), 1));
        }
        let (selection, strategy, paces) = (&Selection::default(), &Strategy::default(), &BTreeMap::new());
        let planner = Planner { cluster: &"test".into(), cloud: &cloud, view: None, selection, strategy, paces, now };
        let identified =
            Event::ClusterIdentified { uid: "test".into(), etcd: BTreeSet::new(), extra_etcd: BTreeMap::new() };
        let events =
            planner.opening(&planner.plan(), "tester".into(), None, Access::default()).into_iter().chain([identified]);
        let entries: Vec<_> = events.map(|event| Entry::new(now, "roll".into(), event)).collect();
        let roll = Roll::replay(&entries).unwrap().unwrap();
        assert!(matches!(roll.updates[&"worker-0".into()].reason, Reason::Drift { .. }));
        Self { roll, cloud, cluster, sync: Some(Ok(())), leases: NodeLeases::default(), now, memory: Memory::default() }
    }

    /// What a gate says of the instance: `open`, `waits (KIND): REASON` or `halts (CAUSE): MESSAGE`.
    pub fn ask(&mut self, id: &str, gate: impl FnOnce(&Asked<'_>) -> Gate) -> String {
        match self.look(id, gate) {
            Ok(()) => OPEN.to_owned(),
            Err(Block::Wait(wait)) => format!("waits ({:?}): {}", wait.kind, wait.reason),
            Err(Block::Halt(cause, message)) => format!("halts ({cause:?}): {message}"),
        }
    }

    /// One tick, on reads that were answered at this moment.
    pub fn look<T>(&mut self, id: &str, question: impl FnOnce(&Asked<'_>) -> T) -> T {
        let now = self.now;
        let cloud = Timed { asked: now, answered: now, value: self.cloud.clone() };
        let sync = self.sync.clone().map(|value| Timed { asked: now, answered: now, value });
        let api = ApiStatus { identity: "test".into(), minor_version: Some(34), unready: None };
        let targets = self.cloud.targets.clone().into_iter();
        let targets = targets.map(|(balancer, value)| (balancer, Timed { asked: now, answered: now, value }));
        let world = World {
            cloud: Some(&cloud),
            cloud_error: None,
            targets: &targets.collect(),
            node_leases: &self.leases,
            cluster: Ok((Arc::new(self.cluster.clone()), &api)),
            inspections: &BTreeMap::new(),
            cache_sync: sync.as_ref(),
            alerts: None,
            slow_append: None,
            own_host: &OwnHost::default(),
            latest_news: Timestamp::MIN,
            pause_wanted: None,
            window_closes: None,
        };
        let live = Inspection { covers: BTreeSet::new(), view: ClusterView::default(), unready: None };
        let driver = Driver::new(&mut self.roll, &world, std::mem::take(&mut self.memory), now);
        let cx = driver.context();
        let cached = cx.health().unwrap();
        let health =
            HealthChecker { kube: cached.kube.map(|kube| KubeSnapshot { live: Some(&live), ..kube }), ..cached };
        let group = cx.group(&group_of(id).into()).unwrap();
        let answer = question(&Asked { cx: &cx, health, group, instance: group.instances.get(&id.into()).unwrap() });
        self.memory = driver.finish().unwrap().1;
        answer
    }

    /// Up to 20 s at a time. A longer gap between two ticks means that the process slept.
    pub fn pass(&mut self, seconds: i64) {
        self.now = after(self.now, Duration::from_secs(seconds));
    }

    pub fn record(&mut self, event: Event) {
        self.roll.apply(&event, self.now).unwrap();
    }

    pub fn begin(&mut self, id: &str, method: Method) {
        let serving = (group_of(id) == "worker").then(web).into_iter().collect();
        let baseline = Baseline { desired: 3, serving, daemons: ["cni".to_owned()].into(), ..Baseline::default() };
        self.record(Event::UpdateBegan { instance: id.into(), method, baseline });
    }

    pub fn begin_draining(&mut self, id: &str, method: Method) {
        self.begin(id, method);
        self.record(Event::Transition {
            instance: id.into(),
            from: State::Pending,
            to: State::Terminating,
            ending: None,
        });
    }

    pub fn prove(&mut self, group: &str) {
        self.record(Event::CanaryProved { group: group.into(), instance: "an earlier one".into() });
    }

    pub fn call(&mut self, action: CloudAction, outcome: Outcome) {
        let action = Action::from(action);
        self.record(Event::Attempted { action: action.clone() });
        self.record(Event::CallEnded { call: action.call(), outcome, evictions: BTreeMap::new() });
    }

    /// The roll writes a read barrier now. Returns it, for the test to show when reads catch up.
    pub fn write_barrier(&mut self) -> Option<ReadBarrier> {
        let barrier = ReadBarrier { roll: self.roll.id.clone(), at: self.now };
        self.call(CloudAction::SetBarrier { group: "worker".into(), barrier: barrier.clone() }, Outcome::Acknowledged);
        Some(barrier)
    }

    /// Reads of the workers' group show everything up to now.
    pub fn catch_up(&mut self) {
        let barrier = self.write_barrier();
        self.edit_group("worker", |group| group.marks.barrier = barrier);
    }

    /// A healthy instance on the target appears in the group that its name begins with.
    pub fn launch(&mut self, id: &str) {
        add(&mut self.cloud, &mut self.cluster, id, 2);
    }

    pub fn edit_group(&mut self, name: &str, edit: impl FnOnce(&mut Group)) {
        edit_group(&mut self.cloud, name, edit);
    }

    pub fn edit_node(&mut self, id: &str, edit: impl FnOnce(&mut Node)) {
        let mut node = self.cluster.node(&id.into()).unwrap().clone();
        edit(&mut node);
        self.cluster.put_node(node);
    }

    pub fn set_ready(&mut self, id: &str, ready: bool) {
        let now = self.now;
        self.edit_node(id, |node| (node.ready, node.ready_changed) = (ready, Some(now)));
    }

    pub fn set_target(&mut self, id: &str, state: TargetState) {
        set_target(&mut self.cloud, id, state);
    }

    pub fn remove_daemon(&mut self, id: &str) {
        self.cluster.remove_pod(&pod(id, Owner::DaemonSet("cni".into())));
    }
}

fn edit_group(cloud: &mut CloudView, name: &str, edit: impl FnOnce(&mut Group)) {
    let mut group = cloud.fleet.group(&name.into()).unwrap().clone();
    edit(&mut group);
    cloud.fleet.add(group);
}

fn set_target(cloud: &mut CloudView, id: &str, state: TargetState) {
    cloud.targets.entry(web()).or_default().states.insert(id.into(), state);
}

fn pod(node: &str, owner: Owner) -> Pod {
    let name = format!("{owner:?} on {node}");
    Pod {
        node: Some(node.into()),
        owner,
        priority: Priority::NodeCritical,
        ready: true,
        tolerates_cordon: true,
        ..Pod::named(PodRef { namespace: "kube-system".into(), name: name.as_str().into(), uid: name.into() })
    }
}

fn add(cloud: &mut CloudView, cluster: &mut ClusterView, id: &str, version: i64) {
    let instance = Instance {
        id: id.into(),
        instance_type: "".into(),
        zone: "".into(),
        lifecycle: Lifecycle::InService,
        protected: false,
        healthy: true,
        source: source(version),
        weight: 1,
    };
    edit_group(cloud, group_of(id), |group| {
        group.instances = group.instances.iter().cloned().chain([instance]).collect()
    });
    match group_of(id) {
        "bastion" => return,
        "master" => ["kube-apiserver", "kube-controller-manager", "kube-scheduler"]
            .into_iter()
            .for_each(|component| cluster.put_pod(pod(id, Owner::Mirror(component.into())))),
        _ => set_target(cloud, id, TargetState::Healthy),
    }
    cluster.put_pod(pod(id, Owner::DaemonSet("cni".into())));
    cluster.put_node(Node {
        name: id.into(),
        uid: id.into(),
        instance: Some(InstanceId::from(id)),
        anonymous: false,
        created: Timestamp::UNIX_EPOCH,
        ready: true,
        ready_changed: None,
        network_unavailable: false,
        awaits_controller: false,
        taints: BTreeSet::new(),
        resources: BTreeSet::new(),
        needs_update: false,
        labels: BTreeMap::new(),
        cycled_by_cyclops: false,
        kubelet_minor: Some(34),
        marks: NodeMarks::default(),
    });
}

#[track_caller]
pub fn assert_says(answer: String, start: &str, part: &str) {
    assert!(answer.starts_with(start) && answer.contains(part), "{answer}");
}
