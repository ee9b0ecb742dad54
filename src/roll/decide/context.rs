//! What a step may look at, and how it asks for what it cannot see yet.

use std::cell::RefCell;

use super::Memory;
use super::step::{Flow, Step};
use super::stopwatch::Condition;
use crate::roll::fleet::{Group, Instance, Role};
use crate::roll::health::{HealthChecker, KubeSnapshot};
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::state::Roll;
use crate::roll::time::{Duration, READ_LAG, Timestamp, after};
use crate::roll::wait::{Subject, WaitKind};
use crate::roll::world::{CloudView, GroupDetail, InspectionScope, Machine, Needs, Timed, World};

/// How old a read may be when a destructive step rests on it, besides the time that reading takes.
const FRESH: Duration = Duration::from_secs(1);
/// A cloud read older than this supports no decision at all.
const USABLE: Duration = Duration::from_secs(45);

/// What steps write to while they only read the roll.
pub struct Scratch<'a> {
    pub memory: &'a mut Memory,
    pub needs: Needs,
    pub wake_at: Option<Timestamp>,
}

pub struct Context<'a, 'scratch> {
    pub roll: &'a Roll,
    pub world: &'a World<'a>,
    pub now: Timestamp,
    pub scratch: &'a RefCell<Scratch<'scratch>>,
}

/// The nodes that a live read must cover.
pub struct Focus<'a> {
    pub instance: &'a InstanceId,
    pub partner: Option<&'a InstanceId>,
    pub control_plane: bool,
}

fn earliest(slot: &mut Option<Timestamp>, time: Timestamp) {
    *slot = Some(slot.map_or(time, |known| known.min(time)));
}

impl<'a> Context<'a, '_> {
    pub fn cloud(&self) -> Flow<&'a Timed<CloudView>> {
        self.world
            .cloud
            .filter(|cloud| self.now.duration_since(cloud.answered) <= USABLE)
            .ok_or_else(|| self.await_cloud_read(self.now))
    }

    pub fn group(&self, name: &GroupName) -> Flow<&'a Group> {
        let group = self.cloud()?.value.fleet.group(name);
        group.ok_or_else(|| Step::wait(WaitKind::Outage, format!("AWS to list group {name} again")))
    }

    pub fn detail(&self, group: &GroupName) -> Flow<&'a GroupDetail> {
        self.scratch.borrow_mut().needs.scope.details.insert(group.clone());
        self.cloud()?.value.details.get(group).ok_or_else(|| self.await_cloud_read(self.now))
    }

    pub fn warm_pool(&self, group: &GroupName) -> Flow<&'a Vec<Instance>> {
        self.scratch.borrow_mut().needs.scope.warm_pools.insert(group.clone());
        self.cloud()?.value.warm_pools.get(group).ok_or_else(|| self.await_cloud_read(self.now))
    }

    pub fn machine(&self, instance: &InstanceId) -> Flow<Machine> {
        self.scratch.borrow_mut().needs.scope.machines.insert(instance.clone());
        self.cloud()?.value.machines.get(instance).copied().ok_or_else(|| self.await_cloud_read(self.now))
    }

    /// What the group's newest failed launch says, if it came after `since`.
    pub fn launch_failure(&self, group: &GroupName, since: Timestamp) -> Flow<Option<&'a str>> {
        self.scratch.borrow_mut().needs.scope.failures.insert(group.clone());
        let failure = self.cloud()?.value.failures.get(group).ok_or_else(|| self.await_cloud_read(self.now))?;
        // The activity's time is AWS's, and ours may be a little off.
        let recent = failure.as_ref().filter(|failure| after(failure.at, Duration::from_mins(1)) >= since);
        Ok(recent.map(|failure| failure.message.as_str()))
    }

    pub fn expect_cloud_change(&self) {
        self.scratch.borrow_mut().needs.expects_cloud_change = true;
    }

    /// For a change in AWS that matters only once the instance has a Ready node, which the watch will show.
    pub fn expect_cloud_change_unless_booting(&self, role: Role, instance: Option<&InstanceId>) {
        let Some(kube) = self.health().ok().and_then(|health| health.kube).filter(|_| role.has_nodes()) else {
            return self.expect_cloud_change();
        };
        match instance {
            Some(instance) if kube.host(instance).is_some_and(|host| host.node.ready) => self.expect_cloud_change(),
            Some(_) => {}
            None => {
                let Some(cloud) = self.world.cloud else { return };
                let is_stranger =
                    |id: &&InstanceId| cloud.value.fleet.groups().all(|group| group.instances.get(id).is_none());
                let joined =
                    kube.cache.newcomers().filter(is_stranger).map(|id| self.first_seen(Condition::Joined(id.clone())));
                // A node of no group, such as Karpenter's, stays a stranger.
                if joined.max().is_some_and(|at| cloud.asked < after(at, READ_LAG)) {
                    self.expect_cloud_change();
                }
            }
        }
    }

    fn await_cloud_read(&self, at: Timestamp) -> Step {
        earliest(&mut self.scratch.borrow_mut().needs.cloud_read_at, at);
        match self.world.cloud_error {
            Some(error) => Step::wait(WaitKind::Outage, format!("AWS to answer: {error}")),
            None => Step::wait(WaitKind::Call, "a fresh read of AWS"),
        }
    }

    /// Opens once the cloud read is sure to show whatever had happened by `time`.
    pub fn cloud_shows(&self, time: Timestamp) -> Flow<()> {
        let sure = after(time, READ_LAG);
        if self.cloud()?.asked >= sure { Ok(()) } else { Err(self.await_cloud_read(sure)) }
    }

    /// Opens once cloud reads have shown the condition for longer than they can lag.
    pub fn persists(&self, condition: Condition) -> Flow<()> {
        self.expect_cloud_change();
        self.cloud_shows(self.since(condition))
    }

    pub fn fresh_cloud(&self) -> Flow<()> {
        self.cloud_within(Duration::ZERO)
    }

    fn cloud_within(&self, slack: Duration) -> Flow<()> {
        let cloud = self.cloud()?;
        let fresh = self.now.duration_since(cloud.answered) <= FRESH + cloud.took() + slack;
        if fresh { Ok(()) } else { Err(self.await_cloud_read(self.now)) }
    }

    pub fn since(&self, condition: Condition) -> Timestamp {
        self.scratch.borrow_mut().memory.stopwatches.since(condition, self.now)
    }

    pub fn first_seen(&self, condition: Condition) -> Timestamp {
        self.scratch.borrow_mut().memory.stopwatches.first_seen(condition, self.now)
    }

    /// Whether the condition, which holds now, has held for `span`.
    pub fn has_held(&self, condition: Condition, span: Duration) -> bool {
        self.has_come(after(self.since(condition), span))
    }

    pub fn has_come(&self, time: Timestamp) -> bool {
        if self.now < time {
            earliest(&mut self.scratch.borrow_mut().wake_at, time);
        }
        self.now >= time
    }

    pub fn is_overdue(&self, subject: &Subject, kind: WaitKind) -> bool {
        let Some(deadline) = self.roll.deadlines.get(subject).and_then(|waits| waits.get(&kind)) else { return false };
        // A deadline that an earlier process set stands, but this one first gets a proper look.
        let watching_since = self.since(Condition::Deciding);
        let first_look = after(watching_since, READ_LAG.saturating_add(self.roll.strategy.settle));
        self.has_come(if deadline.since < watching_since { deadline.at.max(first_look) } else { deadline.at })
    }

    /// Judges by the cloud alone.
    pub fn cloud_health(&self) -> Flow<HealthChecker<'a>> {
        Ok(HealthChecker {
            fleet: &self.cloud()?.value.fleet,
            kube: None,
            etcd: &self.roll.etcd,
            roll: Some(self.roll),
        })
    }

    /// Judges by the cloud and the watch cache. An API that is away opens no gate.
    pub fn health(&self) -> Flow<HealthChecker<'a>> {
        let health = self.cloud_health()?;
        if self.roll.strategy.cloud_only {
            return Ok(health);
        }
        match &self.world.cluster {
            Ok((cache, api)) if self.roll.identity.as_ref() == Some(&api.identity) => {
                Ok(HealthChecker { kube: Some(KubeSnapshot { cache, api, live: None }), ..health })
            }
            Ok(_) => Err(Step::wait(WaitKind::Outage, "the right Kubernetes cluster")),
            Err(error) => Err(Step::wait(WaitKind::Outage, format!("the Kubernetes API: {error}"))),
        }
    }

    /// Runs a check on the cache, then again on a live read, and returns what the live one found.
    pub fn confirmed<T>(&self, focus: &Focus<'_>, check: impl Fn(&HealthChecker<'a>) -> Flow<T>) -> Flow<T> {
        let cached = self.health()?;
        let found = check(&cached)?;
        let earlier = self.world.inspections.get(focus.instance);
        // Asked for now, so that both reads run side by side.
        let cloud_is_fresh =
            if focus.control_plane { self.cloud_within(earlier.map_or(Duration::ZERO, Timed::took)) } else { Ok(()) };
        let Some(kube) = cached.kube else { return cloud_is_fresh.map(|()| found) };

        let members = cached
            .fleet
            .with_role(Role::ControlPlane)
            .filter(|_| focus.control_plane)
            .flat_map(|group| group.instances.live());
        // Proving that an instance has no Node takes a list of all nodes, so that is not asked in vain.
        let may_have_node = |id: &&InstanceId| {
            let update = self.roll.updates.get(id).or_else(|| self.roll.open_claim(id));
            let role = update.and_then(|update| self.roll.groups.get(&update.group)).map(|run| run.role);
            role.is_none_or(Role::has_nodes) && !self.roll.updates.get(id).is_some_and(|update| update.gone)
        };
        let wanted =
            members.map(|member| &member.id).chain(focus.partner).chain([focus.instance]).filter(may_have_node);
        let scope: InspectionScope =
            wanted.map(|id| (id.clone(), kube.cache.host(id).map(|host| host.node.name.clone()))).collect();
        let read_again = |reason: Step| {
            if earlier.is_none_or(|earlier| self.has_come(after(earlier.answered, FRESH / 4)))
                || reason.waits_for(WaitKind::Call)
            {
                self.scratch.borrow_mut().needs.inspections.insert(focus.instance.clone(), scope.clone());
            }
            reason
        };
        let slack = self.cloud()?.took();
        let is_fresh = |read: &&Timed<_>| {
            self.now.duration_since(read.answered) <= FRESH + read.took() + slack
                && self.last_node_call(focus.instance).is_none_or(|at| read.asked >= at)
        };
        let live = match earlier.filter(is_fresh).map(|read| &read.value) {
            Some(Ok(live)) if scope.keys().all(|id| live.covers.contains(id)) => live,
            Some(Err(error)) => {
                return Err(read_again(Step::wait(WaitKind::Outage, format!("the Kubernetes API: {error}"))));
            }
            _ => return Err(read_again(Step::wait(WaitKind::Call, "a live read of Kubernetes"))),
        };
        cloud_is_fresh?;
        check(&HealthChecker { kube: Some(KubeSnapshot { live: Some(live), ..kube }), ..cached }).map_err(|step| {
            match step {
                Step::Wait(ref wait) if wait.kind != WaitKind::Call => read_again(step),
                other => other,
            }
        })
    }
}
