//! The daemon's two uses of earlier rolls: what they mean for the next one, and serving their events.
//!
//! Checking a whole history takes long, so it is done on a thread of its own, never on a controller's.

use std::collections::BTreeMap;
use std::sync::Arc;

use hyper::body::Bytes;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use crate::app::failure::{Exit, Failure};
use crate::app::journals;
use crate::journal::{Carryover, EndedUpgrade, Folder, JournalError, Store};
use crate::roll::actor::Actor;
use crate::roll::drift::Target;
use crate::roll::ids::GroupName;

/// Each holds a whole history in memory until its client has taken it.
const READERS: usize = 8;

/// The journal's carryover, read again only when the journal has grown.
#[derive(Default)]
pub struct RollHistory {
    events_read: u64,
    pub carryover: Carryover,
}

impl RollHistory {
    pub fn catch_up(&mut self, store: &Store) -> Result<(), JournalError> {
        if self.events_read != store.length() {
            (self.carryover, self.events_read) = (store.carryover()?, store.length());
        }
        Ok(())
    }

    /// An abort stands for a group until its target changes or someone rolls it.
    pub fn aborted_among(&self, stale: &BTreeMap<GroupName, Target>) -> Option<GroupName> {
        let aborted = &self.carryover.aborted;
        stale.iter().find(|(name, target)| aborted.get(*name) == Some(target)).map(|(name, _)| name.clone())
    }

    /// A retreat stands for a target until someone has rolled the group to it, whatever it was rolled to in between.
    pub fn rejected_among(&self, stale: &BTreeMap<GroupName, Target>) -> Option<GroupName> {
        let is_rejected = |name, target| self.carryover.rejected.get(name).is_some_and(|all| all.contains(target));
        stale.iter().find(|(name, target)| is_rejected(*name, *target)).map(|(name, _)| name.clone())
    }

    /// How the roll that this RollingUpgrade started has ended.
    pub fn ending_of(&self, upgrade: &Actor) -> Option<&EndedUpgrade> {
        self.carryover.upgrades.iter().rfind(|ended| ended.by == *upgrade)
    }
}

/// Reads histories for HTTP clients, one at a time in the whole daemon, so that they cannot take the processors either.
pub struct HistoryReader {
    places: Arc<Semaphore>,
    turn: Arc<Mutex<()>>,
}

struct Reply {
    text: String,
    _place: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl Default for HistoryReader {
    fn default() -> Self {
        Self { places: Arc::new(Semaphore::new(READERS)), turn: Arc::default() }
    }
}

impl HistoryReader {
    /// What `write` makes of the history's records. Fails as `Busy` if too many clients are asking already.
    pub async fn read(
        &self,
        folder: Folder,
        write: impl FnOnce(Vec<String>) -> Result<String, Failure> + Send + 'static,
    ) -> Result<Bytes, Failure> {
        let busy = |_| Failure::new(Exit::Busy, format!("{READERS} clients are reading a history already; ask again"));
        let place = self.places.clone().try_acquire_owned().map_err(busy)?;
        let turn = self.turn.clone().lock_owned().await;
        let read = move || {
            // The turn ends with the work, even if the client has hung up before.
            let _turn = turn;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::error)?;
            let text = write(runtime.block_on(journals::history(&folder))?)?;
            Ok(Bytes::from_owner(Reply { text, _place: place }))
        };
        tokio::task::spawn_blocking(read).await.map_err(Failure::error)?
    }
}
