//! How fast a roll goes, what it costs in reads, and how well that is foreseen. All in virtual time.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use super::rolling::{completes_watched, completes_with, is_draining, workers};
use super::trial::{End, Trial, on, sleep};
use crate::roll::actor::Actor;
use crate::roll::estimate::time_left;
use crate::roll::fleet::{Lifecycle, Role};
use crate::roll::pace::Source;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, Rules};
use crate::roll::time::Duration;
use crate::sim::blueprint::{Blueprint, Defect, GroupSpec, Workload};

fn peak_in_standby(trial: &Trial) -> (impl Future<Output = ()>, std::rc::Rc<Cell<usize>>) {
    let peak = std::rc::Rc::new(Cell::new(0));
    let shared = peak.clone();
    let watch = trial.until(move |world| {
        let standing_by = world.machines.iter().filter(|machine| machine.lifecycle == Some(Lifecycle::Standby));
        shared.set(shared.get().max(standing_by.count()));
        false
    });
    (watch, peak)
}

fn three_groups() -> Blueprint {
    let mut blueprint = workers(4);
    blueprint.groups.extend(["b", "c"].map(|name| GroupSpec::new(name, Role::Node, 4)));
    blueprint
}

#[test]
fn a_group_may_have_its_own_budget() {
    on(&three_groups(), async |trial| {
        trial.strategy().groups = [("b".into(), Rules { max_surge: Amount::Count(3), ..Rules::default() })].into();
        let (watch, peak) = peak_in_standby(trial);
        completes_watched(trial, watch).await;
        assert_eq!(peak.get(), 3);
    });
}

#[test]
fn the_total_surge_holds_across_groups_and_the_plan_says_what_it_costs() {
    on(&three_groups(), async |trial| {
        trial.strategy().parallel_groups = 3;
        trial.strategy().rules.max_surge = Amount::Count(2);
        trial.strategy().max_total_surge = Some(3);
        let plan = trial.plan().await.unwrap().0;
        assert!(
            plan.peak_surge == 3
                && plan.notes.iter().any(|note| note.contains("would save") && note.contains("6 extra"))
        );
        let (watch, peak) = peak_in_standby(trial);
        completes_watched(trial, watch).await;
        assert_eq!(peak.get(), 3);
    });
}

#[test]
fn the_total_unavailability_holds_across_groups() {
    on(&three_groups(), async |trial| {
        trial.strategy().parallel_groups = 3;
        trial.strategy().rules.max_surge = Amount::Count(0);
        trial.strategy().max_total_unavailable = Some(2);
        let least = Cell::new(12);
        let watch = trial.until(|world| {
            let takes_pods = world.machines.iter().filter(|machine| machine.rank.is_some() && machine.doomed.is_none());
            least.set(least.get().min(takes_pods.count()));
            false
        });
        completes_watched(trial, watch).await;
        assert_eq!(least.get(), 10);
    });
}

#[test]
fn the_estimate_comes_from_the_nodes_and_then_from_the_roll_before() {
    let mut blueprint = Blueprint::kops(6);
    blueprint.groups.iter_mut().for_each(|group| (group.timings.join, group.timings.boot) = (200.0, 60.0));
    on(&blueprint, async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(2);
        for (version, source, tolerance) in [(2, Source::Nodes, 0.25), (3, Source::EarlierRolls, 0.1)] {
            (0..6).for_each(|group| trial.set_version(group, version));
            let (plan, halfway) = (trial.plan().await.unwrap().0, Cell::new(0));
            assert_eq!(plan.groups[5].pace.source, source);
            completes_with(trial, async {
                sleep(1000.0).await;
                halfway.set(1000 + time_left(&trial.roll(), trial.now()).as_secs());
            })
            .await;
            let took = trial.roll().last_event.duration_since(trial.roll().started).as_secs_f64();
            for estimate in [plan.estimated_seconds, halfway.get()] {
                assert!((estimate as f64 / took - 1.0).abs() < tolerance, "{estimate} s for {took} s");
            }
        }
    });
}

#[test]
fn drains_that_wait_on_one_budget_take_it_in_turn() {
    let mut blueprint = workers(3);
    blueprint.workloads = vec![Workload::new("web", 15, Some(1))];
    on(&blueprint, async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(3);
        let evictions = RefCell::new(BTreeMap::new());
        let watch = trial.until(|world| {
            evictions.borrow_mut().extend(world.pods.values().filter_map(|pod| pod.stopping_since.zip(pod.machine)));
            false
        });
        completes_watched(trial, watch).await;
        // Two drains that begin together each ask once before either knows of the other.
        let mut order = Vec::from_iter(evictions.take().into_values());
        order.dedup();
        assert!(order.len() <= 4, "{order:?}");
    });
}

#[test]
fn the_next_group_begins_while_the_last_instance_of_this_one_shuts_down() {
    let mut blueprint = three_groups();
    blueprint.groups.iter_mut().for_each(|group| group.timings.termination_hook = 600.0);
    on(&blueprint, async |trial| {
        trial.completes().await;
        assert!(trial.roll().last_event.duration_since(trial.roll().started) < Duration::from_secs(1200));
    });
}

#[test]
fn the_last_shutdown_is_noticed_at_once_when_the_rest_of_the_roll_is_held() {
    on(&workers(3), async |trial| {
        let closing = async {
            trial.until(|world| world.machines[..3].iter().filter(|it| it.doomed.is_some()).count() == 1).await;
            trial.until(is_draining).await;
            trial.board.borrow().borrow_mut().pause_wanted = Some(Actor::WindowEnd);
            trial.watch_reactions().await;
        };
        assert_eq!(trial.run_with(closing).await, End::Stopped(Status::Paused));
        let terminated = trial.world().machines.iter().filter_map(|machine| machine.doomed).max().unwrap();
        assert!(trial.now().duration_since(terminated) < Duration::from_secs(8));
    });
}

#[test]
fn a_group_that_waits_its_turn_is_still_watched() {
    on(&three_groups(), async |trial| {
        let moving = async {
            trial.until(is_draining).await;
            trial.set_version(0, 3);
        };
        assert_eq!(trial.run_with(moving).await, End::Stopped(Status::Halted));
        assert!(trial.roll().halt().cloned().unwrap().message.contains("nodes") && trial.lost_originals().len() <= 1);
    });
}

#[test]
fn reads_of_aws_level_off_however_many_updates_are_in_flight() {
    let mut blueprint = Blueprint { workloads: Vec::new(), ..workers(240) };
    blueprint.groups[0].timings.join = 120.0;
    on(&blueprint, async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(30);
        trial.completes().await;
        let seconds = trial.roll().last_event.duration_since(trial.roll().started).as_secs();
        assert!(trial.network.cloud_reads.get() <= 105 + seconds / 3, "{:?} in {seconds} s", trial.network.cloud_reads);
    });
}

#[test]
fn updates_that_rest_in_a_large_roll_still_settle_soak_and_react_in_time() {
    for is_bad in [false, true] {
        let mut blueprint = Blueprint { workloads: vec![Workload::new("web", 60, None)], ..workers(20) };
        blueprint.groups.extend(["b", "c"].map(|name| GroupSpec::new(name, Role::Node, 20)));
        blueprint.workloads[0].defect = is_bad.then_some(Defect { healthy_for: 6.0, ..Defect::CRASH_LOOP });
        on(&blueprint, async |trial| {
            trial.strategy().parallel_groups = 3;
            trial.strategy().max_draining = Some(12);
            trial.strategy().rules.max_surge = Amount::Count(20);
            let end = trial.run_with(trial.watch_reactions()).await;
            assert_eq!(end, End::Stopped(if is_bad { Status::Halted } else { Status::Completed }));
            assert_eq!(trial.lost_originals().len(), if is_bad { 0 } else { 60 });
            trial.assert_tidy().await;
        });
    }
}

#[test]
fn reads_back_off_while_aws_throttles() {
    on(&workers(2), async |trial| {
        completes_with(trial, async {
            trial.until(is_draining).await;
            trial.network.weather.borrow_mut().throttling = 1.0;
            trial.network.cloud_reads.set(0);
            sleep(120.0).await;
            assert!((5..=15).contains(&trial.network.cloud_reads.get()), "{:?}", trial.network.cloud_reads);
            trial.heal();
        })
        .await;
    });
}
