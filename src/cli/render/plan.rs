//! A plan as text.

use std::collections::BTreeMap;

use super::page::Page;
use crate::roll::changes::Change;
use crate::roll::drift::Reason;
use crate::roll::finding::abridged;
use crate::roll::fleet::ControlPlane;
use crate::roll::names::label;
use crate::roll::plan::{Pacing, Plan, PlannedUpdate, Recommendation, Workloads};
use crate::roll::text::counted;
use crate::roll::time::{Duration, format_duration};

/// A plan of more nodes than this only counts them.
const NODES_NAMED: usize = 40;
/// Of the groups that change in the same way.
const GROUPS_NAMED: usize = 6;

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
    page.line(format!("Cluster {}.", plan.cluster));
    page.line(control_plane(plan.control_plane));
    page.table(
        ["GROUP", "ROLE", "DESIRED", "STALE", "SURGE", "UNAVAILABLE"],
        plan.groups.iter().map(|group| {
            let if_selected = |count: u32| if group.selected { count.to_string() } else { "-".to_owned() };
            let [stale, surge, unavailable] =
                [group.stale, group.budget.surge, group.budget.unavailable].map(if_selected);
            [group.instance_group.clone(), group.role.to_string(), group.desired.to_string(), stale, surge, unavailable]
        }),
    );
    changes(&mut page, plan.groups.iter().map(|group| (&*group.instance_group, &*group.changes)));
    nodes(&mut page, plan);
    workloads(&mut page, &plan.workloads);
    page.section("Settings", plan.settings.split("; "));
    findings(&mut page, plan);
    page.gap();
    page.line(match plan.updates.len() {
        0 if plan.runs_before_role => "No instance needs replacing yet.".to_owned(),
        0 => "No instance needs replacing.".to_owned(),
        count => format!(
            "To replace: {count}, in about {}. Most extra instances at once: {}. Extra instance-hours: {:.1}.",
            format_duration(Duration::from_secs(plan.estimated_seconds)),
            plan.peak_surge,
            plan.extra_instance_hours
        ),
    });
    if let Some(Recommendation { flags, estimated_seconds, peak_surge, extra_instance_hours, .. }) =
        &plan.recommendation
    {
        page.heading("Fastest with no more nodes draining at once");
        page.item(2, flags);
        let time = format_duration(Duration::from_secs(*estimated_seconds));
        page.item(2, format!("About {time}. Most extra instances at once: {peak_surge}. Extra instance-hours: {extra_instance_hours:.1}."));
    }
    page.text()
}

/// Groups that change in the same way share one list of differences.
pub fn changes<'a>(page: &mut Page, groups: impl Iterator<Item = (&'a str, &'a [Change])>) {
    let mut alike = Vec::<(Vec<String>, Vec<String>)>::new();
    for (name, change) in groups.flat_map(|(name, changes)| changes.iter().map(move |change| (name, change))) {
        let template = change.from.split_once(" version ").map_or("", |(template, _)| template);
        let to = change.to.strip_prefix(template).unwrap_or(&change.to).trim_start();
        let (details, heading) = (change.details(), format!("{name} ({}): {} -> {to}", change.instances, change.from));
        match alike.iter_mut().find(|(known, _)| *known == details) {
            Some((_, headings)) => headings.push(heading),
            None => alike.push((details, vec![heading])),
        }
    }
    if !alike.is_empty() {
        page.heading("Changes, with the number of instances");
    }
    for (details, headings) in alike {
        headings.iter().take(GROUPS_NAMED).for_each(|heading| page.item(2, heading));
        if headings.len() > GROUPS_NAMED {
            page.item(2, format!("and {} more like these", headings.len() - GROUPS_NAMED));
        }
        if headings.len() > 1 {
            page.item(2, "In each of those:");
        }
        details.iter().for_each(|detail| page.item(4, format!("~ {detail}")));
    }
}

fn nodes(page: &mut Page, plan: &Plan) {
    // What differs has been said above.
    let why =
        |update: &PlannedUpdate| (!matches!(update.reason, Reason::Drift { .. })).then(|| update.reason.to_string());
    if plan.updates.len() <= NODES_NAMED {
        let named = plan.updates.iter().map(|update| {
            let (name, why) = (label(&update.instance, update.node.as_ref()), why(update));
            let group = plan.groups.iter().find(|group| group.name == update.group);
            let group = group.map_or(&*update.group, |group| &group.instance_group);
            format!("{name} of {group}{}", why.map(|why| format!(": {why}")).unwrap_or_default())
        });
        return page.section("Nodes to replace", named);
    }
    let mut reasons = BTreeMap::<String, usize>::new();
    for update in &plan.updates {
        *reasons.entry(why(update).unwrap_or("not on the target".to_owned())).or_default() += 1;
    }
    let counts = reasons.into_iter().map(|(why, count)| format!("{}: {why}", counted(count, "node")));
    page.section("Nodes to replace, which `-o json` lists", counts);
}

pub fn findings(page: &mut Page, plan: &Plan) {
    page.section("Skipped", plan.skipped.iter().map(|skipped| format!("{}: {}", skipped.group, skipped.reason)));
    page.section("Notes", &plan.notes);
    page.section("Warnings", abridged(&plan.warnings));
    page.section("Blockers", abridged(&plan.blockers));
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
