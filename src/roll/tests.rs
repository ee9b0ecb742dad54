//! Properties of the fold and of the budget arithmetic.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::action::Call;
use super::drift::{LaunchSource, Override, Target};
use super::event::{Entry, Event, Legality, State};
use super::fleet::{Instance, Instances, Lifecycle, Role};
use super::ids::InstanceId;
use super::marks::{Mark, NodeMarks};
use super::state::{Roll, Status};
use super::strategy::{Amount, Rules};
use super::text::printable;

static SAMPLE: LazyLock<Vec<Entry>> = LazyLock::new(crate::sim::tests::sample_journal);

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

fn amount() -> impl Strategy<Value = Amount> {
    prop_oneof![
        (0..5_u32).prop_map(Amount::Count),
        (0..=200_u32).prop_map(Amount::Percent),
        any::<u32>().prop_map(Amount::Percent)
    ]
}

fn marks() -> impl Strategy<Value = BTreeSet<Mark>> {
    prop::sample::subsequence(Mark::ALL.to_vec(), 0..=4).prop_map(BTreeSet::from_iter)
}

fn template(id: &str, version: i64) -> LaunchSource {
    LaunchSource::Template { id: id.into(), version, image: None }
}

fn instance(instance_type: &str, source: Option<LaunchSource>) -> Instance {
    Instance {
        id: "i-1".into(),
        instance_type: instance_type.into(),
        zone: "".into(),
        protected: false,
        lifecycle: Lifecycle::InService,
        healthy: true,
        source,
        weight: 1,
    }
}

proptest! {
    #![proptest_config(seeded())]

    /// From any point of a real history, with real events in any order.
    #[test]
    fn the_fold_takes_only_legal_steps_and_a_refused_event_changes_nothing(start in 1..SAMPLE.len(), offsets in prop::collection::vec(-30..30_isize, 60)) {
        let mut roll = Roll::replay(&SAMPLE[..start]).unwrap().unwrap();
        for entry in offsets.iter().filter_map(|offset| SAMPLE.get(start.checked_add_signed(*offset)?)) {
            let before = roll.clone();
            if roll.apply(&entry.event, entry.at).is_err() {
                prop_assert_eq!(&roll, &before);
            }
            for (id, update) in &before.updates {
                use State::*;
                let step = (update.state(), roll.updates[id].state());
                let forward = [(Pending, Terminating), (Terminating, AwaitingReplacement), (AwaitingReplacement, Validating), (Validating, Done)];
                let sideways = [(Terminating, Pending), (Validating, AwaitingReplacement), (Pending, Done), (AwaitingReplacement, Done)];
                prop_assert!(step.0 == step.1 || forward.contains(&step) || sideways.contains(&step), "{step:?}");
                let terminate = Call::Terminate(id.clone());
                prop_assert!(!before.ledger.succeeded(&terminate) || roll.ledger.succeeded(&terminate), "a termination was forgotten");
            }
            let claimed: Vec<_> = roll.updates.values().filter_map(|update| update.replacement()).collect();
            prop_assert_eq!(claimed.len(), BTreeSet::from_iter(&claimed).len(), "one replacement for two updates");
            let open = roll.updates.values().filter(|update| update.state() != State::Done).count();
            prop_assert_eq!(open, roll.groups.values().map(|run| run.open.len()).sum::<usize>());
            let begun = roll.updates.values().filter(|update| update.state() != State::Done && update.run().is_some()).count();
            prop_assert_eq!(begun, roll.groups.values().map(|run| run.begun.len()).sum::<usize>());
            prop_assert!(roll.status() != Status::Completed || open == 0);
            let acted = matches!(entry.event, Event::Attempted { .. }) && roll != before;
            prop_assert!(!acted || before.status().is_active(), "acted while {}", before.status());
        }
    }

    #[test]
    fn a_budget_that_is_accepted_always_lets_a_group_move(max_surge in amount(), max_unavailable in prop::option::of(amount()), size in prop_oneof![0..50_u32, any::<u32>()]) {
        let strategy = Rules { max_surge, max_unavailable, ..Rules::default() };
        let budget = strategy.budget(Role::Node, size);
        prop_assert_eq!(budget.surge > 0 || budget.unavailable > 0, strategy.allows_progress());
        for role in [Role::Bastion, Role::ControlPlane] {
            prop_assert_eq!((strategy.budget(role, size).surge, strategy.budget(role, size).unavailable), (0, 1));
        }
    }

    #[test]
    fn surge_rounds_up_and_unavailability_rounds_down_to_no_less_than_one(percent in 1..=200_u32, size in 1..5000_u32) {
        let strategy = Rules { max_surge: Amount::Percent(percent), max_unavailable: Some(Amount::Percent(percent)), ..Rules::default() };
        let (budget, hundredths) = (strategy.budget(Role::Node, size), percent * size);
        prop_assert!(budget.surge * 100 >= hundredths && (budget.surge - 1) * 100 < hundredths);
        prop_assert!((budget.unavailable + 1) * 100 > hundredths && (budget.unavailable * 100 <= hundredths || budget.unavailable == 1));
    }

    #[test]
    fn removing_our_marks_leaves_what_was_there(theirs in marks(), added in prop::collection::vec(marks(), 0..4)) {
        let before = NodeMarks { present: theirs, ours: BTreeSet::new() };
        let mut node = before.clone();
        added.iter().for_each(|marks| node.add(marks));
        prop_assert!(added.iter().all(|marks| node.present.is_superset(marks)));
        node.remove(&Mark::ALL.into());
        prop_assert_eq!(node, before);
    }

    #[test]
    fn names_are_ordered_as_their_text(shared in "[a\0]{0,18}", a in "[ab\0é]{0,4}", b in "[ab\0é]{0,4}") {
        let (a, b) = (shared.clone() + &a, shared + &b);
        prop_assert_eq!(InstanceId::from(a.as_str()).cmp(&b.as_str().into()), a.cmp(&b));
    }

    #[test]
    fn printable_text_has_no_control_character(text in "(.|\n|\u{1b}|\u{9b}|\u{202e})*") {
        let is_safe = |c: char| !c.is_control() && c != '\u{202e}';
        prop_assert!(printable(&text).chars().all(is_safe));
    }
}

#[test]
fn the_fold_refuses_a_second_termination() {
    let is_termination = |entry: &Entry| matches!(&entry.event, Event::Attempted { action } if matches!(action.call(), Call::Terminate(_)));
    let first = SAMPLE.iter().position(is_termination).unwrap();
    for known in [first + 1, first + 2] {
        assert!(
            Roll::replay(&SAMPLE[..known]).unwrap().unwrap().apply(&SAMPLE[first].event, SAMPLE[first].at).is_err()
        );
    }
}

#[test]
fn an_eviction_needs_its_drain_on_record_except_in_format_1() {
    let without_drains = |legality| {
        let kept = SAMPLE.iter().filter(|entry| !matches!(entry.event, Event::DrainBegan { .. }));
        Roll::replay(&kept.map(|entry| Entry { legality, ..entry.clone() }).collect::<Vec<_>>())
    };
    assert_eq!(without_drains(Legality::Current).unwrap_err().why, "the drain has not begun");
    assert_eq!(without_drains(Legality::Format1).unwrap().unwrap().status(), Status::Completed);
}

#[test]
fn an_instance_is_compared_with_the_override_for_its_type() {
    let overrides = [Override { instance_type: Some("arm".into()), source: template("lt-arm", 7) }].into();
    let target = Target { base: Some(template("lt-base", 2)), overrides };
    assert!(target.is_run_by(&instance("arm", Some(template("lt-arm", 7)))));
    assert!(target.is_run_by(&instance("x86", Some(template("lt-base", 2)))));
    for stale in [
        Some(template("lt-base", 2)),
        Some(template("lt-arm", 6)),
        Some(LaunchSource::Configuration { name: "old".into() }),
        None,
    ] {
        assert!(!target.is_run_by(&instance("arm", stale.clone())), "{stale:?}");
    }
    assert!(!Target::default().is_run_by(&instance("x86", None)));
}

#[test]
fn of_two_entries_for_one_instance_the_less_hopeful_counts() {
    let (serving, going) = (
        instance("", None),
        Instance { lifecycle: Lifecycle::Terminating("Terminating".into()), ..instance("", None) },
    );
    for entries in [[serving.clone(), going.clone()], [going.clone(), serving]] {
        assert_eq!(Instances::from_iter(entries).iter().collect::<Vec<_>>(), [&going]);
    }
}
