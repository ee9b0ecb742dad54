//! `replace` while a roll is unfinished: the events that add its nodes to that roll. The nodes are planned and pass
//! preflight as those of a new roll would.

use std::collections::{BTreeMap, BTreeSet};

use super::connect::Connections;
use super::failure::{Exit, Failure};
use super::liveness::{self, Liveness};
use super::planning::{Draft, Paces, check_and_resume, make_plan, refuse_blockers};
use crate::config::Settings;
use crate::roll::actor::Actor;
use crate::roll::admit::{Resumption, why_no_interlude};
use crate::roll::drift::Reason;
use crate::roll::event::Event;
use crate::roll::ids::InstanceId;
use crate::roll::state::Roll;
use crate::roll::strategy::Strategy;
use crate::roll::world::CloudScope;

/// The settings under which the nodes go: the roll's own, unless the command gives others. Nobody goes without a drain
/// because someone else has said `--cloudonly`.
pub fn strategy(settings: &Settings, of_roll: &Strategy) -> Result<Strategy, Failure> {
    let given = settings.strategy(&Strategy { cloud_only: false, ..of_roll.clone() })?;
    Ok(Strategy { before_role: of_roll.before_role.clone(), ..given })
}

/// A runner has one set of settings at a time.
pub fn require_same_settings(settings: &Settings, in_force: &Strategy) -> Result<(), Failure> {
    let wanted = strategy(settings, in_force)?;
    if wanted == *in_force {
        Ok(())
    } else if in_force.cloud_only && !wanted.cloud_only {
        Err(Failure::usage(
            "the roll is running with --cloudonly, so it would drain nothing; pass --cloudonly too, or pause it first",
        ))
    } else {
        Err(Failure::usage(format!(
            "a running roll replaces the nodes under its own settings ({in_force}); leave yours out, or pause it first"
        )))
    }
}

/// The event for a runner that is at work, or is about to be. It will work under `roll.strategy`.
pub async fn request(connections: &Connections, roll: &Roll, settings: &Settings, by: Actor) -> Result<Event, Failure> {
    let (mut instances, to_plan) = set_apart_terminated(roll, settings.selection().instances);
    let mut groups = BTreeMap::new();
    if !to_plan.is_empty() {
        let mut settings = settings.clone().over(None, roll.strategy.clone(), &BTreeSet::new());
        settings.flags.selection.set(|selection| &mut selection.instances, Some(to_plan));
        let draft = make_plan(connections, &settings, &Paces::new(), by.clone(), false).await?;
        if let Some(why) = why_not_joinable(roll, &draft)? {
            return Err(refusal(roll, &why));
        }
        refuse_blockers(&draft.plan)?;
        instances.extend(draft.plan.updates.iter().map(|update| update.instance.clone()));
        groups = draft.spec()?.groups.clone();
    }
    let event = Event::ReplaceRequested { by, reason: settings.reason(), instances, groups };
    if !roll.standing_phase().status().is_active() {
        let (requested, cloud) = (after(roll, &event)?, connections.read_cloud(&CloudScope::default()).await?);
        if let Some(why) = why_no_interlude(&requested, &cloud.fleet) {
            return Err(refusal(&requested, &why));
        }
    }
    Ok(event)
}

/// A `replace` that is repeated names nodes that it has terminated by now, and that no plan could find. Returns those
/// whose updates are still open, and the names that remain to be planned.
fn set_apart_terminated(roll: &Roll, named: BTreeSet<InstanceId>) -> (BTreeSet<InstanceId>, BTreeSet<InstanceId>) {
    let is_it = |id: &InstanceId, name: &InstanceId| id == name || roll.names.name(id) == &**name;
    let standing = || roll.standing_requests().filter(|id| named.iter().any(|name| is_it(id, name)));
    let is_repeated = standing().next().is_some();
    let gone = roll.updates.values().filter(|it| it.reason == Reason::Requested && roll.is_terminated(&it.instance));
    let gone = Vec::from_iter(gone.filter(|_| is_repeated));
    let rest = named.iter().filter(|name| !gone.iter().any(|update| is_it(&update.instance, name)));
    (standing().filter(|id| roll.is_terminated(id)).cloned().collect(), rest.cloned().collect())
}

fn why_not_joinable(roll: &Roll, draft: &Draft) -> Result<Option<String>, Failure> {
    let (spec, updates) = (draft.spec()?, &draft.plan.updates);
    let going = spec.selection.instances.iter().find(|id| updates.iter().all(|update| update.instance != **id));
    let group_fault = spec.groups.iter().find_map(|(name, planned)| {
        if roll.spec.groups.get(name).is_some_and(|own| own.arn != planned.arn) {
            Some(format!("group {name} is not the one in which the roll began"))
        } else {
            let is_protected = roll.spec.selection.excludes(draft.cloud.fleet.group(name)?);
            is_protected.then(|| format!("the roll's manifests say drainAndTerminate: false for group {name}"))
        }
    });
    // The update in flight would wait for the cluster to validate, and the request for that update.
    let waits_for_another_role = updates.iter().any(|update| {
        let mut others = roll.groups.iter().filter(|(_, group)| group.role != update.role);
        update.role.is_serial()
            && roll.status().is_active()
            && others.any(|(name, _)| roll.active(name).next().is_some())
    });
    let deadlock = waits_for_another_role.then(|| draft.problems()).and_then(|problems| {
        let (problem, cluster) = (problems.first()?, &roll.spec.cluster);
        Some(format!(
            "an update of another role is in flight, and cannot end while {problem}. \
             Run `noderoll pause {cluster}`, and then this command again"
        ))
    });
    Ok(going
        .map(|id| format!("{id} is already leaving its group"))
        .or(group_fault)
        .or_else(|| updates.iter().find_map(|update| roll.why_not_replaceable(&update.instance)))
        .or(deadlock))
}

/// The first events of a runner that replaces only these nodes, and leaves the roll stopped.
pub async fn interlude(
    connections: &Connections,
    roll: &Roll,
    is_shared: bool,
    (settings, resumption): (&Settings, Resumption),
    by: Actor,
) -> Result<Vec<Event>, Failure> {
    if is_shared && roll.status().is_active() {
        require_no_runner_elsewhere(connections, roll).await?;
    }
    // Nobody has said that the work of a runner which was killed or interrupted should go on.
    let stop = roll.status().is_active().then(|| match roll.interlude {
        Some(_) => Event::InterludeEnded,
        None => Event::Paused { by: by.clone(), reason: Some("it had no runner when `replace` was run".to_owned()) },
    });
    let mut stopped = stop.as_ref().map_or_else(|| Ok(roll.clone()), |stop| after(roll, stop))?;
    stopped.strategy = strategy(settings, &stopped.standing_strategy())?;
    let request = request(connections, &stopped, settings, by).await?;
    let resumed = check_and_resume(connections, &after(&stopped, &request)?, resumption, stopped.strategy).await?;
    Ok(stop.into_iter().chain([request]).chain(resumed).collect())
}

fn after(roll: &Roll, event: &Event) -> Result<Roll, Failure> {
    let mut changed = roll.clone();
    changed.apply(event, roll.last_event).map_err(|illegal| Failure::error(illegal.why))?;
    Ok(changed)
}

/// Appending to the shared journal would stop that runner, and leave its roll paused.
async fn require_no_runner_elsewhere(connections: &Connections, roll: &Roll) -> Result<(), Failure> {
    let direct = connections.direct().ok_or_else(|| "--cloudonly does not reach Kubernetes".to_owned());
    let why = match liveness::of_roll(roll, direct).await {
        Liveness::Dead(_) => return Ok(()),
        Liveness::Alive(holder) => format!("{} is running roll {}", holder.runner, roll.id),
        Liveness::Unknown(why) => format!("roll {} may be running elsewhere ({why})", roll.id),
    };
    let advice = format!("run `replace` on that machine, or first `noderoll pause {}`", roll.spec.cluster);
    Err(Failure::new(Exit::Busy, format!("{why}; {advice}")))
}

fn refusal(roll: &Roll, why: &str) -> Failure {
    let (why, cluster) = (roll.names.put_first(why), &roll.spec.cluster);
    Failure::new(
        Exit::Refused,
        format!("nothing was changed, because {why}. `noderoll status {cluster}` says how to go on"),
    )
}
