//! The fields of a record, and the step from any format to today's `Entry`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::convert::Wire;
use super::events::{self, Event};
use crate::journal::carryover::Carryover;
use crate::roll::event::{Entry, Legality};
use crate::roll::time::Timestamp;

/// The format that is written.
pub const FORMAT: u64 = 2;

/// What a record says, apart from `format`, `seq`, `previous` and `hash`, which place it in the chain.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "noderoll journal record")]
pub struct Body {
    at: Timestamp,
    roll: String,
    #[serde(flatten)]
    event: Event,
    /// What the rolls before still mean. Only on `roll_started`, and absent in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    carryover: Option<events::Carryover>,
}

/// A record of any format, in today's types.
pub struct Stored {
    pub entry: Entry,
    pub carryover: Option<Carryover>,
    /// The names of the event's settings that this version lacks.
    pub unknown_settings: Vec<String>,
}

impl Body {
    pub fn new(entry: &Entry, carryover: Option<&Carryover>) -> Self {
        let (roll, event) = (Wire::store(&entry.roll), Wire::store(&entry.event));
        Self { at: entry.at, roll, event, carryover: carryover.map(Wire::store) }
    }

    pub fn upgrade(self, format: u64) -> Stored {
        let unknown_settings = match &self.event {
            Event::RollStarted(spec) => [&spec.selection.unknown[..], &spec.strategy.unknown].concat(),
            Event::Resumed { strategy, .. } | Event::AbortRequested { strategy, .. } => strategy.unknown.clone(),
            _ => Vec::new(),
        };
        let legality = if format == 1 { Legality::Format1 } else { Legality::Current };
        let entry = Entry { at: self.at, roll: self.roll.load(), event: self.event.load(), legality };
        Stored { entry, carryover: self.carryover.load(), unknown_settings }
    }
}
