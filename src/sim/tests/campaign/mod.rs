//! The fault campaign: each seed draws a cluster, settings and faults, and the referee judges the roll.

mod apps;
mod draws;
mod extras;
mod operator;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use strum::IntoEnumIterator;

use self::draws::{draw_cluster, draw_settings};
use self::extras::{Extra, Extras};
use self::operator::endure;
use super::referee::{Referee, Score};
use super::trial::{Trial, on_printing, sleep};
use crate::roll::time::Duration;
use crate::roll::wait::WaitKind;

const DEFAULT_SEEDS: u64 = 1000;
/// The campaign stops early after this many.
const MOST_FAILURES: usize = 200;

#[derive(Default)]
struct Results {
    faults: BTreeMap<&'static str, u64>,
    score: Score,
    slowest_reactions: BTreeMap<WaitKind, Duration>,
    /// A line for each seed that failed, by what it broke.
    failures: BTreeMap<String, BTreeMap<u64, String>>,
}

impl Results {
    fn failed(&self) -> usize {
        self.failures.values().map(BTreeMap::len).sum()
    }

    fn add(&mut self, other: Self) {
        other.faults.into_iter().for_each(|(fault, count)| *self.faults.entry(fault).or_default() += count);
        self.score.add(other.score);
        for (kind, late) in other.slowest_reactions {
            self.slowest_reactions.entry(kind).and_modify(|slowest| *slowest = late.max(*slowest)).or_insert(late);
        }
    }

    fn print(&self) {
        self.faults.iter().for_each(|(fault, count)| println!("{count:>10}  {fault}"));
        println!("\n{}", self.score);
        self.slowest_reactions
            .iter()
            .for_each(|(kind, late)| println!("{late:#} was the slowest reaction to {kind:?}"));
        for (rule, seeds) in &self.failures {
            println!("{} seeds broke: {rule}", seeds.len());
            seeds.iter().for_each(|(seed, line)| println!("{seed:>10}  {line}"));
        }
    }
}

/// `NODEROLL_SEEDS` is a count, or a range such as `17..18`.
fn seeds() -> Range<u64> {
    let Ok(setting) = std::env::var("NODEROLL_SEEDS") else { return 0..DEFAULT_SEEDS };
    let (first, end) = setting.split_once("..").unwrap_or(("0", &setting));
    let number = |text: &str| text.parse().expect("NODEROLL_SEEDS is a count, or a range such as 17..18");
    number(first)..number(end)
}

/// The variable is `all`, or a list such as `long-lag,weights`.
fn extras_in(variable: &str) -> Vec<Extra> {
    let parse = |name: &str| name.parse().unwrap_or_else(|_| panic!("{variable}: no extra is called {name}"));
    match std::env::var(variable).as_deref() {
        Err(_) => Vec::new(),
        Ok("all") => Extra::iter().collect(),
        Ok(list) => list.split(',').map(parse).collect(),
    }
}

#[test]
fn campaign() {
    let (seeds, with, without) = (seeds(), extras_in("NODEROLL_WITH"), extras_in("NODEROLL_WITHOUT"));
    let (next, results) = (AtomicU64::new(seeds.start), Mutex::new(Results::default()));
    let work = || {
        let queue = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in queue.take_while(|seed| *seed < seeds.end && results.lock().unwrap().failed() < MOST_FAILURES) {
            let extras = Extras::draw(seed, &with, &without);
            match catch_unwind(|| run_seed(seed, &extras, seeds.end - seeds.start == 1)) {
                Ok(passed) => results.lock().unwrap().add(passed),
                Err(panic) => {
                    let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                    let line = message.and_then(|message| message.lines().next()).unwrap_or_default();
                    let (rule, detail) = line.split_once(" | ").unwrap_or((line, ""));
                    let failures = &mut results.lock().unwrap().failures;
                    failures.entry(rule.to_owned()).or_default().insert(seed, format!("[{extras}] {detail}"));
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work));
    });
    let results = results.into_inner().unwrap();
    results.print();
    let failed = results.failed();
    assert!(failed == 0, "{failed} seeds failed; `NODEROLL_SEEDS=17..18 cargo test campaign` prints the journal of 17");
    if seeds.end - seeds.start >= DEFAULT_SEEDS && without.is_empty() {
        assert_eq!(results.score.never_made(), [], "these checks were never made");
    }
}

/// Each of these, without any extra, met a fault that the first thousand do not.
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
        run_seed(seed, &Extras::default(), true);
    }
}

/// The same with each seed's own extras.
#[test]
fn seeds_that_are_rare_with_their_extras() {
    const LIMITS: [Extra; 2] = [Extra::BootAhead, Extra::Quota];
    let last_target_during_a_deregistration = 20526;
    let dead_surplus_that_is_still_listed = 64111;
    let adopted_cordon_that_takes_the_room = 84823;
    let update_done_before_the_watch_shows_its_evictions = 6460;
    let slow_rollout_of_an_unreadable_controller = 3065;
    let pod_that_recovers_with_many_restarts = 7463;
    let broken_deploy_on_an_inherited_replacement = 1798;
    let read_that_lacks_a_target_registered_again = 18488;
    let launch_deadline_while_others_grow_the_group = 3391;
    let lost_reply_to_the_eviction_of_a_released_pod = 59976;
    let released_pod_that_another_roll_gives_back = 34686;
    let moved_pod_whose_node_is_down_for_a_while = 31212;
    let silent_watch_that_lacks_the_evicted_pod = 28003;
    let read_that_lacks_a_node_labelled_again = 70361;
    let scale_down_whose_pods_are_stuck_on_dead_nodes = 20622;
    for seed in [
        scale_down_whose_pods_are_stuck_on_dead_nodes,
        lost_reply_to_the_eviction_of_a_released_pod,
        released_pod_that_another_roll_gives_back,
        moved_pod_whose_node_is_down_for_a_while,
        silent_watch_that_lacks_the_evicted_pod,
        read_that_lacks_a_node_labelled_again,
        read_that_lacks_a_target_registered_again,
        launch_deadline_while_others_grow_the_group,
        update_done_before_the_watch_shows_its_evictions,
        slow_rollout_of_an_unreadable_controller,
        pod_that_recovers_with_many_restarts,
        broken_deploy_on_an_inherited_replacement,
    ] {
        run_seed(seed, &Extras::draw(seed, &[], &LIMITS), true);
    }
    let without_apps = [&[Extra::SlowApp, Extra::BusyApp, Extra::BadForAnApp, Extra::SurgePods], &LIMITS[..]].concat();
    for seed in
        [last_target_during_a_deregistration, dead_surplus_that_is_still_listed, adopted_cordon_that_takes_the_room]
    {
        run_seed(seed, &Extras::draw(seed, &[], &without_apps), true);
    }
}

/// The same with the limits on drains and launches too.
#[test]
fn seeds_that_are_rare_with_their_limits() {
    let standby_that_drains_in_a_shrunken_group = 55042;
    let unanswered_cordon_of_a_node_that_is_gone = 79245;
    let scale_in_that_takes_an_instance_just_put_back = 73646;
    for seed in [
        standby_that_drains_in_a_shrunken_group,
        unanswered_cordon_of_a_node_that_is_gone,
        scale_in_that_takes_an_instance_just_put_back,
    ] {
        run_seed(seed, &Extras::draw(seed, &[], &[]), true);
    }
}

fn run_seed(seed: u64, extras: &Extras, prints_journal: bool) -> Results {
    let mut rng = Rng::with_seed(seed);
    let mut blueprint = draw_cluster(seed, &mut rng);
    extras.change_cluster(&mut blueprint);
    extras.add_apps(&mut blueprint);
    let test = async |trial: &Trial| {
        draw_settings(trial, &blueprint, &mut rng);
        extras.change_settings(trial);
        extras.change_limits(trial);
        extras.change_network(trial);
        // What was set up has to show in every read.
        let lag = trial.network.weather.borrow().cloud_lag;
        sleep(lag.max(30.0)).await;
        tokio::select! {
            biased;
            () = Box::pin(endure(trial, &blueprint, extras, rng)) => {}
            () = trial.watch_reactions() => {}
        }
        let Referee { score, slowest_reactions, .. } = trial.network.referee.take();
        Results { faults: trial.network.tally.take(), score, slowest_reactions, ..Results::default() }
    };
    on_printing(prints_journal, &blueprint, test)
}
