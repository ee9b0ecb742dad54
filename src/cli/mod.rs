//! The command line. This file parses it, and hands each command to a daemon or to the file that carries it out.
//!
//! `rolling` and `control` change a roll, with `session` around the runner; `inspect`, `rehearse` and `journal`
//! do the rest. `render` and `live` make the text, and `output` writes it.

mod args;
mod check_aws;
mod check_aws_args;
mod checked;
mod client;
mod control;
mod file_flags;
mod inspect;
mod journal;
mod kops;
mod kops_args;
mod live;
mod manual;
mod output;
mod rehearse;
mod remote;
mod render;
mod request;
mod rolling;
mod session;
mod settings;
mod stream;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use rustix::fs::Mode;
use serde_json::{Map, Value};

use self::args::{Cli, CliCommand, Format, WhichCluster};
use self::file_flags::FileFlags;
use self::remote::Place;
use self::request::Request;
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals};
use crate::app::page;
use crate::config;
use crate::daemon;
use crate::roll::admit::Command;

pub fn main() -> ExitCode {
    let matches = Cli::command().get_matches_from(kops_args::with_command_first(std::env::args_os().collect()));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let given = matches.subcommand().map(|(_, matches)| config::as_request(matches)).unwrap_or_default();
    let is_daemon = matches!(cli.command, CliCommand::Daemon(_));
    // sled creates its files with whatever the mask allows. Man pages are for everyone.
    if !matches!(cli.command, CliCommand::Man { .. }) {
        rustix::process::umask(Mode::RWXG | Mode::RWXO);
    }
    let _flush = output::start_logging(
        cli.log_format,
        matches!(&cli.command, CliCommand::RollingUpdate(command) if command.is_verbose()),
        is_daemon,
    );
    let result = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::error(format!("cannot start: {error}")))
        .and_then(|runtime| {
            let result = runtime.block_on(run(cli, given));
            // A credential plugin or a name lookup may still be running, and must not delay the exit.
            runtime.shutdown_background();
            result
        });
    let exit = result.unwrap_or_else(|failure| {
        output::complain(&failure.message);
        failure.exit
    });
    ExitCode::from(exit as u8)
}

/// The commands that go to a daemon if one has the cluster, with what is needed to send them.
fn for_a_daemon(command: &CliCommand) -> Option<(Command, WhichCluster, Format, Option<&FileFlags>)> {
    let named = |which: &WhichCluster| WhichCluster { cluster: which.cluster.clone() };
    match command {
        CliCommand::Roll { plan, yes: true } => Some((
            Command::Roll,
            WhichCluster { cluster: Some(plan.cluster.clone()) },
            plan.output.format,
            Some(&plan.files),
        )),
        CliCommand::Resume(args) => Some((Command::Resume, named(&args.which), args.output.format, Some(&args.files))),
        CliCommand::Abort(args) => Some((Command::Abort, named(&args.which), args.output.format, Some(&args.files))),
        CliCommand::Pause(which) => Some((Command::Pause, named(which), Format::Text, None)),
        _ => None,
    }
}

/// `given` holds the settings that the command line gave.
async fn run(cli: Cli, given: Map<String, Value>) -> Result<Exit, Failure> {
    given.get("profile").and_then(Value::as_str).map(|profile| journals::PROFILE.get_or_init(|| profile.to_owned()));
    let (journals, server) = (Journals::new(cli.journal.clone(), cli.journal_url.clone())?, cli.server.as_deref());
    if let Some((command, which, format, files)) = for_a_daemon(&cli.command) {
        match Place::find(&journals, server, &which).await {
            Ok(place) if place.has_daemon().await => {
                if files.is_some_and(|files| !files.files.is_empty() || files.state.is_some()) {
                    return Err(Failure::usage(
                        "a daemon has this cluster, and reads no file of yours; pass flags, or change its settings",
                    ));
                }
                return place.delegate(command, Value::Object(given).to_string(), format).await;
            }
            Err(failure) if server.is_some() => return Err(failure),
            _ => {}
        }
    } else if server.is_some() && !matches!(cli.command, CliCommand::Status(_) | CliCommand::History { .. }) {
        return Err(Failure::usage("--server goes with status, history, pause, resume, abort and roll --yes"));
    }
    match cli.command {
        CliCommand::Plan(args) => {
            let request = Request::of(&args).await?;
            request.show(&request.plan(&journals).await?)
        }
        CliCommand::Roll { plan, yes: false } => rolling::dry_run(&journals, &Request::of(&plan).await?).await,
        CliCommand::Roll { plan, yes: true } => rolling::roll(&journals, &Request::of(&plan).await?).await,
        CliCommand::Rehearse { plan, compare } => rehearse::run(&journals, &Request::of(&plan).await?, &compare).await,
        CliCommand::RollingUpdate(command) => kops::run(&journals, &command).await,
        CliCommand::Resume(args) => {
            let folder = journals.existing(args.which.cluster.as_ref()).await?;
            rolling::resume(&folder, &settings::for_unfinished_roll(&folder.cluster, &args).await?, args.output.format)
                .await
        }
        CliCommand::Status(args) => {
            inspect::status(&Place::find(&journals, server, &args.which).await?.report().await?, args.output.format)
        }
        CliCommand::History { html: true, read } => {
            let report = Place::find(&journals, server, &read.which).await?.report().await?;
            output::print_lines([page::page(Some(&report))]).map(|()| Exit::Done)
        }
        CliCommand::History { html: false, read } => {
            inspect::history(Place::find(&journals, server, &read.which).await?.history().await?, read.output.format)
        }
        CliCommand::Validate(args) => inspect::validate(&args).await,
        CliCommand::Pause(args) => control::pause(&journals, &args).await,
        CliCommand::Abort(args) => control::abort(&journals, &args).await,
        CliCommand::Journal(command) => journal::run(&journals, command).await,
        CliCommand::Demo { bad_image } => rolling::demo(&journals, bad_image).await,
        CliCommand::CheckAws(args) => check_aws::run(args).await,
        CliCommand::Schema => output::print_lines([format!("{:#}", config::schema())]).map(|()| Exit::Done),
        CliCommand::Completions { shell } => manual::completions(shell),
        CliCommand::Man { folder } => manual::man_pages(&folder),
        CliCommand::Daemon(args) => {
            let start = daemon::Start::read(args.config, cli.journal, cli.journal_url)?;
            if args.check {
                output::print_lines([format!("The settings are sound. Clusters: {}.", start.cluster_names())])
                    .map(|()| Exit::Done)
            } else {
                daemon::run(start).await
            }
        }
    }
}
