//! noderoll. docs/architecture.md says what each module is for, and what it may import.

mod app;
mod aws;
mod cli;
mod config;
mod contract;
mod daemon;
mod journal;
mod kubernetes;
mod ports;
mod roll;
mod runner;
mod shell;
mod sim;

fn main() -> std::process::ExitCode {
    cli::main()
}
