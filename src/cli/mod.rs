//! The command line. This file parses it, and hands each command to a daemon or to the file that carries it out.
//!
//! `rolling`, `replace` and `control` change a roll, with `session` around the runner and `outcome` at its end. The
//! other commands have a file each. `render` and `live` make the text, and `output` writes it.

mod args;
mod check_aws;
mod check_aws_args;
mod checked;
mod client;
mod clusters;
mod control;
mod file_flags;
mod freeze;
mod history;
mod journal;
mod kops;
mod kops_args;
mod live;
mod manual;
mod outcome;
mod output;
mod plan_file;
mod rehearse;
mod remote;
mod render;
mod replace;
mod request;
mod rolling;
mod run_flags;
mod session;
mod settings;
mod status;
mod stream;
#[cfg(test)]
mod tests;
mod validate;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches};
use rustix::fs::Mode;
use serde_json::{Map, Value};

use self::args::{Cli, CliCommand, Format, WhichCluster};
use self::remote::{Delegation, Place};
use self::request::Request;
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals};
use crate::config;
use crate::daemon;
use crate::roll::admit::Command;
use crate::roll::text::{quoted, without_userinfo};

pub fn main() -> ExitCode {
    let words = kops_args::with_command_first(std::env::args_os().collect());
    let matches = Cli::command().try_get_matches_from(&words).unwrap_or_else(|error| exit_on_usage(&words, &error));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| exit_on_usage(&words, &error));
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
        outcome::print_failure(format_in(&matches), &failure);
        failure.exit
    });
    ExitCode::from(exit as u8)
}

/// A script that has asked for JSON gets it even for a command line that cannot be parsed.
fn exit_on_usage(words: &[OsString], error: &clap::Error) -> ! {
    let asks_for_json = words.iter().any(|word| ["-ojson", "-o=json", "--output=json"].iter().any(|flag| word == flag))
        || words.windows(2).any(|pair| (pair[0] == "-o" || pair[0] == "--output") && pair[1] == "json");
    if asks_for_json && error.use_stderr() {
        let (_flush, text) = (output::Flush, error.to_string());
        let first_paragraph = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        let message = Vec::from_iter(first_paragraph.split_whitespace()).join(" ");
        outcome::print_failure(Format::Json, &Failure::usage(message));
    }
    error.exit()
}

fn format_in(matches: &ArgMatches) -> Format {
    let own = matches.try_get_one("format").ok().flatten().copied();
    own.or_else(|| matches.subcommand().map(|(_, inner)| format_in(inner))).unwrap_or_default()
}

/// The commands that go to a daemon if one has the cluster, with what is needed to send them.
fn for_a_daemon(command: &CliCommand) -> Option<(WhichCluster, Delegation<'_>)> {
    let (cluster, command, format, files, run) = match command {
        CliCommand::Roll { plan, yes: true, run, .. } => {
            (Some(&plan.cluster), Command::Roll, plan.output.format, Some(&plan.files), Some(run))
        }
        CliCommand::Replace(args) if args.yes => {
            (Some(&args.cluster), Command::Replace, args.output.format, Some(&args.files), Some(&args.run))
        }
        CliCommand::Resume { take_up: args, .. } | CliCommand::Abort(args) => {
            let verb = if matches!(command, CliCommand::Abort(_)) { Command::Abort } else { Command::Resume };
            (args.which.cluster.as_ref(), verb, args.output.format, Some(&args.files), Some(&args.run))
        }
        CliCommand::Pause { which, .. } => (which.cluster.as_ref(), Command::Pause, Format::Text, None, None),
        _ => return None,
    };
    let is_only_flags = files.is_none_or(|files| files.is_empty()) && run.is_none_or(|run| !run.names_webhooks());
    Some((WhichCluster { cluster: cluster.cloned() }, Delegation { command, format, is_only_flags, nodes: &[] }))
}

/// The flags that told this process where the journal is.
fn place_flags(cli: &Cli) -> String {
    let folder =
        cli.journal.as_ref().map(|path| std::path::absolute(path).unwrap_or(path.clone()).display().to_string());
    let server = cli.server.as_deref().map(without_userinfo);
    // The command may be pasted on a machine that lacks the variable.
    let shared =
        cli.journal_url.clone().or_else(|| config::journal_url(&std::env::var("NODEROLL_JOURNAL_URL").ok()?).ok());
    let given = [("journal", folder), ("journal-url", shared.filter(|_| server.is_none())), ("server", server)];
    given.into_iter().filter_map(|(flag, value)| Some(format!(" --{flag} {}", quoted(&value?)))).collect()
}

/// `given` holds the settings that the command line gave.
async fn run(cli: Cli, mut given: Map<String, Value>) -> Result<Exit, Failure> {
    given.get("profile").and_then(Value::as_str).map(|profile| journals::PROFILE.get_or_init(|| profile.to_owned()));
    journals::PLACE_FLAGS.get_or_init(|| place_flags(&cli));
    let (journals, server) = (Journals::new(cli.journal.clone(), cli.journal_url.clone())?, cli.server.as_deref());
    if let Some((which, mut delegation)) = for_a_daemon(&cli.command) {
        delegation.is_only_flags &= !matches!(cli.command, CliCommand::Roll { saved: Some(_), .. });
        if let CliCommand::Replace(args) = &cli.command {
            delegation.nodes = &args.nodes;
            given.insert("instance".to_owned(), args.nodes.clone().into());
        }
        match Place::find(&journals, server, &which).await {
            Ok(place) if place.has_daemon().await => return place.delegate(delegation, given).await,
            Err(failure) if server.is_some() => return Err(failure),
            _ => {}
        }
    } else if server.is_some()
        && !matches!(
            cli.command,
            CliCommand::Status(_) | CliCommand::History(_) | CliCommand::Freeze(_) | CliCommand::Unfreeze(_)
        )
    {
        return Err(Failure::usage(
            "--server goes with status, history, pause, resume, abort, freeze, unfreeze, roll --yes and replace --yes",
        ));
    }
    match cli.command {
        CliCommand::Clusters { output, access } => clusters::run(&access, output.format).await,
        CliCommand::Plan { plan, out, detailed_exit_code } => {
            plan_file::plan(&journals, &Request::of(&plan).await?, out.as_deref(), detailed_exit_code).await
        }
        CliCommand::Roll { plan, yes, saved, run } => {
            let mut request = Request::of(&plan).await?;
            request.settings = run.add_to(request.settings)?;
            saved.map_or(Ok(()), |path| plan_file::load(&mut request, &path))?;
            if yes { rolling::roll(&journals, &request).await } else { rolling::dry_run(&journals, &request).await }
        }
        CliCommand::Replace(args) => replace::run(&journals, &args, given).await,
        CliCommand::Rehearse { plan, compare } => rehearse::run(&journals, &Request::of(&plan).await?, &compare).await,
        CliCommand::RollingUpdate(command) => kops::run(&journals, &command).await,
        CliCommand::Resume { take_up: args, exceptions } => {
            let folder = journals.existing(args.which.cluster.as_ref()).await?;
            let mut settings = settings::for_unfinished_roll(&folder.cluster, &args).await?;
            settings.flags.exceptions = exceptions;
            rolling::resume(&folder, &settings, args.output.format).await
        }
        CliCommand::Status(args) => status::run(&journals, server, &args).await,
        CliCommand::History(args) => {
            history::run(&Place::find(&journals, server, &args.read.which).await?, &args).await
        }
        CliCommand::Validate(args) => validate::run(&args).await,
        CliCommand::Pause { which, why } => control::pause(&journals, &which, why.alone().reason).await,
        CliCommand::Abort(args) => control::abort(&journals, &args).await,
        CliCommand::Freeze(args) => freeze::freeze(&journals, server, &args).await,
        CliCommand::Unfreeze(args) => freeze::unfreeze(&journals, server, &args).await,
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
