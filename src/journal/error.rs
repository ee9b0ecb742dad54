//! What can be wrong with a journal. Only `Damaged` is a reason to repair it.

use std::io;
use std::path::{Path, PathBuf};

use super::codec::DecodeError;
use super::wire::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("the journal in {} is damaged: {why}", .folder.display())]
    Damaged { folder: PathBuf, why: String },
    #[error(
        "this journal has format {0}, and this noderoll reads format {FORMAT} at most; use the newer noderoll that wrote it"
    )]
    Newer(u64),
    #[error(
        "event {seq} of this journal is intact, but this noderoll does not understand it ({why}); use the newer noderoll that wrote it"
    )]
    NotUnderstood { seq: u64, why: String },
    #[error(
        "this roll has settings that this noderoll does not know ({0}); go on with the newer noderoll that set them, or abort it"
    )]
    UnknownSettings(String),
    #[error("No space left on the disk that holds {}; free some space", .0.display())]
    DiskFull(PathBuf),
    #[error("cannot use the journal in {}: {cause}; check the disk and the folder's permissions, or pass another --journal", .folder.display())]
    Io { folder: PathBuf, cause: io::Error },
    #[error("{0}")]
    Import(String),
    #[error("cannot use the shared journal {url}: {cause}")]
    Shared { url: String, cause: String },
}

impl JournalError {
    pub(super) fn damaged(folder: &Path, why: impl ToString) -> Self {
        Self::Damaged { folder: folder.to_owned(), why: why.to_string() }
    }

    pub(super) fn io(folder: &Path, cause: impl Into<io::Error>) -> Self {
        match cause.into() {
            cause if cause.kind() == io::ErrorKind::StorageFull => Self::DiskFull(folder.to_owned()),
            cause => Self::Io { folder: folder.to_owned(), cause },
        }
    }

    /// `unsound` says what a broken chain means where these records came from.
    pub(super) fn undecodable(error: DecodeError, unsound: impl FnOnce(String) -> Self) -> Self {
        match error {
            DecodeError::Unsound(why) => unsound(why),
            DecodeError::Newer(format) => Self::Newer(format),
            DecodeError::NotUnderstood { seq, why } => Self::NotUnderstood { seq, why },
        }
    }
}
