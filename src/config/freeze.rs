//! Reads freezes: the dated ones of the daemon's settings, and the one that a person asks for.

use jiff::ToSpan;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use serde_json::{Value as Json, json};

use super::document::Entry;
use super::error::SettingsError;
use super::request::with_object;
use super::values::time_zone;
use crate::roll::freeze::Freeze;
use crate::roll::ids::RollId;
use crate::roll::settings::syntax::{parse_timeout, remark};
use crate::roll::time::{Timestamp, after, format_time};

const FORMS: &str = "give a date such as 2027-01-05, or a time such as 2027-01-05T08:00 or 2027-01-05T08:00+01:00";

pub(super) fn dated(entry: &Entry<'_>) -> Result<Freeze, SettingsError> {
    entry.only(&["from", "until", "reason", "timeZone"])?;
    let zone = entry.parse("timeZone", time_zone)?.unwrap_or(TimeZone::UTC);
    let since = entry.parse("from", |text| moment(text, &zone, 0).ok_or(FORMS))?;
    let until = entry.parse("until", |text| moment(text, &zone, 1).ok_or(FORMS))?;
    let reason = entry.parse("reason", remark().parse)?.unwrap_or("no reason is given".to_owned());
    match since.zip(until) {
        Some((since, until)) if since < until => Ok(Freeze { since, until: Some(until), reason, by: None }),
        Some(_) => Err(entry.error("this freeze ends before it begins")),
        None => Err(entry.error("a freeze needs `from` and `until`")),
    }
}

/// The body of a request to freeze, from the command line or over HTTP.
pub fn freeze_from_request(body: &[u8], by: String, now: Timestamp) -> Result<Freeze, SettingsError> {
    let read = |map: &Entry<'_>| {
        map.only(&["until", "reason", "roll"])?;
        Ok((map.string("until")?, map.parse("reason", remark().parse)?))
    };
    let (until, reason) = with_object(body, read)?;
    let reason = reason.ok_or_else(|| SettingsError("a freeze needs a `reason`".to_owned()))?;
    let until = until.map(|text| end_of_freeze(&text, now).map_err(|why| SettingsError(format!("until: {why}"))));
    Ok(Freeze { since: now, until: until.transpose()?, reason, by: Some(by) })
}

/// The roll that the sender of a `freeze` or an `unfreeze` was looking at.
pub fn roll_in_request(body: &[u8]) -> Result<Option<RollId>, SettingsError> {
    with_object(body, |map| Ok(map.string("roll")?.map(Into::into)))
}

pub fn freeze_request_schema() -> Json {
    let until = "A date, a time or a duration. With none, the freeze lasts until `unfreeze`";
    let properties = json!({"reason": {"type": "string"}, "roll": {"type": "string"}, "until": {"type": ["string", "null"], "description": until}});
    json!({"type": "object", "properties": properties, "required": ["reason"], "additionalProperties": false})
}

fn end_of_freeze(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let from_now = || parse_timeout(text).ok().map(|span| after(now, span));
    match moment(text.trim(), &TimeZone::UTC, 1).or_else(from_now) {
        Some(end) if end > now => Ok(end),
        Some(end) => Err(format!("{} has passed; give a later time", format_time(end))),
        None => Err(format!("{FORMS}, or a duration in hours or minutes, such as 48h")),
    }
}

/// `zone` is for a time that names none. A date stands for the midnight `days` after its start, so that a freeze
/// includes its last day.
fn moment(text: &str, zone: &TimeZone, days: i64) -> Option<Timestamp> {
    // As noderoll prints a time.
    let (text, zone) = text.strip_suffix(" UTC").map_or((text, zone.clone()), |text| (text, TimeZone::UTC));
    let pieces = Pieces::parse(text).ok()?;
    if pieces.offset().is_some() {
        return text.parse().ok();
    }
    let start_of_day = || pieces.date().checked_add(days.days()).ok().map(DateTime::from);
    let time = pieces.time().map(|time| pieces.date().to_datetime(time)).or_else(start_of_day)?;
    pieces.to_time_zone().ok()?.unwrap_or(zone).to_timestamp(time).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_freeze_reads_as_people_write_it() {
        let end = |text| end_of_freeze(text, "2027-01-02T10:00Z".parse().unwrap()).map(|at| format!("{at:.0}"));
        for (text, expected) in [
            ("2027-01-05", "2027-01-06T00:00:00Z"),
            ("2027-01-02", "2027-01-03T00:00:00Z"),
            (" 2027-01-05T08:00Z ", "2027-01-05T08:00:00Z"),
            ("2027-01-05 08:00", "2027-01-05T08:00:00Z"),
            ("2027-01-05 08:00:00 UTC", "2027-01-05T08:00:00Z"),
            ("2027-01-05T08:00+01:00", "2027-01-05T07:00:00Z"),
            ("2027-07-05T08:00[Europe/Berlin]", "2027-07-05T06:00:00Z"),
            ("2027-07-05[Europe/Berlin]", "2027-07-05T22:00:00Z"),
            ("48h", "2027-01-04T10:00:00Z"),
        ] {
            assert_eq!(end(text).as_deref(), Ok(expected), "{text}");
        }
        for text in ["", "monday", "0s", "2027-01-01", "2027-02-30", "9999-12-31", "2027-07-05T08:00[Berlin]"] {
            assert!(end(text).is_err(), "{text}");
        }
    }
}
