//! When the daemon acts unasked: to go on with a roll that has lost its runner or whose window has opened,
//! or to start one for drift. It never ends an operator's pause or a halt, and never repeats a roll that was
//! aborted or has retreated.

use std::time::Duration;

use super::context::{ClusterContext, QueuedCommand};
use super::drift::DriftWatcher;
use super::takeover::{self, OtherRunner};
use crate::app::failure::Failure;
use crate::app::process::runner_name;
use crate::config::Settings;
use crate::config::daemon::ClusterSettings;
use crate::journal::Store;
use crate::ports::Journal;
use crate::roll::admit::{Command, awaits_window};
use crate::roll::state::{Roll, Status};
use crate::roll::time::Timestamp;

/// Between looks at a roll that another runner may have.
const RECHECK: Duration = Duration::from_secs(5);

/// Watches for drift until there is something to do, which is no earlier than `not_before`.
pub async fn next_command(
    context: &ClusterContext,
    store: &Store,
    cluster: &ClusterSettings,
    watcher: &mut DriftWatcher,
    not_before: Timestamp,
) -> Result<QueuedCommand, Failure> {
    let resume = || Ok(QueuedCommand::of_the_daemon(Command::Resume, Settings::default()));
    loop {
        let now = context.now();
        let (may_act, opens) = (now >= not_before, cluster.next_opening(now));
        let may_start = may_act && cluster.auto && opens <= now;
        let status = context.board.borrow().roll.as_ref().map(Roll::status);
        let has_drift =
            cluster.auto && status.is_none_or(Status::is_final) && watcher.is_steady && !watcher.stale.is_empty();
        if may_act && status.is_some_and(Status::is_active) {
            let Some(other) = other_runner(context, store).await else { return resume() };
            context.hold_back(other.to_string());
            // Finding a runner alive has taken long enough.
            if !matches!(other, OtherRunner::Alive(_)) {
                tokio::time::sleep(RECHECK).await;
            }
            context.catch_up(store).await?;
            if !context.board.borrow().roll.as_ref().is_some_and(|roll| roll.status().is_active()) {
                watcher.forget();
                context.publish(|view| view.held_back = None);
            }
            continue;
        } else if may_start && context.board.borrow().roll.as_ref().is_some_and(awaits_window) {
            return resume();
        } else if has_drift && let Some(group) = context.history(store)?.rejected_among(&watcher.stale) {
            context.hold_back(format!(
                "a roll of {group} has retreated from this target; change the target, or roll it by hand"
            ));
        } else if has_drift && let Some(group) = context.history(store)?.aborted_among(&watcher.stale) {
            context.hold_back(format!(
                "the roll of {group} to this target was aborted, or skipped a node; change the target, or roll it by hand"
            ));
        } else if has_drift && may_start {
            return Ok(QueuedCommand::of_the_daemon(Command::Roll, cluster.settings.clone()));
        }
        if now >= watcher.due {
            let drift = watcher.look(context, cluster).await;
            context.catch_up(store).await?;
            context.publish(|view| {
                if let Ok(drift) = &drift {
                    view.drift = Some(drift.clone());
                    view.held_back.take_if(|_| watcher.stale.is_empty());
                }
            });
            // A good look does not clear the error of a command that is yet to be tried again.
            if may_act || drift.is_err() {
                context.publish_error(drift.err());
            }
        } else {
            let wake = [watcher.due, not_before, opens].into_iter().filter(|at| *at > now).min().unwrap_or(now);
            tokio::time::sleep(wake.duration_since(now).unsigned_abs()).await;
        }
    }
}

async fn other_runner(context: &ClusterContext, store: &Store) -> Option<OtherRunner> {
    // Holding a local journal's lock proves that no other runner has it, as does being a shared one's last writer.
    if !store.is_shared() || context.wrote_last.get() {
        return None;
    }
    let roll = context.board.borrow().roll.clone()?;
    let read_lease = async || match context.direct().await.map_err(|failure| failure.message)? {
        Some(direct) => direct.roll_lease().await.map_err(|error| error.to_string()),
        None => Ok(None),
    };
    takeover::other_runner(&roll, &runner_name(), read_lease).await
}
