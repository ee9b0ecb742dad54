//! A journal that the world has overtaken.
//!
//! While a roll lies halted or killed, someone may finish the job from another journal. That roll adopts this one's
//! marks and removes them. What this journal then remembers, such as "the group is one too large", is no longer true,
//! and acting on it would terminate a healthy node. So a runner first looks whether that has happened.
//!
//! Where the other roll did only a part of the work, each undo protects itself: it goes ahead only while the group
//! still shows its tag.

use crate::roll::action::Call;
use crate::roll::decide::engine::{Context, Ensured, Step};
use crate::roll::event::{Ending, Event, State};
use crate::roll::fleet::GroupMarks;
use crate::roll::state::Update;

/// If every instance that the roll had yet to terminate is gone, and its tags with them, this ends those updates.
pub fn ensure_noticed(cx: &Context<'_>) -> Ensured {
    let (roll, fleet) = (cx.roll, &cx.cloud()?.value.fleet);
    let is_unfinished = |update: &&Update| {
        update.state() <= State::Terminating && !roll.ledger.may_have_applied(&Call::Terminate(update.instance.clone()))
    };
    let unfinished: Vec<&Update> = roll.updates.values().filter(is_unfinished).collect();
    let is_gone = |update: &&Update| {
        fleet.group(&update.group).is_some_and(|group| group.instances.live().all(|other| other.id != update.instance))
    };
    let has_tags = |marks: &GroupMarks| GroupMarks { barrier: None, ..marks.clone() } != GroupMarks::default();
    let mut groups = roll.groups.keys().filter_map(|name| fleet.group(name));
    if unfinished.is_empty() || !unfinished.iter().all(is_gone) || groups.any(|group| has_tags(&group.marks)) {
        return Ok(());
    }
    // One instance can die by itself. It does not take a tag with it, though, and in Standby it stays listed.
    let is_in_standby =
        |update: &Update| update.sets_aside() && !roll.ledger.succeeded(&Call::ExitStandby(update.instance.clone()));
    if unfinished.len() == 1 && !is_in_standby(unfinished[0]) && !roll.ledger.groups.values().any(has_tags) {
        return Ok(());
    }
    let names: std::collections::BTreeSet<_> = unfinished.iter().map(|update| &update.group).collect();
    // All barriers are asked for before any is waited for.
    let reads: Vec<_> = names.into_iter().map(|name| cx.require_read_since_start(name)).collect();
    reads.into_iter().collect::<Result<(), _>>()?;
    let ends = unfinished.iter().map(|update| Event::Transition {
        instance: update.instance.clone(),
        from: update.state(),
        to: State::Done,
        ending: Some(Ending::LeftGroup),
    });
    Err(Step::Record([Event::Overtaken].into_iter().chain(ends).collect()))
}
