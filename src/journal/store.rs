//! Reading and appending events.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;

use super::JournalError;
use super::codec::{self, DecodeError, Link, Record};
use super::folder::{AS_FOUND, EVENTS, Folder, Lock, copy_tree};
use super::head::{self, Head};
use super::shared::SharedCopy;
use crate::ports::{AppendError, Journal, Objects};
use crate::roll::event::{Entry, Event};
use crate::roll::state::Roll;

/// Clones share one open journal, which stays locked until the last is dropped.
#[derive(Clone)]
pub struct Store(Rc<Open>);

struct Open {
    db: sled::Db,
    head: RefCell<Head>,
    synced: RefCell<BTreeSet<PathBuf>>,
    shared: RefCell<Option<Rc<SharedCopy>>>,
    lock: Lock,
}

impl Store {
    /// Opens the journal, or starts one, and folds its latest roll.
    pub fn open(lock: Lock) -> Result<(Self, Option<Roll>), JournalError> {
        let folder = lock.folder.path().to_owned();
        let head = match (Head::read(&folder)?, folder.join(EVENTS).exists()) {
            (Some(head), false) if head.last.seq > 0 => {
                return Err(JournalError::damaged(&folder, format!("its {EVENTS} folder is missing")));
            }
            (Some(head), _) => head,
            (None, true) => return Err(JournalError::damaged(&folder, format!("{} is missing", head::FILE))),
            (None, false) => {
                let head = Head::new(Link::default(), 0);
                head.write(&folder).map_err(|error| JournalError::io(&folder, error))?;
                head
            }
        };
        // sled cuts off a damaged tail as it opens, and with it what `repair` could have saved.
        let (copy, kept) = (folder.join("as-found.new"), folder.join(AS_FOUND));
        let _ = fs::remove_dir_all(&copy);
        let copied = !kept.exists() && copy_tree(&folder.join(EVENTS), &copy, &mut |_| Ok(())).is_ok();
        let opened = Self::open_against(head, lock);
        let is_evidence = copied && matches!(opened, Err(JournalError::Damaged { .. }));
        let _ = if is_evidence { fs::rename(copy, kept) } else { fs::remove_dir_all(copy) };
        opened
    }

    fn open_against(head: Head, lock: Lock) -> Result<(Self, Option<Roll>), JournalError> {
        let db = open_sled(lock.folder.path(), EVENTS)?;
        let store = Self(Rc::new(Open {
            shared: RefCell::default(),
            db,
            head: RefCell::new(head.clone()),
            synced: RefCell::default(),
            lock,
        }));
        let records = store.read_from(head.roll_start)?;
        let roll = store.fold(&records)?;
        // Events past the head were stored whole, by a process that died before it moved the head.
        *store.0.head.borrow_mut() = moved(head, &records);
        Ok((store, roll))
    }

    pub fn folder(&self) -> &Folder {
        &self.0.lock.folder
    }

    /// Every event, checked against the chain, the head and the state machine.
    pub fn history(&self) -> Result<Vec<String>, JournalError> {
        let records = self.read_from(1)?;
        self.fold(&records).map(|_| records.into_iter().map(|record| record.line).collect())
    }

    /// From event `first` on, which must start a roll, holding one at a time. Returns where to go on from.
    pub fn each_finished_roll(&self, first: u64, mut each: impl FnMut(&Roll)) -> Result<u64, JournalError> {
        let (folder, mut next, mut latest) = (self.folder().path(), first.max(1), None::<Roll>);
        for (seq, line) in (next..).zip(self.0.db.range(next.to_be_bytes()..).values()) {
            let line = line.map_err(|error| sled_error(folder, error))?;
            let entry: Entry = serde_json::from_slice(&line).map_err(|error| JournalError::damaged(folder, error))?;
            if matches!(entry.event, Event::RollStarted(_)) {
                latest.take().iter().for_each(&mut each);
                next = seq;
            }
            Roll::advance(&mut latest, &entry).map_err(|error| JournalError::damaged(folder, error))?;
        }
        // The latest is read again next time, since an abort that has ended can be taken up again.
        latest.iter().filter(|roll| roll.status().is_final()).for_each(each);
        Ok(next)
    }

    fn fold(&self, records: &[Record]) -> Result<Option<Roll>, JournalError> {
        Roll::replay(records.iter().map(|record| &record.entry))
            .map_err(|error| JournalError::damaged(self.folder().path(), error))
    }

    fn read_from(&self, first: u64) -> Result<Vec<Record>, JournalError> {
        let (folder, head) = (self.folder().path(), self.0.head.borrow());
        let damaged = |why: String| JournalError::damaged(folder, why);
        let before = self.0.db.get(first.saturating_sub(1).to_be_bytes()).map_err(|error| sled_error(folder, error))?;
        let start = match before.and_then(|line| codec::link_of(first.saturating_sub(1), &line)) {
            _ if first <= 1 => Link::default(),
            link => link.ok_or_else(|| damaged(format!("event {} is missing", first - 1)))?,
        };
        let lines: Result<Vec<_>, _> = self.0.db.range(first.to_be_bytes()..).values().collect();
        let records = codec::decode_all(&start, &lines.map_err(|error| sled_error(folder, error))?).map_err(
            |error| match error {
                DecodeError::Newer(format) => JournalError::Newer(format),
                DecodeError::Unsound(why) => damaged(why),
            },
        )?;
        let previous = records.last().map_or(&start, |record| &record.link);
        let anchored = head.last == Link::default() || records.iter().rev().any(|record| record.link == head.last);
        if previous.seq < head.last.seq {
            return Err(damaged(format!(
                "{} events were written, and only {} can be read",
                head.last.seq, previous.seq
            )));
        }
        if !anchored || (first > 1 && !records.first().is_some_and(starts_a_roll)) {
            return Err(damaged(format!("the events are not those that {} describes", head::FILE)));
        }
        Ok(records)
    }

    pub fn length(&self) -> u64 {
        self.0.head.borrow().last.seq
    }

    pub(super) fn last(&self) -> Link {
        self.0.head.borrow().last.clone()
    }

    pub(super) fn roll_start(&self) -> u64 {
        self.0.head.borrow().roll_start
    }

    fn latest_roll(&self) -> Result<Option<Roll>, JournalError> {
        self.fold(&self.read_from(self.roll_start())?)
    }

    /// From now on every append goes there first. Returns the latest roll.
    pub async fn share(&self, url: &str, objects: Rc<dyn Objects>) -> Result<Option<Roll>, JournalError> {
        let copy = Rc::new(SharedCopy::new(url, objects));
        copy.join(self).await?;
        self.0.shared.replace(Some(copy));
        self.latest_roll()
    }

    /// Fetches what other processes have appended to the shared journal. Returns the latest roll, if there was anything.
    pub async fn catch_up(&self) -> Result<Option<Roll>, JournalError> {
        let Some(copy) = self.0.shared.borrow().clone() else { return Ok(None) };
        if copy.catch_up(self).await? { self.latest_roll() } else { Ok(None) }
    }

    pub(super) fn write(&self, records: &[Record]) -> Result<(), JournalError> {
        let (folder, head) = (self.folder().path(), self.0.head.borrow().clone());
        store_records(&self.0.db, folder, records)?;
        sync_changes(&folder.join(EVENTS), &mut self.0.synced.borrow_mut())
            .map_err(|error| JournalError::io(folder, error))?;
        let head = moved(head, records);
        // Losing these unnoticed would be no worse than a crash just before them.
        let is_minor = |record: &Record| {
            matches!(record.entry.event, Event::Settled { .. } | Event::WaitBegan { .. } | Event::WaitEnded { .. })
        };
        head.overwrite(folder, !records.iter().all(is_minor)).map_err(|error| JournalError::io(folder, error))?;
        *self.0.head.borrow_mut() = head;
        Ok(())
    }
}

#[async_trait(?Send)]
impl Journal for Store {
    async fn append(&mut self, entries: &[Entry]) -> Result<(), AppendError> {
        let records = chain(self.last(), entries).map_err(|error| AppendError::Failed(error.to_string()))?;
        let shared = self.0.shared.borrow().clone();
        if let Some(copy) = shared {
            copy.publish(
                records.first().map_or(0, |record| record.link.seq),
                records.iter().map(|record| &*record.line),
            )
            .await?;
        }
        self.write(&records).map_err(|error| AppendError::Failed(error.to_string()))
    }

    fn is_shared(&self) -> bool {
        self.0.shared.borrow().is_some()
    }
}

pub(super) fn chain<'a>(
    mut previous: Link,
    entries: impl IntoIterator<Item = &'a Entry>,
) -> Result<Vec<Record>, serde_json::Error> {
    entries
        .into_iter()
        .map(|entry| codec::encode(&previous, entry).inspect(|record| previous = record.link.clone()))
        .collect()
}

fn starts_a_roll(record: &Record) -> bool {
    matches!(record.entry.event, Event::RollStarted(_))
}

/// The head, once these records are stored.
pub(super) fn moved(head: Head, records: &[Record]) -> Head {
    let roll_start =
        records.iter().rfind(|record| starts_a_roll(record)).map_or(head.roll_start, |record| record.link.seq);
    Head::new(records.last().map_or(head.last, |record| record.link.clone()), roll_start)
}

pub(super) fn open_sled(folder: &Path, name: &str) -> Result<sled::Db, JournalError> {
    let config = sled::Config::new().path(folder.join(name)).cache_capacity(2 << 20).flush_every_ms(None);
    let mut tries_left = 100;
    loop {
        // sled asserts on some kinds of damage.
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| config.open())) {
            // Its threads may hold its own lock a moment longer than the previous user held ours.
            Ok(Err(sled::Error::Io(error)))
                if tries_left > 0 && error.to_string().contains("could not acquire lock") =>
            {
                tries_left -= 1
            }
            Ok(opened) => return opened.map_err(|error| sled_error(folder, error)),
            Err(_) => return Err(JournalError::damaged(folder, "sled cannot open it")),
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// They are not durable yet: sled's flush stops at sync_file_range, which promises nothing about a power cut.
pub(super) fn store_records(db: &sled::Db, folder: &Path, records: &[Record]) -> Result<(), JournalError> {
    let mut batch = sled::Batch::default();
    for record in records {
        batch.insert(&record.link.seq.to_be_bytes(), record.line.as_bytes());
    }
    db.apply_batch(batch).and_then(|()| db.flush()).map(drop).map_err(|error| sled_error(folder, error))
}

/// Syncs sled's log, and whatever is new beside it. Its other files are written once.
fn sync_changes(folder: &Path, synced: &mut BTreeSet<PathBuf>) -> std::io::Result<()> {
    let mut has_new = false;
    for entry in fs::read_dir(folder)? {
        let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
        if !synced.contains(&path) {
            sync_tree(&path)?;
            has_new |= synced.insert(path);
        } else if kind.is_dir() {
            sync_changes(&path, synced)?;
        } else if path.ends_with("db") {
            File::open(path)?.sync_data()?;
        }
    }
    if has_new { File::open(folder)?.sync_all() } else { Ok(()) }
}

pub(super) fn sync_tree(path: &Path) -> std::io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
    }
    match File::open(path) {
        // sled removes files that it no longer needs.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        opened => opened?.sync_all(),
    }
}

fn sled_error(folder: &Path, error: sled::Error) -> JournalError {
    match error {
        // Only an error from the system is the disk's; sled makes up others when it meets damage.
        sled::Error::Io(error) if error.raw_os_error().is_some() || error.to_string().contains("os error") => {
            JournalError::io(folder, error)
        }
        other => JournalError::damaged(folder, format!("sled says: {other}")),
    }
}
