//! Appends events, for the one process that has the journal's lock.
//!
//! An append is durable before it returns: first in the shared journal if there is one, then in sled, then in the head.
//! Opening changes no record, so a journal keeps its format until something is appended.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use async_trait::async_trait;

use super::carryover::Carryover;
use super::codec::{self, Link, Record, starts_a_roll};
use super::error::JournalError;
use super::folder::{Folder, Lock};
use super::head::Head;
use super::replay::{Replay, replaces_settings};
use super::shared::SharedCopy;
use super::wal::{self, Wal};
use super::{disk, reader, roll_files};
use crate::ports::{AppendError, Journal};
use crate::roll::event::{Entry, Event};
use crate::roll::state::Roll;
use crate::roll::text::list;

/// Clones share one open journal, which stays locked until the last is dropped.
#[derive(Clone)]
pub struct Store(Rc<Open>);

struct Open {
    head: RefCell<Head>,
    /// Absent until this process appends.
    wal: RefCell<Option<Wal>>,
    /// The records of an unfinished roll, from when they were read until they are next needed. A long roll's resume
    /// would otherwise read them twice.
    just_read: RefCell<Option<Vec<Record>>>,
    unknown_settings: RefCell<BTreeSet<String>>,
    shared: RefCell<Option<Rc<SharedCopy>>>,
    lock: Lock,
}

impl Store {
    /// Opens the journal, or starts one, and folds its latest roll.
    pub fn open(lock: Lock) -> Result<(Self, Option<Roll>), JournalError> {
        let folder = &lock.folder;
        if !folder.is_on_disk() {
            Head::default().write(folder.path()).map_err(|error| folder.io_error(error))?;
        }
        let records = reader::latest_records(folder)?;
        let head = RefCell::new(Head::default().after(&records));
        let (wal, just_read, unknown_settings, shared) = Default::default();
        let store = Self(Rc::new(Open { head, wal, just_read, unknown_settings, shared, lock }));
        store.fold(records).map(|roll| (store, roll))
    }

    pub fn folder(&self) -> &Folder {
        &self.0.lock.folder
    }

    pub fn length(&self) -> u64 {
        self.last().seq
    }

    fn last(&self) -> Link {
        self.0.head.borrow().last.clone()
    }

    /// What the rolls that have ended mean for the next. It reads the latest roll.
    pub fn carryover(&self) -> Result<Carryover, JournalError> {
        Ok(reader::replay(self.folder(), &self.latest_records()?)?.carryover())
    }

    /// Without those of an append that failed, which may have reached the disk all the same.
    fn latest_records(&self) -> Result<Vec<Record>, JournalError> {
        let mut records = self.0.just_read.take().map_or_else(|| reader::latest_records(self.folder()), Ok)?;
        let last = self.last();
        records.retain(|record| record.link.seq <= last.seq);
        if codec::end_of(&records) != last {
            return Err(JournalError::damaged(self.folder().path(), "its files were changed while it was open"));
        }
        Ok(records)
    }

    fn fold(&self, records: Vec<Record>) -> Result<Option<Roll>, JournalError> {
        let Replay { roll, unknown_settings, .. } = reader::replay(self.folder(), &records)?;
        self.0.just_read.replace(roll.as_ref().filter(|roll| !roll.status().is_final()).map(|_| records));
        self.0.unknown_settings.replace(unknown_settings);
        Ok(roll)
    }

    /// Makes the two copies the same, and from now on sends every append there first. Returns the latest roll.
    pub async fn share(&self, shared: SharedCopy) -> Result<Option<Roll>, JournalError> {
        let (folder, mut records) = (self.folder(), self.latest_records()?);
        if !records.is_empty() && folder.shared_url().is_none() && shared.is_empty().await? {
            shared.upload(&reader::records_on_disk(folder)?).await?;
        } else {
            let missing = shared.missing_from(folder, &records).await?;
            self.take_in(&mut records, missing)?;
        }
        folder.remember_shared_url(&shared.url)?;
        self.0.shared.replace(Some(Rc::new(shared)));
        self.fold(records)
    }

    /// Fetches what other processes have appended to the shared journal. Returns the latest roll, if there was anything.
    pub async fn catch_up(&self) -> Result<Option<Roll>, JournalError> {
        let Some(shared) = self.0.shared.borrow().clone() else { return Ok(None) };
        let last = self.last();
        let missing = shared.records_after(&last).await?;
        if missing.is_empty() || self.last() != last {
            return Ok(None);
        }
        let mut records = self.latest_records()?;
        self.take_in(&mut records, missing)?;
        self.fold(records)
    }

    /// Stores records of the shared journal, all at once, so that this copy always ends where an object does.
    fn take_in(&self, latest: &mut Vec<Record>, missing: Vec<Record>) -> Result<(), JournalError> {
        if missing.is_empty() {
            return Ok(());
        }
        latest.extend(missing);
        self.checkpoint(latest)
    }

    /// Puts the records, which begin with the latest roll on this disk, in their rolls' files, and only then removes sled's.
    fn checkpoint(&self, records: &[Record]) -> Result<(), JournalError> {
        let (folder, head) = (self.folder(), Head::default().after(records));
        self.0.wal.take();
        roll_files::write(&folder.rolls(), records)
            .and_then(|()| head.write(folder.path()))
            .and_then(|()| disk::remove(&folder.path().join(wal::FOLDER)))
            .map_err(|error| folder.io_error(error))?;
        self.0.head.replace(head);
        Ok(())
    }

    /// Makes the records of an append, of which only the first may start a roll.
    fn prepare(&self, entries: &[Entry]) -> Result<Vec<Record>, JournalError> {
        let folder = self.folder();
        let mut unknown_settings = self.0.unknown_settings.borrow_mut();
        for Entry { event, .. } in entries {
            if replaces_settings(event) {
                unknown_settings.clear();
            } else if matches!(event, Event::Resumed { .. }) && !unknown_settings.is_empty() {
                // Going on would drop them, and one of them may be a limit that keeps the roll safe.
                return Err(JournalError::UnknownSettings(list(unknown_settings.iter())));
            }
        }
        let mut carryover = Carryover::default();
        let starts_a_roll = entries.iter().any(starts_a_roll);
        if starts_a_roll || self.0.wal.borrow().is_none() {
            let latest = self.latest_records()?;
            if starts_a_roll {
                carryover = reader::replay(folder, &latest)?.carryover();
            }
            self.checkpoint(&latest)?;
            self.0.wal.replace(Some(Wal::create(folder.path()).map_err(|error| folder.io_error(error))?));
        }
        codec::encode_all(self.last(), entries, &carryover).map_err(|error| folder.io_error(error))
    }

    fn write(&self, records: &[Record], must_anchor: bool) -> std::io::Result<()> {
        let head = self.0.head.borrow().after(records);
        // A database that has failed is dropped, and the next append makes a new one.
        let mut wal = self.0.wal.take().ok_or_else(|| std::io::Error::other("it was changed during an append"))?;
        wal.append(records)?;
        head.overwrite(self.folder().path(), must_anchor)?;
        self.0.wal.replace(Some(wal));
        self.0.head.replace(head);
        Ok(())
    }
}

/// Losing one of these unnoticed would be no worse than a crash just before it.
fn is_minor(entry: &Entry) -> bool {
    matches!(entry.event, Event::CallEnded { .. } | Event::WaitBegan { .. } | Event::WaitEnded { .. })
}

#[async_trait(?Send)]
impl Journal for Store {
    async fn append(&mut self, entries: &[Entry]) -> Result<(), AppendError> {
        let failed = |error: JournalError| match error {
            JournalError::UnknownSettings(_) => AppendError::Refused(error.to_string()),
            _ => AppendError::Failed(error.to_string()),
        };
        let shared = self.0.shared.borrow().clone();
        for entries in entries.chunk_by(|_, next| !starts_a_roll(next)) {
            let records = self.prepare(entries).map_err(failed)?;
            if let Some(shared) = &shared {
                shared.publish(&records).await?;
            }
            self.write(&records, !entries.iter().all(is_minor))
                .map_err(|error| failed(self.folder().io_error(error)))?;
            if let Some(shared) = &shared
                && !shared.has_shortcut_to(self.0.head.borrow().roll_start)
            {
                shared.add_shortcut(&self.latest_records().map_err(failed)?).await;
            }
        }
        Ok(())
    }

    fn is_shared(&self) -> bool {
        self.0.shared.borrow().is_some()
    }
}
