//! The fault campaign: each seed draws a cluster, settings and faults.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use futures::StreamExt;
use futures::channel::mpsc::UnboundedSender;
use futures::future::LocalBoxFuture;

use super::network::Weather;
use super::trial::{End, Trial, on, sleep};
use crate::roll::event::Event;
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::hooks::{Hook, Script};
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, OnDrainTimeout, OnTargetChange, PauseAfter, Rules, Strategy, SurgeBy};
use crate::roll::time::{Duration, Timestamp, after};
use crate::sim::blueprint::{Blueprint, GroupSpec, Workload};

type Tally = BTreeMap<&'static str, u64>;

/// `NODEROLL_SEEDS` is a count, or a range such as `17..18`.
#[test]
fn campaign() {
    let setting = std::env::var("NODEROLL_SEEDS").unwrap_or_else(|_| "1000".into());
    let (first, end) = setting.split_once("..").unwrap_or(("0", &setting));
    let (first, end): (u64, u64) = (first.parse().unwrap(), end.parse().unwrap());
    let (next, tally, failed) = (AtomicU64::new(first), Mutex::new(Tally::new()), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for seed in seeds.take_while(|seed| *seed < end && failed.lock().unwrap().len() < 20) {
                    match catch_unwind(|| run_seed(seed)) {
                        Ok(fired) => fired
                            .into_iter()
                            .for_each(|(fault, count)| *tally.lock().unwrap().entry(fault).or_default() += count),
                        Err(panic) => failed
                            .lock()
                            .unwrap()
                            .push((seed, panic.downcast_ref::<String>().cloned().unwrap_or_default())),
                    }
                }
            });
        }
    });
    tally.lock().unwrap().iter().for_each(|(fault, count)| println!("{count:>10}  {fault}"));
    let failed = failed.into_inner().unwrap();
    for (seed, why) in &failed {
        println!(
            "NODEROLL_SEEDS={seed}..{} cargo test campaign  # {}",
            seed + 1,
            why.lines().next().unwrap_or_default()
        );
    }
    assert!(failed.is_empty(), "{} seeds failed; the commands above replay them", failed.len());
}

/// Each of these met a fault that the first thousand do not.
#[test]
fn seeds_that_are_rare() {
    let gate_starved_of_a_read = 1128;
    let dead_members_behind_a_suspended_health_check = 21843;
    let sole_target_that_turns_healthy = 95985;
    let deregistered_surplus_that_must_stay = 96505;
    for seed in [
        gate_starved_of_a_read,
        dead_members_behind_a_suspended_health_check,
        sole_target_that_turns_healthy,
        deregistered_surplus_that_must_stay,
    ] {
        run_seed(seed);
    }
}

fn run_seed(seed: u64) -> Tally {
    let mut rng = Rng::with_seed(seed);
    let blueprint = draw_cluster(seed, &mut rng);
    on(&blueprint, async |trial| {
        draw_settings(trial, &blueprint, &mut rng);
        sleep(30.0).await;
        endure(trial, &blueprint, rng).await;
        trial.network.tally.take()
    })
}

fn draw_cluster(seed: u64, rng: &mut Rng) -> Blueprint {
    let mut groups = Vec::new();
    if rng.u8(..3) > 0 {
        groups.extend((0..rng.u8(..3)).map(|nth| GroupSpec::new(&format!("bastions-{nth}"), Role::Bastion, 1)));
        let (count, size) = rng.choice([(1, 1), (3, 1), (3, 1), (1, 3)]).unwrap();
        groups.extend((0..count).map(|nth| GroupSpec::new(&format!("control-plane-{nth}"), Role::ControlPlane, size)));
        groups.extend((rng.u8(..6) == 0).then(|| GroupSpec::new("apiservers", Role::ApiServer, 2)));
    }
    for nth in 0..rng.u8(1..=3) {
        let size = rng.u32(if nth == 0 { 2..=5 } else { 0..=3 });
        groups.push(GroupSpec {
            leeway: rng.u32(..3),
            zones: rng.u32(1..=3),
            ..GroupSpec::new(&format!("nodes-{nth}"), Role::Node, size)
        });
    }
    for group in &mut groups {
        group.up_to_date = if rng.u8(..4) == 0 { rng.u32(..=group.size) } else { 0 };
        // A worker that is a load balancer's only target cannot surge.
        group.has_balancer = rng.u8(..3) == 0 && (group.role.is_serial() || group.size >= group.leeway + 2);
        group.has_controller = group.has_balancer && group.role == Role::Node && rng.u8(..3) == 0;
        group.obeys_balancer_health = group.has_balancer && !group.has_controller && rng.bool();
        group.timings.boot *= rng.choice([1.0, 1.0, 1.0, 8.0]).unwrap();
        group.timings.termination_hook = rng.choice([0.0, 0.0, 0.0, 20.0]).unwrap();
    }
    let workloads = vec![
        Workload { cluster_critical: true, ..Workload::new("dns", 2, Some(1)) },
        Workload {
            has_volume: rng.bool(),
            ..Workload::new("web", rng.u32(..6), rng.choice([None, Some(1), Some(2)]).unwrap())
        },
    ];
    Blueprint { seed, groups, workloads }
}

fn draw_settings(trial: &Trial, blueprint: &Blueprint, rng: &mut Rng) {
    use Amount::{Count, Percent};
    let budgets = [
        (Count(1), None),
        (Count(0), None),
        (Count(2), None),
        (Count(1), Some(Count(1))),
        (Count(0), Some(Percent(50))),
        (Percent(200), Some(Count(0))),
    ];
    let (max_surge, max_unavailable) = rng.choice(budgets).unwrap();
    *trial.strategy() = Strategy {
        rules: Rules {
            max_surge,
            max_unavailable,
            drain_timeout: Duration::from_mins(3),
            on_drain_timeout: rng
                .choice([OnDrainTimeout::Halt, OnDrainTimeout::Halt, OnDrainTimeout::Skip, OnDrainTimeout::Force])
                .unwrap(),
            surge_by: if rng.u8(..3) == 0 { SurgeBy::Grow } else { SurgeBy::Standby },
            hooks: [Hook::BeforeDrain, Hook::AfterDrain, Hook::AfterTerminate]
                .into_iter()
                .filter(|_| rng.u8(..8) == 0)
                .map(|hook| (hook, Script::new("true")))
                .collect(),
            ..Rules::default()
        },
        parallel_groups: rng.u32(1..=2),
        settle: Duration::from_secs(rng.choice([0, 3, 10]).unwrap()),
        validation_timeout: Duration::from_mins(3),
        on_target_change: if rng.bool() { OnTargetChange::Halt } else { OnTargetChange::Follow },
        pause_after: [PauseAfter::Canary, PauseAfter::Group, PauseAfter::Role]
            .into_iter()
            .filter(|_| rng.u8(..10) == 0)
            .collect(),
        cloud_only: rng.u8(..25) == 0,
        max_total_surge: (rng.u8(..8) == 0).then_some(1),
        validation_command: (rng.u8(..10) == 0).then(|| Script::new("true")),
        ..Strategy::default()
    };
    let mut selection = trial.selection.borrow_mut();
    selection.force = rng.u8(..12) == 0;
    if rng.u8(..5) == 0 {
        selection.instance_groups =
            blueprint.groups.iter().filter(|_| rng.bool()).map(|group| group.name.clone()).collect();
    }
    (0..blueprint.groups.len()).filter(|_| rng.u8(..6) == 0).for_each(|group| trial.suspend_rebalancing(group));
    let machines = trial.world().machines.len();
    (0..machines).filter(|_| rng.u8(..12) == 0).for_each(|machine| trial.shield(machine));

    let mut sometimes = |fault, most: f64| {
        let amount = if rng.u8(..3) == 0 { rng.f64() * most } else { 0.0 };
        if amount > 0.0 {
            trial.network.count(fault);
        }
        amount
    };
    trial.network.weather.replace(Weather {
        cloud_lag: sometimes("seeds whose AWS pages lag and go backwards", 9.0),
        watch_lag: sometimes("seeds whose watch cache lags", 8.0),
        repeats_entries: sometimes("seeds with repeated entries", 1.0) > 0.0,
        throttling: sometimes("seeds with throttling", 0.4),
        lost_replies: sometimes("seeds with lost replies", 0.8),
        lost_requests: sometimes("seeds with lost requests", 0.3),
        ..Weather::default()
    });
    trial
        .network
        .sharing
        .is_on
        .set(sometimes("seeds with a shared journal, where each crash also loses the disk", 1.0) > 0.0);
}

/// Faults strike until the calm. The operator keeps resuming, and after the calm the roll must end.
async fn endure(trial: &Trial, blueprint: &Blueprint, mut rng: Rng) {
    let span = 25.0 * blueprint.groups.iter().map(|group| f64::from(group.size)).sum::<f64>();
    let calm = Cell::new(None);
    let strikes: Vec<_> = (0..rng.u8(..10)).map(|_| (rng.f64() * span, rng.fork())).collect();
    let storm = async {
        let strike = async |(at, rng)| {
            sleep(at).await;
            trial.strike(rng).await;
        };
        futures::future::join_all(strikes.into_iter().map(&strike)).await;
        sleep(span / 4.0).await;
        trial.heal();
        calm.set(Some(trial.now()));
        std::future::pending().await
    };
    let (frozen, thawing) = futures::channel::mpsc::unbounded();
    let thawing = thawing.for_each_concurrent(None, async |(seconds, process): Frozen<'_>| {
        sleep(seconds).await;
        process.await;
        calm.update(|calm| calm.map(|_| trial.now()));
    });
    let operator = async {
        let status = tokio::select! {
            biased;
            status = operate(trial, &calm, frozen, rng) => status,
            status = storm => status,
        };
        trial.heal();
        (status, trial.now())
    };
    let ((status, now), ()) = futures::future::join(operator, thawing).await;
    trial.network.crash_at.set(None);
    trial.network.count(if status == Status::Completed { "(rolls completed)" } else { "(rolls aborted)" });
    // A template that moved in the last moments is the next roll's business.
    let changed = trial.network.referee.borrow().changes.last().map(|change| change.0);
    let overtaken = changed.is_some_and(|at| now < after(at, Duration::from_secs(15)));
    let amnesia = trial.network.referee.borrow().amnesia;
    if status == Status::Completed && !overtaken && !amnesia {
        trial.assert_rolled().await
    } else {
        trial.assert_tidy().await
    }
}

/// A process, and how many seconds it stays frozen.
type Frozen<'a> = (f64, LocalBoxFuture<'a, End>);

async fn operate<'a>(
    trial: &'a Trial,
    calm: &Cell<Option<Timestamp>>,
    frozen: UnboundedSender<Frozen<'a>>,
    mut rng: Rng,
) -> Status {
    let (mut consents, is_shared) = (0, trial.network.sharing.is_on.get());
    loop {
        let before = trial.latest();
        if let Some(roll) = before.as_ref().filter(|roll| roll.status().is_final()) {
            if roll.given_up.is_empty() {
                return roll.status();
            }
            trial.abort().await;
        }
        // Deadlines from the storm stand after a crash, so only a run that renews them must succeed.
        let renewed = before.is_none_or(|roll| !roll.status().is_active());
        let excuseless = renewed && calm.get().is_some_and(|since| after(since, Duration::from_mins(1)) < trial.now());
        let end = trial.run_or_freeze().await.unwrap_or_else(|process| {
            frozen.unbounded_send((rng.f64() * rng.choice([4.0, 30.0, 300.0]).unwrap(), process)).unwrap();
            End::Displaced
        });
        match end {
            End::NothingToDo => return Status::Completed,
            End::Displaced => assert!(is_shared, "displaced, with no other runner"),
            _ if trial.latest().is_some_and(|roll| roll.status() == Status::Completed) => continue,
            End::Stopped(Status::Aborted) if trial.roll().given_up.is_empty() => continue,
            End::Stopped(Status::Aborted) => {
                assert!(!excuseless, "the abort gave up in a healthy cluster: {:?}", trial.roll().given_up)
            }
            End::Stopped(Status::Halted) => {
                trial.network.count("(halts)");
                let halt = trial.roll().halt().cloned().unwrap();
                let asks_consent =
                    matches!(halt.cause, Cause::TargetMoved | Cause::StaleReplacement | Cause::CapacityLowered);
                consents += u32::from(excuseless);
                assert!(
                    !excuseless || (asks_consent && consents <= 5),
                    "halted in a healthy cluster: {}",
                    halt.message
                );
            }
            End::Killed if calm.get().is_none() && !is_shared && rng.u8(..6) == 0 => {
                sleep(15.0).await;
                let events = trial.events().len();
                let whole = rng.bool();
                trial.network.count(if whole { "journal lost" } else { "journal cut short and repaired" });
                trial.lose_events(if whole { 0 } else { events.saturating_sub(rng.usize(..40)) });
            }
            End::Killed | End::Blind | End::Stopped(_) => {}
        }
        // A runner that thaws may end the roll meanwhile, and what others do after that is not its business.
        let completion =
            trial.until(|_| trial.network.journal.borrow().last().is_some_and(|last| last.event == Event::Completed));
        tokio::select! {
            biased;
            () = completion, if is_shared => {}
            () = sleep(if rng.u8(..8) == 0 { 300.0 } else { 20.0 * rng.f64() }) => {}
        }
    }
}
