use std::sync::LazyLock;

use super::*;
use crate::ports::Cloud;
use crate::roll::actor::UpgradeRef;
use crate::roll::event::Entry;
use crate::roll::halt::Halt;
use crate::roll::wait::Subject;
use crate::roll::world::CloudScope;
use crate::sim::tests::{plain_cluster, sample_journal};

static SAMPLE: LazyLock<Vec<Entry>> = LazyLock::new(sample_journal);

fn roll_in(phase: RollPhase) -> Roll {
    let mut roll = Roll::replay(&SAMPLE[..1]).unwrap().unwrap();
    roll.phase = phase;
    roll
}

fn halt(cause: Cause) -> Halt {
    Halt { subject: Subject::Roll, cause, message: String::new() }
}

fn paused(by: Actor, cause: Option<Cause>) -> RollPhase {
    RollPhase::Paused { by, halt: cause.map(halt) }
}

fn outcome(roll: Option<&Roll>, command: Command, selection: &Selection, actor: &Actor) -> String {
    match admit(roll, command, selection, actor) {
        Admission::Start => "start".to_owned(),
        Admission::Resume(_, resumption) if resumption.accepts_targets => "consent".to_owned(),
        Admission::Resume(..) => "resume".to_owned(),
        Admission::Request(..) => "request".to_owned(),
        Admission::Pause(_) => "pause".to_owned(),
        Admission::Abort(..) => "abort".to_owned(),
        Admission::NothingToDo => "-".to_owned(),
        Admission::Refused(_, why) => format!("{why:?}"),
    }
}

#[test]
fn what_each_command_comes_to() {
    use RollPhase::{Aborted, Aborting, Completed, Halted, Running};
    let (ann, daemon) = (Actor::from("ann"), Actor::Daemon);
    let asked = [
        (Command::Roll, &ann),
        (Command::Resume, &ann),
        (Command::Pause, &ann),
        (Command::Abort, &ann),
        (Command::Roll, &daemon),
        (Command::Resume, &daemon),
    ];
    let awaits_ann = "NeedsPerson consent pause abort Unfinished NeedsPerson";
    let table = [
        (None, "start - - - start -"),
        (Some(Completed), "start - - - start -"),
        (Some(Aborted), "start - - - start -"),
        (Some(Running), "resume consent pause abort Unfinished resume"),
        (Some(Aborting), "resume consent Aborting abort Unfinished resume"),
        (Some(Halted(halt(Cause::DrainTimeout))), "resume consent pause abort Unfinished NeedsPerson"),
        (Some(Halted(halt(Cause::TargetMoved))), awaits_ann),
        (Some(Halted(halt(Cause::JournalRepaired))), awaits_ann),
        (Some(Halted(halt(Cause::CapacityLowered))), awaits_ann),
        (Some(Halted(halt(Cause::StaleReplacement))), awaits_ann),
        (Some(paused(ann.clone(), None)), awaits_ann),
        (Some(paused(Actor::Approval("a canary".into()), None)), awaits_ann),
        (Some(paused(Actor::WindowEnd, None)), "NeedsPerson consent pause abort Unfinished resume"),
        (Some(paused(Actor::WindowEnd, Some(Cause::DrainTimeout))), awaits_ann),
    ];
    for (phase, expected) in table {
        let roll = phase.clone().map(roll_in);
        let outcomes = asked.map(|(command, actor)| outcome(roll.as_ref(), command, &Selection::default(), actor));
        assert_eq!(outcomes.join(" "), expected, "{phase:?}");
    }
}

#[test]
fn a_person_is_one_through_the_daemon_too_and_a_resource_is_not() {
    let (roll, all) = (roll_in(RollPhase::Running), Selection::default());
    let upgrade = UpgradeRef { namespace: "ops".into(), name: "nodes".into(), uid: "1".into() };
    assert_eq!(outcome(Some(&roll), Command::Resume, &all, &Actor::ThroughDaemon("ann".into())), "consent");
    assert_eq!(outcome(Some(&roll), Command::Roll, &all, &Actor::RollingUpgrade(upgrade)), "Unfinished");
}

#[test]
fn a_roll_keeps_its_selection() {
    let (mut roll, ann) = (roll_in(RollPhase::Running), Actor::from("ann"));
    let [all, own, other] = [&[][..], &["a"], &["b"]]
        .map(|asgs| Selection { asgs: asgs.iter().map(|name| (*name).into()).collect(), ..Selection::default() });
    roll.spec.selection = own.clone();
    let outcomes = |command| [&all, &own, &other].map(|selection| outcome(Some(&roll), command, selection, &ann));
    assert_eq!(outcomes(Command::Roll), ["OtherSelection", "resume", "OtherSelection"]);
    assert_eq!(outcomes(Command::Resume), ["consent", "consent", "OtherSelection"]);
}

#[test]
fn an_abort_that_gave_up_can_be_tried_again() {
    let mut roll = roll_in(RollPhase::Aborted);
    roll.given_up.insert(Subject::Roll, "no permission".into());
    assert_eq!(outcome(Some(&roll), Command::Abort, &Selection::default(), &"ann".into()), "abort");
}

#[test]
fn only_a_persons_resume_carries_a_moved_target() {
    let mut roll = roll_in(RollPhase::Running);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let fleet =
        runtime.block_on(async { plain_cluster(roll.started).read(&CloudScope::default()).await }).unwrap().fleet;
    roll.groups.values_mut().for_each(|run| run.target.base = None);
    for (phase, command, actor, carries) in [
        (RollPhase::Halted(halt(Cause::DrainTimeout)), Command::Resume, Actor::from("ann"), true),
        (RollPhase::Halted(halt(Cause::DrainTimeout)), Command::Roll, Actor::from("ann"), false),
        (paused(Actor::WindowEnd, None), Command::Resume, Actor::Daemon, false),
    ] {
        roll.phase = phase;
        let Admission::Resume(roll, resumption) = admit(Some(&roll), command, &Selection::default(), &actor) else {
            panic!("{command} by {actor} did not resume")
        };
        let event = resumption.event(roll, &fleet, Strategy::default());
        assert!(matches!(&event, Event::Resumed { targets, .. } if targets.is_empty() != carries), "{event:?}");
    }
}
