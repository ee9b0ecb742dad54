//! Decides what `roll --yes`, `resume`, `replace`, `pause` and `abort` may do, given the cluster's latest roll.
//!
//! The command line, the demo, the daemon and the simulator all ask here, so they cannot disagree.
//! It guards consent: a job that restarts repeats `roll --yes` and a daemon resumes unasked, and neither is
//! a person's decision. Only a person's `resume` ends a pause, answers a halt that asks a question, or
//! accepts a launch template that has moved.

use serde::{Deserialize, Serialize};

use super::action::Call;
use super::actor::Actor;
use super::event::Event;
use super::fleet::{Fleet, Group, Role};
use super::halt::Cause;
use super::instructions::Exceptions;
use super::selection::Selection;
use super::state::{Roll, RollPhase, Status, Update};
use super::strategy::Strategy;

/// The names are those of the daemon's routes, and of its socket.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString, strum::EnumIter)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Command {
    Roll,
    Pause,
    Resume,
    Abort,
    Replace,
}

#[derive(Debug)]
pub enum Admission<'a> {
    /// Plan a new roll.
    Start,
    Resume(&'a Roll, Resumption),
    /// Add the selected nodes to the roll. If it has no runner, one then does only those.
    Request(&'a Roll, Resumption),
    Pause(&'a Roll),
    /// Record the abort. A runner then resumes the roll, to undo it.
    Abort(&'a Roll, Resumption),
    /// There has been no roll, or the latest has ended.
    NothingToDo,
    Refused(&'a Roll, Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// Only a person's `resume` or `abort` goes on from this pause or halt.
    NeedsPerson,
    /// The command selects other instances than the unfinished roll does.
    OtherSelection,
    /// The daemon or a RollingUpgrade wants a roll of its own, and must not adopt someone else's.
    Unfinished,
    /// An abort cannot be paused, because resuming a pause would roll on. Nor does it replace anything.
    Aborting,
}

/// Permission for a runner to take up a roll. Only `admit` makes one.
#[derive(Debug)]
pub struct Resumption {
    by: Actor,
    accepts_targets: bool,
    only_requested: bool,
    reason: Option<String>,
    exceptions: Exceptions,
}

/// `selection` is what came with the command. `resume` may leave it at the default.
pub fn admit<'a>(latest: Option<&'a Roll>, command: Command, selection: &Selection, actor: &Actor) -> Admission<'a> {
    let resumption = |accepts_targets| Resumption { accepts_targets, ..Resumption::by(actor.clone()) };
    let Some(roll) = latest.filter(|roll| !roll.status().is_final()) else {
        return match (command, latest) {
            (Command::Roll | Command::Replace, _) => Admission::Start,
            (Command::Abort, Some(roll)) if has_more_to_undo(roll) => Admission::Abort(roll, resumption(false)),
            (Command::Pause | Command::Resume | Command::Abort, _) => Admission::NothingToDo,
        };
    };
    let refused = |why| Admission::Refused(roll, why);
    let own = &roll.spec.selection;
    let selects_otherwise = selection.resolved(&roll.names, |id| own.named().any(|named| named == id)) != *own;
    match command {
        Command::Roll if !actor.is_person() => refused(Refusal::Unfinished),
        Command::Roll if selects_otherwise => refused(Refusal::OtherSelection),
        Command::Pause | Command::Replace if roll.status() == Status::Aborting => refused(Refusal::Aborting),
        Command::Replace if selects_otherwise => {
            Admission::Request(roll, Resumption { only_requested: true, ..resumption(true) })
        }
        // What is left of `replace` is the repetition of one that began this roll.
        Command::Roll | Command::Replace if awaits_person(roll) => refused(Refusal::NeedsPerson),
        Command::Roll | Command::Replace => Admission::Resume(roll, resumption(false)),

        Command::Resume if selects_otherwise && *selection != Selection::default() => refused(Refusal::OtherSelection),
        Command::Resume if actor.is_person() => Admission::Resume(roll, resumption(true)),
        // The daemon goes on with an interlude that has lost its runner, and leaves the stop behind it in place.
        Command::Resume if roll.status().is_active() || awaits_daemon(roll) => {
            Admission::Resume(roll, Resumption { only_requested: roll.interlude.is_some(), ..resumption(false) })
        }
        Command::Resume => refused(Refusal::NeedsPerson),

        Command::Pause => Admission::Pause(roll),

        Command::Abort => Admission::Abort(roll, resumption(false)),
    }
}

/// Why an interlude could not do what has been requested, or not without breaking a rule.
pub fn why_no_interlude(roll: &Roll, fleet: &Fleet) -> Option<String> {
    let is_dormant = |update: &&Update| !roll.is_requested(update);
    let members = || roll.in_flight_of(Role::Bastion).chain(roll.in_flight_of(Role::ControlPlane));
    let is_resizing = |update: &&Update| {
        let calls = [Call::RaiseDesired, Call::Terminate].map(|call| call(update.instance.clone()));
        update.is_undoing() || (update.grows() && calls.iter().any(|call| roll.ledger.is_unsettled(call)))
    };
    fleet.groups().filter(|group| roll.has_requests_in(&group.name)).find_map(|group| {
        let name = &group.name;
        if let Some(member) = members().find(is_dormant).filter(|_| group.role.is_serial()) {
            Some(format!("{} is in mid-replacement, and bastions and members go one at a time", member.instance))
        } else if let Some(other) = roll.in_flight(name).filter(is_dormant).find(is_resizing) {
            Some(format!("the roll stopped while it changed the size of group {name} for {}", other.instance))
        } else if roll.groups.get(name).is_some_and(|progress| progress.rejected.contains(&group.target)) {
            Some(format!("group {name} still launches the image from which the roll has retreated"))
        } else {
            let canary =
                &roll.in_flight(name).find(is_dormant).filter(|_| !may_begin_beside_canary(roll, group))?.instance;
            Some(format!("the replacement of {canary} has not yet shown that the target of group {name} boots"))
        }
    })
}

/// Until an instance on the target has been healthy, a second update may only surge, and only if that costs no service.
fn may_begin_beside_canary(roll: &Roll, group: &Group) -> bool {
    let has_surged = |update: &Update| update.replaces_first() || roll.is_requested(update);
    let is_free = roll.budget(&group.name).surge > 0 && group.balancers.is_empty();
    roll.is_proven(&group.name) || (is_free && roll.in_flight(&group.name).all(has_surged))
}

/// The roll paused for the end of a window or for a freeze, and the daemon goes on with it when it may. A person's own
/// roll is not among those, since a freeze may end at an hour at which they would never have started it.
pub fn awaits_daemon(roll: &Roll) -> bool {
    let RollPhase::Paused { by, halt: None } = &roll.phase else { return false };
    let is_for_a_freeze = matches!(by, Actor::Freeze(_)) && !roll.set_going_by.is_person();
    (*by == Actor::WindowEnd || is_for_a_freeze) && !roll.needs_consent
}

/// Whether repeating `roll --yes` leaves the roll as it is.
pub fn awaits_person(roll: &Roll) -> bool {
    roll.needs_consent || roll.paused_by().is_some() || roll.halt().is_some_and(|halt| needs_person(halt.cause))
}

/// There is no wildcard here, so that a new cause does not compile until someone has chosen.
fn needs_person(cause: Cause) -> bool {
    match cause {
        // Resuming accepts something that nobody has approved: another template, more instances to
        // replace, a smaller group, or the loss of events that may have held a pause or an abort.
        Cause::TargetMoved | Cause::StaleReplacement | Cause::CapacityLowered | Cause::JournalRepaired => true,
        // Resuming puts a service at risk again, which a job that restarts must not do over and over.
        Cause::WorkloadFailed | Cause::AlertFiring => true,
        // Only the newer noderoll that halted it knows what resuming would accept.
        Cause::Unknown => true,
        // Resuming only tries again, and the roll halts again if nothing was mended.
        Cause::ReplacementTimeout
        | Cause::ValidationTimeout
        | Cause::DrainTimeout
        | Cause::BalancerTimeout
        | Cause::ShutdownTimeout
        | Cause::Unreachable
        | Cause::JournalSlow
        | Cause::Credentials
        | Cause::Refused
        | Cause::WrongCluster
        | Cause::ReplacementsLost
        | Cause::PutBackTooOften
        | Cause::LastTarget
        | Cause::ProcessSuspended
        | Cause::VersionSkew
        | Cause::NodesSkipped
        | Cause::CannotLaunch
        | Cause::InstanceRetained
        | Cause::TooManyCordoned
        | Cause::AlertsUnreadable
        | Cause::HookFailed => false,
    }
}

/// An abort ended, but gave up on something that another try might put back.
pub fn has_more_to_undo(roll: &Roll) -> bool {
    roll.status() == Status::Aborted && (!roll.given_up.is_empty() || roll.outstanding() != roll.left_behind)
}

impl Resumption {
    /// Outside tests, only `admit` may call this.
    pub(crate) fn by(by: Actor) -> Self {
        Self { by, accepts_targets: false, only_requested: false, reason: None, exceptions: Exceptions::default() }
    }

    pub fn is_by_a_person(&self) -> bool {
        self.by.is_person()
    }

    /// Adds what the person has said with the command. The exceptions must have been resolved.
    pub fn with(self, reason: Option<String>, exceptions: Exceptions) -> Self {
        Self { reason, exceptions, ..self }
    }

    /// The first event of the runner. A person accepts the targets that `fleet` shows at this moment.
    pub fn event(self, roll: &Roll, fleet: &Fleet, strategy: Strategy) -> Event {
        let Self { by, accepts_targets, only_requested, reason, exceptions: Exceptions { skip, force_drain } } = self;
        let accepted = fleet.groups().filter(|group| {
            accepts_targets
                && (!only_requested || roll.has_requests_in(&group.name))
                && roll.groups.get(&group.name).is_some_and(|run| run.target != group.target)
        });
        let targets = accepted.map(|group| (group.name.clone(), group.target.clone())).collect();
        Event::Resumed { by, reason, strategy, targets, skip, force_drain, only_requested }
    }
}

#[cfg(test)]
mod tests;
