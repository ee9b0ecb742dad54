//! Where a cluster's journal lives, and the lock that gives one process the use of it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::{JournalError, head};
use crate::roll::ids::ClusterName;

pub(super) const EVENTS: &str = "events";
/// The events as they were when damage was first found.
pub(super) const AS_FOUND: &str = "as-found";
const SHARED: &str = "shared";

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

    pub fn exists(&self) -> bool {
        self.is_shared() || self.is_on_disk()
    }

    pub fn is_on_disk(&self) -> bool {
        // A folder that cannot be looked into may well hold a journal.
        [head::FILE, EVENTS].iter().any(|name| match fs::symlink_metadata(self.path.join(name)) {
            Ok(_) => true,
            Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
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
        let (staged, path) = (self.path.join("shared.new"), self.path.join(SHARED));
        let written = fs::write(&staged, url).and_then(|()| File::open(&staged)?.sync_all());
        written.and_then(|()| fs::rename(staged, path)).map_err(|error| JournalError::io(&self.path, error))
    }

    /// Creates the folder if need be. `None` if another process has the lock.
    pub fn try_lock(&self) -> Result<Option<Lock>, JournalError> {
        let io = |error| JournalError::io(&self.path, error);
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path).map_err(io)?;
        let file = File::options().create(true).truncate(false).write(true).open(self.path.join("lock")).map_err(io)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock { folder: self.clone(), _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(io(error)),
        }
    }
}

impl Lock {
    /// Destroys the journal.
    pub fn erase(&self) -> Result<(), JournalError> {
        let path = self.folder.path();
        let removed = [fs::remove_dir_all(path.join(EVENTS)), fs::remove_file(path.join(head::FILE))];
        let failure =
            removed.into_iter().filter_map(Result::err).find(|error| error.kind() != std::io::ErrorKind::NotFound);
        failure.map_or(Ok(()), |error| Err(JournalError::io(path, error)))
    }
}

/// Calls `copied` with each new file.
pub(super) fn copy_tree(
    from: &Path,
    to: &Path,
    copied: &mut impl FnMut(&Path) -> std::io::Result<()>,
) -> std::io::Result<()> {
    if from.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy_tree(&from.join(&name), &to.join(&name), copied)?;
        }
    } else if from.is_file() {
        fs::copy(from, to)?;
        copied(to)?;
    }
    Ok(())
}
