//! A roll as the status of a RollingUpgrade resource, in upgrade-manager's words.

use crate::journal::EndedUpgrade;
use crate::kubernetes::rolling_upgrade::{Condition, UpgradeStatus};
use crate::roll::report::Report;
use crate::roll::state::Status;
use crate::roll::time::{Timestamp, format_duration};

/// For a resource that has no roll, or none yet.
pub fn plain(status: &str, message: Option<String>) -> UpgradeStatus {
    let is_complete = status == "completed";
    UpgradeStatus {
        current_status: Some(status.to_owned()),
        complete_percentage: Some(if is_complete { "100%" } else { "0%" }.to_owned()),
        conditions: is_complete.then(|| vec![Condition { r#type: "Complete".to_owned(), status: "True".to_owned() }]),
        message,
        ..UpgradeStatus::default()
    }
}

pub fn status_of(report: &Report) -> UpgradeStatus {
    let (status, message) = match report.status {
        Status::Completed => ("completed", None),
        Status::Running => ("running", None),
        Status::Paused => ("running", report.paused_by.as_ref().map(|by| format!("paused by {by}"))),
        Status::Halted => ("error", report.halt.as_ref().map(|halt| format!("{}. {}", halt.message, halt.remedy))),
        Status::Aborting | Status::Aborted => ("error", Some("aborted".to_owned())),
    };
    let ended = (status != "running").then_some(report.last_event);
    with_progress(plain(status, message), report.started, ended, report.done(), report.updates.len())
}

/// For a roll that is no longer the latest.
pub fn status_of_ended(roll: &EndedUpgrade) -> UpgradeStatus {
    let status = if roll.completed { plain("completed", None) } else { plain("error", Some("aborted".to_owned())) };
    with_progress(status, roll.started, Some(roll.ended), roll.done, roll.total)
}

fn with_progress(
    status: UpgradeStatus,
    started: Timestamp,
    ended: Option<Timestamp>,
    done: usize,
    total: usize,
) -> UpgradeStatus {
    UpgradeStatus {
        start_time: Some(format!("{started:.0}")),
        end_time: ended.map(|at| format!("{at:.0}")),
        total_processing_time: ended.map(|at| format_duration(at.duration_since(started))),
        total_nodes: total.try_into().ok(),
        nodes_processed: done.try_into().ok(),
        complete_percentage: Some(format!("{}%", (100 * done).checked_div(total).unwrap_or(100))),
        ..status
    }
}
