//! Parses YAML or JSON into a tree of text that knows its line numbers.
//!
//! Every value stays text, so that a setting reads a file's value exactly as it reads a flag's. Size, depth
//! and aliases are limited, because a request to the daemon comes through here too.

use std::fmt;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::error::SettingsError;
use crate::roll::settings::syntax::parse_switch;
use crate::roll::text::may_hold_a_secret;

pub const LARGEST_FILE: usize = 4 << 20;
const DEEPEST: usize = 32;

pub enum Value {
    Null,
    Text(String),
    /// A number or a boolean. `restore_text` replaces it with the text that it was written as.
    Typed,
    List(Vec<Spanned<Value>>),
    Map(Vec<(Spanned<String>, Spanned<Value>)>),
}

/// Reads no further than one byte past the limit. `-` is stdin.
pub fn read_file(path: &Path) -> Result<Vec<u8>, SettingsError> {
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes);
    let result = if path == "-" {
        read(&mut std::io::stdin())
    } else {
        std::fs::File::open(path).and_then(|mut file| read(&mut file))
    };
    result.map(|_| bytes).map_err(|error| SettingsError(format!("cannot read {}: {error}", path.display())))
}

/// Returns the file's documents, leaving out the empty ones.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Spanned<Value>>, SettingsError> {
    if bytes.len() > LARGEST_FILE {
        return Err(SettingsError(format!("{name} is larger than {} MiB, the limit for settings", LARGEST_FILE >> 20)));
    }
    let text =
        std::str::from_utf8(bytes).map_err(|_| SettingsError(format!("{name} is not UTF-8 text; save it as UTF-8")))?;
    let text = text.trim_start_matches('\u{feff}');
    // A snippet could quote a hook's secret.
    let options = serde_saphyr::options! { with_snippet: false, budget: serde_saphyr::budget! { max_depth: DEEPEST, max_documents: 10_000 } };
    let mut documents: Vec<Spanned<Value>> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
            let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            SettingsError(format!(
                "{name} is not YAML or JSON that noderoll can read (at most {DEEPEST} levels deep): {cause}"
            ))
        })?;
    documents.iter_mut().for_each(|document| restore_text(document, text));
    documents.retain(|document| !matches!(document.value, Value::Null));
    Ok(documents)
}

/// Gives numbers and booleans their source text: a label's value `1.10` is not the number 1.1, and a
/// group may be called `no`.
fn restore_text(node: &mut Spanned<Value>, source: &str) {
    match &mut node.value {
        Value::Typed => {
            let span = node.defined.span();
            let range =
                span.byte_offset().zip(span.byte_len()).map(|(start, len)| start as usize..(start + len) as usize);
            node.value = Value::Text(range.and_then(|range| source.get(range)).unwrap_or_default().trim().to_owned());
        }
        Value::List(items) => items.iter_mut().for_each(|item| restore_text(item, source)),
        Value::Map(pairs) => pairs.iter_mut().for_each(|(_, value)| restore_text(value, source)),
        Value::Null | Value::Text(_) => {}
    }
}

/// A value with its key and its place.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    file: &'a str,
    line: u64,
    pub key: &'a str,
    pub value: &'a Value,
}

impl<'a> Entry<'a> {
    pub fn root(file: &'a str, document: &'a Spanned<Value>) -> Self {
        Self { file, line: document.referenced.line(), key: "a document", value: &document.value }
    }

    pub fn error(&self, message: impl fmt::Display) -> SettingsError {
        SettingsError(format!("{}, line {}: {message}", self.file, self.line))
    }

    /// Follows a path of keys joined by dots. A key with no value counts as absent.
    pub fn get(&self, path: &str) -> Result<Option<Self>, SettingsError> {
        let (key, rest) = path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)));
        let found = self.pairs()?.into_iter().find(|pair| pair.key == key && !matches!(pair.value, Value::Null));
        found.zip(rest).map_or(Ok(found), |(found, rest)| found.get(rest))
    }

    pub fn pairs(&self) -> Result<Vec<Self>, SettingsError> {
        let entry = |(key, value): &'a (Spanned<String>, Spanned<Value>)| Self {
            line: key.referenced.line(),
            key: &key.value,
            value: &value.value,
            ..*self
        };
        match self.value {
            Value::Map(pairs) => Ok(pairs.iter().map(entry).collect()),
            Value::Null => Ok(Vec::new()),
            _ => Err(self.error(format!("{} must be made of `key: value` pairs", self.key))),
        }
    }

    /// A lone value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        match self.value {
            Value::List(items) => {
                items.iter().map(|item| Self { line: item.referenced.line(), value: &item.value, ..*self }).collect()
            }
            Value::Null => Vec::new(),
            _ => vec![*self],
        }
    }

    pub fn text(&self) -> Result<&'a str, SettingsError> {
        match self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.not_single()),
        }
    }

    pub fn parse<T, E: fmt::Display>(
        &self,
        path: &str,
        read: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, SettingsError> {
        let Some(entry) = self.get(path)? else { return Ok(None) };
        let text = entry.text()?;
        read(text.trim()).map(Some).map_err(|why| entry.invalid(entry.key, text, why))
    }

    pub fn string(&self, path: &str) -> Result<Option<String>, SettingsError> {
        self.get(path)?.map(|entry| entry.text().map(str::to_owned)).transpose()
    }

    pub fn boolean(&self, path: &str) -> Result<Option<bool>, SettingsError> {
        self.parse(path, parse_switch)
    }

    pub fn not_single(&self) -> SettingsError {
        self.error(format!("{} must be a single value", self.key))
    }

    pub fn invalid(&self, key: &str, text: &str, why: impl fmt::Display) -> SettingsError {
        let shown = if may_hold_a_secret(text) { "that".to_owned() } else { format!("\"{text}\"") };
        self.error(format!("{key} cannot be {shown}: {why}"))
    }

    /// The error for a key that is not one of `known`. It suggests the nearest.
    pub fn unknown(&self, known: &[impl AsRef<str>]) -> SettingsError {
        let plain = |key: &str| key.to_lowercase().replace(['-', '_'], "");
        let likeness = |key: &&str| strsim::jaro_winkler(&plain(key), &plain(self.key));
        let nearest = known.iter().map(AsRef::as_ref).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        self.error(format!(
            "there is no setting \"{}\" here; the nearest is \"{}\"",
            self.key,
            nearest.unwrap_or_default()
        ))
    }

    /// Refuses a map that has any key but these.
    pub fn only(&self, keys: &[&str]) -> Result<(), SettingsError> {
        let pairs = self.pairs()?;
        let unknown = pairs.iter().find(|pair| !keys.contains(&pair.key) && !pair.key.starts_with("x-"));
        unknown.map_or(Ok(()), |pair| Err(pair.unknown(keys)))
    }

    /// A warning for each unknown key. It is no error, since another tool's manifest may be of a later version.
    pub fn unknown_keys(&self, path: &str, known: &[&str]) -> Result<Vec<String>, SettingsError> {
        let pairs = self.get(path)?.map(|entry| entry.pairs()).transpose()?.unwrap_or_default();
        let unknown = pairs.iter().filter(|pair| !known.contains(&pair.key));
        Ok(unknown.map(|pair| format!("{}. It has no effect", pair.unknown(known))).collect())
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! typed {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, _: $type) -> Result<Value, E> {
            Ok(Value::Typed)
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    typed!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| pairs.next_entry().transpose()).collect::<Result<_, _>>().map(Value::Map)
    }
}
