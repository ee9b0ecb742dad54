//! Helpers for messages.

use std::fmt::Display;

pub const LISTED: usize = 12;

/// Joins items with commas, and counts those beyond the first `LISTED`.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(LISTED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The same for items that are costly to put into words, and long. It shows three.
pub fn list_lazily<T>(items: &[T], words: impl Fn(&T) -> String) -> String {
    let shown = items.iter().take(3).map(words).collect::<Vec<_>>().join("; and ");
    match items.len().saturating_sub(3) {
        0 => shown,
        more => format!("{shown}; and {more} more"),
    }
}

/// Text from a user, a tag or the cluster must not steer a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || reorders(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Hides the user and password of every URL in a text. A malformed URL may have any character in its
/// password, so this hides everything from the `://` to the last `@` of the word.
pub fn without_userinfo(text: &str) -> String {
    let hide = |word: &str| match word.split_once("://").and_then(|(start, rest)| Some((start, rest.rsplit_once('@')?)))
    {
        Some((start, (_, host))) => format!("{start}://***@{host}"),
        None => word.to_owned(),
    };
    text.split_inclusive(char::is_whitespace).map(hide).collect()
}

/// Whether a value that was refused may be a URL with a password or a query string, and so must not be quoted.
pub fn may_hold_a_secret(text: &str) -> bool {
    text.contains('@') || text.split_once('?').is_some_and(|(_, query)| query.contains('='))
}

/// Of the known names, the one most like a name that matches none.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Names often share a long end, such as a domain, so the count of edits tells them apart best.
    let distance = |known: &&str| (!known.starts_with(name), strsim::damerau_levenshtein(name, known));
    known.into_iter().min_by_key(distance)
}

/// A word as it must be typed into a shell.
pub fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@,=%+".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Such as `1 node` and `3 nodes`.
pub fn counted<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}
