//! `history`: the events of a cluster's rolls, the list of those rolls, and the record of one.

use std::io::IsTerminal;

use jiff::tz::TimeZone;

use super::args::{Format, HistoryArgs};
use super::output::{print, print_lines};
use super::remote::Place;
use super::render::Page;
use crate::app::failure::{Exit, Failure};
use crate::app::record::record;
use crate::app::rolls::{Records, Summary, in_words, one_roll, rolls_in, summaries};
use crate::roll::event::Entry;
use crate::roll::time::{format_between, format_time};

pub async fn run(place: &Place, args: &HistoryArgs) -> Result<Exit, Failure> {
    let (id, format) = (args.roll.as_deref(), args.read.output.format);
    if args.html {
        let (roll, entries) = one_roll(&place.history().await?, id)?;
        return print_lines([record(&roll, &entries, &TimeZone::system())]).map(|()| Exit::Done);
    }
    let lines = place.history().await?;
    if format == Format::Json && id.is_none() && !args.list {
        return print_lines(lines).map(|()| Exit::Done);
    }
    let rolls = rolls_in(&lines, id)?;
    if args.list {
        print(format, &summaries(&rolls)?, |all| list(all))?;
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
        for words in in_words(event, &names) {
            let roll = if is_terminal { String::new() } else { format!("{roll}  ") };
            page.item(0, format!("{at:.0}  {roll}{words}"));
        }
    }
    Ok(page.text())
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
