//! One event as one line of JSON, chained by its hash to the line before.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::roll::event::Entry;

pub const FORMAT: u64 = 1;
/// What every record starts with.
pub const OPENING: &str = "{\"format\":";
/// What comes between a record's body and its hash.
pub const HASH_FIELD: &str = ",\"hash\":\"";
pub const HASH_LENGTH: usize = 64;
const TOTAL_FIELD: &str = ",\"of\":";

/// A place in the chain. The default is the place before the first record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub seq: u64,
    pub hash: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub link: Link,
    pub entry: Entry,
    pub line: String,
}

/// A record, apart from the `hash` that ends it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "noderoll journal record")]
pub struct Body<E> {
    format: u64,
    seq: u64,
    #[serde(flatten)]
    entry: E,
}

#[derive(Deserialize)]
pub struct Header {
    pub format: u64,
    pub seq: u64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("{0}")]
    Unsound(String),
    #[error("it has format {0}")]
    Newer(u64),
}

pub fn encode(previous: &Link, entry: &Entry) -> Result<Record, serde_json::Error> {
    let seq = previous.seq.saturating_add(1);
    let mut line = serde_json::to_string(&Body { format: FORMAT, seq, entry })?;
    line.pop();
    let hash = digest(previous, &line);
    line = format!("{line}{HASH_FIELD}{hash}\"}}");
    Ok(Record { link: Link { seq, hash }, entry: entry.clone(), line })
}

pub fn decode(previous: &Link, bytes: &[u8]) -> Result<Record, DecodeError> {
    let seq = previous.seq.saturating_add(1);
    let unsound = |why: &str| DecodeError::Unsound(format!("event {seq} {why}"));
    let line = std::str::from_utf8(bytes).map_err(|_| unsound("is not text"))?;
    let (body, hash) = split(line).ok_or_else(|| unsound("does not end with its hash"))?;
    if digest(previous, body) != hash {
        return Err(unsound("does not match its hash, so it or the one before was changed or lost"));
    }
    let read: Result<Body<Entry>, _> = serde_json::from_str(line);
    let header = match &read {
        Ok(Body { format, seq, .. }) => Header { format: *format, seq: *seq },
        Err(_) => serde_json::from_str(line).map_err(|error| unsound(&format!("cannot be read: {error}")))?,
    };
    if header.format > FORMAT {
        return Err(DecodeError::Newer(header.format));
    }
    if (header.format, header.seq) != (FORMAT, seq) {
        return Err(unsound(&format!("calls itself event {} of format {}", header.seq, header.format)));
    }
    let body = read.map_err(|error| unsound(&format!("cannot be read: {error}")))?;
    Ok(Record { link: Link { seq, hash: hash.to_owned() }, entry: body.entry, line: line.to_owned() })
}

/// On every core, since a long roll's start is mostly this. The error is that of the first bad line.
pub fn decode_all(start: &Link, lines: &[impl AsRef<[u8]> + Sync]) -> Result<Vec<Record>, DecodeError> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let share = lines.len().div_ceil(cores).max(64);
    let decode_from = |first: usize| {
        // A line that names no hash fails in the part before this one.
        let before = first
            .checked_sub(1)
            .map(|line| link_of(start.seq.saturating_add(first as u64), lines[line].as_ref()).unwrap_or_default());
        let mut previous = before.unwrap_or_else(|| start.clone());
        let part = lines[first..].iter().take(share);
        part.map(|line| decode(&previous, line.as_ref()).inspect(|record| previous = record.link.clone()))
            .collect::<Result<Vec<_>, _>>()
    };
    std::thread::scope(|scope| {
        let others: Vec<_> =
            (share..lines.len()).step_by(share).map(|first| scope.spawn(move || decode_from(first))).collect();
        let mut records = decode_from(0)?;
        for part in others {
            records.extend(part.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(records)
    })
}

/// The place in the chain that a line claims.
pub fn link_of(seq: u64, line: &[u8]) -> Option<Link> {
    Some(Link { seq, hash: split(std::str::from_utf8(line).ok()?)?.1.to_owned() })
}

/// The hashed part of a line, and the hash that it claims.
pub fn split(line: &str) -> Option<(&str, &str)> {
    line.strip_suffix("\"}")?.rsplit_once(HASH_FIELD).filter(|(_, hash)| hash.len() == HASH_LENGTH)
}

fn digest(previous: &Link, body: &str) -> String {
    hex::encode(Sha256::new().chain_update(&previous.hash).chain_update(body).finalize())
}

/// An exported line says how many there are, so that a file cut short cannot pass for whole.
pub fn export_line(line: &str, total: usize) -> String {
    format!("{}{TOTAL_FIELD}{total}}}", line.strip_suffix('}').unwrap_or(line))
}

/// The stored line within an exported one, and the total that it claims.
pub fn import_line(line: &str) -> Option<(String, usize)> {
    let (stored, total) = line.strip_suffix('}')?.rsplit_once(TOTAL_FIELD)?;
    Some((format!("{stored}}}"), total.parse().ok()?))
}
