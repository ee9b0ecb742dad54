//! Time arithmetic that cannot overflow.

pub use jiff::{SignedDuration as Duration, Timestamp};

pub fn after(start: Timestamp, span: Duration) -> Timestamp {
    start.saturating_add(span).unwrap_or(start)
}

/// A duration as Go prints it, to the second: `1h2m3s`.
pub fn format_duration(span: Duration) -> String {
    let total = span.as_secs().max(0);
    let (hours, minutes, seconds) = (total / 3600, total / 60 % 60, total % 60);
    match (hours, minutes) {
        (0, 0) if seconds == 0 && span.as_millis() > 0 => format!("{}ms", span.as_millis()),
        (0, 0) => format!("{seconds}s"),
        (0, _) => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    }
}
