use super::{Detail, Page, plan, progress, status};
use crate::roll::event::Entry;
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::hooks::Script;
use crate::roll::report::Report;
use crate::roll::state::Roll;
use crate::sim::tests::{Blueprint, GroupSpec, on, pinned_pod};

/// Tests may run on a terminal of any width.
fn assert_fits(text: &str, lines: usize) {
    let width = super::width_of(&console::Term::stdout());
    assert!(text.lines().all(|line| line.chars().count() <= width) && text.lines().count() <= lines, "{text}");
}

#[test]
fn a_halt_begins_with_its_time_its_cause_and_the_next_command() {
    on(&pinned_pod(3), async |trial| {
        trial.halts(Cause::DrainTimeout).await;
        let text = status(&Report::new(&trial.roll(), None, trial.now()), Detail::default());
        let places = [
            "test: Halted at 2030-01-01 ",
            "Cause (drain_timeout)",
            "\n  noderoll resume test\n",
            "In flight:",
            "0 of 3 replaced",
        ];
        let places = places.map(|words| text.find(words).unwrap_or_else(|| panic!("no {words} in {text}")));
        assert!(places[0] == 0 && places.is_sorted(), "{text}");
        assert_fits(&text, 60);
    });
}

#[test]
fn a_roll_that_has_ended_promises_no_command() {
    on(&pinned_pod(1), async |trial| {
        trial.strategy().before_role = Some(Script::new("false"));
        trial.network.role_command_fails.set(true);
        let text = || progress(&Report::new(&trial.roll(), None, trial.now()));
        trial.halts(Cause::HookFailed).await;
        assert!(text().ends_with("--before-role has yet to finish for: node"), "{}", text());
        trial.abort().await;
        trial.run().await;
        assert!(text().ends_with("--before-role did not finish for: node"), "{}", text());
    });
}

#[test]
fn five_thousand_instances_fit_on_a_few_screens() {
    let groups = (0..100).map(|number| GroupSpec::new(&format!("nodes-{number}"), Role::Node, 50)).collect();
    on(&Blueprint { seed: 1, groups, workloads: Vec::new() }, async |trial| {
        let (made, opening) = trial.plan().await.unwrap();
        assert_fits(&plan(&made), 140);
        let entries = Vec::from_iter(opening.into_iter().map(|event| Entry::new(trial.now(), "roll".into(), event)));
        let mut report = Report::new(&Roll::replay(&entries).unwrap().unwrap(), None, trial.now());
        report.updates.iter_mut().step_by(10).for_each(|update| update.in_flight = true);
        report.marks = Vec::from_iter((0..5000).map(|number| format!("node {number}: cordon")));
        assert_fits(&status(&report, Detail::default()), 80);
        assert!(status(&report, Detail { is_whole: true, folder: None }).lines().count() > 10_000);
    });
}

#[test]
fn a_command_is_never_broken_where_a_shell_would_misread_it() {
    let mut page = Page::of_width(40);
    page.line("If that is so, then go on with `noderoll resume prod`.\x1f");
    page.command("noderoll roll prod --yes --region eu-west-1 --context prod");
    page.command("noderoll roll prod --yes --context 'a --b and a great deal more'");
    let expected = "If that is so, then go on with\n`noderoll resume prod`.\\u{1f}\n  noderoll roll prod --yes \\\n    \
                    --region eu-west-1 --context prod\n  noderoll roll prod --yes --context 'a --b and a great deal more'\n";
    assert_eq!(page.text(), expected);
}
