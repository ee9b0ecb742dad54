//! One process's side of the journal: on a local disk, or shared and fenced as in S3.

use super::network::FaultyNetwork;
use super::time::sleep;
use crate::ports::{AppendError, Journal};
use crate::roll::event::Entry;
use crate::sim::ports::Sim;

/// A roll that writes more than this is going round in circles.
const MOST_EVENTS: usize = 20_000;

pub struct MemoryJournal<'a> {
    pub sim: &'a Sim,
    pub network: &'a FaultyNetwork,
    /// How many events this process has read or written.
    pub known: usize,
}

#[async_trait::async_trait(?Send)]
impl Journal for MemoryJournal<'_> {
    async fn append(&mut self, entries: &[Entry]) -> Result<(), AppendError> {
        let FaultyNetwork { journal, sharing, referee, .. } = self.network;
        if self.known == journal.borrow().len() {
            referee.borrow_mut().note_decision(&self.sim.world(), &journal.borrow(), entries);
        }
        while sharing.is_away.get() {
            sleep(1.0).await;
        }
        if let Some((_, late)) = sharing.late.take().filter(|(place, _)| *place == journal.borrow().len()) {
            self.network.count("a dead runner's write lands late");
            journal.borrow_mut().extend(late);
        }
        // A crash before the sync loses the whole batch.
        if !self.network.passes_crash_point() {
            sharing
                .late
                .replace((sharing.is_on.get() && self.known.is_multiple_of(2)).then(|| (self.known, entries.to_vec())));
            return Err(AppendError::Failed("killed".into()));
        } else if self.known != journal.borrow().len() {
            self.network.count("(runners fenced)");
            return Err(AppendError::Overtaken);
        }
        journal.borrow_mut().extend_from_slice(entries);
        self.known += entries.len();
        assert!(self.known < MOST_EVENTS, "the journal grows without end");
        if sharing.is_on.get() {
            if self.network.freezes_at_an_attempt(entries) {
                self.network.frozen.notify_waiters();
            }
            sleep(0.03 + sharing.delay.get()).await;
        }
        if self.network.passes_crash_point() { Ok(()) } else { Err(AppendError::Failed("killed".into())) }
    }

    fn is_shared(&self) -> bool {
        self.network.sharing.is_on.get()
    }
}
