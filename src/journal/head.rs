//! Where the chain ends, kept outside sled: sled drops a damaged tail without a word.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::JournalError;
use super::codec::{FORMAT, Link};

pub const FILE: &str = "head.json";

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

    /// Either the old head or the new one survives a crash.
    pub fn write(&self, folder: &Path) -> std::io::Result<()> {
        let staged = folder.join("head.new");
        let mut file = File::create(&staged)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()?;
        fs::rename(staged, folder.join(FILE))?;
        File::open(folder)?.sync_all()
    }
}
