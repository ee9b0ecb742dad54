//! ShuttingDown: the instance is on its way out, and the update waits until EC2 says that it is terminated.
//!
//! Until then a control-plane member may still hold the volumes that its replacement needs.

use super::claim;
use crate::roll::action::Call;
use crate::roll::decide::drain::ensure_termination_observed;
use crate::roll::decide::engine::{Context, Ensured, On, Step, finish, transition, wait_longer};
use crate::roll::decide::facts::presence::{Presence, presence};
use crate::roll::event::{Ending, State};
use crate::roll::fleet::Group;
use crate::roll::state::{Roll, Update};
use crate::roll::wait::WaitKind;

pub fn step(cx: &Context<'_>, group: &Group, update: &Update) -> Ensured {
    cx.require_reply(&Call::Terminate(update.instance.clone()))?;
    let shown = match presence(cx, group, &update.instance)? {
        Presence::Elsewhere => return finish(update, Ending::LeftGroup),
        Presence::Present(old) => Some(old.lifecycle.to_string()),
        Presence::Departing(shown) => Some(shown),
        Presence::Gone => None,
    };
    ensure_termination_observed(cx, group, &update.instance)?;
    let Some(shown) = shown else { return transition(update, State::AwaitingReplacement) };
    // The group launches without waiting for the old instance, so the replacement may be there to claim already.
    // Its waits and halts belong to the next phase. The other arms only say how closely to watch this shutdown.
    let on = match claim::ensure_current(cx, group, update) {
        Err(event @ Step::Record(_)) => return Err(event),
        _ if cx.roll.is_winding_down(update) && has_other_work(cx.roll, group) => On::OwnWork,
        Ok(new) if !update.replaces_first() && cx.roll.rules(&group.name).hooks.is_empty() => {
            On::Boot(group.role, new.map(|new| new.id.clone()))
        }
        _ => On::Aws,
    };
    let delays = cx.detail(&group.name)?.delays;
    let allowance = delays.deregistration.saturating_add(delays.termination_hook);
    wait_longer(WaitKind::Shutdown, on, format!("its termination to finish ({shown})"), allowance)
}

/// Whether the role goes on meanwhile, so that nobody is waiting for this shutdown to be noticed.
fn has_other_work(roll: &Roll, group: &Group) -> bool {
    roll.strategy.pause_after.is_empty()
        && (roll.groups_of(group.role).any(|(_, group)| group.open.len() > group.begun.len())
            || roll.in_flight_of(group.role).any(|update| !roll.is_winding_down(update)))
}
