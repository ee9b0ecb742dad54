//! What has happened to a roll's instances, in numbers. "Done" alone would not say whether one was replaced.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::event::Ending;
use super::state::{Roll, Update};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    /// Every update counts in one of the next five.
    pub total: usize,
    pub replaced: usize,
    pub in_flight: usize,
    /// Besides, this counts the stale instances that were excluded.
    pub still_stale: usize,
    pub no_longer_stale: usize,
    /// Someone else took them out of their groups, or their groups shrank.
    pub gone: usize,
    /// Of the replaced: the roll was aborted before it had checked their replacements.
    pub unvalidated: usize,
    /// They were terminated with pods on them.
    pub forced: usize,
    /// The roll had begun on them, and has undone that.
    pub put_back: usize,
    pub skipped: usize,
    pub excluded: usize,
}

impl Counts {
    pub fn of(roll: &Roll) -> Self {
        let mut counts = Self::of_updates(roll, roll.updates.values());
        let is_left = |id: &&_| !roll.updates.contains_key(*id);
        counts.excluded = roll.spec.selection.excluded_instances.iter().filter(is_left).count();
        counts.still_stale += roll.groups.values().flat_map(|group| &group.comparison.excluded).filter(is_left).count();
        counts
    }

    pub fn of_updates<'a>(roll: &Roll, updates: impl Iterator<Item = &'a Update>) -> Self {
        let (mut counts, has_ended) = (Self::default(), roll.status().is_final());
        for update in updates {
            let is_terminated = roll.is_terminated(&update.instance);
            *match update.ending() {
                Some(Ending::Replaced) => &mut counts.replaced,
                Some(Ending::NoLongerStale) => &mut counts.no_longer_stale,
                Some(Ending::LeftGroup | Ending::NoReplacementOwed) => &mut counts.gone,
                None if has_ended && is_terminated => {
                    counts.unvalidated += 1;
                    &mut counts.replaced
                }
                None if !has_ended && update.run().is_some() => &mut counts.in_flight,
                None | Some(Ending::Skipped) => &mut counts.still_stale,
            } += 1;
            counts.total += 1;
            counts.forced += usize::from(update.was_forced());
            counts.put_back += usize::from(update.is_put_back());
            counts.skipped += usize::from(update.is_left_stale() && !is_terminated);
        }
        counts
    }
}

/// Such as `4 of 6 replaced, 1 put back, 2 still stale`.
impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} replaced", self.replaced, self.total)?;
        if self.unvalidated > 0 {
            write!(f, " ({} not validated)", self.unvalidated)?;
        }
        let others = [
            (self.in_flight, "in flight"),
            (self.forced, "forced"),
            (self.put_back, "put back"),
            (self.skipped, "skipped"),
            (self.excluded, "excluded"),
            (self.no_longer_stale, "no longer stale"),
            (self.gone, "gone and needing no replacement"),
            (self.still_stale, "still stale"),
        ];
        others.iter().filter(|(count, _)| *count > 0).try_for_each(|(count, words)| write!(f, ", {count} {words}"))
    }
}
