//! Reads of AWS and of the watch cache, and how new they must be.
//!
//! Asking for a part of AWS that the latest read lacks adds it to the next read, and waits. A read that failed or
//! has grown old opens no gate.

use super::context::Context;
use super::step::{Gate, On, wait};
use super::stopwatch::Condition;
use crate::roll::balancing::Unlisted;
use crate::roll::changes::{self, Comparison};
use crate::roll::fleet::{Group, Instance, Role};
use crate::roll::health::{HealthChecker, KubeSnapshot};
use crate::roll::ids::{GroupName, InstanceId, NodeName};
use crate::roll::node_leases::WatchedLease;
use crate::roll::read::Timed;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::wait::WaitKind;
use crate::roll::world::{CloudView, GroupDetail, Launchability, Machine};

/// How old a read may be when a destructive step rests on it, besides the time that reading takes.
pub const FRESH: Duration = Duration::from_secs(1);
/// A read of AWS that is older than this supports no decision at all.
const USABLE: Duration = Duration::from_secs(45);
/// AWS's reads usually catch up within this time. It sets the pace of waiting, and never proves anything.
pub const USUAL_LAG: Duration = Duration::from_secs(10);
/// How long AWS is polled for an instance whose node has joined, however far its reads lag.
const TO_BE_LISTED: Duration = Duration::from_mins(3);

impl<'a> Context<'a> {
    pub fn cloud(&self) -> Gate<&'a Timed<CloudView>> {
        let usable = self.world.cloud.filter(|cloud| self.now.duration_since(cloud.answered) <= USABLE);
        usable.map_or_else(|| self.wait_for_read(), Ok)
    }

    pub fn group(&self, name: &GroupName) -> Gate<&'a Group> {
        let group = self.cloud()?.value.fleet.group(name);
        group.map_or_else(|| wait(WaitKind::Outage, On::OwnWork, format!("AWS to list group {name} again")), Ok)
    }

    /// The group's load balancers, and how long AWS may take over its instances.
    pub fn detail(&self, group: &GroupName) -> Gate<&'a GroupDetail> {
        self.ask_for_detail(group);
        self.part(self.cloud()?.value.details.get(group))
    }

    fn ask_for_detail(&self, group: &GroupName) {
        let scope = &mut self.scratch.borrow_mut().notes.needs.scope;
        if scope.details.insert(group.clone()) {
            scope.unlisted = Unlisted::of(&self.roll.strategy);
        }
    }

    pub fn require_detail_read(&self, group: &GroupName) -> Gate {
        self.detail(group).map(drop)
    }

    pub fn warm_pool(&self, group: &GroupName) -> Gate<&'a Vec<Instance>> {
        self.scratch.borrow_mut().notes.needs.scope.warm_pools.insert(group.clone());
        self.part(self.cloud()?.value.warm_pools.get(group))
    }

    pub fn launchability(&self, group: &GroupName) -> Gate<&'a Launchability> {
        self.scratch.borrow_mut().notes.needs.scope.launchability.insert(group.clone());
        self.part(self.cloud()?.value.launchability.get(group))
    }

    /// The Lease is watched for as long as every tick asks for it.
    pub fn node_lease(&self, node: &NodeName) -> Option<&'a WatchedLease> {
        self.scratch.borrow_mut().notes.needs.node_leases.insert(node.clone());
        self.world.node_leases.of(node)
    }

    /// What EC2, as opposed to the group, says of an instance.
    pub fn machine(&self, instance: &InstanceId) -> Gate<Machine> {
        let machine = self.machine_if_read(instance);
        self.cloud()?;
        self.part(machine)
    }

    /// The same without hurrying the next read.
    pub fn machine_if_read(&self, instance: &InstanceId) -> Option<Machine> {
        self.scratch.borrow_mut().notes.needs.scope.machines.insert(instance.clone());
        self.world.cloud?.value.machines.get(instance).copied()
    }

    /// The AMI that the instance was launched from, if EC2 lists it.
    pub fn image_id(&self, instance: &InstanceId) -> Gate<Option<&'a str>> {
        self.machine(instance)?;
        Ok(self.cloud()?.value.images.get(instance).map(|image| &**image))
    }

    /// How the group's instances differ from what it launches now.
    pub fn comparison(&self, group: &Group) -> Gate<Comparison> {
        let (scope, cloud) = (changes::scope(group), &self.cloud()?.value);
        let is_read = scope.machines.iter().all(|id| cloud.machines.contains_key(id))
            && scope.launch_settings.iter().all(|source| cloud.launch_settings.contains_key(source));
        self.scratch.borrow_mut().notes.needs.scope.machines.extend(scope.machines);
        self.scratch.borrow_mut().notes.needs.scope.launch_settings.extend(scope.launch_settings);
        self.part(is_read.then(|| Comparison::of(group, cloud, &self.roll.spec.selection)))
    }

    /// What the group's newest failed launch says, if it came after `since`.
    pub fn launch_failure(&self, group: &GroupName, since: Timestamp) -> Gate<Option<&'a str>> {
        self.scratch.borrow_mut().notes.needs.scope.failures.insert(group.clone());
        let failure = self.part(self.cloud()?.value.failures.get(group))?;
        // The failure's time is by AWS's clock, and ours may be a little off.
        let recent = failure.as_ref().filter(|failure| after(failure.at, Duration::from_mins(1)) >= since);
        Ok(recent.map(|failure| failure.message.as_str()))
    }

    pub(super) fn part<T>(&self, part: Option<T>) -> Gate<T> {
        part.map_or_else(|| self.wait_for_read(), Ok)
    }

    /// Judges health by AWS alone.
    pub fn cloud_health(&self) -> Gate<HealthChecker<'a>> {
        Ok(HealthChecker {
            fleet: &self.cloud()?.value.fleet,
            kube: None,
            etcd: &self.roll.etcd,
            roll: Some(self.roll),
        })
    }

    /// Judges health by AWS and the watch cache. It waits while the Kubernetes API is away.
    pub fn health(&self) -> Gate<HealthChecker<'a>> {
        let health = self.cloud_health()?;
        match &self.world.cluster {
            _ if self.roll.strategy.cloud_only => Ok(health),
            Ok((cache, api)) if self.roll.identity.as_ref() == Some(&api.identity) => {
                Ok(HealthChecker { kube: Some(KubeSnapshot { cache, api, live: None }), ..health })
            }
            Ok(_) => wait(WaitKind::Outage, On::Watch, "the right Kubernetes cluster"),
            Err(error) => wait(WaitKind::Outage, On::Watch, format!("the Kubernetes API: {error}")),
        }
    }

    /// For what must go on while the Kubernetes API is away.
    pub fn best_health(&self) -> Gate<HealthChecker<'a>> {
        self.health().or_else(|_| self.cloud_health())
    }

    /// Opens on a read of AWS that has only just been answered.
    pub fn require_fresh_cloud(&self) -> Gate {
        self.require_cloud_within(Duration::ZERO)
    }

    pub(super) fn require_cloud_within(&self, slack: Duration) -> Gate {
        let cloud = self.cloud()?;
        let is_fresh = self.now.duration_since(cloud.answered) <= FRESH + cloud.took() + slack;
        if is_fresh { Ok(()) } else { self.wait_for_read() }
    }

    fn wait_for_read<T>(&self) -> Gate<T> {
        self.scratch.borrow_mut().notes.needs.cloud_read = true;
        match self.world.cloud_error {
            Some(error) => wait(WaitKind::Outage, On::OwnWork, format!("AWS to answer: {error}")),
            None => wait(WaitKind::Call, On::OwnWork, "a fresh read of AWS"),
        }
    }

    /// Has AWS read more often, if that is where the end of a wait will show.
    pub(super) fn poll(&self, on: &On) {
        let is_due = match on {
            On::Aws => true,
            On::Boot(role, instance) => !self.is_booting(*role, instance.as_ref()),
            On::AwsOnceIdle | On::Watch | On::Time | On::OwnWork => false,
        };
        self.scratch.borrow_mut().notes.needs.expects_cloud_change |= is_due;
    }

    /// Whether the watch shows that the new instance's node is not up yet.
    fn is_booting(&self, role: Role, instance: Option<&InstanceId>) -> bool {
        let Some(kube) = self.health().ok().and_then(|health| health.kube).filter(|_| role.has_nodes()) else {
            return false;
        };
        if let Some(instance) = instance {
            return !kube.host(instance).is_some_and(|host| host.node.ready);
        }
        // A node that no group lists yet may be the replacement. One that stays so, as Karpenter's do, is not.
        self.world.cloud.is_none_or(|cloud| {
            let is_unlisted = |id: &&InstanceId| {
                !self.roll.updates.contains_key(id)
                    && cloud.value.fleet.groups().all(|group| group.instances.get(id).is_none())
            };
            let joined =
                kube.cache.newcomers().filter(is_unlisted).map(|id| self.first_seen(Condition::Joined(id.clone())));
            joined.max().is_none_or(|at| cloud.asked >= after(at, TO_BE_LISTED))
        })
    }
}
