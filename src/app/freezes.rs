//! Freezes, as the command line and the daemon share them: where one is kept, and what may begin during it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::failure::{Exit, Failure};
use super::journals::shared_copy;
use crate::journal::{self, Folder, SharedCopy};
use crate::roll::actor::Actor;
use crate::roll::event::Event;
use crate::roll::freeze::Freeze;
use crate::roll::state::Roll;
use crate::roll::text::list;
use crate::roll::time::Timestamp;

/// The freeze that a person has set for one cluster.
pub struct StoredFreeze {
    folder: Folder,
    shared: RefCell<Option<Rc<SharedCopy>>>,
    last_read: RefCell<Option<Freeze>>,
}

impl StoredFreeze {
    pub fn of(folder: &Folder) -> Self {
        Self { folder: folder.clone(), shared: RefCell::default(), last_read: RefCell::default() }
    }

    /// As last read or written.
    pub fn in_force(&self, now: Timestamp) -> Vec<Freeze> {
        self.last_read.borrow().iter().filter(|freeze| freeze.covers(now)).cloned().collect()
    }

    pub async fn read(&self) -> Result<(), Failure> {
        let before = self.last_read.borrow().clone();
        let read = journal::read_freeze(&self.folder, self.connect().await?.as_deref()).await;
        // The credentials may have been renewed by the next try.
        let read = read.inspect_err(|_| drop(self.shared.take()))?;
        // A write that came meanwhile is newer than this read.
        if *self.last_read.borrow() == before {
            self.last_read.replace(read);
        }
        Ok(())
    }

    /// For a command that is about to act. A freeze that cannot be read is taken to be in force, so that a roll which
    /// has lost its runner can still finish what it has begun, and a person can override it.
    pub async fn read_or_assume(&self, now: Timestamp) -> Vec<Freeze> {
        if let Err(failure) = self.read().await {
            let reason = format!("it cannot tell whether there is a freeze: {}", failure.message);
            let assumed = Freeze { since: Timestamp::UNIX_EPOCH, until: None, reason, by: Some("noderoll".to_owned()) };
            self.last_read.replace(Some(assumed));
        }
        self.in_force(now)
    }

    /// Returns the one that was in force before.
    pub async fn write(&self, freeze: Option<Freeze>, now: Timestamp) -> Result<Option<Freeze>, Failure> {
        // Writing is how a damaged one is mended.
        let before = self.read().await.ok().and_then(|()| self.in_force(now).pop());
        journal::write_freeze(&self.folder, self.connect().await?.as_deref(), freeze.as_ref()).await?;
        self.last_read.replace(freeze);
        Ok(before)
    }

    /// Keeps `in_force` true during a roll, and never returns. While a read fails, what was read before stands.
    pub async fn watch(&self, after_each_read: impl Fn()) {
        let (pause, mut has_warned) = (Duration::from_secs(if self.folder.is_shared() { 10 } else { 1 }), false);
        loop {
            tokio::time::sleep(pause).await;
            let failure = self.read().await.err();
            if let Some(failure) = failure.as_ref().filter(|_| !has_warned) {
                tracing::warn!("a new freeze would go unnoticed: {}", failure.message);
            }
            has_warned = failure.is_some();
            after_each_read();
        }
    }

    async fn connect(&self) -> Result<Option<Rc<SharedCopy>>, Failure> {
        if self.shared.borrow().is_none() {
            // Boxed, because this future is large, and would make every caller's so.
            let shared = Box::pin(shared_copy(&self.folder)).await?;
            self.shared.replace(shared.map(Rc::new));
        }
        Ok(self.shared.borrow().clone())
    }
}

/// A command that is given while these freezes are in force, which is usually none.
pub struct DuringFreezes<'a> {
    pub freezes: Vec<Freeze>,
    pub by: &'a Actor,
    pub overrides: bool,
}

impl DuringFreezes<'_> {
    /// Refuses the first events of a runner, or adds the override to them.
    pub fn admit(self, latest: Option<&Roll>, opening: &mut Vec<Event>) -> Result<(), Failure> {
        let is_new = matches!(opening.first(), Some(Event::RollStarted(_)));
        let is_request = opening.iter().any(|event| matches!(event, Event::ReplaceRequested { .. }));
        self.override_for(latest.filter(|_| !is_new), is_request).map(|event| opening.extend(event))
    }

    /// The event that records the override, if one is needed. `roll` is absent for a new one.
    pub fn override_for(self, roll: Option<&Roll>, is_request: bool) -> Result<Option<Event>, Failure> {
        let Self { mut freezes, by, overrides } = self;
        freezes.retain(|freeze| roll.is_none_or(|roll| roll.is_bound_by(freeze)));
        // A roll that has lost its runner must still finish what it has begun. It then pauses by itself.
        let is_under_way = !is_request && roll.is_some_and(|roll| roll.status().is_active());
        if overrides && !freezes.is_empty() {
            Ok(Some(Event::FreezeOverridden { by: by.clone(), freezes, only_requested: is_request }))
        } else if freezes.is_empty() || is_under_way {
            Ok(None)
        } else if by.is_person() {
            let advice = "To go ahead all the same, pass --override-freeze";
            Err(Failure::new(
                Exit::Refused,
                format!("nothing was changed, since the cluster is {}. {advice}", list(freezes)),
            ))
        } else {
            Err(Failure::new(Exit::Busy, format!("the cluster is {}", list(freezes))))
        }
    }
}
