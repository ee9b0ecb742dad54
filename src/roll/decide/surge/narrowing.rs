//! A shortage of quota, addresses or capacity narrows a group's surge, and the roll goes on with what can launch.
//!
//! The surges that have begun stay, since their group keeps trying and each termination may free what they lack.
//! `state/fold_narrowing.rs` widens the surge again, by one for each launch that succeeds with none left waiting.

use crate::roll::decide::engine::{Context, Ensured, record};
use crate::roll::decide::facts::census::count;
use crate::roll::decide::facts::launches;
use crate::roll::event::Event;
use crate::roll::fleet::Group;
use crate::roll::shortage::Shortage;
use crate::roll::state::{Run, Update};

/// For an update whose replacement has not been launched.
pub fn ensure_noted(cx: &Context<'_>, group: &Group, update: &Update, run: &Run) -> Ensured {
    let (roll, name) = (cx.roll, &group.name);
    let failure = launches::failure(cx, group, &update.instance, run).filter(|_| update.replaces_first());
    let Some(cause) = failure.filter(|cause| Shortage::named_in(cause).is_some()) else { return Ok(()) };
    // One more than has been launched, so that the end of the shortage shows.
    let to = count(roll.surges(name).filter(|other| other.replacement().is_some())) + 1;
    if roll.groups.get(name).and_then(|progress| progress.narrowed_to).is_some_and(|width| width <= to) {
        return Ok(());
    }
    record(Event::SurgeNarrowed { group: name.clone(), to, cause: cause.to_owned() })
}
