//! The view of a running roll on a terminal. It only makes frames: `output` draws them on another thread, so that
//! a terminal that has stopped reading cannot stop the runner.

use std::time::{Duration, Instant};

use console::{Style, Term};
use textwrap::{Options, WordSplitter};

use super::output::{Frame, draw, has_live_view, tell};
use super::render::{progress, waited};
use crate::roll::event::State;
use crate::roll::report::{Report, UpdateReport};
use crate::roll::text::printable;

const REFRESH: Duration = Duration::from_millis(200);
const BAR_WIDTH: usize = 20;

/// Never returns.
pub async fn show(report: impl Fn() -> Option<Report>) {
    if !has_live_view() {
        return std::future::pending().await;
    }
    let mut drawn = Instant::now();
    loop {
        tokio::time::sleep(REFRESH).await;
        // In the demo, tokio's time runs faster than the terminal's.
        if drawn.elapsed() >= REFRESH / 2
            && let Some(report) = report()
        {
            draw(Frame::Text(fitted(&report)));
            drawn = Instant::now();
        }
    }
}

pub fn finish(report: Option<&Report>) {
    if let Some(report) = report.filter(|_| has_live_view()) {
        // The last frame stays on the screen, as plain text.
        draw(Frame::End);
        tell(&fitted(report));
    }
}

fn fitted(report: &Report) -> String {
    let (rows, columns) = Term::stderr().size();
    let columns = usize::from(columns).saturating_sub(1);
    let lines = frame(report, usize::from(rows).saturating_sub(2), columns);
    Vec::from_iter(lines.iter().map(|line| console::truncate_str(line, columns, "…"))).join("\n")
}

fn frame(report: &Report, rows: usize, columns: usize) -> Vec<String> {
    // What a wait is for comes at its end, so these are wrapped and not cut.
    let wrapped = |indent: &str, text: &str| {
        let options = Options::new(columns).word_splitter(WordSplitter::NoHyphenation);
        let text = textwrap::fill(&printable(text), options.initial_indent(indent).subsequent_indent(indent));
        Vec::from_iter(text.lines().map(str::to_owned))
    };
    let style = Style::new().for_stderr();
    let title = wrapped("", &format!("{}: {}, {}", report.cluster, report.status, progress(report)));
    let mut lines = Vec::from_iter(title.into_iter().map(|line| style.clone().bold().apply_to(line).to_string()));
    lines.extend(report.waiting_for.iter().flat_map(|wait| wrapped("  ", wait)));

    let is_shown = |update: &&UpdateReport| update.in_flight || update.deadline.is_some();
    let crowded = report.groups.len() + 3 * report.updates.iter().filter(is_shown).count() + lines.len() > rows;
    let width = report.groups.iter().map(|group| group.instance_group.len()).max().unwrap_or(0);
    for group in &report.groups {
        let updates: Vec<_> =
            report.updates.iter().filter(is_shown).filter(|update| update.group == group.name).collect();
        if crowded && updates.is_empty() {
            continue;
        }
        let filled = BAR_WIDTH * group.done / group.total.max(1);
        let bar = format!(
            "{}{}",
            style.clone().green().apply_to("█".repeat(filled)),
            style.clone().dim().apply_to("░".repeat(BAR_WIDTH - filled))
        );
        lines.push(format!("  {:width$}  {bar} {}/{}", printable(&group.instance_group), group.done, group.total));
        for update in updates {
            let colour = if update.state == State::Terminating { style.clone().yellow() } else { style.clone().cyan() };
            let waited = waited(report, update).map(|waited| format!(" {waited}")).unwrap_or_default();
            let name = printable(update.node.as_deref().unwrap_or(&update.instance));
            lines.push(format!("    {name} {}", colour.apply_to(printable(&update.fate()))));
            lines.extend(
                update.waiting_for.iter().flat_map(|it| wrapped("      ", &format!("waiting{waited} for {it}"))),
            );
        }
    }
    lines.truncate(rows.max(1));
    lines
}
