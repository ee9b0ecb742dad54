//! Writing a whole journal at once: from an export, or from what is left of a damaged one.

use std::fs;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use super::JournalError;
use super::codec::{self, DecodeError, FORMAT, Header, Link, Record};
use super::folder::{AS_FOUND, EVENTS, Lock, copy_tree};
use super::head::{self, Head};
use super::salvage::Remains;
use super::store::{chain, moved, open_sled, store_records, sync_tree};
use crate::roll::actor::Actor;
use crate::roll::event::{Entry, Event};
use crate::roll::ids::ClusterName;
use crate::roll::state::Roll;
use crate::roll::time::Timestamp;

const STAGING: &str = "events.new";
/// Far above the first event of a roll of 5,000 instances, which is the longest.
const LONGEST_LINE: u64 = 16 << 20;

pub struct Repair {
    pub kept: usize,
    pub lost: Option<u64>,
    pub copy: PathBuf,
}

/// A copy of a journal, with what can be read from its bytes.
pub struct Salvage {
    copy: PathBuf,
    remains: Remains,
    head: Option<Head>,
    at: Timestamp,
}

impl Salvage {
    pub fn gather(lock: &Lock, at: Timestamp) -> Result<Self, JournalError> {
        let folder = lock.folder.path();
        let head = match Head::read(folder) {
            Err(JournalError::Damaged { .. }) => None,
            read => read?,
        };
        let io = |error| JournalError::io(folder, error);
        let copy = tempfile::Builder::new()
            .prefix(&format!("damaged-{}-", at.strftime("%Y%m%dT%H%M%SZ")))
            .tempdir_in(folder)
            .map_err(io)?;
        let mut remains = Remains::default();
        for name in [head::FILE, AS_FOUND, EVENTS, STAGING] {
            copy_tree(&folder.join(name), &copy.path().join(name), &mut |file| {
                fs::read(file).map(|bytes| remains.scan(&bytes))
            })
            .map_err(io)?;
        }
        sync_tree(copy.path()).map_err(io)?;
        Ok(Self { copy: copy.keep(), remains, head, at })
    }

    pub fn discard(self) {
        let _ = fs::remove_dir_all(self.copy);
    }

    /// Replaces the journal with its sound events. The copy stays.
    pub fn rebuild(self, lock: &Lock, by: Actor) -> Result<Repair, JournalError> {
        let folder = lock.folder.path();
        let (mut entries, end) = self.remains.sound_entries();
        let kept = entries.len();
        // A head that the events contradict is as good as none.
        let written = self
            .head
            .filter(|head| head.last.seq != end.seq || head.last == end)
            .map(|head| head.last.seq.max(end.seq));
        let lost = written.map(|written| written.saturating_sub(kept as u64));
        let (roll, at) = entries.last().map_or(("".into(), self.at), |last| (last.roll.clone(), last.at.max(self.at)));
        entries.push(Entry::new(at, roll, Event::JournalRepaired { by, lost }));
        replace(folder, &chain(Link::default(), &entries).map_err(|error| JournalError::io(folder, error))?)?;
        Ok(Repair { kept, lost, copy: self.copy })
    }
}

pub fn import(lock: &Lock, records: &[Record]) -> Result<(), JournalError> {
    let folder = &lock.folder;
    if folder.is_on_disk() && Head::read(folder.path())?.is_none_or(|head| head.last.seq > 0) {
        let path = folder.path().display();
        return Err(JournalError::Import(format!(
            "{path} already holds a journal; move it away, or import under another --journal"
        )));
    }
    replace(folder.path(), records)
}

/// All of an export, or an error.
pub fn read_export(cluster: &ClusterName, mut export: impl BufRead) -> Result<Vec<Record>, JournalError> {
    let (mut records, mut total, mut roll) = (Vec::<Record>::new(), None, None);
    for number in 1_u64.. {
        let refuse = |why: String| {
            JournalError::Import(format!(
                "line {number} of the export cannot be imported: {why}; export the journal again"
            ))
        };
        let mut raw = String::new();
        if export.by_ref().take(LONGEST_LINE).read_line(&mut raw).map_err(|error| refuse(error.to_string()))? == 0 {
            break;
        }
        let text = raw.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            continue;
        }
        if let Some(header) = serde_json::from_str::<Header>(text).ok().filter(|header| header.format > FORMAT) {
            return Err(JournalError::Newer(header.format));
        }
        let (line, claimed) = codec::import_line(text)
            .ok_or_else(|| refuse("it is not a line as `noderoll journal export` writes it".to_owned()))?;
        let previous = records.last().map_or_else(Link::default, |record| record.link.clone());
        let record =
            codec::decode(&previous, line.as_bytes()).map_err(|error: DecodeError| refuse(error.to_string()))?;
        Roll::advance(&mut roll, &record.entry).map_err(|error| refuse(error.to_string()))?;
        if let Some(other) = roll.as_ref().map(|roll| &roll.spec.cluster).filter(|other| *other != cluster) {
            return Err(JournalError::Import(format!(
                "the export is the journal of {other}, not of {cluster}; import it under that name"
            )));
        }
        if *total.get_or_insert(claimed) != claimed {
            return Err(refuse("it belongs to another export than the first line".to_owned()));
        }
        records.push(record);
    }
    match total {
        Some(total) if total == records.len() => Ok(records),
        Some(total) => Err(JournalError::Import(format!(
            "the export holds {} of its {total} events; copy it again",
            records.len()
        ))),
        None => Err(JournalError::Import("the export is empty; write one with `noderoll journal export`".to_owned())),
    }
}

/// A crash at any point leaves a journal that is whole, or that `repair` makes whole.
fn replace(folder: &Path, records: &[Record]) -> Result<(), JournalError> {
    let io = |error| JournalError::io(folder, error);
    let remove = |name| match fs::remove_dir_all(folder.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => fs::remove_file(folder.join(name)).map_err(io),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(io(error)),
        _ => Ok(()),
    };
    remove(STAGING)?;
    let db = open_sled(folder, STAGING)?;
    records.chunks(1000).try_for_each(|chunk| store_records(&db, folder, chunk))?;
    drop(db);
    sync_tree(&folder.join(STAGING)).map_err(io)?;
    remove(EVENTS)?;
    fs::rename(folder.join(STAGING), folder.join(EVENTS)).map_err(io)?;
    moved(Head::new(Link::default(), 0), records).write(folder).map_err(io)?;
    remove(AS_FOUND)
}
