//! Plans and reports as text. Everything that came from outside passes through `printable`.

use comfy_table::Table;

use crate::roll::finding::abridged;
use crate::roll::fleet::ControlPlane;
use crate::roll::ids::GroupName;
use crate::roll::plan::{Pacing, Plan, Workloads};
use crate::roll::report::{Report, UpdateReport};
use crate::roll::state::Status;
use crate::roll::text::printable;
use crate::roll::time::{Duration, format_duration};

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.0 += &printable(text.as_ref());
        self.0.push('\n');
    }

    pub fn section(&mut self, title: &str, items: impl IntoIterator<Item = impl AsRef<str>>) {
        for (index, item) in items.into_iter().enumerate() {
            if index == 0 {
                self.0 += &format!("\n{title}:\n");
            }
            self.line(format!("  {}", item.as_ref()));
        }
    }

    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let mut table = Table::new();
        table
            .load_style(comfy_table::presets::NOTHING)
            .set_header(header)
            .add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        if !table.is_empty() {
            self.0 += &format!("\n{}\n", table.trim_fmt());
        }
    }

    pub fn findings(&mut self, plan: &Plan) {
        self.section("Skipped", plan.skipped.iter().map(|skipped| format!("{}: {}", skipped.group, skipped.reason)));
        self.section("Notes", &plan.notes);
        self.section("Warnings", abridged(&plan.warnings));
        self.section("Blockers", abridged(&plan.blockers));
    }

    pub fn text(self) -> String {
        self.0
    }
}

pub fn control_plane(control_plane: ControlPlane) -> String {
    match control_plane.members {
        0 => "The control plane is not in these groups.".to_owned(),
        members if control_plane.highly_available => {
            format!("The control plane has {members} members and is highly available.")
        }
        1 => "The control plane has a single member.".to_owned(),
        members => format!("The control plane has {members} members, and no quorum without either."),
    }
}

pub fn plan(plan: &Plan) -> String {
    let mut page = Page::default();
    page.line(format!("Cluster {}. {}", plan.cluster, control_plane(plan.control_plane)));
    page.table(
        ["GROUP", "ROLE", "DESIRED", "STALE", "SURGE", "UNAVAILABLE", "TARGET"],
        plan.groups.iter().map(|group| {
            let if_selected = |count: u32| if group.selected { count.to_string() } else { "-".to_owned() };
            let (surge, unavailable) = (if_selected(group.budget.surge), if_selected(group.budget.unavailable));
            [
                group.instance_group.clone(),
                group.role.to_string(),
                group.desired.to_string(),
                if_selected(group.stale),
                surge,
                unavailable,
                group.target.to_string(),
            ]
        }),
    );
    let short_name = |name: &GroupName| {
        plan.groups
            .iter()
            .find(|group| group.name == *name)
            .map(|group| group.instance_group.clone())
            .unwrap_or_default()
    };
    page.table(
        ["#", "INSTANCE", "GROUP", "REASON"],
        plan.updates.iter().zip(1..).map(|(update, position)| {
            [format!("{position}"), update.instance.to_string(), short_name(&update.group), update.reason.to_string()]
        }),
    );
    workloads(&mut page, &plan.workloads);
    page.section("Settings", plan.settings.split("; "));
    page.findings(plan);
    page.line("");
    page.line(match plan.updates.len() {
        0 => "No instance needs replacing.".to_owned(),
        count => format!(
            "To replace: {count}, in about {}. Most extra instances at once: {}.",
            format_duration(Duration::from_secs(plan.estimated_seconds)),
            plan.peak_surge
        ),
    });
    page.text()
}

/// A row for each way of pacing, so that it is as short for 500 workloads as for 5.
fn workloads(page: &mut Page, Workloads { moved, other_pods }: &Workloads) {
    let ways = [
        (Pacing::Budget, "paced by a budget"),
        (Pacing::Noderoll, "paced by noderoll"),
        (Pacing::Surged, "surged: new pod first"),
        (Pacing::NotFollowed, "not followed"),
    ];
    let rows = ways.into_iter().filter_map(|(pacing, words)| {
        let those = || moved.iter().filter(|workload| workload.pacing == pacing);
        let others = if pacing == Pacing::NotFollowed { *other_pods } else { 0 };
        let pods = those().map(|workload| workload.pods).sum::<u32>() + others;
        let gaps = those().filter(|workload| workload.gap).count();
        (pods > 0).then(|| [words.to_owned(), those().count().to_string(), pods.to_string(), gaps.to_string()])
    });
    page.table(["EVICTIONS", "WORKLOADS", "PODS", "WITH A GAP"], rows);
}

pub fn progress(report: &Report) -> String {
    let done = report.done();
    let left =
        report.seconds_left.map(|seconds| format!(", about {} left", format_duration(Duration::from_secs(seconds))));
    format!("{done} of {} done{}", report.updates.len(), left.unwrap_or_default())
}

/// How long a live runner has been at the update's present wait.
pub fn waited(report: &Report, update: &UpdateReport) -> Option<String> {
    let since = update.waiting_since.filter(|_| report.runner.is_some())?;
    Some(format_duration(Duration::from_secs(report.as_of.duration_since(since).as_secs())))
}

fn waiting(report: &Report, update: &UpdateReport) -> Option<String> {
    let reason = update.waiting_for.as_ref()?;
    Some(waited(report, update).map_or_else(|| reason.clone(), |waited| format!("{reason} ({waited})")))
}

pub fn status(report: &Report) -> String {
    let mut page = Page::default();
    let idle =
        if report.status.is_active() && report.runner.is_none() { " but with no runner on this machine" } else { "" };
    page.line(format!("Roll {} of {}: {}{idle}, {}.", report.roll, report.cluster, report.status, progress(report)));
    page.line(format!("Started {:.0} by {}.", report.started, report.started_by));
    report.runner.iter().for_each(|runner| page.line(format!("Run by {runner}.")));
    let short_name = |name: &GroupName| {
        report
            .groups
            .iter()
            .find(|group| group.name == *name)
            .map(|group| group.instance_group.clone())
            .unwrap_or_default()
    };
    page.table(
        ["INSTANCE", "GROUP", "STATE", "PHASE", "REPLACEMENT", "WAITING FOR"],
        report.updates.iter().map(|update| {
            let ending = update.ending.filter(|_| update.replacement.is_none()).map(|ending| format!("({ending})"));
            let replacement = update.replacement.as_ref().map_or("-".to_owned(), ToString::to_string);
            [
                update.instance.to_string(),
                short_name(&update.group),
                update.state.to_string(),
                update.phase.map_or("-".to_owned(), |phase| phase.to_string()),
                replacement,
                waiting(report, update).or(ending).unwrap_or_default(),
            ]
        }),
    );
    page.section("Also", &report.waiting_for);
    page.section(if report.status.is_final() { "Not put back" } else { "Changed, and to be put back" }, &report.marks);
    page.line("");
    page.text() + &next_step(report)
}

/// Why the roll is not going on, and the command that makes it.
pub fn next_step(report: &Report) -> String {
    let mut page = Page::default();
    let (resume, abort) =
        (format!("`noderoll resume {}`", report.cluster), format!("`noderoll abort {}`", report.cluster));
    if report.overtaken {
        page.line("Another roll overtook this one: it replaced the remaining instances and removed the marks. Nothing was undone or replaced again.");
    }
    match (report.status, &report.halt) {
        (Status::Running | Status::Aborting, _) if report.runner.is_some() => {}
        (Status::Running, _) => {
            page.line(format!("No runner is at work on this machine. Go on with {resume}, or undo with {abort}."))
        }
        (Status::Aborting, _) => page.line(format!("The abort is unfinished. Finish it with {abort}.")),
        (Status::Halted, Some(halt)) => {
            page.line(format!("Halted: {}.", halt.message.trim_end_matches('.')));
            page.line(format!("{}. Then go on with {resume}, or undo with {abort}.", halt.remedy));
        }
        (Status::Paused | Status::Halted, halt) => {
            halt.iter().for_each(|halt| page.line(format!("It had halted: {}.", halt.message.trim_end_matches('.'))));
            page.line(format!(
                "Paused by {}. Go on with {resume}, or undo with {abort}.",
                report.paused_by.as_deref().unwrap_or("an operator")
            ));
        }
        (Status::Aborted, _) if !report.gave_up.is_empty() => {
            report.gave_up.iter().for_each(|why| page.line(format!("Gave up: {why}.")));
            page.line(format!("Once that is mended, {abort} tries again."));
        }
        (Status::Completed, _) if !report.marks.is_empty() => {
            page.line(format!(
                "`noderoll roll {} --yes` removes any marks that are left on nodes, once it can reach Kubernetes.",
                report.cluster
            ));
        }
        (Status::Aborted | Status::Completed, _) => {}
    }
    page.text()
}

/// What a runner says as it exits.
pub fn farewell(report: &Report) -> String {
    let mut page = Page::default();
    let status =
        if report.status.is_active() { "interrupted".to_owned() } else { report.status.to_string().to_lowercase() };
    let took = format_duration(Duration::from_secs(report.as_of.duration_since(report.started).as_secs()));
    page.line(format!("Roll {} of {} {status} after {took}: {}.", report.roll, report.cluster, progress(report)));
    if report.status.is_final() {
        page.section("Not put back", &report.marks);
    }
    page.text() + &next_step(report)
}
