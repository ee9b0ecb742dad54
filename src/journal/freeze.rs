//! The freeze that `noderoll freeze` sets. It belongs to no roll, so it is kept beside the events and needs no lock.
//!
//! On a disk it is one file. In a shared journal each change is a new object, under a name that counts down, so that the
//! first name is the latest and nothing is ever overwritten or deleted.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;

use super::disk;
use super::error::JournalError;
use super::folder::Folder;
use super::shared::SharedCopy;
use crate::roll::freeze::Freeze;

const FILE: &str = "freeze.json";
/// Sorts before every append's name.
const OBJECTS: &str = ".freezes/";

/// It may have run out. One that was set before the journal was shared stands until the shared journal has a word on it.
pub async fn read_freeze(folder: &Folder, shared: Option<&SharedCopy>) -> Result<Option<Freeze>, JournalError> {
    let damaged =
        |error| format!("its freeze is damaged ({error}); write it anew with `noderoll freeze` or `unfreeze`");
    if let Some(shared) = shared
        && let Some(name) = latest_name(shared).await?
    {
        return serde_json::from_str(&shared.get(name).await?).map_err(|error| shared.error(damaged(error)));
    }
    let bytes = disk::if_present(fs::read(folder.path().join(FILE))).map_err(|error| folder.io_error(error))?;
    let read = bytes.map_or(Ok(None), |bytes| serde_json::from_slice(&bytes));
    read.map_err(|error| folder.io_error(std::io::Error::other(damaged(error))))
}

/// Durable when it returns.
pub async fn write_freeze(
    folder: &Folder,
    shared: Option<&SharedCopy>,
    freeze: Option<&Freeze>,
) -> Result<(), JournalError> {
    let text = serde_json::to_string(&freeze).map_err(|error| folder.io_error(error))?;
    let Some(shared) = shared else {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder.path());
        let written = made.and_then(|()| disk::replace(&folder.path().join(FILE), [&*text]));
        return written.and_then(|()| disk::sync_parent(folder.path())).map_err(|error| folder.io_error(error));
    };
    let latest = latest_name(shared).await?.and_then(|name| name.strip_prefix(OBJECTS)?.parse::<u64>().ok());
    let name = format!("{OBJECTS}{:020}", latest.unwrap_or(u64::MAX).saturating_sub(1));
    match shared.objects.create(&name, text.as_bytes()).await {
        Ok(true) => Ok(()),
        Ok(false) => Err(shared.error("someone else has just changed the freeze; run the command again")),
        Err(error) => Err(shared.error(error)),
    }
}

async fn latest_name(shared: &SharedCopy) -> Result<Option<String>, JournalError> {
    shared.objects.first_name(OBJECTS).await.map_err(|error| shared.error(error))
}
