//! Reads a journal without writing anything, and without the lock.
//!
//! So it works on a full or read-only disk, and beside a runner. It reads the head, then sled's files, then the rolls'
//! files. A writer stores records before it moves the head, and puts them in a roll's file before it removes them from
//! sled, so in this order none is missed.

use std::fs;

use super::codec::{self, DecodeError, Record};
use super::error::JournalError;
use super::folder::Folder;
use super::head::{self, Head};
use super::replay::Replay;
use super::scan::Found;
use super::shared::SharedCopy;
use super::{disk, roll_files, wal};
use crate::roll::state::Roll;

/// A read beside a runner can catch the head half written, or sled moving a page. Real damage is there every time.
const TRIES: usize = 4;

/// The latest roll. The cost does not depend on the rolls before it.
pub async fn latest_roll(folder: &Folder, shared: Option<&SharedCopy>) -> Result<Option<Roll>, JournalError> {
    let mut records = latest_records(folder)?;
    if let Some(shared) = shared {
        records = shared.latest_records(folder, records).await?;
    }
    Ok(replay(folder, &records)?.roll)
}

/// Every record that has not been archived, as it is stored, checked against the chain, the head and the state machine.
pub async fn history(folder: &Folder, shared: Option<&SharedCopy>) -> Result<Vec<String>, JournalError> {
    let mut records = records_on_disk(folder)?;
    if let Some(shared) = shared {
        records = shared.all_records(folder, records).await?;
    }
    checked_lines(folder, records)
}

/// As `history`, of this disk alone.
pub fn verify_on_disk(folder: &Folder) -> Result<Vec<String>, JournalError> {
    checked_lines(folder, records_on_disk(folder)?)
}

fn checked_lines(folder: &Folder, records: Vec<Record>) -> Result<Vec<String>, JournalError> {
    replay(folder, &records).map(|_| records.into_iter().map(|record| record.line).collect())
}

/// Whether `history` needs nothing from the shared journal: a runner keeps this copy current, and it has the beginning.
pub fn is_whole_on_disk(folder: &Folder) -> bool {
    folder.is_locked()
        && folder.shared_url().is_some()
        && roll_files::oldest(&folder.rolls()).is_none_or(|oldest| oldest == 1)
}

pub fn replay(folder: &Folder, records: &[Record]) -> Result<Replay, JournalError> {
    Replay::of(records).map_err(|error| undecodable(folder, error))
}

fn undecodable(folder: &Folder, error: DecodeError) -> JournalError {
    JournalError::undecodable(error, |why| JournalError::damaged(folder.path(), why))
}

pub fn latest_records(folder: &Folder) -> Result<Vec<Record>, JournalError> {
    records_from(folder, None)
}

pub fn records_on_disk(folder: &Folder) -> Result<Vec<Record>, JournalError> {
    // A copy of a shared journal begins with the roll that was the latest when it was made.
    let copied_from = folder.shared_url().and_then(|_| roll_files::oldest(&folder.rolls()));
    records_from(folder, Some(folder.first_kept()?.max(copied_from.unwrap_or(1))))
}

/// From event `first`, or else from the start of the latest roll.
fn records_from(folder: &Folder, first: Option<u64>) -> Result<Vec<Record>, JournalError> {
    let mut tries = (1..TRIES).map(|_| read_once(folder, first));
    tries.find(|read| !matches!(read, Err(JournalError::Damaged { .. }))).unwrap_or_else(|| read_once(folder, first))
}

fn read_once(folder: &Folder, first: Option<u64>) -> Result<Vec<Record>, JournalError> {
    let damaged = |why: String| JournalError::damaged(folder.path(), why);
    let head = match Head::read(folder.path())? {
        Some(head) => head,
        None if folder.is_on_disk() => return Err(damaged(format!("{} is missing", head::FILE))),
        None => return Ok(Vec::new()),
    };
    let first = first.unwrap_or(head.roll_start);
    let found = scan(folder, first).map_err(|error| folder.io_error(error))?;
    let starts = found.parts_from(first).take_while(|parts| parts.seq == first).filter_map(|parts| parts.start());
    let mut records = found.longest_chain(starts.collect(), &head.last).map_err(|error| undecodable(folder, error))?;
    // Past the head lies what a process stored before it died. A whole append counts, and a torn one was never acted on.
    while records.pop_if(|last| last.link.seq > head.last.seq && !found.ends_an_append(last)).is_some() {}
    let anchored =
        records.iter().rposition(|record| record.link == head.last).map_or(&[][..], |last| &records[..=last]);
    if codec::end_of(anchored) != head.last {
        let (written, bad) = (head.last.seq, records.last().map_or(first, |last| last.link.seq.saturating_add(1)));
        return Err(damaged(format!("{} counts {written} events, and event {bad} is missing or changed", head::FILE)));
    } else if Head::default().after(anchored).roll_start != head.roll_start {
        return Err(damaged(format!("{} is wrong about where the latest roll starts", head::FILE)));
    }
    Ok(records)
}

fn scan(folder: &Folder, first: u64) -> std::io::Result<Found> {
    let (mut found, mut next) = (Found::default(), Some(first));
    disk::read_tree(&folder.path().join(wal::FOLDER), &mut |bytes| _ = found.scan(bytes))?;
    // Each file ends just before the next one's name, so the folder need not be listed.
    while let Some(seq) = next
        && let Some(bytes) = disk::if_present(fs::read(folder.rolls().join(roll_files::name(seq))))?
    {
        next = found.scan(&bytes).and_then(|last| last.checked_add(1)).filter(|next| *next > seq);
    }
    Ok(found)
}
