//! Decides what `roll --yes`, `resume`, `pause` and `abort` may do, given the cluster's latest roll.
//!
//! The command line, the demo, the daemon and the simulator all ask here, so they cannot disagree.
//! It guards consent: a job that restarts repeats `roll --yes` and a daemon resumes unasked, and neither is
//! a person's decision. Only a person's `resume` ends a pause, answers a halt that asks a question, or
//! accepts a launch template that has moved.

use serde::{Deserialize, Serialize};

use super::actor::Actor;
use super::event::Event;
use super::fleet::Fleet;
use super::halt::Cause;
use super::selection::Selection;
use super::state::{Roll, RollPhase, Status};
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
}

#[derive(Debug)]
pub enum Admission<'a> {
    /// Plan a new roll.
    Start,
    Resume(&'a Roll, Resumption),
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
    /// An abort cannot be paused, because resuming a pause would roll on.
    Aborting,
}

/// Permission for a runner to take up a roll. Only `admit` makes one.
#[derive(Debug)]
pub struct Resumption {
    by: Actor,
    accepts_targets: bool,
}

/// `selection` is what came with the command. `resume` may leave it at the default.
pub fn admit<'a>(latest: Option<&'a Roll>, command: Command, selection: &Selection, actor: &Actor) -> Admission<'a> {
    let resumption = |accepts_targets| Resumption { by: actor.clone(), accepts_targets };
    let Some(roll) = latest.filter(|roll| !roll.status().is_final()) else {
        return match (command, latest) {
            (Command::Roll, _) => Admission::Start,
            (Command::Abort, Some(roll)) if has_more_to_undo(roll) => Admission::Abort(roll, resumption(false)),
            (Command::Pause | Command::Resume | Command::Abort, _) => Admission::NothingToDo,
        };
    };
    let refused = |why| Admission::Refused(roll, why);
    let selects_otherwise = *selection != roll.spec.selection;
    match command {
        Command::Roll if !actor.is_person() => refused(Refusal::Unfinished),
        Command::Roll if selects_otherwise => refused(Refusal::OtherSelection),
        Command::Roll if awaits_person(roll) => refused(Refusal::NeedsPerson),
        Command::Roll => Admission::Resume(roll, resumption(false)),

        Command::Resume if selects_otherwise && *selection != Selection::default() => refused(Refusal::OtherSelection),
        Command::Resume if actor.is_person() => Admission::Resume(roll, resumption(true)),
        Command::Resume if roll.status().is_active() || awaits_window(roll) => {
            Admission::Resume(roll, resumption(false))
        }
        Command::Resume => refused(Refusal::NeedsPerson),

        Command::Pause if roll.status() == Status::Aborting => refused(Refusal::Aborting),
        Command::Pause => Admission::Pause(roll),

        Command::Abort => Admission::Abort(roll, resumption(false)),
    }
}

/// The daemon paused the roll itself, and goes on in the next maintenance window.
pub fn awaits_window(roll: &Roll) -> bool {
    matches!(roll.phase, RollPhase::Paused { by: Actor::WindowEnd, halt: None })
}

/// Whether repeating `roll --yes` leaves the roll as it is.
pub fn awaits_person(roll: &Roll) -> bool {
    roll.status() == Status::Paused || roll.halt().is_some_and(|halt| needs_person(halt.cause))
}

/// There is no wildcard here, so that a new cause does not compile until someone has chosen.
fn needs_person(cause: Cause) -> bool {
    match cause {
        // Resuming accepts something that nobody has approved: another template, more instances to
        // replace, a smaller group, or the loss of events that may have held a pause or an abort.
        Cause::TargetMoved | Cause::StaleReplacement | Cause::CapacityLowered | Cause::JournalRepaired => true,
        // Resuming puts a service at risk again, which a job that restarts must not do over and over.
        Cause::WorkloadFailed => true,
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
        | Cause::HookFailed => false,
    }
}

/// An abort ended, but gave up on something that another try might put back.
fn has_more_to_undo(roll: &Roll) -> bool {
    roll.status() == Status::Aborted && (!roll.given_up.is_empty() || roll.outstanding() != roll.left_behind)
}

impl Resumption {
    #[cfg(test)]
    pub fn by(by: Actor) -> Self {
        Self { by, accepts_targets: false }
    }

    /// The first event of the runner. A person accepts the targets that `fleet` shows at this moment.
    pub fn event(self, roll: &Roll, fleet: &Fleet, strategy: Strategy) -> Event {
        let accepted = fleet.groups().filter(|group| {
            self.accepts_targets && roll.groups.get(&group.name).is_some_and(|run| run.target != group.target)
        });
        let targets = accepted.map(|group| (group.name.clone(), group.target.clone())).collect();
        Event::Resumed { by: self.by, strategy, targets }
    }
}

#[cfg(test)]
mod tests;
