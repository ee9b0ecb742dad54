//! Single nodes that go another way than the rest, and the counts that say so.

use super::crashes::at_every_crash_point;
use super::rolling::{has_standby, workers};
use super::trial::{End, Trial, on, sleep};
use super::trouble::pinned_pod;
use crate::roll::counts::Counts;
use crate::roll::halt::Cause;
use crate::roll::ids::InstanceId;
use crate::roll::instructions::Exceptions;
use crate::roll::read::ReadError;
use crate::roll::report::Report;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, SurgeBy};
use crate::roll::time::Duration;
use crate::sim::blueprint::{Blueprint, Defect, Workload};

impl Trial {
    fn node_name(&self, machine: usize) -> InstanceId {
        self.world().machines[machine].node.as_ref().unwrap().name.to_string().into()
    }

    fn counts(&self) -> String {
        Counts::of(&self.roll()).to_string()
    }

    fn resume_with(&self, exceptions: Exceptions) {
        self.says_resume.set(true);
        self.exceptions.replace(exceptions);
    }
}

#[test]
fn a_skipped_node_is_put_back_and_the_roll_ends_without_it_whatever_crashes() {
    for surge_by in [SurgeBy::Standby, SurgeBy::Grow] {
        let skip = |trial: &Trial| {
            trial.resume_with(Exceptions { skip: [trial.node_name(0)].into(), ..Exceptions::default() })
        };
        let set_up = async |trial: &Trial| {
            trial.strategy().rules.surge_by = surge_by;
            trial.strategy().rules.drain_timeout = Duration::from_secs(30);
            trial.halts(Cause::DrainTimeout).await;
            skip(trial);
        };
        at_every_crash_point(&pinned_pod(2), set_up, async |trial| {
            if trial.roll().status() != Status::Completed {
                skip(trial);
                assert_eq!(trial.run().await, End::Stopped(Status::Completed));
            }
            assert_eq!(trial.counts(), "1 of 2 replaced, 1 put back, 1 skipped, 1 still stale");
            assert_eq!(trial.lost_originals(), [1]);
            trial.assert_tidy().await;
        });
    }
}

#[test]
fn a_replacement_that_has_drained_goes_although_aws_is_away_until_after_the_drain_timeout() {
    for surge_by in [SurgeBy::Standby, SurgeBy::Grow] {
        let mut blueprint = pinned_pod(1);
        blueprint.workloads.push(Workload::new("web", 1, None));
        on(&blueprint, async |trial| {
            trial.strategy().rules.surge_by = surge_by;
            trial.strategy().rules.drain_timeout = Duration::from_secs(40);
            trial.halts(Cause::DrainTimeout).await;
            trial.resume_with(Exceptions { skip: [trial.node_name(0)].into(), ..Exceptions::default() });
            let lagging = async {
                trial.until(|world| world.machines[1].node.as_ref().is_some_and(|node| node.is_cordoned())).await;
                trial.network.weather.borrow_mut().cloud_error = Some(ReadError::Unavailable("timed out".into()));
                sleep(50.0).await;
                trial.network.weather.borrow_mut().cloud_error = None;
            };
            assert_eq!(trial.run_with(lagging).await, End::Stopped(Status::Completed));
            assert!(trial.world().machines[1].doomed.is_some(), "{}", trial.story());
            trial.assert_tidy().await;
        });
    }
}

#[test]
fn a_forced_drain_is_of_that_node_alone() {
    let ledger = Workload::new("ledger", 2, Some(0));
    on(&Blueprint { workloads: vec![ledger], ..workers(2) }, async |trial| {
        trial.halts(Cause::DrainTimeout).await;
        let (roll, start) = (trial.roll(), trial.now());
        let stuck = trial.world().find_machine(&roll.in_flight(&"nodes".into()).next().unwrap().instance).unwrap();
        trial.resume_with(Exceptions { force_drain: [trial.node_name(stuck)].into(), ..Exceptions::default() });
        trial.halts(Cause::DrainTimeout).await;
        assert_eq!((trial.lost_originals(), &*trial.counts()), (vec![stuck], "1 of 2 replaced, 1 in flight, 1 forced"));
        assert!(
            trial.world().machines[stuck].doomed.unwrap().duration_since(start).as_secs() < 30,
            "it had had its time"
        );
    });
}

#[test]
fn an_exception_names_a_node_that_is_still_there() {
    on(&workers(2), async |trial| {
        let names = [trial.node_name(0), trial.node_name(1)];
        trial.kill_when(|world| world.machines.len() == 4).await;
        let (gone, left) = (trial.lost_originals()[0], 1 - trial.lost_originals()[0]);
        let resolve = |skip: &InstanceId, force: Option<&InstanceId>| {
            Exceptions { skip: [skip.clone()].into(), force_drain: force.into_iter().cloned().collect() }
                .resolved(&trial.roll())
        };
        assert_eq!(resolve(&names[left], None).unwrap().skip, [trial.world().machines[left].id.clone()].into());
        assert!(resolve(&names[gone], None).unwrap_err().contains("too late"));
        let slip = resolve(&format!("{}x", names[left]).into(), None).unwrap_err();
        assert!(slip.contains(&format!("the nearest is {}", names[left])));
        assert!(!resolve(&"quite-another".into(), None).unwrap_err().contains("nearest"));
        assert!(resolve(&names[left], Some(&names[left])).unwrap_err().contains("choose one"));
    });
}

#[test]
fn an_excluded_node_stays_also_when_the_target_moves_and_counts_as_stale() {
    on(&workers(3), async |trial| {
        trial.selection.borrow_mut().excluded_instances = [trial.world().machines[1].id.clone()].into();
        let moving = async {
            trial.until(has_standby).await;
            trial.set_version(0, 3);
        };
        assert_eq!(trial.run_with(moving).await, End::Stopped(Status::Halted));
        assert_eq!(trial.run().await, End::Stopped(Status::Completed));
        assert_eq!(trial.lost_originals(), [0, 2]);
        assert!(trial.counts().ends_with("replaced, 1 excluded, 1 still stale"), "{}", trial.counts());
        assert_eq!(Report::new(&trial.roll(), None, trial.now()).images(), [("ami-0001", 1), ("ami-0003", 2)].into());
    });
}

#[test]
fn an_abort_after_four_terminations_counts_them() {
    on(&Blueprint { workloads: Vec::new(), ..workers(5) }, async |trial| {
        (trial.strategy().rules.max_surge, trial.world().groups[0].spec.timings.shutdown) = (Amount::Count(4), 120.0);
        let aborting = async {
            trial.until(|world| world.machines.iter().filter(|machine| machine.doomed.is_some()).count() == 4).await;
            trial.abort().await;
        };
        assert_eq!(trial.run_with(aborting).await, End::Stopped(Status::Aborted));
        assert!(trial.counts().starts_with("4 of 5 replaced (4 not validated)"), "{}", trial.counts());
        assert!(trial.counts().ends_with("1 still stale"));
        assert_eq!(Report::new(&trial.roll(), None, trial.now()).images(), [("ami-0001", 1), ("ami-0002", 4)].into());
    });
}

#[test]
fn a_revert_that_is_written_as_a_new_version_replaces_nothing_only_with_skip_identical() {
    for (skips, lost) in [(true, 0), (false, 3)] {
        on(&workers(3), async |trial| {
            trial.change_app("web", |app| app.defect = Some(Defect::CRASH_LOOP));
            trial.halts(Cause::WorkloadFailed).await;
            trial.world().groups[0].copies.insert(3, 1);
            trial.set_version(0, 3);
            sleep(30.0).await;
            assert!(trial.plan().await.unwrap().0.groups[0].changes.iter().any(|change| change.is_identical()));
            trial.strategy().skip_identical = skips;
            assert_eq!(trial.run().await, End::Stopped(Status::Completed));
            assert_eq!(trial.lost_originals().len(), lost);
            trial.assert_tidy().await;
            assert_eq!(trial.run().await, End::NothingToDo);
        });
    }
}
