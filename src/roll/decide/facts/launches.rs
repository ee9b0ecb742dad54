//! What is known of a launch that an update is waiting for.

use crate::roll::decide::engine::{Condition, Context};
use crate::roll::fleet::Group;
use crate::roll::ids::InstanceId;
use crate::roll::state::Run;
use crate::roll::time::Duration;

/// What the group's last failed launch says. Scaling activities cost a call, so they are read only once it is late,
/// which is after the first routine read.
pub fn failure<'a>(cx: &Context<'a>, group: &Group, old: &InstanceId, run: &Run) -> Option<&'a str> {
    let late = (cx.roll.strategy.validation_timeout / 4).min(Duration::from_secs(40));
    let is_late = cx.has_held(Condition::Unlaunched(old.clone()), late);
    is_late.then(|| cx.launch_failure(&group.name, run.began).ok().flatten()).flatten()
}
