//! What a process that runs a roll has of its own: its name, signals, socket and shell.

use std::rc::Rc;

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::failure::{Exit, Failure};
use super::socket::Server;
use crate::journal::Folder;
use crate::roll::actor::Actor;
use crate::roll::strategy::Strategy;
use crate::shell::Sh;

pub const STOP_PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);

/// Who is at the keyboard, for the history.
pub fn operator() -> Actor {
    let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    Actor::Person(format!("{user}@{}", gethostname::gethostname().display()))
}

pub struct Signals([Signal; 2]);

impl Signals {
    pub fn catch() -> Result<Self, Failure> {
        let catch = |kind| signal(kind).map_err(|error| Failure::error(format!("cannot catch signals: {error}")));
        Ok(Self([catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }

    pub async fn or_stop<T>(&mut self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        tokio::select! {
            result = work => result,
            () = self.next() => Err(interrupted()),
        }
    }
}

pub fn interrupted() -> Failure {
    Failure::new(Exit::Stopped, "interrupted; the same command goes on from here")
}

pub fn shell<'a>(folder: &Folder, strategies: impl IntoIterator<Item = &'a Strategy>) -> Result<Rc<Sh>, Failure> {
    let shell = Sh::new(&folder.cluster, folder.path());
    let kept = strategies.into_iter().try_for_each(|strategy| shell.keep(strategy));
    kept.map(|()| Rc::new(shell)).map_err(|error| {
        Failure::error(format!("cannot keep the hooks' commands in {}: {error}", folder.path().display()))
    })
}

pub fn listen(folder: &Folder) -> Result<Server, Failure> {
    Server::bind(folder.path()).map_err(|error| {
        Failure::error(format!(
            "cannot open a socket in {}: {error}; pass a --journal on a local disk",
            folder.path().display()
        ))
    })
}

/// Names this process.
pub fn runner_name() -> String {
    format!("{} (pid {})", operator(), std::process::id())
}
