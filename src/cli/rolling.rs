//! The commands that run a roll: `roll`, `resume` and `demo`. Each asks `admit` while it holds the journal's lock,
//! so that what it was admitted to cannot change before its runner starts.

use super::args::Format;
use super::output::{print_queued, tell};
use super::render::{self, next_step};
use super::request::Request;
use super::session::{Session, conclude, exit_of};
use crate::app::connect::Connections;
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals};
use crate::app::planning::{Paces, check_and_resume, make_plan, new_roll_id, refuse_blockers, warn_if_cloud_only};
use crate::app::process::operator;
use crate::app::signals::Signals;
use crate::config::{AccessFlags, Settings};
use crate::journal::{Folder, Store};
use crate::roll::admit::{Admission, Command, Refusal, Resumption, admit};
use crate::roll::estimate;
use crate::roll::event::Event;
use crate::roll::finding::abridged;
use crate::roll::ids::ClusterName;
use crate::roll::report::Report;
use crate::roll::state::Roll;
use crate::roll::strategy::Strategy;
use crate::roll::text::printable;
use crate::roll::time::Timestamp;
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
    if let Some((store, latest)) = opened {
        match admit(latest.as_ref(), Command::Roll, &settings.selection(), &operator()) {
            Admission::Resume(roll, resumption) => {
                let strategy = settings.strategy(&Strategy { cloud_only: false, ..roll.strategy.clone() })?;
                let access = settings.access();
                let report = take_up(store, roll.clone(), resumption, signals, format, strategy, &access).await?;
                return Ok(exit_of(&report));
            }
            Admission::Refused(roll, Refusal::NeedsPerson) => return show_unchanged(roll, format),
            Admission::Refused(roll, why) => return Err(Failure::refusal(roll, why)),
            // The journal is let go while the plan is made, so that `status` can read it.
            _ => {}
        }
    }

    let connections = signals.or_stop(request.connect()).await?;
    let (plan, opening) = signals
        .or_stop(make_plan(&connections, settings, &paces, operator(), false))
        .await
        .map(|draft| (draft.plan, draft.opening))?;
    let proceeds = plan.blockers.is_empty() && plan.has_work();
    // With -o json, stdout holds one document: the plan, or else how the roll ended.
    if !proceeds || format == Format::Text {
        print_queued(format, &plan, request.render)?;
    }
    refuse_blockers(&plan)?;
    if !proceeds {
        return Ok(Exit::Done);
    }
    if format == Format::Json {
        plan.notes.iter().chain(&abridged(&plan.warnings)).for_each(|warning| tracing::warn!("{}", printable(warning)));
    }
    warn_if_cloud_only(connections.ports.cluster.is_none());
    let (store, roll) = signals.or_stop(journals::take(&folder)).await?;
    if let Some(other) = roll.as_ref().filter(|roll| !roll.status().is_final()) {
        return Err(Failure::new(
            Exit::Busy,
            format!("roll {} began while this one was planned; see `noderoll status {}`", other.id, cluster),
        ));
    }
    Session { store, roll, id: new_roll_id(Timestamp::now()), signals, format }
        .run(async { Ok((connections, opening)) })
        .await
        .map(|report| exit_of(&report))
}

pub async fn resume(folder: &Folder, settings: &Settings, format: Format) -> Result<Exit, Failure> {
    let mut signals = Signals::catch()?;
    let (store, roll) = signals.or_stop(journals::take(folder)).await?;
    let roll = roll.ok_or_else(|| journals::no_roll(folder))?;
    match admit(Some(&roll), Command::Resume, &settings.selection(), &operator()) {
        Admission::Resume(_, resumption) => {
            let strategy = settings.strategy(&roll.standing_strategy())?;
            Ok(exit_of(&take_up(store, roll, resumption, signals, format, strategy, &settings.access()).await?))
        }
        Admission::Refused(roll, why) => Err(Failure::refusal(roll, why)),
        _ => {
            let exit = show_unchanged(&roll, format)?;
            tell(&format!("There is nothing to resume. `noderoll roll {} --yes` starts a new roll.", folder.cluster));
            Ok(exit)
        }
    }
}

/// Ends as the roll's last runner did.
fn show_unchanged(roll: &Roll, format: Format) -> Result<Exit, Failure> {
    let report = Report::new(roll, None, roll.last_event);
    conclude(format, &report).map(|()| exit_of(&report))
}

/// Runs an unfinished roll, or an unfinished abort.
pub async fn take_up(
    store: Store,
    roll: Roll,
    resumption: Resumption,
    signals: Signals,
    format: Format,
    strategy: Strategy,
    access: &AccessFlags,
) -> Result<Report, Failure> {
    let demo = Demo::in_folder(store.folder().path());
    warn_if_cloud_only(strategy.cloud_only);
    let session = Session { store, roll: Some(roll.clone()), id: roll.id.clone(), signals, format };
    session.run(prepare_to_resume(roll, resumption, strategy, access, demo)).await
}

async fn prepare_to_resume(
    roll: Roll,
    resumption: Resumption,
    strategy: Strategy,
    access: &AccessFlags,
    demo: Demo,
) -> Result<(Connections, Vec<Event>), Failure> {
    let spec = &roll.spec;
    let connections = if demo.exists() {
        connect_to_demo(&spec.cluster, &demo, Some(roll.last_event))?
    } else if spec.access.region.is_none() {
        return Err(Failure::error(
            "this is a demo's journal, without its simulated cluster; delete it, and run `noderoll demo`",
        ));
    } else {
        Connections::real(&spec.cluster, access, &spec.access, strategy.cloud_only).await?
    };
    let opening = check_and_resume(&connections, &roll, resumption, strategy).await?;
    Ok((connections, opening))
}

pub async fn demo(journals: &Journals, has_bad_image: bool) -> Result<Exit, Failure> {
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
        && demo.has_bad_image() == has_bad_image
        && let Ok((store, Some(roll))) = Store::open(journals::lock(&folder).await?)
    {
        // The demo is no job that restarts: whoever runs it again means it to go on.
        match admit(Some(&roll), Command::Resume, &roll.spec.selection, &operator()) {
            Admission::Resume(_, resumption) => {
                let (strategy, access) = (roll.standing_strategy(), AccessFlags::default());
                return Ok(exit_of(&take_up(store, roll, resumption, signals, format, strategy, &access).await?));
            }
            Admission::Refused(roll, _) => return show_unchanged(roll, format),
            _ => {}
        }
    }
    let lock = journals::lock(&folder).await?;
    lock.erase()?;
    demo.create(Timestamp::now(), has_bad_image).map_err(|error| {
        Failure::error(format!("cannot write to {}: {error}; pass another --journal", folder.path().display()))
    })?;
    let prepare = async {
        let connections = connect_to_demo(&folder.cluster, &demo, None)?;
        tell("Stop it with Ctrl-C or kill -9 whenever you like, then try `noderoll status` and `noderoll resume`.\n");
        let draft = make_plan(&connections, &Settings::default(), &Paces::new(), operator(), false).await?;
        print_queued(format, &draft.plan, render::plan).map(|()| (connections, draft.opening))
    };
    Session { store: Store::open(lock)?.0, roll: None, id: new_roll_id(Timestamp::now()), signals, format }
        .run(prepare)
        .await
        .map(|report| exit_of(&report))
}

fn connect_to_demo(cluster: &ClusterName, demo: &Demo, time: Option<Timestamp>) -> Result<Connections, Failure> {
    tell(&format!(
        "This cluster is SIMULATED, at {} times real speed. Nothing here touches AWS or Kubernetes.",
        Demo::SPEED
    ));
    let sim = demo.start(time).map_err(|error| {
        Failure::error(format!("cannot read the simulated cluster: {error}; delete the demo's journal folder"))
    })?;
    Ok(Connections::to_simulator(cluster, &sim))
}
