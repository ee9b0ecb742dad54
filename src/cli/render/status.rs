//! A roll as text, most important first: the verdict and the next command, what is in flight, and the rest in brief.

use std::path::Path;

use super::page::Page;
use super::plan::changes;
use crate::app::journals::as_typed;
use crate::app::process::kept_output;
use crate::roll::event::{Ending, State};
use crate::roll::names::{NodeNames, label};
use crate::roll::report::{HaltReport, Report, UpdateReport};
use crate::roll::state::Status;
use crate::roll::text::{counted, list};
use crate::roll::time::{Duration, Timestamp, format_between, format_duration, format_time};

const ITEMS_SHOWN: usize = 10;

#[derive(Clone, Copy, Default)]
pub struct Detail<'a> {
    /// No list is cut short, and every node is listed.
    pub is_whole: bool,
    /// The journal's folder on this machine, in which the output of a failed command is kept.
    pub folder: Option<&'a Path>,
}

impl Detail<'_> {
    fn cut<T>(self, items: impl IntoIterator<Item = T>) -> (Vec<T>, Option<String>) {
        let mut items = items.into_iter();
        let shown = items.by_ref().take(if self.is_whole { usize::MAX } else { ITEMS_SHOWN }).collect();
        let more = Some(items.count()).filter(|more| *more > 0);
        (shown, more.map(|more| format!("and {more} more, which `noderoll status --all` lists")))
    }

    fn section(self, page: &mut Page, title: &str, items: impl IntoIterator<Item = String>) {
        let (shown, more) = self.cut(items);
        page.section(title, shown.into_iter().chain(more));
    }
}

pub fn progress(report: &Report) -> String {
    let left =
        report.seconds_left.map(|seconds| format!(", about {} left", format_duration(Duration::from_secs(seconds))));
    let verb = if report.status.is_final() { "did not" } else { "has yet to" };
    let to_come = (!report.roles_to_come.is_empty())
        .then(|| format!("; --before-role {verb} finish for: {}", list(&report.roles_to_come)));
    let left = to_come.or(left);
    // A runner of the first release reports no counts.
    if report.counts.total != report.updates.len() {
        return format!("{} of {} done{}", report.done(), report.updates.len(), left.unwrap_or_default());
    }
    format!("{}{}", report.counts, left.unwrap_or_default())
}

/// How long a live runner has been at the update's present wait.
pub fn waited(report: &Report, update: &UpdateReport) -> Option<String> {
    update.waiting_since.filter(|_| report.runner.is_some()).map(|since| format_between(since, report.as_of))
}

pub fn status(report: &Report, detail: Detail<'_>) -> String {
    let (mut page, names) = (Page::default(), report.names());
    write_verdict(&mut page, report, detail);
    in_flight(&mut page, report, &names, detail);
    detail.section(&mut page, "Waits", report.waiting_for.iter().map(|wait| names.put_first(wait)));
    page.gap();
    page.line(format!("Roll {}: {}.", report.roll, progress(report)));
    let states = State::ALL.map(|state| (report.updates.iter().filter(|update| update.state == state).count(), state));
    let states = states.iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!("{count} {state}"));
    if !report.status.is_final() && !report.updates.is_empty() {
        page.line(format!("By state: {}.", Vec::from_iter(states).join(", ")));
    }
    page.line(format!("Started at {} by {}.", format_time(report.started), report.started_by));
    report.reason.iter().for_each(|reason| page.line(format!("Reason: {reason}")));
    report.evidence.iter().for_each(|evidence| page.line(format!("Promoted: {evidence}.")));
    report.overridden_freezes.iter().for_each(|freeze| page.line(format!("It overrides a freeze: {freeze}")));
    groups(&mut page, report, detail);
    exceptions(&mut page, report, detail);
    changes(&mut page, report.groups.iter().map(|group| (&*group.instance_group, &*group.changes)));
    aftermath(&mut page, report, detail);
    if detail.is_whole {
        page.section("Nodes", report.updates.iter().map(|update| format!("{}: {}", update.label(), update.fate())));
    }
    page.text()
}

/// How the roll stands, why, and the commands that lead on.
pub fn verdict(report: &Report, detail: Detail<'_>) -> String {
    let mut page = Page::default();
    write_verdict(&mut page, report, detail);
    page.text()
}

/// What a runner says as it exits.
pub fn farewell(report: &Report, detail: Detail<'_>) -> String {
    let mut page = Page::default();
    let status =
        if report.status.is_active() { "interrupted".to_owned() } else { report.status.to_string().to_lowercase() };
    let took = format_between(report.started, report.last_event);
    page.line(format!("Roll {} of {} {status} after {took}: {}.", report.roll, report.cluster, progress(report)));
    if report.status.is_final() {
        exceptions(&mut page, report, detail);
        aftermath(&mut page, report, detail);
    }
    page.gap();
    why_stopped(&mut page, report, detail);
    page.text()
}

fn write_verdict(page: &mut Page, report: &Report, detail: Detail<'_>) {
    let when = |at: Option<Timestamp>| {
        let at = at.unwrap_or(report.last_event);
        format!("at {}, {} ago", format_time(at), format_between(at, report.as_of))
    };
    let (status, last) = (report.status, when(None));
    let verdict = match (status, &report.runner, &report.runner_doubt) {
        (Status::Running | Status::Aborting, Some(runner), _) => format!("{status}, by {runner}: {}", progress(report)),
        (Status::Running | Status::Aborting, None, Some(doubt)) => {
            format!("{status}, but there is no telling whether its runner is alive: {doubt}. Its last event was {last}")
        }
        (Status::Running | Status::Aborting, None, None) => {
            let what = if status == Status::Aborting { "abort" } else { "roll" };
            format!("Interrupted: the {what} has no runner. Its last event was {last}")
        }
        (Status::Paused | Status::Halted, ..) => format!("{status} {}", when(report.stopped_at)),
        (Status::Aborted | Status::Completed, ..) => format!("{status} {last}"),
    };
    page.line(format!("{}: {verdict}.", report.cluster));
    page.gap();
    why_stopped(page, report, detail);
}

fn why_stopped(page: &mut Page, report: &Report, detail: Detail<'_>) {
    let names = report.names();
    if report.overtaken {
        page.line("Another roll overtook this one: it replaced the remaining instances and removed the marks. Nothing was undone or replaced again.");
    }
    let reason = report.stop_reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or(".".to_owned());
    match (report.status, &report.paused_by) {
        (_, Some(by)) => page.line(format!("Paused by {}{reason}", names.put_first(by))),
        (Status::Aborting | Status::Aborted, _) if report.stop_reason.is_some() => {
            page.line(format!("Why it was aborted{reason}"))
        }
        _ => {}
    }
    let lead = if report.status == Status::Halted { "Cause" } else { "It had halted" };
    let halts = [(lead, &report.halt), ("The last `replace` stopped short", &report.failed_request)];
    let mut remedies = Vec::new();
    for (lead, halt) in halts.into_iter().filter_map(|(lead, halt)| Some((lead, halt.as_ref()?))) {
        write_halt(page, lead, halt, &names, detail);
        page.gap();
        remedies.push(&halt.remedy);
    }
    remedies.dedup();
    remedies.into_iter().for_each(|remedy| page.line(format!("{remedy}.")));
    if report.runner.is_some() && !report.status.is_active() && !report.requested.is_empty() {
        page.line("A runner is replacing only the requested nodes. The roll stays as it is.");
    }
    report.gave_up.iter().take(ITEMS_SHOWN).for_each(|why| page.item(0, format!("Gave up: {}.", names.put_first(why))));
    page.gap();
    for step in &report.next {
        page.line(format!("{}:", step.purpose));
        page.command(&as_typed(&step.command));
    }
}

fn write_halt(page: &mut Page, lead: &str, halt: &HaltReport, names: &NodeNames, detail: Detail<'_>) {
    let cause = serde_json::json!(halt.cause);
    let message = names.put_first(halt.message.trim_end_matches('.'));
    page.line(format!("{lead} ({}): {message}.", cause.as_str().unwrap_or_default()));
    if let Some(command) = &halt.command {
        match detail.folder.and_then(|folder| kept_output(folder, command)) {
            Some((_, lines)) if lines.is_empty() => page.line("The command printed nothing."),
            Some((file, lines)) => {
                page.section("The command's last lines", &lines[lines.len().saturating_sub(ITEMS_SHOWN)..]);
                page.item(0, format!("Its output is in {}", file.display()));
            }
            None => {
                page.line("The command's output is in `output/` in the journal's folder, on the machine that ran it.")
            }
        }
    }
}

fn in_flight(page: &mut Page, report: &Report, names: &NodeNames, detail: Detail<'_>) {
    // An update that has a deadline and has not begun is the one that the queue waits behind.
    let is_shown = |update: &&UpdateReport| update.in_flight || update.deadline.is_some();
    let mut updates: Vec<_> = report.updates.iter().filter(is_shown).collect();
    updates.sort_by_key(|update| update.deadline.unwrap_or(Timestamp::MAX));
    let (updates, more) = detail.cut(updates);
    if !updates.is_empty() {
        page.heading("In flight");
    }
    for update in updates {
        page.item(2, format!("{}: {}", update.label(), update.fate()));
        let Some(reason) = &update.waiting_for else { continue };
        // The halt has just said that.
        if report.halt.as_ref().is_none_or(|halt| !halt.message.contains(reason)) {
            let deadline = update.deadline.filter(|_| report.runner.is_some());
            let until = deadline.map(|at| format!("; gives up at {}", at.strftime("%T UTC"))).unwrap_or_default();
            let waited = waited(report, update).map(|waited| format!(" ({waited} so far{until})")).unwrap_or_default();
            page.item(4, format!("waits for {}{waited}", names.put_first(reason)));
        }
    }
    more.into_iter().for_each(|more| page.item(2, more));
}

fn groups(page: &mut Page, report: &Report, detail: Detail<'_>) {
    let mut groups: Vec<_> = report.groups.iter().collect();
    if groups.len() > ITEMS_SHOWN && !detail.is_whole {
        groups.sort_by_key(|group| (group.counts.in_flight == 0, group.counts.still_stale == 0));
    }
    let (groups, more) = detail.cut(groups);
    page.table(
        ["GROUP", "ROLE", "REPLACED", "IN FLIGHT", "STILL STALE"],
        groups.into_iter().map(|group| {
            let counts = &group.counts;
            let [replaced, in_flight, stale] =
                [counts.replaced, counts.in_flight, counts.still_stale].map(|it| it.to_string());
            [group.instance_group.clone(), group.role.to_string(), replaced, in_flight, stale]
        }),
    );
    more.into_iter().for_each(|more| page.line(more));
}

/// The nodes that did not go the usual way.
fn exceptions(page: &mut Page, report: &Report, detail: Detail<'_>) {
    let is_one = |it: &&UpdateReport| {
        let is_gone = matches!(it.ending, Some(Ending::LeftGroup | Ending::NoReplacementOwed));
        !it.in_flight && (is_gone || it.requested || it.put_back || it.skipped || it.forced || it.may_be_forced)
    };
    let updates = report.updates.iter().filter(is_one).map(|update| format!("{}: {}", update.label(), update.fate()));
    let excluded = report.excluded.iter().map(|it| format!("{}: excluded", label(&it.instance, it.node.as_ref())));
    detail.section(page, "Exceptions", updates.chain(excluded));
}

/// What the roll leaves, or would leave if it ended now.
fn aftermath(page: &mut Page, report: &Report, detail: Detail<'_>) {
    let images = report.images().into_iter().map(|(image, count)| format!("{} on {image}", counted(count, "node")));
    detail.section(page, "Images at the end", images);
    // Every stale worker has that taint, which would bury the marks that matter.
    let (taints, others): (Vec<_>, Vec<_>) =
        report.marks.iter().partition(|mark| mark.ends_with(": soft-taint") && !detail.is_whole);
    let taints = (!taints.is_empty()).then(|| format!("{}: soft-taint", counted(taints.len(), "node")));
    let title = if report.status.is_final() { "Not put back" } else { "Changed, and to be put back" };
    detail.section(page, title, taints.into_iter().chain(others.into_iter().cloned()));
}
