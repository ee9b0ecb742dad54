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

/// A moment for people. It names its time zone, since they may be anywhere.
pub fn format_time(at: Timestamp) -> String {
    at.strftime("%F %T UTC").to_string()
}

/// The time between two moments, in whole seconds.
pub fn format_between(start: Timestamp, end: Timestamp) -> String {
    format_duration(Duration::from_secs(end.duration_since(start).as_secs()))
}
