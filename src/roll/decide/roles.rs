//! `--before-role`: the user's command runs when a role's turn comes, and that role's groups are then planned again.
//!
//! The command is expected to move launch templates, as `kops update cluster` and `terraform apply` do. So until it has
//! run for a role, the targets of that role's groups are not pinned, and whatever they launch afterwards is accepted.

use super::drain::hooks;
use super::engine::{Context, Decided, Driver, Ensured, Step, wait_turn};
use super::gates::workloads;
use super::phases::queued;
use super::{queue, replan};
use crate::roll::action::Call;
use crate::roll::event::Event;
use crate::roll::fleet::Role;
use crate::roll::ids::GroupName;
use crate::roll::state::Roll;
use crate::roll::wait::Subject;

pub fn with_command_running(roll: &Roll) -> Option<Role> {
    roll.ledger.in_flight().find_map(|call| if let Call::BeforeRole(role) = call { Some(*role) } else { None })
}

/// While a role waits for its command, the groups of the roles before it.
pub fn groups_before_unprepared(roll: &Roll) -> Vec<GroupName> {
    let Some(role) = queue::unprepared_role(roll) else { return Vec::new() };
    roll.groups.iter().filter(|(_, group)| group.role < role).map(|(name, _)| name.clone()).collect()
}

pub fn prepare(driver: &mut Driver<'_>, role: Role) -> Decided {
    driver.run(&Subject::Roll, |cx| ensure_prepared(cx, role))?;
    if driver.roll().is_prepared(role) {
        driver.memory().to_replan.mark_all_dirty();
    }
    Ok(())
}

pub fn ensure_prepared(cx: &Context<'_>, role: Role) -> Ensured {
    let roll = cx.roll;
    let (Some(script), false) = (&roll.strategy.before_role, roll.is_prepared(role)) else { return Ok(()) };
    let last = roll.ledger.attempt(&Call::BeforeRole(role));
    if last.is_none_or(|last| last.outcome.is_some() && !last.succeeded()) {
        // A group looks finished until the instances that the previous command made stale have been planned.
        if !groups_before_unprepared(roll).iter().all(|name| replan::is_planned(cx, name)) {
            return wait_turn("the roles before it to be planned");
        }
        workloads::require_all_serving(cx)?;
        queued::ensure_no_pause_due(cx)?;
    }
    hooks::ensure_run_before_role(cx, role, script)?;
    cx.cloud()?;
    let groups: Vec<_> = roll.groups_of(role).filter_map(|(name, it)| Some((cx.group(name).ok()?, it))).collect();
    // All reads are asked for before any is waited for.
    let ended = last.map_or(cx.now, |last| last.at);
    let reads: Vec<_> = groups.iter().map(|(group, _)| cx.require_read_after(&group.name, ended)).collect();
    reads.into_iter().collect::<Result<(), _>>()?;
    let moved = groups.iter().filter(|(group, pinned)| group.target != pinned.target && group.target.base.is_some());
    let replans: Vec<_> = moved.map(|(group, _)| replan::to_current_target(cx, group)).collect();
    let mut events = replans.into_iter().collect::<Result<Vec<_>, _>>()?;
    events.push(Event::RolePrepared { role });
    Err(Step::Record(events))
}
