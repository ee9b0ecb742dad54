//! `history`: the events of a cluster's rolls, the list of those rolls, and the record of one.

use std::io::IsTerminal;

use jiff::tz::TimeZone;
use serde::Serialize;

use super::args::{Format, HistoryArgs};
use super::output::{print, print_lines};
use super::remote::Place;
use super::render::Page;
use crate::app::failure::{Exit, Failure};
use crate::app::{journals, page};
use crate::journal::entry_of;
use crate::roll::counts::Counts;
use crate::roll::event::{Entry, Event};
use crate::roll::ids::RollId;
use crate::roll::state::{Roll, Status};
use crate::roll::text::nearest;
use crate::roll::time::{Timestamp, format_between, format_time};

/// A roll's records, as they are stored. Only one roll at a time is decoded, since a history may be very long.
struct Records<'a> {
    id: RollId,
    lines: &'a [String],
}

impl Records<'_> {
    /// A repaired journal may begin with a note that belongs to no roll.
    fn read(&self) -> Result<(Option<Roll>, Vec<Entry>), Failure> {
        let entries: Option<Vec<Entry>> = self.lines.iter().map(|line| entry_of(line)).collect();
        let (entries, mut roll) = (entries.ok_or_else(journals::unexpected)?, None);
        entries.iter().try_for_each(|entry| Roll::advance(&mut roll, entry)).map_err(Failure::error)?;
        Ok((roll, entries))
    }
}

/// Oldest first. With `id`, only that roll.
fn rolls_in<'a>(lines: &'a [String], id: Option<&str>) -> Result<Vec<Records<'a>>, Failure> {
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
pub async fn one_roll(place: &Place, id: Option<&str>) -> Result<(Roll, Vec<Entry>), Failure> {
    match rolls_in(&place.history().await?, id)?.last().map(Records::read).transpose()? {
        Some((Some(roll), entries)) => Ok((roll, entries)),
        _ => Err(Failure::error("the journal holds no roll; start one with `noderoll roll CLUSTER --yes`")),
    }
}

pub async fn run(place: &Place, args: &HistoryArgs) -> Result<Exit, Failure> {
    let (id, format) = (args.roll.as_deref(), args.read.output.format);
    if args.html {
        let (roll, entries) = one_roll(place, id).await?;
        return print_lines([page::record(&roll, &entries, &TimeZone::system())]).map(|()| Exit::Done);
    }
    let lines = place.history().await?;
    if format == Format::Json && id.is_none() && !args.list {
        return print_lines(lines).map(|()| Exit::Done);
    }
    let rolls = rolls_in(&lines, id)?;
    if args.list {
        let summaries =
            rolls.iter().filter_map(|records| records.read().map(|(roll, _)| roll.map(Summary::of)).transpose());
        print(format, &summaries.collect::<Result<Vec<_>, _>>()?, |summaries| list(summaries))?;
    } else if format == Format::Json {
        print_lines(rolls.iter().flat_map(|records| records.lines))?;
    } else {
        rolls.iter().try_for_each(|records| print_lines([events(records)?.trim_end()]))?;
    }
    Ok(Exit::Done)
}

/// In a pipe each event stays on one line, so that it can be searched for.
fn events(records: &Records<'_>) -> Result<String, Failure> {
    let (roll, entries) = records.read()?;
    let names = roll.map(|roll| roll.names).unwrap_or_default();
    let is_terminal = std::io::stdout().is_terminal();
    let mut page = if is_terminal { Page::default() } else { Page::of_width(usize::MAX) };
    if is_terminal {
        page.heading(&format!("Roll {}", records.id));
    }
    for Entry { at, roll, event, .. } in &entries {
        let settings = match (event, event.strategy()) {
            (Event::RollStarted(spec), _) => format!(" ({}; {})", spec.selection, spec.strategy),
            (_, Some(strategy)) => format!(" ({strategy})"),
            _ => String::new(),
        };
        for words in [format!("{event}{settings}")].into_iter().chain(event.changes()) {
            let roll = if is_terminal { String::new() } else { format!("{roll}  ") };
            page.item(0, format!("{at:.0}  {roll}{}", names.put_first(&words)));
        }
    }
    Ok(page.text())
}

#[derive(Serialize)]
struct Summary {
    roll: RollId,
    status: Status,
    started: Timestamp,
    started_by: String,
    reason: Option<String>,
    last_event: Timestamp,
    counts: Counts,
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

fn list(rolls: &[Summary]) -> String {
    let mut page = Page::default();
    for roll in rolls {
        // The journal does not know whether a runner is alive.
        let status = if roll.status.is_active() { "Unfinished".to_owned() } else { roll.status.to_string() };
        page.item(0, format!("{}  {status}: {}", roll.roll, roll.counts));
        let (started, took) = (format_time(roll.started), format_between(roll.started, roll.last_event));
        page.item(2, format!("{started}, for {took}, by {}", roll.started_by));
        roll.reason.iter().for_each(|reason| page.item(2, format!("Reason: {reason}")));
    }
    page.text()
}
