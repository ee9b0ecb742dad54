//! How nodes, pods, the scheduler and disruption budgets behave.

use super::feed::Change;
use super::world::{SimPod, Timer, World};
use crate::ports::MarkChange;
use crate::roll::action::Eviction;
use crate::roll::cluster::{Attachment, DisruptionBudget, Node, NodeRef, Owner, Pod, PodRef, Priority};
use crate::roll::fleet::Role;
use crate::roll::ids::{NodeName, Uid};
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
        let is_free = |name: &NodeName| {
            self.machines.iter().all(|other| other.node.as_ref().is_none_or(|node| node.name != *name))
        };
        let Some(name) = (10..).map(|host| NodeName::from(format!("ip-10-0-0-{host}"))).find(is_free) else { return };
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
            karpenter_pool: None,
            cycled_by_cyclops: false,
            kubelet_minor: Some(34),
            marks: NodeMarks::default(),
        };
        self.machines[machine].node = Some(node);
        self.change_node(machine, |_| {});
        self.after(self.timings(machine).ready, Timer::SetReady(machine, true));
    }

    pub fn change_node(&mut self, machine: usize, change: impl FnOnce(&mut Node)) {
        if let Some(node) = &mut self.machines[machine].node {
            change(node);
            self.feed.push(self.now, Change::Node(node.clone()));
            self.schedule();
        }
    }

    pub fn change_marks(&mut self, node: &NodeRef, change: MarkChange<'_>) {
        if let Some(machine) = self.machine_of(node) {
            self.change_node(machine, |node| change.apply_to(&mut node.marks));
        }
    }

    pub fn machine_of(&self, node: &NodeRef) -> Option<usize> {
        self.machines.iter().position(|machine| machine.node.as_ref().is_some_and(|known| known.uid == node.uid))
    }

    pub fn pods_on(&self, machine: usize) -> impl Iterator<Item = &SimPod> {
        self.pods.values().filter(move |pod| pod.machine == Some(machine))
    }

    fn uids_on(&self, machine: usize) -> Vec<Uid> {
        self.pods_on(machine).map(|pod| pod.pod.id.uid.clone()).collect()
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
            let uid = self.create_pod(format!("{name}-{machine}"), owner, priority, None);
            self.bind(&uid, machine);
        }
    }

    pub fn delete_node(&mut self, machine: usize) {
        if let Some(node) = self.machines[machine].node.take() {
            self.feed.push(self.now, Change::NodeGone(node.name));
            self.uids_on(machine).iter().for_each(|uid| self.remove_pod(uid));
        }
    }

    fn create_pod(&mut self, name: String, owner: Owner, priority: Priority, workload: Option<usize>) -> Uid {
        let uid = Uid::from(format!("pod-{}", self.next_serial()));
        let id = PodRef { namespace: NAMESPACE.into(), name: name.into(), uid: uid.clone() };
        let claims = workload.is_some_and(|workload| self.workloads[workload].has_volume).into();
        let pod = Pod {
            id,
            node: None,
            owner,
            priority,
            ready: false,
            finished: false,
            do_not_disrupt: false,
            claims,
            stopping: None,
        };
        self.pods.insert(uid.clone(), SimPod { pod, machine: None, workload });
        self.change_pod(&uid, |_| {});
        uid
    }

    pub fn change_pod(&mut self, uid: &Uid, change: impl FnOnce(&mut Pod)) {
        let Some(SimPod { pod, workload, .. }) = self.pods.get_mut(uid) else { return };
        change(pod);
        self.feed.push(self.now, Change::Pod(pod.clone()));
        if let Some(workload) = *workload
            && let Some(budget) = self.budget(workload)
        {
            self.feed.push(self.now, Change::Budget(self.budget_name(workload), budget));
        }
    }

    fn remove_pod(&mut self, uid: &Uid) {
        self.change_pod(uid, |pod| pod.ready = false);
        let Some(SimPod { pod, workload, .. }) = self.pods.remove(uid) else { return };
        if let Some(&(machine, _)) = self.attachments.get(uid) {
            self.after(self.timings(machine).pod_stop, Timer::Detach(uid.clone()));
        }
        self.feed.push(self.now, Change::PodGone(pod));
        workload.into_iter().for_each(|workload| self.replenish(workload));
    }

    /// As a StatefulSet does, a workload gives a new pod the name of the one that went.
    pub fn replenish(&mut self, index: usize) {
        let workload = self.workloads[index].clone();
        for name in (0..workload.replicas).map(|nth| format!("{}-{nth}", workload.name)) {
            if self.pods.values().all(|pod| *pod.pod.id.name != name) {
                let priority = if workload.cluster_critical { Priority::ClusterCritical } else { Priority::Ordinary };
                self.create_pod(name, Owner::Workload, priority, Some(index));
            }
        }
        self.schedule();
    }

    fn schedule(&mut self) {
        let waiting: Vec<Uid> = self
            .pods
            .values()
            .filter(|pod| pod.machine.is_none() && pod.workload.is_some())
            .map(|pod| pod.pod.id.uid.clone())
            .collect();
        for uid in waiting {
            let nodes =
                self.machines.iter().enumerate().filter_map(|(index, machine)| Some((index, machine.node.as_ref()?)));
            let open =
                nodes.filter(|(index, node)| self.role(*index) == Role::Node && node.ready && !node.is_cordoned());
            let best = open.min_by_key(|(index, node)| {
                (node.marks.present.contains(&Mark::SoftTaint), self.pods_on(*index).count())
            });
            let Some((machine, _)) = best else { return };
            self.bind(&uid, machine);
        }
    }

    fn bind(&mut self, uid: &Uid, machine: usize) {
        let node = self.machines[machine].node.as_ref().map(|node| node.name.clone());
        self.pods.entry(uid.clone()).and_modify(|pod| pod.machine = Some(machine));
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
        }
    }

    pub fn stop_pod(&mut self, uid: &Uid) {
        if self.has_kubelet(uid) {
            self.remove_pod(uid);
        }
    }

    fn budget_name(&self, workload: usize) -> String {
        format!("{NAMESPACE}/{}", self.workloads[workload].name)
    }

    fn budget(&self, workload: usize) -> Option<DisruptionBudget> {
        let required =
            self.workloads[workload].replicas.saturating_sub(self.workloads[workload].max_unavailable?) as i32;
        let healthy = self.pods.values().filter(|pod| pod.workload == Some(workload) && pod.pod.ready).count() as i32;
        Some(DisruptionBudget { allowed: (healthy - required).max(0), healthy, required })
    }

    pub fn evict(&mut self, uid: &Uid) -> Eviction {
        let Some(&SimPod { ref pod, machine: Some(machine), workload }) =
            self.pods.get(uid).filter(|pod| pod.pod.stopping.is_none())
        else {
            return Eviction::Accepted;
        };
        if let Some(workload) = workload
            && let Some(budget) = self.budget(workload)
            && budget.healthy - i32::from(pod.ready) < budget.required
        {
            return Eviction::Blocked {
                budget: Some(self.budget_name(workload)),
                cause: "the disruption budget allows no disruption".to_owned(),
            };
        }
        self.change_pod(uid, |pod| (pod.ready, pod.stopping) = (false, Some(GRACE)));
        self.after(self.timings(machine).pod_stop, Timer::PodStopped(uid.clone()));
        Eviction::Accepted
    }

    /// etcd has its quorum. A cluster without control-plane groups has a managed one.
    pub fn api_is_up(&self) -> bool {
        let members: u32 =
            self.groups.iter().filter(|group| group.spec.role == Role::ControlPlane).map(|group| group.spec.size).sum();
        let serves = |pod: &&SimPod| {
            matches!(&pod.pod.owner, Owner::Mirror(name) if name.starts_with("etcd"))
                && pod.machine.is_some_and(|machine| self.machines[machine].is_powered())
        };
        members == 0 || 2 * self.pods.values().filter(serves).count() > members as usize
    }
}
