//! The view of a running roll on a terminal. It only makes frames: `output` draws them on another thread, so that
//! a terminal that has stopped reading cannot stop the runner.

use std::time::{Duration, Instant};

use console::{Style, Term};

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
    let lines = frame(report, usize::from(rows).saturating_sub(2));
    let fitted: Vec<_> =
        lines.iter().map(|line| console::truncate_str(line, usize::from(columns).saturating_sub(1), "…")).collect();
    fitted.join("\n")
}

fn frame(report: &Report, rows: usize) -> Vec<String> {
    let style = Style::new().for_stderr();
    let title = format!("{}: {}, {}", report.cluster, report.status, progress(report));
    let mut lines = vec![style.clone().bold().apply_to(printable(&title)).to_string()];
    lines.extend(report.waiting_for.iter().map(|wait| format!("  {}", printable(wait))));

    let is_shown = |update: &&UpdateReport| update.in_flight || update.deadline.is_some();
    let crowded = report.groups.len() + 2 * report.updates.iter().filter(is_shown).count() + lines.len() > rows;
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
            let waited = waited(report, update).map(|waited| format!(", waiting {waited}")).unwrap_or_default();
            // The later states have one phase each, of the same name.
            let phase = update.phase.filter(|_| update.state <= State::Terminating);
            let phase = phase.map(|phase| format!(" ({phase})")).unwrap_or_default();
            lines.push(format!("    {} {}{phase}{waited}", printable(&update.instance), colour.apply_to(update.state)));
            lines.extend(update.waiting_for.iter().map(|reason| format!("      for {}", printable(reason))));
        }
    }
    lines.truncate(rows.max(1));
    lines
}
