//! The record of one roll, as a page for a ticket. It has no script and nothing that scrolls, so it prints whole.
//!
//! Whatever goes into it passes through `escaped`, in `Html`'s methods.

use jiff::tz::TimeZone;

use crate::roll::event::{Entry, Event, State};
use crate::roll::names::label;
use crate::roll::report::{Report, UpdateReport};
use crate::roll::state::Roll;
use crate::roll::text::{counted, printable};
use crate::roll::time::{Timestamp, format_between, format_time};

const STYLE: &str = include_str!("record.css");

/// `entries` are the roll's own. Times are in UTC, and in `zone` too where that differs.
pub fn record(roll: &Roll, entries: &[Entry], zone: &TimeZone) -> String {
    let (report, mut html) = (Report::new(roll, None, roll.last_event), Html::default());
    let time = |at: Timestamp| match zone.to_offset(at).is_zero() {
        true => format_time(at),
        false => format!("{} ({})", format_time(at), at.to_zoned(zone.clone()).strftime("%F %T %Z")),
    };
    let title = format!("Roll {} of {}", report.roll, report.cluster);
    html.element("h1", "", &title);
    html.element("p", &format!("verdict {}", report.status), &format!("{}: {}.", report.status, report.counts));
    if let Some(halt) = &report.halt {
        html.element("p", "", &format!("{}. {}.", roll.names.put_first(&halt.message), halt.remedy));
    }
    html.row("Started by", [report.started_by.clone()]);
    html.row("Reason", [report.reason.clone().unwrap_or("None was given.".to_owned())]);
    html.row("Started", [time(report.started)]);
    let last = if report.status.is_final() { "Ended" } else { "Last event" };
    html.row(
        last,
        [format!("{}, after {}", time(report.last_event), format_between(report.started, report.last_event))],
    );
    html.row("Selection", [roll.names.put_first(&roll.spec.selection.to_string())]);
    html.row("Settings", roll.spec.strategy.to_string().split("; ").map(str::to_owned));
    html.row(if report.status.is_final() { "Not put back" } else { "To be put back" }, report.marks.clone());

    html.element("h2", "", "What changed");
    for group in &report.groups {
        let changes = group.changes.iter().flat_map(|change| {
            let heading = format!("{} from {} to {}", counted(change.instances, "instance"), change.from, change.to);
            [heading].into_iter().chain(change.details())
        });
        let images = group.images.iter().map(|(image, count)| format!("At the end, {count} on {image}"));
        let lines = [format!("{}.", group.counts)].into_iter().chain(changes).chain(images);
        html.row(&format!("{} ({})", group.instance_group, group.role), lines);
    }

    html.element("h2", "", "What happened");
    let mut strategy = &roll.spec.strategy;
    for Entry { at, event, .. } in entries.iter().filter(|entry| is_notable(&entry.event)) {
        let new = event.strategy().filter(|new| *new != strategy);
        let settings = new.map(|new| format!("The settings became: {new}"));
        strategy = new.unwrap_or(strategy);
        let changes = event.changes().into_iter().filter(|_| matches!(event, Event::GroupReplanned { .. }));
        html.row(&time(*at), [roll.names.put_first(&event.to_string())].into_iter().chain(changes).chain(settings));
    }

    html.element("h2", "", "Nodes");
    for state in State::ALL.into_iter().filter(|state| *state != State::Done) {
        html.0 += &format!("<small><span class=\"key {state}\"></span>{state}</small> ");
    }
    if !report.stops.is_empty() {
        html.0 += "<small><span class=\"key Stopped\"></span>Paused or halted</small>";
    }
    for update in &report.updates {
        let reason =
            roll.updates.get(&update.instance).map(|it| format!("{}: {}", roll.short_name(&it.group), it.reason));
        let began = update.timeline.first().map(|first| format!("Began {}", time(first.since)));
        html.row_with(&update.label(), [update.fate()].into_iter().chain(reason).chain(began), &bar(&report, update));
    }
    for node in &report.excluded {
        html.row(&label(&node.instance, node.node.as_ref()), ["excluded".to_owned()]);
    }
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{}</title>\n<style>\n{STYLE}</style>\n<body>\n{}</body>\n</html>",
        escaped(&title),
        html.0
    )
}

/// What people did, and whatever did not go as planned.
pub fn is_notable(event: &Event) -> bool {
    use Event::*;
    matches!(
        event,
        RollStarted(_)
            | Paused { .. }
            | PausedForApproval { .. }
            | Halted(_)
            | Interrupted
            | Resumed { .. }
            | ReplaceRequested { .. }
            | FreezeOverridden { .. }
            | Promoted { .. }
            | InterludeEnded
            | RolePrepared { .. }
            | GroupReplanned { .. }
            | DrainForced { .. }
            | UndoBegan { .. }
            | PutBack { .. }
            | ReplacementLost { .. }
            | WorkloadLetGo { .. }
            | RetreatBegan { .. }
            | RetreatEnded { .. }
            | LeftBehind { .. }
            | Overtaken
            | AbortRequested { .. }
            | GaveUp(_)
            | JournalRepaired { .. }
            | Aborted
            | Completed
    )
}

/// The update's states in each of its tries, on a bar that stands for the whole roll. A pause or a halt covers them.
fn bar(report: &Report, update: &UpdateReport) -> String {
    let whole = report.last_event.duration_since(report.started).as_secs_f64().max(1.0);
    let share = |from: Timestamp, to: Timestamp| 100.0 * to.duration_since(from).as_secs_f64() / whole;
    let piece = |class: String, from, to| {
        let (left, width) = (share(report.started, from).min(99.5), share(from, to));
        format!("<i class=\"{class}\" style=\"left:{left:.2}%;width:{width:.2}%\"></i>")
    };
    let earlier = update.earlier_tries.iter().map(|it| (&it.timeline, it.put_back));
    let spans = earlier.chain([(&update.timeline, report.last_event)]).flat_map(|(timeline, end)| {
        let ends = timeline.iter().skip(1).map(|span| span.since).chain([end]);
        timeline.iter().zip(ends).filter(|(span, _)| span.state != State::Done)
    });
    let spans = String::from_iter(spans.map(|(span, end)| piece(span.state.to_string(), span.since, end)));
    let stops = report.stops.iter().filter(|_| !update.requested);
    let stops = stops.map(|stop| piece("Stopped".to_owned(), stop.since, stop.until.unwrap_or(report.last_event)));
    if spans.is_empty() { spans } else { format!("<div class=\"bar\">{spans}{}</div>", String::from_iter(stops)) }
}

#[derive(Default)]
struct Html(String);

impl Html {
    fn element(&mut self, tag: &str, class: &str, text: &str) {
        self.0 += &format!("<{tag} class=\"{}\">{}</{tag}>\n", escaped(class), escaped(text));
    }

    /// One with no lines is left out.
    fn row(&mut self, title: &str, lines: impl IntoIterator<Item = String>) {
        self.row_with(title, lines, "");
    }

    fn row_with(&mut self, title: &str, lines: impl IntoIterator<Item = String>, markup: &str) {
        let lines = Vec::from_iter(lines.into_iter().map(|line| escaped(&line))).join("<br>");
        if !lines.is_empty() {
            self.0 += &format!("<div class=\"row\"><div>{}</div><div>{lines}{markup}</div></div>\n", escaped(title));
        }
    }
}

fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
