//! How Deployments, StatefulSets and disruption budgets behave.
//!
//! A Deployment creates a successor as soon as a pod begins to stop. A StatefulSet waits until the pod is gone, and
//! then reuses its name.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::blueprint::Workload;
use super::feed::Change;
use super::kube::{GRACE, plain_pod};
use super::world::{SimPod, Tally, Timer, World};
use crate::roll::action::Eviction;
use crate::roll::cluster::{Controller, DisruptionBudget, Labels, Member, Pod, Priority, Requirement};
use crate::roll::ids::Uid;

/// The label by which a simulated budget selects its pods.
const BUDGET_LABEL: &str = "budget";

impl World {
    /// Adds a workload that has no pods yet. They are like `model`, if there is one.
    pub fn add_workload(&mut self, workload: Workload, model: Option<Pod>) -> usize {
        let model = model.unwrap_or_else(|| Pod {
            priority: if workload.cluster_critical { Priority::ClusterCritical } else { Priority::Ordinary },
            claims: workload.has_volume.then(|| workload.name.clone()).into_iter().collect(),
            tolerates_cordon: workload.tolerates_cordon,
            ..plain_pod(&workload.name)
        });
        let index = self.workloads.len();
        self.index.tallies.push(Tally {
            model,
            counted: BTreeSet::new(),
            ready: 0,
            starts: Vec::new(),
            last_unplaced: None,
            last_changed: None,
            has_failed: false,
            free_names: BTreeSet::new(),
            made: 0,
            revision: 1,
            is_rolling_out: false,
        });
        self.index.by_budget.entry(workload.budget.clone()).or_default().push(index);
        self.workloads.push(workload);
        self.label_model(index);
        index
    }

    fn label_model(&mut self, index: usize) {
        let (workload, tally) = (&self.workloads[index], &mut self.index.tallies[index]);
        let (revision, labels) = (Some(tally.revision.to_string()), Labels::new([(BUDGET_LABEL, &*workload.budget)]));
        tally.model.member =
            workload.id().map(|workload| Arc::new(Member { workload, revision, labels, is_released: false }));
    }

    /// Creates a pod of the workload, which is yet to be scheduled.
    pub fn create_member(&mut self, index: usize, name: Option<Arc<str>>) -> Uid {
        let tally = &mut self.index.tallies[index];
        let mut pod = tally.model.clone();
        let fresh = format!("{}-{}", self.workloads[index].name, tally.made);
        pod.id.name = name.or_else(|| tally.free_names.pop_first()).unwrap_or_else(|| fresh.into());
        tally.made += 1;
        let uid = self.create_pod(pod, Some(index));
        self.index.tallies[index].counted.insert(uid.clone());
        uid
    }

    /// For a change to the workload's own fields.
    pub fn change_workload(&mut self, index: usize, change: impl FnOnce(&mut Workload)) {
        change(&mut self.workloads[index]);
        self.index.tallies[index].last_changed = Some(self.now);
        self.reconcile_pods(index, None);
        self.publish_controller(index);
        self.publish_budget(index);
    }

    /// Begins a rollout, one extra pod at a time.
    #[cfg(test)]
    pub fn redeploy(&mut self, index: usize) {
        let tally = &mut self.index.tallies[index];
        (tally.revision, tally.is_rolling_out) = (tally.revision + 1, true);
        tally.last_changed = Some(self.now);
        self.label_model(index);
        self.reconcile_pods(index, None);
    }

    pub fn is_latest(&self, index: usize, pod: &Pod) -> bool {
        let revision = |pod: &Pod| pod.member.as_ref().and_then(|member| member.revision.clone());
        revision(pod) == revision(&self.index.tallies[index].model)
    }

    fn publish_controller(&mut self, index: usize) {
        let workload = &self.workloads[index];
        let controller = Controller {
            wanted: workload.replicas,
            refusal: workload
                .refusal
                .clone()
                .filter(|_| self.index.tallies[index].counted.len() < workload.replicas as usize),
            why_no_extra_pod: workload.why_no_extra_pod,
            ..Controller::default()
        };
        if let Some(id) = workload.id().filter(|_| workload.is_readable) {
            self.feed.push(self.now, Change::Controller(id, controller));
        }
    }

    /// `before` is the machine of the pod that has just gone.
    fn reconcile_pods(&mut self, index: usize, before: Option<usize>) {
        let replicas = self.workloads[index].replicas as usize;
        loop {
            let tally = &self.index.tallies[index];
            let pods = || tally.counted.iter().map(|uid| &self.pods[uid].pod).filter(|pod| pod.stopping.is_none());
            let is_outdated = |pod: &Pod| !self.is_latest(index, pod);
            let outdated = tally.is_rolling_out.then(|| pods().find(|pod| is_outdated(pod))).flatten();
            let wanted = replicas + usize::from(outdated.is_some() && replicas > 0);
            let surplus = match outdated {
                _ if tally.counted.len() > wanted && pods().count() > wanted => {
                    pods().max_by_key(|pod| (!pod.ready, is_outdated(pod), pod.since))
                }
                Some(outdated) if pods().filter(|pod| pod.ready).count() > replicas => Some(outdated),
                _ => None,
            };
            if let Some(uid) = surplus.map(|pod| pod.id.uid.clone()) {
                self.stop(&uid);
            } else if tally.counted.len() >= wanted {
                return;
            } else if self.workloads[index].refusal.is_some() {
                self.index.tallies[index].has_failed = true;
                return self.publish_controller(index);
            } else {
                let uid = self.create_member(index, None);
                self.submit(uid, index, before);
            }
        }
    }

    /// Begins a pod's graceful end.
    fn stop(&mut self, uid: &Uid) {
        let SimPod { machine, workload, .. } = self.pods[uid];
        self.change_pod(uid, |pod| (pod.ready, pod.stopping) = (false, Some(GRACE)));
        self.pods.entry(uid.clone()).and_modify(|pod| pod.stopping_since = Some(self.now));
        if let Some(index) = workload.filter(|index| !self.workloads[*index].is_stateful || machine.is_none()) {
            self.index.tallies[index].counted.remove(uid);
        }
        match machine {
            Some(machine) => self.after(self.timings(machine).pod_stop, Timer::PodStopped(uid.clone())),
            None => self.remove_pod(uid),
        }
    }

    pub fn note_pod_gone(&mut self, index: usize, pod: &Pod, machine: Option<usize>) {
        let tally = &mut self.index.tallies[index];
        if tally.counted.remove(&pod.id.uid) {
            tally.free_names.extend(self.workloads[index].is_stateful.then(|| pod.id.name.clone()));
            self.reconcile_pods(index, machine);
        }
    }

    pub fn note_pod_started(&mut self, index: usize) {
        if self.index.tallies[index].is_rolling_out {
            self.reconcile_pods(index, None);
        }
    }

    pub fn publish_budget(&mut self, index: usize) {
        if let Some(budget) = self.budget(index) {
            self.feed.push(self.now, Change::Budget(self.workloads[index].budget.clone(), budget));
        }
    }

    fn budget(&self, index: usize) -> Option<DisruptionBudget> {
        let Workload { budget: name, max_unavailable, .. } = &self.workloads[index];
        let (spare, covered) = ((*max_unavailable)? as i32, &self.index.by_budget[name]);
        let expected: i32 = covered.iter().map(|index| self.workloads[*index].replicas as i32).sum();
        let (healthy, required) =
            (covered.iter().map(|index| self.index.tallies[*index].ready).sum(), (expected - spare).max(0));
        let selector =
            Requirement { key: BUDGET_LABEL.to_owned(), values: Some([name.clone()].into()), is_negated: false };
        Some(DisruptionBudget {
            allowed: i32::max(healthy - required, 0),
            healthy,
            required,
            expected,
            is_fixed_minimum: false,
            selector: Some(vec![selector]),
        })
    }

    pub fn evict(&mut self, uid: &Uid) -> Eviction {
        let Some(&SimPod { ref pod, machine: machine @ Some(_), workload, .. }) =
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
        self.stop(uid);
        workload.into_iter().for_each(|index| self.reconcile_pods(index, machine));
        Eviction::Accepted
    }

    /// Takes a pod out of its ReplicaSet, or puts it back. Its budget goes on selecting it.
    pub fn set_released(&mut self, uid: &Uid, is_released: bool) {
        let Some(index) = self.pods.get(uid).filter(|pod| pod.pod.stopping.is_none()).and_then(|pod| pod.workload)
        else {
            return;
        };
        self.change_pod(uid, |pod| {
            pod.member.iter_mut().for_each(|member| Arc::make_mut(member).is_released = is_released)
        });
        let counted = &mut self.index.tallies[index].counted;
        _ = if is_released { counted.remove(uid) } else { counted.insert(uid.clone()) };
        self.reconcile_pods(index, None);
    }
}
