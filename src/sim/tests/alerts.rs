//! The user's alerts as a gate: what fires makes the roll retreat or halt, and what cannot be read only holds it.

use super::rolling::{is_draining, workers};
use super::trial::{End, Trial, on, sleep};
use super::workloads::{app, serving, with_app};
use crate::roll::admit::awaits_person;
use crate::roll::alerts::AlertRead;
use crate::roll::event::{Event, State};
use crate::roll::halt::Cause;
use crate::roll::state::{Roll, Status};
use crate::roll::strategy::Amount;
use crate::roll::time::{Duration, after};

const SOAK: Duration = Duration::from_mins(2);

fn watch(trial: &Trial) {
    trial.strategy().alarms.insert("errors".to_owned());
    trial.strategy().soak = Some(SOAK);
}

fn fire(trial: &Trial, alert: &str) {
    trial.sim.alerts.borrow_mut().firing.insert(alert.to_owned());
}

fn cut_off(trial: &Trial) {
    trial.sim.alerts.borrow_mut().errors = vec!["connection refused".to_owned()];
}

fn calm(trial: &Trial) {
    trial.sim.alerts.replace(AlertRead::default());
}

async fn until(trial: &Trial, holds: impl Fn(&Roll) -> bool) {
    trial.until(|_| trial.board.borrow().borrow().roll.as_ref().is_some_and(&holds)).await;
}

async fn until_proved(trial: &Trial) {
    until(trial, |roll| roll.groups.values().any(|group| group.is_image_proved)).await;
}

fn count(trial: &Trial, is_one: fn(&Event) -> bool) -> usize {
    trial.events().iter().filter(|event| is_one(event)).count()
}

fn drains(trial: &Trial) -> usize {
    count(trial, |event| matches!(event, Event::DrainBegan { .. }))
}

#[test]
fn an_alert_in_the_last_second_of_the_soak_makes_the_canary_retreat() {
    for follows_pods in [true, false] {
        on(&with_app(app(4)), async |trial| {
            watch(trial);
            trial.strategy().rules.follow_pods = follows_pods;
            let late = async {
                trial.until(is_draining).await;
                sleep(SOAK.as_secs_f64() - 1.0).await;
                fire(trial, "checkout errors");
            };
            assert_eq!(trial.run_with(late).await, End::Stopped(Status::Halted));
            let roll = trial.roll();
            let halt = roll.halt().unwrap();
            assert!(halt.cause == Cause::AlertFiring && halt.message.contains("checkout errors"), "{halt:?}");
            assert!(roll.groups.values().any(|group| group.rejected.contains(&group.target)) && awaits_person(&roll));
            assert_eq!((trial.lost_originals(), roll.outstanding()), (vec![], vec![]));
            trial.assert_tidy().await;
            calm(trial);
            trial.completes().await;
        });
    }
}

#[test]
fn a_later_alert_lets_no_drain_begin_and_halts_without_a_retreat() {
    for surge in [0, 1, 3] {
        on(&with_app(app(4)), async |trial| {
            watch(trial);
            trial.strategy().rules.max_surge = Amount::Count(surge);
            let seen = std::cell::Cell::new(0);
            let later = async {
                until_proved(trial).await;
                trial.until(|_| drains(trial) > 1).await;
                fire(trial, "latency");
                sleep(4.0).await;
                seen.set(drains(trial));
            };
            assert_eq!(trial.run_with(later).await, End::Stopped(Status::Halted));
            let roll = trial.roll();
            assert_eq!((roll.halt().unwrap().cause, roll.has_retreated), (Cause::AlertFiring, false));
            assert!(seen.get() == 0 || drains(trial) == seen.get());
            // A node that has no replacement yet is not left drained.
            assert!(surge > 0 || roll.draining.is_empty());
            trial.halts(Cause::AlertFiring).await;
            trial.strategy().ignore_alerts = true;
            trial.completes().await;
        });
    }
}

#[test]
fn a_source_that_the_canarys_drain_takes_away_holds_the_proof_and_the_soak_starts_again() {
    on(&with_app(app(4)), async |trial| {
        watch(trial);
        let moved = async {
            trial.until(is_draining).await;
            cut_off(trial);
            sleep(300.0).await;
            assert!(trial.status().contains("the alerts to be read: connection refused"));
            assert_eq!((serving(trial), drains(trial), trial.lost_originals()), (4, 1, vec![]));
            calm(trial);
            let back = trial.now();
            until_proved(trial).await;
            assert!(trial.now() >= after(back, SOAK));
        };
        assert_eq!(trial.run_with(moved).await, End::Stopped(Status::Completed));
        assert!(!trial.roll().has_retreated);
    });
}

#[test]
fn a_source_that_stays_away_lets_drains_end_begins_none_and_never_causes_a_retreat() {
    for surge in [0, 2] {
        on(&with_app(app(4)), async |trial| {
            watch(trial);
            trial.strategy().rules.max_surge = Amount::Count(surge);
            let gone = async {
                until_proved(trial).await;
                cut_off(trial);
            };
            assert_eq!(trial.run_with(gone).await, End::Stopped(Status::Halted));
            let roll = trial.roll();
            assert_eq!((roll.halt().unwrap().cause, roll.has_retreated), (Cause::AlertsUnreadable, false));
            assert!(drains(trial) < 4 && roll.draining.is_empty(), "{} drains", drains(trial));
            assert_eq!((serving(trial), trial.lost_originals().len()), (4, drains(trial)));
            calm(trial);
            trial.completes().await;
        });
    }
}

#[test]
fn nothing_begins_and_nothing_completes_until_the_alerts_have_been_read() {
    on(&workers(2), async |trial| {
        watch(trial);
        cut_off(trial);
        trial.halts(Cause::AlertsUnreadable).await;
        assert_eq!(count(trial, |event| matches!(event, Event::UpdateBegan { .. })), 0);
        calm(trial);
        let at_the_end = async {
            trial.until(|_| drains(trial) == 2).await;
            cut_off(trial);
        };
        assert_eq!(trial.run_with(at_the_end).await, End::Stopped(Status::Halted));
        assert!(trial.roll().updates.values().all(|update| update.state() == State::Done));
        trial.aborts().await;
    });
}

#[test]
fn a_source_that_keeps_failing_before_a_soak_can_end_halts_the_roll() {
    on(&with_app(app(4)), async |trial| {
        watch(trial);
        let flap = async {
            loop {
                sleep(100.0).await;
                cut_off(trial);
                sleep(5.0).await;
                calm(trial);
            }
        };
        assert_eq!(trial.run_with(flap).await, End::Stopped(Status::Halted));
        assert_eq!((trial.roll().halt().unwrap().cause, trial.lost_originals()), (Cause::AlertsUnreadable, vec![]));
    });
}
