//! A simulated copy of a real cluster, and what a roll does to it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;

use super::blueprint::{Blueprint, GroupSpec, Member, Timings, Workload};
use super::ports::{Network, Sim};
use super::world::{Effect, World};
use crate::ports::EffectError;
use crate::roll::action::{CloudAction, Eviction};
use crate::roll::cluster::{ClusterView, Pod};
use crate::roll::fleet::Group;
use crate::roll::ids::{InstanceId, WorkloadId};
use crate::roll::marks::Mark;
use crate::roll::pace::Pace;
use crate::roll::plan::Plan;
use crate::roll::preflight::ClusterFacts;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::workloads::why_no_surge;
use crate::roll::world::CloudView;

/// No API says how long a pod takes to get ready.
const POD_START: f64 = 10.0;

/// What was read of the real cluster.
pub struct Original<'a> {
    pub plan: &'a Plan,
    pub cloud: &'a CloudView,
    pub view: Option<&'a ClusterView>,
    pub facts: &'a ClusterFacts,
}

/// A perfect network that counts.
#[derive(Default)]
pub struct Meter {
    pub evictions: Cell<u64>,
    pub peak_extra: Cell<u64>,
}

#[async_trait(?Send)]
impl Network for Meter {
    async fn deliver(&self, sim: &Sim, effect: Effect) -> Result<Eviction, EffectError> {
        let mut world = sim.world();
        let reply = world.apply(&effect)?;
        match effect {
            Effect::Evict(_) => self.evictions.update(|count| count + u64::from(reply == Eviction::Accepted)),
            Effect::Cloud(CloudAction::EnterStandby { .. } | CloudAction::RaiseDesired { .. }) => {
                self.peak_extra.update(|peak| peak.max(world.extra_instances()))
            }
            _ => {}
        }
        Ok(reply)
    }
}

impl World {
    /// Those that are set aside, or that a group was grown for, and are not being terminated.
    fn extra_instances(&self) -> u64 {
        let extra = |(index, group): (usize, &super::world::SimGroup)| {
            let members = self.members(index).filter(|(_, machine)| machine.doomed.is_none());
            let aside = members.filter(|(_, machine)| !machine.fills_desired()).count() as u64;
            aside + u64::from(group.desired.saturating_sub(group.spec.size))
        };
        self.groups.iter().enumerate().filter(|(_, group)| !group.spec.role.is_serial()).map(extra).sum()
    }
}

impl Original<'_> {
    pub fn copy(&self, now: Timestamp) -> World {
        let stale: BTreeSet<&InstanceId> = self.plan.updates.iter().map(|update| &update.instance).collect();
        let summaries = self.plan.groups.iter();
        let groups = summaries
            .filter_map(|summary| Some(self.group(self.cloud.fleet.group(&summary.name)?, summary.pace, &stale)));
        let blueprint = Blueprint { seed: 1, groups: groups.collect(), workloads: Vec::new() };
        let mut world = World::new(&blueprint, after(now, Duration::from_mins(-10)));
        world.feed.memory = Some(Duration::ZERO);
        self.view.into_iter().for_each(|view| self.copy_pods(view, &mut world));
        world.advance(now);
        for machine in 0..world.machines.len() {
            match self.view.map(|view| view.host(&world.machines[machine].id)) {
                None => {}
                Some(None) => world.delete_node(machine),
                Some(Some(host)) => {
                    world.set_ready(machine, host.node.ready);
                    let theirs = host.node.marks.present.difference(&host.node.marks.ours);
                    world.change_node(machine, |node| {
                        node.marks.present.extend(theirs.filter(|mark| **mark == Mark::Cordon))
                    });
                }
            }
        }
        world
    }

    fn group(&self, group: &Group, pace: Pace, stale: &BTreeSet<&InstanceId>) -> GroupSpec {
        let members = group.instances.live().map(|instance| Member {
            id: instance.id.clone(),
            node: self.view.and_then(|view| Some(view.host(&instance.id)?.node.name.clone())),
            zone: group.zones.iter().position(|zone| **zone == *instance.zone).unwrap_or(0) as u32,
            is_stale: stale.contains(&instance.id),
        });
        let members: Vec<Member> = members.collect();
        let has_balancer = self.cloud.details.get(&group.name).is_some_and(|detail| !detail.balancers.is_empty());
        GroupSpec {
            short_name: group.short_name.clone(),
            zones: group.zones.len().max(1) as u32,
            has_balancer,
            has_controller: has_balancer && group.balancers.is_empty(),
            timings: timings(pace, group.role.has_nodes()),
            members: members.clone(),
            ..GroupSpec::new(&group.name, group.role, members.len() as u32)
        }
    }

    /// Each workload keeps its pods and their nodes, and each budget allows as many disruptions as the real one does now.
    fn copy_pods(&self, view: &ClusterView, world: &mut World) {
        let mut workloads = BTreeMap::<_, Vec<(&Pod, usize)>>::new();
        for machine in 0..world.machines.len() {
            let pods = view.host(&world.machines[machine].id).into_iter().flat_map(|host| host.pods());
            for pod in pods.filter(|pod| pod.blocks_drain() && pod.stopping.is_none()) {
                let budgets = self.budgets_holding(view, pod);
                // One that is not followed stands alone, since it may be like no other.
                let alone = pod.workload().is_none().then_some(&pod.id.uid);
                workloads.entry((pod.workload(), alone, budgets)).or_default().push((pod, machine));
            }
        }
        let mut copied = BTreeSet::new();
        for ((id, _, budgets), pods) in workloads {
            let Some((model, _)) = pods.first() else { continue };
            let mut workload = self.workload(view, model, &budgets, pods.len() as u32);
            // A workload under several budgets is copied as several.
            if !copied.insert(id) {
                workload.name = format!("{}-{}", workload.name, world.workloads.len());
            }
            // The simulator's claims are all ReadWriteOnce, so a copy of a shared one would rule out --surge-pods.
            let is_shared = |claim: &&String| view.shared_claims.contains(&format!("{}/{claim}", model.id.namespace));
            let claims = model.claims.iter().filter(|claim| !is_shared(claim)).cloned().collect();
            let model = Pod { protected_until: None, resources: [].into(), claims, ..(*model).clone() };
            let index = world.add_workload(workload, Some(model));
            for (pod, machine) in pods {
                let uid = world.create_member(index, Some(pod.id.name.clone()));
                world.change_pod(&uid, |copy| copy.protected_until = pod.protected_until);
                world.bind(&uid, machine);
            }
            world.change_workload(index, |_| {});
        }
    }

    /// Every copy of a pod gets ready, so one that Kubernetes would evict as it is now is copied without its budget.
    fn budgets_holding(&self, view: &ClusterView, pod: &Pod) -> Vec<String> {
        match self.facts.pods.get(&pod.id.uid) {
            Some(_) if self.facts.is_evictable_anyway(view, pod) => Vec::new(),
            Some(facts) => facts.budgets.clone(),
            None => view.budgets_of(pod).map(|(name, _)| name.clone()).collect(),
        }
    }

    fn workload(&self, view: &ClusterView, pod: &Pod, budgets: &[String], replicas: u32) -> Workload {
        let allowed = match budgets {
            [] => None,
            [only] => view.budgets().get(only).map(|status| {
                // An operator makes room in its budget for the pod of a cordoned node.
                let is_freed = status.is_immovable() && self.facts.operator_of(only, pod).is_some();
                (status.healthy - status.required).max(is_freed.into()).unsigned_abs()
            }),
            _ => Some(0),
        };
        Workload {
            budget: if budgets.is_empty() { format!("{}/", pod.id.namespace) } else { budgets.join(" and ") },
            is_stateful: pod.workload().is_some_and(|id| id.kind().starts_with(WorkloadId::STATEFUL_SET)),
            is_followed: pod.workload().is_some(),
            why_no_extra_pod: why_no_surge(view, pod),
            ..Workload::new(pod.workload().map_or(&pod.id.name, |id| id.name()), replicas, allowed)
        }
    }
}

/// Spreads a pace over the steps that the simulator has.
fn timings(pace: Pace, has_node: bool) -> Timings {
    let (boot, shutdown) = (pace.boot.as_secs_f64(), pace.shutdown.as_secs_f64());
    let pod_start = POD_START.min(boot / 10.0);
    Timings {
        launch: boot / 10.0,
        boot: boot * if has_node { 0.2 } else { 0.9 },
        join: 0.7 * boot - 1.5 * pod_start,
        ready: 0.2 * boot,
        pod_start,
        // A longer drain was waiting for a budget, which the simulator works out for itself.
        pod_stop: pace.drain.as_secs_f64().min(30.0),
        deregistration: pace.deregistration.as_secs_f64(),
        termination_hook: 0.0,
        shutdown,
        notice: 40.0,
        lease: 10.0,
    }
}
