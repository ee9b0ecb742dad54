//! `rehearse`: the real runner and decider, on a simulated copy of the cluster.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use schemars::JsonSchema;
use serde::Serialize;
use tracing::subscriber::NoSubscriber;

use super::output::print;
use super::render::Page;
use super::request::Request;
use crate::app::connect::simulated_ports;
use crate::app::failure::{Exit, Failure};
use crate::app::journals::Journals;
use crate::app::planning::{Draft, make_plan};
use crate::config::StrategyFlags;
use crate::ports::{AppendError, Clock, Cloud, Cluster, Holder, Journal};
use crate::roll::estimate::extra_instance_hours;
use crate::roll::event::{Access, Entry, State};
use crate::roll::finding::{Finding, abridged};
use crate::roll::halt::Cause;
use crate::roll::ids::{ClusterName, GroupName};
use crate::roll::pace::Source;
use crate::roll::plan::Planner;
use crate::roll::remedy::advice;
use crate::roll::selection::Selection;
use crate::roll::strategy::Strategy;
use crate::roll::time::{Duration, Timestamp, format_duration};
use crate::roll::world::{CloudScope, OwnHost};
use crate::runner::{Board, Runner};
use crate::sim::{Meter, Original, Sim};

/// A wait with no limit would never end the rehearsal.
const LONGEST_WAIT: Duration = Duration::from_hours(6);

#[derive(Serialize, JsonSchema)]
pub struct Rehearsal<'a> {
    cluster: &'a ClusterName,
    updates: usize,
    /// The first is with the settings as given.
    runs: Vec<Run>,
    /// With the flags that `plan` recommends. Absent if it has none, or if they turn out no faster than those given.
    recommended: Option<Run>,
    timings: Vec<Timing<'a>>,
    /// Why the real cluster does not validate now.
    problems: Vec<String>,
    blockers: &'a [Finding],
}

#[derive(Serialize, JsonSchema)]
struct Run {
    settings: String,
    /// Until the end, or the stall.
    seconds: i64,
    replaced: usize,
    peak_extra_instances: u64,
    extra_instance_hours: f64,
    pod_moves: u64,
    stall: Option<Stall>,
}

#[derive(Serialize, JsonSchema)]
struct Stall {
    cause: Cause,
    message: String,
    remedy: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct Timing<'a> {
    group: &'a GroupName,
    instance_group: &'a str,
    boot_seconds: i64,
    drain_seconds: i64,
    source: Source,
}

struct NoJournal;

#[async_trait::async_trait(?Send)]
impl Journal for NoJournal {
    async fn append(&mut self, _: &[Entry]) -> Result<(), AppendError> {
        Ok(())
    }
}

pub async fn run(
    journals: &Journals,
    request: &Request,
    variations: &[(String, StrategyFlags)],
) -> Result<Exit, Failure> {
    let given = request.settings.strategy(&Strategy::default())?;
    let mut strategies = vec![("as given".to_owned(), given.clone())];
    for (name, flags) in variations {
        let mut settings = crate::config::Settings::default();
        settings.flags.strategy = flags.clone();
        strategies.push((name.clone(), settings.strategy(&given)?));
    }
    let draft = make_plan(
        &request.connect().await?,
        &request.settings,
        &request.paces(journals).await,
        "a rehearsal".into(),
        true,
    )
    .await?;
    let plan = &draft.plan;
    let timings = plan.groups.iter().filter(|group| group.stale > 0).map(|group| Timing {
        group: &group.name,
        instance_group: &group.instance_group,
        boot_seconds: group.pace.boot.as_secs(),
        drain_seconds: group.pace.drain.as_secs(),
        source: group.pace.source,
    });
    let runs: Vec<Run> =
        strategies.into_iter().map(|(name, strategy)| play(&draft, name, strategy)).collect::<Result<_, _>>()?;
    let recommended = plan.recommendation.as_ref().map(|it| play(&draft, it.flags.clone(), it.strategy.clone()));
    let is_better = |run: &Run| run.stall.is_none() && runs.first().is_some_and(|given| run.seconds < given.seconds);
    let rehearsal = Rehearsal {
        cluster: &request.cluster,
        updates: plan.updates.len(),
        recommended: recommended.transpose()?.filter(is_better),
        runs,
        timings: timings.collect(),
        problems: draft.problems(),
        blockers: &plan.blockers,
    };
    print(request.format, &rehearsal, render)?;
    request.mention_unfinished_roll(journals).await;
    let would_stop = !plan.blockers.is_empty() || rehearsal.runs.first().is_some_and(|run| run.stall.is_some());
    Ok(if would_stop { Exit::Refused } else { Exit::Done })
}

/// On a thread of its own, whose clock is virtual and whose log is off.
fn play(draft: &Draft, settings: String, mut strategy: Strategy) -> Result<Run, Failure> {
    strategy.pause_after.clear();
    strategy.before_role = None;
    strategy.validation_timeout = strategy.validation_timeout.min(LONGEST_WAIT);
    for rules in strategy.groups.values_mut().chain([&mut strategy.rules]) {
        rules.drain_timeout = rules.drain_timeout.min(LONGEST_WAIT);
        rules.readiness_gates.clear();
    }
    let in_virtual_time = || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .map_err(Failure::error)?;
        tracing::subscriber::with_default(NoSubscriber::new(), || {
            runtime.block_on(simulate(draft, settings, &strategy))
        })
    };
    std::thread::scope(|scope| scope.spawn(in_virtual_time).join())
        .unwrap_or_else(|_| Err(Failure::error("the simulator failed")))
}

async fn simulate(draft: &Draft, settings: String, strategy: &Strategy) -> Result<Run, Failure> {
    let view = draft.cluster_read.as_ref().map(|(view, _)| &**view);
    let original = Original { plan: &draft.plan, cloud: &draft.cloud, view, facts: &draft.facts };
    let meter = Rc::new(Meter::default());
    let sim = Rc::new(Sim::new(original.copy(Timestamp::now()), meter.clone()));
    let cloud = sim.read(&CloudScope::default()).await.map_err(Failure::error)?;
    let opening = {
        let (view, selection, paces) = (sim.cache().ok(), &Selection::default(), &BTreeMap::new());
        let planner = Planner {
            cluster: &draft.plan.cluster,
            cloud: &cloud,
            view: view.as_deref(),
            selection,
            strategy,
            paces,
            now: sim.now(),
        };
        planner.opening(&planner.plan(), "a rehearsal".into(), None, Access::default())
    };
    let (ports, board, mut journal) = (simulated_ports(&sim), RefCell::new(Board::default()), NoJournal);
    let holder = Holder { roll: "rehearsal".into(), runner: String::new() };
    let (_orders, mut inbox) = tokio::sync::mpsc::unbounded_channel();
    Runner::new(&ports, &mut journal, &board, holder, OwnHost::default()).run(opening, &mut inbox).await?;
    let roll = board.into_inner().roll.ok_or_else(|| Failure::error("the simulated roll did not begin"))?;
    Ok(Run {
        settings,
        seconds: roll.last_event.duration_since(roll.started).as_secs(),
        replaced: roll.updates.values().filter(|update| update.state() == State::Done).count(),
        peak_extra_instances: meter.peak_extra.get(),
        extra_instance_hours: extra_instance_hours(&roll),
        pod_moves: meter.evictions.get(),
        stall: roll.halt().map(|halt| Stall {
            cause: halt.cause,
            message: halt.message.clone(),
            remedy: advice(&roll, halt),
        }),
    })
}

fn render(rehearsal: &Rehearsal<'_>) -> String {
    let mut page = Page::default();
    let spelled = |seconds| format_duration(Duration::from_secs(seconds));
    page.line(format!(
        "Rehearsal of {}, on a simulated copy. Nothing was changed. To replace: {}.",
        rehearsal.cluster, rehearsal.updates
    ));
    let recommended = rehearsal.recommended.as_ref().map(|run| ("recommended", run));
    page.table(
        ["SETTINGS", "DURATION", "PEAK EXTRA", "EXTRA HOURS", "POD MOVES", "OUTCOME"],
        rehearsal.runs.iter().map(|run| (&*run.settings, run)).chain(recommended).map(|(settings, run)| {
            let outcome = run
                .stall
                .as_ref()
                .map_or("completes".to_owned(), |_| format!("stalls after {} instances", run.replaced));
            [
                settings.to_owned(),
                spelled(run.seconds),
                run.peak_extra_instances.to_string(),
                format!("{:.1}", run.extra_instance_hours),
                run.pod_moves.to_string(),
                outcome,
            ]
        }),
    );
    page.section(
        "Recommended, as the fastest with no more nodes draining at once",
        recommended.map(|(_, run)| &run.settings),
    );
    page.table(
        ["GROUP", "BOOT", "DRAIN", "BOOT TIME FROM"],
        rehearsal.timings.iter().map(|timing| {
            [
                timing.instance_group.to_owned(),
                spelled(timing.boot_seconds),
                spelled(timing.drain_seconds),
                timing.source.to_string(),
            ]
        }),
    );
    let stalls = rehearsal.runs.iter().filter_map(|run| Some((&run.settings, run.stall.as_ref()?)));
    page.section("Stalls", stalls.map(|(settings, stall)| format!("{settings}: {}. {}.", stall.message, stall.remedy)));
    page.section("The real cluster does not validate now, and the roll would wait for it", &rehearsal.problems);
    page.section("Blockers", abridged(rehearsal.blockers));
    page.text()
}
