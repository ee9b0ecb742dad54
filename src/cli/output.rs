//! Results go to stdout and everything else to stderr, above the live view if there is one.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use tracing_subscriber::EnvFilter;

use super::args::Format;
use crate::app::failure::Failure;

static LOG_FORMAT: OnceLock<Format> = OnceLock::new();
static CANVAS: OnceLock<ProgressBar> = OnceLock::new();

fn logs_json() -> bool {
    LOG_FORMAT.get() == Some(&Format::Json)
}

pub fn has_live_view() -> bool {
    io::stderr().is_terminal()
        && !logs_json()
        && std::env::var_os("CI").is_none()
        && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

/// Where the live view is drawn.
pub fn canvas() -> &'static ProgressBar {
    CANVAS.get_or_init(|| {
        let style = ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style)
    })
}

struct Stderr;

impl Write for Stderr {
    /// A closed stderr is no reason to stop a roll.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let write = || drop(io::stderr().write_all(bytes));
        CANVAS.get().map_or_else(write, |canvas| canvas.suspend(write));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start_logging(format: Format, verbose: bool, is_daemon: bool) {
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
        .with_writer(|| Stderr);
    match format {
        Format::Json => logger.json().flatten_event(true).init(),
        Format::Text => logger.with_ansi(console::colors_enabled_stderr()).init(),
    }
}

/// For the person watching. The text must be safe to print.
pub fn tell(text: &str) {
    if logs_json() { tracing::warn!("{}", text.trim_end()) } else { drop(writeln!(Stderr, "{}", text.trim_end())) }
}

pub fn complain(text: &str) {
    if logs_json() { tracing::error!("{text}") } else { drop(writeln!(Stderr, "error: {text}")) }
}

pub fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<(), Failure> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    match lines.into_iter().try_for_each(|line| writeln!(stdout, "{}", line.as_ref())).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::error(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print<T: Serialize>(format: Format, value: &T, as_text: impl FnOnce(&T) -> String) -> Result<(), Failure> {
    match format {
        Format::Json => print_lines([serde_json::to_string_pretty(value).map_err(Failure::error)?]),
        Format::Text => print_lines([as_text(value).trim_end()]),
    }
}
