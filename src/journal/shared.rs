//! The journal's copy in an object store, which outlives the machine and fences its writers.
//!
//! Each append is one object, named by its first event and written only if that name is free. Two
//! writers at the same place in the chain ask for the same name, so one of them loses.

use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::codec::{self, DecodeError, Link};
use super::{JournalError, Store};
use crate::ports::{AppendError, EffectError, Objects};
use crate::roll::describe::printable;

const FETCHES_AT_ONCE: usize = 32;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct SharedCopy {
    url: String,
    objects: Rc<dyn Objects>,
    /// Opens every object, so that this process knows its own from another's with the same events.
    signature: String,
}

fn name(seq: u64) -> String {
    format!("{seq:020}.jsonl")
}

impl SharedCopy {
    pub fn new(url: &str, objects: Rc<dyn Objects>) -> Self {
        let writer = getrandom::u64().unwrap_or_else(|_| std::process::id().into());
        Self { url: url.to_owned(), objects, signature: format!("{{\"writer\":\"{writer:016x}\"}}") }
    }

    fn error(&self, cause: impl ToString) -> JournalError {
        JournalError::Shared { url: self.url.clone(), cause: cause.to_string() }
    }

    /// Makes the two copies the same. The local one may be the longer only while the shared one is empty.
    pub async fn join(&self, store: &Store) -> Result<(), JournalError> {
        let (folder, local) = (store.folder(), store.last());
        if let Some(other) = folder.shared_url().filter(|known| local.seq > 0 && *known != self.url) {
            return Err(self.error(format!(
                "{} is a copy of {other}; correct the URL, or pass another --journal",
                folder.path().display()
            )));
        } else if local.seq > 0 && folder.shared_url().is_none() {
            let shared = self.fetch(&Link::default()).await?;
            if shared.is_empty() {
                self.publish(1, store.history()?.iter().map(String::as_str))
                    .await
                    .map_err(|error| self.error(error))?;
            } else if let Some(position) = shared.iter().position(|record| record.link == local) {
                store.write(&shared[position + 1..])?;
            } else {
                return Err(self.error(format!(
                    "it holds another history than {}; move one of them away",
                    folder.path().display()
                )));
            }
        } else if local.seq > 0 && !self.ends_an_object(&local, store.roll_start()).await? {
            return Err(self.error(format!(
                "it lacks events that {} has; restore its objects from the bucket's versions, or delete the file `shared` there and pass a new --journal-url",
                folder.path().display()
            )));
        }
        self.catch_up(store).await?;
        folder.remember_shared_url(&self.url)
    }

    /// Names that were deleted are free again, and would let a writer with an old copy back in.
    async fn ends_an_object(&self, link: &Link, roll_start: u64) -> Result<bool, JournalError> {
        let names =
            self.objects.names_after(&name(roll_start.saturating_sub(1))).await.map_err(|error| self.error(error))?;
        // A journal that began on a disk was copied as one object.
        let holder = names.into_iter().rfind(|found| *found <= name(link.seq)).unwrap_or(name(1));
        let bytes = self.objects.get(&holder).await.map_err(|error| self.error(error))?.unwrap_or_default();
        let last = bytes.trim_ascii_end().rsplit(|byte| *byte == b'\n').next();
        Ok(last.and_then(|line| codec::link_of(link.seq, line)).as_ref() == Some(link))
    }

    pub async fn catch_up(&self, store: &Store) -> Result<bool, JournalError> {
        let records = self.fetch(&store.last()).await?;
        // All at once, so that the local copy always ends where an object does.
        if records.is_empty() { Ok(false) } else { store.write(&records).map(|()| true) }
    }

    async fn fetch(&self, after: &Link) -> Result<Vec<codec::Record>, JournalError> {
        let names = self.objects.names_after(&name(after.seq)).await.map_err(|error| self.error(error))?;
        let get = async |name: String| self.objects.get(&name).await.map_err(|error| self.error(error));
        let objects: Vec<_> = stream::iter(names).map(&get).buffered(FETCHES_AT_ONCE).try_collect().await?;
        let lines = objects
            .iter()
            .flatten()
            .flat_map(|bytes| bytes.split(|byte| *byte == b'\n').skip(1).filter(|line| !line.is_empty()));
        codec::decode_all(after, &lines.collect::<Vec<_>>()).map_err(|error| match error {
            DecodeError::Newer(format) => JournalError::Newer(format),
            DecodeError::Unsound(why) => self.error(format!("{why}; restore its objects from the bucket's versions")),
        })
    }

    /// Waits for as long as the store is away.
    pub async fn publish(&self, first: u64, lines: impl Iterator<Item = &str>) -> Result<(), AppendError> {
        let body = lines.fold(format!("{}\n", self.signature), |body, line| body + line + "\n");
        let (name, mut pause) = (name(first), Duration::from_millis(100));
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
