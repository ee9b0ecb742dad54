//! `pause` and `abort`. A live runner has the journal to itself, so they go through its socket; with no runner they
//! are appended to the journal directly. Either way they are durable before the command returns.

use std::time::Duration;

use super::args::{TakeUpArgs, WhichCluster};
use super::outcome::{Outcome, conclude_abort};
use super::output::tell;
use super::render::{self, Detail};
use super::rolling::take_up;
use super::session::Session;
use super::settings;
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals, Reached};
use crate::app::process::operator;
use crate::app::signals::Signals;
use crate::app::socket::{Request, Response};
use crate::config::{Layer, Settings};
use crate::journal::{Folder, Lock, Store};
use crate::roll::admit::{Admission, Command, admit};
use crate::roll::event::Event;
use crate::roll::report::Report;
use crate::roll::selection::Selection;
use crate::roll::state::{Roll, Status};
use crate::roll::time::Timestamp;
use crate::runner::FENCE_GRACE;

pub async fn pause(journals: &Journals, which: &WhichCluster, reason: Option<String>) -> Result<Exit, Failure> {
    let folder = journals.existing(which.cluster.as_ref()).await?;
    let request = Request::Pause { by: operator().to_string(), reason: reason.clone() };
    if let Reached::Journal(lock) = journals::reach(&folder, &request).await? {
        let (mut store, mut roll) = open(lock).await?;
        match admit(Some(&roll), Command::Pause, &Selection::default(), &operator()) {
            Admission::Pause(_) => {}
            Admission::Refused(roll, why) => return Err(Failure::refusal(roll, why)),
            _ => {
                tell(&format!("There is nothing to pause: the latest roll is {}.", roll.status()));
                return Ok(Exit::Done);
            }
        }
        journals::record(&mut store, &mut roll, Event::Paused { by: operator(), reason }, Timestamp::now()).await?;
        // A runner on another machine may still send what it recorded just before.
        if folder.is_shared() && roll.ledger.calls_in_flight() > 0 {
            tokio::time::sleep(FENCE_GRACE.unsigned_abs()).await;
        }
    }
    let report = journals::report(&folder).await?.ok_or_else(|| journals::no_roll(&folder))?;
    tell(&render::verdict(&report, Detail::default()));
    Ok(Exit::Done)
}

pub async fn abort(journals: &Journals, args: &TakeUpArgs) -> Result<Exit, Failure> {
    let mut signals = Signals::catch()?;
    let folder = journals.existing(args.which.cluster.as_ref()).await?;
    let mut settings = signals.or_stop(settings::for_unfinished_roll(&folder.cluster, args)).await?;
    let (lock, delegated) = signals.or_stop(delegate_to_live_runner(&folder, &settings)).await?;
    let (mut store, mut roll) = open(lock).await?;
    // What a runner has only just given up on is not tried again at once.
    let is_over = delegated && roll.status().is_final();
    let admission = admit(Some(&roll), Command::Abort, &settings.selection(), &operator());
    let (Admission::Abort(_, resumption), false) = (admission, is_over) else {
        let report = Report::new(&roll, None, roll.last_event);
        let outcome =
            if delegated && report.status == Status::Aborted { Outcome::Aborted } else { Outcome::NothingToDo };
        let exit = conclude_abort(args.output.format, outcome, &report)?;
        if report.status == Status::Completed {
            tell("There is nothing to abort: the roll had completed.");
        }
        return Ok(exit);
    };
    // Recorded before any cluster is reached, so that it holds even if none can be.
    let strategy = settings.strategy(&roll.standing_strategy())?;
    let request = Event::AbortRequested { by: operator(), reason: settings.reason(), strategy: strategy.clone() };
    signals.or_stop(journals::record(&mut store, &mut roll, request, Timestamp::now())).await?;
    settings.flags.why = Layer::default();
    let session = Session::of(store, &roll, signals, &settings);
    let report =
        take_up(session, &roll, resumption, strategy, &settings).await.map_err(|Failure { exit, message }| {
            let cluster = &folder.cluster;
            Failure::new(
                exit,
                format!("{message}. The abort is on record, and `noderoll abort {cluster}` goes on with it"),
            )
        })?;
    conclude_abort(args.output.format, Outcome::of(&report), &report)
}

/// Returns the lock once no runner has it, and whether a runner took the abort.
async fn delegate_to_live_runner(folder: &Folder, settings: &Settings) -> Result<(Lock, bool), Failure> {
    let mut delegated = false;
    loop {
        match journals::reach(folder, &Request::Status).await? {
            Reached::Journal(lock) => return Ok((lock, delegated)),
            Reached::Runner(Response::Status { runner, strategy, .. }) if !delegated => {
                let strategy = Box::new(settings.strategy(&strategy.unwrap_or_default())?);
                let abort = Request::Abort { by: operator().to_string(), reason: settings.reason(), strategy };
                if let Reached::Journal(lock) = journals::reach(folder, &abort).await? {
                    return Ok((lock, false));
                }
                tracing::info!("{} is undoing the roll; waiting for it", runner.escape_debug());
                delegated = true;
            }
            Reached::Runner(_) => tokio::time::sleep(Duration::from_millis(250)).await,
        }
    }
}

async fn open(lock: Lock) -> Result<(Store, Roll), Failure> {
    let (store, roll) = journals::open(lock).await?;
    let roll = roll.ok_or_else(|| journals::no_roll(store.folder()))?;
    Ok((store, roll))
}
