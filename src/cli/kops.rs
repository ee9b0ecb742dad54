//! `rolling-update cluster`: a roll with kOps's table and its `--interactive` prompt.

use super::args::Format;
use super::file_flags::FileFlags;
use super::kops_args::RollingUpdate;
use super::output::tell;
use super::render::{self, Page};
use super::request::Request;
use super::{rolling, settings};
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals};
use crate::app::signals::Signals;
use crate::roll::actor::Actor;
use crate::roll::event::Access;
use crate::roll::plan::Plan;
use crate::roll::state::Roll;
use crate::roll::strategy::PauseAfter;

pub async fn run(journals: &Journals, RollingUpdate::Cluster(args): &RollingUpdate) -> Result<Exit, Failure> {
    let cluster = args.cluster()?;
    let files = FileFlags { state: args.state_store()?, ..args.files.clone() };
    let mut settings = args.run.add_to(settings::gather(&cluster, &files, &args.translated()?).await?)?;
    if args.interactive == Some(true) {
        settings.flags.strategy.roll.change(|strategy| strategy.pause_after.extend([PauseAfter::Instance]));
    }
    // kOps names a cluster's context after it, and uses that one whatever the current context is.
    let prefers = Access { context: Some(cluster.to_string()), ..Access::default() };
    let mut request = Request { prefers, render: table, ..Request::new(cluster, settings, Format::Text) };
    if args.yes != Some(true) {
        return rolling::dry_run(journals, &request).await;
    }
    let (folder, mut exit) = (journals.of(&request.cluster)?, rolling::roll(journals, &request).await?);
    while args.interactive == Some(true) && exit == Exit::Stopped {
        let (_, roll) = journals::take(&folder).await?;
        if !matches!(roll.as_ref().and_then(Roll::paused_by), Some(Actor::Approval(_))) {
            break;
        }
        match Signals::catch()?.or_stop(ask()).await? {
            Answer::No => break,
            Answer::Always => request.settings.flags.strategy.roll.change(|strategy| {
                strategy.pause_after.remove(&PauseAfter::Instance);
            }),
            Answer::Yes => {}
        }
        exit = rolling::resume(&folder, &request.settings, Format::Text).await?;
    }
    Ok(exit)
}

enum Answer {
    Yes,
    No,
    Always,
}

/// With nobody to answer, the answer is no.
async fn ask() -> Result<Answer, Failure> {
    loop {
        tell("Continue? (Y)es, (N)o, (A)lwaysYes: [Y]");
        let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok()).await.ok().flatten();
        match line.map(|line| line.trim().to_lowercase()).as_deref() {
            Some("" | "y" | "yes") => return Ok(Answer::Yes),
            Some("a" | "always" | "alwaysyes") => return Ok(Answer::Always),
            Some("n" | "no") | None => return Ok(Answer::No),
            Some(_) => {}
        }
    }
}

fn table(plan: &Plan) -> String {
    let mut groups: Vec<_> = plan.groups.iter().filter(|group| group.selected).collect();
    groups.sort_by_key(|group| &group.instance_group);
    // Scripts read this table as they did kOps's, so no cell of it is wrapped.
    let (mut table, mut page) = (Page::of_width(usize::MAX), Page::default());
    table.table(
        ["NAME", "STATUS", "NEEDUPDATE", "READY", "MIN", "TARGET", "MAX", "NODES"],
        groups.into_iter().map(|group| {
            let (stale, warm) = (group.stale, u32::try_from(group.stale_warm.len()).unwrap_or(0));
            let status = if stale + warm > 0 { "NeedsUpdate" } else { "Ready" };
            let [stale, ready, min, target, max, nodes] =
                [stale + warm, group.instances - stale, group.min, group.desired, group.max, group.nodes]
                    .map(|count| count.to_string());
            [group.instance_group.clone(), status.to_owned(), stale, ready, min, target, max, nodes]
        }),
    );
    render::changes(&mut page, plan.groups.iter().map(|group| (&*group.instance_group, &*group.changes)));
    render::findings(&mut page, plan);
    if !plan.has_work() {
        page.gap();
        page.line("No rolling-update required.");
    }
    format!("{}\n{}", table.text(), page.text())
}
