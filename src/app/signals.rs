//! The signals that stop a command. They are caught, so that a runner can record its stop and kill its hooks,
//! which run in process groups of their own and would otherwise outlive it.

use std::process::{Command, Stdio};

use futures::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::failure::{Exit, Failure};

/// How long a runner has to record its stop. The shared journal may be away.
pub const STOP_PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Option<Signal>,
}

impl Signals {
    /// SIGINT, SIGTERM and SIGHUP. A SIGHUP that is ignored, as under `nohup`, stays so.
    pub fn catch() -> Result<Self, Failure> {
        let hangup = if is_hangup_ignored() { None } else { Some(listen(SignalKind::hangup())?) };
        Ok(Self { hangup, ..Self::without_hangup()? })
    }

    /// For the daemon, to which SIGHUP means "reload".
    pub fn without_hangup() -> Result<Self, Failure> {
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: None,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            // A terminal that closes sends it twice, and the second must not pass for an impatient user.
            Some(_) = OptionFuture::from(self.hangup.as_mut().map(Signal::recv)) => self.hangup = None,
        }
    }

    pub async fn or_stop<T>(&mut self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        tokio::select! {
            result = work => result,
            () = self.next() => Err(interrupted()),
        }
    }
}

pub fn listen(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(|error| Failure::error(format!("cannot catch signals: {error}")))
}

/// Asking the kernel needs unsafe code. But a child inherits an ignored signal, and so survives its own SIGHUP.
fn is_hangup_ignored() -> bool {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "kill -s HUP $$"]).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}

pub fn interrupted() -> Failure {
    Failure::new(Exit::Stopped, "interrupted; the same command goes on from here")
}
