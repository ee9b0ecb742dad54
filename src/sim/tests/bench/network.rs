//! A network with the latency and the lag of a real one, which counts the calls to AWS.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use crate::ports::EffectError;
use crate::roll::action::{CloudAction, Eviction};
use crate::roll::ids::GroupName;
use crate::roll::time::Duration;
use crate::roll::world::CloudScope;
use crate::sim::Meter;
use crate::sim::ports::{Network, Service, Sim};
use crate::sim::world::Effect;

pub const LONGEST_LAG: Duration = Duration::from_secs(5);

pub struct Lifelike {
    pub meter: Meter,
    pub aws_reads: Cell<usize>,
    pub aws_writes: Cell<usize>,
    groups: usize,
    hooks_read: RefCell<BTreeMap<GroupName, tokio::time::Instant>>,
    rng: RefCell<fastrand::Rng>,
}

impl Lifelike {
    pub fn new(groups: usize) -> Self {
        let (meter, aws_reads, aws_writes, hooks_read) = Default::default();
        Self { meter, aws_reads, aws_writes, groups, hooks_read, rng: RefCell::new(fastrand::Rng::with_seed(1)) }
    }

    fn millis(&self, range: std::ops::Range<i64>) -> Duration {
        Duration::from_millis(self.rng.borrow_mut().i64(range))
    }

    /// The adapter keeps a group's lifecycle hooks for 15 minutes.
    fn reads_hooks(&self, group: &GroupName) -> bool {
        let mut read = self.hooks_read.borrow_mut();
        let is_due = read.get(group).is_none_or(|at| at.elapsed().as_secs() >= 900);
        read.extend(is_due.then(|| (group.clone(), tokio::time::Instant::now())));
        is_due
    }
}

#[async_trait::async_trait(?Send)]
impl Network for Lifelike {
    async fn deliver(&self, sim: &Sim, effect: Effect) -> Result<Eviction, EffectError> {
        use CloudAction::*;
        let calls = match effect {
            // These come with a tag.
            Effect::Cloud(
                RaiseDesired { .. } | Suspend { .. } | Resume { .. } | RaiseMax { .. } | RestoreMax { .. },
            ) => 2,
            Effect::Cloud(_) => 1,
            _ => 0,
        };
        self.aws_writes.update(|count| count + calls);
        self.meter.deliver(sim, effect).await
    }

    /// As `src/aws` makes them for groups that launch `$Latest`: a page of groups and one of templates for every 100
    /// groups, a call for every 200 instances, two to tell whether a group can launch, and one for anything else.
    fn note_cloud_read(&self, scope: &CloudScope) {
        let fleet = 2 * self.groups.div_ceil(100) + scope.machines.len().div_ceil(200);
        let hooks = scope.details.iter().filter(|group| self.reads_hooks(group)).count();
        let others = scope.targets.len() + scope.failures.len() + scope.warm_pools.len() + scope.launch_settings.len();
        self.aws_reads.update(|count| count + fleet + hooks + 2 * scope.launchability.len() + others);
    }

    fn round_trip(&self, service: Service) -> Duration {
        self.millis(if service == Service::Cloud { 200..800 } else { 10..60 })
    }

    fn time_to_sync(&self) -> Option<Duration> {
        Some(self.millis(0..1000))
    }

    fn lag(&self, service: Service) -> Duration {
        match service {
            Service::Cloud => LONGEST_LAG.mul_f64(self.rng.borrow_mut().f64()),
            Service::Cluster => Duration::from_millis(100),
        }
    }
}
