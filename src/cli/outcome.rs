//! How a command that runs a roll has ended: in words on stderr, and for scripts as one JSON document on stdout.

use std::path::Path;

use serde::Serialize;

use super::args::Format;
use super::output::{has_printed, print_queued, tell};
use super::render::{self, Detail};
use crate::app::failure::{Exit, Failure};
use crate::app::journals::as_typed;
use crate::roll::plan::Plan;
use crate::roll::report::Report;
use crate::roll::state::Status;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    NothingToDo,
    Paused,
    Halted,
    Interrupted,
    Aborted,
    Refused,
    /// There is work, and no `--yes`.
    Planned,
    Error,
}

impl Outcome {
    /// For a roll whose runner has stopped.
    pub fn of(report: &Report) -> Self {
        match report.status {
            Status::Completed => Self::Completed,
            Status::Paused => Self::Paused,
            Status::Halted => Self::Halted,
            Status::Aborted => Self::Aborted,
            Status::Running | Status::Aborting => Self::Interrupted,
        }
    }

    /// For a command that has started nothing.
    pub fn of_plan(plan: &Plan) -> Self {
        match (plan.blockers.is_empty(), plan.has_work()) {
            (false, _) => Self::Refused,
            (true, false) => Self::NothingToDo,
            (true, true) => Self::Planned,
        }
    }

    fn of_failure(failure: &Failure) -> Self {
        match failure.exit {
            Exit::Usage | Exit::Refused | Exit::Busy => Self::Refused,
            Exit::Stopped => Self::Interrupted,
            Exit::Error | Exit::Done | Exit::Stale => Self::Error,
        }
    }

    pub fn exit(self) -> Exit {
        match self {
            Self::Completed | Self::NothingToDo | Self::Planned => Exit::Done,
            Self::Paused | Self::Halted | Self::Interrupted | Self::Aborted => Exit::Stopped,
            Self::Refused => Exit::Refused,
            Self::Error => Exit::Error,
        }
    }
}

#[derive(Serialize)]
struct Document<'a, T> {
    outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Failure>,
    #[serde(flatten)]
    rest: Option<&'a T>,
}

/// Prints nothing unless the format is JSON.
pub fn print_json<T: Serialize>(
    format: Format,
    outcome: Outcome,
    error: Option<&Failure>,
    rest: Option<&T>,
) -> Result<(), Failure> {
    if format == Format::Json {
        print_queued(format, &Document { outcome, error, rest }, |_| String::new())
    } else {
        Ok(())
    }
}

/// A command prints one document, so this adds none to a result.
pub fn print_failure(format: Format, failure: &Failure) {
    if !has_printed() {
        let _ = print_json::<Plan>(format, Outcome::of_failure(failure), Some(failure), None);
    }
}

/// The report, with commands that work as they stand.
pub fn for_json(report: &Report) -> Report {
    let mut report = report.clone();
    report.next.iter_mut().for_each(|step| step.command = as_typed(&step.command));
    report
}

/// Says how the roll stands as the command ends. `folder` is the journal's, if it is on this machine.
pub fn conclude(format: Format, outcome: Outcome, report: &Report, folder: Option<&Path>) -> Result<Exit, Failure> {
    tell(&render::farewell(report, Detail { folder, ..Detail::default() }));
    print_json(format, outcome, None, Some(&for_json(report))).map(|()| outcome.exit())
}

/// As `conclude`, for `abort`, which has succeeded if the roll has ended and nothing is left of it.
pub fn conclude_abort(format: Format, outcome: Outcome, report: &Report) -> Result<Exit, Failure> {
    conclude(format, outcome, report, None)?;
    let is_undone = report.status.is_final() && report.marks.is_empty() && report.gave_up.is_empty();
    Ok(if is_undone { Exit::Done } else { Exit::Stopped })
}
