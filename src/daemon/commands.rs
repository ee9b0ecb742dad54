//! Carries out one command: asks `admit`, then records a pause or an abort, or prepares a runner.
//! The planning, the runner and the journal are those of the command line.

use super::context::{ClusterContext, QueuedCommand, require_meant_for};
use super::session::{self, Prepared};
use super::{plans, promotion, publisher, upgrades};
use crate::app::failure::{Exit, Failure};
use crate::app::planning::{check_and_resume, new_roll_id, refuse_blockers, with_instructions};
use crate::app::process::shell;
use crate::app::{journals, replacing};
use crate::config::Settings;
use crate::journal::Store;
use crate::ports::Journal;
use crate::roll::actor::Actor;
use crate::roll::admit::{Admission, Command, Refusal, Resumption, admit};
use crate::roll::event::Event;
use crate::roll::ids::RollId;
use crate::roll::state::{Roll, Status};
use crate::roll::strategy::{OnTargetChange, Strategy};

enum Next {
    /// It needs no runner. This is the roll that it changed, if any.
    Answer(Option<RollId>),
    Run(Box<Prepared>),
}

/// The inner error is the command's own. The outer one is the runner's, after which the journal may no
/// longer be as this process knows it, and must be opened again.
pub async fn carry_out(
    context: &ClusterContext,
    store: &mut Store,
    mut queued: QueuedCommand,
) -> Result<Result<(), Failure>, Failure> {
    let next = tokio::select! {
        next = prepare(context, store, &queued) => next,
        () = context.until_it_must_yield() => return Ok(Ok(())),
    };
    match next {
        Ok(Next::Run(prepared)) => {
            let ended = session::run(context, store, *prepared, &mut queued).await;
            ended.inspect_err(|failure| queued.answer(Err(failure))).map(Ok)
        }
        Ok(Next::Answer(roll)) => {
            context.publish(|_| {});
            queued.answer(Ok(roll.as_ref()));
            Ok(Ok(()))
        }
        Err(failure) => {
            queued.answer(Err(&failure));
            Ok(Err(failure))
        }
    }
}

async fn prepare(context: &ClusterContext, store: &mut Store, queued: &QueuedCommand) -> Result<Next, Failure> {
    // Since the daemon chose to act, someone elsewhere may have paused the roll or begun to run it.
    let is_outdated = context.catch_up(store).await? && queued.by == Actor::Daemon;
    let latest = context.board.borrow().roll.clone();
    if is_outdated {
        return Ok(Next::Answer(None));
    }
    require_meant_for(queued.roll.as_ref(), latest.as_ref().map(|roll| &roll.id))?;
    let mut next = Box::pin(admitted(context, store, queued, latest.as_ref())).await?;
    // Nothing may keep a roll from being undone.
    if let Next::Run(prepared) = &mut next
        && latest.as_ref().is_none_or(|roll| roll.status() != Status::Aborting)
    {
        context.during_freezes(queued).await.admit(latest.as_ref(), &mut prepared.opening)?;
    }
    Ok(next)
}

async fn admitted(
    context: &ClusterContext,
    store: &mut Store,
    queued: &QueuedCommand,
    latest: Option<&Roll>,
) -> Result<Next, Failure> {
    let QueuedCommand { command, by, settings, .. } = queued;
    match admit(latest, *command, &settings.selection(), by) {
        Admission::Start => start(context, queued).await,
        Admission::Resume(roll, resumption) => resume(context, queued, roll, resumption).await,
        Admission::Request(roll, resumption) => {
            // The roll has its own settings, which the daemon's file must not change.
            let mut settings = Settings::new(settings.flags.clone());
            settings.lend_credentials(&context.cluster().settings.strategy(&Strategy::default())?);
            let cloud_only = replacing::strategy(&settings, &roll.standing_strategy())?.cloud_only;
            let connections = context.connector.connect(&context.cluster(), cloud_only).await?;
            let opening =
                replacing::interlude(&connections, roll, store.is_shared(), (&settings, resumption), by.clone())
                    .await?;
            Ok(Next::Run(Box::new(Prepared { connections, id: roll.id.clone(), opening })))
        }
        Admission::Pause(roll) => {
            record(context, store, roll, Event::Paused { by: by.clone(), reason: settings.reason() }).await
        }
        // The roll is then active with no runner, so the daemon resumes it as its next command.
        Admission::Abort(roll, _) => {
            let strategy = settings.strategy(&roll.standing_strategy())?;
            record(context, store, roll, Event::AbortRequested { by: by.clone(), reason: settings.reason(), strategy })
                .await
        }
        Admission::NothingToDo => Ok(Next::Answer(None)),
        Admission::Refused(roll, why @ (Refusal::NeedsPerson | Refusal::OtherSelection | Refusal::Unfinished))
            if *command == Command::Roll =>
        {
            Err(Failure { exit: Exit::Busy, ..Failure::refusal(roll, why) })
        }
        Admission::Refused(roll, why) => Err(Failure::refusal(roll, why)),
    }
}

async fn record(context: &ClusterContext, store: &mut Store, roll: &Roll, event: Event) -> Result<Next, Failure> {
    let mut roll = roll.clone();
    let entry = journals::record(store, &mut roll, event, context.now()).await?;
    context.board.borrow_mut().roll = Some(roll);
    context.wrote_last.set(true);
    publisher::announce(context, &entry);
    Ok(Next::Answer(Some(entry.roll)))
}

async fn start(context: &ClusterContext, queued: &QueuedCommand) -> Result<Next, Failure> {
    let mut settings = queued.settings.clone();
    if queued.candidate.is_some() {
        // No upstream has vouched for a target that comes later.
        settings.flags.strategy.roll.set(|strategy| &mut strategy.on_target_change, Some(OnTargetChange::Halt));
    }
    let (connections, mut draft) = plans::draft(context, &settings, queued.by.clone()).await?;
    if settings.flags.seen.alone().targets.is_some_and(|seen| seen != plans::digest_of_targets(&draft.plan)) {
        let why = "nothing was changed: the targets have moved since that plan was made; look at the new plan first";
        return Err(Failure::new(Exit::Busy, why));
    }
    refuse_blockers(&draft.plan)?;
    // Planning takes a while, in which a template may have moved or an upstream begun to roll.
    if let Some(candidate) = &queued.candidate {
        match promotion::evidence(context, candidate) {
            Ok(evidence) if draft.plan.targets() == candidate.targets => {
                draft.opening.push(Event::Promoted { evidence })
            }
            _ => return Ok(Next::Answer(None)),
        }
    }
    Ok(if draft.plan.has_work() {
        Next::Run(Box::new(Prepared { connections, id: new_roll_id(context.now()), opening: draft.opening }))
    } else {
        Next::Answer(None)
    })
}

async fn resume(
    context: &ClusterContext,
    queued: &QueuedCommand,
    roll: &Roll,
    resumption: Resumption,
) -> Result<Next, Failure> {
    let (cluster, resumption) = (context.cluster(), with_instructions(resumption, roll, &queued.settings)?);
    // The `--cloudonly` of an abort is meant for the runner that starts here, and an interlude keeps its own settings.
    let goes_on = roll.status() == Status::Aborting || (roll.interlude.is_some() && !queued.by.is_person());
    let base = if goes_on { roll.strategy.clone() } else { roll.standing_strategy() };
    let (mut settings, from_file) = (queued.settings.clone(), cluster.settings.strategy(&Strategy::default())?);
    settings.lend_credentials(&from_file);
    let mut strategy = settings.strategy(&base)?;
    shell(&context.folder, [&from_file])?;
    // A roll keeps its settings, but those that only the daemon's file can give can only be mended there.
    let is_from_file = matches!(roll.spec.by, Actor::Daemon | Actor::ThroughDaemon(_));
    if is_from_file && strategy.prometheus_url.is_some() && from_file.prometheus_url.is_some() {
        strategy.prometheus_url = from_file.prometheus_url.clone();
        strategy.prometheus_token_file = from_file.prometheus_token_file.clone();
    }
    if is_from_file && roll.halt().is_some() {
        strategy.validation_command = from_file.validation_command.clone();
        strategy.before_role = from_file.before_role.clone().filter(|_| strategy.before_role.is_some());
        strategy.rules.hooks = from_file.rules.hooks.clone();
        strategy.groups.iter_mut().for_each(|(name, rules)| rules.hooks = from_file.rules_of(name, name).hooks.clone());
    }
    upgrades::store_scripts(context, roll).await?;
    let connections = context.connector.connect(&cluster, strategy.cloud_only).await?;
    let opening = check_and_resume(&connections, roll, resumption, strategy).await?;
    Ok(Next::Run(Box::new(Prepared { connections, id: roll.id.clone(), opening })))
}
