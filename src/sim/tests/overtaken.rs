//! A roll that another journal's has finished. Its own journal describes a world that is gone, so it changes nothing.

use super::faults::OtherJournal;
use super::rolling::workers;
use super::trial::{End, Trial, on, sleep};
use crate::roll::state::Status;
use crate::roll::strategy::SurgeBy;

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
    overtaken(async |trial| assert!(matches!(trial.run().await, End::Stopped(_))));
}
