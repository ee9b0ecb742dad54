//! `--max-draining`: many boot, few drain. The referee holds the cap at every cordon.

use std::cell::Cell;

use super::crashes::{at_every_crash_point, ends};
use super::referee::{is_cordoned, is_set_aside};
use super::rolling::{completes_watched, completes_with, is_draining, workers};
use super::trial::{End, Trial, on, sleep};
use crate::roll::actor::Actor;
use crate::roll::balancing::TargetState;
use crate::roll::estimate::{extra_instance_hours, time_left};
use crate::roll::event::{Event, State};
use crate::roll::finding::Check;
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::marks::Mark;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, SurgeBy};
use crate::roll::time::{Duration, after};
use crate::sim::blueprint::{Blueprint, Defect, GroupSpec, Workload};
use crate::sim::world::World;

/// Groups of eight whose instances take about two minutes to boot, and ten seconds to drain.
fn slow_boots(groups: usize) -> Blueprint {
    let mut groups = Vec::from_iter((0..groups).map(|nth| GroupSpec::new(&format!("nodes-{nth}"), Role::Node, 8)));
    groups.iter_mut().for_each(|group| (group.timings.join, group.timings.pod_stop) = (110.0, 10.0));
    let workloads = vec![Workload::new("web", 16 * groups.len() as u32, Some(8))];
    Blueprint { seed: 1, groups, workloads }
}

fn boot_ahead(trial: &Trial, surge: u32, draining: u32) {
    trial.strategy().rules.max_surge = Amount::Count(surge);
    trial.strategy().max_draining = Some(draining);
}

fn cordoned(world: &World) -> usize {
    (0..world.machines.len()).filter(|it| is_cordoned(world, *it) && world.machines[*it].doomed.is_none()).count()
}

fn alive(world: &World) -> usize {
    world.machines.iter().filter(|machine| machine.doomed.is_none()).count()
}

fn cordon(trial: &Trial, machine: usize, is_cordoned: bool) {
    trial
        .world()
        .change_node(machine, |node| node.marks.present = is_cordoned.then_some(Mark::Cordon).into_iter().collect());
}

fn took(trial: &Trial) -> f64 {
    trial.roll().last_event.duration_since(trial.roll().started).as_secs_f64()
}

/// Completes the roll, and returns the most that `count` ever was.
async fn peak(trial: &Trial, count: impl Fn(&World) -> usize) -> usize {
    let peak = Cell::new(0);
    completes_watched(trial, trial.until(|world| peak.replace(peak.get().max(count(world))) == usize::MAX)).await;
    peak.get()
}

#[test]
fn booting_ahead_is_more_than_twice_as_fast_with_as_few_nodes_draining() {
    let [narrow, ahead] = [2, 8].map(|surge| {
        on(&slow_boots(2), async |trial| {
            boot_ahead(trial, surge, 2);
            assert!(peak(trial, cordoned).await <= 2);
            took(trial)
        })
    });
    assert!(narrow > 2.0 * ahead, "{narrow} s against {ahead} s");
}

#[test]
fn the_cap_holds_across_groups_and_for_every_way_to_replace() {
    for (surge_by, surge, unavailable) in
        [(SurgeBy::Standby, 8, 0), (SurgeBy::Grow, 8, 0), (SurgeBy::Standby, 0, 4), (SurgeBy::Standby, 2, 2)]
    {
        on(&slow_boots(3), async |trial| {
            boot_ahead(trial, surge, 2);
            trial.strategy().parallel_groups = 3;
            trial.strategy().rules.surge_by = surge_by;
            trial.strategy().rules.max_unavailable = Some(Amount::Count(unavailable));
            assert_eq!(peak(trial, cordoned).await, 2);
        });
    }
}

#[test]
fn those_that_have_booted_are_shielded_and_say_what_they_wait_for() {
    let mut blueprint = slow_boots(1);
    blueprint.groups[0].timings.pod_stop = 100.0;
    on(&blueprint, async |trial| {
        boot_ahead(trial, 8, 1);
        completes_with(trial, async {
            trial.until(|world| world.machines.iter().any(|machine| machine.doomed.is_some())).await;
            sleep(30.0).await;
            let is_shielded = |machine: usize| {
                trial.world().machines[machine]
                    .node
                    .as_ref()
                    .is_some_and(|it| it.marks.ours.contains(&Mark::ScaleDownShield))
            };
            let waiting = trial.roll().updates.into_values().filter(|update| update.state() == State::Pending);
            for id in waiting.flat_map(|update| [update.replacement().cloned().unwrap(), update.instance]) {
                let machine = trial.world().find_machine(&id).unwrap();
                assert!(is_shielded(machine), "{id}");
            }
            assert_eq!(trial.status().matches("its turn to drain, under --max-draining 1").count(), 6);
        })
        .await;
    });
}

#[test]
fn standby_takes_no_more_out_of_a_load_balancer_than_may_drain_and_growing_takes_none() {
    for (surge_by, fewest_targets, is_noted) in [(SurgeBy::Standby, 6, true), (SurgeBy::Grow, 8, false)] {
        let mut blueprint = slow_boots(1);
        blueprint.groups[0].has_balancer = true;
        on(&blueprint, async |trial| {
            boot_ahead(trial, 8, 2);
            trial.strategy().rules.surge_by = surge_by;
            let notes = trial.plan().await.unwrap().0.notes;
            assert_eq!(notes.iter().any(|note| note.contains("boots 2 at a time, not 8")), is_noted);
            let healthy =
                |world: &World| world.machines.iter().filter(|it| it.target == Some(TargetState::Healthy)).count();
            assert_eq!(8 - peak(trial, |world| 8_usize.saturating_sub(healthy(world))).await, fewest_targets);
        });
    }
}

#[test]
fn a_cordon_of_someone_elses_counts_and_halts_the_roll_if_it_leaves_no_room() {
    let mut blueprint = slow_boots(2);
    blueprint.groups[1].up_to_date = 8;
    on(&blueprint, async |trial| {
        boot_ahead(trial, 8, 1);
        cordon(trial, 8, true);
        assert_eq!(Vec::from_iter(trial.plan().await.unwrap().0.blockers.iter().map(|it| it.check)), [Check::Cordoned]);
        let node = trial.world().machines[8].node.as_ref().unwrap().name.to_string();
        assert!(trial.halts(Cause::TooManyCordoned).await.message.ends_with(&node));
        assert_eq!(cordoned(&trial.world()), 1);

        trial.strategy().max_draining = Some(2);
        assert!(trial.plan().await.unwrap().0.blockers.is_empty());
        completes_with(trial, async {
            trial.until(|world| world.machines[..8].iter().all(|it| it.doomed.is_some())).await;
            cordon(trial, 8, false);
        })
        .await;
    });
}

#[test]
fn a_node_that_is_cordoned_or_down_already_needs_no_turn() {
    on(&workers(4), async |trial| {
        boot_ahead(trial, 2, 1);
        cordon(trial, 1, true);
        trial.set_ready(2, false);
        trial.completes().await;
    });
}

#[test]
fn an_abort_and_a_retreat_remove_what_has_booted_under_the_same_cap() {
    for (surge_by, is_bad) in
        [(SurgeBy::Standby, false), (SurgeBy::Grow, false), (SurgeBy::Standby, true), (SurgeBy::Grow, true)]
    {
        let mut blueprint = slow_boots(1);
        blueprint.groups[0].timings.pod_stop = 60.0;
        blueprint.workloads[0].defect = is_bad.then_some(Defect::CRASH_LOOP);
        on(&blueprint, async |trial| {
            boot_ahead(trial, 8, 1);
            trial.strategy().rules.surge_by = surge_by;
            if is_bad {
                trial.halts(Cause::WorkloadFailed).await;
                trial.assert_tidy().await;
                assert_eq!(trial.lost_originals(), [0; 0]);
            } else {
                trial.kill_when(|world| world.machines[..8].iter().filter(|it| it.doomed.is_some()).count() == 2).await;
                trial.aborts().await;
            }
            let world = trial.world();
            assert_eq!((world.machines.len(), alive(&world)), (16, 8));
        });
    }
}

#[test]
fn a_pause_stops_the_drains_and_a_resume_may_lower_the_cap() {
    on(&slow_boots(1), async |trial| {
        boot_ahead(trial, 8, 3);
        let pausing = async {
            trial.until(is_draining).await;
            trial.pause().await;
        };
        assert_eq!(trial.run_with(pausing).await, End::Stopped(Status::Paused));
        sleep(600.0).await;
        trial.strategy().max_draining = Some(1);
        assert_eq!(peak(trial, cordoned).await, 1);
        assert_eq!(trial.world().machines.len(), 16);
    });
}

#[test]
fn drains_that_a_person_has_uncordoned_do_not_wait_for_each_other() {
    on(&slow_boots(1), async |trial| {
        boot_ahead(trial, 8, 2);
        trial.kill_when(|world| cordoned(world) == 2 && is_draining(world)).await;
        let draining = Vec::from_iter(
            (0..8).filter(|machine| trial.roll().draining.contains(&trial.world().machines[*machine].id)),
        );
        for machine in draining {
            trial.world().change_node(machine, |node| _ = node.marks.present.remove(&Mark::Cordon));
        }
        trial.strategy().max_draining = Some(1);
        assert_eq!(peak(trial, cordoned).await, 1);
    });
}

#[test]
fn no_more_boot_ahead_than_can_drain_before_the_window_closes() {
    let mut blueprint = slow_boots(1);
    (blueprint.groups[0].size, blueprint.groups[0].timings.pod_stop) = (30, 30.0);
    blueprint.workloads = vec![Workload::new("web", 90, Some(20))];
    on(&blueprint, async |trial| {
        boot_ahead(trial, 30, 1);
        let closes = after(trial.now(), Duration::from_mins(10));
        let window = async {
            sleep(0.0).await;
            trial.until(|_| trial.board.borrow().borrow_mut().window_closes.replace(closes).is_some()).await;
            sleep(closes.duration_since(trial.now()).as_secs_f64()).await;
            trial.board.borrow().borrow_mut().pause_wanted = Some(Actor::WindowEnd);
        };
        assert_eq!(trial.run_with(window).await, End::Stopped(Status::Paused));
        let (overrun, replaced) = (trial.now().duration_since(closes), trial.lost_originals().len());
        assert!(overrun < Duration::from_mins(4) && replaced > 10, "{replaced} replaced, {overrun:#} late");
        assert!((0..30).all(|machine| !is_set_aside(&trial.world(), machine)));
        trial.completes().await;
    });
}

#[test]
fn booting_ahead_survives_a_crash_at_any_point() {
    at_every_crash_point(
        &workers(3),
        async |trial: &Trial| boot_ahead(trial, 3, 1),
        async |trial| {
            ends(trial, Status::Completed).await;
            trial.assert_rolled().await;
        },
    );
}

#[test]
fn the_recommendation_keeps_its_promise() {
    for has_balancer in [false, true] {
        let mut blueprint = slow_boots(3);
        blueprint.groups.iter_mut().for_each(|group| group.has_balancer = has_balancer);
        on(&blueprint, async |trial| {
            trial.strategy().rules.max_surge = Amount::Count(2);
            trial.completes().await;
            let before = took(trial);
            (0..3).for_each(|group| trial.set_version(group, 3));
            let recommended = trial.plan().await.unwrap().0.recommendation.unwrap();
            assert_eq!(
                (recommended.strategy.max_draining, recommended.flags.contains("grow")),
                (Some(2), has_balancer)
            );
            *trial.strategy() = recommended.strategy;
            assert!(trial.plan().await.unwrap().0.recommendation.is_none());

            let (first, halfway) = (trial.events().len(), Cell::new(0.0));
            let (extra, ()) = futures::join!(peak(trial, |world| alive(world) - 24.min(alive(world))), async {
                sleep(150.0).await;
                halfway.set(150.0 + time_left(&trial.roll(), trial.now()).as_secs_f64());
            });
            assert!(trial.events()[first..].iter().any(|event| matches!(event, Event::ReplacementReady { .. })));
            assert!(took(trial) < before / 2.0 && extra as u64 <= recommended.peak_surge);
            let hours = extra_instance_hours(&trial.roll());
            for (estimate, real) in [
                (recommended.estimated_seconds as f64, took(trial)),
                (halfway.get(), took(trial)),
                (recommended.extra_instance_hours, hours),
            ] {
                assert!((estimate / real - 1.0).abs() < 0.35, "{}: {estimate} for {real}", recommended.flags);
            }
        });
    }
}
