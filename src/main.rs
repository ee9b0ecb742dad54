//! noderoll. docs/architecture.md says what each module is for, and what it may import.

// The AWS SDK's futures nest deeply, and a release build works out their layout in one go.
#![recursion_limit = "256"]

mod app;
mod aws;
mod cli;
mod config;
mod contract;
mod daemon;
mod journal;
mod kubernetes;
mod ports;
mod prometheus;
mod roll;
mod runner;
mod shell;
mod sim;

fn main() -> std::process::ExitCode {
    cli::main()
}
