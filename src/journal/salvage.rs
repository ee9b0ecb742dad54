//! Finds the sound events in the raw bytes of a damaged journal, without sled's help.

use std::collections::{BTreeMap, BTreeSet};

use super::codec::{self, HASH_FIELD, HASH_LENGTH, Header, Link, OPENING, Record};
use crate::roll::event::{Entry, Event};
use crate::roll::state::Roll;

/// Everything that looks like a record, by sequence number. sled may hold several copies of one,
/// and also records of a batch that it rolled back.
#[derive(Default)]
pub struct Remains(BTreeMap<u64, BTreeSet<String>>);

impl Remains {
    pub fn scan(&mut self, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        for tail in text.split(OPENING).skip(1) {
            let body =
                tail.find(HASH_FIELD).and_then(|at| tail.get(..at + HASH_FIELD.len() + HASH_LENGTH + "\"}".len()));
            let Some(line) = body.map(|body| format!("{OPENING}{body}")) else { continue };
            if let Ok(header) = serde_json::from_str::<Header>(&line) {
                self.0.entry(header.seq).or_default().insert(line);
            }
        }
    }

    /// Every whole roll, and the sound beginning of the last. With the link at which they end.
    pub fn sound_entries(&self) -> (Vec<Entry>, Link) {
        let (mut entries, mut end) = (Vec::<Entry>::new(), Link::default());
        let mut run = self.longest_chain(Link::default());
        loop {
            let mut roll = None;
            for record in run.into_iter().take_while(|record| Roll::advance(&mut roll, &record.entry).is_ok()) {
                end = record.link;
                entries.push(record.entry);
            }
            let Some(later) = self.next_roll_after(end.seq) else { return (entries, end) };
            // A roll that was cut short cannot stand before another.
            if let Some(cut) = roll.filter(|roll| !roll.status().is_final()) {
                entries.retain(|entry| entry.roll != cut.id);
            }
            run = later;
        }
    }

    fn successors(&self, link: &Link) -> impl Iterator<Item = Record> {
        let lines = self.0.get(&link.seq.saturating_add(1)).into_iter().flatten();
        lines.filter_map(|line| codec::decode(link, line.as_bytes()).ok())
    }

    fn longest_chain(&self, from: Link) -> Vec<Record> {
        // Each level holds the records that follow one of the level before, with its index.
        let mut levels: Vec<Vec<(usize, Record)>> = Vec::new();
        let mut frontier = vec![from];
        loop {
            let next = frontier
                .iter()
                .enumerate()
                .flat_map(|(parent, link)| self.successors(link).map(move |record| (parent, record)));
            let level: Vec<_> = next.collect();
            if level.is_empty() {
                break;
            }
            frontier = level.iter().map(|(_, record)| record.link.clone()).collect();
            levels.push(level);
        }
        let mut index = 0;
        let backwards = levels.into_iter().rev().map(|mut level| {
            let (parent, record) = level.swap_remove(index);
            index = parent;
            record
        });
        let mut chain: Vec<Record> = backwards.collect();
        chain.reverse();
        chain
    }

    fn next_roll_after(&self, seq: u64) -> Option<Vec<Record>> {
        let lines =
            self.0.range(seq.saturating_add(1)..).flat_map(|(seq, lines)| lines.iter().map(move |line| (*seq, line)));
        let mut links = lines.filter_map(|(seq, line)| Some(Link { seq, hash: codec::split(line)?.1.to_owned() }));
        let starts_a_roll = |record: &Record| matches!(record.entry.event, Event::RollStarted(_));
        let link = links.find(|link| self.successors(link).any(|record| starts_a_roll(&record)))?;
        Some(self.longest_chain(link)).filter(|chain| chain.first().is_some_and(starts_a_roll))
    }
}
