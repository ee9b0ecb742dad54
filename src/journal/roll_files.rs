//! The plain files that hold records for good: one for each roll, named by its first event.
//!
//! The rolls of format 1 share the first file, since none of them can be checked without those before it. The latest
//! roll's file is replaced by a longer one as the roll goes on. The others never change.

use std::fs;
use std::io;
use std::path::Path;

use super::codec::Record;
use super::disk;

pub const FOLDER: &str = "rolls";

/// The name of a file, or of an object of the shared journal, that begins with this event.
pub fn name(seq: u64) -> String {
    format!("{seq:020}.jsonl")
}

/// The records, divided before each that can begin a file.
pub fn divide(records: &[Record]) -> impl DoubleEndedIterator<Item = &[Record]> {
    records.chunk_by(|_, next| next.start().is_none())
}

/// The first of `records` must be one that can begin a file.
pub fn write(rolls: &Path, records: &[Record]) -> io::Result<()> {
    fs::create_dir_all(rolls)?;
    for roll in divide(records) {
        disk::replace(&rolls.join(name(roll[0].link.seq)), roll.iter().flat_map(|record| [&*record.line, "\n"]))?;
    }
    disk::sync_parent(rolls)
}

/// The first event of the oldest file.
pub fn oldest(rolls: &Path) -> Option<u64> {
    let names = fs::read_dir(rolls).ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    names.filter_map(|name| name.strip_suffix(".jsonl")?.parse().ok()).min()
}
