//! A clock that never goes back, since deadlines and the age of reads depend on it.

use std::cell::Cell;
use std::rc::Rc;

use crate::ports::Clock;
use crate::roll::time::{Duration, Timestamp, after};

pub struct SteadyClock {
    wall: Rc<dyn Clock>,
    /// The sum of the wall clock's steps back.
    offset: Cell<Duration>,
    latest: Cell<Timestamp>,
}

impl SteadyClock {
    /// `floor` is the time of the journal's last event.
    pub fn new(wall: Rc<dyn Clock>, floor: Option<Timestamp>) -> Self {
        Self { wall, offset: Cell::default(), latest: Cell::new(floor.unwrap_or(Timestamp::MIN)) }
    }

    pub fn now(&self) -> Timestamp {
        let reading = after(self.wall.now(), self.offset.get());
        let step_back = self.latest.get().duration_since(reading);
        if step_back.is_positive() {
            self.offset.set(self.offset.get().saturating_add(step_back));
        } else {
            self.latest.set(reading);
        }
        self.latest.get()
    }

    pub async fn sleep_until(&self, time: Timestamp) {
        match time.duration_since(self.now()) {
            span if span.is_positive() => self.wall.sleep(span).await,
            _ => tokio::task::yield_now().await,
        }
    }

    pub async fn sleep(&self, span: Duration) {
        self.wall.sleep(span).await;
    }
}
