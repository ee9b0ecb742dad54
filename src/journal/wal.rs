//! The sled database in which each append becomes durable: the journal's write-ahead log.
//!
//! A database is only ever created, appended to and, once its records are in their roll's file, removed. It is never
//! opened again, so sled's recovery cannot turn a kill or a full disk into damage. `scan` reads it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::codec::Record;
use super::disk;
use super::scan::COMMIT;

pub const FOLDER: &str = "events";

pub struct Wal {
    db: sled::Db,
    path: PathBuf,
    /// The files whose names are durable.
    synced: BTreeSet<PathBuf>,
}

impl Wal {
    /// The journal's `folder` must hold no database.
    pub fn create(folder: &Path) -> io::Result<Self> {
        let path = folder.join(FOLDER);
        let db =
            sled::Config::new().path(&path).create_new(true).cache_capacity(2 << 20).flush_every_ms(None).open()?;
        disk::sync_parent(&path)?;
        Ok(Self { db, path, synced: BTreeSet::new() })
    }

    pub fn append(&mut self, records: &[Record]) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (record, count) in records.iter().zip(1..) {
            let end = if count == records.len() { COMMIT } else { "" };
            batch.insert(&record.link.seq.to_be_bytes(), [&record.line, end].concat().into_bytes());
        }
        self.db.apply_batch(batch)?;
        // sled's flush stops at sync_file_range, which promises nothing about a power cut.
        self.db.flush()?;
        sync_changes(&self.path, &mut self.synced)
    }
}

/// Syncs sled's log, and whatever is new beside it. Its other files are written once.
fn sync_changes(folder: &Path, synced: &mut BTreeSet<PathBuf>) -> io::Result<()> {
    let mut has_new = false;
    for entry in fs::read_dir(folder)? {
        let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
        if !synced.contains(&path) {
            disk::sync_tree(&path)?;
            has_new |= synced.insert(path);
        } else if kind.is_dir() {
            sync_changes(&path, synced)?;
        } else if path.ends_with("db") {
            File::open(path)?.sync_data()?;
        }
    }
    if has_new { File::open(folder)?.sync_all() } else { Ok(()) }
}
