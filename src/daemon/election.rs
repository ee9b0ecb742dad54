//! Replicas choose a leader for each cluster, by a Lease in it. The Lease only saves them from
//! competing: what keeps two leaders from acting is the shared journal.

use std::rc::Rc;
use std::time::Duration;

use super::context::ClusterContext;
use super::drift::DriftWatcher;
use crate::app::connect::SystemClock;
use crate::app::failure::{Exit, Failure};
use crate::app::journals;
use crate::app::process::runner_name;
use crate::ports::Holder;
use crate::runner::{Leaseholder, MonotonicClock, Standing};

const RENEWAL: Duration = Duration::from_secs(2);
/// How long a leader that has handed over leaves the Lease to the others.
const HANDOVER: Duration = Duration::from_secs(30);
const FOLLOWER_REFRESH: Duration = Duration::from_secs(30);

/// Runs `as_follower` until this replica is elected, and then `as_leader`, which is told to yield if
/// another replica takes the Lease.
pub async fn lead(
    context: &ClusterContext,
    as_follower: impl Future<Output = ()>,
    as_leader: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let Some(direct) = context.direct().await? else { return as_leader.await };
    let me = Holder { roll: runner_name().into(), runner: runner_name() };
    let lease = Leaseholder::new(direct, Rc::new(MonotonicClock::new(Rc::new(SystemClock), None)), me);
    tokio::select! {
        () = until_elected(context, &lease) => {}
        () = as_follower => {}
        () = follow_journal(context) => {}
        () = context.until_it_must_yield() => return Ok(()),
    }
    tracing::info!("this replica leads");
    context.publish(|view| view.leader = None);
    // An API that is away may be the roll's own doing, so the leader yields only to another holder.
    let renew = async {
        while !matches!(lease.renew().await, Ok(Standing::Lost(_))) {
            tokio::time::sleep(RENEWAL).await;
        }
        context.must_yield.send_replace(true);
        std::future::pending().await
    };
    let ended = tokio::select! {
        ended = as_leader => ended,
        never = renew => never,
    };
    lease.release().await;
    context.must_yield.send_replace(context.is_stopping());
    ended
}

/// A follower's answer to any request.
pub fn not_leader(context: &ClusterContext) -> Failure {
    let leader = context.handle.view.borrow().leader.clone().unwrap_or_else(|| "not chosen yet".to_owned());
    Failure::new(
        Exit::Busy,
        format!("this replica is not the leader, which is {leader}; ask that one, or use --journal-url"),
    )
}

async fn until_elected(context: &ClusterContext, lease: &Leaseholder) {
    let hands_over = context.hands_over.take();
    // If no other replica takes over, this one leads again and replaces its own node. Its successor then resumes.
    context.may_hand_over.set(!hands_over);
    if hands_over {
        tracing::info!("this replica's own node is next, so it hands the roll over");
        context.publish(|view| view.leader = Some("being chosen".to_owned()));
        tokio::time::sleep(HANDOVER).await;
    }
    loop {
        match lease.renew().await {
            Ok(Standing::Held) => return,
            Ok(Standing::Contested(holder) | Standing::Lost(holder)) => {
                let view = &context.handle.view;
                view.send_modify(|view| (view.leader, view.error, view.is_ready) = (Some(holder.runner), None, true));
            }
            Err(error) => context.publish_error(Some(Failure::error(format!("cannot stand for leader: {error}")))),
        }
        tokio::time::sleep(RENEWAL).await;
    }
}

/// Keeps the local copy close to the shared journal, for `status` and for a quick takeover.
async fn follow_journal(context: &ClusterContext) {
    let mut watcher = DriftWatcher::default();
    loop {
        if let Ok((store, roll)) = journals::take(&context.folder).await {
            context.board.borrow_mut().roll = roll;
            let cluster = context.cluster();
            // This replica may lead a cluster that comes after this one. A failed look leaves it with no evidence.
            if cluster.is_upstream && context.now() >= watcher.due {
                let _ = Box::pin(watcher.look(context, &cluster, &store)).await;
            }
            let _ = context.stored_freeze.read().await;
            context.publish(|_| {});
        }
        tokio::time::sleep(FOLLOWER_REFRESH).await;
    }
}
