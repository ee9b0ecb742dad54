//! The web page, in one piece: live as the daemon serves it, or holding one roll for `history --html`.

use crate::roll::report::Report;

const HTML: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// Only the page's own script and style may run, so a name that slipped into the markup could do nothing.
pub fn page(report: Option<&Report>) -> String {
    let nonce = format!("{:016x}", getrandom::u64().unwrap_or_default());
    // Nothing in the data can close the element that holds it.
    let data = serde_json::to_string(&report).unwrap_or_default().replace('<', "\\u003c");
    HTML.replace("@nonce@", &nonce).replace("@style@", STYLE).replace("@script@", SCRIPT).replace("@data@", &data)
}
