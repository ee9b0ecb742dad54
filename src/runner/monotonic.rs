//! A clock that never jumps, since deadlines and the age of reads depend on it.

use std::cell::Cell;
use std::rc::Rc;

use tokio::time::Instant;

use crate::ports::Clock;
use crate::roll::time::{Duration, Timestamp, after};

/// The wall clock gaining this much at once means that the machine may have been suspended.
const JUMP: Duration = Duration::from_secs(2);

pub struct MonotonicClock {
    wall: Rc<dyn Clock>,
    origin: (Instant, Timestamp),
    /// How far the wall clock was ahead at the last look.
    lead: Cell<Duration>,
}

impl MonotonicClock {
    /// `floor` is the time of the journal's last event.
    pub fn new(wall: Rc<dyn Clock>, floor: Option<Timestamp>) -> Self {
        let (now, start) = (wall.now(), wall.now().max(floor.unwrap_or(Timestamp::MIN)));
        Self { wall, origin: (Instant::now(), start), lead: Cell::new(now.duration_since(start)) }
    }

    pub fn now(&self) -> Timestamp {
        after(self.origin.1, self.origin.0.elapsed().try_into().unwrap_or_default())
    }

    /// Whether time may have passed since the last call that `now` does not show.
    pub fn has_slept(&self) -> bool {
        let lead = self.wall.now().duration_since(self.now());
        lead - self.lead.replace(lead) > JUMP
    }

    pub async fn sleep_until(&self, time: Timestamp) {
        match time.duration_since(self.now()) {
            span if span.is_positive() => self.sleep(span).await,
            _ => tokio::task::yield_now().await,
        }
    }

    pub async fn sleep(&self, span: Duration) {
        tokio::time::sleep(span.unsigned_abs()).await;
    }
}
