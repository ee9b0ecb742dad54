//! Who set a roll going, or stopped it. Decisions look at the variant; the text is only for people.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Actor {
    /// Someone at a command line, as `user@host`.
    Person(String),
    /// Someone who asked a daemon, over its socket or HTTP.
    ThroughDaemon(String),
    /// The daemon, unasked.
    Daemon,
    /// The daemon, because the maintenance window has closed.
    WindowEnd,
    /// A RollingUpgrade resource, as `namespace/name (uid)`.
    RollingUpgrade(String),
    /// `--pause-after`, with the points that await approval.
    Approval(String),
}

const DAEMON: &str = "the daemon";
const THROUGH_DAEMON: &str = ", through the daemon";
const WINDOW_END: &str = "the end of the maintenance window";
const ROLLING_UPGRADE: &str = "RollingUpgrade ";
const APPROVAL: &str = "--pause-after, at ";

impl Actor {
    /// Journal format 1 stored only the text, so there the variant has to be read back from it.
    pub fn from_text(text: &str) -> Self {
        if let Some(person) = text.strip_suffix(THROUGH_DAEMON) {
            Self::ThroughDaemon(person.to_owned())
        } else if let Some(resource) = text.strip_prefix(ROLLING_UPGRADE) {
            Self::RollingUpgrade(resource.to_owned())
        } else if text == DAEMON {
            Self::Daemon
        } else if text == WINDOW_END {
            Self::WindowEnd
        } else {
            Self::Person(text.to_owned())
        }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Person(person) => f.write_str(person),
            Self::ThroughDaemon(person) => write!(f, "{person}{THROUGH_DAEMON}"),
            Self::Daemon => f.write_str(DAEMON),
            Self::WindowEnd => f.write_str(WINDOW_END),
            Self::RollingUpgrade(resource) => write!(f, "{ROLLING_UPGRADE}{resource}"),
            Self::Approval(points) => write!(f, "{APPROVAL}{points}"),
        }
    }
}

impl From<String> for Actor {
    fn from(text: String) -> Self {
        Self::from_text(&text)
    }
}

impl From<&str> for Actor {
    fn from(person: &str) -> Self {
        Self::Person(person.to_owned())
    }
}

impl From<Actor> for String {
    fn from(actor: Actor) -> Self {
        actor.to_string()
    }
}
