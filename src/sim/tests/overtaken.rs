//! A journal that describes a world that is gone, because another roll or a person has been at work since.

use super::faults::OtherJournal;
use super::referee::{is_cordoned, is_set_aside};
use super::rolling::workers;
use super::trial::{End, Trial, on, sleep};
use crate::roll::fleet::{Process, RaisedMax};
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, OnTargetChange, PauseAfter, SurgeBy};

/// Kills a roll in its first surge, lets another finish the job, and runs `then` with the first journal.
fn overtaken(then: impl AsyncFn(&Trial)) {
    // With no leeway the group's minimum size would refuse a wrong decrement.
    for (surge_by, leeway) in [(SurgeBy::Grow, 1), (SurgeBy::Standby, 1), (SurgeBy::Grow, 0)] {
        for machines_at_the_crash in [3, 4] {
            let mut blueprint = workers(3);
            blueprint.groups[0].leeway = leeway;
            on(&blueprint, async |trial| {
                trial.strategy().rules.surge_by = surge_by;
                trial
                    .kill_when(|world| {
                        world.machines.len() + world.groups[0].launching as usize > 3
                            && world.machines.len() >= machines_at_the_crash
                    })
                    .await;
                sleep(30.0).await;
                let first = trial.change_journal(OtherJournal::default());
                trial.completes().await;
                trial.change_journal(first);

                then(trial).await;
                assert!(trial.roll().is_overtaken && trial.roll().outstanding().is_empty());
                trial.assert_tidy().await;
                let world = trial.world();
                let alive: Vec<usize> =
                    world.members(0).filter(|(_, machine)| machine.doomed.is_none()).map(|(index, _)| index).collect();
                assert_eq!((alive, world.groups[0].desired), (vec![3, 4, 5], 3));
            });
        }
    }
}

#[test]
fn aborting_it_terminates_nothing_and_changes_no_size() {
    overtaken(async |trial| {
        trial.abort().await;
        assert_eq!(trial.run().await, End::Stopped(Status::Aborted));
    });
}

#[test]
fn resuming_it_terminates_nothing_and_changes_no_size() {
    overtaken(async |trial| assert_eq!(trial.run().await, End::Stopped(Status::Completed)));
}

/// Kills a roll once it has grown a group of three, which has room to shrink.
fn grown(then: impl AsyncFn(&Trial)) {
    let mut blueprint = workers(3);
    (blueprint.groups[0].leeway, blueprint.groups[0].zones) = (2, 2);
    on(&blueprint, async |trial| {
        trial.strategy().rules.surge_by = SurgeBy::Grow;
        trial.kill_when(|world| world.machines.len() == 4).await;
        sleep(30.0).await;
        then(trial).await;
    });
}

#[test]
fn a_growth_that_another_roll_has_undone_is_not_taken_back_twice() {
    for aborts in [false, true] {
        grown(async |trial| {
            let first = trial.change_journal(OtherJournal::default());
            trial.kill_when(|_| trial.events().len() > 5).await;
            trial.aborts().await;
            trial.change_journal(first);
            // The owner scales out, so that the group is as large as the first roll left it.
            assert!(trial.resize(0, 1));
            sleep(60.0).await;

            if aborts {
                trial.abort().await;
            }
            assert!(matches!(trial.run().await, End::Stopped(Status::Aborted | Status::Completed)));
            assert_eq!(trial.world().groups[0].desired, 4);
        });
    }
}

#[test]
fn a_process_that_was_resumed_meanwhile_is_suspended_again_before_the_next_surge() {
    let mut blueprint = workers(3);
    blueprint.groups[0].zones = 2;
    on(&blueprint, async |trial| {
        trial.strategy().pause_after.insert(PauseAfter::Canary);
        assert_eq!(trial.run().await, End::Stopped(Status::Paused));
        assert!(trial.world().groups[0].suspended.remove(&Process::AZRebalance));
        trial.world().groups[0].marks.suspended.clear();
        trial.world().reconcile(0);
        sleep(30.0).await;
        // The referee refuses a surge while the group may rebalance.
        trial.completes().await;
    });
}

#[test]
fn an_abort_takes_over_the_cordon_of_another_roll_that_was_killed() {
    grown(async |trial| {
        let first = trial.change_journal(OtherJournal::default());
        trial.kill_when(|world| (0..3).any(|machine| is_cordoned(world, machine))).await;
        trial.change_journal(first);
        sleep(30.0).await;
        trial.abort().await;
        assert_eq!(trial.run().await, End::Stopped(Status::Aborted));
        assert!(trial.roll().given_up.is_empty());
        assert!(!(0..3).any(|machine| is_cordoned(&trial.world(), machine)));
        assert_eq!(trial.world().groups[0].desired, 3);
    });
}

#[test]
fn an_abort_leaves_a_surplus_that_another_roll_has_put_in_standby() {
    grown(async |trial| {
        trial.kill_when(|_| !trial.roll().claims.is_empty()).await;
        sleep(120.0).await;
        trial.set_version(0, 3);
        let first = trial.change_journal(OtherJournal::default());
        (trial.strategy().rules.surge_by, trial.strategy().rules.max_surge) = (SurgeBy::Standby, Amount::Count(4));
        trial.kill_when(|world| is_set_aside(world, 3)).await;
        trial.change_journal(first);
        sleep(120.0).await;
        trial.abort().await;
        assert_eq!(trial.run().await, End::Stopped(Status::Aborted));
        assert!(trial.roll().left_behind.iter().any(|what| what.contains("someone else set aside")));
        assert!(trial.world().machines[..4].iter().all(|machine| machine.doomed.is_none()));
    });
}

#[test]
fn a_maximum_size_that_another_roll_has_raised_further_is_restored() {
    on(&workers(3), async |trial| {
        trial.strategy().rules.surge_by = SurgeBy::Grow;
        trial.kill_when(|world| world.machines.len() == 4).await;
        let further = RaisedMax { from: 3, to: 5 };
        trial.world().groups[0].marks.raised_max = Some(further);
        trial.world().groups[0].max = further.to;
        trial.world().reconcile(0);
        trial.completes().await;
        assert_eq!(trial.world().groups[0].max, 3);
    });
}

#[test]
fn a_lost_standby_is_undone_when_the_template_is_reverted_before_its_turn() {
    on(&workers(3), async |trial| {
        trial.kill_when(|world| is_set_aside(world, 0) || is_set_aside(world, 1) || is_set_aside(world, 2)).await;
        trial.lose_events(0);
        sleep(120.0).await;
        trial.kill_when(|_| trial.latest().is_some()).await;
        trial.set_version(0, 1);
        trial.strategy().on_target_change = OnTargetChange::Follow;
        trial.completes().await;
        assert!(!(0..3).any(|machine| is_set_aside(&trial.world(), machine)));
    });
}

#[test]
fn a_lost_growth_whose_instance_has_died_is_reported() {
    grown(async |trial| {
        trial.lose_events(0);
        let grown_for = trial.world().groups[0].marks.grown.keys().next().cloned().unwrap();
        let machine = trial.world().machines.iter().position(|machine| machine.id == grown_for).unwrap();
        trial.relaunch(machine);
        sleep(60.0).await;
        assert_eq!(trial.run().await, End::Stopped(Status::Completed));
        assert!(trial.roll().left_behind[0].contains("desired capacity may be too high"));
    });
}

#[test]
fn a_process_that_someone_has_suspended_anew_stays_suspended() {
    grown(async |trial| {
        trial.world().groups[0].marks.suspended.clear();
        trial.suspend_rebalancing(0);
        trial.abort().await;
        assert_eq!(trial.run().await, End::Stopped(Status::Aborted));
        assert_eq!(trial.world().groups[0].suspended, [Process::AZRebalance].into());
        assert!(trial.roll().left_behind[0].contains("AZRebalance stays suspended"));
    });
}

#[test]
fn a_replacement_that_a_forced_roll_has_left_in_standby_is_replaced() {
    on(&workers(2), async |trial| {
        trial.strategy().pause_after.insert(PauseAfter::Canary);
        assert_eq!(trial.run().await, End::Stopped(Status::Paused));
        trial.strategy().pause_after.clear();
        let first = trial.change_journal(OtherJournal::default());
        trial.selection.borrow_mut().force = true;
        trial.strategy().rules.max_surge = Amount::Count(2);
        trial.kill_when(|world| is_set_aside(world, 2)).await;
        trial.selection.borrow_mut().force = false;
        trial.change_journal(first);
        sleep(120.0).await;
        trial.completes().await;
        assert!(trial.world().machines[2].doomed.is_some());
    });
}

#[test]
fn a_growth_that_another_roll_made_for_an_update_in_flight_is_reported_when_the_instance_dies() {
    on(&workers(3), async |trial| {
        trial.strategy().rules.surge_by = SurgeBy::Grow;
        trial
            .kill_when(|_| trial.latest().is_some_and(|roll| roll.updates.values().any(|update| update.grows())))
            .await;
        let first = trial.change_journal(OtherJournal::default());
        trial.kill_when(|world| world.machines.len() == 4).await;
        trial.change_journal(first);
        let grown_for = trial.world().groups[0].marks.grown.keys().next().cloned().unwrap();
        assert!(trial.roll().updates[&grown_for].grows());
        let machine = trial.world().machines.iter().position(|machine| machine.id == grown_for).unwrap();
        trial.relaunch(machine);
        sleep(60.0).await;
        assert_eq!(trial.run().await, End::Stopped(Status::Completed));
        assert!(trial.roll().left_behind.iter().any(|what| what.contains("desired capacity may be too high")));
    });
}
