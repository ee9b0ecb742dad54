//! `freeze` and `unfreeze`. A daemon that has the cluster does it, since it also knows the freezes of its settings.
//! Otherwise the freeze is written here, and a runner finds it by itself.

use serde_json::json;

use super::args::{Format, FreezeArgs, ReadArgs, WhichCluster};
use super::output::{print, tell};
use super::remote::{Place, decode};
use super::render::Page;
use crate::app::failure::{Exit, Failure};
use crate::app::freezes::StoredFreeze;
use crate::app::journals::{self, Journals};
use crate::app::process::operator;
use crate::app::socket::{self, FreezeCommand, Frozen, Request, Response};
use crate::config::freeze_from_request;
use crate::journal::Folder;
use crate::roll::ids::ClusterName;
use crate::roll::text::{list, printable};
use crate::roll::time::Timestamp;

pub async fn freeze(journals: &Journals, server: Option<&str>, args: &FreezeArgs) -> Result<Exit, Failure> {
    let body = json!({"reason": args.reason, "until": args.until}).to_string();
    let place = find(journals, server, &WhichCluster { cluster: Some(args.cluster.clone()) }).await?;
    if let Some(folder) = place.folder().filter(|folder| !folder.exists()) {
        check_name(journals, &folder.cluster).await?;
    }
    let frozen = carry_out(&place, FreezeCommand::Freeze { by: operator().to_string(), body }).await?;
    show(place.cluster(), &frozen, "It replaces another freeze", args.output.format)
}

pub async fn unfreeze(journals: &Journals, server: Option<&str>, args: &ReadArgs) -> Result<Exit, Failure> {
    let place = find(journals, server, &args.which).await?;
    if let Some(folder) = place.folder().filter(|folder| !folder.path().exists()) {
        journals.existing(Some(&folder.cluster)).await?;
    }
    let frozen = carry_out(&place, FreezeCommand::Unfreeze { by: operator().to_string(), body: String::new() }).await?;
    show(place.cluster(), &frozen, "A freeze has ended", args.output.format)
}

/// For a cluster with no journal. A freeze under a mistyped name would protect nothing.
async fn check_name(journals: &Journals, cluster: &ClusterName) -> Result<(), Failure> {
    let (root, all) = (journals.root()?, Folder::all(journals.root()?));
    // A daemon makes a journal for each of its clusters as it starts.
    for folder in &all {
        if Place::Folder(folder.clone()).has_daemon().await {
            let names = list(all.iter().map(|folder| &folder.cluster));
            return Err(Failure::usage(format!(
                "nothing is frozen: the daemon has no cluster {cluster}; name one of: {names}"
            )));
        }
    }
    tell(&format!(
        "Check the name: {} has no journal of {cluster}, and the freeze binds only rolls that use it.",
        root.display()
    ));
    Ok(())
}

/// For a command that is about something else, and so does not fail for this.
pub async fn mention(place: &Place) {
    let freezes = carry_out(place, FreezeCommand::Show).await.map(|frozen| frozen.freezes).unwrap_or_default();
    freezes.iter().for_each(|freeze| tell(&printable(&format!("{} is {freeze}", place.cluster()))));
}

/// A cluster can be frozen before its first roll, and so before it has a journal.
pub async fn find(journals: &Journals, server: Option<&str>, which: &WhichCluster) -> Result<Place, Failure> {
    match (&which.cluster, server) {
        (Some(cluster), None) => journals.of(cluster).map(Place::Folder),
        _ => Place::find(journals, server, which).await,
    }
}

async fn carry_out(place: &Place, command: FreezeCommand) -> Result<Frozen, Failure> {
    match place {
        Place::Server { client, cluster } => decode(&match command {
            FreezeCommand::Show => client.get(&format!("clusters/{cluster}")).await?,
            FreezeCommand::Freeze { body, .. } => client.post(&format!("clusters/{cluster}/freeze"), body).await?,
            FreezeCommand::Unfreeze { .. } => {
                client.post(&format!("clusters/{cluster}/unfreeze"), String::new()).await?
            }
        }),
        Place::Folder(folder) if place.has_daemon().await => {
            match socket::ask(folder.path(), &Request::Freeze(command)).await {
                Ok(Response::Frozen(frozen)) => Ok(frozen),
                Ok(Response::Command(Err(failure))) => Err(Failure::new(failure.exit, failure.message)),
                Ok(_) => Err(journals::unexpected()),
                Err(_) => Err(Failure::error("the daemon stopped before it answered; run the command again")),
            }
        }
        Place::Folder(folder) => {
            let (stored, now) = (StoredFreeze::of(folder), Timestamp::now());
            let ended = match command {
                FreezeCommand::Show => stored.read().await.map(|()| None)?,
                FreezeCommand::Freeze { by, body } => {
                    stored.write(Some(freeze_from_request(body.as_bytes(), by, now)?), now).await?
                }
                FreezeCommand::Unfreeze { .. } => stored.write(None, now).await?,
            };
            Ok(Frozen { freezes: stored.in_force(now), ended })
        }
    }
}

fn show(cluster: &ClusterName, frozen: &Frozen, lead: &str, format: Format) -> Result<Exit, Failure> {
    let text = |frozen: &Frozen| {
        let mut page = Page::default();
        if frozen.freezes.is_empty() {
            page.line(format!("{cluster} is not frozen."));
        }
        frozen.freezes.iter().for_each(|freeze| page.line(format!("{cluster} is {freeze}")));
        if frozen.freezes.iter().any(|freeze| freeze.by.is_none()) {
            page.line("To end a freeze of the daemon's settings, remove it there and reload.");
        }
        frozen.ended.iter().for_each(|freeze| page.line(format!("{lead}. It was {freeze}")));
        page.text()
    };
    print(format, frozen, text).map(|()| Exit::Done)
}
