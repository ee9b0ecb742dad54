//! The Lease that keeps runners on different machines off one cluster.
//!
//! Another machine's clock cannot be trusted, so a holder is dead only when this process has
//! itself watched the Lease stand still for its whole duration.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::error::RunError;
use super::monotonic::MonotonicClock;
use crate::ports::{Holder, LEASE_DURATION, Lease, Leases};
use crate::roll::read::ReadError;
use crate::roll::time::{Duration, Timestamp};

pub enum Standing {
    Held,
    /// Another roll's name is on it, and whether that roll is alive is not known yet.
    Contested(Holder),
    Lost(Holder),
}

pub struct Leaseholder {
    cluster: Rc<dyn Leases>,
    clock: Rc<MonotonicClock>,
    me: Holder,
    has_held: Cell<bool>,
    /// Another holder's Lease, and since when it has been seen unchanged.
    watched: RefCell<Option<(Lease, Timestamp)>>,
}

impl Leaseholder {
    pub fn new(cluster: Rc<dyn Leases>, clock: Rc<MonotonicClock>, me: Holder) -> Self {
        Self { cluster, clock, me, has_held: Cell::new(false), watched: RefCell::new(None) }
    }

    pub async fn take(&self) -> Result<(), RunError> {
        let mut announced = false;
        loop {
            match self.renew().await {
                Ok(Standing::Lost(holder)) => return Err(RunError::Displaced(holder)),
                Err(ReadError::Denied(cause)) => return Err(RunError::LeaseDenied(cause)),
                Ok(Standing::Contested(holder)) if !std::mem::replace(&mut announced, true) => {
                    tracing::info!(
                        "roll {} has this cluster's Lease; waiting to see whether its runner is alive",
                        holder.roll.escape_debug()
                    );
                }
                Ok(Standing::Contested(_)) => self.clock.sleep(Duration::from_secs(1)).await,
                Ok(Standing::Held) | Err(_) => return Ok(()),
            }
        }
    }

    pub async fn renew(&self) -> Result<Standing, ReadError> {
        // Time in which nobody could reach the API says nothing about the other holder.
        let seen = self.cluster.read_lease().await.inspect_err(|_| drop(self.watched.take()))?;
        if let Some(standing) = seen.as_ref().and_then(|lease| self.yield_to(lease)) {
            return Ok(standing);
        }
        if !self.cluster.swap_lease(seen.as_ref(), Some(&self.me)).await? {
            return Ok(Standing::Contested(seen.map_or_else(|| self.me.clone(), |lease| lease.holder)));
        }
        self.has_held.set(true);
        self.watched.take();
        Ok(Standing::Held)
    }

    fn yield_to(&self, lease: &Lease) -> Option<Standing> {
        let holder = lease.holder.clone();
        if holder.roll == self.me.roll {
            // A resumed roll takes its own Lease at once, and the runner it displaces stops.
            return (holder != self.me && self.has_held.get()).then_some(Standing::Lost(holder));
        }
        let now = self.clock.now();
        let mut watched = self.watched.borrow_mut();
        let (first_seen, since) = watched.get_or_insert_with(|| (lease.clone(), now));
        if first_seen != lease {
            (*first_seen, *since) = (lease.clone(), now);
            Some(Standing::Lost(holder))
        } else {
            (now.duration_since(*since) < LEASE_DURATION).then_some(Standing::Contested(holder))
        }
    }

    /// Brief and best effort: a Lease that stays only delays another roll by its duration.
    pub async fn release(&self) {
        let delete = async {
            if let Ok(Some(lease)) = self.cluster.read_lease().await
                && lease.holder == self.me
            {
                let _ = self.cluster.swap_lease(Some(&lease), None).await;
            }
        };
        tokio::select! {
            biased;
            () = delete => {}
            () = self.clock.sleep(Duration::from_secs(1)) => {}
        }
    }
}
