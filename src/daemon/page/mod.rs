//! The daemon's web page. Its files are served as they are written, so there is no build step. `main.js` is the place
//! to start reading.

/// Only the page's own files may load, so a name that slipped into the markup could do nothing.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                          base-uri 'none'; form-action 'none'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!($name))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "page.html",
    "page.css",
    "api.js",
    "cluster.js",
    "dialog.js",
    "dom.js",
    "events.js",
    "flags.js",
    "history.js",
    "main.js",
    "orders.js",
    "overview.js",
    "parts.js",
    "plan.js",
    "roll.js",
    "timeline.js",
    "words.js"
];

/// Its media type and its text.
pub fn asset(name: &str) -> Option<(&'static str, &'static str)> {
    let (_, text) = FILES.iter().find(|(own, _)| *own == name)?;
    let media = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        _ => "text/javascript; charset=utf-8",
    };
    Some((media, text))
}
