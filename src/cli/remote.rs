//! Where a cluster's roll is: in a journal folder on this machine, or with the daemon at `--server`. If a daemon has
//! the cluster, it carries out the command, and this process only follows the roll and exits as if it had run it.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::args::{Format, WhichCluster};
use super::client::DaemonClient;
use super::output::tell;
use super::session::{conclude, exit_of};
use super::{live, render};
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals};
use crate::app::process::operator;
use crate::app::signals::Signals;
use crate::app::socket::{self, Accepted, Request, Response};
use crate::journal::Folder;
use crate::roll::admit::Command;
use crate::roll::ids::ClusterName;
use crate::roll::report::Report;
use crate::roll::state::Status;
use crate::roll::text::list;

/// Following a roll outlasts a daemon that restarts, for this many polls.
const POLLS_MISSED: u32 = 120;

/// Where a cluster's roll is to be found.
pub enum Place {
    Folder(Folder),
    Server { client: DaemonClient, cluster: ClusterName },
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Failure> {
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
                    _ => Err(Failure::error("the daemon stopped before it answered; see `noderoll status`")),
                }
            }
        }
    }

    /// Has the daemon do it, and ends as the command would have by itself.
    pub async fn delegate(&self, command: Command, settings: String, format: Format) -> Result<Exit, Failure> {
        let mut signals = Signals::catch()?;
        if signals.or_stop(self.ask(command, settings)).await?.roll.is_none() {
            tell(&format!("There is nothing to {command}."));
            return Ok(Exit::Done);
        } else if command == Command::Pause {
            tell(&render::next_step(&self.report().await?));
            return Ok(Exit::Done);
        }
        tell("The daemon is at work. Ctrl-C only stops watching.");
        let latest = std::cell::RefCell::new(None);
        let report = tokio::select! {
            report = self.follow(&latest) => report,
            () = live::show(|| latest.borrow().clone()) => Err(journals::unexpected()),
            () = signals.next() => Err(Failure::new(Exit::Stopped, "stopped watching; the daemon goes on")),
        };
        live::finish(report.as_ref().ok());
        let report = report?;
        conclude(format, &report)?;
        let is_undone = command == Command::Abort
            && report.status == Status::Aborted
            && report.marks.is_empty()
            && report.gave_up.is_empty();
        Ok(if is_undone { Exit::Done } else { exit_of(&report) })
    }

    async fn follow(&self, latest: &std::cell::RefCell<Option<Report>>) -> Result<Report, Failure> {
        let mut missed = 0;
        loop {
            match self.report().await {
                Ok(report) if !report.status.is_active() && report.runner.is_none() => return Ok(report),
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
