//! Replicas choose a leader for each cluster, by a Lease in it. The Lease only saves them from
//! competing: what keeps two leaders from acting is the shared journal.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::controller::{ClusterController, refuse};
use super::state::Inbox;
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

impl ClusterController {
    /// Waits to be the leader, and then serves a term.
    pub async fn stand_and_lead(&self, inbox: &Mutex<Inbox>) -> Result<(), Failure> {
        let Some(direct) = self.direct().await? else { return self.term(inbox).await };
        let me = Holder { roll: runner_name().into(), runner: runner_name() };
        let lease = Leaseholder::new(direct, Rc::new(MonotonicClock::new(Rc::new(SystemClock), None)), me);
        let not_leader = || {
            let leader = self.handle.view.borrow().leader.clone().unwrap_or_else(|| "not chosen yet".to_owned());
            Failure::new(
                Exit::Busy,
                format!("this replica is not the leader, which is {leader}; ask that one, or use --journal-url"),
            )
        };
        tokio::select! {
            () = self.campaign(&lease) => {}
            () = refuse(inbox, not_leader) => {}
            () = self.follow() => {}
            () = self.yielding() => return Ok(()),
        }
        tracing::info!("this replica leads");
        self.publish(|view| view.leader = None);
        // An API that is away may be the roll's own doing, so only another holder ends the term.
        let renew = async {
            while !matches!(lease.renew().await, Ok(Standing::Lost(_))) {
                tokio::time::sleep(RENEWAL).await;
            }
            self.must_yield.send_replace(true);
            std::future::pending().await
        };
        let ended = tokio::select! {
            ended = self.term(inbox) => ended,
            never = renew => never,
        };
        lease.release().await;
        self.must_yield.send_replace(self.is_stopping());
        ended
    }

    async fn campaign(&self, lease: &Leaseholder) {
        let hands_over = self.hands_over.take();
        // With nobody to take over, this replica goes on, and its successor resumes after the eviction.
        self.may_hand_over.set(!hands_over);
        if hands_over {
            tracing::info!("this replica's own node is next, so it hands the roll over");
            self.publish(|view| view.leader = Some("being chosen".to_owned()));
            tokio::time::sleep(HANDOVER).await;
        }
        loop {
            match lease.renew().await {
                Ok(Standing::Held) => return,
                Ok(Standing::Contested(holder) | Standing::Lost(holder)) => {
                    self.handle.view.send_modify(|view| {
                        (view.leader, view.error, view.is_ready) = (Some(holder.runner), None, true)
                    });
                }
                Err(error) => self.note_trouble(Some(Failure::error(format!("cannot stand for leader: {error}")))),
            }
            tokio::time::sleep(RENEWAL).await;
        }
    }

    /// Keeps the local copy close to the shared journal, for `status` and for a quick takeover.
    async fn follow(&self) {
        loop {
            if let Ok((_, roll)) = journals::take(&self.folder).await {
                self.board.borrow_mut().roll = roll;
                self.publish(|_| {});
            }
            tokio::time::sleep(FOLLOWER_REFRESH).await;
        }
    }
}
