//! Folds records into what a journal says now.

use std::collections::BTreeSet;

use super::carryover::Carryover;
use super::codec::{self, DecodeError, Record};
use super::wire::Stored;
use crate::roll::event::Event;
use crate::roll::state::Roll;

/// How many records one thread decodes at a time. It bounds the events that are held in memory.
const SHARE: usize = 2048;

#[derive(Default)]
pub struct Replay {
    /// The latest roll.
    pub roll: Option<Roll>,
    /// Of the rolls before it.
    earlier: Carryover,
    /// The settings in force that this version lacks.
    pub unknown_settings: BTreeSet<String>,
}

impl Replay {
    /// Decodes on every core, since a long roll's start is mostly that. The error is that of the first bad record.
    pub fn of(records: &[Record]) -> Result<Self, DecodeError> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let decode = |share: &[Record]| Vec::from_iter(share.iter().map(|record| codec::decode(&record.line)));
        let mut replay = Self::default();
        for round in records.chunks(SHARE * cores) {
            std::thread::scope(|scope| {
                let (own, rest) = round.split_at(SHARE.min(round.len()));
                let threads = Vec::from_iter(rest.chunks(SHARE).map(|share| scope.spawn(move || decode(share))));
                let others = threads
                    .into_iter()
                    .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
                decode(own).into_iter().chain(others).try_for_each(|stored| replay.apply(stored?))
            })?;
        }
        Ok(replay)
    }

    pub fn apply(&mut self, Stored { entry, carryover, unknown_settings }: Stored) -> Result<(), DecodeError> {
        if codec::starts_a_roll(&entry) {
            // Format 1 stored none, so there it is worked out from the rolls themselves.
            self.earlier = carryover.unwrap_or_else(|| self.carryover());
        }
        if replaces_settings(&entry.event) {
            self.unknown_settings.clear();
        }
        self.unknown_settings.extend(unknown_settings);
        Roll::advance(&mut self.roll, &entry).map_err(|illegal| DecodeError::Unsound(illegal.to_string()))
    }

    /// Of every roll that has ended.
    pub fn carryover(&self) -> Carryover {
        let mut carryover = self.earlier.clone();
        self.roll.iter().filter(|roll| roll.status().is_final()).for_each(|roll| carryover.add(roll));
        carryover
    }
}

/// Whether no setting from before this event matters after it. A resume keeps the roll's selection, so it does not count.
pub fn replaces_settings(event: &Event) -> bool {
    matches!(event, Event::RollStarted(_) | Event::AbortRequested { .. })
}
