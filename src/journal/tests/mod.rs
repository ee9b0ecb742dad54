mod codec;
mod damage;
mod formats;
mod shared;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tempfile::TempDir;

use super::{Folder, JournalError, Lock, Store};
use crate::ports::Journal;
use crate::roll::event::Entry;

/// Two rolls: one aborted and one completed.
static SAMPLE: LazyLock<Vec<Entry>> = LazyLock::new(crate::sim::tests::sample_journal);

struct Scratch {
    folder: Folder,
    _root: TempDir,
}

impl Scratch {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        Self { folder: Folder::of(root.path(), &"test".into()), _root: root }
    }

    fn holding(entries: &[Entry]) -> Self {
        let scratch = Self::new();
        let (mut store, _) = Store::open(scratch.lock()).unwrap();
        entries.chunks(7).for_each(|batch| futures::executor::block_on(store.append(batch)).unwrap());
        scratch
    }

    fn copy_of(folder: &Path) -> Self {
        let scratch = Self::new();
        super::folder::copy_tree(folder, scratch.folder.path(), &mut |_| Ok(())).unwrap();
        scratch
    }

    fn lock(&self) -> Lock {
        self.folder.try_lock().unwrap().unwrap()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn history(&self) -> Result<Vec<Entry>, JournalError> {
        Ok(Store::open(self.lock())?.0.history()?.iter().map(|line| serde_json::from_str(line).unwrap()).collect())
    }
}
