//! An output stream that never makes its caller wait: a thread of its own does the writing.
//!
//! A runner has one thread. If it blocked on a pager, Ctrl-S or a stalled ssh session, it would stop renewing
//! its Lease, answering `pause` and obeying signals. So writes are queued, and dropped if the queue is full.

use std::io::{self, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder};

pub struct Stream {
    queue: NonBlocking,
    progress: Arc<Progress>,
}

/// Counted in calls of `Stream::send`.
#[derive(Default)]
struct Progress {
    sent: AtomicUsize,
    written: AtomicUsize,
    dropped: OnceLock<ErrorCounter>,
    error: Mutex<Option<io::Error>>,
}

impl Progress {
    fn dropped(&self) -> usize {
        self.dropped.get().map_or(0, ErrorCounter::dropped_lines)
    }

    fn waiting(&self) -> usize {
        let gone = self.written.load(SeqCst) + self.dropped();
        self.sent.load(SeqCst).saturating_sub(gone)
    }
}

impl Stream {
    /// `notice` words how many writes were dropped. It is written when the reader has caught up.
    pub fn new(out: impl Write + Send + 'static, capacity: usize, notice: fn(usize) -> String) -> Self {
        let progress = Arc::<Progress>::default();
        let sink = Sink { out, progress: progress.clone(), notice, reported: 0 };
        let (queue, guard) = NonBlockingBuilder::default().buffered_lines_limit(capacity).finish(sink);
        // Dropping the guard would give up on a slow reader after a second, and say so on stdout.
        std::mem::forget(guard);
        progress.dropped.get_or_init(|| queue.error_counter());
        Self { queue, progress }
    }

    pub fn send(&self, bytes: &[u8]) {
        self.progress.sent.fetch_add(1, SeqCst);
        let _ = self.queue.clone().write(bytes);
    }

    /// False if something is still unwritten after `patience`.
    pub fn wait(&self, patience: Duration) -> bool {
        let start = Instant::now();
        while self.progress.waiting() > 0 && start.elapsed() < patience {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.progress.waiting() == 0
    }

    pub fn written(&self) -> usize {
        self.progress.written.load(SeqCst)
    }

    pub fn take_error(&self) -> Option<io::Error> {
        self.progress.error.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

/// The writing thread's end.
struct Sink<W> {
    out: W,
    progress: Arc<Progress>,
    notice: fn(usize) -> String,
    reported: usize,
}

impl<W: Write> Write for Sink<W> {
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Err(error) = self.out.write_all(bytes).and_then(|()| self.out.flush()) {
            *self.progress.error.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
        }
        let dropped = self.progress.dropped();
        if dropped > self.reported && self.progress.waiting() <= 1 {
            let _ = self.out.write_all((self.notice)(dropped - self.reported).as_bytes());
            self.reported = dropped;
        }
        self.progress.written.fetch_add(1, SeqCst);
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    /// Sends more than a pipe holds before anything is read. Returns the lines that arrive, up to `last`.
    fn read_late(capacity: usize, last: &str) -> Vec<String> {
        let (reader, writer) = io::pipe().unwrap();
        let stream = Stream::new(writer, capacity, |count| format!("dropped {count}\n"));
        (0..1000).for_each(|number| stream.send(format!("{number:<10000}\n").as_bytes()));
        assert!(!stream.wait(Duration::ZERO));
        let mut lines = Vec::<String>::new();
        let mut reader = BufReader::new(reader).lines();
        while lines.last().is_none_or(|line| !line.starts_with(last)) {
            lines.push(reader.next().unwrap().unwrap().trim_end().to_owned());
        }
        assert!(stream.wait(Duration::MAX));
        lines
    }

    #[test]
    fn a_late_reader_gets_every_line_in_order() {
        assert_eq!(read_late(1000, "999"), (0..1000).map(|number| number.to_string()).collect::<Vec<_>>());
    }

    #[test]
    fn a_reader_that_is_too_far_behind_is_told_how_many_lines_it_missed() {
        let lines = read_late(200, "dropped");
        assert_eq!(lines.last(), Some(&format!("dropped {}", 1000 - (lines.len() - 1))));
    }
}
