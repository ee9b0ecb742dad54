//! Runs the user's hooks and validation command.
//!
//! A command's text may hold a secret, so the journal has only its digest, and the text is kept in a private file
//! beside it. Each command gets a process group of its own, which is killed at its timeout or when the runner stops.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{fs, io};

use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::ports::Shell;
use crate::roll::action::ScriptRun;
use crate::roll::hooks::Script;
use crate::roll::ids::{ClusterName, RollId};
use crate::roll::strategy::Strategy;
use crate::roll::text::printable;
use crate::roll::time::format_duration;

const LONGEST_LINE: u64 = 2048;
const LINES_LOGGED: usize = 200;

pub struct Sh {
    cluster: ClusterName,
    folder: PathBuf,
}

/// For a connection that only reads.
pub struct NoShell;

#[async_trait(?Send)]
impl Shell for NoShell {
    async fn run(&self, _: &RollId, _: &ScriptRun) -> Result<(), String> {
        Err("this process runs no commands".to_owned())
    }
}

/// When dropped, kills a command together with whatever it started.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.0.into_iter().for_each(|group| _ = kill_process_group(group, Signal::KILL));
    }
}

impl Sh {
    pub fn new(cluster: &ClusterName, journal: &Path) -> Self {
        Self { cluster: cluster.clone(), folder: journal.join("commands") }
    }

    /// Stores the commands that were given, so that `resume` finds them.
    pub fn store(&self, strategy: &Strategy) -> io::Result<()> {
        for (digest, text) in strategy.scripts().filter_map(|script| Some((&script.digest, script.text.as_ref()?))) {
            fs::create_dir_all(&self.folder)?;
            fs::write(self.folder.join(digest), text)?;
            fs::File::open(self.folder.join(digest))?.sync_all()?;
        }
        Ok(())
    }

    /// A journal may come from elsewhere, so it can name only a command that was given on this machine.
    fn text_of(&self, script: &Script) -> Result<String, String> {
        let is_digest = script.digest.bytes().all(|byte| byte.is_ascii_hexdigit());
        let stored = is_digest.then(|| fs::read_to_string(self.folder.join(&script.digest)).ok()).flatten();
        let text = stored.filter(|text| Script::new(text) == *script);
        text.ok_or_else(|| "its text is not on this machine; pass the flag or the file with it again".to_owned())
    }
}

#[async_trait(?Send)]
impl Shell for Sh {
    async fn run(&self, roll: &RollId, command: &ScriptRun) -> Result<(), String> {
        let (hook, node) = (command.point.to_string(), command.node.as_deref().unwrap_or_default());
        let values = [
            ("NODEROLL_CLUSTER", &*self.cluster),
            ("NODEROLL_ROLL", roll),
            ("NODEROLL_HOOK", &hook),
            ("NODEROLL_REPLACEMENT", command.replacement.as_deref().unwrap_or_default()),
            // As upgrade-manager names them.
            ("ASG_NAME", &command.group),
            ("INSTANCE_ID", &command.instance),
            ("INSTANCE_NAME", node),
        ];
        let mut child = tokio::process::Command::new("/bin/sh")
            .args(["-c", &self.text_of(&command.script)?])
            .envs(values)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(|error| format!("/bin/sh did not start: {error}"))?;
        let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let name = format!("{hook} {}", command.instance);
        let output = futures::future::join(log(name.clone(), child.stdout.take()), log(name, child.stderr.take()));
        let output = tokio::spawn(output);
        let status = tokio::time::timeout(command.timeout.unsigned_abs(), child.wait())
            .await
            .map_err(|_| format!("it was killed after {} (--hook-timeout)", format_duration(command.timeout)))?
            .map_err(|error| error.to_string())?;
        // What it left running on purpose stays, and may keep the pipes open.
        group.0 = None;
        let _ = tokio::time::timeout(std::time::Duration::from_millis(200), output).await;
        match (status.code(), status.signal()) {
            (Some(0), _) => Ok(()),
            (Some(code), _) => Err(format!("it exited with {code}")),
            (None, signal) => Err(format!("signal {} killed it", signal.unwrap_or_default())),
        }
    }
}

/// Logs the first lines, and reads the rest to the end so that the command never blocks on a full pipe.
async fn log(name: String, output: Option<impl AsyncRead + Unpin>) {
    let Some(mut output) = output.map(BufReader::new) else { return };
    for _ in 0..LINES_LOGGED {
        let mut line = Vec::new();
        if !matches!((&mut output).take(LONGEST_LINE).read_until(b'\n', &mut line).await, Ok(1..)) {
            return;
        }
        tracing::info!("{}", printable(&format!("{name}: {}", String::from_utf8_lossy(&line).trim_end())));
    }
    let _ = tokio::io::copy(&mut output, &mut tokio::io::sink()).await;
}
