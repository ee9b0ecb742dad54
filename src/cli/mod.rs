//! The command line: the only place that names concrete adapters.

mod args;
mod connect;
mod control;
mod failure;
mod inspect;
mod journals;
mod live;
mod output;
mod render;
mod rolling;
mod session;
mod socket;
mod upkeep;

use std::process::ExitCode;

use clap::Parser;
use rustix::fs::Mode;

use self::args::{Cli, Command};
use self::failure::{Exit, Failure};
use self::journals::Journals;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // sled creates its files with whatever the mask allows.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    output::start_logging(cli.log_format);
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
        Command::Plan(args) => inspect::plan(&args).await,
        Command::Roll { plan, yes: false } => rolling::dry_run(&journals, &plan).await,
        Command::Roll { plan, yes: true } => rolling::roll(&journals, &plan).await,
        Command::Resume(args) => rolling::resume(&journals, &args).await,
        Command::Status(args) => inspect::status(&journals, &args).await,
        Command::History(args) => inspect::history(&journals, &args).await,
        Command::Validate(args) => inspect::validate(&args).await,
        Command::Pause(args) => control::pause(&journals, &args).await,
        Command::Abort(args) => control::abort(&journals, &args).await,
        Command::Journal(command) => upkeep::run(&journals, command).await,
        Command::Demo => rolling::demo(&journals).await,
    }
}
