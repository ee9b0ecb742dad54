//! Live reads: asking the API server itself before a destructive step.
//!
//! The watch cache can be behind without any sign of it. It is good enough to say "not yet", which is most answers,
//! but a "go ahead" must be repeated on a live read of the nodes that it rests on.

use super::context::Context;
use super::reads::FRESH;
use super::step::{Block, Ensured, Gate, On, Step, wait};
use super::stopwatch::Condition;
use crate::roll::action::Call;
use crate::roll::fleet::Role;
use crate::roll::health::{HealthChecker, KubeSnapshot};
use crate::roll::ids::InstanceId;
use crate::roll::read::{ReadError, Timed};
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::wait::WaitKind;
use crate::roll::world::{Inspection, InspectionScope};

/// Proving the cache current takes up to this long, and a read of AWS from just before still counts as fresh after it.
const SYNC_TAKES: Duration = Duration::from_millis(1500);

/// As long as most pods may take to stop.
const SYNC_AHEAD: Duration = Duration::from_secs(30);

/// The nodes that a check rests on.
pub struct LiveScope<'a> {
    pub instance: &'a InstanceId,
    /// Its replacement, or the instance that it was to replace.
    pub partner: Option<&'a InstanceId>,
    /// Every control-plane member too, and a fresh read of AWS.
    pub control_plane: bool,
}

impl<'a> Context<'a> {
    /// Runs a check on the cache, then again on a live read, and returns what the second found.
    pub fn check_live<T>(&self, scope: &LiveScope<'_>, check: impl Fn(&HealthChecker<'a>) -> Ensured<T>) -> Ensured<T> {
        let cached = self.health()?;
        let found = check(&cached)?;
        let latest = self.world.inspections.get(scope.instance);
        // Asked for before the live read is waited for, so that both run side by side.
        let slack = latest.map_or(Duration::ZERO, Timed::took)
            + self.fresh_sync().map_or(Duration::ZERO, Timed::took).min(SYNC_TAKES);
        let fresh_cloud = if scope.control_plane { self.require_cloud_within(slack) } else { Ok(()) };
        let Some(kube) = cached.kube else { return Ok(fresh_cloud.map(|()| found)?) };

        let nodes = self.nodes_to_read(&cached, scope);
        let read_again = |step: Step| {
            // A live read that said no is repeated after a pause, so as not to hammer the API server.
            if latest.is_none_or(|read| self.has_come(after(read.answered, FRESH / 4)))
                || step.is_wait_for(WaitKind::Call)
            {
                self.scratch.borrow_mut().notes.needs.inspections.insert(scope.instance.clone(), nodes.clone());
            }
            step
        };
        let live = self.fresh_inspection(scope.instance, &nodes).map_err(read_again)?;
        fresh_cloud?;
        check(&HealthChecker { kube: Some(KubeSnapshot { live: Some(live), ..kube }), ..cached }).map_err(|step| {
            let is_refused = matches!(&step, Step::Block(Block::Wait(wait)) if wait.kind != WaitKind::Call);
            if is_refused { read_again(step) } else { step }
        })
    }

    /// For a check on a live read that also counts nodes in the cache: opens once the cache has just been proved
    /// current. A watch that has fallen silent looks the same as a cluster in which nothing has changed.
    pub fn require_current_cache(&self, health: &HealthChecker<'_>) -> Gate {
        // The proof takes a second, so it is not asked for until everything else has passed on the cache.
        if health.kube.is_none_or(|kube| kube.live.is_none()) {
            return Ok(());
        }
        self.require_synced_cache()
    }

    /// The same for a conclusion that rests on the cache alone.
    pub fn require_synced_cache(&self) -> Gate {
        match self.fresh_sync().map(|sync| &sync.value) {
            Some(Ok(())) => Ok(()),
            Some(Err(error)) => wait(WaitKind::Outage, On::OwnWork, format!("the Kubernetes API: {error}")),
            None => {
                self.scratch.borrow_mut().notes.needs.cache_sync = true;
                wait(WaitKind::Call, On::OwnWork, "the watch of Kubernetes to show that it is current")
            }
        }
    }

    /// Whether the cache has been proved to hold every change up to `time`.
    pub fn is_cache_as_of(&self, time: Timestamp) -> bool {
        self.world.cache_sync.is_some_and(|sync| sync.value.is_ok() && sync.asked >= time)
    }

    /// For a wait after which a drain can begin at once. Keeping the cache proved meanwhile saves that drain a second.
    /// A wait that drags on is not worth the requests.
    pub fn sync_ahead(&self, instance: &InstanceId) {
        let is_due = || self.world.cache_sync.is_none_or(|sync| self.has_come(after(sync.asked, FRESH)));
        if !self.has_held(Condition::NearlyOver(instance.clone()), SYNC_AHEAD) && is_due() {
            self.scratch.borrow_mut().notes.needs.cache_sync = true;
        }
    }

    /// It lasts long enough for the live read to be made again.
    fn fresh_sync(&self) -> Option<&'a Timed<Result<(), ReadError>>> {
        let slack = || self.world.inspections.values().map(Timed::took).max().unwrap_or_default();
        let is_fresh = |age: Duration| age <= FRESH || age <= FRESH + slack();
        self.world.cache_sync.filter(|sync| is_fresh(self.now.duration_since(sync.answered)))
    }

    fn nodes_to_read(&self, health: &HealthChecker<'_>, scope: &LiveScope<'_>) -> InspectionScope {
        let groups = health.fleet.with_role(Role::ControlPlane).filter(|_| scope.control_plane);
        let members = groups.flat_map(|group| group.instances.live()).map(|member| &member.id);
        // Proving that an instance has no Node takes a list of all nodes, so that is not asked in vain.
        let may_have_node = |id: &&InstanceId| {
            let update = self.roll.updates.get(id).or_else(|| self.roll.open_claim(id));
            let role = update.and_then(|update| self.roll.groups.get(&update.group)).map(|group| group.role);
            role.is_none_or(Role::has_nodes) && !self.roll.is_gone(id)
        };
        let instances = members.chain(scope.partner).chain([scope.instance]).filter(may_have_node);
        instances.map(|id| (id.clone(), health.host(id).map(|host| host.node.name.clone()))).collect()
    }

    /// The live read made for the instance, if it is new, covers the nodes, and began after the roll's own last
    /// change to the node or its pods.
    fn fresh_inspection(&self, instance: &InstanceId, nodes: &InspectionScope) -> Ensured<&'a Inspection> {
        let slack = self.cloud()?.took();
        let changes = [Call::Marks(instance.clone()), Call::Evict(instance.clone())];
        let is_fresh = |read: &&Timed<_>| {
            self.now.duration_since(read.answered) <= FRESH + read.took() + slack
                && changes
                    .iter()
                    .filter_map(|call| self.roll.ledger.attempt(call))
                    .all(|change| read.asked >= change.at)
        };
        match self.world.inspections.get(instance).filter(is_fresh).map(|read| &read.value) {
            Some(Ok(live)) if nodes.keys().all(|id| live.covers.contains(id)) => Ok(live),
            Some(Err(error)) => wait(WaitKind::Outage, On::OwnWork, format!("the Kubernetes API: {error}")),
            _ => wait(WaitKind::Call, On::OwnWork, "a live read of Kubernetes"),
        }
    }
}
