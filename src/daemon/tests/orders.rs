//! What the page relies on: an order is for what its sender saw, and a refusal goes when its cause does.

use serde_json::Value;

use super::controller::{WORKERS, hours, publish_template};
use super::fleet::{Cluster, Site};
use crate::app::failure::Exit;
use crate::app::socket::{Request, Response};
use crate::roll::admit::Command;
use crate::roll::fleet::Process;
use crate::roll::report::Report;
use crate::roll::state::Status;

async fn plan(cluster: &Cluster) -> Value {
    let Response::Plan(json) = cluster.request(Request::Plan { settings: String::new() }).await else { panic!() };
    serde_json::from_str(&json).unwrap()
}

async fn refusal(cluster: &Cluster, command: Command, body: &str) -> Option<Exit> {
    cluster.ask(command, body).await.err().map(|failure| failure.exit)
}

#[tokio::test(start_paused = true)]
async fn an_order_for_another_roll_or_another_plan_changes_nothing() {
    Site::new()
        .daemon("{name: prod}", async |[prod]| {
            publish_template(&prod.sim);
            let old = plan(prod).await["targets"].clone();
            publish_template(&prod.sim);
            let new = plan(prod).await["targets"].clone();
            assert_eq!(refusal(prod, Command::Roll, &format!("{{targets: {old}}}")).await, Some(Exit::Busy));
            assert_eq!(refusal(prod, Command::Roll, "{roll: earlier}").await, Some(Exit::Busy));
            assert_eq!(refusal(prod, Command::Roll, &format!("{{targets: {new}, roll: ''}}")).await, None);
            for status in [Status::Running, Status::Paused] {
                for command in [Command::Abort, Command::Pause, Command::Resume] {
                    assert_eq!(refusal(prod, command, "{roll: earlier}").await, Some(Exit::Busy));
                    assert_eq!(refusal(prod, command, "{roll: ''}").await, Some(Exit::Busy));
                }
                assert_eq!(prod.status(), Some(status));
                assert_eq!(refusal(prod, Command::Pause, &format!("{{roll: {}}}", prod.roll().id)).await, None);
            }
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_preflight_goes_with_its_cause_also_outside_a_window() {
    Site::new()
        .daemon("{name: prod, auto: true, windows: [{cron: '0 13 * * *', duration: 1h}]}", async |[prod]| {
            prod.sim.world().groups[WORKERS].suspended.insert(Process::Launch);
            publish_template(&prod.sim);
            hours(6).await;
            prod.assert_held_back("[suspended-process]");
            prod.sim.world().groups[WORKERS].suspended.clear();
            prod.sim.world().reconcile(WORKERS);
            tokio::time::sleep(std::time::Duration::from_mins(6)).await;
            assert_eq!((prod.view().held_back, prod.status()), (None, None));
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_firing_alert_refuses_a_roll_and_one_that_ignores_it_still_stops_for_a_new_one() {
    Site::new()
        .daemon("{name: prod, alarm: [disk, errors]}", async |[prod]| {
            publish_template(&prod.sim);
            prod.sim.alerts.borrow_mut().firing.insert("disk".to_owned());
            assert_eq!(refusal(prod, Command::Roll, "").await, Some(Exit::Refused));
            assert_eq!(refusal(prod, Command::Roll, "{prometheusUrl: 'http://elsewhere'}").await, Some(Exit::Usage));
            assert_eq!(refusal(prod, Command::Roll, "{ignorePreflight: alert}").await, None);
            prod.until(|prod| prod.roll().groups.values().any(|group| group.replaced_any)).await;
            prod.sim.alerts.borrow_mut().firing.insert("errors".to_owned());
            prod.until(|prod| prod.status() != Some(Status::Running)).await;
            assert_eq!(prod.roll().halt().unwrap().message, "an alert is firing: errors");

            let sick = prod.roll().updates.into_values().rfind(|update| update.is_queued()).unwrap().instance;
            let body = format!("{{instance: {sick}, ignorePreflight: alert}}");
            assert_eq!(refusal(prod, Command::Replace, &body).await, None);
            prod.until(|prod| prod.roll().interlude.is_none()).await;
            assert!(prod.roll().is_gone(&sick) && prod.status() == Some(Status::Halted));
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn the_report_keeps_the_pauses_and_the_timeline_of_an_aborted_roll() {
    Site::new()
        .daemon("{name: prod}", async |[prod]| {
            publish_template(&prod.sim);
            prod.ask(Command::Roll, "").await.unwrap();
            prod.until(|prod| !prod.roll().following.awaited.is_empty()).await;
            let followed = Report::new(&prod.roll(), None, prod.roll().last_event).workloads;
            assert_eq!(followed[0].moved_from.len(), 1);
            prod.ask(Command::Pause, "").await.unwrap();
            hours(3).await;
            prod.ask(Command::Abort, "").await.unwrap();
            prod.until(|prod| prod.status() == Some(Status::Aborted)).await;

            let report = prod.view().report.unwrap().report.clone();
            let stops = report
                .stops
                .iter()
                .map(|it| (format!("{:?}", it.kind), it.until.unwrap().duration_since(it.since).as_hours()));
            assert_eq!(Vec::from_iter(stops), [("Paused".to_owned(), 3)]);
            let tries = Vec::from_iter(report.updates.iter().flat_map(|update| &update.earlier_tries));
            assert!(tries.len() == 1 && tries[0].timeline.len() >= 2, "{tries:?}");
            assert!(report.undone.iter().any(|change| change.ends_with("out of Standby")), "{:?}", report.undone);
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_requested_node_neither_proves_an_image_past_the_alerts_nor_keeps_a_canary_from_retreating() {
    Site::new()
        .daemon("{name: prod, alarm: errors, soak: 10m, maxSurge: 2}", async |[prod]| {
            let replace_last = async || {
                let last = prod.roll().updates.into_values().rfind(|update| update.is_queued()).unwrap().instance;
                prod.ask(Command::Replace, &format!("{{instance: {last}}}")).await.unwrap();
            };
            publish_template(&prod.sim);
            prod.ask(Command::Roll, "").await.unwrap();
            prod.ask(Command::Pause, "").await.unwrap();
            replace_last().await;
            prod.until(|prod| prod.roll().interlude.is_none()).await;
            assert!(prod.roll().groups.values().all(|group| !group.is_image_proved));

            prod.ask(Command::Resume, "").await.unwrap();
            prod.until(|prod| !prod.roll().draining.is_empty()).await;
            replace_last().await;
            prod.sim.alerts.borrow_mut().firing.insert("errors".to_owned());
            tokio::time::sleep(std::time::Duration::from_secs(10)).await;
            assert!(prod.roll().has_retreated);
        })
        .await;
}
