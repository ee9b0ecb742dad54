//! `status`. The journal says nearly all. Where it cannot, the cluster is asked: whether a runner on another machine
//! is alive, and whether a roll whose journal is elsewhere has left its marks.

use std::io::IsTerminal;
use std::time::Duration;

use super::args::{StatusArgs, WhichCluster};
use super::freeze;
use super::outcome::for_json;
use super::output::{print, tell};
use super::remote::Place;
use super::render::{self, Detail};
use crate::app::connect::Connections;
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals};
use crate::app::liveness::{self, Liveness};
use crate::app::rolls::one_roll;
use crate::config::AccessFlags;
use crate::journal::Folder;
use crate::roll::event::Access;
use crate::roll::fleet::GroupMarks;
use crate::roll::health::mismatch;
use crate::roll::ids::ClusterName;
use crate::roll::report::Report;
use crate::roll::text::list;
use crate::roll::time::Timestamp;
use crate::roll::world::CloudScope;

/// Long enough to watch a Lease for its whole duration.
const PATIENCE: Duration = Duration::from_secs(30);

enum Found {
    Roll(Place, Box<Report>),
    /// With the error that says where its journal is not.
    NoRoll(ClusterName, Failure),
}

pub async fn run(journals: &Journals, server: Option<&str>, args: &StatusArgs) -> Result<Exit, Failure> {
    if let Ok(place) = freeze::find(journals, server, &args.read.which).await {
        freeze::mention(&place).await;
    }
    let (place, latest) = match find_latest(journals, server, &args.read.which).await? {
        Found::Roll(place, report) => (place, *report),
        Found::NoRoll(cluster, missing) => {
            let failure = without_journal(&cluster, &args.access, missing).await;
            // Asking the cluster takes seconds, so the roll that it shows may have begun here meanwhile.
            match find_latest(journals, server, &args.read.which).await? {
                Found::Roll(place, report) => (place, *report),
                Found::NoRoll(..) => return Err(failure),
            }
        }
    };
    let mut report = match args.roll.as_deref().filter(|id| *id != &*latest.roll) {
        Some(id) => Report::new(&one_roll(&place.history().await?, Some(id))?.0, None, Timestamp::now()),
        None => latest,
    };
    // An idle daemon's report is as of the roll's last event.
    if report.runner.is_none() {
        report.as_of = report.as_of.max(Timestamp::now());
    }
    let may_run = report.status.is_active() || !report.requested.is_empty();
    if let Some(folder) = place.folder().filter(|folder| folder.is_shared() && may_run && report.runner.is_none()) {
        look_for_runner(folder, &args.access, &mut report).await?;
    }
    let detail = Detail { is_whole: args.all, folder: place.folder().map(Folder::path) };
    print(args.read.output.format, &for_json(&report), |_| render::status(&report, detail)).map(|()| Exit::Done)
}

async fn find_latest(journals: &Journals, server: Option<&str>, which: &WhichCluster) -> Result<Found, Failure> {
    let place = match (Place::find(journals, server, which).await, &which.cluster) {
        (Err(failure), Some(cluster)) if server.is_none() && failure.exit == Exit::Error => {
            return Ok(Found::NoRoll(cluster.clone(), failure));
        }
        (place, _) => place?,
    };
    let report = match &place {
        Place::Folder(folder) => match journals::report(folder).await? {
            Some(report) => report,
            None => return Ok(Found::NoRoll(folder.cluster.clone(), journals::no_roll(folder))),
        },
        Place::Server { .. } => place.report().await?,
    };
    Ok(Found::Roll(place, Box::new(report)))
}

async fn look_for_runner(folder: &Folder, access: &AccessFlags, report: &mut Report) -> Result<(), Failure> {
    let Some(roll) = journals::latest_roll(folder).await?.filter(|roll| roll.status().is_active()) else {
        return Ok(());
    };
    // The kubeconfig that the roll remembers is a path on the machine that began it.
    let kubeconfig = roll.spec.access.kubeconfig.clone().filter(|path| std::path::Path::new(path).exists());
    let remembered = Access { kubeconfig, ..roll.spec.access.clone() };
    if std::io::stderr().is_terminal() {
        tell("Watching the roll's Lease for up to 15s, to see whether its runner is alive.");
    }
    let look = async { liveness::of_roll(&roll, liveness::connect(access, &remembered).await).await };
    match tokio::time::timeout(PATIENCE, look).await {
        Ok(Liveness::Alive(holder)) => (report.runner, report.next) = (Some(holder.runner), Vec::new()),
        Ok(Liveness::Dead(_)) => {}
        Ok(Liveness::Unknown(why)) => report.runner_doubt = Some(why),
        Err(_) => report.runner_doubt = Some("Kubernetes does not answer".to_owned()),
    }
    Ok(())
}

/// No journal here does not mean no roll, so this says what the cluster shows. `missing` says where the journal is not.
async fn without_journal(cluster: &ClusterName, access: &AccessFlags, missing: Failure) -> Failure {
    let seen = tokio::time::timeout(PATIENCE, signs_of_a_roll(cluster, access)).await;
    Failure::error(match seen.unwrap_or_else(|_| Err("it does not answer".to_owned())) {
        Ok(None) => format!("{}. The cluster shows no roll either: it has no marks, and no Lease", missing.message),
        Ok(Some(signs)) => format!("there is no journal of {cluster} here, but {signs}"),
        Err(why) => {
            format!("{}. A roll may be running elsewhere, since the cluster could not be read: {why}", missing.message)
        }
    })
}

async fn signs_of_a_roll(cluster: &ClusterName, access: &AccessFlags) -> Result<Option<String>, String> {
    let connections = Connections::real(cluster, access, &Access::default(), true).await.map_err(|it| it.message)?;
    let fleet = connections.read_cloud(&CloudScope::default()).await.map_err(|it| it.message)?.fleet;
    let groups = fleet.groups().filter(|group| group.marks != GroupMarks::default());
    let mut marked: Vec<String> = groups.map(|group| format!("group {}", group.name)).collect();
    let in_kubernetes = async {
        let direct = liveness::connect(access, &Access::default()).await?;
        let view = direct.nodes().await.map_err(|error| error.to_string())?;
        mismatch(&fleet, &view)
            .map_or(Ok(()), |why| Err(format!("the kubeconfig's context is another cluster's: {why}")))?;
        let nodes = view.nodes().filter(|node| !node.marks.ours.is_empty());
        Ok((Vec::from_iter(nodes.map(|node| format!("node {}", node.name))), liveness::of_lease(&direct).await))
    };
    let (nodes, runner) = in_kubernetes.await.unwrap_or_else(|why: String| (Vec::new(), Liveness::Unknown(why)));
    marked.extend(nodes);
    let marks = if marked.is_empty() { String::new() } else { format!(" Its marks are on {}.", list(&marked)) };
    let there = "Run `status` on the machine that has its journal, or pass that --journal or --journal-url";
    let if_lost =
        format!("{there}. If the journal is lost, `noderoll roll {cluster} --yes` finishes the roll and cleans up");
    Ok(Some(match runner {
        Liveness::Alive(holder) => {
            format!("roll {} is running: {} renews its Lease.{marks} {there}", holder.roll, holder.runner)
        }
        Liveness::Dead(Some(holder)) => {
            format!("roll {} is unfinished, and its runner {} is dead.{marks} {if_lost}", holder.roll, holder.runner)
        }
        Liveness::Dead(None) if marked.is_empty() => return Ok(None),
        Liveness::Dead(None) => format!("a roll is unfinished, and no runner holds the Lease.{marks} {if_lost}"),
        Liveness::Unknown(why) if marked.is_empty() => return Err(why),
        Liveness::Unknown(why) => format!("a roll is unfinished, and may be running ({why}).{marks} {there}"),
    }))
}
