//! A controller on the simulator, with a real journal, in virtual time.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::app::connect::Connections;
use crate::app::failure::{Exit, Failure};
use crate::app::journals;
use crate::config::{ClusterSettings, Settings, daemon, from_request};
use crate::daemon::connector::Connector;
use crate::daemon::context::ClusterContext;
use crate::daemon::controller::ClusterController;
use crate::daemon::handle::ClusterHandle;
use crate::daemon::state::SharedState;
use crate::journal::Folder;
use crate::kubernetes::Direct;
use crate::ports::Clock;
use crate::roll::admit::Command;
use crate::roll::event::{Entry, Event, State};
use crate::roll::fleet::Process;
use crate::roll::halt::Cause;
use crate::roll::state::{Roll, Status};
use crate::roll::time::Timestamp;
use crate::sim::Sim;
use crate::sim::tests::plain_cluster;

pub const WORKERS: usize = 4;

#[async_trait::async_trait(?Send)]
impl Connector for Rc<Sim> {
    fn now(&self) -> Timestamp {
        Clock::now(&**self)
    }

    async fn connect(&self, cluster: &ClusterSettings, _: bool) -> Result<Connections, Failure> {
        Ok(Connections::to_simulator(&cluster.name, self))
    }

    async fn direct(&self, _: &ClusterSettings) -> Result<Option<Direct>, Failure> {
        Ok(None)
    }
}

pub fn parse(text: &str) -> Result<daemon::DaemonSettings, String> {
    daemon::parse(Path::new("daemon.yaml"), text.as_bytes(), &|_| None).map_err(|error| error.to_string())
}

/// Runs a controller from Monday, 15 March 2027, until the story ends. Returns its journal.
pub async fn with_controller(cluster: &str, story: impl AsyncFnOnce(&ClusterContext, &Sim)) -> Vec<Entry> {
    let cluster =
        parse(&format!("{{driftInterval: 10m, clusters: [{{name: test, {cluster}}}]}}")).unwrap().clusters.remove(0);
    let (root, sim) = (tempfile::tempdir().unwrap(), plain_cluster("2027-03-15T12:00Z".parse().unwrap()));
    let folder = Folder::of(root.path(), &cluster.name);
    let (handle, inbox) = ClusterHandle::new(&cluster, folder.clone());
    let (_settings, changes) = watch::channel(Arc::new(cluster));
    let context =
        ClusterContext::new(Arc::new(SharedState::new(true)), handle, folder.clone(), changes, Box::new(sim.clone()));
    let controller = ClusterController::new(context, inbox);
    tokio::select! {
        () = controller.run(false) => panic!("the controller stopped"),
        () = story(&controller.context, &sim) => {}
    }
    let lines = journals::history(&folder).await.unwrap();
    lines.iter().map(|line| crate::journal::entry_of(line).unwrap()).collect()
}

async fn ask(context: &ClusterContext, command: Command, flags: &str) {
    let mut settings = Settings::default();
    settings.flags = from_request(flags.as_bytes()).unwrap();
    context.submit(command, "tester".into(), settings, None).await.unwrap();
}

pub async fn hours(count: u64) {
    tokio::time::sleep(Duration::from_hours(count)).await;
}

pub fn publish_template(sim: &Sim) {
    sim.world().groups[WORKERS].version += 1;
    sim.world().reconcile(WORKERS);
}

fn status(context: &ClusterContext) -> Option<Status> {
    context.board.borrow().roll.as_ref().map(Roll::status)
}

fn stale(context: &ClusterContext) -> u32 {
    context.handle.view.borrow().drift.as_ref().unwrap().stale
}

/// In UTC.
fn times(journal: &[Entry], is_one: impl Fn(&Event) -> bool) -> Vec<String> {
    journal
        .iter()
        .filter(|entry| is_one(&entry.event))
        .map(|entry| entry.at.strftime("%m-%d %H:%M").to_string())
        .collect()
}

fn is_start(event: &Event) -> bool {
    matches!(event, Event::RollStarted(_))
}

#[tokio::test(start_paused = true)]
async fn a_month_of_templates_is_rolled_as_each_window_opens_across_daylight_saving() {
    let settings = "auto: true, windows: [{cron: '0 22 * * TUE,FRI', duration: 2h, timeZone: Europe/Berlin}]";
    let journal = with_controller(settings, async |context, sim| {
        for _ in 0..30 {
            publish_template(sim);
            hours(24).await;
        }
        assert_eq!((status(context), stale(context)), (Some(Status::Completed), 0));
    })
    .await;
    let (winter, summer) = (["03-16", "03-19", "03-23", "03-26"], ["03-30", "04-02", "04-06", "04-09", "04-13"]);
    let expected = [&winter.map(|day| format!("{day} 21:00"))[..], &summer.map(|day| format!("{day} 20:00"))].concat();
    assert_eq!(times(&journal, is_start), expected);
    assert_eq!(times(&journal, |event| *event == Event::Completed).len(), expected.len());
}

#[tokio::test(start_paused = true)]
async fn a_window_that_closes_lets_what_is_in_flight_finish_and_the_next_one_goes_on() {
    let journal =
        with_controller("auto: true, windows: [{cron: '0 22 * * *', duration: 20s}]", async |context, sim| {
            publish_template(sim);
            hours(12).await;
            let report = context.handle.view.borrow().report.clone().unwrap();
            assert_eq!(report.report.paused_by.as_deref(), Some("the end of the maintenance window"));
            let states: Vec<_> = report.report.updates.iter().map(|update| (update.state, update.in_flight)).collect();
            assert!(states.contains(&(State::Done, false)) && states.contains(&(State::Pending, false)), "{states:?}");
            assert!(states.iter().all(|(_, in_flight)| !in_flight), "{states:?}");
            hours(24 * 4).await;
            assert_eq!(status(context), Some(Status::Completed));
        })
        .await;
    let began = journal.iter().filter(|entry| matches!(entry.event, Event::UpdateBegan { .. }));
    let seconds: Vec<_> = began.map(|entry| entry.at.as_second() % 86_400 - 22 * 3600).collect();
    assert!(seconds.len() == 4 && seconds.iter().all(|second| (0..=20).contains(second)), "{seconds:?}");
}

#[tokio::test(start_paused = true)]
async fn a_template_that_moves_between_two_windows_waits_for_a_person() {
    with_controller("auto: true, windows: [{cron: '0 22 * * *', duration: 20s}]", async |context, sim| {
        publish_template(sim);
        hours(12).await;
        assert_eq!(status(context), Some(Status::Paused));
        publish_template(sim);
        hours(24 * 4).await;
        let cause = || context.board.borrow().roll.as_ref().and_then(|roll| Some(roll.halt()?.cause));
        assert_eq!(cause(), Some(Cause::TargetMoved));
        let repeated = context.submit(Command::Roll, "tester".into(), Settings::default(), None).await;
        assert_eq!((repeated.err().map(|failure| failure.exit), cause()), (Some(Exit::Busy), Some(Cause::TargetMoved)));
        ask(context, Command::Resume, "").await;
        hours(2).await;
        assert_eq!((status(context), stale(context)), (Some(Status::Completed), 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_operators_roll_needs_no_window_and_an_operators_pause_outlasts_one() {
    with_controller("auto: true, windows: [{cron: '0 22 * * *', duration: 2h}]", async |context, sim| {
        publish_template(sim);

        ask(context, Command::Roll, "").await;
        ask(context, Command::Pause, "").await;
        hours(48).await;
        assert_eq!((status(context), stale(context)), (Some(Status::Paused), 4));
        ask(context, Command::Resume, "").await;
        hours(1).await;
        assert_eq!((status(context), stale(context)), (Some(Status::Completed), 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn neither_a_halt_nor_an_abort_is_retried_until_the_target_changes() {
    let journal = with_controller("auto: true, validationTimeout: 2m", async |context, sim| {
        publish_template(sim);
        let bad = sim.world().groups[WORKERS].version;
        sim.world().groups[WORKERS].bad_versions.insert(bad);
        hours(48).await;
        assert_eq!(status(context), Some(Status::Halted));
        ask(context, Command::Abort, "").await;
        hours(48).await;
        assert_eq!((status(context), stale(context)), (Some(Status::Aborted), 4));
        ask(context, Command::Roll, "{asg: nodes-b, force: true}").await;
        hours(48).await;
        assert_eq!((status(context), stale(context)), (Some(Status::Completed), 4));
        publish_template(sim);
        hours(2).await;
        assert_eq!((status(context), stale(context)), (Some(Status::Completed), 0));
    })
    .await;
    assert_eq!(times(&journal, is_start).len(), 3);
    assert_eq!(times(&journal, |event| matches!(event, Event::Halted(_))).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_abort_does_not_wait_out_an_earlier_refusal_by_preflight() {
    with_controller("auto: true", async |context, sim| {
        let suspend = |is_suspended: bool| {
            sim.world().groups[WORKERS].suspended = is_suspended.then_some(Process::Launch).into_iter().collect();
            publish_template(sim);
        };
        suspend(true);
        context.handle.view.subscribe().wait_for(|view| view.held_back.is_some()).await.unwrap();
        suspend(false);
        for command in [Command::Roll, Command::Pause, Command::Abort] {
            ask(context, command, "").await;
        }
        tokio::time::sleep(Duration::from_mins(2)).await;
        assert_eq!(status(context), Some(Status::Aborted));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn without_auto_drift_is_only_reported() {
    let journal = with_controller("auto: false", async |context, sim| {
        publish_template(sim);
        hours(24).await;
        assert_eq!(stale(context), 4);
    })
    .await;
    assert_eq!(journal, []);
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    let cases = [
        ("clusters: []", "lists no cluster"),
        ("clusters: [{auto: true}]", "needs a `name`"),
        ("clusters: [{name: a}, {name: a}]", "listed twice"),
        ("clusters: [{name: a, maxSurg: 1}]", "maxSurge"),
        ("clusters: [{name: a, auto: true, force: true}]", "for ever"),
        ("clusters: [{name: a, windows: []}]", "lists none"),
        ("clusters: [{name: a, windows: [{cron: '0 22 * *', duration: 1h}]}]", "five fields"),
        ("clusters: [{name: a, windows: [{cron: '0 0 30 2 *', duration: 1h}]}]", "never opens"),
        ("clusters: [{name: a, windows: [{cron: '@daily'}]}]", "`duration`"),
        ("clusters: [{name: a, windows: [{cron: '@daily', duration: 1h, timeZone: Berlin}]}]", "IANA"),
        ("{listen: 8480, clusters: [{name: a}]}", "an address and a port"),
        ("{webhooks: [{urlEnv: UNSET}], clusters: [{name: a}]}", "not set"),
    ];
    for (text, cause) in cases {
        let error = parse(text).err().unwrap_or_else(|| panic!("{text} was taken"));
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn off_loopback_nobody_reads_without_the_token() {
    assert!(SharedState::new(true).allows_local_reads());
    assert!(!SharedState::new(false).allows_local_reads());
    assert!(!SharedState::new(true).is_token(""));
}

#[test]
fn windows_that_overlap_close_with_the_last_of_them() {
    let closing = |windows: &str| {
        let settings = parse(&format!("clusters: [{{name: a{windows}}}]")).unwrap();
        settings.clusters[0].next_closing("2030-01-01T22:30Z".parse().unwrap()).map(|at| at.strftime("%R").to_string())
    };
    let (late, early) = ("{cron: '0 22 * * *', duration: 3h}", "{cron: '0 0 * * *', duration: 2h}");
    assert_eq!(closing(&format!(", windows: [{late}]")).as_deref(), Some("01:00"));
    assert_eq!(closing(&format!(", windows: [{late}, {early}]")).as_deref(), Some("02:00"));
    assert_eq!((closing(""), closing(", windows: [{cron: '* * * * *', duration: 1h}]")), (None, None));
}
