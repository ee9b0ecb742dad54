//! The web pages, each in one piece: the daemon's live page, and the record of a roll for `history --html`.

mod record;

pub use self::record::record;

const HTML: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// Only the page's own script and style may run, so a name that slipped into the markup could do nothing.
pub fn page() -> String {
    let nonce = format!("{:016x}", getrandom::u64().unwrap_or_default());
    HTML.replace("@nonce@", &nonce).replace("@style@", STYLE).replace("@script@", SCRIPT)
}
