//! Two runners on one shared journal.

use std::collections::BTreeMap;

use super::trial::{End, Trial, on, sleep};
use crate::roll::action::Call;
use crate::roll::event::Event;
use crate::roll::state::Status;
use crate::sim::blueprint::{Blueprint, Workload};

fn shared(test: impl AsyncFnOnce(&Trial)) {
    shared_on(Blueprint::kops(3), test);
}

fn shared_on(mut blueprint: Blueprint, test: impl AsyncFnOnce(&Trial)) {
    blueprint.groups.iter_mut().filter(|group| group.role.is_serial()).for_each(|group| group.up_to_date = group.size);
    on(&blueprint, async |trial| {
        trial.network.sharing.is_on.set(true);
        test(trial).await;
    });
}

async fn until_a_termination_is_recorded(trial: &Trial) {
    let is_one =
        |event: &Event| matches!(event, Event::Attempted { action } if matches!(action.call(), Call::Terminate(_)));
    while !trial.network.journal.borrow().iter().rev().take(5).any(|entry| is_one(&entry.event)) {
        sleep(0.005).await;
    }
}

#[test]
fn a_runner_frozen_before_a_termination_does_not_send_it_after_another_has_aborted() {
    // While it waits for the journal's reply, and when it has begun to send.
    for delay in [0.0, 0.035] {
        shared(async |trial| {
            let freeze = async {
                until_a_termination_is_recorded(trial).await;
                sleep(delay).await;
                trial.network.frozen.notify_waiters();
            };
            let (Err(frozen), ()) = tokio::join!(trial.run_or_freeze(), freeze) else { panic!("it was not frozen") };
            trial.aborts().await;

            assert_eq!(frozen.await, End::Displaced);
            assert_eq!(trial.lost_originals(), [0; 0]);
        });
    }
}

#[test]
fn nothing_is_sent_while_the_journal_is_away_and_the_roll_goes_on_afterwards() {
    shared(async |trial| {
        let outage = async {
            trial.until(|world| world.pods.values().any(|pod| pod.pod.stopping.is_some())).await;
            trial.network.sharing.is_away.set(true);
            sleep(300.0).await;
            assert_eq!(trial.lost_originals(), [0; 0]);
            trial.network.sharing.is_away.set(false);
        };
        assert_eq!(trial.run_with(outage).await, End::Stopped(Status::Completed));
        trial.assert_rolled().await;
    });
}

#[test]
fn a_call_from_a_runner_that_wakes_at_once_lands_before_its_successor_acts() {
    shared(async |trial| {
        trial.network.freezes.set(true);
        let Err(frozen) = trial.run_or_freeze().await else { panic!("it was not frozen") };
        let attempts = || trial.events().iter().filter(|event| matches!(event, Event::Attempted { .. })).count();
        let before = attempts();
        let waking = async {
            sleep(3.0).await;
            assert_eq!(attempts(), before, "the successor has acted already");
            frozen.await
        };
        assert_eq!(tokio::join!(waking, trial.aborts()).0, End::Displaced);
    });
}

#[test]
fn a_slow_round_leaves_its_late_evictions_to_another_record() {
    let blueprint = Blueprint { workloads: vec![Workload::new("batch", 600, None)], ..Blueprint::kops(3) };
    shared_on(blueprint, async |trial| {
        // Sixteen at a time, a node's hundred pods would take 21 s.
        trial.network.weather.borrow_mut().reply_lag = 3.0;
        trial.completes().await;

        let (mut began, mut longest) = (BTreeMap::new(), 0);
        for entry in trial.network.journal.borrow().iter() {
            match &entry.event {
                Event::Attempted { action } => _ = began.insert(action.call(), entry.at),
                Event::CallEnded { call: call @ Call::Evict(_), .. } => {
                    longest = longest.max(entry.at.duration_since(began[call]).as_secs());
                }
                _ => {}
            }
        }
        assert_eq!(longest, 6, "the last evictions begin at 3 s");
    });
}
