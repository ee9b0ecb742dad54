//! How nodes, pods, the scheduler and disruption budgets behave.
//!
//! Names of nodes and pods are reused at once, so a roll that goes by a name instead of a UID acts on the wrong one.

use std::collections::BTreeMap;

use super::blueprint::Workload;
use super::feed::Change;
use super::world::{SimPod, Timer, World};
use crate::ports::MarkChange;
use crate::roll::action::Eviction;
use crate::roll::cluster::{Attachment, DisruptionBudget, Node, NodeRef, Owner, Pod, PodRef, Priority};
use crate::roll::fleet::Role;
use crate::roll::ids::Uid;
use crate::roll::marks::{Mark, NodeMarks};
use crate::roll::time::Duration;

const NAMESPACE: &str = "default";
const STATIC_PODS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd-manager-main"];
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

    fn rank(&mut self, index: usize) {
        let (is_worker, machine) = (self.role(index) == Role::Node, &mut self.machines[index]);
        let open = machine.node.as_ref().filter(|node| is_worker && node.ready && !node.is_cordoned());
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
        let pod =
            Pod { id: PodRef { uid: uid.clone(), ..model.id }, node: None, ready: false, stopping: None, ..model };
        self.pods.insert(uid.clone(), SimPod { pod, machine: None, bound: self.now, workload });
        self.change_pod(&uid, |_| {});
        uid
    }

    pub fn change_pod(&mut self, uid: &Uid, change: impl FnOnce(&mut Pod)) {
        let Some(SimPod { pod, workload, .. }) = self.pods.get_mut(uid) else { return };
        let was_ready = pod.ready;
        change(pod);
        self.feed.push(self.now, Change::Pod(pod.clone()));
        let Some(workload) = workload.filter(|_| pod.ready != was_ready) else { return };
        self.index.ready[workload] += if was_ready { -1 } else { 1 };
        if let Some(budget) = self.budget(workload) {
            self.feed.push(self.now, Change::Budget(self.workloads[workload].budget.clone(), budget));
        }
    }

    fn remove_pod(&mut self, uid: &Uid) {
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
        // As a StatefulSet does, a workload gives a new pod the name of the one that went.
        if let Some(workload) = workload {
            self.submit(Pod { do_not_disrupt: false, ..pod }, workload, machine);
        }
    }

    pub fn deploy(&mut self, index: usize) {
        let Workload { name, replicas, cluster_critical, has_volume, tolerates_cordon, .. } =
            self.workloads[index].clone();
        let priority = if cluster_critical { Priority::ClusterCritical } else { Priority::Ordinary };
        for nth in 0..replicas {
            let pod =
                Pod { priority, claims: has_volume.into(), tolerates_cordon, ..plain_pod(&format!("{name}-{nth}")) };
            self.submit(pod, index, None);
        }
    }

    /// `before` is the machine of the pod that this one succeeds.
    fn submit(&mut self, model: Pod, workload: usize, before: Option<usize>) {
        let uid = self.create_pod(model, Some(workload));
        let Some(role) = self.workloads[workload].pinned_to else {
            self.index.unscheduled.push_back(uid);
            return self.schedule();
        };
        let fits = |machine: &usize| self.role(*machine) == role && self.is_working(*machine);
        let is_open = |machine: &usize| self.machines[*machine].node.as_ref().is_some_and(|node| !node.is_cordoned());
        match before.filter(fits).or_else(|| (0..self.machines.len()).filter(fits).find(is_open)) {
            Some(machine) => self.bind(&uid, machine),
            None => self.index.unpinned.push((uid, role)),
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
        self.machines[machine].pods.insert(uid.clone());
        self.rank(machine);
        let node = self.machines[machine].node.as_ref().map(|node| node.name.clone());
        self.pods.entry(uid.clone()).and_modify(|pod| (pod.machine, pod.bound) = (Some(machine), self.now));
        if let Some(node) = node.clone().filter(|_| self.pods[uid].pod.claims > 0) {
            self.attachments.insert(uid.clone(), (machine, self.now));
            self.feed.push(self.now, Change::Attached(Attachment { node, volume: uid.to_string() }));
        }
        self.change_pod(uid, |pod| pod.node = node);
        self.after(self.timings(machine).pod_start, Timer::PodReady(uid.clone()));
    }

    pub fn detach(&mut self, uid: &Uid) {
        self.attachments.remove(uid);
        self.feed.push(self.now, Change::Detached(uid.to_string()));
    }

    fn has_kubelet(&self, uid: &Uid) -> bool {
        self.pods.get(uid).and_then(|pod| pod.machine).is_some_and(|machine| self.is_working(machine))
    }

    pub fn start_pod(&mut self, uid: &Uid) {
        if self.has_kubelet(uid) {
            self.change_pod(uid, |pod| pod.ready = pod.stopping.is_none());
            if let SimPod { machine: Some(machine), workload: None, .. } = self.pods[uid] {
                self.note_boot(machine);
            }
        }
    }

    pub fn stop_pod(&mut self, uid: &Uid) {
        if self.has_kubelet(uid) {
            self.remove_pod(uid);
        }
    }

    fn budget(&self, workload: usize) -> Option<DisruptionBudget> {
        let required =
            self.workloads[workload].replicas.saturating_sub(self.workloads[workload].max_unavailable?) as i32;
        let healthy = self.index.ready[workload];
        Some(DisruptionBudget { allowed: (healthy - required).max(0), healthy, required })
    }

    pub fn evict(&mut self, uid: &Uid) -> Eviction {
        let Some(&SimPod { ref pod, machine: Some(machine), workload, .. }) =
            self.pods.get(uid).filter(|pod| pod.pod.stopping.is_none())
        else {
            return Eviction::Accepted;
        };
        if let Some(workload) = workload
            && let Some(budget) = self.budget(workload)
            && budget.healthy - i32::from(pod.ready) < budget.required
        {
            return Eviction::Blocked {
                budget: Some(self.workloads[workload].budget.clone()),
                cause: "the disruption budget allows no disruption".to_owned(),
            };
        }
        self.change_pod(uid, |pod| (pod.ready, pod.stopping) = (false, Some(GRACE)));
        self.after(self.timings(machine).pod_stop, Timer::PodStopped(uid.clone()));
        Eviction::Accepted
    }

    /// etcd has its quorum. A cluster without control-plane groups has a managed one.
    pub fn api_is_up(&self) -> bool {
        let groups = || (0..self.groups.len()).filter(|group| self.groups[*group].spec.role == Role::ControlPlane);
        let members: u32 = groups().map(|group| self.groups[group].spec.size).sum();
        let is_etcd = |pod: &SimPod| matches!(&pod.pod.owner, Owner::Mirror(name) if name.starts_with("etcd"));
        let serving = groups()
            .flat_map(|group| self.members(group))
            .filter(|(index, machine)| machine.is_powered() && self.pods_on(*index).any(is_etcd));
        members == 0 || 2 * serving.count() > members as usize
    }
}

fn plain_pod(name: &str) -> Pod {
    Pod {
        id: PodRef { namespace: NAMESPACE.into(), name: name.into(), uid: "".into() },
        node: None,
        owner: Owner::Workload,
        priority: Priority::Ordinary,
        ready: false,
        finished: false,
        do_not_disrupt: false,
        tolerates_cordon: false,
        claims: 0,
        stopping: None,
    }
}
