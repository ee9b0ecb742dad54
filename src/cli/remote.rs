//! Where a cluster's roll is: in a journal folder on this machine, or with the daemon at `--server`. If a daemon has
//! the cluster, it carries out the command, and this process only follows the roll and exits as if it had run it.
//! Any runner does that for `replace`.

use std::cell::RefCell;
use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::args::{Format, WhichCluster};
use super::client::DaemonClient;
use super::outcome::{Outcome, conclude, conclude_abort, for_json, print_json};
use super::output::tell;
use super::render::{Detail, Page};
use super::{live, render};
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals};
use crate::app::process::operator;
use crate::app::signals::Signals;
use crate::app::socket::{self, Accepted, Request, Response};
use crate::journal::Folder;
use crate::roll::admit::Command;
use crate::roll::event::Ending;
use crate::roll::ids::ClusterName;
use crate::roll::report::{Report, UpdateReport};
use crate::roll::state::Status;
use crate::roll::text::list;

/// Following a roll outlasts a daemon that restarts, for this many polls.
const POLLS_MISSED: u32 = 120;

/// Where a cluster's roll is to be found.
pub enum Place {
    Folder(Folder),
    Server { client: DaemonClient, cluster: ClusterName },
}

/// A command that another process is to carry out.
pub struct Delegation<'a> {
    pub command: Command,
    pub format: Format,
    /// It names no file, saved plan or webhook, which that process would not use.
    pub is_only_flags: bool,
    /// Those of `replace`.
    pub nodes: &'a [String],
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(bytes).map_err(|_| journals::unexpected())
}

impl Place {
    pub async fn find(journals: &Journals, server: Option<&str>, which: &WhichCluster) -> Result<Self, Failure> {
        let Some(client) = server.map(DaemonClient::new).transpose()? else {
            return journals.existing(which.cluster.as_ref()).await.map(Self::Folder);
        };
        if let Some(cluster) = which.cluster.clone() {
            return Ok(Self::Server { client, cluster });
        }
        let clusters: Vec<serde_json::Value> = decode(&client.get("clusters").await?)?;
        let names: Vec<_> =
            clusters.iter().filter_map(|cluster| ClusterName::parse(cluster["name"].as_str()?)).collect();
        match &names[..] {
            [only] => Ok(Self::Server { client, cluster: only.clone() }),
            _ => Err(Failure::usage(format!("several clusters fit; name one of: {}", list(names)))),
        }
    }

    pub fn cluster(&self) -> &ClusterName {
        match self {
            Self::Folder(Folder { cluster, .. }) | Self::Server { cluster, .. } => cluster,
        }
    }

    pub fn folder(&self) -> Option<&Folder> {
        if let Self::Folder(folder) = self { Some(folder) } else { None }
    }

    pub async fn has_daemon(&self) -> bool {
        let Self::Folder(folder) = self else { return true };
        let answer = tokio::time::timeout(Duration::from_secs(5), socket::ask(folder.path(), &Request::Status)).await;
        matches!(answer, Ok(Ok(Response::Status { is_daemon: true, .. })))
    }

    pub async fn report(&self) -> Result<Report, Failure> {
        match self {
            Self::Folder(folder) => journals::report(folder).await?.ok_or_else(|| journals::no_roll(folder)),
            Self::Server { client, cluster } => decode(&client.get(&format!("clusters/{cluster}/status")).await?),
        }
    }

    pub async fn history(&self) -> Result<Vec<String>, Failure> {
        match self {
            Self::Folder(folder) => journals::history(folder).await,
            Self::Server { client, cluster } => {
                let bytes = client.get(&format!("clusters/{cluster}/history")).await?;
                Ok(String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect())
            }
        }
    }

    async fn ask(&self, command: Command, settings: String) -> Result<Accepted, Failure> {
        match self {
            Self::Server { client, cluster } => {
                decode(&client.post(&format!("clusters/{cluster}/{command}"), settings).await?)
            }
            Self::Folder(folder) => {
                match socket::ask(folder.path(), &Request::Command { command, by: operator().to_string(), settings })
                    .await
                {
                    Ok(Response::Command(answer)) => {
                        answer.map_err(|failure| Failure::new(failure.exit, failure.message))
                    }
                    Ok(Response::Refused(why)) => Err(Failure::error(why)),
                    _ => Err(Failure::error("the runner stopped before it answered; see `noderoll status`")),
                }
            }
        }
    }

    /// Has the other process do it, and ends as the command would have by itself. `given` holds its flags.
    pub async fn delegate(&self, delegation: Delegation<'_>, given: Map<String, Value>) -> Result<Exit, Failure> {
        let (Delegation { command, format, is_only_flags, nodes }, mut signals) = (delegation, Signals::catch()?);
        if !is_only_flags {
            return Err(Failure::usage(
                "a daemon or another runner has this cluster, and it takes no file, state store or webhook of yours; leave those out",
            ));
        } else if signals.or_stop(self.ask(command, Value::Object(given).to_string())).await?.roll.is_none() {
            tell(&format!("There is nothing to {command}."));
            return print_json::<Report>(format, Outcome::NothingToDo, None, None).map(|()| Exit::Done);
        } else if command == Command::Pause {
            tell(&render::verdict(&self.report().await?, Detail::default()));
            return Ok(Exit::Done);
        }
        let who = if command == Command::Replace { "The request is accepted, and a runner" } else { "The daemon" };
        tell(&format!("{who} is at work. Ctrl-C only stops watching."));
        let latest = RefCell::new(None);
        let report = tokio::select! {
            report = self.follow(&latest, nodes) => report,
            () = live::show(|| latest.borrow().clone()) => Err(journals::unexpected()),
            () = signals.next() => Err(Failure::new(Exit::Stopped, "stopped watching; the roll goes on")),
        };
        live::finish(report.as_ref().ok());
        let (report, folder) = (report?, self.folder().map(Folder::path));
        match command {
            Command::Abort => conclude_abort(format, Outcome::of(&report), &report),
            _ if requests_for(&report, nodes).next().is_some() => conclude_request(format, &report, nodes, folder),
            _ => conclude(format, Outcome::of(&report), &report, folder),
        }
    }

    /// Until the roll stops, or goes on with other nodes than the requested ones.
    async fn follow(&self, latest: &RefCell<Option<Report>>, nodes: &[String]) -> Result<Report, Failure> {
        let is_over = |report: &Report| match report.status.is_active() {
            true => requests_for(report, nodes).map(|it| !report.requested.contains(&it.instance)).min() == Some(true),
            false => report.runner.is_none(),
        };
        let mut missed = 0;
        loop {
            match self.report().await {
                Ok(report) if is_over(&report) => return Ok(report),
                Ok(report) if report.runner.is_some() || missed < POLLS_MISSED => {
                    missed = if report.runner.is_some() { 0 } else { missed + 1 };
                    latest.replace(Some(report));
                }
                Err(_) if missed < POLLS_MISSED => missed += 1,
                given_up => return given_up,
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

fn requests_for<'a>(report: &'a Report, nodes: &'a [String]) -> impl Iterator<Item = &'a UpdateReport> {
    let is_named =
        |update: &UpdateReport, name: &str| &*update.instance == name || update.node.as_deref() == Some(name);
    report.updates.iter().filter(move |it| it.requested && nodes.iter().any(|name| is_named(it, name.trim())))
}

/// For a `replace` whose nodes have joined a roll. It has succeeded if those are replaced, however the roll stands.
pub fn conclude_request(
    format: Format,
    report: &Report,
    nodes: &[String],
    folder: Option<&Path>,
) -> Result<Exit, Failure> {
    let is_replaced =
        |update: &UpdateReport| matches!(update.ending, Some(Ending::Replaced | Ending::NoReplacementOwed));
    let outcome = match requests_for(report, nodes).map(is_replaced).min() {
        Some(true) => Outcome::Completed,
        _ if report.failed_request.is_some() || requests_for(report, nodes).any(|it| it.skipped) => Outcome::Halted,
        _ if report.status == Status::Completed => Outcome::NothingToDo,
        _ => Outcome::of(report),
    };
    let mut page = Page::default();
    requests_for(report, nodes).for_each(|update| page.item(0, format!("{}: {}.", update.label(), update.fate())));
    if requests_for(report, nodes).any(|update| report.requested.contains(&update.instance)) {
        page.line("The request stands. Run the same `replace` again for these nodes alone; `resume` does them first.");
    }
    tell(&format!("{}\n{}", page.text(), render::verdict(report, Detail { folder, ..Detail::default() })));
    print_json(format, outcome, None, Some(&for_json(report))).map(|()| outcome.exit())
}
