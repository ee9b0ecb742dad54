//! Results go to stdout and everything else to stderr, above the live view if there is one.
//!
//! All of stderr goes through a `Stream`, and so does the stdout of a command that runs a roll, so that an
//! absent reader can neither freeze a runner nor keep it from exiting. Other commands wait for their reader.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use tracing_subscriber::EnvFilter;

use super::args::Format;
use super::render::{Page, width_of};
use super::stream::Stream;
use crate::app::failure::Failure;
use crate::roll::time::Timestamp;

const WRITES_QUEUED: usize = 32_768;
/// A result is written in pieces, so that a slow reader can be told from an absent one.
const PIECE: usize = 4096;
/// Long enough to keep stdout and stderr in order where both go to one reader.
const MOMENT: Duration = Duration::from_millis(200);
/// At exit, a reader that takes nothing for this long is given up on.
const STALL: Duration = Duration::from_secs(3);

static LOG_FORMAT: OnceLock<Format> = OnceLock::new();
static STDERR: LazyLock<Stream> = LazyLock::new(|| Stream::new(Screen::default(), WRITES_QUEUED, dropped_notice));
static STDOUT: OnceLock<Stream> = OnceLock::new();
static HAS_PRINTED: AtomicBool = AtomicBool::new(false);
/// Only the latest is worth drawing, so frames wait here and not in the queue.
static NEXT_FRAME: Mutex<Option<Frame>> = Mutex::new(None);

pub enum Frame {
    Text(String),
    /// Removes the live view.
    End,
}

fn logs_json() -> bool {
    LOG_FORMAT.get() == Some(&Format::Json)
}

pub fn has_live_view() -> bool {
    io::stderr().is_terminal()
        && !logs_json()
        && std::env::var_os("CI").is_none()
        && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

pub fn draw(frame: Frame) {
    if NEXT_FRAME.lock().unwrap_or_else(PoisonError::into_inner).replace(frame).is_none() {
        // This only wakes the writing thread.
        STDERR.send(b"");
    }
}

/// The real stderr, with the live view kept below what is written.
#[derive(Default)]
struct Screen {
    live_view: Option<ProgressBar>,
}

impl Screen {
    fn draw_next_frame(&mut self) {
        let frame = NEXT_FRAME.lock().unwrap_or_else(PoisonError::into_inner).take();
        let new_view = || {
            let style = ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
            ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style)
        };
        match frame {
            Some(Frame::Text(text)) => self.live_view.get_or_insert_with(new_view).set_message(text),
            Some(Frame::End) => self.live_view.take().iter().for_each(ProgressBar::finish_and_clear),
            None => {}
        }
    }
}

impl Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.draw_next_frame();
        let write = || io::stderr().write_all(bytes).map(|()| bytes.len());
        self.live_view.as_ref().map_or_else(write, |view| view.suspend(write))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draw_next_frame();
        Ok(())
    }
}

/// The logger's end of `STDERR`.
struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        STDERR.send(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn dropped_notice(count: usize) -> String {
    let message = format!("{count} lines were dropped, because nothing read them; `noderoll history` has every event");
    if logs_json() {
        format!("{}\n", serde_json::json!({"timestamp": Timestamp::now(), "level": "WARN", "message": message}))
    } else {
        format!("warning: {message}\n")
    }
}

/// Dropping it writes what is still queued, for as long as a reader takes it.
#[must_use]
pub struct Flush;

impl Drop for Flush {
    fn drop(&mut self) {
        let streams = || STDOUT.get().into_iter().chain([&*STDERR]);
        let written = || streams().map(Stream::written).sum::<usize>();
        loop {
            let (before, start) = (written(), std::time::Instant::now());
            if streams().all(|stream| stream.wait(STALL.saturating_sub(start.elapsed()))) || written() == before {
                break;
            }
        }
        if STDOUT.get().is_some_and(|stdout| !stdout.wait(Duration::ZERO)) {
            tell("Nothing read stdout, so the rest of it was dropped. `noderoll status` shows how the roll stands.");
            STDERR.wait(MOMENT);
        }
    }
}

pub fn start_logging(format: Format, verbose: bool, is_daemon: bool) -> Flush {
    LOG_FORMAT.get_or_init(|| format);
    // Only our own lines, whatever the level: the SDK's debug output includes credentials.
    let level = std::env::var("NODEROLL_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(if verbose {
        tracing::Level::DEBUG
    } else {
        tracing::Level::INFO
    });
    let quiet_entries =
        if has_live_view() && !is_daemon && level == tracing::Level::INFO { ",noderoll::runner::log=warn" } else { "" };
    let logger = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(format!("noderoll={level}{quiet_entries}")))
        .with_target(false)
        .with_writer(|| Log);
    match format {
        Format::Json => logger.json().flatten_event(true).init(),
        Format::Text => logger.with_ansi(console::colors_enabled_stderr()).init(),
    }
    Flush
}

/// For the person watching. The text must be safe to print.
pub fn tell(text: &str) {
    let text = text.trim_end();
    if logs_json() { tracing::warn!("{text}") } else { STDERR.send(format!("{text}\n").as_bytes()) }
}

pub fn complain(text: &str) {
    if logs_json() {
        return tracing::error!("{text}");
    }
    // In a log, one line is easier to search for.
    let mut page = Page::of_width(if io::stderr().is_terminal() { width_of(&Term::stderr()) } else { usize::MAX });
    page.item(0, format!("error: {text}"));
    STDERR.send(page.text().as_bytes());
}

/// Whether a result has gone to stdout.
pub fn has_printed() -> bool {
    HAS_PRINTED.load(Ordering::Relaxed)
}

/// A reader that has left, as `head` does, is no error.
fn check_stdout(error: Option<io::Error>) -> Result<(), Failure> {
    let error = error.filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
    error.map_or(Ok(()), |error| Err(Failure::error(format!("cannot write to stdout: {error}"))))
}

pub fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<(), Failure> {
    HAS_PRINTED.store(true, Ordering::Relaxed);
    STDERR.wait(MOMENT);
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let written = lines.into_iter().try_for_each(|line| writeln!(stdout, "{}", line.as_ref()));
    check_stdout(written.and_then(|()| stdout.flush()).err())
}

fn formatted<T: Serialize>(format: Format, value: &T, as_text: impl FnOnce(&T) -> String) -> Result<String, Failure> {
    match format {
        Format::Json => serde_json::to_string_pretty(value).map_err(Failure::error),
        Format::Text => Ok(as_text(value).trim_end().to_owned()),
    }
}

pub fn print<T: Serialize>(format: Format, value: &T, as_text: impl FnOnce(&T) -> String) -> Result<(), Failure> {
    print_lines([formatted(format, value, as_text)?])
}

/// As `print`, for a command that catches signals and so must never block.
pub fn print_queued<T: Serialize>(
    format: Format,
    value: &T,
    as_text: impl FnOnce(&T) -> String,
) -> Result<(), Failure> {
    let text = formatted(format, value, as_text)? + "\n";
    HAS_PRINTED.store(true, Ordering::Relaxed);
    let stdout = STDOUT.get_or_init(|| Stream::new(io::stdout(), WRITES_QUEUED, dropped_notice));
    STDERR.wait(MOMENT);
    text.as_bytes().chunks(PIECE).for_each(|piece| stdout.send(piece));
    stdout.wait(MOMENT);
    check_stdout(stdout.take_error())
}
