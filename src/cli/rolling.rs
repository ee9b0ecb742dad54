//! The commands that run a roll: `roll`, `resume` and `demo`. Each asks `admit` while it holds the journal's lock,
//! so that what it was admitted to cannot change before its runner starts.

use super::args::Format;
use super::freeze;
use super::outcome::{Outcome, conclude, print_json};
use super::output::{print, print_queued, tell};
use super::remote::Place;
use super::render::{self, Detail};
use super::request::Request;
use super::session::Session;
use crate::app::connect::Connections;
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals};
use crate::app::planning::{
    Paces, check_and_resume, make_plan, new_roll_id, refuse_blockers, warn_if_cloud_only, with_instructions,
};
use crate::app::process::operator;
use crate::app::signals::Signals;
use crate::config::{AccessFlags, Settings};
use crate::journal::{Folder, Store};
use crate::roll::admit::{Admission, Command, Refusal, Resumption, admit};
use crate::roll::estimate;
use crate::roll::finding::abridged;
use crate::roll::ids::ClusterName;
use crate::roll::report::Report;
use crate::roll::state::{Roll, Status};
use crate::roll::strategy::Strategy;
use crate::roll::text::printable;
use crate::roll::time::{Timestamp, format_time};
use crate::sim::{DEMO_CLUSTER, Demo};

pub async fn dry_run(journals: &Journals, request: &Request) -> Result<Exit, Failure> {
    let folder = journals.of(&request.cluster)?;
    request.check_settings(&folder)?;
    let plan = request.draft(&request.connect().await?, &request.paces(journals).await).await?.plan;
    let outcome = Outcome::of_plan(&plan);
    match request.format {
        Format::Text => print(request.format, &plan, request.render)?,
        Format::Json => print_json(request.format, outcome, refuse_blockers(&plan).err().as_ref(), Some(&plan))?,
    }
    let latest = if folder.exists() { journals::report(&folder).await? } else { None };
    match latest.filter(|report| !report.status.is_final()) {
        Some(Report { roll, status, .. }) if request.command == Command::Replace => tell(&format!(
            "Nothing was changed. Add --yes to replace within the unfinished roll\n{roll} ({status}), under its settings."
        )),
        Some(report) => {
            tell(&format!(
                "Nothing was changed. A roll is unfinished ({}), and no other can begin until it ends.",
                report.status
            ));
            tell(&render::verdict(&report, Detail::default()));
        }
        None if outcome == Outcome::Planned => tell(&format!("Nothing was changed. Add --yes to {}.", request.command)),
        None => {}
    }
    freeze::mention(&Place::Folder(folder)).await;
    Ok(outcome.exit())
}

pub async fn roll(journals: &Journals, request: &Request) -> Result<Exit, Failure> {
    let Request { cluster, settings, format, .. } = request;
    let (folder, mut signals, format) = (journals.of(cluster)?, Signals::catch()?, *format);
    let opened = if folder.exists() { Some(signals.or_stop(journals::take(&folder)).await?) } else { None };
    let latest = opened.as_ref().and_then(|(_, roll)| roll.as_ref());
    if let Some(roll) = latest.filter(|roll| request.is_carried_out_by(roll)) {
        let when = format_time(roll.last_event);
        tell(&format!("This plan was carried out at {when}, so it does nothing more."));
        tell(&format!("`noderoll plan {cluster}` says whether anything has become stale since."));
        return show_unchanged(roll, &folder, format);
    }
    request.check_settings(&folder)?;
    let paces = latest.map(estimate::paces).unwrap_or_default();
    if let Some((store, latest)) = opened {
        match admit(latest.as_ref(), request.command, &settings.selection(), &operator()) {
            Admission::Resume(roll, resumption) => {
                let strategy = settings.strategy(&Strategy { cloud_only: false, ..roll.standing_strategy() })?;
                let session = Session::of(store, roll, signals, settings);
                return conclude_run(format, &folder, take_up(session, roll, resumption, strategy, settings).await?);
            }
            Admission::Refused(roll, Refusal::NeedsPerson) => return show_unchanged(roll, &folder, format),
            Admission::Refused(roll, Refusal::OtherSelection) if request.saved.is_some() => {
                return Err(request.has_moved(&format!("roll {} has begun, and is unfinished", roll.id)));
            }
            Admission::Refused(roll, why) => return Err(Failure::refusal(roll, why)),
            // The journal is let go while the plan is made, so that `status` can read it.
            _ => {}
        }
    }

    let connections = signals.or_stop(request.connect()).await?;
    let (plan, opening) =
        signals.or_stop(request.draft(&connections, &paces)).await.map(|draft| (draft.plan, draft.opening))?;
    let (outcome, blocked) = (Outcome::of_plan(&plan), refuse_blockers(&plan));
    // With -o json, stdout holds one document: the plan, or else how the roll ended.
    match format {
        Format::Text => print_queued(format, &plan, request.render)?,
        Format::Json if outcome != Outcome::Planned => {
            print_json(format, outcome, blocked.as_ref().err(), Some(&plan))?
        }
        Format::Json => {
            plan.notes
                .iter()
                .chain(&abridged(&plan.warnings))
                .for_each(|warning| tracing::warn!("{}", printable(warning)));
        }
    }
    if outcome != Outcome::Planned {
        return blocked.map(|()| Exit::Done);
    }
    warn_if_cloud_only(connections.ports.cluster.is_none());
    let (store, roll) = signals.or_stop(journals::take(&folder)).await?;
    if let Some(other) = roll.as_ref().filter(|roll| !roll.status().is_final()) {
        return Err(Failure::new(
            Exit::Busy,
            format!("roll {} began while this one was planned; see `noderoll status {}`", other.id, cluster),
        ));
    }
    let session = Session::new(store, roll, new_roll_id(Timestamp::now()), signals, settings);
    conclude_run(format, &folder, session.run(async { Ok((connections, opening)) }).await?)
}

pub async fn resume(folder: &Folder, settings: &Settings, format: Format) -> Result<Exit, Failure> {
    let mut signals = Signals::catch()?;
    let (store, roll) = signals.or_stop(journals::take(folder)).await?;
    let roll = roll.ok_or_else(|| journals::no_roll(folder))?;
    match admit(Some(&roll), Command::Resume, &settings.selection(), &operator()) {
        Admission::Resume(_, resumption) => {
            let (strategy, session) =
                (settings.strategy(&roll.standing_strategy())?, Session::of(store, &roll, signals, settings));
            conclude_run(format, folder, take_up(session, &roll, resumption, strategy, settings).await?)
        }
        Admission::Refused(roll, why) => Err(Failure::refusal(roll, why)),
        _ => {
            let exit = show_unchanged(&roll, folder, format)?;
            tell(&format!("There is nothing to resume. `noderoll roll {} --yes` starts a new roll.", folder.cluster));
            Ok(exit)
        }
    }
}

fn conclude_run(format: Format, folder: &Folder, report: Report) -> Result<Exit, Failure> {
    conclude(format, Outcome::of(&report), &report, Some(folder.path()))
}

/// Exits as the roll's last runner did.
fn show_unchanged(roll: &Roll, folder: &Folder, format: Format) -> Result<Exit, Failure> {
    let report = Report::new(roll, None, roll.last_event);
    let outcome = if roll.status() == Status::Completed { Outcome::NothingToDo } else { Outcome::of(&report) };
    conclude(format, outcome, &report, Some(folder.path()))
}

/// Runs an unfinished roll, or an unfinished abort.
pub async fn take_up(
    session: Session,
    roll: &Roll,
    resumption: Resumption,
    strategy: Strategy,
    settings: &Settings,
) -> Result<Report, Failure> {
    let (folder, resumption) = (session.store.folder().clone(), with_instructions(resumption, roll, settings)?);
    let prepare = async {
        let connections = reconnect(&folder, roll, &settings.access(), strategy.cloud_only).await?;
        let opening = check_and_resume(&connections, roll, resumption, strategy).await?;
        Ok((connections, opening))
    };
    session.run(prepare).await
}

/// Reaches the cluster as the roll did, unless `access` says otherwise.
pub async fn reconnect(
    folder: &Folder,
    roll: &Roll,
    access: &AccessFlags,
    cloud_only: bool,
) -> Result<Connections, Failure> {
    let (spec, demo) = (&roll.spec, Demo::in_folder(folder.path()));
    warn_if_cloud_only(cloud_only);
    if demo.exists() {
        connect_to_demo(&spec.cluster, &demo, Some(roll.last_event))
    } else if spec.access.region.is_none() {
        Err(Failure::error(
            "this is a demo's journal, without its simulated cluster; delete it, and run `noderoll demo`",
        ))
    } else {
        Connections::real(&spec.cluster, access, &spec.access, cloud_only).await
    }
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
                let (strategy, settings) = (roll.standing_strategy(), &Settings::default());
                let session = Session::of(store, &roll, signals, settings);
                return conclude_run(format, &folder, take_up(session, &roll, resumption, strategy, settings).await?);
            }
            Admission::Refused(roll, _) => return show_unchanged(roll, &folder, format),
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
    let (store, id) = (Store::open(lock)?.0, new_roll_id(Timestamp::now()));
    let report = Session::new(store, None, id, signals, &Settings::default()).run(prepare).await?;
    conclude_run(format, &folder, report)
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
