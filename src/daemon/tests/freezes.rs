//! A freeze, whether a person sets it or the settings do.

use super::controller::{hours, parse, publish_template};
use super::fleet::{Cluster, Site};
use crate::app::failure::Exit;
use crate::roll::admit::Command;
use crate::roll::event::State;
use crate::roll::state::Status;

const AUTO: &str = "{name: prod, auto: true}";

fn is_complete(cluster: &Cluster) -> bool {
    cluster.status() == Some(Status::Completed)
}

fn has_begun(cluster: &Cluster) -> bool {
    cluster.status().is_some() && cluster.roll().groups.values().any(|group| group.touched)
}

fn assert_paused_between_instances(cluster: &Cluster, reason: &str) {
    let roll = cluster.roll();
    assert_eq!(roll.paused_by().map(ToString::to_string), Some(format!("the freeze ({reason})")));
    assert!(roll.updates.values().all(|update| update.is_queued() || update.state() == State::Done));
}

#[tokio::test(start_paused = true)]
async fn a_freeze_with_no_roll_outlasts_a_restart_and_ends_by_itself() {
    let site = Site::new();
    site.daemon(AUTO, async |[prod]| prod.freeze("{reason: the sale, until: 2027-03-16}").await).await;
    site.daemon(AUTO, async |[prod]| {
        publish_template(&prod.sim);
        hours(24).await;
        prod.assert_held_back("frozen until 2027-03-17 00:00:00 UTC by tester: the sale");
        assert!(prod.metrics().contains("frozen{cluster=\"prod\"} 1"));
        prod.until(is_complete).await;
        assert_eq!(prod.roll().started.strftime("%F %R").to_string(), "2027-03-17 00:00");
        assert!(prod.metrics().contains("frozen{cluster=\"prod\"} 0"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_daemons_roll_pauses_for_a_freeze_and_goes_on_in_the_first_window_after_it() {
    let settings = "{name: prod, auto: true, windows: [{cron: '0 22 * * *', duration: 2h}]}";
    Site::new()
        .daemon(settings, async |[prod]| {
            publish_template(&prod.sim);
            prod.until(has_begun).await;
            prod.freeze("{reason: an incident}").await;
            hours(36).await;
            assert_paused_between_instances(prod, "an incident");
            prod.unfreeze().await;
            hours(6).await;
            assert_eq!((prod.status(), prod.view().held_back), (Some(Status::Paused), None));
            prod.until(is_complete).await;
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_person_must_override_each_freeze_and_can_always_abort() {
    let settings = "{name: prod, auto: true, freezes: [{from: 2027-03-15, until: 2027-03-31, reason: the quarter}]}";
    Site::new()
        .daemon(settings, async |[prod]| {
            let refusal = async |command, body: &str| prod.ask(command, body).await.err().map(|failure| failure.exit);
            publish_template(&prod.sim);
            prod.unfreeze().await;
            assert_eq!((refusal(Command::Roll, "").await, prod.status()), (Some(Exit::Refused), None));
            assert_eq!(refusal(Command::Roll, "{overrideFreeze: true}").await, None);
            prod.until(has_begun).await;
            assert_eq!(prod.roll().overridden_freezes[0].reason, "the quarter");

            prod.freeze("{reason: an incident}").await;
            let last = prod.roll().updates.into_values().rfind(|update| update.is_queued()).unwrap().instance;
            assert_eq!(refusal(Command::Replace, &format!("{{instance: {last}}}")).await, Some(Exit::Refused));
            assert_eq!(refusal(Command::Replace, &format!("{{instance: {last}, overrideFreeze: true}}")).await, None);
            hours(2).await;
            assert_paused_between_instances(prod, "an incident");
            assert_eq!(prod.roll().updates[&last].state(), State::Done);
            assert_eq!(refusal(Command::Resume, "").await, Some(Exit::Refused));

            prod.unfreeze().await;
            hours(2).await;
            assert_eq!(prod.status(), Some(Status::Paused));
            prod.freeze("{reason: another}").await;
            assert_eq!(refusal(Command::Abort, "").await, None);
            prod.until(|prod| prod.status() == Some(Status::Aborted)).await;
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_roll_that_loses_its_runner_in_a_freeze_finishes_what_it_began_unless_it_has_overridden_it() {
    for (body, end) in [("", Status::Paused), ("{overrideFreeze: true}", Status::Completed)] {
        let site = Site::new();
        site.daemon(AUTO, async |[prod]| {
            publish_template(&prod.sim);
            prod.until(has_begun).await;
            prod.freeze("{reason: the sale}").await;
            prod.ask(Command::Resume, body).await.unwrap();
        })
        .await;
        site.daemon(AUTO, async |[prod]| {
            hours(2).await;
            assert_eq!(prod.status(), Some(end));
            assert!(prod.roll().groups.values().all(|group| group.begun.is_empty()));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_freeze_that_cannot_be_read_is_taken_to_be_in_force_until_it_is_written_anew() {
    let site = Site::new();
    site.daemon(AUTO, async |[prod]| {
        publish_template(&prod.sim);
        prod.until(has_begun).await;
        std::fs::write(prod.folder().join("freeze.json"), "{").unwrap();
    })
    .await;
    site.daemon(AUTO, async |[prod]| {
        hours(2).await;
        assert!(prod.roll().paused_by().unwrap().to_string().contains("its freeze is damaged"));
        assert!(prod.roll().groups.values().all(|group| group.begun.is_empty()));
        prod.unfreeze().await;
        prod.until(is_complete).await;
    })
    .await;
}

#[test]
fn dated_freezes_take_a_time_zone_and_may_be_for_every_cluster() {
    let own = "freezes: [{from: '2027-07-01 18:00', until: 2027-07-02, timeZone: Europe/Berlin}]";
    let text = format!("{{freezes: [{{from: 2027-12-24, until: 2027-12-24}}], clusters: [{{name: a, {own}}}]}}");
    let freezes = parse(&text).unwrap().clusters.remove(0).freezes;
    let spans = freezes.iter().map(|it| format!("{:.0} {:.0}", it.since, it.until.unwrap()));
    assert_eq!(
        Vec::from_iter(spans),
        ["2027-12-24T00:00:00Z 2027-12-25T00:00:00Z", "2027-07-01T16:00:00Z 2027-07-02T22:00:00Z"]
    );
    for (freeze, cause) in [
        ("{from: 2027-12-24}", "needs `from` and `until`"),
        ("{from: 2027-12-24, until: 2027-12-23}", "ends before"),
        ("{from: 24.12.2027, until: 2027-12-25}", "give a date"),
        ("{from: 2027-12-24, to: 2027-12-25}", "no setting \"to\""),
    ] {
        let error = parse(&format!("clusters: [{{name: a, freezes: [{freeze}]}}]")).err().unwrap();
        assert!(error.contains(cause), "{freeze}: {error}");
    }
}
