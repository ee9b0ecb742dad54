//! The commands that roll: `roll`, `resume` and `demo`.

use std::collections::BTreeSet;

use super::args::Format;
use super::connect::Link;
use super::failure::{Exit, Failure};
use super::journals::{self, Journals};
use super::output::{print, tell};
use super::planning::{Paces, Request, draw_up};
use super::render::{self, next_step};
use super::session::{Session, Signals, conclude, exit_of, new_roll_id, operator};
use crate::config::{AccessFlags, Settings};
use crate::journal::{Folder, Store};
use crate::roll::describe::{list, printable};
use crate::roll::estimate;
use crate::roll::event::Event;
use crate::roll::plan::{Plan, resumption};
use crate::roll::report::Report;
use crate::roll::selection::Selection;
use crate::roll::state::{Roll, Status};
use crate::roll::strategy::Strategy;
use crate::roll::time::Timestamp;
use crate::roll::trouble::Cause;
use crate::roll::world::CloudScope;
use crate::sim::{DEMO_CLUSTER, Demo};

pub async fn dry_run(journals: &Journals, request: &Request) -> Result<Exit, Failure> {
    let plan = request.plan(journals).await?;
    let exit = request.show(&plan)?;
    let folder = journals.of(&request.cluster)?;
    let latest = if folder.exists() { journals::report(&folder).await? } else { None };
    match latest.filter(|report| !report.status.is_final()) {
        Some(report) => {
            tell(&format!(
                "Nothing was changed. A roll is unfinished ({}), and no other can begin until it ends.",
                report.status
            ));
            tell(&next_step(&report));
        }
        None if exit == Exit::Done && plan.has_work() => tell("Nothing was changed. Add --yes to roll."),
        None => {}
    }
    Ok(exit)
}

pub async fn roll(journals: &Journals, request: &Request) -> Result<Exit, Failure> {
    let Request { cluster, settings, format, .. } = request;
    let (folder, mut signals, format) = (journals.of(cluster)?, Signals::catch()?, *format);
    let opened = if folder.exists() { Some(signals.or_stop(journals::take(&folder)).await?) } else { None };
    let paces = opened.as_ref().and_then(|(_, roll)| roll.as_ref()).map(estimate::paces).unwrap_or_default();
    if let Some((store, Some(roll))) =
        opened.filter(|(_, roll)| roll.as_ref().is_some_and(|roll| !roll.status.is_final()))
    {
        if roll.charter.selection != settings.selection() {
            return Err(Failure::usage(format!(
                "roll {} is unfinished, and has another selection ({2}); finish it with `noderoll resume {1}`, or end it with `noderoll abort {1}`",
                roll.id, cluster, roll.charter.selection
            )));
        }
        if awaits_a_decision(&roll) {
            return conclude(format, &Report::new(&roll, None, roll.last_event)).map(|()| Exit::Stopped);
        }
        let strategy = settings.strategy(&Strategy { cloud_only: false, ..roll.strategy.clone() })?;
        return take_up(store, roll, signals, format, strategy, &settings.access())
            .await
            .map(|report| exit_of(&report));
    }

    let link = signals.or_stop(request.connect()).await?;
    let (plan, opening) = signals
        .or_stop(draw_up(&link, settings, &paces, operator(), false))
        .await
        .map(|draft| (draft.plan, draft.opening))?;
    let proceeds = plan.blockers.is_empty() && plan.has_work();
    // With -o json, stdout holds one document: the plan, or else how the roll ended.
    if !proceeds || format == Format::Text {
        request.show(&plan)?;
    }
    refuse_blockers(&plan)?;
    if !proceeds {
        return Ok(Exit::Done);
    }
    if format == Format::Json {
        plan.warnings.iter().for_each(|warning| tracing::warn!("{}", printable(&warning.to_string())));
    }
    warn_if_cloud_only(link.ports.cluster.is_none());
    let (store, roll) = signals.or_stop(journals::take(&folder)).await?;
    if let Some(other) = roll.as_ref().filter(|roll| !roll.status.is_final()) {
        return Err(Failure::new(
            Exit::Busy,
            format!("roll {} began while this one was planned; see `noderoll status {}`", other.id, cluster),
        ));
    }
    Session { store, roll, id: new_roll_id(Timestamp::now()), signals, format }
        .run(async { Ok((link, opening)) })
        .await
        .map(|report| exit_of(&report))
}

pub fn refuse_blockers(plan: &Plan) -> Result<(), Failure> {
    let Some(blocker) = plan.blockers.first() else { return Ok(()) };
    let checks = list(plan.blockers.iter().map(|blocker| blocker.check).collect::<BTreeSet<_>>()).replace(' ', "");
    let message = format!(
        "preflight refused the roll, and nothing was changed. {blocker}. To roll all the same, pass --ignore-preflight {checks}"
    );
    Err(Failure::new(Exit::Refused, message))
}

pub async fn resume(folder: &Folder, settings: &Settings, format: Format) -> Result<Exit, Failure> {
    let mut signals = Signals::catch()?;
    let (store, roll) = signals.or_stop(journals::take(folder)).await?;
    let roll = roll.ok_or_else(|| journals::no_roll(folder))?;
    if roll.status.is_final() {
        let report = Report::new(&roll, None, roll.last_event);
        conclude(format, &report)?;
        tell(&format!("There is nothing to resume. `noderoll roll {} --yes` starts a new roll.", folder.cluster));
        return Ok(exit_of(&report));
    }
    if ![&Selection::default(), &roll.charter.selection].contains(&&settings.selection()) {
        let message = format!(
            "the files select otherwise than this roll ({}), and a roll keeps its selection; abort it to begin another",
            roll.charter.selection
        );
        return Err(Failure::usage(message));
    }
    let strategy = settings.strategy(&roll.standing_strategy())?;
    take_up(store, roll, signals, format, strategy, &settings.access()).await.map(|report| exit_of(&report))
}

/// Runs an unfinished roll, or an unfinished abort.
pub async fn take_up(
    store: Store,
    roll: Roll,
    signals: Signals,
    format: Format,
    strategy: Strategy,
    access: &AccessFlags,
) -> Result<Report, Failure> {
    let demo = Demo::in_folder(store.folder().path());
    warn_if_cloud_only(strategy.cloud_only);
    let session = Session { store, roll: Some(roll.clone()), id: roll.id.clone(), signals, format };
    session.run(prepare_to_resume(roll, strategy, access, demo)).await
}

async fn prepare_to_resume(
    roll: Roll,
    strategy: Strategy,
    access: &AccessFlags,
    demo: Demo,
) -> Result<(Link, Vec<Event>), Failure> {
    let charter = &roll.charter;
    let link = if demo.exists() {
        Link::simulated(&charter.cluster, &demo, Some(roll.last_event))?
    } else if charter.access.region.is_none() {
        return Err(Failure::error(
            "this is a demo's journal, without its simulated cluster; delete it, and run `noderoll demo`",
        ));
    } else {
        Link::real(&charter.cluster, access, &charter.access, strategy.cloud_only).await?
    };
    let opening = check_and_resume(&link, &roll, operator(), strategy).await?;
    Ok((link, opening))
}

/// The events that take the roll up, if the link leads to the cluster in which it began.
pub async fn check_and_resume(link: &Link, roll: &Roll, by: String, strategy: Strategy) -> Result<Vec<Event>, Failure> {
    let (charter, fleet) = (&roll.charter, link.read_cloud(&CloudScope::default()).await?.fleet);
    // A namesake in another account has none of the instances, and would look like a finished roll.
    let planned: BTreeSet<_> = charter.groups.values().map(|group| home_of(&group.arn)).collect();
    if let Some(home) = planned.first().filter(|_| !fleet.groups().any(|group| planned.contains(&home_of(&group.arn))))
    {
        let message = format!(
            "roll {} was begun in {home}, and these credentials lead elsewhere; pass the right --profile and --region",
            roll.id
        );
        return Err(Failure::new(Exit::Refused, message));
    }
    // An API that is away may be this roll's own doing, so the runner waits for it.
    if let Some(Ok((view, api))) = link.read_cluster().await
        && roll.identity != Some(api.identity)
    {
        link.check_match(&fleet, &view)?;
    }
    Ok(vec![resumption(roll, &fleet, by, strategy)])
}

/// The region and account of an ARN.
fn home_of(arn: &str) -> String {
    arn.split(':').skip(3).take(2).collect::<Vec<_>>().join(" of account ")
}

/// A job that restarts repeats its command, and that must not count as an operator's decision.
pub fn awaits_a_decision(roll: &Roll) -> bool {
    roll.status == Status::Paused
        || roll.halt.as_ref().is_some_and(|halt| matches!(halt.cause, Cause::CapacityLowered | Cause::StaleReplacement))
}

fn warn_if_cloud_only(cloud_only: bool) {
    if cloud_only {
        tracing::warn!(
            "--cloudonly: nodes are terminated WITHOUT A DRAIN, nothing in Kubernetes is checked, and no Lease keeps other runners out"
        );
    }
}

pub async fn demo(journals: &Journals) -> Result<Exit, Failure> {
    let (folder, signals, format) =
        (Folder::of(journals.root()?, &DEMO_CLUSTER.into()), Signals::catch()?, Format::Text);
    let demo = Demo::in_folder(folder.path());
    if folder.exists() && !demo.exists() {
        return Err(Failure::usage(format!(
            "{} holds the journal of a real cluster; pass another --journal for the demo",
            folder.path().display()
        )));
    }
    if folder.exists()
        && let Ok((store, Some(roll))) = Store::open(journals::lock(&folder).await?)
        && !roll.status.is_final()
    {
        let strategy = roll.standing_strategy();
        return take_up(store, roll, signals, format, strategy, &AccessFlags::default())
            .await
            .map(|report| exit_of(&report));
    }
    let lock = journals::lock(&folder).await?;
    lock.erase()?;
    demo.create(Timestamp::now()).map_err(|error| {
        Failure::error(format!("cannot write to {}: {error}; pass another --journal", folder.path().display()))
    })?;
    let prepare = async {
        let link = Link::simulated(&folder.cluster, &demo, None)?;
        tell("Stop it with Ctrl-C or kill -9 whenever you like, then try `noderoll status` and `noderoll resume`.\n");
        let draft = draw_up(&link, &Settings::default(), &Paces::new(), operator(), false).await?;
        print(format, &draft.plan, render::plan).map(|()| (link, draft.opening))
    };
    Session { store: Store::open(lock)?.0, roll: None, id: new_roll_id(Timestamp::now()), signals, format }
        .run(prepare)
        .await
        .map(|report| exit_of(&report))
}
