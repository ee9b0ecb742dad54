//! Where the chain ends. It is kept apart from the records, so that a journal that has lost its tail cannot pass for whole.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::codec::{Link, Record};
use super::disk;
use super::error::JournalError;
use super::wire::FORMAT;

pub const FILE: &str = "head.json";
/// Longer than any head, and shorter than a sector.
const LENGTH: usize = 192;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    format: u64,
    #[serde(flatten)]
    pub last: Link,
    /// Where to begin reading for the latest roll: the last record that can be checked without those before it.
    pub roll_start: u64,
}

#[derive(Deserialize)]
struct Versioned {
    format: u64,
}

impl Default for Head {
    fn default() -> Self {
        Self { format: FORMAT, last: Link::default(), roll_start: 1 }
    }
}

impl Head {
    pub fn read(folder: &Path) -> Result<Option<Self>, JournalError> {
        let bytes = disk::if_present(fs::read(folder.join(FILE))).map_err(|error| JournalError::io(folder, error))?;
        let Some(bytes) = bytes else { return Ok(None) };
        let unreadable = |error| JournalError::damaged(folder, format!("{FILE} cannot be read: {error}"));
        let head = || serde_json::from_slice::<Self>(&bytes).map_err(unreadable);
        match serde_json::from_slice::<Versioned>(&bytes).map_err(unreadable)?.format {
            0 => Err(JournalError::damaged(folder, format!("{FILE} names format 0"))),
            // No roll of format 1 can be read without those before it.
            1 => Ok(Some(Self { last: head()?.last, ..Self::default() })),
            2..=FORMAT => head().map(Some),
            newer => Err(JournalError::Newer(newer)),
        }
    }

    /// The head once these records are stored.
    pub fn after(&self, records: &[Record]) -> Self {
        let start = records.iter().rfind(|record| record.start().is_some());
        let last = records.last().map_or(&self.last, |record| &record.link).clone();
        Self { format: FORMAT, last, roll_start: start.map_or(self.roll_start, |record| record.link.seq) }
    }

    fn padded(&self) -> io::Result<String> {
        Ok(format!("{:LENGTH$}", serde_json::to_string(self)?))
    }

    /// Either the old head or the new one survives a crash.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        disk::replace(&folder.join(FILE), [&*self.padded()?])
    }

    /// In place, after a `write`. It needs no free space, and one sync where `write` needs two. A disk writes a sector whole.
    pub fn overwrite(&self, folder: &Path, must_last: bool) -> io::Result<()> {
        let file = File::options().write(true).open(folder.join(FILE))?;
        file.write_all_at(self.padded()?.as_bytes(), 0)?;
        if must_last { file.sync_data() } else { Ok(()) }
    }
}
