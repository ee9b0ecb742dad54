//! Nothing is terminated ahead of its replacement unless its group can launch one.
//!
//! A group goes on naming a template or an image that has been deleted, and only fails when it tries to launch.

use crate::roll::decide::engine::{Condition, Context, Gate, On, USUAL_LAG, halt, wait};
use crate::roll::fleet::Group;
use crate::roll::halt::Cause;
use crate::roll::wait::WaitKind;
use crate::roll::world::Launchability;

pub fn require_possible(cx: &Context<'_>, group: &Group) -> Gate {
    let name = &group.name;
    let Launchability::Unlaunchable(why) = cx.launchability(name)? else { return Ok(()) };
    // A lagging read may not show a version or an image that has only just been made.
    if !cx.has_held(Condition::Unlaunchable(name.clone()), USUAL_LAG) {
        return wait(WaitKind::Call, On::Aws, format!("more reads to confirm that {why}"));
    }
    halt(Cause::CannotLaunch, format!("group {name} could not launch a replacement: {why}"))
}
