//! When a controller acts unasked: to go on with a roll that was running, or to start one.

use super::controller::{ClusterController, Task};
use super::drift::DriftWatcher;
use crate::app::failure::Failure;
use crate::app::process::runner_name;
use crate::app::socket::Verb;
use crate::config::Settings;
use crate::config::daemon::ClusterSettings;
use crate::journal::Store;
use crate::ports::{Journal, LEASE_DURATION};
use crate::roll::actor::Actor;
use crate::roll::state::Status;
use crate::roll::time::Timestamp;

impl ClusterController {
    /// Watches for drift until there is something to do.
    pub async fn own_task(
        &self,
        store: &Store,
        cluster: &ClusterSettings,
        watcher: &mut DriftWatcher,
        not_before: Timestamp,
    ) -> Result<Task, Failure> {
        let task = |verb, settings| Ok(Task { verb, by: Actor::Daemon, settings, roll: None, reply: None });
        loop {
            let now = self.now();
            let (may_act, opens) = (now >= not_before, cluster.next_opening(now));
            let may_start = may_act && cluster.auto && opens <= now;
            let (status, awaits_window) = self.board.borrow().roll.as_ref().map_or((None, false), |roll| {
                (Some(roll.status()), roll.halt().is_none() && roll.paused_by() == Some(&Actor::WindowEnd))
            });
            let is_due =
                cluster.auto && status.is_none_or(Status::is_final) && watcher.is_steady && !watcher.stale.is_empty();
            if may_act && status.is_some_and(Status::is_active) {
                let Some(runner) = self.other_runner(store).await else {
                    return task(Verb::Resume, Settings::default());
                };
                self.catch_up(store).await?;
                self.publish(|view| view.held_back = Some(format!("{runner} is running this roll")));
                continue;
            } else if may_start && awaits_window {
                return task(Verb::Resume, Settings::default());
            } else if is_due && let Some(group) = self.history(store)?.aborted_among(&watcher.stale) {
                let why =
                    format!("the roll of {group} to this target was aborted; change the target, or roll it by hand");
                self.handle.view.send_modify(|view| view.held_back = Some(why));
            } else if is_due && may_start {
                return task(Verb::Roll, cluster.settings.clone());
            }
            if now >= watcher.due {
                let drift = watcher.look(self, cluster).await;
                self.catch_up(store).await?;
                let (found, is_current) = (drift.as_ref().ok().cloned(), drift.is_ok() && watcher.stale.is_empty());
                self.publish(|view| {
                    (view.drift, view.held_back) =
                        (found.or(view.drift.take()), view.held_back.take().filter(|_| !is_current))
                });
                if may_act || drift.is_err() {
                    self.note_trouble(drift.err());
                }
            } else {
                let wake = [watcher.due, not_before, opens].into_iter().filter(|at| *at > now).min().unwrap_or(now);
                tokio::time::sleep(wake.duration_since(now).unsigned_abs()).await;
            }
        }
    }

    /// A runner on another machine that still renews the roll's Lease.
    async fn other_runner(&self, store: &Store) -> Option<String> {
        let direct = self.direct().await.ok()?.filter(|_| store.is_shared())?;
        let before = direct.roll_lease().await.ok()?.filter(|lease| lease.holder.runner != runner_name())?;
        tokio::time::sleep(LEASE_DURATION.unsigned_abs()).await;
        direct.roll_lease().await.ok()?.filter(|lease| *lease != before).map(|lease| lease.holder.runner)
    }
}
