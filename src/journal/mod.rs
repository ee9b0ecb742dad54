//! The journal on disk: events in sled, a hash chain through them, and a head that anchors its end.

mod codec;
mod folder;
mod head;
mod rebuild;
mod salvage;
mod shared;
mod store;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use self::codec::export_line;
pub use self::folder::{Folder, Lock};
pub use self::rebuild::{Salvage, import, read_export};
pub use self::store::Store;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("the journal in {} is damaged: {why}", .folder.display())]
    Damaged { folder: PathBuf, why: String },
    #[error("this journal has format {0}, and this noderoll reads format {current} at most; use the newer noderoll that wrote it", current = codec::FORMAT)]
    Newer(u64),
    #[error("cannot use the journal in {}: {cause}; free some space, mend its permissions, or pass another --journal", .folder.display())]
    Io { folder: PathBuf, cause: String },
    #[error("{0}")]
    Import(String),
    #[error("cannot use the shared journal {url}: {cause}")]
    Shared { url: String, cause: String },
}

impl JournalError {
    fn damaged(folder: &Path, why: impl ToString) -> Self {
        Self::Damaged { folder: folder.to_owned(), why: why.to_string() }
    }

    fn io(folder: &Path, cause: impl ToString) -> Self {
        Self::Io { folder: folder.to_owned(), cause: cause.to_string() }
    }
}
