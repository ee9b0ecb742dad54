//! When the daemon acts unasked: to go on with a roll that has lost its runner or that it may take up again, or to start
//! one for drift. It never ends an operator's pause or a halt, and never repeats a roll that was aborted or has retreated.

use std::time::Duration;

use super::context::{ClusterContext, QueuedCommand};
use super::drift::DriftWatcher;
use super::handle::{Hold, HoldKind};
use super::takeover::{self, OtherRunner};
use super::{plans, promotion};
use crate::app::failure::Failure;
use crate::app::process::runner_name;
use crate::config::{ClusterSettings, Settings};
use crate::journal::Store;
use crate::ports::Journal;
use crate::roll::actor::Actor;
use crate::roll::admit::{Command, awaits_daemon};
use crate::roll::promotion::Awaited;
use crate::roll::state::Roll;
use crate::roll::text::list;
use crate::roll::time::Timestamp;

/// Between looks at a roll that another runner may have.
const RECHECK: Duration = Duration::from_secs(5);

/// What the daemon would do by itself, if it were time.
enum Wish {
    Nothing,
    HeldBack(Hold),
    /// It is free to act, in a window or at any time.
    Act {
        command: Box<QueuedCommand>,
        needs_window: bool,
    },
}

/// Watches for drift until there is something to do, which is no earlier than `not_before`.
pub async fn next_command(
    context: &ClusterContext,
    store: &Store,
    cluster: &ClusterSettings,
    watcher: &mut DriftWatcher,
    not_before: Timestamp,
) -> Result<QueuedCommand, Failure> {
    loop {
        let now = context.now();
        let (may_act, opens) = (now >= not_before, cluster.next_opening(now));
        if may_act && has_active_roll(context) {
            if may_take_over(context, store).await? {
                return Ok(QueuedCommand::of_the_daemon(Command::Resume, Settings::default()));
            }
            watcher.forget();
            continue;
        }
        let hold = match wish(context, store, cluster, watcher)? {
            Wish::Act { command, needs_window } if may_act && (!needs_window || opens <= now) => return Ok(*command),
            Wish::HeldBack(hold) => Some(hold),
            Wish::Act { .. } | Wish::Nothing => None,
        };
        let is_refused = hold.as_ref().is_some_and(|hold| hold.kind == HoldKind::Preflight);
        let recheck_at = context.refusal.borrow().as_ref().filter(|_| is_refused).map(|refusal| refusal.recheck_at);
        context.hold_back(hold);
        if now >= watcher.due {
            let failure = watcher.look(context, cluster, store).await.err();
            // A good look does not clear the error of a command that is yet to be tried again.
            if may_act || failure.is_some() {
                context.publish_error(failure);
            }
            context.catch_up(store).await?;
        } else if recheck_at.is_some_and(|at| at <= now) {
            plans::recheck(context).await;
        } else {
            let of_freezes = context.freezes().into_iter().filter_map(|it| it.until).chain(cluster.next_freeze(now));
            let times = [watcher.due, not_before, opens].into_iter().chain(recheck_at).chain(of_freezes);
            let wake = times.filter(|at| *at > now).min().unwrap_or(now);
            let _ = tokio::time::timeout(wake.duration_since(now).unsigned_abs(), context.reconsider.notified()).await;
        }
    }
}

fn wish(
    context: &ClusterContext,
    store: &Store,
    cluster: &ClusterSettings,
    watcher: &DriftWatcher,
) -> Result<Wish, Failure> {
    let held_back = |kind, why| Ok(Wish::HeldBack(Hold { kind, why }));
    let board = context.board.borrow();
    let unfinished = board.roll.as_ref().filter(|roll| !roll.status().is_final());
    let freezes = Vec::from_iter(
        context.freezes().into_iter().filter(|freeze| unfinished.is_none_or(|roll| roll.is_bound_by(freeze))),
    );
    let frozen = || held_back(HoldKind::Freeze, format!("the cluster is {}", list(&freezes)));
    if let Some(roll) = unfinished {
        let needs_window = roll.set_going_by == Actor::Daemon;
        let command = Box::new(QueuedCommand::of_the_daemon(Command::Resume, Settings::default()));
        return match awaits_daemon(roll) && (cluster.auto || !needs_window) {
            false => Ok(Wish::Nothing),
            true if freezes.is_empty() => Ok(Wish::Act { command, needs_window }),
            true => frozen(),
        };
    } else if !cluster.auto || !watcher.is_steady || watcher.stale.is_empty() {
        context.refusal.take();
        return Ok(Wish::Nothing);
    }
    let (history, advice) = (context.history(store)?, "change the target, or roll it by hand");
    if let Some(group) = history.rejected_among(&watcher.stale) {
        held_back(HoldKind::Rejected, format!("a roll of {group} has retreated from this target; {advice}"))
    } else if let Some(group) = history.aborted_among(&watcher.stale) {
        held_back(
            HoldKind::Aborted,
            format!("the roll of {group} to this target was aborted, or skipped a node; {advice}"),
        )
    } else if !freezes.is_empty() {
        frozen()
    } else if let Some(Err(awaited)) = watcher.candidate.as_ref().map(|it| promotion::evidence(context, it)) {
        match awaited {
            Awaited::Delay(why) => held_back(HoldKind::Delay, why),
            Awaited::Person(why) => held_back(HoldKind::Unproved, why),
            Awaited::Upstream(why) => held_back(HoldKind::Upstream, why),
        }
    } else if let Some(refusal) = context.refusal.borrow().clone() {
        held_back(HoldKind::Preflight, refusal.message)
    } else {
        let mut command = QueuedCommand::of_the_daemon(Command::Roll, cluster.settings.clone());
        command.candidate.clone_from(&watcher.candidate);
        Ok(Wish::Act { command: Box::new(command), needs_window: true })
    }
}

fn has_active_roll(context: &ClusterContext) -> bool {
    context.board.borrow().roll.as_ref().is_some_and(|roll| roll.status().is_active())
}

/// For a roll that the journal shows as running. If it may not, this has said why and waited a little.
async fn may_take_over(context: &ClusterContext, store: &Store) -> Result<bool, Failure> {
    let Some(other) = other_runner(context, store).await else { return Ok(true) };
    context.hold_back(Some(Hold { kind: HoldKind::OtherRunner, why: other.to_string() }));
    // Finding a runner alive has taken long enough.
    if !matches!(other, OtherRunner::Alive(_)) {
        tokio::time::sleep(RECHECK).await;
    }
    context.catch_up(store).await.map(|_| false)
}

async fn other_runner(context: &ClusterContext, store: &Store) -> Option<OtherRunner> {
    // Holding a local journal's lock proves that no other runner has it, as does being a shared one's last writer.
    if !store.is_shared() || context.wrote_last.get() {
        return None;
    }
    let roll: Roll = context.board.borrow().roll.clone()?;
    let read_lease = async || match context.direct().await.map_err(|failure| failure.message)? {
        Some(direct) => direct.roll_lease().await.map_err(|error| error.to_string()),
        None => Ok(None),
    };
    takeover::other_runner(&roll, &runner_name(), read_lease).await
}
