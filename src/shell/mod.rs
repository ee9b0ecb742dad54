//! Runs the user's hooks and validation command.
//!
//! A command's text may hold a secret, so the journal has only its digest, and the text is kept in a private file
//! beside it. Each command gets a process group of its own, which is killed at its timeout or when the runner stops.

mod output;

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Instant;
use std::{fs, io};

use async_trait::async_trait;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, test_kill_process_group, waitpid};

use self::output::Output;
pub use self::output::output_file;
use crate::ports::Shell;
use crate::roll::action::{Call, RoleScriptRun, ScriptRun};
use crate::roll::hooks::Script;
use crate::roll::ids::{ClusterName, RollId};
use crate::roll::strategy::Strategy;
use crate::roll::time::{Duration, format_duration};

pub struct Sh {
    cluster: ClusterName,
    journal: PathBuf,
    folder: PathBuf,
}

/// For a connection that only reads.
pub struct NoShell;

#[async_trait(?Send)]
impl Shell for NoShell {
    async fn run(&self, _: &RollId, _: &ScriptRun) -> Result<(), String> {
        Err("this process runs no commands".to_owned())
    }

    async fn run_before_role(&self, _: &RollId, _: &RoleScriptRun) -> Result<(), String> {
        Err("this process runs no commands".to_owned())
    }
}

/// A `--before-role` command may be Terraform, which must release the lock on its state before it dies.
const ROLE_COMMAND_GRACE: std::time::Duration = std::time::Duration::from_secs(10);

/// When dropped, kills a command together with whatever it started.
struct ProcessGroup {
    leader: Option<Pid>,
    /// How long it gets between SIGTERM and SIGKILL.
    grace: Option<std::time::Duration>,
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let Some(leader) = self.leader else { return };
        // This blocks the runner, which does nothing else while that command runs, and is now stopping.
        if let Some(grace) = self.grace.filter(|_| kill_process_group(leader, Signal::TERM).is_ok()) {
            let began = Instant::now();
            while began.elapsed() < grace {
                // A leader that nobody has waited for still counts as a member of its group.
                let _ = waitpid(Some(leader), WaitOptions::NOHANG);
                if test_kill_process_group(leader).is_err() {
                    return;
                }
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
        }
        let _ = kill_process_group(leader, Signal::KILL);
    }
}

impl Sh {
    pub fn new(cluster: &ClusterName, journal: &Path) -> Self {
        Self { cluster: cluster.clone(), journal: journal.to_owned(), folder: journal.join("commands") }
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
    pub fn text_of(&self, script: &Script) -> Result<String, String> {
        let is_digest = script.digest.bytes().all(|byte| byte.is_ascii_hexdigit());
        let stored = is_digest.then(|| fs::read_to_string(self.folder.join(&script.digest)).ok()).flatten();
        let text = stored.filter(|text| Script::new(text) == *script);
        text.ok_or_else(|| "its text is not on this machine; pass the flag or the file with it again".to_owned())
    }

    /// The output of a command that fails is kept in a file.
    async fn execute(
        &self,
        call: Call,
        script: &Script,
        timeout: Duration,
        values: &[(&str, &str)],
    ) -> Result<(), String> {
        let output = Output::new(call.script_name().unwrap_or_default());
        let grace = matches!(call, Call::BeforeRole(_)).then_some(ROLE_COMMAND_GRACE);
        let result = self.wait_for(script, (timeout, grace), values, &output).await;
        if let Err(error) = output.keep_if(result.is_err(), &self.journal) {
            tracing::warn!("cannot keep the output of {call}: {error}");
        }
        result
    }

    async fn wait_for(
        &self,
        script: &Script,
        (timeout, grace): (Duration, Option<std::time::Duration>),
        values: &[(&str, &str)],
        output: &Output,
    ) -> Result<(), String> {
        let mut child = tokio::process::Command::new("/bin/sh")
            .args(["-c", &self.text_of(script)?])
            .env("NODEROLL_CLUSTER", &*self.cluster)
            .envs(values.iter().copied())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(|error| format!("/bin/sh did not start: {error}"))?;
        let mut group = ProcessGroup { leader: child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)), grace };
        let (stdout, stderr) = (output.clone().read(child.stdout.take()), output.clone().read(child.stderr.take()));
        let reading = tokio::spawn(futures::future::join(stdout, stderr));
        let status = tokio::time::timeout(timeout.unsigned_abs(), child.wait())
            .await
            .map_err(|_| format!("it was killed after {} (--hook-timeout)", format_duration(timeout)))?
            .map_err(|error| error.to_string())?;
        // What it left running on purpose stays, and may keep the pipes open.
        group.leader = None;
        let _ = tokio::time::timeout(std::time::Duration::from_millis(200), reading).await;
        match (status.code(), status.signal()) {
            (Some(0), _) => Ok(()),
            (Some(code), _) => Err(format!("it exited with {code}")),
            (None, signal) => Err(format!("signal {} killed it", signal.unwrap_or_default())),
        }
    }
}

#[async_trait(?Send)]
impl Shell for Sh {
    async fn run(&self, roll: &RollId, command: &ScriptRun) -> Result<(), String> {
        let (hook, node) = (command.point.to_string(), command.node.as_deref().unwrap_or_default());
        let values = [
            ("NODEROLL_ROLL", &**roll),
            ("NODEROLL_HOOK", &hook),
            ("NODEROLL_REPLACEMENT", command.replacement.as_deref().unwrap_or_default()),
            // As upgrade-manager names them.
            ("ASG_NAME", &command.group),
            ("INSTANCE_ID", &command.instance),
            ("INSTANCE_NAME", node),
        ];
        let call = Call::RunScript(command.instance.clone(), command.point);
        self.execute(call, &command.script, command.timeout, &values).await
    }

    async fn run_before_role(&self, roll: &RollId, command: &RoleScriptRun) -> Result<(), String> {
        let role = command.role.to_string();
        let values = [("NODEROLL_ROLL", &**roll), ("NODEROLL_HOOK", "before-role"), ("NODEROLL_ROLE", &role)];
        self.execute(Call::BeforeRole(command.role), &command.script, command.timeout, &values).await
    }
}
