//! A history, divided into its rolls. Only one roll at a time is decoded, since a history may be very long.

use schemars::JsonSchema;
use serde::Serialize;

use super::failure::Failure;
use super::journals;
use crate::journal::entry_of;
use crate::roll::counts::Counts;
use crate::roll::event::{Entry, Event};
use crate::roll::ids::RollId;
use crate::roll::names::NodeNames;
use crate::roll::state::{Roll, Status};
use crate::roll::text::nearest;
use crate::roll::time::Timestamp;

/// A roll's records, as they are stored.
pub struct Records<'a> {
    pub id: RollId,
    pub lines: &'a [String],
}

impl Records<'_> {
    /// A repaired journal may begin with a note that belongs to no roll.
    pub fn read(&self) -> Result<(Option<Roll>, Vec<Entry>), Failure> {
        let entries: Option<Vec<Entry>> = self.lines.iter().map(|line| entry_of(line)).collect();
        let (entries, mut roll) = (entries.ok_or_else(journals::unexpected)?, None);
        entries.iter().try_for_each(|entry| Roll::advance(&mut roll, entry)).map_err(Failure::error)?;
        Ok((roll, entries))
    }
}

/// Oldest first. With `id`, only that roll.
pub fn rolls_in<'a>(lines: &'a [String], id: Option<&str>) -> Result<Vec<Records<'a>>, Failure> {
    #[derive(serde::Deserialize)]
    struct Header {
        roll: RollId,
    }
    let ids: Result<Vec<Header>, _> = lines.iter().map(|line| serde_json::from_str(line)).collect();
    let (ids, mut rest, mut rolls) = (ids.map_err(|_| journals::unexpected())?, lines, Vec::new());
    for chunk in ids.chunk_by(|one, next| one.roll == next.roll) {
        let own;
        (own, rest) = rest.split_at(chunk.len());
        rolls.push(Records { id: chunk[0].roll.clone(), lines: own });
    }
    let Some(id) = id else { return Ok(rolls) };
    let near = nearest(id, rolls.iter().map(|roll| &*roll.id)).map(|near| format!("; the nearest is {near}"));
    let unknown =
        format!("there is no roll \"{id}\"{}. `noderoll history --list` lists them", near.unwrap_or_default());
    rolls.retain(|roll| &*roll.id == id);
    if rolls.is_empty() { Err(Failure::usage(unknown)) } else { Ok(rolls) }
}

/// The roll of this id, or else the latest, with its events.
pub fn one_roll(lines: &[String], id: Option<&str>) -> Result<(Roll, Vec<Entry>), Failure> {
    match rolls_in(lines, id)?.last().map(Records::read).transpose()? {
        Some((Some(roll), entries)) => Ok((roll, entries)),
        _ => Err(Failure::error("the journal holds no roll; start one with `noderoll roll CLUSTER --yes`")),
    }
}

pub fn summaries(rolls: &[Records<'_>]) -> Result<Vec<Summary>, Failure> {
    rolls.iter().filter_map(|records| records.read().map(|(roll, _)| roll.map(Summary::of)).transpose()).collect()
}

/// An event with the settings that it puts in force, and then one line for each change that it pins.
pub fn in_words(event: &Event, names: &NodeNames) -> Vec<String> {
    let settings = match (event, event.strategy()) {
        (Event::RollStarted(spec), _) => format!(" ({}; {})", spec.selection, spec.strategy),
        (_, Some(strategy)) => format!(" ({strategy})"),
        _ => String::new(),
    };
    [format!("{event}{settings}")].into_iter().chain(event.changes()).map(|words| names.put_first(&words)).collect()
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RollSummary")]
pub struct Summary {
    pub roll: RollId,
    pub status: Status,
    pub started: Timestamp,
    pub started_by: String,
    pub reason: Option<String>,
    pub last_event: Timestamp,
    pub counts: Counts,
}

impl Summary {
    fn of(roll: Roll) -> Self {
        Self {
            status: roll.standing_phase().status(),
            started: roll.started,
            started_by: roll.spec.by.to_string(),
            last_event: roll.last_event,
            counts: Counts::of(&roll),
            reason: roll.spec.reason,
            roll: roll.id,
        }
    }
}
