//! Pause, abort, holds for approval, the Lease, and a journal that is lost.

use super::rolling::{has_standby, is_draining, workers};
use super::trial::{End, on, sleep};
use crate::ports::{Holder, Lease};
use crate::roll::action::Call;
use crate::roll::event::Event;
use crate::roll::fleet::Lifecycle;
use crate::roll::halt::Cause;
use crate::roll::read::ReadError;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, PauseAfter};
use crate::roll::time::Duration;
use crate::sim::blueprint::Blueprint;

#[test]
fn nothing_starts_after_a_pause_at_any_moment() {
    for moment in (1..60).step_by(2) {
        on(&workers(3), async |trial| {
            let pausing = async {
                sleep(moment.into()).await;
                trial.pause().await;
                (trial.lost_originals(), trial.events().len())
            };
            let (end, then) = tokio::join!(trial.run(), pausing);
            sleep(600.0).await;
            assert_eq!((end, (trial.lost_originals(), trial.events().len())), (End::Stopped(Status::Paused), then));
            trial.completes().await;
        });
    }
}

#[test]
fn pause_returns_only_when_a_termination_on_its_way_has_arrived() {
    on(&workers(2), async |trial| {
        let is_termination =
            |event: &Event| matches!(event, Event::Attempted { action } if matches!(action.call(), Call::Terminate(_)));
        let pausing = async {
            while !trial.network.journal.borrow().last().is_some_and(|entry| is_termination(&entry.event)) {
                sleep(0.005).await;
            }
            trial.pause().await;
            trial.lost_originals().len()
        };
        assert_eq!(tokio::join!(trial.run(), pausing), (End::Stopped(Status::Paused), 1));
    });
}

#[test]
fn an_abort_at_any_moment_undoes_our_marks_and_nobody_elses() {
    for (moment, surge) in (1..70).step_by(2).flat_map(|moment| [(moment, 0), (moment, 2)]) {
        let mut blueprint = workers(5);
        let group = &mut blueprint.groups[0];
        (group.zones, group.has_balancer, group.obeys_balancer_health) = (2, true, true);
        on(&blueprint, async |trial| {
            trial.strategy().rules.max_surge = Amount::Count(surge);
            trial.shield(moment as usize % 5);
            if moment % 3 == 0 {
                trial.suspend_rebalancing(0);
            }
            let aborting = async {
                sleep(moment.into()).await;
                trial.abort().await;
                trial.lost_originals().len()
            };
            let (end, lost) = tokio::join!(trial.run(), aborting);
            assert_eq!(end, End::Stopped(Status::Aborted));
            assert_eq!((trial.roll().outstanding(), trial.lost_originals().len()), (Vec::new(), lost));
            trial.assert_tidy().await;
        });
    }
}

#[test]
fn a_short_timeout_does_not_cut_off_the_wait_for_reads_to_catch_up() {
    on(&workers(2), async |trial| {
        trial.world().groups[0].out_of_capacity = true;
        trial.strategy().validation_timeout = Duration::from_secs(4);
        trial.halts(Cause::ReplacementTimeout).await;
        trial.aborts().await;
    });
}

#[test]
fn an_abort_works_while_the_cluster_does_not_validate() {
    on(&Blueprint::kops(2), async |trial| {
        trial.kill_when(has_standby).await;
        let members: Vec<usize> = trial.world().members(1).map(|(index, _)| index).collect();
        trial.set_ready(members[1], false);
        trial.aborts().await;
    });
}

#[test]
fn an_abort_lists_what_it_could_not_undo_and_can_try_again() {
    on(&workers(3), async |trial| {
        trial.kill_when(is_draining).await;
        trial.network.weather.borrow_mut().cluster_error = Some(ReadError::Unavailable("down".into()));
        trial.abort().await;
        assert_eq!(trial.run().await, End::Stopped(Status::Aborted));
        let left = trial.roll().outstanding().join("\n");
        assert!(left.contains("cordon") && left.contains("is the surplus") && left.contains("maximum size"), "{left}");
        trial.heal();
        trial.aborts().await;
    });
}

#[test]
fn a_halted_roll_lists_the_processes_that_it_has_suspended() {
    let mut blueprint = workers(2);
    blueprint.groups[0].zones = 2;
    on(&blueprint, async |trial| {
        trial.world().groups[0].out_of_capacity = true;
        trial.halts(Cause::ReplacementTimeout).await;
        assert!(trial.roll().outstanding().contains(&"group nodes: AZRebalance is suspended".to_owned()));
        trial.aborts().await;
    });
}

#[test]
fn pause_after_holds_at_each_point_and_never_at_the_end() {
    let expected = [
        (PauseAfter::Canary, vec![2, 3, 4, 5, 7]),
        (PauseAfter::Group, vec![1, 2, 3, 4, 6]),
        (PauseAfter::Role, vec![1, 4]),
    ];
    for (point, replaced_at_holds) in expected {
        on(&Blueprint::kops(2), async |trial| {
            trial.strategy().pause_after = [point].into();
            trial.strategy().rules.max_surge = Amount::Count(2);
            for replaced in replaced_at_holds {
                assert_eq!(trial.run().await, End::Stopped(Status::Paused), "{point:?}");
                assert_eq!((trial.lost_originals().len(), has_standby(&trial.world())), (replaced, false), "{point:?}");
            }
            trial.completes().await;
        });
    }
}

fn lease(roll: &str, version: u32) -> Option<Lease> {
    Some(Lease { holder: Holder { roll: roll.into(), runner: "elsewhere".into() }, version: version.to_string() })
}

#[test]
fn a_live_holder_of_the_lease_keeps_a_roll_out_and_a_dead_one_does_not() {
    on(&Blueprint::kops(1), async |trial| {
        trial.world().lease = lease("other", 0);
        let renewing = async {
            for version in 1.. {
                sleep(3.0).await;
                trial.world().lease = lease("other", version);
            }
        };
        assert_eq!(trial.run_with(renewing).await, End::Displaced);
        assert_eq!(trial.events(), []);
        trial.completes().await;
        assert_eq!(trial.world().lease, None);
    });
}

#[test]
fn a_resumed_roll_takes_its_own_lease_at_once_and_the_runner_it_displaces_stops() {
    on(&workers(3), async |trial| {
        trial.kill_when(has_standby).await;
        let displacing = async {
            sleep(0.5).await;
            assert_eq!(trial.world().lease.as_ref().unwrap().holder.runner, "process 2");
            trial.world().lease = lease("roll-1", 0);
        };
        assert_eq!(trial.run_with(displacing).await, End::Displaced);
        assert_eq!(trial.world().lease, lease("roll-1", 0));
    });
}

#[test]
fn a_roll_without_the_journal_finishes_the_old_one_from_any_moment() {
    let mut blueprint = workers(3);
    blueprint.groups[0].zones = 2;
    for moment in (1..70).step_by(2) {
        on(&blueprint, async |trial| {
            let start = trial.now();
            trial.kill_when(|world| world.now.duration_since(start).as_secs() >= moment).await;
            trial.network.journal.take();
            trial.completes().await;
            assert_eq!(trial.world().machines.len(), 6);
        });
    }
}

#[test]
fn an_abort_without_the_journal_takes_back_the_old_rolls_standby() {
    on(&workers(3), async |trial| {
        trial.world().groups[0].bad_versions.insert(2);
        trial.halts(Cause::ReplacementTimeout).await;
        trial.network.journal.take();
        trial.halts(Cause::ValidationTimeout).await;
        trial.aborts().await;
        assert_eq!(trial.lost_originals(), [0; 0]);
    });
}

#[test]
fn an_instance_that_kops_left_detached_is_drained_and_terminated() {
    let mut blueprint = workers(2);
    (blueprint.groups[0].up_to_date, blueprint.groups[0].has_balancer) = (2, true);
    on(&blueprint, async |trial| {
        trial.world().machine_mut(0).lifecycle = Some(Lifecycle::Detached);
        trial.world().reconcile(0);
        sleep(60.0).await;
        trial.completes().await;
        assert_eq!((trial.lost_originals(), trial.world().machines.len()), (vec![0], 3));
    });
}

#[test]
fn a_repaired_journal_halts_the_roll_for_the_operator_and_then_goes_on() {
    on(&workers(3), async |trial| {
        trial.kill_when(|world| world.machines.len() == 5).await;
        trial.lose_events(12);
        assert_eq!(trial.roll().halt().cloned().unwrap().cause, Cause::JournalRepaired);
        sleep(30.0).await;
        trial.completes().await;
        assert_eq!(trial.world().machines.len(), 6);
        assert!(trial.events().iter().any(|event| matches!(event, Event::NodeMarksInherited { .. })));
    });
}
