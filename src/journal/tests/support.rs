//! A journal in a temporary folder, and an object store that gives every reply that S3 can.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;

use fastrand::Rng;
use futures::executor::block_on;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::journal::{self, Folder, JournalError, Lock, SharedCopy, Store, disk};
use crate::ports::{EffectError, Journal, Objects};
use crate::roll::event::Entry;
use crate::roll::read::ReadError;
use crate::roll::state::Roll;

/// Two rolls: one aborted and one completed. The simulator that makes them has a runtime, and so needs a thread.
pub static SAMPLE: LazyLock<Vec<Entry>> =
    LazyLock::new(|| std::thread::spawn(crate::sim::tests::sample_journal).join().unwrap());

/// Where the sample's second roll begins.
pub fn second_roll() -> usize {
    SAMPLE.iter().rposition(journal::codec::starts_a_roll).unwrap()
}

/// A path under migrations/.
pub fn frozen(path: &str) -> PathBuf {
    Path::new("migrations").join(path)
}

pub fn entries(lines: &[String]) -> Vec<Entry> {
    lines.iter().map(|line| journal::entry_of(line).unwrap()).collect()
}

/// These bodies as the lines of a journal, hashed as docs/journal.md describes it, without the codec's help.
pub fn chained(format: u64, bodies: &[Value]) -> Vec<String> {
    let mut hash = String::new();
    let line = |(body, seq): (&Value, u64)| {
        let line = format!("{{\"format\":{format},\"seq\":{seq},{}", body.to_string().trim_start_matches('{'));
        let hashed = line.strip_suffix('}').unwrap_or(&line);
        hash = hex::encode(Sha256::digest(format!("{hash}{hashed}")));
        format!("{hashed},\"hash\":\"{hash}\"}}")
    };
    bodies.iter().zip(1..).map(line).collect()
}

pub struct Scratch {
    pub folder: Folder,
    _root: TempDir,
}

impl Scratch {
    pub fn empty() -> Self {
        let root = TempDir::new().unwrap();
        Self { folder: Folder::of(root.path(), &"test".into()), _root: root }
    }

    pub fn holding(entries: &[Entry]) -> Self {
        let scratch = Self::empty();
        scratch.append(entries);
        scratch
    }

    pub fn copy_of(folder: &Path) -> Self {
        let scratch = Self::empty();
        disk::copy_tree(folder, scratch.folder.path()).unwrap();
        scratch
    }

    /// As one process, a few at a time.
    pub fn append(&self, entries: &[Entry]) {
        let (mut store, _) = self.open().unwrap();
        entries.chunks(7).for_each(|batch| block_on(store.append(batch)).unwrap());
    }

    pub fn lock(&self) -> Lock {
        // A child process that another test is starting holds a copy of the last lock's file until it has started.
        std::iter::repeat_with(|| self.folder.try_lock().unwrap()).take(1_000_000).flatten().next().unwrap()
    }

    pub fn open(&self) -> Result<(Store, Option<Roll>), JournalError> {
        Store::open(self.lock())
    }

    pub async fn share(&self, bucket: &Rc<Bucket>) -> Result<(Store, Option<Roll>), JournalError> {
        let (store, _) = self.open()?;
        store.share(bucket.copy()).await.map(|roll| (store, roll))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.file(name)).unwrap();
        change(&mut bytes);
        fs::write(self.file(name), bytes).unwrap();
    }

    pub fn lines(&self) -> Result<Vec<String>, JournalError> {
        block_on(journal::history(&self.folder, None))
    }

    pub fn history(&self) -> Result<Vec<Entry>, JournalError> {
        self.lines().map(|lines| entries(&lines))
    }

    pub fn latest_roll(&self) -> Result<Option<Roll>, JournalError> {
        block_on(journal::latest_roll(&self.folder, None))
    }
}

#[derive(Default)]
pub struct Bucket {
    pub objects: RefCell<BTreeMap<String, Vec<u8>>>,
    /// Writes that timed out, and may still land.
    late: RefCell<Vec<(String, Vec<u8>)>>,
    /// With it, most writes fail in some way.
    pub dice: RefCell<Option<Rng>>,
    pub denies: Cell<bool>,
    /// How many objects have been asked for, and names listed.
    pub reads: Cell<usize>,
}

impl Bucket {
    pub fn copy(self: &Rc<Self>) -> SharedCopy {
        SharedCopy::new("s3://bucket", self.clone())
    }

    /// As a machine with this disk reads it.
    pub async fn history(self: &Rc<Self>, disk: &Scratch) -> Result<Vec<String>, JournalError> {
        journal::history(&disk.folder, Some(&self.copy())).await
    }

    pub fn put(&self, name: &str, bytes: &[u8]) -> bool {
        let is_free = !self.objects.borrow().contains_key(name);
        self.objects.borrow_mut().entry(name.to_owned()).or_insert_with(|| bytes.to_vec());
        is_free
    }
}

#[async_trait::async_trait(?Send)]
impl Objects for Bucket {
    async fn create(&self, name: &str, bytes: &[u8]) -> Result<bool, EffectError> {
        tokio::task::yield_now().await;
        let (throw, silence) = (self.dice.borrow_mut().as_mut().map(|dice| dice.u8(..7)), "timed out".to_owned());
        match throw {
            _ if self.denies.get() => return Err(EffectError::Refused("AccessDenied".into())),
            Some(0) => return Err(EffectError::NotApplied("409".into())),
            Some(1) => drop(self.put(name, bytes)),
            Some(2) => self.late.borrow_mut().push((name.to_owned(), bytes.to_vec())),
            Some(3) => self.late.take().iter().for_each(|(name, bytes)| _ = self.put(name, bytes)),
            _ => return Ok(self.put(name, bytes)),
        }
        Err(EffectError::Unknown(silence))
    }

    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, ReadError> {
        self.reads.update(|reads| reads + 1);
        Ok(self.objects.borrow().get(name).cloned())
    }

    async fn names_after(&self, name: &str) -> Result<Vec<String>, ReadError> {
        let mut names = Vec::from_iter(self.objects.borrow().keys().filter(|found| found.as_str() > name).cloned());
        self.reads.update(|reads| reads + names.len());
        names.retain(|name| name.ends_with(".jsonl"));
        Ok(names)
    }

    async fn first_name(&self, prefix: &str) -> Result<Option<String>, ReadError> {
        self.reads.update(|reads| reads + 1);
        Ok(self.objects.borrow().keys().find(|name| name.starts_with(prefix)).cloned())
    }
}
