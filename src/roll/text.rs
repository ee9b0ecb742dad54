//! Helpers for messages.

use std::fmt::Display;

/// Joins items with commas, and counts those beyond the first twelve.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(12).map(|item| item.to_string()).collect();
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
