//! How the value of a setting is read, from a flag and from a file alike.

use std::collections::BTreeSet;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::roll::describe::list;
use crate::roll::fleet::Role;
use crate::roll::ids::ClusterName;
use crate::roll::preflight::Check;
use crate::roll::time::Duration;

/// Stands for "no limit".
pub const TEN_YEARS: Duration = Duration::from_hours(87_600);

pub fn label(text: &str) -> Result<Option<(String, String)>, &'static str> {
    match text.split_once('=') {
        _ if text.is_empty() => Ok(None),
        Some((key, value)) if !key.trim().is_empty() => Ok(Some((key.trim().to_owned(), value.trim().to_owned()))),
        _ => Err("give a label as KEY=VALUE"),
    }
}

pub fn cluster_name(text: &str) -> Result<ClusterName, &'static str> {
    let advice =
        "a cluster's name has letters, digits, dots, hyphens and underscores; give the name alone, not an ARN or a URL";
    ClusterName::parse(text).ok_or(advice)
}

pub fn journal_url(text: &str) -> Result<String, &'static str> {
    let url = text.trim().trim_end_matches('/');
    let is_usable = url.strip_prefix("s3://").is_some_and(|path| path.starts_with(|c: char| c.is_ascii_alphanumeric()));
    is_usable.then(|| url.to_owned()).ok_or("give s3://BUCKET or s3://BUCKET/PREFIX")
}

pub fn server(text: &str) -> Result<String, &'static str> {
    let url = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let is_usable = url.parse::<http::Uri>().is_ok_and(|uri| uri.host().is_some()) && !url.contains('@');
    is_usable.then_some(url).ok_or("give a URL with no user or password, such as https://api.example.com")
}

pub fn one_of<T: Copy + Send + Sync + 'static>(
    choices: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    let value_of = |given: String| {
        choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&given))
            .map(|(_, value)| *value)
            .ok_or("not a choice")
    };
    PossibleValuesParser::new(choices.iter().map(|(name, _)| *name)).try_map(value_of)
}

pub fn checks(text: &str) -> Result<BTreeSet<Check>, String> {
    let name = text.trim().to_lowercase();
    let named: BTreeSet<Check> =
        Check::BLOCKING.into_iter().filter(|check| name == "all" || name == check.to_string()).collect();
    if named.is_empty() { Err(format!("give all, or any of: {}", list(Check::BLOCKING))) } else { Ok(named) }
}

pub fn role(text: &str) -> Result<Role, &'static str> {
    Role::parse(text).ok_or("the roles are bastion, control-plane (or master), apiserver and node")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = if text.trim() == "0" { Some(Duration::ZERO) } else { text.trim().parse().ok() };
    parsed
        .filter(|span| (Duration::ZERO..=TEN_YEARS).contains(span))
        .ok_or("give a duration such as 500ms, 90s, 1m30s or 48h, of ten years at most")
}

pub fn timeout(text: &str) -> Result<Duration, &'static str> {
    duration(text).and_then(|span| if span.is_zero() { Err("it must be more than zero") } else { Ok(span) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        for (text, millis) in
            [("90s", 90_000), ("1m30s", 90_000), ("1.5h", 5_400_000), ("250ms", 250), ("0", 0), ("1h0m0s", 3_600_000)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "90", "-5s", "soon", "1d", "9999999999h"] {
            assert!(duration(text).is_err(), "{text}");
        }
        assert!(timeout("0s").is_err());
    }
}
