//! The command line: the only place that names concrete adapters.

mod args;
mod connect;
mod control;
mod failure;
mod inspect;
mod journals;
mod kops;
mod live;
mod output;
mod planning;
mod rehearse;
mod render;
mod rolling;
mod session;
mod settings;
mod socket;
mod upkeep;

use std::process::ExitCode;

use clap::Parser;
use rustix::fs::Mode;

use self::args::{Cli, Command};
use self::failure::{Exit, Failure};
use self::journals::Journals;
use self::planning::Request;

pub fn main() -> ExitCode {
    let cli = Cli::parse_from(kops::with_command_first(std::env::args_os().collect()));
    // sled creates its files with whatever the mask allows.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    output::start_logging(
        cli.log_format,
        matches!(&cli.command, Command::RollingUpdate(command) if command.is_verbose()),
    );
    let result = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::error(format!("cannot start: {error}")))
        .and_then(|runtime| {
            let result = runtime.block_on(run(cli));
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

async fn run(cli: Cli) -> Result<Exit, Failure> {
    let journals = Journals::new(cli.journal);
    match cli.command {
        Command::Plan(args) => {
            let request = Request::of(&args).await?;
            request.show(&request.plan(&journals).await?)
        }
        Command::Roll { plan, yes: false } => rolling::dry_run(&journals, &Request::of(&plan).await?).await,
        Command::Roll { plan, yes: true } => rolling::roll(&journals, &Request::of(&plan).await?).await,
        Command::Rehearse { plan, compare } => rehearse::run(&journals, &Request::of(&plan).await?, &compare).await,
        Command::RollingUpdate(command) => kops::run(&journals, &command).await,
        Command::Resume(args) => {
            let folder = journals.existing(&args.which).await?;
            rolling::resume(&folder, &settings::to_take_up(&folder.cluster, &args).await?, args.output.format).await
        }
        Command::Schema => output::print_lines([format!("{:#}", crate::config::schema())]).map(|()| Exit::Done),
        Command::Status(args) => inspect::status(&journals, &args).await,
        Command::History(args) => inspect::history(&journals, &args).await,
        Command::Validate(args) => inspect::validate(&args).await,
        Command::Pause(args) => control::pause(&journals, &args).await,
        Command::Abort(args) => control::abort(&journals, &args).await,
        Command::Journal(command) => upkeep::run(&journals, command).await,
        Command::Demo => rolling::demo(&journals).await,
    }
}
