//! A launch template that moves in mid-roll.
//!
//! The roll pinned each group's target when it began. Going on to another would put an image into production that
//! nobody chose to roll, so that takes `--on-target-change follow` or a person's `resume`. A group that is in
//! the roll only for a request was never pinned by anyone, and neither was one whose `--before-role` command is yet to run.

use crate::roll::decide::engine::{Condition, Context, Ensured, Gate, On, halt, record, wait};
use crate::roll::event::Event;
use crate::roll::fleet::Group;
use crate::roll::halt::Cause;
use crate::roll::state::GroupProgress;
use crate::roll::strategy::OnTargetChange;
use crate::roll::wait::WaitKind;

/// The pinned target is what the group launches.
pub fn ensure_pinned(cx: &Context<'_>, group: &Group, progress: &GroupProgress) -> Ensured {
    let (name, target) = (&group.name, &group.target);
    if *target == progress.target {
        return Ok(());
    }
    // A lagging read can show an earlier target, and replanning on that would replace the new instances.
    let sources = target.base.iter().chain(target.overrides.iter().map(|entry| &entry.source)).cloned().collect();
    if cx.require_lasting(name, Condition::TargetMoved(name.clone(), sources)).is_err() {
        return wait(WaitKind::Call, On::Aws, format!("more reads to confirm that its target is now {target}"));
    }
    // Only a person goes back to a target that the roll has retreated from.
    let follows = (cx.roll.strategy.on_target_change == OnTargetChange::Follow && !progress.rejected.contains(target))
        || progress.accepted.as_ref() == Some(target)
        || !cx.roll.is_prepared(progress.role)
        || (progress.is_on_request && progress.begun.is_empty());
    if follows && target.base.is_some() {
        return record(to_current_target(cx, group)?);
    }
    halt(Cause::TargetMoved, format!("the target of group {name} moved from {} to {target}", progress.target))
}

/// The event that pins what the group launches now, with what that changes.
pub fn to_current_target(cx: &Context<'_>, group: &Group) -> Gate<Event> {
    let comparison = cx.comparison(group)?;
    Ok(Event::GroupReplanned { group: group.name.clone(), target: group.target.clone(), comparison })
}
