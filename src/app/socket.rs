//! How other processes reach a runner, which has the journal to itself: a private Unix socket, with one JSON
//! request and one answer for each connection. The runner may be an older release, so the names on the wire
//! never change.

use std::io;
use std::path::Path;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::failure::Failure;
use super::planning::Paces;
use crate::roll::admit::Command;
use crate::roll::freeze::Freeze;
use crate::roll::ids::RollId;
use crate::roll::report::Report;
use crate::roll::strategy::Strategy;

const NAME: &str = "runner.sock";
const LONGEST_REQUEST: u64 = 4 << 20;
const CONNECTIONS_AT_ONCE: usize = 64;
/// A socket's address holds about a hundred bytes.
const LONGEST_ADDRESS: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Paces,
    Pause {
        by: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    Abort {
        by: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        strategy: Box<Strategy>,
    },
    /// A daemon takes any. Another runner takes only `replace`.
    #[serde(rename = "errand")]
    Command {
        #[serde(rename = "verb")]
        command: Command,
        by: String,
        /// JSON, with the keys of a settings file.
        settings: String,
    },
    /// Only a daemon takes these two.
    Freeze(FreezeCommand),
    Plan {
        settings: String,
    },
}

/// A `body` is JSON, as over HTTP.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FreezeCommand {
    Freeze { by: String, body: String },
    Unfreeze { by: String, body: String },
    Show,
}

/// The answer to `freeze` and `unfreeze`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Frozen {
    /// Those that are in force now.
    pub freezes: Vec<Freeze>,
    /// The one that the command has ended or replaced.
    pub ended: Option<Freeze>,
}

/// A daemon's answer to a command.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    /// Absent if there was nothing to do.
    pub roll: Option<RollId>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Status {
        runner: String,
        report: Option<Box<Report>>,
        strategy: Option<Box<Strategy>>,
        is_daemon: bool,
    },
    #[serde(rename = "errand")]
    Command(Result<Accepted, Failure>),
    Paces(Paces),
    Frozen(Frozen),
    /// As JSON.
    Plan(String),
    Obeyed,
    Refused(String),
}

/// Reaches a socket in a folder with a long path through a short symbolic link.
fn at_address<T>(folder: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let address = folder.join(NAME);
    if address.as_os_str().len() <= LONGEST_ADDRESS {
        return open(&address);
    }
    let shortcut = tempfile::tempdir_in("/tmp")?;
    std::os::unix::fs::symlink(std::path::absolute(folder)?, shortcut.path().join("to"))?;
    open(&shortcut.path().join("to").join(NAME))
}

pub struct Server(UnixListener);

impl Server {
    /// Only for the holder of the folder's lock, so a socket found there is a dead runner's.
    pub fn bind(folder: &Path) -> io::Result<Self> {
        let _ = std::fs::remove_file(folder.join(NAME));
        at_address(folder, |address| UnixListener::bind(address)).map(Self)
    }

    /// Serves until `stop`, and then lets the answers that are under way go out.
    pub async fn serve<T>(
        &self,
        answer: impl AsyncFn(Request) -> Option<Response>,
        stop: impl Future<Output = T>,
    ) -> T {
        let mut connections = FuturesUnordered::new();
        let mut stop = std::pin::pin!(stop);
        let result = loop {
            tokio::select! {
                result = &mut stop => break result,
                Ok((stream, _)) = self.0.accept(), if connections.len() < CONNECTIONS_AT_ONCE => connections.push(converse(stream, &answer)),
                Some(_) = connections.next() => {}
            }
        };
        let _ = tokio::time::timeout(std::time::Duration::from_millis(500), connections.count()).await;
        result
    }
}

async fn converse(mut stream: UnixStream, answer: &impl AsyncFn(Request) -> Option<Response>) -> io::Result<()> {
    let mut bytes = Vec::new();
    (&mut stream).take(LONGEST_REQUEST).read_to_end(&mut bytes).await?;
    let response = match serde_json::from_slice(&bytes) {
        Ok(request) => answer(request).await,
        Err(_) => Some(Response::Refused(
            "the runner is another version of noderoll, and does not know this request".to_owned(),
        )),
    };
    match response {
        Some(response) => stream.write_all(&serde_json::to_vec(&response)?).await,
        None => Ok(()),
    }
}

/// Fails if no runner is there, or it exits before it answers.
pub async fn ask(folder: &Path, request: &Request) -> io::Result<Response> {
    let stream = at_address(folder, |address| std::os::unix::net::UnixStream::connect(address))?;
    stream.set_nonblocking(true)?;
    let mut stream = UnixStream::from_std(stream)?;
    stream.write_all(&serde_json::to_vec(request)?).await?;
    stream.shutdown().await?;
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).await?;
    Ok(serde_json::from_slice(&bytes)?)
}
