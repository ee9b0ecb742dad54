//! The benchmark at scale: the real runner and a real journal on the simulator. `tests/run bench` runs it.
//!
//! It lives among the tests because the crate exports nothing. It judges no time, and prints JSON.

mod bound;
mod network;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::json;
use tracing::span::Id;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

use self::network::{LONGEST_LAG, Lifelike};
use crate::app::connect::simulated_ports;
use crate::journal::{Folder, Store};
use crate::ports::{AppendError, Clock, Cloud, Cluster, Holder, Journal};
use crate::roll::admit::Resumption;
use crate::roll::estimate::extra_instance_hours;
use crate::roll::event::{Access, Entry, Event};
use crate::roll::fleet::Role;
use crate::roll::plan::{Planner, scope};
use crate::roll::selection::Selection;
use crate::roll::state::Status;
use crate::roll::strategy::Strategy;
use crate::roll::time::Timestamp;
use crate::roll::world::{CloudScope, OwnHost};
use crate::runner::{Board, Runner};
use crate::sim::Sim;
use crate::sim::blueprint::{Blueprint, GroupSpec, Timings, Workload};
use crate::sim::world::World;

const GROUP_SIZE: u32 = 50;
const PODS_PER_NODE: u32 = 30;
const TIMINGS: Timings = Timings {
    launch: 15.0,
    boot: 20.0,
    join: 90.0,
    ready: 30.0,
    pod_start: 10.0,
    pod_stop: 20.0,
    deregistration: 0.0,
    termination_hook: 0.0,
    shutdown: 40.0,
    notice: 40.0,
    lease: 10.0,
};

fn setting<T: std::str::FromStr<Err: std::fmt::Debug>>(name: &str) -> T {
    std::env::var(format!("NODEROLL_BENCH_{name}")).expect("run this with tests/run bench").parse().unwrap()
}

/// Besides the workers, a bastion and three control-plane members. Each app has 100 pods and a budget of 25.
fn cluster(nodes: u32) -> (Rc<Sim>, Rc<Lifelike>) {
    let mut blueprint = Blueprint::kops(0);
    blueprint.groups.truncate(4);
    blueprint
        .groups
        .extend((0..nodes / GROUP_SIZE).map(|nth| GroupSpec::new(&format!("nodes-{nth:03}"), Role::Node, GROUP_SIZE)));
    blueprint.groups.iter_mut().for_each(|group| group.timings = TIMINGS);
    blueprint.workloads.truncate(1);
    blueprint
        .workloads
        .extend((0..nodes * PODS_PER_NODE / 100).map(|nth| Workload::new(&format!("app-{nth}"), 100, Some(25))));
    let mut world = World::new(&blueprint, "2030-01-01T00:00:00Z".parse().unwrap());
    world.feed.memory = Some(LONGEST_LAG);
    let network = Rc::new(Lifelike::new(blueprint.groups.len()));
    (Rc::new(Sim::new(world, network.clone())), network)
}

fn strategy() -> Strategy {
    let max_draining = Some(setting("DRAINING")).filter(|most| *most > 0);
    let mut strategy = Strategy { parallel_groups: setting("PARALLEL"), max_draining, ..Strategy::default() };
    strategy.rules.max_surge = setting("SURGE");
    strategy
}

#[derive(Clone, Default)]
struct DecisionTimes(Arc<Mutex<(Option<Instant>, Vec<f32>)>>);

impl Layer<Registry> for DecisionTimes {
    fn on_enter(&self, _: &Id, _: Context<'_, Registry>) {
        self.0.lock().unwrap().0 = Some(Instant::now());
    }

    fn on_exit(&self, _: &Id, _: Context<'_, Registry>) {
        let (entered, times) = &mut *self.0.lock().unwrap();
        times.push(entered.unwrap().elapsed().as_secs_f32() * 1000.0);
    }
}

/// Ends the run, as a crash would, at the first attempt once `limit` events are stored.
struct Counted {
    store: Store,
    events: usize,
    limit: usize,
    seconds: f64,
}

#[async_trait::async_trait(?Send)]
impl Journal for Counted {
    async fn append(&mut self, entries: &[Entry]) -> Result<(), AppendError> {
        let start = Instant::now();
        self.store.append(entries).await?;
        (self.events, self.seconds) = (self.events + entries.len(), self.seconds + start.elapsed().as_secs_f64());
        let acts = entries.iter().any(|entry| matches!(entry.event, Event::Attempted { .. }));
        if acts && self.events >= self.limit { Err(AppendError::Failed("enough".into())) } else { Ok(()) }
    }
}

/// One process, from opening the journal on.
async fn run(sim: &Rc<Sim>, folder: &Folder, limit: usize) -> (Board, Counted) {
    let (store, roll) = Store::open(folder.try_lock().unwrap().unwrap()).unwrap();
    let cloud = sim.read(&CloudScope::default()).await.unwrap();
    let opening = roll
        .as_ref()
        .map(|roll| vec![Resumption::by("bench".into()).event(roll, &cloud.fleet, strategy())])
        .unwrap_or_else(|| {
            let (view, selection, strategy, paces) =
                (sim.cache().unwrap(), &Selection::default(), &strategy(), &Default::default());
            let planner = Planner {
                cluster: &folder.cluster,
                cloud: &cloud,
                view: Some(&view),
                selection,
                strategy,
                paces,
                now: sim.now(),
            };
            planner.opening(&planner.plan(), "bench".into(), None, Access::default())
        });
    let ports = simulated_ports(sim);
    let (board, mut journal) =
        (RefCell::new(Board { roll, ..Board::default() }), Counted { store, events: 0, limit, seconds: 0.0 });
    let (holder, (_orders, mut inbox)) =
        (Holder { roll: "bench".into(), runner: "bench".into() }, tokio::sync::mpsc::unbounded_channel());
    let _ = Runner::new(&ports, &mut journal, &board, holder, OwnHost::default()).run(opening, &mut inbox).await;
    (board.into_inner(), journal)
}

/// On the disk that holds the build, since a temporary folder may be in memory.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap()
}

fn peak_kilobytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[tokio::test(start_paused = true)]
#[ignore = "a benchmark"]
async fn whole_roll() {
    let (nodes, memory_before, times) = (setting::<u32>("NODES"), peak_kilobytes(), DecisionTimes::default());
    let _timing = tracing::subscriber::set_default(Registry::default().with(times.clone()));
    let (sim, network) = cluster(nodes);
    // The first list is no part of an update's cost.
    drop(sim.cache());
    let recommended = recommended_flags(&sim).await;
    let (root, start) = (scratch(), Instant::now());
    let (board, journal) = run(&sim, &Folder::of(root.path(), &"bench".into()), usize::MAX).await;
    let (real, memory, roll) = (start.elapsed().as_secs_f64(), peak_kilobytes() - memory_before, board.roll.unwrap());
    assert_eq!((roll.status(), roll.halt()), (Status::Completed, None));
    let (took, bound) =
        (roll.last_event.duration_since(roll.started).as_secs_f64(), bound::bound(&sim.world(), &strategy()));
    let mut times = times.0.lock().unwrap().1.clone();
    times.sort_by(f32::total_cmp);
    let calls_per_minute = |calls: usize| 60.0 * calls as f64 / took;
    let figures = json!({
        "seconds": took,
        "over_bound": took / bound,
        "peak_extra_instances": network.meter.peak_extra.get(),
        "extra_instance_hours": extra_instance_hours(&roll),
        "real_seconds": real,
        "journal_seconds": journal.seconds,
        "real_ms_per_update": 1000.0 * real / roll.updates.len() as f64,
        "recommended": recommended,
        "decisions": times.len(),
        "decision_ms_p50": times[times.len() / 2],
        "decision_ms_most": times[times.len() - 1],
        "decision_ms_p99": times[times.len() * 99 / 100],
        "kb_per_node": memory / f64::from(nodes),
        "events": journal.events,
        "evictions_per_pod": network.meter.evictions.get() as f64 / f64::from(nodes * PODS_PER_NODE + 2),
        "aws_reads": network.aws_reads.get(),
        "aws_writes": network.aws_writes.get(),
        "aws_calls_per_minute": calls_per_minute(network.aws_reads.get() + network.aws_writes.get()),
        "progress": progress(&sim.world(), roll.started),
    });
    println!("\n{figures}");
}

#[tokio::test(start_paused = true)]
#[ignore = "a benchmark"]
async fn roll_in_batches() {
    let (sim, _) = cluster(setting("NODES"));
    let began = sim.now();
    bound::roll_in_batches(&sim, &strategy()).await;
    let world = sim.world();
    let took = world.now.duration_since(began).as_secs_f64();
    let over_bound = took / bound::bound(&world, &strategy());
    println!("\n{}", json!({"seconds": took, "over_bound": over_bound, "progress": progress(&world, began)}));
}

/// What `plan` would recommend in place of these settings.
async fn recommended_flags(sim: &Sim) -> Option<String> {
    let (selection, view) = (&Selection::default(), sim.cache().unwrap());
    let fleet = sim.read(&CloudScope::default()).await.unwrap().fleet;
    let cloud = &sim.read(&scope(&fleet, selection)).await.unwrap();
    let (cluster, strategy, paces) = (&"bench".into(), &strategy(), &Default::default());
    let planner = Planner { cluster, cloud, view: Some(&view), selection, strategy, paces, now: sim.now() };
    planner.recommend(&planner.plan()).map(|recommendation| recommendation.flags)
}

/// After how many seconds each hundredth of the old instances had been terminated.
fn progress(world: &World, began: Timestamp) -> Vec<i64> {
    let mut ends = Vec::from_iter(world.machines.iter().filter_map(|machine| machine.doomed));
    ends.sort_unstable();
    (1..=100).map(|percent| ends[percent * ends.len() / 100 - 1].duration_since(began).as_secs()).collect()
}

#[tokio::test(start_paused = true)]
#[ignore = "a benchmark"]
async fn start_on_a_long_journal() {
    let ((sim, _), root) = (cluster(setting("NODES")), scratch());
    let folder = Folder::of(root.path(), &"bench".into());
    let (board, Counted { events, store, .. }) = run(&sim, &folder, 100_000).await;
    assert_eq!(board.roll.unwrap().status(), Status::Running, "the roll ended before it had enough events");
    drop(store);

    let start = Instant::now();
    let (_, resumed) = run(&sim, &folder, 0).await;
    assert!(resumed.events > 0);
    println!("\n{}", json!({"events": events, "seconds_to_first_action": start.elapsed().as_secs_f64()}));
}
