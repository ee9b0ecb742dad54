//! What a process needs in order to run a roll: a name, a socket for other commands to reach it, and a shell.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::failure::Failure;
use super::socket::Server;
use crate::journal::Folder;
use crate::roll::actor::Actor;
use crate::roll::hooks::Script;
use crate::roll::strategy::Strategy;
use crate::shell::{Sh, output_file};

/// Who is at the keyboard, for the history.
pub fn operator() -> Actor {
    let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    Actor::Person(format!("{user}@{}", gethostname::gethostname().display()))
}

/// The shell for hooks, with their commands stored so that a later `resume` finds them.
pub fn shell<'a>(folder: &Folder, strategies: impl IntoIterator<Item = &'a Strategy>) -> Result<Rc<Sh>, Failure> {
    let shell = Sh::new(&folder.cluster, folder.path());
    let stored = strategies.into_iter().try_for_each(|strategy| shell.store(strategy));
    stored.map(|()| Rc::new(shell)).map_err(|error| {
        Failure::error(format!("cannot store the hooks' commands in {}: {error}", folder.path().display()))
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

/// Names this process in the Lease and in `status`.
pub fn runner_name() -> String {
    format!("{} (pid {})", operator(), std::process::id())
}

/// Whether this machine has the text of every command of these settings, given now or stored earlier.
pub fn has_commands(folder: &Folder, strategy: &Strategy) -> bool {
    let shell = Sh::new(&folder.cluster, folder.path());
    let is_given = |script: &Script| strategy.scripts().any(|other| other == script && other.text.is_some());
    strategy.scripts().all(|script| is_given(script) || shell.text_of(script).is_ok())
}

/// The file with the last lines of a command that has failed, and those lines.
pub fn kept_output(journal: &Path, command: &str) -> Option<(PathBuf, Vec<String>)> {
    let file = output_file(journal, command);
    let lines = std::fs::read_to_string(&file).ok()?.lines().map(str::to_owned).collect();
    Some((file, lines))
}
