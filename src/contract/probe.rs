//! Acts on one scratch group, and watches what comes of it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::ports::{Cloud, EffectError};
use crate::roll::action::CloudAction;
use crate::roll::fleet::{Group, Instance, Lifecycle};
use crate::roll::ids::{GroupName, InstanceId, RollId};
use crate::roll::read::ReadError;
use crate::roll::text::list;
use crate::roll::world::{CloudScope, CloudView};

/// An error says what was seen instead.
pub type Seen<T = ()> = Result<T, String>;

#[derive(Clone, Copy)]
pub struct Patience {
    /// How long something that should happen may take.
    pub timeout: Duration,
    /// How long something that should not happen is watched for.
    pub watch: Duration,
}

pub struct Probe<'a> {
    pub cloud: &'a dyn Cloud,
    pub group: GroupName,
    pub patience: Patience,
}

/// One read of the group.
pub struct Look {
    pub group: Group,
    pub warm: Vec<Instance>,
    /// The healthy targets of its load balancer.
    pub serving: Vec<InstanceId>,
}

impl Look {
    pub fn state_of(&self, id: &InstanceId) -> Option<&Lifecycle> {
        self.group.instances.get(id).map(|instance| &instance.lifecycle)
    }

    pub fn in_service(&self) -> impl Iterator<Item = &InstanceId> {
        self.group.instances.iter().filter(|it| it.lifecycle == Lifecycle::InService).map(|it| &it.id)
    }

    fn describe(&self) -> String {
        let instances = list(self.group.instances.iter().map(|it| format!("{} {}", it.id, it.lifecycle)));
        format!("desired capacity {}, instances [{instances}]", self.group.desired)
    }
}

impl Probe<'_> {
    pub fn roll(&self) -> RollId {
        "check".into()
    }

    /// Repeats the call while AWS turns it away for now.
    pub async fn try_act(&self, action: CloudAction) -> Result<(), EffectError> {
        let deadline = Instant::now() + self.patience.timeout;
        loop {
            match self.cloud.act(&self.roll(), &action).await {
                Err(EffectError::NotApplied(_)) if Instant::now() < deadline => self.pause().await,
                result => return result,
            }
        }
    }

    pub async fn act(&self, action: CloudAction) -> Seen {
        self.try_act(action).await.map_err(|error| error.to_string())
    }

    /// Waits for a read in which `find` finds something.
    pub async fn until<T>(&self, what: &str, find: impl Fn(&Look) -> Option<T>) -> Seen<T> {
        let deadline = Instant::now() + self.patience.timeout;
        loop {
            let look = self.look().await;
            if let Some(found) = look.as_ref().ok().and_then(&find) {
                return Ok(found);
            } else if Instant::now() >= deadline {
                return Err(format!(
                    "waited in vain for {what}: {}",
                    look.map_or_else(|why| why, |look| look.describe())
                ));
            }
            self.pause().await;
        }
    }

    pub async fn until_true(&self, what: &str, holds: impl Fn(&Look) -> bool) -> Seen {
        self.until(what, |look| holds(look).then_some(())).await
    }

    /// Every read for a while must agree. One that is behind can only show what has not happened yet.
    pub async fn never(&self, what: &str, has_happened: impl Fn(&Look) -> bool) -> Seen {
        let end = Instant::now() + self.patience.watch;
        loop {
            let is_last = Instant::now() >= end;
            if let Some(seen) = self.until("a read", |look| Some(has_happened(look).then(|| look.describe()))).await? {
                return Err(format!("{what}: {seen}"));
            } else if is_last {
                return Ok(());
            }
            self.pause().await;
        }
    }

    async fn pause(&self) {
        sleep((self.patience.watch / 30).clamp(Duration::from_millis(100), Duration::from_secs(5))).await;
    }

    async fn look(&self) -> Seen<Look> {
        let read = async |scope| self.cloud.read(&scope).await.map_err(|error: ReadError| error.to_string());
        let group_in = |view: &CloudView| view.fleet.group(&self.group).cloned().ok_or("the group is not listed");
        let mut view = read(CloudScope::default()).await?;
        let Group { balancers, has_warm_pool, .. } = group_in(&view)?;
        if has_warm_pool || !balancers.is_empty() {
            let warm_pools = has_warm_pool.then(|| self.group.clone()).into_iter().collect();
            view = read(CloudScope { targets: balancers, warm_pools, ..CloudScope::default() }).await?;
        }
        let targets =
            view.targets.values().flat_map(|targets| targets.states.keys().filter(|id| targets.is_healthy(id)));
        Ok(Look {
            serving: targets.cloned().collect(),
            group: group_in(&view)?,
            warm: view.warm_pools.remove(&self.group).unwrap_or_default(),
        })
    }
}
