//! File operations that a crash cannot leave half done, and others that the standard library lacks.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

/// `None` in place of "not found".
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// Either the old file or the new one survives a crash.
pub fn replace<'a>(path: &Path, parts: impl IntoIterator<Item = &'a str>) -> io::Result<()> {
    let staged = path.with_extension("new");
    let mut file = BufWriter::new(File::create(&staged)?);
    let written = parts.into_iter().try_for_each(|part| file.write_all(part.as_bytes()));
    // On a full disk, half a file would hold on to the little space that there was.
    written.and_then(|()| file.into_inner()?.sync_all()).inspect_err(|_| drop(fs::remove_file(&staged)))?;
    fs::rename(staged, path)?;
    sync_parent(path)
}

/// Makes a file's name durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    if_present(if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }).map(drop)
}

/// Calls `each` with the bytes of every file at or under `path`. A file that goes meanwhile is passed over.
pub fn read_tree(path: &Path, each: &mut impl FnMut(&[u8])) -> io::Result<()> {
    match if_present(fs::metadata(path))? {
        Some(found) if found.is_dir() => {
            if_present(fs::read_dir(path))?.into_iter().flatten().try_for_each(|entry| read_tree(&entry?.path(), each))
        }
        Some(found) if found.is_file() => if_present(fs::read(path)).map(|bytes| each(&bytes.unwrap_or_default())),
        _ => Ok(()),
    }
}

pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy_tree(&from.join(&name), &to.join(&name))?;
        }
    } else if from.is_file() {
        fs::copy(from, to)?;
    }
    Ok(())
}

pub fn sync_tree(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
    }
    // sled removes files that it no longer needs.
    if_present(File::open(path))?.map_or(Ok(()), |file| file.sync_all())
}
