//! Production takes an image only after staging has run it.

use super::controller::{WORKERS, hours, parse, publish_template};
use super::fleet::{Cluster, Site};
use crate::roll::admit::Command;
use crate::roll::halt::Cause;
use crate::roll::state::Status;
use crate::roll::time::{Duration, after};

const PAIR: &str =
    "{name: staging, auto: true, alarm: errors}, {name: prod, auto: true, after: staging, afterDelay: 6h}";

fn publish_both(clusters: &[Cluster; 2]) {
    clusters.iter().for_each(|cluster| publish_template(&cluster.sim));
}

fn is_complete(cluster: &Cluster) -> bool {
    cluster.status() == Some(Status::Completed)
}

#[tokio::test(start_paused = true)]
async fn the_delay_counts_from_the_end_of_stagings_roll_through_restarts_and_is_on_record() {
    let (site, ended) = (Site::new(), std::cell::Cell::new(None));
    site.daemon(PAIR, async |clusters @ [staging, prod]| {
        publish_both(clusters);
        staging.until(is_complete).await;
        ended.set(Some(staging.roll().last_event));
        hours(3).await;
        prod.assert_held_back("the afterDelay of 6h0m0s ends at 2027-03-15 18:");
        assert!(prod.metrics().contains("held_back{cluster=\"prod\",reason=\"delay\"} 1"));
        // New instances on the same image do not start the count again.
        staging.ask(Command::Roll, "{force: true}").await.unwrap();
        staging.until(is_complete).await;
    })
    .await;
    site.daemon(PAIR, async |[_, prod]| {
        prod.until(is_complete).await;
        let (roll, due) = (prod.roll(), after(ended.get().unwrap(), Duration::from_hours(6)));
        assert!((due..after(due, Duration::from_mins(6))).contains(&roll.started), "{} for {due}", roll.started);
        assert_eq!(
            Vec::from_iter(roll.evidence.iter().map(|it| (&*it.upstream, Some(it.since)))),
            [("staging", ended.get())]
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_image_that_staging_retreats_from_never_reaches_production_however_staging_goes_on() {
    for way_on in [Command::Abort, Command::Resume] {
        Site::new()
            .daemon(PAIR, async |clusters @ [staging, prod]| {
                publish_both(clusters);
                staging.until(|it| it.status().is_some() && !it.roll().draining.is_empty()).await;
                staging.sim.alerts.borrow_mut().firing.insert("errors".to_owned());
                hours(8).await;
                prod.assert_held_back("is unfinished (Halted after a retreat)");
                assert!(staging.metrics().contains("retreats_total{cluster=\"staging\"} 1"));
                assert!(staging.metrics().contains("roll_retreated{cluster=\"staging\"} 1"));

                staging.sim.alerts.take();
                staging.sim.world().groups[WORKERS].version -= 1;
                staging.sim.world().reconcile(WORKERS);
                hours(1).await;
                staging.ask(way_on, "").await.unwrap();
                hours(8).await;
                prod.assert_held_back(if way_on == Command::Abort {
                    "retreated and was aborted"
                } else {
                    "has retreated from"
                });
                assert_eq!(prod.status(), None);

                staging.sim.world().groups[WORKERS].version += 1;
                publish_both(clusters);
                prod.until(is_complete).await;
            })
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_awaited_is_named_and_a_person_need_not_wait() {
    let settings = "{name: staging, alarm: errors}, {name: prod, auto: true, after: [staging]}";
    Site::new()
        .daemon(settings, async |[staging, prod]| {
            publish_template(&prod.sim);
            hours(1).await;
            prod.assert_held_back("staging will never run ami-0003, since it launches ami-0002");
            publish_template(&staging.sim);
            hours(1).await;
            prod.assert_held_back("staging must be rolled first");

            staging.ask(Command::Roll, "{ignoreAlerts: true}").await.unwrap();
            staging.sim.alerts.borrow_mut().errors.push("no answer".to_owned());
            hours(2).await;
            prod.assert_held_back("its alerts cannot be read: no answer");
            staging.sim.alerts.borrow_mut().firing.insert("latency".to_owned());
            hours(1).await;
            prod.assert_held_back("an alert is firing there: latency");
            staging.sim.alerts.take();
            std::fs::write(staging.folder().join("freeze.json"), "damaged").unwrap();
            hours(1).await;
            prod.assert_held_back("staging goes first, and cannot be read");

            assert_eq!(prod.status(), None);
            prod.ask(Command::Roll, "").await.unwrap();
            prod.until(is_complete).await;
            assert_eq!((prod.roll().evidence, prod.view().held_back), (vec![], None));
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_promoted_roll_does_not_follow_its_target_to_an_unproved_image() {
    let settings = "{name: staging, auto: true}, {name: prod, auto: true, after: staging, onTargetChange: follow}";
    Site::new()
        .daemon(settings, async |clusters @ [_, prod]| {
            publish_both(clusters);
            prod.until(|prod| prod.status().is_some()).await;
            publish_template(&prod.sim);
            hours(2).await;
            assert_eq!(prod.roll().halt().map(|halt| halt.cause), Some(Cause::TargetMoved));
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_retreat_from_other_settings_on_the_same_image_holds_production_after_stagings_revert() {
    Site::new()
        .daemon(PAIR, async |clusters @ [staging, prod]| {
            hours(7).await;
            clusters.iter().for_each(|it| _ = it.sim.world().groups[WORKERS].copies.insert(3, 2));
            publish_both(clusters);
            staging.until(|it| it.status().is_some() && !it.roll().draining.is_empty()).await;
            staging.sim.alerts.borrow_mut().firing.insert("errors".to_owned());
            hours(1).await;
            staging.sim.alerts.take();
            staging.sim.world().groups[WORKERS].version -= 1;
            staging.sim.world().reconcile(WORKERS);
            hours(1).await;
            staging.ask(Command::Resume, "").await.unwrap();
            hours(8).await;
            assert_eq!((staging.status(), prod.status()), (Some(Status::Completed), None));
            prod.assert_held_back("has retreated from ami-0002");
        })
        .await;
}

#[test]
fn the_order_comes_from_after_and_one_that_cannot_work_is_refused() {
    let clusters = parse("clusters: [{name: c, after: [a, b]}, {name: b, after: a}, {name: a}]").unwrap().clusters;
    assert_eq!(
        Vec::from_iter(clusters.iter().map(|it| (it.stage, it.is_upstream))),
        [(2, false), (1, true), (0, true)]
    );
    for (clusters, cause) in [
        ("{name: a, after: a}", "a cycle: a after a;"),
        (
            "{name: z, after: a}, {name: a, after: b}, {name: b, after: [ok, a]}, {name: ok}",
            "a cycle: a after b after a;",
        ),
        ("{name: staging}, {name: a, after: stagin}", "stagin, which is not in this file; the nearest is staging"),
        ("{name: a, after: []}", "lists none"),
        ("{name: a, afterDelay: 1h}", "needs `after`"),
        ("{name: b}, {name: a, after: b, afterDelay: 1d}", "give a duration"),
        ("{name: b}, {name: a, after: b, beforeRole: make}", "beforeRole"),
    ] {
        let error = parse(&format!("clusters: [{clusters}]")).err().unwrap_or_else(|| panic!("{clusters} was taken"));
        assert!(error.contains(cause), "{clusters}: {error}");
    }
}
