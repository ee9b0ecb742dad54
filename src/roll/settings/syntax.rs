//! How each type of value is read and written. A flag and a file use the same text.
//!
//! Every error says what to give instead, and none repeats the text, which may hold a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use strum::VariantNames;

use crate::roll::fleet::Role;
use crate::roll::hooks::Script;
use crate::roll::text::quoted;
use crate::roll::time::{Duration, format_duration};

/// The longest duration that a setting takes. It also stands for "no limit".
pub const TEN_YEARS: Duration = Duration::from_hours(87_600);

pub struct Syntax<V> {
    pub form: Form,
    /// For a list, this reads one item into a collection of its own.
    pub parse: fn(&str) -> Result<V, String>,
    /// One text for each value, and none for a setting that has no value.
    pub print: fn(&V) -> Vec<String>,
}

/// What a value looks like, which decides its placeholder in the help and its type in the schema.
#[derive(Clone, PartialEq)]
pub enum Form {
    /// True or false. The flag alone means true.
    Switch,
    Count,
    /// A number or a percentage.
    Amount,
    Duration,
    /// `KEY=VALUE`, or in a file also a map.
    Label,
    Path,
    /// PromQL, in which a comma separates no values.
    Query,
    Choice {
        placeholder: &'static str,
        words: Vec<&'static str>,
    },
    Text {
        placeholder: &'static str,
    },
}

impl Form {
    pub fn placeholder(&self) -> &'static str {
        match self {
            Self::Switch => "BOOL",
            Self::Count => "N",
            Self::Amount => "AMOUNT",
            Self::Duration => "DURATION",
            Self::Label => "KEY=VALUE",
            Self::Path => "FILE",
            Self::Query => "QUERY",
            Self::Choice { placeholder, .. } | Self::Text { placeholder } => placeholder,
        }
    }

    /// A default as the help shows it: `15m` for `15m0s`, and nothing for a switch that is off.
    pub(super) fn describe_default(&self, values: &[String]) -> Option<String> {
        match (self, values.join(",").as_str()) {
            (_, "") | (Self::Switch, "false") => None,
            (Self::Duration, "0s") => Some("0".to_owned()),
            (Self::Duration, text) => Some(text.replace("m0s", "m").replace("h0m", "h")),
            (_, text) => Some(text.to_owned()),
        }
    }
}

fn print_one(value: &impl Display) -> Vec<String> {
    vec![value.to_string()]
}

pub fn print_each(values: &BTreeSet<impl Display>) -> Vec<String> {
    values.iter().map(ToString::to_string).collect()
}

/// Any type that reads and prints itself.
pub fn parsed<V: FromStr<Err: Display> + Display>(form: Form) -> Syntax<V> {
    Syntax { form, parse: |text| text.parse().map_err(|why: V::Err| why.to_string()), print: print_one }
}

/// The same, where an empty value takes away the one that a weaker source set.
pub fn or_none<V: FromStr<Err: Display> + Display>(form: Form) -> Syntax<Option<V>> {
    Syntax {
        form,
        parse: |text| (!text.is_empty()).then(|| text.parse().map_err(|why: V::Err| why.to_string())).transpose(),
        print: |value| value.iter().map(V::to_string).collect(),
    }
}

pub fn file_or_none() -> Syntax<Option<PathBuf>> {
    Syntax {
        form: Form::Path,
        parse: |text| Ok((!text.is_empty()).then(|| text.into())),
        print: |path| path.iter().map(|path| quoted(&path.to_string_lossy())).collect(),
    }
}

pub fn text(placeholder: &'static str) -> Syntax<String> {
    parsed(Form::Text { placeholder })
}

/// Words for people, which go into the journal.
pub fn remark() -> Syntax<String> {
    let parse = |text: &str| {
        let fits = (1..=1000).contains(&text.trim().chars().count());
        fits.then(|| text.trim().to_owned()).ok_or_else(|| "give some text, of 1,000 characters at most".to_owned())
    };
    Syntax { parse, ..text("TEXT") }
}

pub fn switch() -> Syntax<bool> {
    Syntax { form: Form::Switch, parse: parse_switch, print: print_one }
}

/// A whole number from 1 up.
pub fn count() -> Syntax<u32> {
    let parse = |text: &str| {
        let count = text.trim().parse().ok().filter(|count| *count > 0);
        count.ok_or_else(|| "give a whole number from 1 up".to_owned())
    };
    Syntax { form: Form::Count, parse, print: print_one }
}

/// A duration that may be zero.
pub fn duration() -> Syntax<Duration> {
    Syntax { form: Form::Duration, parse: parse_duration, print: |span| vec![format_duration(*span)] }
}

/// A duration of more than zero.
pub fn timeout() -> Syntax<Duration> {
    Syntax { parse: parse_timeout, ..duration() }
}

/// A duration, where zero means none.
pub fn interval() -> Syntax<Option<Duration>> {
    Syntax {
        form: Form::Duration,
        parse: |text| parse_duration(text).map(|span| Some(span).filter(|span| !span.is_zero())),
        print: |span| vec![format_duration(span.unwrap_or_default())],
    }
}

/// A shell command. An empty one takes away the command that a weaker source set.
pub fn command() -> Syntax<Option<Script>> {
    Syntax {
        form: Form::Text { placeholder: "COMMAND" },
        parse: |text| Ok((!text.trim().is_empty()).then(|| Script::new(text))),
        print: |script| script.iter().map(Script::to_string).collect(),
    }
}

/// An enum whose words strum derives.
pub trait Choice: VariantNames + FromStr + Display {}

impl<V: VariantNames + FromStr + Display> Choice for V {}

pub fn choice<V: Choice>(placeholder: &'static str) -> Syntax<V> {
    Syntax { form: Form::Choice { placeholder, words: V::VARIANTS.to_vec() }, parse: parse_choice, print: print_one }
}

/// For a list: any of an enum's words, or `none`.
pub fn choices<V: Choice + Ord>(placeholder: &'static str) -> Syntax<BTreeSet<V>> {
    let parse = |text: &str| {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(BTreeSet::new());
        }
        parse_choice(text).map(|choice| [choice].into()).map_err(|advice| format!("{advice}, none"))
    };
    Syntax { form: Form::Choice { placeholder, words: [V::VARIANTS, &["none"]].concat() }, parse, print: print_each }
}

/// For a list that selects. An empty name, as from an unset shell variable, is kept: it must match
/// nothing, where an empty list would match everything.
pub fn names<V: for<'a> From<&'a str> + Ord + Display>(placeholder: &'static str) -> Syntax<BTreeSet<V>> {
    Syntax { form: Form::Text { placeholder }, parse: |text| Ok([text.trim().into()].into()), print: print_each }
}

/// For a list that an empty value clears.
pub fn names_or_none(placeholder: &'static str) -> Syntax<BTreeSet<String>> {
    let parse = |text: &str| Ok([text.trim().to_owned()].into_iter().filter(|name| !name.is_empty()).collect());
    Syntax { parse, ..names(placeholder) }
}

pub fn queries() -> Syntax<BTreeSet<String>> {
    Syntax { form: Form::Query, print: |all| all.iter().map(|query| quoted(query)).collect(), ..names_or_none("") }
}

pub fn roles() -> Syntax<BTreeSet<Role>> {
    let parse = |text: &str| {
        // kOps takes the plural too.
        let role = Role::parse(text.trim().strip_suffix(['s', 'S']).unwrap_or(text))
            .ok_or("the roles are bastion, control-plane (or master), apiserver and node")?;
        Ok([role].into())
    };
    Syntax { form: Form::Text { placeholder: "ROLE" }, parse, print: print_each }
}

/// For a list of `KEY=VALUE`, which an empty value clears.
pub fn labels() -> Syntax<BTreeMap<String, String>> {
    let parse = |text: &str| match text.split_once('=') {
        _ if text.is_empty() => Ok(BTreeMap::new()),
        Some((key, value)) if !key.trim().is_empty() => Ok([(key.trim().to_owned(), value.trim().to_owned())].into()),
        _ => Err("give a label as KEY=VALUE".to_owned()),
    };
    Syntax {
        form: Form::Label,
        parse,
        print: |labels| labels.iter().map(|(key, value)| format!("{key}={value}")).collect(),
    }
}

fn parse_choice<V: Choice>(text: &str) -> Result<V, String> {
    text.trim().to_lowercase().parse().map_err(|_| format!("give one of: {}", V::VARIANTS.join(", ")))
}

pub fn parse_switch(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("give true or false".to_owned()),
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = if text.trim() == "0" { Some(Duration::ZERO) } else { text.trim().parse().ok() };
    parsed
        .filter(|span| (Duration::ZERO..=TEN_YEARS).contains(span))
        .ok_or_else(|| "give a duration such as 500ms, 90s, 1m30s or 48h, of ten years at most".to_owned())
}

pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|span| !span.is_zero()).ok_or_else(|| "it must be more than zero".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        for (text, millis) in
            [("90s", 90_000), ("1m30s", 90_000), ("1.5h", 5_400_000), ("250ms", 250), ("0", 0), ("1h0m0s", 3_600_000)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "90", "-5s", "soon", "1d", "9999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert!(parse_timeout("0s").is_err());
    }
}
