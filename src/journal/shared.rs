//! The journal's copy in an object store, which outlives the machine and fences its writers.
//!
//! Each append is one object, named by its first event and written only if that name is free. Two
//! writers at the same place in the chain ask for the same name, so one of them loses.
//!
//! S3 lists names only in ascending order, so finding the latest roll would mean listing them all. Each roll therefore
//! also gets a shortcut: an object with its first records, under a name that counts down. A shortcut is written only
//! after those records, and may be missing, in which case a reader starts from the one before.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::codec::{self, DecodeError, Link, Parts, Record};
use super::error::JournalError;
use super::folder::{self, ARCHIVED, Folder};
use super::roll_files::{self, name};
use crate::ports::{AppendError, EffectError, Objects};
use crate::roll::text::printable;

/// Sorts before every append's name, so that a listing of appends never meets the shortcuts.
const SHORTCUTS: &str = ".rolls/";
const FETCHES_AT_ONCE: usize = 32;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct SharedCopy {
    pub(super) url: String,
    pub(super) objects: Rc<dyn Objects>,
    /// Opens every object, so that this process knows its own from another's with the same events.
    signature: String,
    /// The first event of the latest roll that is known to have a shortcut. The first roll needs none.
    newest_shortcut: Cell<u64>,
}

fn shortcut_name(roll_start: u64) -> String {
    format!("{SHORTCUTS}{:020}", u64::MAX - roll_start)
}

impl SharedCopy {
    pub fn new(url: &str, objects: Rc<dyn Objects>) -> Self {
        let writer = getrandom::u64().unwrap_or_else(|_| std::process::id().into());
        let signature = format!("{{\"writer\":\"{writer:016x}\"}}");
        Self { url: url.to_owned(), objects, signature, newest_shortcut: Cell::new(1) }
    }

    pub(super) fn error(&self, cause: impl ToString) -> JournalError {
        JournalError::Shared { url: self.url.clone(), cause: cause.to_string() }
    }

    /// The records from the start of the latest roll, or of one before it, given those on this disk.
    pub(super) async fn latest_records(
        &self,
        folder: &Folder,
        mut local: Vec<Record>,
    ) -> Result<Vec<Record>, JournalError> {
        // A copy that is whole rolls behind is of no use to a reader.
        if folder.shared_url().as_ref() == Some(&self.url) && self.find_shortcut().await? > codec::end_of(&local).seq {
            local.clear();
        }
        local.extend(self.missing_from(folder, &local).await?);
        Ok(local)
    }

    /// Every record that has not been archived, given those on this disk.
    pub(super) async fn all_records(&self, folder: &Folder, local: Vec<Record>) -> Result<Vec<Record>, JournalError> {
        let first = self.first_kept().await?;
        let Some(local_start) = local.first().and_then(Record::start) else {
            return self.records_from(first, None).await;
        };
        let later = self.missing_from(folder, &local).await?;
        let mut records = Vec::new();
        if first <= local_start.seq && folder.shared_url().is_some() {
            records = self.records_from(first, Some(local_start.seq)).await?;
            if codec::end_of(&records) != local_start {
                return Err(self.broken(format!("event {} is missing or changed", local_start.seq)));
            }
        }
        records.extend(local.into_iter().chain(later));
        Ok(records)
    }

    /// What follows the `local` records, once they are known to be part of this journal. With none, the latest roll.
    pub(super) async fn missing_from(&self, folder: &Folder, local: &[Record]) -> Result<Vec<Record>, JournalError> {
        let (path, end, shortcut) = (folder.path().display(), codec::end_of(local), self.find_shortcut().await?);
        match (local.first(), folder.shared_url()) {
            (None, _) if shortcut > 1 => {
                let mut records = self.check(None, &[self.get(shortcut_name(shortcut)).await?])?;
                records.extend(self.records_after(&codec::end_of(&records)).await?);
                Ok(records)
            }
            (None, _) => self.records_from(self.first_kept().await?, None).await,
            (Some(_), Some(other)) if other != self.url => {
                Err(self.error(format!("{path} is a copy of {other}; correct the URL, or pass another --journal")))
            }
            (Some(first), Some(_)) if self.ends_an_object(&end, first.link.seq).await? => self.records_after(&end).await,
            (Some(_), Some(_)) => Err(self.error(format!(
                "it lacks events that {path} has; restore its objects from the bucket's versions, or delete the file `shared` there and pass a new --journal-url"
            ))),
            // This disk's journal has never been shared, so it may end anywhere.
            (Some(_), None) => {
                let mut shared = self.records_from(self.first_kept().await?, None).await?;
                match shared.iter().position(|record| record.link == end) {
                    Some(position) => Ok(shared.split_off(position + 1)),
                    None if shared.is_empty() => Ok(shared),
                    None => Err(self.error(format!("it holds another history than {path}; move one of them away"))),
                }
            }
        }
    }

    pub(super) async fn is_empty(&self) -> Result<bool, JournalError> {
        Ok(self.objects.first_name("0").await.map_err(|error| self.error(error))?.is_none())
    }

    /// Names that were deleted are free again, and would let a writer with an old copy back in.
    async fn ends_an_object(&self, link: &Link, roll_start: u64) -> Result<bool, JournalError> {
        let holder = match self.names_after(roll_start - 1).await?.into_iter().rfind(|found| *found <= name(link.seq)) {
            Some(holder) => holder,
            // A journal that began on a disk was copied as one object.
            None => name(self.first_kept().await?),
        };
        Ok(self.get(holder).await?.lines().last().and_then(Parts::of).is_some_and(|parts| parts.link() == *link))
    }

    async fn first_kept(&self) -> Result<u64, JournalError> {
        let note = self.objects.get(ARCHIVED).await.map_err(|error| self.error(error))?;
        folder::first_kept(note).map_err(|why| self.error(why))
    }

    /// The first event of the latest roll that has a shortcut.
    async fn find_shortcut(&self) -> Result<u64, JournalError> {
        let name = self.objects.first_name(SHORTCUTS).await.map_err(|error| self.error(error))?;
        let countdown = name.and_then(|name| name.strip_prefix(SHORTCUTS)?.parse::<u64>().ok());
        self.newest_shortcut.set(countdown.map_or(1, |countdown| u64::MAX - countdown));
        Ok(self.newest_shortcut.get())
    }

    /// `link` must be the end of an object.
    pub(super) async fn records_after(&self, link: &Link) -> Result<Vec<Record>, JournalError> {
        self.check(Some(link.clone()), &self.get_all(self.names_after(link.seq).await?).await?)
    }

    /// From the object that begins with event `first`, as far as event `last` or the end.
    async fn records_from(&self, first: u64, last: Option<u64>) -> Result<Vec<Record>, JournalError> {
        let (mut names, last) = (self.names_after(first - 1).await?, last.unwrap_or(u64::MAX));
        names.retain(|found| *found <= name(last));
        if names.first().is_some_and(|found| *found != name(first)) {
            return Err(self.broken(format!("event {first} is missing")));
        }
        let mut records = self.check(None, &self.get_all(names).await?)?;
        records.retain(|record| record.link.seq <= last);
        Ok(records)
    }

    async fn names_after(&self, seq: u64) -> Result<Vec<String>, JournalError> {
        self.objects.names_after(&name(seq)).await.map_err(|error| self.error(error))
    }

    pub(super) async fn get(&self, name: String) -> Result<String, JournalError> {
        let bytes = self.objects.get(&name).await.map_err(|error| self.error(error))?;
        String::from_utf8(bytes.unwrap_or_default()).map_err(|_| self.broken(format!("{name} is not text")))
    }

    async fn get_all(&self, names: Vec<String>) -> Result<Vec<String>, JournalError> {
        stream::iter(names).map(|name| self.get(name)).buffered(FETCHES_AT_ONCE).try_collect().await
    }

    /// The objects' records, which follow `last`, or else begin a chain of their own.
    fn check(&self, mut last: Option<Link>, objects: &[String]) -> Result<Vec<Record>, JournalError> {
        let check = |line: &str| {
            let previous = last.take().or_else(|| Parts::of(line)?.start()).unwrap_or_default();
            Record::check(&previous, line).inspect(|record| last = Some(record.link.clone()))
        };
        let lines = objects.iter().flat_map(|object| object.lines().skip(1).filter(|line| !line.is_empty()));
        let records = lines.map(check).collect::<Result<_, DecodeError>>();
        records.map_err(|error| JournalError::undecodable(error, |why| self.broken(why)))
    }

    fn broken(&self, why: String) -> JournalError {
        self.error(format!("{why}; restore its objects from the bucket's versions"))
    }

    fn body(&self, records: &[Record]) -> String {
        records.iter().fold(format!("{}\n", self.signature), |body, record| body + &record.line + "\n")
    }

    /// Copies a journal that began on a disk, as one object, so that nobody sees a part of it.
    pub(super) async fn upload(&self, records: &[Record]) -> Result<(), JournalError> {
        if let Some(first) = records.first().map(|record| record.link.seq).filter(|first| *first > 1) {
            self.objects.create(ARCHIVED, first.to_string().as_bytes()).await.map_err(|error| self.error(error))?;
        }
        self.publish(records).await.map_err(|error| self.error(error))?;
        self.add_shortcut(records).await;
        Ok(())
    }

    pub(super) fn has_shortcut_to(&self, roll_start: u64) -> bool {
        self.newest_shortcut.get() >= roll_start
    }

    /// For the last roll among `records`, which must end where an object does. If it fails, the next append tries again.
    pub(super) async fn add_shortcut(&self, records: &[Record]) {
        let Some(roll @ [first, ..]) = roll_files::divide(records).next_back() else { return };
        if !self.has_shortcut_to(first.link.seq)
            && self.objects.create(&shortcut_name(first.link.seq), self.body(roll).as_bytes()).await.is_ok()
        {
            self.newest_shortcut.set(first.link.seq);
        }
    }

    /// Waits for as long as the store is away.
    pub(super) async fn publish(&self, records: &[Record]) -> Result<(), AppendError> {
        let Some(first) = records.first() else { return Ok(()) };
        let (name, body, mut pause) = (name(first.link.seq), self.body(records), Duration::from_millis(100));
        loop {
            let trouble = match self.objects.create(&name, body.as_bytes()).await {
                Ok(true) => return Ok(()),
                // It may be this process's own, from a try whose reply was lost.
                Ok(false) => match self.objects.get(&name).await {
                    Ok(Some(found)) => {
                        return if found == body.as_bytes() { Ok(()) } else { Err(AppendError::Overtaken) };
                    }
                    Ok(None) => format!("{name} exists and cannot be found"),
                    Err(error) => error.to_string(),
                },
                Err(EffectError::Refused(cause)) => return Err(AppendError::Failed(self.error(cause).to_string())),
                Err(error) => error.to_string(),
            };
            tracing::warn!("nothing is done until the shared journal answers: {}", printable(&trouble));
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}
