//! The demo's cluster. It outlives the process as a list of everything done to it, replayed.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use async_trait::async_trait;

use super::blueprint::{Blueprint, Defect, Timings, Workload};
use super::ports::{Network, Sim};
use super::world::{Effect, World};
use crate::ports::EffectError;
use crate::roll::action::Eviction;
use crate::roll::time::Timestamp;

pub const CLUSTER: &str = "noderoll-demo";
const FILE: &str = "simulated-cluster.jsonl";
const BAD_IMAGE: &str = "bad-image";
const TIMINGS: Timings = Timings {
    launch: 8.0,
    boot: 15.0,
    join: 35.0,
    ready: 12.0,
    pod_start: 5.0,
    pod_stop: 6.0,
    deregistration: 10.0,
    termination_hook: 0.0,
    shutdown: 10.0,
    notice: 20.0,
    lease: 1.0,
};

pub struct Demo {
    file: PathBuf,
}

struct Recorder(RefCell<File>);

#[async_trait(?Send)]
impl Network for Recorder {
    async fn deliver(&self, sim: &Sim, effect: Effect) -> Result<Eviction, EffectError> {
        let mut world = sim.world();
        let line = serde_json::to_string(&(world.now, &effect)).map_err(io::Error::from);
        // The newline goes first, so that a line torn by a crash spoils no other.
        line.and_then(|line| self.0.borrow_mut().write_all(format!("\n{line}").as_bytes()))
            .map_err(|error| EffectError::NotApplied(error.to_string()))?;
        world.apply(&effect)
    }
}

impl Demo {
    /// Simulated seconds in a real one.
    pub const SPEED: u32 = 36;

    pub fn in_folder(folder: &Path) -> Self {
        Self { file: folder.join(FILE) }
    }

    pub fn exists(&self) -> bool {
        self.file.exists()
    }

    pub fn has_bad_image(&self) -> bool {
        fs::read_to_string(&self.file).is_ok_and(|text| text.lines().nth(1) == Some(BAD_IMAGE))
    }

    /// With a bad image, one app crash-loops on every new worker.
    pub fn create(&self, now: Timestamp, has_bad_image: bool) -> io::Result<()> {
        fs::write(&self.file, if has_bad_image { format!("{now}\n{BAD_IMAGE}") } else { now.to_string() })
    }

    /// Brings the cluster back, no earlier than `time`. From here on tokio's clock is virtual.
    pub fn start(&self, time: Option<Timestamp>) -> io::Result<Rc<Sim>> {
        let text = fs::read_to_string(&self.file)?;
        let mut lines = text.lines();
        let mut blueprint = Blueprint::kops(3);
        blueprint.groups.iter_mut().for_each(|group| group.timings = TIMINGS);
        if self.has_bad_image() {
            blueprint
                .workloads
                .push(Workload { defect: Some(Defect::CRASH_LOOP), ..Workload::new("checkout", 6, None) });
        }
        let mut world = World::new(&blueprint, lines.next().unwrap_or_default().parse().map_err(io::Error::other)?);
        for (at, effect) in lines.filter_map(|line| serde_json::from_str::<(Timestamp, Effect)>(line).ok()) {
            world.advance(at);
            let _ = world.apply(&effect);
        }
        time.into_iter().for_each(|time| world.advance(time));
        let recorder = Recorder(RefCell::new(File::options().append(true).open(&self.file)?));
        tokio::time::pause();
        tokio::spawn(pace());
        Ok(Rc::new(Sim::new(world, Rc::new(recorder))))
    }
}

/// Holds virtual time back to `SPEED`. A slow disk then slows the demo, and fails no deadline.
async fn pace() {
    let (start, step) = (std::time::Instant::now(), std::time::Duration::from_millis(500));
    for steps in 1.. {
        tokio::time::sleep(step).await;
        std::thread::sleep((step * steps / Demo::SPEED).saturating_sub(start.elapsed()));
    }
}
