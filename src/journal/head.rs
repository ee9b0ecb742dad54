//! Where the chain ends, kept outside sled: sled drops a damaged tail without a word.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::JournalError;
use super::codec::{FORMAT, Link};

pub const FILE: &str = "head.json";
/// Longer than any head, and shorter than a sector.
const LENGTH: usize = 192;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    format: u64,
    #[serde(flatten)]
    pub last: Link,
    /// The first event of the latest roll, so that a start need not read the rolls before it.
    pub roll_start: u64,
}

#[derive(Deserialize)]
struct Versioned {
    format: u64,
}

impl Head {
    pub fn new(last: Link, roll_start: u64) -> Self {
        Self { format: FORMAT, last, roll_start }
    }

    pub fn read(folder: &Path) -> Result<Option<Self>, JournalError> {
        let bytes = match fs::read(folder.join(FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| JournalError::io(folder, error))?,
        };
        let unreadable = |error| JournalError::damaged(folder, format!("{FILE} cannot be read: {error}"));
        match serde_json::from_slice::<Versioned>(&bytes).map_err(unreadable)?.format {
            FORMAT => serde_json::from_slice(&bytes).map(Some).map_err(unreadable),
            0 => Err(JournalError::damaged(folder, format!("{FILE} names format 0"))),
            newer => Err(JournalError::Newer(newer)),
        }
    }

    fn padded(&self) -> std::io::Result<String> {
        Ok(format!("{:LENGTH$}", serde_json::to_string(self)?))
    }

    /// In place, which costs one sync where `write` costs two and a rename. A disk writes a sector whole.
    pub fn overwrite(&self, folder: &Path, must_last: bool) -> std::io::Result<()> {
        let file = File::options().write(true).open(folder.join(FILE))?;
        if file.metadata()?.len() != LENGTH as u64 {
            return self.write(folder);
        }
        file.write_all_at(self.padded()?.as_bytes(), 0)?;
        if must_last { file.sync_data() } else { Ok(()) }
    }

    /// Either the old head or the new one survives a crash.
    pub fn write(&self, folder: &Path) -> std::io::Result<()> {
        let staged = folder.join("head.new");
        let mut file = File::create(&staged)?;
        file.write_all(self.padded()?.as_bytes())?;
        file.sync_all()?;
        fs::rename(staged, folder.join(FILE))?;
        File::open(folder)?.sync_all()
    }
}
