//! Whether a runner on another machine is alive. Clocks cannot be compared, so its Lease is watched for a renewal.

use std::time::Duration;

use rustix::process::{Pid, test_kill_process};
use tokio::time::{Instant, sleep};

use super::connect::kube_source;
use crate::config::AccessFlags;
use crate::kubernetes::Direct;
use crate::ports::{Holder, LEASE_DURATION};
use crate::roll::event::Access;
use crate::roll::read::ReadError;
use crate::roll::state::Roll;

const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

pub enum Liveness {
    Alive(Holder),
    /// With the holder that its Lease still names, if there is a Lease.
    Dead(Option<Holder>),
    /// With why there is no telling.
    Unknown(String),
}

pub async fn connect(flags: &AccessFlags, remembered: &Access) -> Result<Direct, String> {
    Direct::connect(kube_source(flags, remembered)).await
}

/// For a roll that a shared journal shows as running, and that no process on this machine has.
pub async fn of_roll(roll: &Roll, direct: Result<Direct, String>) -> Liveness {
    let liveness = match (&roll.run_by, direct) {
        // A runner that a signal stopped has said so in the journal.
        (None, _) => return Liveness::Dead(None),
        (Some(by), _) if roll.strategy.cloud_only => {
            return Liveness::Unknown(format!("{by} ran it with --cloudonly, which holds no Lease"));
        }
        (_, Err(cause)) => return Liveness::Unknown(format!("its Lease cannot be read: {cause}")),
        (_, Ok(direct)) => of_lease(&direct).await,
    };
    match liveness {
        Liveness::Alive(holder) if holder.roll != roll.id => Liveness::Dead(None),
        other => other,
    }
}

/// A live runner is seen within a few seconds. It takes the Lease's whole duration to know one for dead.
pub async fn of_lease(direct: &Direct) -> Liveness {
    let watch = async {
        let Some(first) = direct.roll_lease().await? else { return Ok(Liveness::Dead(None)) };
        let start = Instant::now();
        while start.elapsed() < LEASE_DURATION.unsigned_abs() && !has_ended_here(&first.holder.runner) {
            sleep(BETWEEN_LOOKS).await;
            match direct.roll_lease().await? {
                Some(lease) if lease == first => {}
                renewed => return Ok(renewed.map_or(Liveness::Dead(None), |lease| Liveness::Alive(lease.holder))),
            }
        }
        Ok(Liveness::Dead(Some(first.holder)))
    };
    watch.await.unwrap_or_else(|error: ReadError| Liveness::Unknown(format!("its Lease cannot be read: {error}")))
}

/// A runner's name has its host and its process id, which spares the wait where the host is this one.
fn has_ended_here(runner: &str) -> bool {
    let pid = runner.split_once(&format!("@{} (pid ", gethostname::gethostname().display()));
    let pid = pid.and_then(|(_, pid)| Pid::from_raw(pid.strip_suffix(')')?.parse().ok().filter(|pid| *pid > 0)?));
    pid.is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}
