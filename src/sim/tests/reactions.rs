//! How long the runner goes on waiting for something that has happened, and that its reads would show.
//!
//! Once a second, what it says that it waits for is held against the simulator's truth.

use std::collections::BTreeMap;

use super::referee::{Check, claims, is_available};
use super::trial::{Trial, sleep};
use crate::roll::balancing::TargetState;
use crate::roll::decide::Waiting;
use crate::roll::fleet::Lifecycle;
use crate::roll::ids::InstanceId;
use crate::roll::state::{Phase, Roll};
use crate::roll::time::{Duration, Timestamp};
use crate::roll::wait::{Subject, WaitKind};
use crate::roll::world::Machine as Power;
use crate::sim::world::World;

/// The slowest poll for a change that is due takes 8 s, and the rate limit may add 3 s. An idle poll takes 30 s.
const OUTLIER: Duration = Duration::from_secs(14);

impl Trial {
    /// Never returns. It panics at an outlier.
    pub async fn watch_reactions(&self) {
        let mut since = BTreeMap::<(InstanceId, WaitKind), Timestamp>::new();
        loop {
            sleep(1.0).await;
            let (needless, now) = (self.needless_waits(), self.now());
            since = needless.into_iter().map(|wait| (wait.clone(), since.get(&wait).copied().unwrap_or(now))).collect();
            let mut referee = self.network.referee.borrow_mut();
            for ((id, kind), since) in &since {
                let settle = if *kind == WaitKind::Health { referee.strategy.settle } else { Duration::ZERO };
                let late = now.duration_since(*since) - referee.cloud_lag - referee.watch_lag - settle;
                let slowest = referee.slowest_reactions.entry(*kind).or_default();
                *slowest = late.max(*slowest);
                referee.score.check(Check::Prompt, None, late <= OUTLIER, || format!("{id} still waits for {kind:?}"));
            }
        }
    }

    /// Those that are over in truth, while the runner is free to see that.
    fn needless_waits(&self) -> Vec<(InstanceId, WaitKind)> {
        let (board, world, weather) = (self.board.borrow(), self.world(), self.network.weather.borrow());
        let (board, sharing) = (board.borrow(), &self.network.sharing);
        let is_blind = weather.throttling > 0.0
            || weather.cloud_error.is_some()
            || weather.cluster_error.is_some()
            || weather.watch_silent_since.is_some()
            || sharing.is_away.get()
            || sharing.delay.get() > 0.0
            || !self.has_runner();
        let Some(roll) = board.roll.as_ref().filter(|_| !is_blind) else { return Vec::new() };
        let of_updates = board.waits.iter().filter_map(|(subject, wait)| match subject {
            Subject::Update(id) if wait.kind != WaitKind::Turn => Some((id, wait)),
            _ => None,
        });
        let (over, real): (Vec<_>, Vec<_>) = of_updates.partition(|(id, wait)| self.is_over(&world, roll, id, wait));
        // Nothing needs the end of an instance that has been replaced, for as long as others are getting on.
        let is_replaced = |id: &InstanceId| roll.updates[id].replaces_first();
        let matters =
            |id, kind| kind != WaitKind::Shutdown || !is_replaced(id) || real.iter().all(|(_, wait)| wait.kind == kind);
        over.into_iter().filter(|(id, wait)| matters(id, wait.kind)).map(|(id, wait)| (id.clone(), wait.kind)).collect()
    }

    fn is_over(&self, world: &World, roll: &Roll, id: &InstanceId, wait: &Waiting) -> bool {
        let (Ok(machine), Some(update)) = (world.find_machine(id), roll.updates.get(id)) else { return false };
        let (old, is_draining) = (&world.machines[machine], matches!(update.phase, Phase::Draining { .. }));
        let serves = |new: usize| {
            let (truth, group) = (&world.machines[new], &world.groups[old.group]);
            is_available(world, new)
                && truth.is_powered()
                && truth.version == group.version
                && truth.lifecycle == Some(Lifecycle::InService)
                && (!group.spec.has_balancer || truth.target == Some(TargetState::Healthy))
        };
        let is_replaced = || update.replacement().and_then(|new| world.find_machine(new).ok()).is_some_and(serves);
        let is_launched = || {
            let (journal, first) = (self.network.journal.borrow(), self.network.referee.borrow().originals);
            let claims = claims(&journal);
            let is_free =
                |id| !claims.contains_key(id) && !roll.released.contains(id) && !roll.updates.contains_key(id);
            let mut launched =
                world.members(old.group).filter(|(new, it)| *new >= first && it.wanted_at > roll.started);
            launched.any(|(new, truth)| serves(new) && is_free(&truth.id))
        };
        match wait.kind {
            // Where the replacement comes second, the end of the old instance matters once the new one is up.
            WaitKind::Shutdown => {
                old.power == Power::Terminated && (update.replaces_first() || is_replaced() || is_launched())
            }
            WaitKind::Launch => is_launched(),
            WaitKind::Health => !update.is_undoing() && is_replaced(),
            WaitKind::Drain if is_draining => {
                world.pods_on(machine).all(|pod| pod.workload.is_none())
                    && world.attachments.values().all(|(host, _)| *host != machine)
            }
            // After a put-back no read can tell, so the delay is sat out.
            WaitKind::Balancer if is_draining => old.target.is_none() && !roll.ledger.rejoined.contains(id),
            _ => false,
        }
    }
}
