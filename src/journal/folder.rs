//! Where a cluster's journal lives, and the lock that lets one process at a time append to it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::error::JournalError;
use super::{disk, head, roll_files, wal};
use crate::roll::ids::ClusterName;

/// Holds the number of the first event that was kept when older rolls were archived. Without it, a missing roll is damage.
pub(super) const ARCHIVED: &str = "archived";
/// What a journal consists of.
pub(super) const CONTENTS: [&str; 3] = [wal::FOLDER, roll_files::FOLDER, head::FILE];
const SHARED: &str = "shared";
const LOCK: &str = "lock";

#[derive(Clone, Debug)]
pub struct Folder {
    pub cluster: ClusterName,
    path: PathBuf,
    /// The shared journal that was asked for.
    pub url: Option<String>,
}

/// Held until dropped, or until the process dies.
pub struct Lock {
    pub(super) folder: Folder,
    _file: File,
}

impl Folder {
    /// The name must be one that `ClusterName::parse` accepts.
    pub fn of(root: &Path, cluster: &ClusterName) -> Self {
        Self { cluster: cluster.clone(), path: root.join(&**cluster), url: None }
    }

    pub fn all(root: &Path) -> Vec<Self> {
        let names =
            fs::read_dir(root).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let mut folders: Vec<Self> =
            names.filter_map(|name| Some(Self::of(root, &ClusterName::parse(&name)?))).filter(Self::exists).collect();
        folders.sort_by(|a, b| a.cluster.cmp(&b.cluster));
        folders
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn rolls(&self) -> PathBuf {
        self.path.join(roll_files::FOLDER)
    }

    pub(super) fn io_error(&self, cause: impl Into<io::Error>) -> JournalError {
        JournalError::io(&self.path, cause)
    }

    pub fn exists(&self) -> bool {
        self.is_shared() || self.is_on_disk()
    }

    pub fn is_on_disk(&self) -> bool {
        // A folder that cannot be looked into may well hold a journal.
        CONTENTS.iter().any(|name| match fs::symlink_metadata(self.path.join(name)) {
            Ok(_) => true,
            Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
        })
    }

    pub fn is_shared(&self) -> bool {
        self.url.is_some() || self.shared_url().is_some()
    }

    /// The shared journal of which this is a copy. Appending here alone would fork it.
    pub fn shared_url(&self) -> Option<String> {
        fs::read_to_string(self.path.join(SHARED)).ok()
    }

    pub(super) fn remember_shared_url(&self, url: &str) -> Result<(), JournalError> {
        if self.shared_url().as_deref() == Some(url) {
            return Ok(());
        }
        disk::replace(&self.path.join(SHARED), [url]).map_err(|error| self.io_error(error))
    }

    /// The first event that has not been archived.
    pub(super) fn first_kept(&self) -> Result<u64, JournalError> {
        let note = disk::if_present(fs::read(self.path.join(ARCHIVED))).map_err(|error| self.io_error(error))?;
        first_kept(note).map_err(|why| self.io_error(io::Error::other(why)))
    }

    /// Creates the folder if need be. `None` if another process has the lock.
    pub fn try_lock(&self) -> Result<Option<Lock>, JournalError> {
        let io = |error| self.io_error(error);
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path).map_err(io)?;
        let file = File::options().create(true).truncate(false).write(true).open(self.path.join(LOCK)).map_err(io)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock { folder: self.clone(), _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(io(error)),
        }
    }

    /// Whether a process has the lock. It writes nothing.
    pub fn is_locked(&self) -> bool {
        File::open(self.path.join(LOCK))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

/// Reads the note `ARCHIVED`, of a folder or of a shared journal.
pub(super) fn first_kept(note: Option<Vec<u8>>) -> Result<u64, String> {
    let Some(note) = note else { return Ok(1) };
    let number = String::from_utf8_lossy(&note).trim().parse().ok().filter(|seq| *seq > 0);
    number.ok_or_else(|| format!("`{ARCHIVED}` must hold the number of the first event that was kept"))
}

impl Lock {
    /// Destroys the journal.
    pub fn erase(&self) -> Result<(), JournalError> {
        let mut names = CONTENTS.iter().chain([&ARCHIVED]);
        names
            .try_for_each(|name| disk::remove(&self.folder.path.join(name)))
            .map_err(|error| self.folder.io_error(error))
    }
}
