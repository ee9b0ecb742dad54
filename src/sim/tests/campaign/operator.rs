//! One seed from start to end: a storm of faults, an operator who keeps resuming, and a calm in which the roll must end.

use std::cell::Cell;

use fastrand::Rng;
use futures::StreamExt;
use futures::channel::mpsc::UnboundedSender;
use futures::future::LocalBoxFuture;

use super::extras::{Extra, Extras};
use crate::roll::event::Event;
use crate::roll::halt::Cause;
use crate::roll::state::Status;
use crate::roll::time::{Duration, Timestamp, after};
use crate::sim::blueprint::Blueprint;
use crate::sim::tests::faults::OtherJournal;
use crate::sim::tests::trial::{End, Trial, sleep};

/// Faults strike until the calm. The operator keeps resuming, and after the calm the roll must end.
pub async fn endure(trial: &Trial, blueprint: &Blueprint, extras: &Extras, mut rng: Rng) {
    let span = 25.0 * extras.slowdown() * blueprint.groups.iter().map(|group| f64::from(group.size)).sum::<f64>();
    let calm = Cell::new(None);
    let strikes: Vec<_> = (0..rng.u8(..10)).map(|_| (rng.f64() * span, rng.fork())).collect();
    let storm = async {
        let strike = async |(at, rng)| {
            sleep(at).await;
            trial.strike(rng).await;
        };
        futures::future::join(futures::future::join_all(strikes.into_iter().map(&strike)), extras.strike(trial, span))
            .await;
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
        let mut operator =
            Operator { trial, calm: &calm, frozen, rng, detour: extras.rng(Extra::TwoJournals), other: None };
        let status = tokio::select! {
            biased;
            status = operator.end_every_roll() => status,
            status = storm => status,
        };
        trial.heal();
        (status, trial.now())
    };
    let ((status, now), ()) = futures::future::join(operator, thawing).await;
    trial.network.crash_at.set(None);
    trial.network.count(if status == Status::Completed { "(rolls completed)" } else { "(rolls aborted)" });
    if status == Status::Completed { trial.assert_rolled_at(now).await } else { trial.assert_tidy().await }
}

/// A process, and how many seconds it stays frozen.
type Frozen<'a> = (f64, LocalBoxFuture<'a, End>);

struct Operator<'a, 'calm> {
    trial: &'a Trial,
    /// Since when there has been no fault.
    calm: &'calm Cell<Option<Timestamp>>,
    frozen: UnboundedSender<Frozen<'a>>,
    rng: Rng,
    /// The next crash is followed by a roll from another journal.
    detour: Option<Rng>,
    /// That journal, afterwards.
    other: Option<OtherJournal>,
}

impl Operator<'_, '_> {
    async fn end_every_roll(&mut self) -> Status {
        let status = self.end_roll().await;
        let Some(other) = self.other.as_mut().map(std::mem::take) else { return status };
        self.trial.change_journal(other);
        if self.trial.latest().is_some() {
            self.end_roll().await;
        }
        // A roll that was overtaken changes nothing, so its marks are left to the next.
        self.trial.change_journal(OtherJournal::default());
        self.other = None;
        self.end_roll().await
    }

    /// A roll from another journal finishes, is aborted or is killed. Then the first is resumed or aborted.
    async fn take_detour(&mut self, mut rng: Rng) {
        let trial = self.trial;
        sleep(30.0 * rng.f64()).await;
        let first = trial.change_journal(OtherJournal::default());
        let (fate, moment) = (rng.choice(["finishes", "is aborted", "is killed"]).unwrap(), 120.0 * rng.f64());
        trial.network.count("a roll from another journal comes between");
        let interference = async {
            sleep(moment).await;
            match fate {
                "is aborted" => trial.abort().await,
                "is killed" => trial.network.kill(),
                _ => {}
            }
        };
        trial.run_with(interference).await;
        for _ in 0..5 {
            if fate != "is killed" && trial.latest().is_some_and(|roll| !roll.status().is_final()) {
                sleep(20.0).await;
                trial.run().await;
            }
        }
        self.other = Some(trial.change_journal(first));
        if rng.bool() {
            trial.abort().await;
        }
    }

    async fn end_roll(&mut self) -> Status {
        let (trial, calm) = (self.trial, self.calm);
        let (mut consents, is_shared) = (0, trial.network.sharing.is_on.get());
        loop {
            let before = trial.latest();
            if let Some(roll) = before.as_ref().filter(|roll| roll.status().is_final()) {
                if roll.given_up.is_empty() {
                    return roll.status();
                }
                trial.abort().await;
            }
            // Deadlines from the storm stand after a crash, so only a run that renews them must succeed. A retreat
            // from the storm ends in its halt, even after a pause.
            let renewed = before.is_none_or(|roll| !roll.status().is_active() && roll.retreat.is_none());
            let excuseless =
                renewed && calm.get().is_some_and(|since| after(since, Duration::from_mins(1)) < trial.now());
            let end = trial.run_or_freeze().await.unwrap_or_else(|process| {
                self.frozen
                    .unbounded_send((self.rng.f64() * self.rng.choice([4.0, 30.0, 300.0]).unwrap(), process))
                    .unwrap();
                End::Displaced
            });
            match end {
                End::NothingToDo => return Status::Completed,
                End::Displaced => assert!(is_shared, "displaced, with no other runner"),
                _ if trial.latest().is_some_and(|roll| roll.status() == Status::Completed) => continue,
                End::Stopped(Status::Aborted) if trial.roll().given_up.is_empty() => continue,
                End::Stopped(Status::Aborted) => {
                    let given_up = format!("{:?}", trial.roll().given_up);
                    let is_excused = !excuseless || trial.register_forgotten(&given_up);
                    assert!(is_excused, "the abort gave up in a healthy cluster | {given_up}")
                }
                // A roll that was overtaken may refuse to go on, but it can always be aborted.
                End::Stopped(Status::Halted) if excuseless && self.other.is_some() => trial.abort().await,
                End::Stopped(Status::Halted) => {
                    trial.network.count("(halts)");
                    let halt = trial.roll().halt().cloned().unwrap();
                    let asks_consent =
                        matches!(halt.cause, Cause::TargetMoved | Cause::StaleReplacement | Cause::CapacityLowered);
                    consents += u32::from(excuseless);
                    assert!(
                        !excuseless || (asks_consent && consents <= 5) || trial.register_forgotten(&halt.message),
                        "halted in a healthy cluster, for {:?} | {}",
                        halt.cause,
                        halt.message
                    );
                }
                End::Killed if let Some(rng) = self.detour.take_if(|_| !is_shared && trial.latest().is_some()) => {
                    self.take_detour(rng).await;
                }
                End::Killed if calm.get().is_none() && !is_shared && self.rng.u8(..6) == 0 => {
                    sleep(15.0).await;
                    let events = trial.events().len();
                    let whole = self.rng.bool();
                    trial.network.count(if whole { "journal lost" } else { "journal cut short and repaired" });
                    trial.lose_events(if whole { 0 } else { events.saturating_sub(self.rng.usize(..40)) });
                }
                End::Refused(why) => panic!("refused | {why}"),
                End::Killed | End::Blind | End::Stopped(_) => {}
            }
            // A runner that thaws may end the roll meanwhile, and what others do after that is not its business.
            let completion = trial
                .until(|_| trial.network.journal.borrow().last().is_some_and(|last| last.event == Event::Completed));
            tokio::select! {
                biased;
                () = completion, if is_shared => {}
                () = sleep(if self.rng.u8(..8) == 0 { 300.0 } else { 20.0 * self.rng.f64() }) => {}
            }
        }
    }
}
