//! Reads the values that are not part of a roll's strategy: names, URLs, paths and preflight's checks.
//!
//! A URL with a user or a password is refused, since it would be stored in the journal and printed.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::tz::TimeZone;

use crate::roll::finding::Check;
use crate::roll::ids::ClusterName;
use crate::roll::settings::syntax::{Form, Syntax, print_each, text};

pub fn cluster_name(text: &str) -> Result<ClusterName, &'static str> {
    let advice =
        "a cluster's name has letters, digits, dots, hyphens and underscores; give the name alone, not an ARN or a URL";
    ClusterName::parse(text).ok_or(advice)
}

pub fn time_zone(name: &str) -> Result<TimeZone, &'static str> {
    TimeZone::get(name).map_err(|_| "give an IANA name, such as Europe/Berlin")
}

pub fn journal_url(text: &str) -> Result<String, &'static str> {
    let url = text.trim().trim_end_matches('/');
    let bucket = url.strip_prefix("s3://").and_then(|path| path.split('/').next()).unwrap_or_default();
    // An access point's ARN is the only name of a bucket that has a colon.
    let has_userinfo = bucket.contains('@') || (bucket.contains(':') && !bucket.starts_with("arn:"));
    let is_usable = bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) && !has_userinfo;
    is_usable.then(|| url.to_owned()).ok_or("give s3://BUCKET or s3://BUCKET/PREFIX")
}

pub fn server() -> Syntax<String> {
    let parse = |text: &str| {
        let url = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
        let is_usable = url.parse::<http::Uri>().is_ok_and(|uri| uri.host().is_some()) && !url.contains('@');
        let advice = "give a URL with no user or password, such as https://api.example.com";
        is_usable.then_some(url).ok_or_else(|| advice.to_owned())
    };
    Syntax { parse, ..text("URL") }
}

pub fn path() -> Syntax<PathBuf> {
    Syntax {
        form: Form::Path,
        parse: |text| if text.is_empty() { Err("give a file's path".to_owned()) } else { Ok(text.into()) },
        print: |path| vec![path.display().to_string()],
    }
}

pub fn checks() -> Syntax<BTreeSet<Check>> {
    let parse = |text: &str| {
        let name = text.trim().to_lowercase();
        let named: BTreeSet<Check> =
            Check::BLOCKING.into_iter().filter(|check| name == "all" || name == check.to_string()).collect();
        let advice = || format!("give all, or any of: {}", Check::BLOCKING.map(|check| check.to_string()).join(", "));
        if named.is_empty() { Err(advice()) } else { Ok(named) }
    };
    Syntax { form: Form::Text { placeholder: "CHECK" }, parse, print: print_each }
}
