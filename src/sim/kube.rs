//! How nodes, kubelets and the scheduler behave.
//!
//! Names of nodes and pods are reused at once, so a roll that goes by a name instead of a UID acts on the wrong one.

use std::collections::{BTreeMap, BTreeSet};

use super::blueprint::Defect;
use super::feed::Change;
use super::world::{SimPod, Timer, World};
use crate::ports::MarkChange;
use crate::roll::cluster::{Attachment, Fault, FaultKind, Node, NodeRef, Owner, Pod, PodRef, Priority};
use crate::roll::fleet::Role;
use crate::roll::ids::{NodeName, Uid};
use crate::roll::marks::{Mark, NodeMarks};
use crate::roll::time::{Duration, Timestamp, after};

const NAMESPACE: &str = "default";
const STATIC_PODS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd-manager-main"];
/// In seconds, before it is doubled for the first restart.
const BACK_OFF: u32 = 2;
pub const GRACE: Duration = Duration::from_secs(10);

impl World {
    pub fn join(&mut self, machine: usize) {
        if !self.machines[machine].is_powered() || self.machines[machine].node.is_some() {
            return;
        }
        // Names come from addresses, and the lowest free one is reused at once.
        let given = self.machines[machine].node_name.clone().or_else(|| self.index.freed_names.pop_first());
        let name = given.unwrap_or_else(|| {
            self.index.names_made += 1;
            format!("simulated-{}", self.index.names_made).into()
        });
        let node = Node {
            name,
            uid: format!("node-{}", self.next_serial()).into(),
            instance: Some(self.machines[machine].id.clone()),
            anonymous: false,
            created: self.now,
            ready: false,
            ready_changed: Some(self.now),
            network_unavailable: false,
            awaits_controller: false,
            taints: BTreeSet::new(),
            resources: BTreeSet::new(),
            needs_update: false,
            labels: BTreeMap::new(),
            cycled_by_cyclops: false,
            kubelet_minor: Some(34),
            marks: NodeMarks::default(),
        };
        self.index.by_node.insert(node.uid.clone(), machine);
        self.machines[machine].node = Some(node);
        self.change_node(machine, |_| {});
        self.after(self.timings(machine).ready, Timer::SetReady(machine, true));
    }

    pub fn change_node(&mut self, machine: usize, change: impl FnOnce(&mut Node)) {
        if let Some(node) = &mut self.machines[machine].node {
            change(node);
            let (ready, excluded) = (node.ready, node.marks.present.contains(&Mark::BalancerExclusion));
            let cordoned = node.is_cordoned();
            self.feed.push(self.now, Change::Node(node.clone()));
            match self.has_controller(machine) {
                true if excluded => self.deregister(machine),
                true if ready => self.register(machine),
                _ => {}
            }
            self.rank(machine);
            self.schedule();
            if ready && !cordoned {
                let role = self.role(machine);
                let pinned: Vec<_> = self.index.unpinned.extract_if(.., |(_, wanted)| *wanted == role).collect();
                pinned.iter().for_each(|(uid, _)| self.bind(uid, machine));
            }
        }
    }

    pub fn rank(&mut self, index: usize) {
        let (is_worker, machine) = (self.role(index) == Role::Node, &mut self.machines[index]);
        let has_room = is_worker && machine.pods.len() < self.pods_per_node;
        let open = machine
            .node
            .as_ref()
            .filter(|node| has_room && node.ready && !node.is_cordoned() && node.taints.is_empty());
        let rank = open.map(|node| (node.marks.present.contains(&Mark::SoftTaint), machine.pods.len(), index));
        std::mem::replace(&mut machine.rank, rank).iter().for_each(|before| _ = self.index.open.remove(before));
        self.index.open.extend(rank);
    }

    pub fn change_marks(&mut self, node: &NodeRef, change: MarkChange<'_>) {
        if let Some(machine) = self.machine_of(node) {
            self.change_node(machine, |node| change.apply_to(&mut node.marks));
        }
    }

    pub fn machine_of(&self, node: &NodeRef) -> Option<usize> {
        self.index.by_node.get(&node.uid).copied()
    }

    pub fn pods_on(&self, machine: usize) -> impl Iterator<Item = &SimPod> {
        self.machines.get(machine).into_iter().flat_map(|machine| &machine.pods).map(|uid| &self.pods[uid])
    }

    fn uids_on(&self, machine: usize) -> Vec<Uid> {
        self.machines[machine].pods.iter().cloned().collect()
    }

    /// Its kubelet is there to start and stop pods.
    pub fn is_working(&self, machine: usize) -> bool {
        self.machines[machine].is_powered() && self.machines[machine].node.as_ref().is_some_and(|node| node.ready)
    }

    pub fn set_ready(&mut self, machine: usize, ready: bool) {
        let (now, timings) = (self.now, self.timings(machine));
        if self.machines[machine].node.as_ref().is_none_or(|node| node.ready == ready)
            || (ready && !self.machines[machine].is_powered())
        {
            return;
        }
        if !ready {
            self.machines[machine].down_since = Some(now);
        }
        for uid in self.uids_on(machine) {
            self.change_pod(&uid, |pod| pod.ready = false);
            let stopping = self.pods[&uid].pod.stopping.is_some();
            self.after(timings.pod_start, if stopping { Timer::PodStopped(uid) } else { Timer::PodReady(uid) });
        }
        self.change_node(machine, |node| (node.ready, node.ready_changed) = (ready, Some(now)));
        // For a moment a new node is Ready and has no system pods to say otherwise.
        self.after(timings.pod_start / 2.0, Timer::StartDaemon(machine));
    }

    pub fn start_daemon(&mut self, machine: usize) {
        if !self.is_working(machine) || self.pods_on(machine).any(|pod| pod.workload.is_none()) {
            return;
        }
        let components = match self.role(machine) {
            Role::ControlPlane => &STATIC_PODS[..],
            Role::ApiServer => &STATIC_PODS[..1],
            Role::Bastion | Role::Node => &[],
        };
        let statics = components
            .iter()
            .map(|component| (*component, Owner::Mirror((*component).into()), Priority::ClusterCritical));
        for (name, owner, priority) in
            statics.chain([("cni", Owner::DaemonSet("kube-system/cni".into()), Priority::NodeCritical)])
        {
            let uid = self.create_pod(Pod { owner, priority, ..plain_pod(&format!("{name}-{machine}")) }, None);
            self.bind(&uid, machine);
        }
    }

    pub fn delete_node(&mut self, machine: usize) {
        if let Some(node) = self.machines[machine].node.take() {
            if node.ready {
                self.machines[machine].down_since = Some(self.now);
            }
            self.index.by_node.remove(&node.uid);
            self.index.freed_names.insert(node.name.clone());
            self.feed.push(self.now, Change::NodeGone(node.name));
            self.rank(machine);
            self.uids_on(machine).iter().for_each(|uid| self.remove_pod(uid));
        }
    }

    /// A new, unscheduled pod that is otherwise like `model`.
    pub fn create_pod(&mut self, model: Pod, workload: Option<usize>) -> Uid {
        let uid = Uid::from(format!("pod-{}", self.next_serial()));
        let (id, since) = (PodRef { uid: uid.clone(), ..model.id }, self.now);
        let pod = Pod {
            id,
            since,
            node: None,
            ready: false,
            has_served: false,
            restarts: 0,
            fault: None,
            stopping: None,
            ..model
        };
        self.pods.insert(
            uid.clone(),
            SimPod { pod, machine: None, bound: self.now, workload, ready_since: None, stopping_since: None },
        );
        self.change_pod(&uid, |_| {});
        uid
    }

    pub fn change_pod(&mut self, uid: &Uid, change: impl FnOnce(&mut Pod)) {
        let Some(SimPod { pod, workload, ready_since, .. }) = self.pods.get_mut(uid) else { return };
        let was_ready = pod.ready;
        change(pod);
        self.feed.push(self.now, Change::Pod(pod.clone()));
        let Some(workload) = workload.filter(|_| pod.ready != was_ready) else { return };
        if !was_ready && ready_since.replace(self.now).is_none() {
            self.index.tallies[workload].starts.push(self.now);
        }
        self.index.tallies[workload].ready += if was_ready { -1 } else { 1 };
        self.publish_budget(workload);
    }

    pub fn remove_pod(&mut self, uid: &Uid) {
        self.change_pod(uid, |pod| pod.ready = false);
        let Some(SimPod { pod, workload, machine, .. }) = self.pods.remove(uid) else { return };
        if let Some(machine) = machine {
            self.machines[machine].pods.remove(uid);
            self.rank(machine);
        }
        if let Some(&(machine, _)) = self.attachments.get(uid) {
            self.after(self.timings(machine).pod_stop, Timer::Detach(uid.clone()));
        }
        self.feed.push(self.now, Change::PodGone(pod.clone()));
        workload.into_iter().for_each(|workload| self.note_pod_gone(workload, &pod, machine));
        self.schedule();
    }

    /// `before` is the machine of the pod that this one succeeds.
    pub fn submit(&mut self, uid: Uid, workload: usize, before: Option<usize>) {
        let Some(role) = self.workloads[workload].pinned_to else {
            self.index.unscheduled.push_back(uid.clone());
            self.schedule();
            return self.note_if_unplaced(&uid);
        };
        let fits = |machine: &usize| self.role(*machine) == role && self.is_working(*machine);
        let is_open = |machine: &usize| self.machines[*machine].node.as_ref().is_some_and(|node| !node.is_cordoned());
        match before.filter(fits).or_else(|| (0..self.machines.len()).filter(fits).find(is_open)) {
            Some(machine) => self.bind(&uid, machine),
            None => {
                self.note_if_unplaced(&uid);
                self.index.unpinned.push((uid, role));
            }
        }
    }

    fn note_if_unplaced(&mut self, uid: &Uid) {
        if let SimPod { machine: None, workload: Some(workload), .. } = self.pods[uid] {
            self.index.tallies[workload].last_unplaced = Some(self.now);
            self.change_pod(uid, |pod| pod.fault = Some(fault(FaultKind::Unschedulable)));
        }
    }

    fn schedule(&mut self) {
        while let Some(&(.., machine)) = self.index.open.first()
            && let Some(uid) = self.index.unscheduled.pop_front()
        {
            self.bind(&uid, machine);
        }
    }

    pub fn bind(&mut self, uid: &Uid, machine: usize) {
        // A controller may have deleted it while it waited for a node.
        let Some(workload) = self.pods.get(uid).map(|pod| pod.workload) else { return };
        self.machines[machine].pods.insert(uid.clone());
        self.rank(machine);
        let node = self.machines[machine].node.as_ref().map(|node| node.name.clone());
        self.pods.entry(uid.clone()).and_modify(|pod| (pod.machine, pod.bound) = (Some(machine), self.now));
        if let Some(node) = node.clone().filter(|_| !self.pods[uid].pod.claims.is_empty()) {
            self.attachments.insert(uid.clone(), (machine, self.now));
            self.feed.push(self.now, Change::Attached(Attachment { node, volume: uid.to_string() }));
        }
        if let Some(workload) = workload.filter(|_| self.pods[uid].pod.fault.is_some()) {
            self.index.tallies[workload].last_unplaced = Some(self.now);
        }
        let (now, start) = (self.now, workload.and_then(|workload| self.workloads[workload].start));
        self.change_pod(uid, |pod| (pod.node, pod.since, pod.fault) = (node, now, None));
        self.after(start.unwrap_or(self.timings(machine).pod_start), Timer::PodReady(uid.clone()));
    }

    pub fn detach(&mut self, uid: &Uid) {
        self.attachments.remove(uid);
        self.feed.push(self.now, Change::Detached(uid.to_string()));
    }

    fn has_kubelet(&self, uid: &Uid) -> bool {
        self.pods.get(uid).and_then(|pod| pod.machine).is_some_and(|machine| self.is_working(machine))
    }

    pub fn start_pod(&mut self, uid: &Uid) {
        let Some(&SimPod { ref pod, machine: Some(machine), workload, .. }) =
            self.pods.get(uid).filter(|_| self.has_kubelet(uid))
        else {
            return;
        };
        let shows_here = |defect: &Defect| {
            defect.version.is_none_or(|version| version == self.machines[machine].version)
                && pod.restarts < defect.crashes
        };
        let has_it = |workload: usize| {
            self.workloads[workload].defect.filter(|defect| !defect.is_in_the_code || self.is_latest(workload, pod))
        };
        let defect = workload.and_then(has_it).filter(shows_here);
        let is_ready =
            pod.stopping.is_none() && defect.is_none_or(|defect| defect.healthy_for > 0.0 && pod.restarts == 0);
        self.change_pod(uid, |pod| {
            (pod.ready, pod.fault) = (is_ready, (pod.restarts > 0).then(|| fault(FaultKind::Restarted)));
        });
        match (workload, defect) {
            (None, _) => self.note_boot(machine),
            (Some(_), Some(defect)) => {
                self.after(if is_ready { defect.healthy_for } else { 0.0 }, Timer::PodFails(uid.clone(), defect))
            }
            (Some(workload), None) => self.note_pod_started(workload),
        }
    }

    /// The kubelet tries again after a pause that doubles.
    pub fn fail_pod(&mut self, uid: &Uid, defect: Defect) {
        let is_mended = |pod: &SimPod| pod.workload.is_none_or(|workload| self.workloads[workload].defect.is_none());
        if !self.has_kubelet(uid) || self.pods[uid].pod.stopping.is_some() || is_mended(&self.pods[uid]) {
            return;
        }
        let has_crashed = matches!(defect.fault, Some(FaultKind::CrashLoop | FaultKind::OutOfMemory));
        self.change_pod(uid, |pod| {
            (pod.ready, pod.fault) = (false, defect.fault.map(fault));
            pod.restarts += u32::from(has_crashed);
        });
        if let Some(workload) = self.pods[uid].workload.filter(|_| defect.crashes == u32::MAX) {
            self.index.tallies[workload].has_failed = true;
        }
        if has_crashed {
            self.after(f64::from(BACK_OFF << self.pods[uid].pod.restarts.min(6)), Timer::PodReady(uid.clone()));
        }
    }

    pub fn stop_pod(&mut self, uid: &Uid) {
        if self.has_kubelet(uid) {
            self.remove_pod(uid);
        }
    }

    /// When the node's kubelet last renewed its Lease, if it still does. A Lease that has stopped reads as none.
    pub fn lease_of(&self, node: &NodeName) -> Option<Timestamp> {
        let mut members = (0..self.groups.len())
            .filter(|group| self.groups[*group].spec.role == Role::ControlPlane)
            .flat_map(|group| self.members(group));
        let (index, machine) =
            members.find(|(_, machine)| machine.node.as_ref().is_some_and(|own| own.name == *node))?;
        let (joined, period) = (machine.node.as_ref()?.created, Duration::from_secs_f64(self.timings(index).lease));
        let renewals = self.now.duration_since(joined).div_duration_f64(period).floor();
        (self.is_working(index) && machine.silent_since.is_none()).then(|| after(joined, period.mul_f64(renewals)))
    }

    /// etcd has its quorum. A cluster without control-plane groups has a managed one.
    pub fn api_is_up(&self) -> bool {
        let groups = || (0..self.groups.len()).filter(|group| self.groups[*group].spec.role == Role::ControlPlane);
        let members: u32 = groups().map(|group| self.groups[group].spec.size).sum();
        let is_etcd = |pod: &SimPod| matches!(&pod.pod.owner, Owner::Mirror(name) if name.starts_with("etcd"));
        let serving = groups().flat_map(|group| self.members(group)).filter(|(index, machine)| {
            machine.is_powered() && machine.silent_since.is_none() && self.pods_on(*index).any(is_etcd)
        });
        members == 0 || 2 * serving.count() > members as usize
    }
}

fn fault(kind: FaultKind) -> Box<Fault> {
    let words = match kind {
        FaultKind::Unschedulable => "no node is available",
        FaultKind::Restarted => "a container keeps ending (exit code 1)",
        FaultKind::CrashLoop => "CrashLoopBackOff (exit code 1)",
        FaultKind::CannotStart => "ImagePullBackOff",
        FaultKind::OutOfMemory => "OOMKilled",
    };
    Box::new(Fault { kind, words: words.to_owned() })
}

pub fn plain_pod(name: &str) -> Pod {
    Pod::named(PodRef { namespace: NAMESPACE.into(), name: name.into(), uid: "".into() })
}
