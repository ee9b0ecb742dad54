//! Picks what can be kept from the records found in a damaged journal.

use super::codec::{self, Link, Record};
use super::replay::Replay;
use super::scan::Found;

/// Every whole roll from event `first` on, and the sound beginning of the last. There is a gap wherever a roll is dropped.
pub fn sound_records(found: &Found, first: u64) -> Vec<Record> {
    let (mut kept, mut next) = (Vec::<Record>::new(), first);
    // Where the last roll that is kept begins, if it is unfinished.
    let mut cut_short = None;
    while let Some(run) = next_run(found, next) {
        // A roll that was cut short cannot stand before another.
        kept.truncate(cut_short.take().unwrap_or(kept.len()));
        let (mut replay, mut roll_start) = (Replay::default(), kept.len());
        for record in run {
            let Ok(stored) = codec::decode(&record.line) else { break };
            let starts_a_roll = codec::starts_a_roll(&stored.entry);
            if replay.apply(stored).is_err() {
                break;
            } else if starts_a_roll {
                roll_start = kept.len();
            }
            kept.push(record);
        }
        cut_short = replay.roll.filter(|roll| !roll.status().is_final()).map(|_| roll_start);
        let Some(after) = codec::end_of(&kept).seq.checked_add(1) else { break };
        next = after;
    }
    kept
}

/// The chain from the first record, at `seq` or later, that can begin a journal.
fn next_run(found: &Found, seq: u64) -> Option<Vec<Record>> {
    // A record of format 1 does not name the one before it, so every record that was found is tried as that one.
    let mut starts = found.parts_from(seq.saturating_sub(1)).flat_map(|parts| [parts.start(), Some(parts.link())]);
    let can_begin = |record: &Record| {
        codec::decode(&record.line).is_ok_and(|stored| {
            (record.link.seq == 1 || codec::starts_a_roll(&stored.entry)) && Replay::default().apply(stored).is_ok()
        })
    };
    starts.find_map(|start| {
        let start = start.filter(|start| start.seq >= seq.saturating_sub(1))?;
        let first = found.successors(&start).flatten().find(can_begin)?;
        found.longest_chain(vec![start], &first.link).ok()
    })
}

/// Closes the gaps. A record changes only in its place in the chain, and only if a roll before it was dropped.
pub fn rechained(records: &[Record], mut last: Link) -> Vec<Record> {
    records.iter().filter_map(|record| record.moved_after(&last).inspect(|moved| last = moved.link.clone())).collect()
}
