//! `rolling-update cluster`: kOps's command line, with kOps's meanings.

use std::ffi::OsString;

use clap::builder::BoolishValueParser;
use clap::{Args, Subcommand};

use super::args::{FileFlags, Format};
use super::output::tell;
use super::render::Page;
use super::request::Request;
use super::{rolling, settings};
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals};
use crate::app::process::Signals;
use crate::config::{Flags, cluster_name};
use crate::roll::event::Access;
use crate::roll::ids::ClusterName;
use crate::roll::plan::Plan;
use crate::roll::state::Status;
use crate::roll::strategy::{OnDrainTimeout, PauseAfter};
use crate::roll::time::Duration;

/// kOps waits this long between the validations that it counts.
const BETWEEN_VALIDATIONS: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub enum RollingUpdate {
    /// Roll a kOps cluster. Every flag of `roll` works too
    Cluster(KopsArgs),
}

#[derive(Args)]
pub struct KopsArgs {
    /// [default: --name, or $KOPS_CLUSTER_NAME]
    #[arg(value_parser = cluster_name)]
    cluster: Option<ClusterName>,
    /// The cluster's name
    #[arg(long, value_parser = cluster_name)]
    name: Option<ClusterName>,
    /// Do it. Without this, only the table is shown
    #[arg(short, long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    yes: Option<bool>,
    /// Ask after each instance whether to go on
    #[arg(short, long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    interactive: Option<bool>,
    /// How many times, 10s apart, the cluster must validate after each instance [default: 1]
    #[arg(long, value_name = "N", conflicts_with = "stay-valid")]
    validate_count: Option<u16>,
    /// With false, a node that does not drain in time is terminated with its pods
    #[arg(long, conflicts_with = "on-drain-timeout", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    fail_on_drain_error: Option<bool>,
    /// Only true: noderoll never goes on while the cluster does not validate
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    fail_on_validate_error: Option<bool>,
    /// Only true: the server in the kubeconfig is used unless --api-server is given
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    use_kubeconfig: Option<bool>,
    /// Refused: noderoll mints no credential
    #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true, default_missing_value = "18h")]
    admin: Option<String>,
    /// From 2 up, log every mark and acknowledgement
    #[arg(short, long = "v", value_name = "LEVEL")]
    verbosity: Option<u8>,
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    flags: Flags,
}

impl RollingUpdate {
    pub fn is_verbose(&self) -> bool {
        let Self::Cluster(args) = self;
        args.verbosity >= Some(2)
    }
}

/// kOps takes `--name` and `--state` ahead of its command as well.
pub fn with_command_first(mut words: Vec<OsString>) -> Vec<OsString> {
    let command = words.windows(2).position(|pair| pair == ["rolling-update", "cluster"]);
    if let Some(position @ 2..) = command.filter(|_| words[1].as_encoded_bytes().starts_with(b"-")) {
        words[1..position + 2].rotate_right(2);
    }
    words
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl KopsArgs {
    fn cluster(&self) -> Result<ClusterName, Failure> {
        match (&self.cluster, &self.name) {
            (Some(one), Some(other)) if one != other => {
                Err(Failure::usage(format!("two clusters are named, {one} and {other}; name one")))
            }
            (Some(name), _) | (_, Some(name)) => Ok(name.clone()),
            (None, None) => {
                let name = variable("KOPS_CLUSTER_NAME")
                    .ok_or_else(|| Failure::usage("name the cluster, or set KOPS_CLUSTER_NAME"))?;
                cluster_name(&name).map_err(|why| Failure::usage(format!("KOPS_CLUSTER_NAME: {why}")))
            }
        }
    }

    fn translated(&self) -> Result<Flags, Failure> {
        let refusals = [
            (
                self.admin.is_some(),
                "--admin: it mints no credential. Run `kops export kubeconfig --admin` first, and drop the flag",
            ),
            (
                self.fail_on_validate_error == Some(false),
                "--fail-on-validate-error=false: it never goes on while the cluster does not validate. If the API is down for good, pass --cloudonly",
            ),
            (self.validate_count == Some(0), "--validate-count 0: it always validates. Pass 1"),
            (
                self.use_kubeconfig == Some(false),
                "--use-kubeconfig=false: it does not look up the API's address. Pass --api-server",
            ),
        ];
        if let Some((_, why)) = refusals.iter().find(|(given, _)| *given) {
            return Err(Failure::usage(format!("noderoll cannot honour {why}")));
        }
        let mut flags = self.flags.clone();
        let strategy = &mut flags.strategy;
        let on_timeout =
            self.fail_on_drain_error.map(|fails| if fails { OnDrainTimeout::Halt } else { OnDrainTimeout::Force });
        strategy.rules.set(|rules| &mut rules.on_drain_timeout, on_timeout);
        let stay_valid = self.validate_count.map(|count| BETWEEN_VALIDATIONS * i32::from(count - 1));
        strategy.roll.set(|strategy| &mut strategy.stay_valid, stay_valid);
        Ok(flags)
    }
}

pub async fn run(journals: &Journals, RollingUpdate::Cluster(args): &RollingUpdate) -> Result<Exit, Failure> {
    let cluster = args.cluster()?;
    let files = FileFlags { state: args.files.state.clone().or(variable("KOPS_STATE_STORE")), ..args.files.clone() };
    let mut settings = settings::gather(&cluster, &files, &args.translated()?).await?;
    if args.interactive == Some(true) {
        settings.flags.strategy.roll.change(|strategy| strategy.pause_after.extend([PauseAfter::Instance]));
    }
    // kOps names a cluster's context after it, and uses that one whatever the current context is.
    let prefers = Access { context: Some(cluster.to_string()), ..Access::default() };
    let mut request = Request { cluster, settings, prefers, format: Format::Text, render: table };
    if args.yes != Some(true) {
        return rolling::dry_run(journals, &request).await;
    }
    let (folder, mut exit) = (journals.of(&request.cluster)?, rolling::roll(journals, &request).await?);
    while args.interactive == Some(true) && exit == Exit::Stopped {
        let report = journals::report(&folder).await?;
        if !report.is_some_and(|report| {
            report.status == Status::Paused && report.paused_by.is_some_and(|by| by.starts_with("--pause-after"))
        }) {
            break;
        }
        match Signals::catch()?.or_stop(ask()).await? {
            Answer::No => break,
            Answer::Always => request.settings.flags.strategy.roll.change(|strategy| {
                strategy.pause_after.remove(&PauseAfter::Instance);
            }),
            Answer::Yes => {}
        }
        exit = rolling::resume(&folder, &request.settings, Format::Text).await?;
    }
    Ok(exit)
}

enum Answer {
    Yes,
    No,
    Always,
}

/// With nobody to answer, the answer is no.
async fn ask() -> Result<Answer, Failure> {
    loop {
        tell("Continue? (Y)es, (N)o, (A)lwaysYes: [Y]");
        let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok()).await.ok().flatten();
        match line.map(|line| line.trim().to_lowercase()).as_deref() {
            Some("" | "y" | "yes") => return Ok(Answer::Yes),
            Some("a" | "always" | "alwaysyes") => return Ok(Answer::Always),
            Some("n" | "no") | None => return Ok(Answer::No),
            Some(_) => {}
        }
    }
}

fn table(plan: &Plan) -> String {
    let mut groups: Vec<_> = plan.groups.iter().filter(|group| group.selected).collect();
    groups.sort_by_key(|group| &group.instance_group);
    let mut page = Page::default();
    page.table(
        ["NAME", "STATUS", "NEEDUPDATE", "READY", "MIN", "TARGET", "MAX", "NODES"],
        groups.into_iter().map(|group| {
            let (stale, warm) = (group.stale, u32::try_from(group.stale_warm.len()).unwrap_or(0));
            let status = if stale + warm > 0 { "NeedsUpdate" } else { "Ready" };
            let [stale, ready, min, target, max, nodes] =
                [stale + warm, group.instances - stale, group.min, group.desired, group.max, group.nodes]
                    .map(|count| count.to_string());
            [group.instance_group.clone(), status.to_owned(), stale, ready, min, target, max, nodes]
        }),
    );
    page.findings(plan);
    if !plan.has_work() {
        page.line("");
        page.line("No rolling-update required.");
    }
    page.text().trim_start().to_owned()
}
