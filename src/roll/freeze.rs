//! A change freeze: a time in which no update begins, unless a person has overridden that very freeze.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::actor::Actor;
use super::time::{Timestamp, format_time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Freeze {
    pub since: Timestamp,
    /// Absent if it lasts until `unfreeze`.
    pub until: Option<Timestamp>,
    pub reason: String,
    /// Absent for one in the daemon's settings, which `unfreeze` does not end.
    pub by: Option<String>,
}

impl Freeze {
    pub fn covers(&self, now: Timestamp) -> bool {
        // One that a person set is in force at once, even where this machine's clock is behind theirs.
        (self.by.is_some() || self.since <= now) && self.until.is_none_or(|until| now < until)
    }

    pub fn actor(&self) -> Actor {
        Actor::Freeze(self.reason.clone())
    }
}

/// Such as `frozen until 2027-01-05 08:00:00 UTC by ann@laptop: the sale`.
impl fmt::Display for Freeze {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let until = self.until.map_or("further notice".to_owned(), format_time);
        write!(f, "frozen until {until} by {}: {}", self.by.as_deref().unwrap_or("the daemon's settings"), self.reason)
    }
}
