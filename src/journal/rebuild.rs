//! Writing a whole journal at once: from an export, or from what is left of a damaged one.

use std::fs;
use std::io;
use std::path::PathBuf;

use super::carryover::Carryover;
use super::codec::{self, Record};
use super::error::JournalError;
use super::folder::{ARCHIVED, CONTENTS, Folder, Lock};
use super::head::Head;
use super::scan::Found;
use super::{disk, roll_files, salvage, wal};
use crate::roll::actor::Actor;
use crate::roll::event::{Entry, Event};
use crate::roll::time::Timestamp;

const STAGING: &str = "rolls.new";
/// Other places that may hold records: a repair that was cut short, and two copies that format 1 made.
const LEFTOVERS: [&str; 3] = [STAGING, "events.new", "as-found"];

pub struct Repair {
    pub kept: usize,
    pub lost: Option<u64>,
    /// Where the damaged journal now is.
    pub copy: PathBuf,
}

/// Replaces a damaged journal with its sound events, and records that.
pub fn repair(lock: &Lock, by: Actor, reason: Option<String>, now: Timestamp) -> Result<Repair, JournalError> {
    let folder = &lock.folder;
    let head = match Head::read(folder.path()) {
        Err(JournalError::Damaged { .. }) => None,
        read => read?,
    };
    let (copy, first, mut found) = (keep_a_copy(lock, now)?, folder.first_kept()?, Found::default());
    disk::read_tree(&copy, &mut |bytes| _ = found.scan(bytes)).map_err(|error| folder.io_error(error))?;
    let sound = salvage::sound_records(&found, first);
    let (kept, end) = (sound.len(), codec::end_of(&sound));
    // A head that the events contradict is as good as none.
    let written =
        head.filter(|head| head.last.seq != end.seq || head.last == end).map(|head| head.last.seq.max(end.seq));
    let lost = written.map(|written| written.saturating_sub(first - 1).saturating_sub(kept as u64));

    let start = sound.first().filter(|record| record.link.seq == first).and_then(Record::start);
    let mut records = salvage::rechained(&sound, start.unwrap_or_default());
    let last = records.last().and_then(|record| codec::entry_of(&record.line));
    let (roll, at) = last.map_or(("".into(), now), |last| (last.roll, last.at.max(now)));
    let note = [Entry::new(at, roll, Event::JournalRepaired { by, reason, lost })];
    let note = codec::encode_all(codec::end_of(&records), &note, &Carryover::default());
    records.extend(note.map_err(|error| folder.io_error(error))?);
    replace(folder, &records).map_err(|error| folder.io_error(error))?;
    Ok(Repair { kept, lost, copy })
}

/// Copies the journal to a new folder within its own, and returns that.
pub fn keep_a_copy(lock: &Lock, now: Timestamp) -> Result<PathBuf, JournalError> {
    let (folder, prefix) = (lock.folder.path(), format!("damaged-{}-", now.strftime("%Y%m%dT%H%M%SZ")));
    let copied = tempfile::Builder::new().prefix(&prefix).tempdir_in(folder).and_then(|copy| {
        let mut names = CONTENTS.iter().chain(&LEFTOVERS);
        names.try_for_each(|name| disk::copy_tree(&folder.join(name), &copy.path().join(name)))?;
        disk::sync_tree(copy.path()).map(|()| copy.keep())
    });
    copied.map_err(|error| lock.folder.io_error(error))
}

pub fn import(lock: &Lock, records: &[Record]) -> Result<(), JournalError> {
    let folder = &lock.folder;
    if folder.is_on_disk() && Head::read(folder.path())?.is_none_or(|head| head.last.seq > 0) {
        let path = folder.path().display();
        return Err(JournalError::Import(format!(
            "{path} already holds a journal; move it away, or import under another --journal"
        )));
    }
    replace(folder, records).map_err(|error| folder.io_error(error))
}

/// A crash at any point leaves a journal that is whole, or that `repair` makes whole.
fn replace(folder: &Folder, records: &[Record]) -> io::Result<()> {
    let at = |name| folder.path().join(name);
    disk::remove(&at(STAGING))?;
    roll_files::write(&at(STAGING), records)?;
    match records.first().map(|record| record.link.seq).filter(|first| *first > 1) {
        Some(first) => disk::replace(&at(ARCHIVED), [&*first.to_string()])?,
        None => disk::remove(&at(ARCHIVED))?,
    }
    [wal::FOLDER, roll_files::FOLDER].iter().try_for_each(|name| disk::remove(&at(name)))?;
    fs::rename(at(STAGING), folder.rolls())?;
    Head::default().after(records).write(folder.path())?;
    LEFTOVERS.iter().try_for_each(|name| disk::remove(&at(name)))
}
