//! One event as one line of JSON, chained by its hash to the line before.
//!
//! A line is `{"format":F,"seq":N,` then the body, then `,"hash":"H"}`. From format 2 on, a roll's first line has
//! `"previous":"H",` before its body, so that the roll can be checked without those before it. The chain is checked on
//! the text alone, and only `decode` looks into the body.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::carryover::Carryover;
use super::wire::{Body, FORMAT, Stored};
use crate::roll::event::{Entry, Event};

const FORMAT_FIELD: &str = "{\"format\":";
const SEQ_FIELD: &str = ",\"seq\":";
const HASH_FIELD: &str = ",\"hash\":\"";
const HASH_LENGTH: usize = 64;

/// A place in the chain. The default is the place before the first record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub seq: u64,
    pub hash: String,
}

/// A line whose hash has been checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub link: Link,
    pub line: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("{0}")]
    Unsound(String),
    #[error("it has format {0}")]
    Newer(u64),
    #[error("event {seq} cannot be read: {why}")]
    NotUnderstood { seq: u64, why: String },
}

/// The parts of a line, none of them checked yet.
pub struct Parts<'a> {
    pub format: u64,
    pub seq: u64,
    previous: Option<&'a str>,
    /// The body's fields, without braces.
    fields: &'a str,
    /// Everything before the hash.
    hashed: &'a str,
    hash: &'a str,
}

impl<'a> Parts<'a> {
    pub fn of(line: &'a str) -> Option<Self> {
        let unclosed = line.strip_suffix("\"}")?;
        let (hashed, hash) = unclosed.split_at_checked(unclosed.len().checked_sub(HASH_LENGTH)?)?;
        let hashed = hashed.strip_suffix(HASH_FIELD)?;
        let (format, seq, length) = opening(hashed.as_bytes())?;
        let rest = hashed[length..].strip_prefix(',')?;
        let named = rest.strip_prefix("\"previous\":\"").and_then(|rest| rest.split_once("\","));
        let (previous, fields) = named.map_or((None, rest), |(previous, fields)| (Some(previous), fields));
        Some(Self { format, seq, previous, fields, hashed, hash })
    }

    /// The place that the line claims.
    pub fn link(&self) -> Link {
        Link { seq: self.seq, hash: self.hash.to_owned() }
    }

    /// The place before the line, if a chain can begin here.
    pub fn start(&self) -> Option<Link> {
        let hash = if self.seq == 1 { "" } else { self.previous? };
        Some(Link { seq: self.seq.checked_sub(1)?, hash: hash.to_owned() })
    }
}

/// The format and the sequence number with which a record opens, and how many bytes they take.
pub fn opening(bytes: &[u8]) -> Option<(u64, u64, usize)> {
    let mut rest = bytes;
    let mut number_after = |field: &str| {
        let value = rest.strip_prefix(field.as_bytes())?;
        let digits;
        (digits, rest) = value.split_at(value.iter().take_while(|byte| byte.is_ascii_digit()).count());
        str::from_utf8(digits).ok()?.parse().ok()
    };
    Some((number_after(FORMAT_FIELD)?, number_after(SEQ_FIELD)?, bytes.len() - rest.len()))
}

impl Record {
    fn seal(previous: &Link, format: u64, names_previous: bool, fields: &str) -> Self {
        let seq = previous.seq.saturating_add(1);
        let named = if names_previous { format!("\"previous\":\"{}\",", previous.hash) } else { String::new() };
        let hashed = format!("{FORMAT_FIELD}{format}{SEQ_FIELD}{seq},{named}{fields}");
        let hash = digest(previous, &hashed);
        Self { line: format!("{hashed}{HASH_FIELD}{hash}\"}}"), link: Link { seq, hash } }
    }

    pub fn check(previous: &Link, line: &str) -> Result<Self, DecodeError> {
        let seq = previous.seq.saturating_add(1);
        let unsound = |why: &str| DecodeError::Unsound(format!("event {seq} {why}"));
        let parts = Parts::of(line).ok_or_else(|| unsound("is not a record"))?;
        if digest(previous, parts.hashed) != parts.hash {
            Err(unsound("does not match its hash, so it or the one before was changed or lost"))
        } else if parts.format > FORMAT {
            Err(DecodeError::Newer(parts.format))
        } else if parts.format == 0 || parts.seq != seq || parts.start().is_some_and(|start| start != *previous) {
            Err(unsound(&format!("calls itself event {} of format {}, after another", parts.seq, parts.format)))
        } else {
            Ok(Self { link: parts.link(), line: line.to_owned() })
        }
    }

    /// The place before this record, if it can be checked without the records before it.
    pub fn start(&self) -> Option<Link> {
        Parts::of(&self.line)?.start()
    }

    /// The same body in the same format, at another place in the chain.
    pub fn moved_after(&self, previous: &Link) -> Option<Self> {
        Parts::of(&self.line).map(|parts| Self::seal(previous, parts.format, parts.previous.is_some(), parts.fields))
    }
}

fn digest(previous: &Link, hashed: &str) -> String {
    hex::encode(Sha256::new().chain_update(&previous.hash).chain_update(hashed).finalize())
}

/// The end of a chain.
pub fn end_of(records: &[Record]) -> Link {
    records.last().map(|record| record.link.clone()).unwrap_or_default()
}

pub fn starts_a_roll(entry: &Entry) -> bool {
    matches!(entry.event, Event::RollStarted(_))
}

/// `carryover` is stored with an entry that starts a roll.
pub fn encode_all(mut last: Link, entries: &[Entry], carryover: &Carryover) -> serde_json::Result<Vec<Record>> {
    let encode = |entry: &Entry| {
        let starts_a_roll = starts_a_roll(entry);
        let body = serde_json::to_string(&Body::new(entry, starts_a_roll.then_some(carryover)))?;
        let record = Record::seal(&last, FORMAT, starts_a_roll, &body[1..body.len() - 1]);
        last = record.link.clone();
        Ok(record)
    };
    entries.iter().map(encode).collect()
}

pub fn decode(line: &str) -> Result<Stored, DecodeError> {
    let Parts { format, seq, .. } = Parts::of(line).ok_or_else(|| DecodeError::Unsound("not a record".to_owned()))?;
    let body = serde_json::from_str::<Body>(line);
    body.map(|body| body.upgrade(format)).map_err(|error| DecodeError::NotUnderstood { seq, why: error.to_string() })
}

/// The event in a line of the history.
pub fn entry_of(line: &str) -> Option<Entry> {
    decode(line).ok().map(|stored| stored.entry)
}

/// An event with the fields that the history gives it, less those of the chain.
pub fn to_json(entry: &Entry) -> serde_json::Value {
    serde_json::json!(Body::new(entry, None))
}
