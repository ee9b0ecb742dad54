//! Finds records in raw bytes, and the chain that they form.
//!
//! sled 0.34 cannot be opened to read: opening it writes, fails on a full disk, and cuts off a damaged tail. But it
//! stores each value whole and as it is, and the hashes tell which values belong to the journal and in what order.

use std::collections::BTreeMap;
use std::io::BufRead;

use serde::de::IgnoredAny;

use super::codec::{self, DecodeError, Link, Parts, Record};

/// Follows the last record of each append in sled, so that a whole append can be told from one that a crash tore.
pub const COMMIT: &str = "\ncommit\n";

/// Everything that looks like a record, by sequence number. sled may hold several copies of one, and also records of
/// an append that failed.
#[derive(Default)]
pub struct Found(BTreeMap<u64, Vec<Candidate>>);

struct Candidate {
    line: String,
    ends_an_append: bool,
}

impl Found {
    /// Returns the sequence number of the last record in `bytes`.
    pub fn scan(&mut self, mut bytes: &[u8]) -> Option<u64> {
        let (all, mut last) = (bytes, None);
        while bytes.skip_until(b'{').is_ok() && !bytes.is_empty() {
            let tail = &all[all.len() - bytes.len() - 1..];
            let Some((seq, candidate)) = self.candidate_at(tail) else { continue };
            bytes = &tail[candidate.line.len()..];
            // A roll's file is written whole, so its last line ends an append.
            candidate.ends_an_append |= bytes.starts_with(COMMIT.as_bytes()) || bytes == b"\n";
            last = Some(seq);
        }
        last
    }

    /// The record that `bytes` begin with, if they do.
    fn candidate_at(&mut self, bytes: &[u8]) -> Option<(u64, &mut Candidate)> {
        let (format, seq, _) = codec::opening(bytes)?;
        let known = self.0.entry(seq).or_default();
        if let Some(copy) = known.iter().position(|candidate| bytes.starts_with(candidate.line.as_bytes())) {
            return Some((seq, &mut known[copy]));
        }
        // The JSON parser finds the end, since a setting's name and value may look like one.
        let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let line = str::from_utf8(&bytes[..values.byte_offset()]).ok()?.to_owned();
        // Format 1 marked no commits, so each of its records counts as one.
        known.push(Candidate { line, ends_an_append: format == 1 });
        Some((seq, known.last_mut()?))
    }

    /// The unchecked parts of the records from `seq` on, in order.
    pub fn parts_from(&self, seq: u64) -> impl Iterator<Item = Parts<'_>> {
        self.0.range(seq..).flat_map(|(_, candidates)| candidates).filter_map(|candidate| Parts::of(&candidate.line))
    }

    pub fn ends_an_append(&self, record: &Record) -> bool {
        let mut candidates = self.0.get(&record.link.seq).into_iter().flatten();
        candidates.any(|candidate| candidate.ends_an_append && candidate.line == record.line)
    }

    /// Checks each record that claims the place after `link`.
    pub fn successors(&self, link: &Link) -> impl Iterator<Item = Result<Record, DecodeError>> {
        let candidates = link.seq.checked_add(1).and_then(|seq| self.0.get(&seq)).into_iter().flatten();
        candidates.map(|candidate| Record::check(link, &candidate.line))
    }

    /// The longest chain that follows one of `starts`. One that gets as far as `anchor` must pass through it.
    pub fn longest_chain(&self, starts: Vec<Link>, anchor: &Link) -> Result<Vec<Record>, DecodeError> {
        // Each level holds the records that follow one of the level before, with the index of that one.
        let mut levels: Vec<Vec<(usize, Record)>> = Vec::new();
        let mut frontier = starts;
        while !frontier.is_empty() {
            let mut level = Vec::new();
            for (parent, link) in frontier.iter().enumerate() {
                for checked in self.successors(link) {
                    match checked {
                        Ok(record) if record.link.seq != anchor.seq || record.link == *anchor => {
                            level.push((parent, record))
                        }
                        Err(newer @ DecodeError::Newer(_)) => return Err(newer),
                        _ => {}
                    }
                }
            }
            frontier = level.iter().map(|(_, record)| record.link.clone()).collect();
            levels.push(level);
        }
        let (mut chain, mut index) = (Vec::new(), 0);
        for mut level in levels.into_iter().rev().filter(|level| !level.is_empty()) {
            let (parent, record) = level.swap_remove(index);
            chain.push(record);
            index = parent;
        }
        chain.reverse();
        Ok(chain)
    }
}
