//! Who set a roll going, or stopped it. Decisions look at the variant; the text is only for people.
//!
//! Journal format 1 and every output hold an actor as one string, so that string must read back as the
//! same actor. This is the only place that parses it, and the wording cannot change.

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
    /// A freeze, with its reason.
    Freeze(String),
    /// The daemon, for a RollingUpgrade resource.
    RollingUpgrade(UpgradeRef),
    /// The daemon, because that resource was deleted.
    UpgradeDeleted(UpgradeRef),
    /// `--pause-after`, with the points that await approval.
    Approval(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UpgradeRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

const DAEMON: &str = "the daemon";
const THROUGH_DAEMON: &str = ", through the daemon";
const WINDOW_END: &str = "the end of the maintenance window";
const FREEZE: &str = "the freeze (";
const ROLLING_UPGRADE: &str = "RollingUpgrade ";
const DELETION: &str = "the deletion of ";
const APPROVAL: &str = "--pause-after, at ";

impl Actor {
    pub fn is_person(&self) -> bool {
        matches!(self, Self::Person(_) | Self::ThroughDaemon(_))
    }

    pub fn from_text(text: &str) -> Self {
        // An HTTP client chooses its own name, so this comes first: no name can pass for another actor.
        if let Some(person) = text.strip_suffix(THROUGH_DAEMON) {
            Self::ThroughDaemon(person.to_owned())
        } else if let Some(upgrade) = UpgradeRef::from_text(text) {
            Self::RollingUpgrade(upgrade)
        } else if let Some(upgrade) = text.strip_prefix(DELETION).and_then(UpgradeRef::from_text) {
            Self::UpgradeDeleted(upgrade)
        } else if let Some(points) = text.strip_prefix(APPROVAL) {
            Self::Approval(points.to_owned())
        } else if let Some(reason) = text.strip_prefix(FREEZE).and_then(|rest| rest.strip_suffix(')')) {
            Self::Freeze(reason.to_owned())
        } else if text == DAEMON {
            Self::Daemon
        } else if text == WINDOW_END {
            Self::WindowEnd
        } else {
            Self::Person(text.to_owned())
        }
    }
}

impl UpgradeRef {
    fn from_text(text: &str) -> Option<Self> {
        let (namespace, rest) = text.strip_prefix(ROLLING_UPGRADE)?.split_once('/')?;
        let (name, uid) = rest.strip_suffix(')')?.split_once(" (")?;
        Some(Self { namespace: namespace.to_owned(), name: name.to_owned(), uid: uid.to_owned() })
    }
}

impl fmt::Display for UpgradeRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{ROLLING_UPGRADE}{}/{} ({})", self.namespace, self.name, self.uid)
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Person(person) => f.write_str(person),
            Self::ThroughDaemon(person) => write!(f, "{person}{THROUGH_DAEMON}"),
            Self::Daemon => f.write_str(DAEMON),
            Self::WindowEnd => f.write_str(WINDOW_END),
            Self::Freeze(reason) => write!(f, "{FREEZE}{reason})"),
            Self::RollingUpgrade(upgrade) => upgrade.fmt(f),
            Self::UpgradeDeleted(upgrade) => write!(f, "{DELETION}{upgrade}"),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_in_released_journals_reads_back_as_its_actor() {
        let upgrade = UpgradeRef { namespace: "ops".into(), name: "nodes".into(), uid: "4f-2a".into() };
        for (text, actor) in [
            ("ann@laptop", Actor::Person("ann@laptop".into())),
            ("the daemon", Actor::Daemon),
            ("the daemon, through the daemon", Actor::ThroughDaemon("the daemon".into())),
            ("the end of the maintenance window", Actor::WindowEnd),
            ("the freeze (the sale (EU))", Actor::Freeze("the sale (EU)".into())),
            ("RollingUpgrade ops/nodes (4f-2a)", Actor::RollingUpgrade(upgrade.clone())),
            ("the deletion of RollingUpgrade ops/nodes (4f-2a)", Actor::UpgradeDeleted(upgrade)),
            ("--pause-after, at group nodes", Actor::Approval("group nodes".into())),
        ] {
            assert_eq!((Actor::from_text(text), text), (actor.clone(), &*actor.to_string()));
        }
    }
}
