//! A maintenance window: a cron schedule in a time zone, and how long each opening lasts.
//!
//! A change to or from daylight saving time must neither skip an opening nor repeat one.

use std::cmp::Ordering;

use croner::errors::CronError;
use croner::{CivilDateTime, Cron, CronDateTime, Direction, Resolution, Weekday};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::roll::time::{Duration, Timestamp, after};

#[derive(Clone, Debug)]
pub struct Window {
    pub cron: Cron,
    /// Elapsed time, which a change of the clocks does not lengthen or shorten.
    pub duration: Duration,
    pub zone: TimeZone,
}

impl Window {
    pub fn cron(text: &str) -> Result<Cron, String> {
        if text.split_whitespace().count() != 5 && !text.starts_with('@') {
            return Err("give five fields: minute, hour, day of the month, month, day of the week".to_owned());
        }
        text.parse().map_err(|error: CronError| error.to_string())
    }

    /// When the opening that covers `now` began, or else when the next one will. A start in an hour
    /// that the clocks skip comes that much later, and one in an hour that they repeat comes once.
    pub fn opening(&self, now: Timestamp) -> Option<Timestamp> {
        self.openings_not_over(now).next()
    }

    /// When the last of the openings that cover `now` ends.
    pub fn closing(&self, now: Timestamp) -> Option<Timestamp> {
        self.openings_not_over(now).take_while(|start| *start <= now).last().map(|start| after(start, self.duration))
    }

    fn openings_not_over(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        let earliest = self.zone.to_datetime(after(now, -(self.duration + Duration::from_hours(3))));
        let starts = self.cron.iter_from(WallClock(earliest), Direction::Forward);
        starts
            .filter_map(|start| self.zone.to_timestamp(start.0).ok())
            .filter(move |start| now < after(*start, self.duration))
    }
}

/// The schedule is read off a wall clock, and the time zone is applied afterwards.
#[derive(Clone, PartialEq)]
struct WallClock(DateTime);

impl CronDateTime for WallClock {
    fn to_civil(&self) -> CivilDateTime {
        let [month, day, hour, minute, second] =
            [self.0.month(), self.0.day(), self.0.hour(), self.0.minute(), self.0.second()]
                .map(|part| part.unsigned_abs().into());
        CivilDateTime::new(
            croner::CivilDate::from_parts_unchecked(self.0.year().into(), month, day),
            croner::CivilTime::from_parts_unchecked(hour, minute, second),
        )
    }

    fn civil_weekday(&self) -> Weekday {
        Weekday::from_days_from_sunday(self.0.weekday().to_sunday_zero_offset().unsigned_abs().into())
    }

    fn resolve_civil(&self, civil: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        let [month, day, hour, minute, second] =
            [civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()].map(|part| part as i8);
        let time = i16::try_from(civil.year())
            .ok()
            .and_then(|year| DateTime::new(year, month, day, hour, minute, second, 0).ok());
        time.map(|time| Resolution::Single(Self(time))).ok_or(CronError::InvalidTime)
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        self.0.checked_add(Duration::from_secs(seconds)).ok().map(Self)
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opening(cron: &str, hours: i64, now: &str) -> String {
        let window = Window {
            cron: Window::cron(cron).unwrap(),
            duration: Duration::from_hours(hours),
            zone: TimeZone::get("Europe/Berlin").unwrap(),
        };
        window.opening(now.parse().unwrap()).unwrap().strftime("%m-%dT%H:%M").to_string()
    }

    #[test]
    fn a_window_follows_the_wall_clock_across_daylight_saving() {
        // Berlin skips 02:00 to 03:00 on 28 March 2027, and repeats it on 31 October.
        let cases = [
            ("0 22 * * MON-FRI", 4, "2027-03-26T12:00Z", "03-26T21:00"),
            ("0 22 * * MON-FRI", 4, "2027-03-27T00:59Z", "03-26T21:00"),
            ("0 22 * * MON-FRI", 4, "2027-03-27T01:00Z", "03-29T20:00"),
            ("30 2 * * 0", 1, "2027-03-27T12:00Z", "03-28T01:30"),
            ("30 2 * * 0", 1, "2027-03-28T02:29Z", "03-28T01:30"),
            ("30 2 * * 0", 1, "2027-10-31T01:29Z", "10-31T00:30"),
            ("30 2 * * 0", 1, "2027-10-31T01:31Z", "11-07T01:30"),
            ("0 0 * * 0", 6, "2027-10-31T03:59Z", "10-30T22:00"),
            ("0 0 * * 0", 6, "2027-10-31T04:00Z", "11-06T23:00"),
        ];
        for (cron, hours, now, expected) in cases {
            assert_eq!(opening(cron, hours, now), expected, "{cron} at {now}");
        }
    }
}
