//! The text of `journal export`, and the checks that it passes before it is imported.

use std::io::{BufRead, Read};

use serde::Deserialize;

use super::codec::{self, Parts, Record};
use super::error::JournalError;
use super::replay::Replay;
use super::wire::FORMAT;
use crate::roll::ids::ClusterName;

const TOTAL_FIELD: &str = ",\"of\":";
/// Far above the first event of a roll of 5,000 instances, which is the longest.
const LONGEST_LINE: u64 = 16 << 20;

#[derive(Deserialize)]
struct Versioned {
    format: u64,
}

/// An exported line says how many there are, so that a file cut short cannot pass for whole.
pub fn export_line(line: &str, total: usize) -> String {
    format!("{}{TOTAL_FIELD}{total}}}", line.strip_suffix('}').unwrap_or(line))
}

/// The stored line within an exported one, and the total that it claims.
fn import_line(line: &str) -> Option<(String, usize)> {
    let (stored, total) = line.strip_suffix('}')?.rsplit_once(TOTAL_FIELD)?;
    Some((format!("{stored}}}"), total.parse().ok()?))
}

/// All of an export, or an error.
pub fn read_export(cluster: &ClusterName, mut export: impl BufRead) -> Result<Vec<Record>, JournalError> {
    let (mut records, mut total, mut replay) = (Vec::<Record>::new(), None, Replay::default());
    for number in 1_u64.. {
        let refuse = |why: String| {
            JournalError::Import(format!(
                "line {number} of the export cannot be imported: {why}; export the journal again"
            ))
        };
        let mut raw = String::new();
        if export.by_ref().take(LONGEST_LINE).read_line(&mut raw).map_err(|error| refuse(error.to_string()))? == 0 {
            break;
        }
        let text = raw.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            continue;
        }
        if let Some(newer) = serde_json::from_str::<Versioned>(text).ok().filter(|line| line.format > FORMAT) {
            return Err(JournalError::Newer(newer.format));
        }
        let (line, claimed) = import_line(text)
            .ok_or_else(|| refuse("it is not a line as `noderoll journal export` writes it".to_owned()))?;
        // The export of a journal whose oldest rolls are archived begins with a later roll.
        let previous = records.last().map(|record| record.link.clone()).or_else(|| Parts::of(&line)?.start());
        let record = Record::check(&previous.unwrap_or_default(), &line)
            .and_then(|record| replay.apply(codec::decode(&line)?).map(|()| record))
            .map_err(|error| JournalError::undecodable(error, refuse))?;
        if let Some(other) = replay.roll.as_ref().map(|roll| &roll.spec.cluster).filter(|other| *other != cluster) {
            return Err(JournalError::Import(format!(
                "the export is the journal of {other}, not of {cluster}; import it under that name"
            )));
        }
        if *total.get_or_insert(claimed) != claimed {
            return Err(refuse("it belongs to another export than the first line".to_owned()));
        }
        records.push(record);
    }
    match total {
        Some(total) if total == records.len() => Ok(records),
        Some(total) => Err(JournalError::Import(format!(
            "the export holds {} of its {total} events; copy it again",
            records.len()
        ))),
        None => Err(JournalError::Import("the export is empty; write one with `noderoll journal export`".to_owned())),
    }
}
