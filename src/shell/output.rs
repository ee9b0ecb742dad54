//! What a command prints. Its first lines go to the log. If it fails, its last lines are kept in a private file, since
//! the log may have gone with a terminal. They may hold a secret, so they never go into the journal.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::roll::text::printable;

const LONGEST_LINE: u64 = 2048;
const LINES_LOGGED: usize = 200;
const LINES_KEPT: usize = 200;

/// Where the output of the command of this name is kept. The name may come from another machine's journal.
pub fn output_file(journal: &Path, name: &str) -> PathBuf {
    journal.join("output").join(name.replace(|c: char| !c.is_ascii_alphanumeric(), "-") + ".log")
}

/// Clones share their lines.
#[derive(Clone)]
pub struct Output {
    name: String,
    last_lines: Arc<Mutex<VecDeque<String>>>,
}

impl Output {
    pub fn new(name: String) -> Self {
        Self { name, last_lines: Arc::default() }
    }

    /// Reads to the end, so that the command never blocks on a full pipe.
    pub async fn read(self, pipe: Option<impl AsyncRead + Unpin>) {
        let Some(mut pipe) = pipe.map(BufReader::new) else { return };
        let (mut bytes, mut count) = (Vec::new(), 0_usize);
        while let Ok(1..) = (&mut pipe).take(LONGEST_LINE).read_until(b'\n', &mut bytes).await {
            let line = printable(String::from_utf8_lossy(&bytes).trim_end());
            if count < LINES_LOGGED {
                tracing::info!("{}: {line}", printable(&self.name));
            }
            bytes.clear();
            count = count.saturating_add(1);
            let mut lines = self.last_lines.lock().unwrap_or_else(PoisonError::into_inner);
            lines.push_back(line + "\n");
            if lines.len() > LINES_KEPT {
                lines.pop_front();
            }
        }
    }

    /// Otherwise it removes what an earlier failure left.
    pub fn keep_if(&self, has_failed: bool, journal: &Path) -> io::Result<()> {
        let file = output_file(journal, &self.name);
        if !has_failed {
            return if file.exists() { fs::remove_file(file) } else { Ok(()) };
        }
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(
            file,
            self.last_lines.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect::<String>(),
        )
    }
}
