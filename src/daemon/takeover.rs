//! Whether the daemon may go on, unasked, with a roll that the shared journal shows as running.
//!
//! Taking a roll over stops its runner. If that is an operator's `resume --cloudonly` on another machine,
//! the daemon would undo their way past an outage. So it needs evidence that the runner is gone, and a Lease
//! that is missing or cannot be read is no such evidence.

use std::fmt;

use crate::ports::{LEASE_DURATION, Lease};
use crate::roll::actor::Actor;
use crate::roll::state::Roll;
use crate::roll::text::printable;

/// Why the daemon leaves a running roll alone.
#[derive(Debug, PartialEq)]
pub enum OtherRunner {
    /// It renews the roll's Lease. This is its name.
    Alive(String),
    /// A person runs it with `--cloudonly`, which holds no Lease.
    CloudOnly(String),
    /// A person's runner may be starting, or cut off from the API.
    NoLease(String),
    LeaseUnreadable(String),
}

impl fmt::Display for OtherRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self {
            Self::Alive(runner) => return write!(f, "{} is running this roll", printable(runner)),
            Self::CloudOnly(person) => format!("{person} runs it with --cloudonly, which holds no Lease"),
            Self::NoLease(person) => format!("{person} last ran it, and holds no Lease"),
            Self::LeaseUnreadable(cause) => format!("its Lease cannot be read: {cause}"),
        };
        write!(
            f,
            "the daemon cannot tell whether this roll's runner is alive, so it leaves the roll alone: {}. \
             If that runner has stopped, go on with `noderoll resume`, or undo with `noderoll abort`",
            printable(&why)
        )
    }
}

/// `None` if the last runner is known to be gone. It watches a Lease for its whole duration, because
/// another machine's clock cannot be trusted. `me` names this process.
pub async fn other_runner(
    roll: &Roll,
    me: &str,
    read_lease: impl AsyncFn() -> Result<Option<Lease>, String>,
) -> Option<OtherRunner> {
    // A runner that a signal stopped has said so in the journal.
    let last = roll.run_by.as_ref()?;
    // Any other actor's runner was a daemon's, and this daemon is its successor: a journal has one daemon, or one leader.
    let person = if let Actor::Person(person) = last { Some(person.clone()) } else { None };
    if roll.strategy.cloud_only {
        return person.map(OtherRunner::CloudOnly);
    }
    let read = async || {
        let lease = read_lease().await.map_err(OtherRunner::LeaseUnreadable)?;
        Ok(lease.filter(|lease| lease.holder.roll == roll.id && lease.holder.runner != me))
    };
    let watch = async {
        let Some(before) = read().await? else { return Ok(None) };
        tokio::time::sleep(LEASE_DURATION.unsigned_abs()).await;
        Ok(read().await?.map(|after| (before, after)))
    };
    match watch.await {
        Ok(Some((before, after))) => (before != after).then_some(OtherRunner::Alive(after.holder.runner)),
        Ok(None) => person.map(OtherRunner::NoLease),
        Err(unreadable) => Some(unreadable),
    }
}
